//! Submits and cancels runs, and evaluates their outcome.

use std::collections::BTreeSet;
use std::time::Duration;

use stemloop_client::{CoordinatorClient, RunWatcher};
use stemloop_core::attempt::AttemptId;
use stemloop_core::job::Job;
use stemloop_core::status::{Registration, RunState, RunStatus};
use stemloop_data::{PreparationReport, PreparedJob};
use stemloop_store::generate_id;

use crate::data_source::DataSource;
use crate::error::Error;

const CANCELLATION_RECONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// An attempt that this process submitted.
pub struct SubmittedRun {
    /// The attempt that the submission started or joined.
    pub attempt: AttemptId,
    /// The outcome of the `prepare` stage, which the coordinator's statuses lack.
    pub report: PreparationReport,
    job: Job,
    submission_id: String,
}

impl SubmittedRun {
    /// Submits a job whose datasets are in the coordinator's store.
    pub async fn submit(client: &CoordinatorClient, PreparedJob { job, report }: PreparedJob) -> Result<Self, Error> {
        let submission_id = generate_id();
        let attempt = client.submit_job(&job, &submission_id).await?;
        Ok(Self { attempt, report, job, submission_id })
    }

    /// Returns the current status, with [`Self::report`] applied.
    pub async fn get_status(&self, client: &CoordinatorClient) -> Result<RunStatus, Error> {
        let status = client.get_status(&self.attempt).await?;
        let mut status = status.ok_or_else(|| Error::AttemptMissing(self.attempt.clone()))?;
        self.report.update_prepare_stage(&mut status.stages);
        Ok(status)
    }

    /// Creates a watcher that resumes the run, by submitting the job again, if a coordinator loses the attempt.
    pub fn create_watcher(&self, client: &CoordinatorClient, reconnect_timeout: Duration) -> RunWatcher {
        let watcher = client.watch_run(self.attempt.clone(), reconnect_timeout);
        watcher.with_resubmission(self.job.clone(), self.submission_id.clone())
    }
}

/// The result of [`cancel_run`].
pub struct Cancellation {
    /// The final status of each attempt, newest first.
    pub statuses: Vec<RunStatus>,
}

impl Cancellation {
    /// Fails if an attempt ended in another way before the cancellation took effect.
    pub fn check_cancelled(&self) -> Result<(), Error> {
        let is_cancelled = self.statuses.iter().all(|status| status.state == RunState::Cancelled);
        if is_cancelled { Ok(()) } else { Err(Error::EndedBeforeCancellation) }
    }
}

/// Cancels the caller's active attempts of `name`: a run, `RUN.ATTEMPT`, or an experiment that has one active run.
/// Returns when their final statuses are stored, since only then is a cancellation durable.
pub async fn cancel_run(client: &CoordinatorClient, name: &str) -> Result<Cancellation, Error> {
    let summaries = DataSource::Coordinator(client.clone()).find_attempts(name).await?;
    let active_summaries = summaries.iter().filter(|summary| !summary.state.is_terminal());
    let active_run_ids: BTreeSet<&str> = active_summaries.map(|summary| summary.run_id.0.as_str()).collect();
    if active_run_ids.len() > 1 {
        return Err(Error::AmbiguousRun(active_run_ids.into_iter().map(str::to_owned).collect()));
    }
    let run_id = active_run_ids.first().copied().unwrap_or(&summaries[0].run_id.0);
    let names_one_attempt = AttemptId::parse(name) == Some(summaries[0].get_attempt_id());
    let mut statuses = Vec::new();
    for attempt in client.cancel_run(if names_one_attempt { name } else { run_id }).await? {
        let mut watcher = client.watch_run(attempt, CANCELLATION_RECONNECT_TIMEOUT);
        while let Some(status) = watcher.next_status().await? {
            if status.state.is_terminal() {
                statuses.push(status);
            }
        }
    }
    Ok(Cancellation { statuses })
}

/// Why a run is not a success. Each variant has the reason from the run's status.
#[derive(Debug, thiserror::Error)]
pub enum RunFailure {
    /// It ended with an error.
    #[error("{0}")]
    Failed(String),
    /// A user cancelled it.
    #[error("{0}")]
    Cancelled(String),
    /// Training completed, but a gate did not pass.
    #[error("{0}")]
    GateFailed(String),
    /// It passed its gates, but did not get the alias that it requested.
    #[error("{0}")]
    NotPromoted(String),
    /// It has not ended, or the process that executed it stopped.
    #[error("interrupted")]
    Interrupted,
}

/// Fails unless the run is done, and has the alias that it requested.
pub fn check_run_outcome(status: &RunStatus) -> Result<(), RunFailure> {
    let reason = status.reason.clone().unwrap_or_default();
    match status.state {
        RunState::Done => find_refused_promotion(status).map_or(Ok(()), |text| Err(RunFailure::NotPromoted(text))),
        RunState::Failed => Err(RunFailure::Failed(reason)),
        RunState::Cancelled => Err(RunFailure::Cancelled(reason)),
        RunState::GateFailed => Err(RunFailure::GateFailed(reason)),
        RunState::Interrupted | RunState::Waiting | RunState::Running => Err(RunFailure::Interrupted),
    }
}

/// Describes the registration of a run that requested an alias and did not get it.
pub fn find_refused_promotion(status: &RunStatus) -> Option<String> {
    let is_refused = |registration: &&Registration| registration.note.is_some() && registration.former_alias.is_none();
    status.registration.as_ref().filter(is_refused).map(format_registration)
}

/// Describes a registration in one line.
pub fn format_registration(Registration { version, alias, note, former_alias }: &Registration) -> String {
    let text = match (alias, note) {
        (_, Some(note)) if former_alias.is_some() => format!("registered as {version}; {note}"),
        (Some(alias), _) => format!("{alias} is {version}"),
        (None, Some(note)) => format!("registered as {version}, and not promoted: {note}"),
        (None, None) => format!("registered as {version}"),
    };
    text.replace(char::is_control, " ")
}
