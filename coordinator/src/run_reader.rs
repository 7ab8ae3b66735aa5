//! Reads attempts from wherever they are: the scheduler's memory if they are active, and otherwise the store.

use std::collections::BTreeSet;
use std::sync::Arc;

use stemloop_core::attempt::{AttemptId, RunId};
use stemloop_core::identifier::is_valid_identifier;
use stemloop_core::log::LogEntry;
use stemloop_core::status::{RunStatus, RunSummary};
use stemloop_scheduler::Scheduler;
use stemloop_store::{CompletedRunIndex, ObjectMeta, Store, ignore_corrupt, layout};
use tokio::sync::Mutex;

use crate::error::Error;
use crate::run_log::RunLogBuffer;
use crate::scheduler_client::{SchedulerClient, build_status};

/// The read path of the gRPC and HTTP APIs.
pub(crate) struct RunReader {
    store: Store,
    scheduler: SchedulerClient,
    run_logs: Arc<RunLogBuffer>,
    completed_runs: Mutex<CompletedRunIndex>,
    /// The stored status that was read last. Parsing that of a large run takes far longer than a metadata request.
    cached_status: Mutex<Option<CachedStatus>>,
}

struct CachedStatus {
    /// Identifies the version of the object, which may be deleted or restored by another process.
    metadata: ObjectMeta,
    status: Arc<RunStatus>,
}

impl CachedStatus {
    fn matches(&self, current: &ObjectMeta) -> bool {
        let ObjectMeta { path, size, last_modified } = &self.metadata;
        *path == current.path && *size == current.size && *last_modified == current.last_modified
    }
}

/// The entries of an attempt's log after some time.
pub(crate) struct LogTail {
    pub entries: Vec<LogEntry>,
    /// Whether the attempt has ended, so that no entry will follow.
    pub is_complete: bool,
}

impl RunReader {
    pub fn new(store: Store, scheduler: SchedulerClient, run_logs: Arc<RunLogBuffer>) -> Self {
        Self { store, scheduler, run_logs, completed_runs: Mutex::default(), cached_status: Mutex::default() }
    }

    pub fn scheduler(&self) -> &SchedulerClient {
        &self.scheduler
    }

    /// Resolves `RUN.ATTEMPT`, or `RUN` to its latest active attempt, or else to its latest attempt with a status.
    pub async fn resolve_attempt(&self, name: &str) -> Result<AttemptId, Error> {
        if !is_valid_identifier(name) {
            return Err(Error::from_unknown_run(name));
        }
        let run_id = RunId(name.to_owned());
        let find_active_attempt = || self.run_logs.list_active_attempts(&run_id).into_iter().next();
        if let Some(attempt) = AttemptId::parse(name).or_else(find_active_attempt) {
            return Ok(attempt);
        }
        for attempt in self.store.runs().list_attempts(&run_id).await? {
            let is_in_memory = self.scheduler.contains_attempt(&attempt).await?;
            if is_in_memory || self.store.runs().is_attempt_finished(&attempt).await? {
                return Ok(attempt);
            }
        }
        Err(Error::from_unknown_run(name))
    }

    /// Returns the status of the attempt that [`Self::resolve_attempt`] returns for `name`, with the current
    /// state of its alias.
    pub async fn resolve_status(&self, name: &str) -> Result<Arc<RunStatus>, Error> {
        let attempt = self.resolve_attempt(name).await?;
        let mut status = self.get_status(&attempt).await?.ok_or_else(|| Error::from_unknown_run(name))?;
        if let Some(registration) = self.store.registry().find_updated_registration(&status).await? {
            Arc::make_mut(&mut status).registration = Some(registration);
        }
        Ok(status)
    }

    /// Returns the log of the attempt that [`Self::resolve_attempt`] returns for `name`.
    pub async fn resolve_log(&self, name: &str, after_timestamp_micros: u64) -> Result<LogTail, Error> {
        let attempt = self.resolve_attempt(name).await?;
        if let Some(entries) = self.run_logs.list_entries_after(&attempt, after_timestamp_micros) {
            return Ok(LogTail { entries, is_complete: false });
        }
        let log = ignore_corrupt(self.store.runs().read_log(&attempt).await)?;
        let log = log.ok_or_else(|| Error::from_unknown_run(name))?;
        Ok(LogTail { entries: log.list_entries_after(after_timestamp_micros), is_complete: true })
    }

    /// Returns `None` if `attempt` is not active and has no valid final status.
    pub async fn get_status(&self, attempt: &AttemptId) -> Result<Option<Arc<RunStatus>>, Error> {
        match self.scheduler.get_snapshot(attempt).await? {
            Some(snapshot) => Ok(Some(Arc::new(build_status(snapshot).await?))),
            None => self.read_final_status(attempt).await,
        }
    }

    /// Reads the status that is stored when `attempt` ends. A corrupt one counts as absent.
    pub async fn read_final_status(&self, attempt: &AttemptId) -> Result<Option<Arc<RunStatus>>, Error> {
        let path = layout::get_status_path(attempt);
        let Some(metadata) = self.store.backend().get_metadata(&path).await? else { return Ok(None) };
        if let Some(cached) = self.cached_status.lock().await.as_ref().filter(|cached| cached.matches(&metadata)) {
            return Ok(Some(cached.status.clone()));
        }
        let Some(status) = ignore_corrupt(self.store.runs().read_status(attempt).await)? else { return Ok(None) };
        let status = Arc::new(status);
        *self.cached_status.lock().await = Some(CachedStatus { metadata, status: status.clone() });
        Ok(Some(status))
    }

    /// Lists the active attempts, then the completed ones.
    pub async fn list_summaries(&self) -> Result<Vec<RunSummary>, Error> {
        let mut summaries = self.scheduler.run_query(Scheduler::list_run_summaries).await?;
        let active_attempts: BTreeSet<AttemptId> = summaries.iter().map(RunSummary::get_attempt_id).collect();
        let completed = self.completed_runs.lock().await.list_summaries(self.store.runs()).await?;
        summaries.extend(completed.into_iter().filter(|summary| !active_attempts.contains(&summary.get_attempt_id())));
        Ok(summaries)
    }
}
