//! One attempt of a run, and the stream of its statuses.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use stemloop_client::{Connection, RunWatcher};
use stemloop_core::attempt::AttemptId;
use stemloop_core::status::RunStatus;
use stemloop_operations::{DataSource, Error as OperationError, RunFailure, SubmittedRun, check_run_outcome};
use tokio::sync::Mutex;

use crate::error::{Error, Result};
use crate::executor::{call_coordinator, run_operation};

/// The name of a subclass of `stemloop.errors.RunError`, and its message.
type Failure = (&'static str, String);

#[pyclass(frozen, module = "stemloop._native")]
pub struct Run {
    connection: Connection,
    attempt: AttemptId,
    /// `None` if the attempt was found by its name.
    submission: Option<Arc<SubmittedRun>>,
}

impl Run {
    pub fn new(connection: Connection, attempt: AttemptId, submission: Option<SubmittedRun>) -> Self {
        Self { connection, attempt, submission: submission.map(Arc::new) }
    }
}

#[pymethods]
impl Run {
    /// Returns the run's ID and the attempt's number.
    fn get_attempt(&self) -> (&str, u32) {
        (&self.attempt.run_id.0, self.attempt.number)
    }

    fn get_status(&self, py: Python) -> PyResult<String> {
        let attempt = self.attempt.clone();
        let submission = self.submission.clone();
        call_coordinator(py, &self.connection, async move |client| {
            let status = client.get_status(&attempt).await?.ok_or(OperationError::AttemptMissing(attempt))?;
            serialize_status(status, submission.as_deref())
        })
    }

    fn get_log(&self, py: Python) -> PyResult<String> {
        let attempt = self.attempt.clone();
        call_coordinator(py, &self.connection, async move |client| {
            Ok(serde_json::to_string(&DataSource::Coordinator(client).get_log(&attempt, 0, None).await?.entries)?)
        })
    }

    fn create_watcher(&self, py: Python, reconnect_timeout: f64) -> PyResult<Watcher> {
        let reconnect_timeout = convert_seconds("reconnect_timeout", reconnect_timeout)?;
        let attempt = self.attempt.clone();
        let submission = self.submission.clone();
        call_coordinator(py, &self.connection, async move |client| {
            let watcher = match &submission {
                Some(submission) => submission.create_watcher(&client, reconnect_timeout),
                None => client.watch_run(attempt, reconnect_timeout),
            };
            Ok(Watcher { watcher: Arc::new(Mutex::new(watcher)), submission })
        })
    }
}

#[pyclass(frozen, module = "stemloop._native")]
pub struct Watcher {
    watcher: Arc<Mutex<RunWatcher>>,
    submission: Option<Arc<SubmittedRun>>,
}

#[pymethods]
impl Watcher {
    /// Waits for the next status, and returns it with whether it is terminal and with its failure, if any. Returns
    /// `None` after `timeout` seconds, or after a terminal status.
    fn wait_for_status(&self, py: Python, timeout: Option<f64>) -> PyResult<Option<(String, bool, Option<Failure>)>> {
        let timeout = timeout.map_or(Ok(Duration::MAX), |seconds| convert_seconds("timeout", seconds))?;
        let watcher = self.watcher.clone();
        let submission = self.submission.clone();
        run_operation(py, async move |_| {
            let result = tokio::time::timeout(timeout, watcher.lock().await.next_status()).await;
            let Some(status) = result.unwrap_or(Ok(None))? else { return Ok(None) };
            let is_terminal = status.state.is_terminal();
            let failure = check_run_outcome(&status).err().filter(|_| is_terminal).map(convert_failure);
            Ok(Some((serialize_status(status, submission.as_deref())?, is_terminal, failure)))
        })
    }
}

fn serialize_status(mut status: RunStatus, submission: Option<&SubmittedRun>) -> Result<String> {
    if let Some(submission) = submission {
        submission.report.update_prepare_stage(&mut status.stages);
    }
    Ok(serde_json::to_string(&status)?)
}

fn convert_failure(failure: RunFailure) -> Failure {
    let class_name = match failure {
        RunFailure::Failed(_) | RunFailure::Interrupted => "RunFailedError",
        RunFailure::Cancelled(_) => "RunCancelledError",
        RunFailure::GateFailed(_) => "GateFailedError",
        RunFailure::NotPromoted(_) => "NotPromotedError",
    };
    (class_name, failure.to_string())
}

fn convert_seconds(name: &str, seconds: f64) -> Result<Duration> {
    if seconds == f64::INFINITY {
        return Ok(Duration::MAX);
    }
    Duration::try_from_secs_f64(seconds).map_err(|error| Error::from_argument(name, &error))
}
