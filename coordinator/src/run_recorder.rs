//! Persists the lifecycle of attempts, one request at a time: their creation, their device class and their completion.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stemloop_core::attempt::{AttemptId, RunId};
use stemloop_core::audit::AuditEvent;
use stemloop_core::device_class::DeviceClass;
use stemloop_core::error::format_error_chain;
use stemloop_core::job::Job;
use stemloop_core::status::{RunState, RunStatus};
use stemloop_scheduler::{CommandError, Event, QueueEntry, RunCompletion};
use stemloop_store::journal::{ActiveRun, ActiveRuns, Journal};
use stemloop_store::{Error as StoreError, Store};
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::audit::AuditLog;
use crate::dashboard::save_report;
use crate::error::Error;
use crate::exporters::ExportQueue;
use crate::result_store::save_run_artifacts;
use crate::retry::retry_while_unreachable;
use crate::run_log::RunLogBuffer;
use crate::scheduler_client::SchedulerClient;

/// How often an idle coordinator checks whether another has taken over the journal.
const FENCE_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// A submission whose ID has this prefix creates at most one attempt, however often its submitter repeats it.
pub(crate) const IDEMPOTENT_ID_PREFIX: &str = "request:";

enum RecorderRequest {
    FindRequest {
        submitter: String,
        submission_id: String,
        result_tx: oneshot::Sender<Result<Option<AttemptId>, StoreError>>,
    },
    CreateAttempt {
        job: Box<Job>,
        submission_id: String,
        result_tx: oneshot::Sender<Result<AttemptId, StoreError>>,
    },
    PinDeviceClass {
        run_key: RunId,
        device_class: DeviceClass,
    },
    FinalizeRun(Box<RunCompletion>),
}

/// Queues requests for the [`RunRecorder`]. After the recorder has exited, they have no effect.
#[derive(Clone)]
pub(crate) struct RecorderClient {
    request_tx: mpsc::UnboundedSender<RecorderRequest>,
}

impl RecorderClient {
    /// Returns once the attempt is in the journal and has been sent to the scheduler.
    pub async fn create_attempt(&self, job: Job, submission_id: String) -> Result<AttemptId, Error> {
        let (result_tx, result_rx) = oneshot::channel();
        let _ = self.request_tx.send(RecorderRequest::CreateAttempt { job: Box::new(job), submission_id, result_tx });
        Ok(result_rx.await.map_err(|_| Error::Stopped)??)
    }

    /// Returns the attempt of an earlier submission with `submission_id`, which must be idempotent.
    pub async fn find_request(&self, submitter: &str, submission_id: &str) -> Result<Option<AttemptId>, Error> {
        let (result_tx, result_rx) = oneshot::channel();
        let (submitter, submission_id) = (submitter.to_owned(), submission_id.to_owned());
        let _ = self.request_tx.send(RecorderRequest::FindRequest { submitter, submission_id, result_tx });
        Ok(result_rx.await.map_err(|_| Error::Stopped)??)
    }

    pub fn pin_device_class(&self, run_key: RunId, device_class: DeviceClass) {
        let _ = self.request_tx.send(RecorderRequest::PinDeviceClass { run_key, device_class });
    }

    /// The scheduler receives [`Event::RunFinalized`] or [`Event::AliasChanged`] in response.
    pub fn finalize_run(&self, completion: Box<RunCompletion>) {
        let _ = self.request_tx.send(RecorderRequest::FinalizeRun(completion));
    }
}

/// The only writer of the journal, and of the jobs and final statuses of attempts.
pub(crate) struct RunRecorder {
    store: Store,
    scheduler: SchedulerClient,
    run_logs: Arc<RunLogBuffer>,
    export_queue: ExportQueue,
    audit_log: AuditLog,
    request_rx: mpsc::UnboundedReceiver<RecorderRequest>,
    /// `None` for a standalone coordinator. The mutex lets a retried closure borrow the journal mutably.
    journal: Option<Mutex<Journal>>,
    /// The journal's current contents, by attempt key.
    active_runs: ActiveRuns,
    active_jobs: BTreeMap<AttemptId, Arc<Job>>,
}

impl RunRecorder {
    /// Returns a recorder without a journal, and its client.
    pub fn new(
        store: Store,
        scheduler: SchedulerClient,
        run_logs: Arc<RunLogBuffer>,
        export_queue: ExportQueue,
        audit_log: AuditLog,
    ) -> (Self, RecorderClient) {
        let (request_tx, request_rx) = mpsc::unbounded_channel();
        let recorder = Self {
            store,
            scheduler,
            run_logs,
            export_queue,
            audit_log,
            request_rx,
            journal: None,
            active_runs: ActiveRuns::new(),
            active_jobs: BTreeMap::new(),
        };
        (recorder, RecorderClient { request_tx })
    }

    /// Resumes the attempts of a newly opened `journal`, and the pending webhook calls.
    pub async fn recover_from_journal(
        &mut self,
        journal: Journal,
        journaled_runs: ActiveRuns,
    ) -> Result<(), StoreError> {
        self.journal = Some(Mutex::new(journal));
        let mut resumed_runs = ActiveRuns::new();
        for (key, entry) in &journaled_runs {
            let attempt = AttemptId::from_key(key);
            // The previous coordinator may have stopped between the final status and the journal entry.
            if self.store.runs().is_attempt_finished(&attempt).await? {
                continue;
            }
            let Some(job) = self.store.runs().read_job(&attempt).await? else {
                tracing::warn!("the job of run {} is missing; submit it again to resume it", attempt.run_id);
                continue;
            };
            tracing::info!("run {} resumes", attempt.run_id);
            resumed_runs.insert(key.clone(), entry.clone());
            self.schedule_attempt(attempt, job, entry.clone()).await;
        }
        if resumed_runs != journaled_runs {
            self.append_to_journal(&resumed_runs).await?;
        }
        self.active_runs = resumed_runs;
        self.export_queue.webhooks.resume_pending_calls(|attempt| self.active_jobs.contains_key(attempt)).await
    }

    /// Serves requests until another coordinator takes over the journal.
    pub async fn serve_requests(mut self) -> Error {
        loop {
            let outcome = match tokio::time::timeout(FENCE_CHECK_INTERVAL, self.request_rx.recv()).await {
                Ok(Some(request)) => self.handle_request(request).await,
                Ok(None) => return Error::Stopped,
                Err(_) => self.check_not_fenced().await,
            };
            match outcome {
                Err(StoreError::Fenced) => return StoreError::Fenced.into(),
                Err(error) if self.journal.is_some() => tracing::warn!("{}", format_error_chain(&error)),
                // A standalone coordinator fails only to create an attempt, and its caller reports that.
                Err(_) | Ok(()) => {}
            }
        }
    }

    async fn handle_request(&mut self, request: RecorderRequest) -> Result<(), StoreError> {
        match request {
            RecorderRequest::CreateAttempt { job, submission_id, result_tx } => {
                let result = self.create_attempt(*job, submission_id).await;
                let _ = result_tx.send(result.clone());
                result.map(drop)
            }
            RecorderRequest::FindRequest { submitter, submission_id, result_tx } => {
                let _ = result_tx.send(self.find_request(&submitter, &submission_id).await);
                Ok(())
            }
            RecorderRequest::PinDeviceClass { run_key, device_class } => {
                self.update_active_runs(|runs| {
                    if let Some(entry) = runs.get_mut(&run_key) {
                        entry.device_class = Some(device_class);
                    }
                })
                .await
            }
            RecorderRequest::FinalizeRun(completion) => self.finalize_run(*completion).await,
        }
    }

    async fn create_attempt(&mut self, mut job: Job, submission_id: String) -> Result<AttemptId, StoreError> {
        let existing_attempt = if submission_id.starts_with(IDEMPOTENT_ID_PREFIX) {
            self.find_request(&job.provenance.submitter, &submission_id).await?
        } else {
            self.find_duplicate_attempt(&job).cloned()
        };
        if let Some(attempt) = existing_attempt {
            return Ok(attempt);
        }
        let attempt = self.store.runs().create_attempt(&mut job).await?;
        let queue_position = self.active_runs.values().map(|entry| entry.queue_position + 1).max().unwrap_or(0);
        let entry = ActiveRun { submission_id, queue_position, device_class: None };
        self.update_active_runs(|runs| {
            runs.insert(attempt.to_key(), entry.clone());
        })
        .await?;
        self.schedule_attempt(attempt.clone(), job, entry).await;
        Ok(attempt)
    }

    /// The journal has the submission IDs of active attempts, and the store those of finished ones.
    async fn find_request(&self, submitter: &str, submission_id: &str) -> Result<Option<AttemptId>, StoreError> {
        let active_attempt = self.active_jobs.iter().find(|(attempt, job)| {
            let entry = self.active_runs.get(&attempt.to_key());
            job.provenance.submitter == submitter && entry.is_some_and(|entry| entry.submission_id == submission_id)
        });
        match active_attempt {
            Some((attempt, _)) => Ok(Some(attempt.clone())),
            None => self.store.runs().find_request(submitter, submission_id).await,
        }
    }

    /// Returns the active attempt with the same run ID, submitter, team and commit as `job`. A submission joins it.
    fn find_duplicate_attempt(&self, job: &Job) -> Option<&AttemptId> {
        let run_id = job.compute_run_id();
        self.active_jobs.iter().find_map(|(attempt, active_job)| {
            let is_duplicate = attempt.run_id == run_id
                && active_job.provenance.submitter == job.provenance.submitter
                && active_job.provenance.team == job.provenance.team
                && active_job.provenance.git_commit == job.provenance.git_commit;
            is_duplicate.then_some(attempt)
        })
    }

    async fn schedule_attempt(&mut self, attempt: AttemptId, job: Job, entry: ActiveRun) {
        let job = Arc::new(job);
        self.run_logs.open_log(&attempt).await;
        self.active_jobs.insert(attempt, job.clone());
        let ActiveRun { submission_id, queue_position, device_class } = entry;
        let entry = QueueEntry { submission_id, queue_position, device_class };
        self.scheduler.send_event(Event::RunSubmitted { job, entry });
    }

    async fn finalize_run(&mut self, completion: RunCompletion) -> Result<(), StoreError> {
        let RunCompletion { job, mut status, artifacts } = completion;
        let attempt = status.get_attempt_id();
        let key = attempt.to_key();
        // A coordinator that has been replaced must not promote a model.
        if let Err(StoreError::Fenced) = retry_while_unreachable(|| self.check_not_fenced()).await {
            return Err(StoreError::Fenced);
        }
        if let Some(artifacts) = &artifacts {
            match retry_while_unreachable(|| save_run_artifacts(&self.store, &job, &status, artifacts)).await {
                Ok(registration) => status.registration = registration,
                Err(StoreError::Conflict(_)) => {
                    self.scheduler.send_event(Event::AliasChanged { run: key });
                    return Ok(());
                }
                Err(error) => {
                    status.state = RunState::Failed;
                    status.reason = Some(format_error_chain(&error));
                    status.model = None;
                }
            }
        }
        if let Err(error) = self.store.prefixes().evict_checkpoints(std::time::SystemTime::now()).await {
            tracing::warn!("expired prefix checkpoints are left for `stemloop gc`: {}", format_error_chain(&error));
        }
        status.report = self.try_save_report(&attempt, &status).await;
        if let Err(error) = self.record_completion(&job, &status).await {
            tracing::warn!("the completion of run {key} was not fully recorded: {}", format_error_chain(&error));
        }
        // The final status is written last, since a finished attempt is immutable.
        self.run_logs.save_log(&attempt).await;
        let status_outcome = retry_while_unreachable(|| self.store.runs().finish_attempt(&status)).await;

        // The attempt is removed even if the journal write fails: the next entry then omits it.
        self.active_runs.remove(&key);
        let journal_outcome = self.append_to_journal(&self.active_runs).await;
        if !matches!(journal_outcome, Err(StoreError::Fenced)) {
            self.active_jobs.remove(&attempt);
            self.run_logs.close_log(&attempt);
            self.export_queue.submit_completed_run(job, status).await;
            let error = status_outcome.err().map(|error| Arc::new(error) as CommandError);
            self.scheduler.send_event(Event::RunFinalized { run: key, error });
        }
        journal_outcome
    }

    /// Writes what must outlive the journal entry: the audit record, the pending webhook calls and the request ID.
    async fn record_completion(&self, job: &Job, status: &RunStatus) -> Result<(), StoreError> {
        let attempt = status.get_attempt_id();
        let mut detail = status.state.to_string();
        detail.extend(status.reason.iter().map(|reason| format!(": {reason}")));
        if let Some(registration) = &status.registration {
            detail += &format!("; registered as {}", registration.version);
            detail.extend(registration.alias.iter().map(|alias| format!("; promoted to {alias}")));
            detail.extend(registration.note.iter().map(|note| format!("; {note}")));
        }
        let event = AuditEvent {
            actor: Some(status.submitter.clone()),
            team: job.provenance.team.clone(),
            action: "end_run".into(),
            target: Some(attempt.to_string()),
            detail: Some(detail),
            ..AuditEvent::default()
        };
        self.audit_log.record_durably(event).await;
        let submission_id = self.active_runs.get(&attempt.to_key()).map(|entry| &entry.submission_id);
        if let Some(id) = submission_id.filter(|id| id.starts_with(IDEMPOTENT_ID_PREFIX)) {
            retry_while_unreachable(|| self.store.runs().record_request(&status.submitter, id, &attempt)).await?;
        }
        self.export_queue.webhooks.record_pending_calls(job, &attempt).await
    }

    /// Returns the report's reference. A failure is only logged, since the report can be rendered later.
    async fn try_save_report(&self, attempt: &AttemptId, status: &RunStatus) -> Option<String> {
        let log = self.run_logs.list_entries_after(attempt, 0).unwrap_or_default();
        let log_failure = |error: &StoreError| {
            let key = attempt.to_key();
            let cause = format_error_chain(error);
            tracing::warn!("the report of run {key} was not saved; `stemloop report` generates it: {cause}");
        };
        save_report(&self.store, status, &log).await.inspect_err(log_failure).ok()
    }

    /// The update takes effect only once it is in the journal.
    async fn update_active_runs(&mut self, update: impl FnOnce(&mut ActiveRuns)) -> Result<(), StoreError> {
        let mut runs = self.active_runs.clone();
        update(&mut runs);
        self.append_to_journal(&runs).await?;
        self.active_runs = runs;
        Ok(())
    }

    async fn append_to_journal(&self, runs: &ActiveRuns) -> Result<(), StoreError> {
        let Some(journal) = &self.journal else { return Ok(()) };
        retry_while_unreachable(|| async { journal.lock().await.append(runs).await }).await
    }

    async fn check_not_fenced(&self) -> Result<(), StoreError> {
        let Some(journal) = &self.journal else { return Ok(()) };
        journal.lock().await.check_not_fenced().await
    }
}
