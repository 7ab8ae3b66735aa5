//! The loop that feeds one exporter with the statuses of active and completed runs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use stemloop_core::attempt::{AttemptId, RunId};
use stemloop_core::error::format_error_chain;
use stemloop_core::job::Job;
use stemloop_core::status::RunStatus;
use stemloop_scheduler::RunRevision;
use tokio::sync::{OwnedRwLockReadGuard, mpsc};

use super::error::ExportError;
use crate::error::Error;
use crate::scheduler_client::{RunUpdate, SchedulerClient, build_status, compute_update_interval};

/// The maximum number of completed runs that are retained during an outage. Older ones are not exported.
const MAX_BACKLOG_LENGTH: usize = 1000;
/// While an exporter keeps failing, a different error is logged at most this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// The minimum time between two exports of an active run, per stage: 20 s for 10,000 stages.
const EXPORT_INTERVAL_PER_STAGE: Duration = Duration::from_millis(2);

/// A system that receives the metrics of runs incrementally.
#[tonic::async_trait]
pub(super) trait Exporter: Send {
    /// Returns the time between two exports of the active runs.
    fn get_interval(&self) -> Duration;

    /// Sends the part of `status` that has not been sent yet.
    async fn export_run(&mut self, job: &Job, status: &RunStatus) -> Result<(), ExportError>;

    /// Drops the state that is kept for `run_id`.
    fn remove_run(&mut self, run_id: &RunId);
}

/// An attempt with its final status.
pub(super) struct CompletedRun {
    pub job: Arc<Job>,
    pub status: RunStatus,
    /// Blocks a flush of the queue until this value is dropped.
    pub _pending_guard: OwnedRwLockReadGuard<()>,
}

/// Drives one [`Exporter`].
pub(crate) struct ExportTask {
    exporter: Box<dyn Exporter>,
    scheduler: SchedulerClient,
    completed_rx: mpsc::UnboundedReceiver<Arc<CompletedRun>>,
    /// The completed runs that have not been exported, oldest first.
    backlog: VecDeque<Arc<CompletedRun>>,
    active_attempts: BTreeMap<AttemptId, LastExport>,
    /// The last error of the current pass.
    pass_error: Option<ExportError>,
    /// The message and time of the last warning of the current outage.
    last_warning: Option<(String, Instant)>,
}

/// The last export of an active attempt.
struct LastExport {
    /// `None` if the export failed.
    revision: Option<RunRevision>,
    next_export_time: Instant,
}

impl ExportTask {
    /// Returns the task, and the channel for its completed runs.
    pub(super) fn new(
        exporter: Box<dyn Exporter>,
        scheduler: SchedulerClient,
    ) -> (Self, mpsc::UnboundedSender<Arc<CompletedRun>>) {
        let (completed_tx, completed_rx) = mpsc::unbounded_channel();
        let task = Self {
            exporter,
            scheduler,
            completed_rx,
            backlog: VecDeque::new(),
            active_attempts: BTreeMap::new(),
            pass_error: None,
            last_warning: None,
        };
        (task, completed_tx)
    }

    /// Makes one pass per interval of the exporter, and one whenever a run completes, until the coordinator stops.
    pub async fn run_export_loop(mut self) -> Error {
        loop {
            match tokio::time::timeout(self.exporter.get_interval(), self.completed_rx.recv()).await {
                Ok(Some(run)) => self.backlog.push_back(run),
                Ok(None) => return Error::Stopped,
                Err(_) => {}
            }
            self.export_completed_runs().await;
            if let Err(error) = self.export_active_runs().await {
                return error;
            }
            self.log_pass_error();
        }
    }

    async fn export_completed_runs(&mut self) {
        self.backlog.extend(std::iter::from_fn(|| self.completed_rx.try_recv().ok()));
        let excess_count = self.backlog.len().saturating_sub(MAX_BACKLOG_LENGTH);
        for run in self.backlog.drain(..excess_count) {
            self.exporter.remove_run(&run.status.run_id);
        }
        for run in std::mem::take(&mut self.backlog) {
            let run_id = &run.status.run_id;
            match self.exporter.export_run(&run.job, &run.status).await {
                Ok(()) => {
                    self.exporter.remove_run(run_id);
                    // The attempts of a run share one destination, which another active attempt must now reopen.
                    self.active_attempts.retain(|attempt, _| attempt.run_id != *run_id);
                }
                Err(error) => {
                    self.pass_error = Some(error);
                    self.backlog.push_back(run);
                }
            }
        }
    }

    async fn export_active_runs(&mut self) -> Result<(), Error> {
        let mut previous_exports = std::mem::take(&mut self.active_attempts);
        for attempt in self.scheduler.list_attempts().await? {
            let previous = previous_exports.remove(&attempt);
            if let Some(last_export) = self.export_active_run(&attempt, previous).await? {
                self.active_attempts.insert(attempt, last_export);
            }
        }
        Ok(())
    }

    /// Skips an attempt that is unchanged since `previous`, or not due yet. Returns its latest export.
    async fn export_active_run(
        &mut self,
        attempt: &AttemptId,
        previous: Option<LastExport>,
    ) -> Result<Option<LastExport>, Error> {
        if previous.as_ref().is_some_and(|previous| Instant::now() < previous.next_export_time) {
            return Ok(previous);
        }
        let known_revision = previous.as_ref().and_then(|previous| previous.revision.clone());
        let RunUpdate::Changed(snapshot) = self.scheduler.get_update(attempt, known_revision).await? else {
            return Ok(previous);
        };
        let job = snapshot.get_job().clone();
        if job.prediction.is_some() {
            return Ok(None);
        }
        let mut revision = Some(snapshot.get_revision().clone());
        let status = build_status(snapshot).await?;
        if let Err(error) = self.exporter.export_run(&job, &status).await {
            self.pass_error = Some(error);
            revision = None;
        }
        let next_export_time = Instant::now() + compute_update_interval(&status, EXPORT_INTERVAL_PER_STAGE);
        Ok(Some(LastExport { revision, next_export_time }))
    }

    /// Logs the first error of an outage, and then only different ones.
    fn log_pass_error(&mut self) {
        let Some(error) = self.pass_error.take() else {
            if self.active_attempts.values().all(|last_export| last_export.revision.is_some()) {
                self.last_warning = None;
            }
            return;
        };
        let message = format_error_chain(&error);
        if let Some((last_message, time)) = &self.last_warning
            && (message == *last_message || time.elapsed() < WARNING_INTERVAL)
        {
            return;
        }
        tracing::warn!("{message}; training continues, and the missing data will be exported later");
        self.last_warning = Some((message, Instant::now()));
    }
}
