//! Access to a coordinator from within its own process.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use stemloop_core::attempt::AttemptId;
use stemloop_core::audit::AuditEvent;
use stemloop_core::error::format_error_chain;
use stemloop_core::job::Job;
use stemloop_core::status::RunStatus;
use stemloop_scheduler::Scheduler;
use stemloop_store::Store;

use crate::audit::AuditLog;
use crate::clock::get_unix_time;
use crate::error::Error;
use crate::exporters::ExportQueue;
use crate::http::FinalReportChannel;
use crate::run_log::RunLogBuffer;
use crate::run_reader::RunReader;
use crate::status_watcher::watch_status;
use crate::submission::JobSubmitter;

/// Submits and observes runs without gRPC or authorization. Clones refer to the same coordinator.
#[derive(Clone)]
pub struct CoordinatorHandle {
    pub(crate) store: Store,
    pub(crate) submitter: JobSubmitter,
    pub(crate) reader: Arc<RunReader>,
    pub(crate) run_logs: Arc<RunLogBuffer>,
    pub(crate) export_queue: ExportQueue,
    pub(crate) audit_log: AuditLog,
    pub(crate) final_report: FinalReportChannel,
}

impl CoordinatorHandle {
    /// Starts an attempt of `job`, or joins the active attempt with the same run ID, submitter and commit. Returns once
    /// the attempt is durable.
    ///
    /// `submission_id` must be unique. Stages that were computed for another submission ID are reported as cached.
    pub async fn submit_job(&self, job: Job, submission_id: String) -> Result<AttemptId, Error> {
        self.submitter.submit_job(job, submission_id).await
    }

    /// Returns the current status of `attempt`, or `None` if it is not active and has no stored status.
    pub async fn get_status(&self, attempt: &AttemptId) -> Result<Option<Arc<RunStatus>>, Error> {
        self.reader.get_status(attempt).await
    }

    /// Yields the current status of `attempt` and then each change, at most every 100 ms and less often for a large
    /// run. The stream ends after a terminal status or an error.
    pub fn watch_status(&self, attempt: AttemptId) -> BoxStream<'static, Result<Arc<RunStatus>, Error>> {
        watch_status(self.reader.clone(), attempt)
    }

    /// Returns the number of connected workers.
    pub async fn get_worker_count(&self) -> Result<usize, Error> {
        self.reader.scheduler().run_query(Scheduler::get_worker_count).await
    }

    /// Stores `status` as the final status of an attempt whose coordinator was stopped, unless it already has one.
    pub async fn record_interruption(&self, status: &RunStatus) -> Result<(), Error> {
        self.run_logs.save_log(&status.get_attempt_id()).await;
        let status = RunStatus { ended_at: Some(get_unix_time().as_secs()), ..status.clone() };
        Ok(self.store.runs().finish_attempt(&status).await?)
    }

    /// Sends the data of the completed `attempt` to the open dashboard pages, which display it after this process has
    /// exited. It returns at once if there are none.
    pub async fn publish_final_report(&self, attempt: &AttemptId) {
        if let Err(error) = self.final_report.publish_report(&self.store, attempt).await {
            tracing::warn!("the dashboard did not receive the final status: {}", format_error_chain(&error));
        }
    }

    /// Records in the audit log that the coordinator stops, and writes the pending records.
    pub async fn record_shutdown(&self) {
        self.audit_log.record_durably(AuditEvent { action: "stop".into(), ..AuditEvent::default() }).await;
    }

    /// Waits until every completed run has been exported, or logs a warning after `timeout`.
    pub async fn flush_exporters(&self, timeout: Duration) {
        if tokio::time::timeout(timeout, self.export_queue.wait_until_flushed()).await.is_err() {
            tracing::warn!("exporting the run timed out after {} s", timeout.as_secs());
        }
    }
}
