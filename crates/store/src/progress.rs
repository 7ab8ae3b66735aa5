//! The statuses of attempts in progress, for readers that have the store and no coordinator.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use stemloop_core::attempt::AttemptId;
use stemloop_core::status::RunStatus;

use crate::error::{Error, ignore_corrupt};
use crate::journal::read_active_runs;
use crate::layout;
use crate::relocation::{make_status_absolute, make_status_relative};
use crate::runs::RunStore;

/// An attempt outside the journal rewrites its log every minute. After this long without a write, it is not running.
pub(crate) const HEARTBEAT_TIMEOUT: Duration = Duration::from_mins(5);

impl RunStore<'_> {
    /// Replaces the saved status of an active attempt. [`Self::finish_attempt`] deletes it.
    pub async fn write_progress(self, status: RunStatus) -> Result<(), Error> {
        let path = layout::get_progress_path(&status.get_attempt_id());
        self.0.write_document(&path, &make_status_relative(status)).await
    }

    /// Reads the saved status of the active `attempt`. Before the first save, it is that of a waiting attempt.
    pub async fn read_progress(self, attempt: &AttemptId) -> Result<Option<RunStatus>, Error> {
        if let Some(status) = ignore_corrupt(self.0.read_document(&layout::get_progress_path(attempt)).await)? {
            return Ok(Some(make_status_absolute(status, &self.0.url)));
        }
        Ok(self.read_job(attempt).await?.map(|job| RunStatus::new(attempt.run_id.clone(), &job, Vec::new())))
    }

    /// Lists the attempts without a final status that are in the journal, or that `stemloop run` has recently written
    /// to. One of the latter is omitted if its run has a later attempt, since it has probably been killed.
    pub async fn list_active_attempts(self) -> Result<Vec<AttemptId>, Error> {
        let journal_keys = read_active_runs(self.0).await?;
        let backend = &self.0.backend;
        let [jobs, logs, statuses] =
            [backend.list(layout::JOBS).await?, backend.list(layout::LOGS).await?, backend.list(layout::RUNS).await?];
        let now = SystemTime::now();
        let recent_attempts: BTreeSet<AttemptId> = (jobs.iter().chain(&logs))
            .filter(|object| now < object.last_modified + HEARTBEAT_TIMEOUT)
            .map(|object| layout::parse_attempt_path(&object.path))
            .collect();
        let [submitted_attempts, finished_attempts] = [jobs, statuses].map(|objects| {
            objects.iter().map(|object| layout::parse_attempt_path(&object.path)).collect::<BTreeSet<_>>()
        });
        let is_latest = |attempt: &AttemptId| {
            submitted_attempts.range(attempt..).nth(1).is_none_or(|next| next.run_id != attempt.run_id)
        };
        let is_active = |attempt: &&AttemptId| {
            journal_keys.contains_key(&attempt.to_key()) || (recent_attempts.contains(attempt) && is_latest(attempt))
        };
        Ok(submitted_attempts.difference(&finished_attempts).filter(is_active).cloned().collect())
    }
}
