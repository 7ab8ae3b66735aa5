//! The calls that submit, inspect, cancel and delete runs.

use std::collections::HashMap;

use prost::Message;
use stemloop_core::attempt::{AttemptId, RunId};
use stemloop_core::job::Job;
use stemloop_core::log::LogEntry;
use stemloop_core::protocol::get_version;
use stemloop_core::status::{RunStatus, RunSummary};
use stemloop_proto::{
    self as proto, MAX_MESSAGE_BYTES, MAX_PAGE_SIZE, convert_list, convert_required, parse_attempt_id,
};

use crate::client::CoordinatorClient;
use crate::error::Error;

/// An experiment whose data the coordinator prepares.
#[derive(Clone, Debug, Default)]
pub struct ExperimentSubmission {
    /// The text of the experiment file.
    pub yaml: String,
    /// Overrides as `--set` takes them: `KEY=VALUE`.
    pub overrides: Vec<String>,
    /// File contents, by their names in `data.sources` and `model.path`.
    pub files: HashMap<String, Vec<u8>>,
    /// The commit to record in the lineage.
    pub git_commit: Option<String>,
    /// Makes the submission idempotent: a repetition returns the first one's attempt, even after that has ended.
    pub request_id: Option<String>,
}

/// The entries of an attempt's log after some timestamp.
#[derive(Clone, Debug, PartialEq)]
pub struct LogUpdate {
    /// The entries, oldest first.
    pub entries: Vec<LogEntry>,
    /// Whether the attempt has ended, so that no entry will follow.
    pub ended: bool,
}

impl CoordinatorClient {
    /// Starts an attempt of `job`, whose datasets must be in the coordinator's store, or joins the active attempt of
    /// the same run, submitter and commit. Stages that were computed for another `submission_id` count as cached.
    pub async fn submit_job(&self, job: &Job, submission_id: &str) -> Result<AttemptId, Error> {
        let request = proto::SubmitRequest {
            version: get_version(),
            job: Some(job.into()),
            submission_id: submission_id.to_owned(),
        };
        let size = request.encoded_len();
        if size > MAX_MESSAGE_BYTES {
            return Err(Error::JobTooLarge { size });
        }
        let response = self.extract_message(self.create_run_stub().submit(request).await)?;
        Ok(AttemptId { run_id: RunId(response.run), number: response.attempt })
    }

    /// Starts or joins an attempt from an experiment's YAML. Returns when the coordinator has prepared the data.
    pub async fn submit_experiment(&self, submission: ExperimentSubmission) -> Result<AttemptId, Error> {
        let ExperimentSubmission { yaml, overrides, files, git_commit, request_id } = submission;
        let request = proto::SubmitExperimentRequest {
            yaml,
            overrides,
            files,
            git_commit: git_commit.unwrap_or_default(),
            request_id: request_id.unwrap_or_default(),
        };
        let response = self.extract_message(self.create_run_stub().submit_experiment(request).await)?;
        Ok(AttemptId { run_id: RunId(response.run), number: response.attempt })
    }

    /// Returns the attempt that this caller's submission with `request_id` has started.
    pub async fn find_submission(&self, request_id: &str) -> Result<Option<AttemptId>, Error> {
        let request = proto::GetSubmissionRequest { request_id: request_id.to_owned() };
        match self.extract_message(self.create_run_stub().get_submission(request).await) {
            Err(Error::NotFound(_)) => Ok(None),
            result => result.map(|response| Some(AttemptId { run_id: RunId(response.run), number: response.attempt })),
        }
    }

    /// Returns the status of `attempt`, or `None` if the coordinator has no such attempt.
    pub async fn get_status(&self, attempt: &AttemptId) -> Result<Option<RunStatus>, Error> {
        let request = proto::GetRunRequest { run: attempt.to_string() };
        match self.extract_message(self.create_run_stub().get_run(request).await) {
            Err(Error::NotFound(_)) => Ok(None),
            result => Ok(Some(convert_required("status", result?.status)?)),
        }
    }

    /// Returns the log entries of `attempt` with a timestamp above `after_timestamp_micros`; 0 selects all.
    pub async fn get_log(&self, attempt: &AttemptId, after_timestamp_micros: u64) -> Result<LogUpdate, Error> {
        let fetch_page = |page_token| async move {
            let run = attempt.to_string();
            let request = proto::GetLogRequest { run, after_timestamp_micros, page_size: MAX_PAGE_SIZE, page_token };
            self.create_run_stub().get_log(request).await
        };
        let pages = self.fetch_all_pages(fetch_page, |page| (&page.next_page_token, page.total_size)).await?;
        let ended = pages.last().is_some_and(|page| page.ended);
        let entries = convert_list("entries", pages.into_iter().flat_map(|page| page.entries).collect())?;
        Ok(LogUpdate { entries, ended })
    }

    /// Lists the attempts of all runs, newest first.
    pub async fn list_runs(&self) -> Result<Vec<RunSummary>, Error> {
        let fetch_page = |page_token| async move {
            self.create_run_stub().list_runs(proto::ListRunsRequest { page_size: MAX_PAGE_SIZE, page_token }).await
        };
        let pages = self.fetch_all_pages(fetch_page, |page| (&page.next_page_token, page.total_size)).await?;
        Ok(convert_list("runs", pages.into_iter().flat_map(|page| page.runs).collect())?)
    }

    /// Cancels the caller's active attempts that match `name`, which is `RUN` or `RUN.ATTEMPT`. Returns them newest
    /// first; they reach a terminal state shortly afterwards.
    pub async fn cancel_run(&self, name: &str) -> Result<Vec<AttemptId>, Error> {
        let request = proto::CancelRunRequest { run: name.to_owned() };
        let response = self.extract_message(self.create_run_stub().cancel_run(request).await)?;
        response.attempts.iter().map(|attempt| Ok(parse_attempt_id("attempts", attempt)?)).collect()
    }

    /// Deletes the attempts that match `name`, which is `RUN` or `RUN.ATTEMPT`. Returns the deleted paths.
    pub async fn delete_run(&self, name: &str) -> Result<Vec<String>, Error> {
        let request = proto::DeleteRunRequest { run: name.to_owned() };
        Ok(self.extract_message(self.create_run_stub().delete_run(request).await)?.deleted)
    }
}
