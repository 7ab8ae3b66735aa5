//! Saves the status of each active attempt periodically, for commands that read the store without a coordinator.

use std::collections::BTreeMap;
use std::time::Duration;

use stemloop_core::attempt::AttemptId;
use stemloop_core::error::format_error_chain;
use stemloop_scheduler::RunRevision;
use stemloop_store::Store;
use tokio::time::Instant;

use crate::error::Error;
use crate::scheduler_client::{RunUpdate, SchedulerClient, build_status, compute_update_interval};

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const MIN_SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// The minimum time between two saves, per stage of the run: 100 s for 10,000 stages.
const SAVE_INTERVAL_PER_STAGE: Duration = Duration::from_millis(10);

/// The latest save of one attempt.
struct SavedProgress {
    /// `None` if the save failed.
    revision: Option<RunRevision>,
    next_save_time: Instant,
}

/// Runs until the scheduler stops.
pub(crate) async fn run_progress_loop(store: Store, scheduler: SchedulerClient) -> Error {
    let mut saves = BTreeMap::new();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if let Err(error) = save_changed_statuses(&store, &scheduler, &mut saves).await {
            return error;
        }
    }
}

async fn save_changed_statuses(
    store: &Store,
    scheduler: &SchedulerClient,
    saves: &mut BTreeMap<AttemptId, SavedProgress>,
) -> Result<(), Error> {
    let mut previous_saves = std::mem::take(saves);
    for attempt in scheduler.list_attempts().await? {
        let mut save = (previous_saves.remove(&attempt))
            .unwrap_or_else(|| SavedProgress { revision: None, next_save_time: Instant::now() });
        if Instant::now() >= save.next_save_time
            && let RunUpdate::Changed(snapshot) = scheduler.get_update(&attempt, save.revision.clone()).await?
        {
            save.revision = Some(snapshot.get_revision().clone());
            let status = build_status(snapshot).await?;
            let interval = compute_update_interval(&status, SAVE_INTERVAL_PER_STAGE).max(MIN_SAVE_INTERVAL);
            // The run reports a store outage itself, and does not depend on this object.
            if let Err(error) = store.runs().write_progress(status).await {
                tracing::debug!("the progress of run {attempt} was not saved: {}", format_error_chain(&error));
                save.revision = None;
            }
            save.next_save_time = Instant::now() + interval;
        }
        saves.insert(attempt, save);
    }
    Ok(())
}
