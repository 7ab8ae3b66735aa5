//! The records of attempts: their numbers, jobs, final statuses, logs and reports.

use std::collections::BTreeSet;

use bytes::Bytes;
use stemloop_core::attempt::{AttemptId, FIRST_ATTEMPT, RunId};
use stemloop_core::job::Job;
use stemloop_core::log::RunLog;
use stemloop_core::status::RunStatus;

use crate::contention::{UpdateError, retry_on_contention};
use crate::documents::{Document, encode_document};
use crate::error::{Error, NotFoundError, ignore_corrupt};
use crate::identity::generate_id;
use crate::layout;
use crate::model_ref::ModelRef;
use crate::relocation::{make_status_absolute, make_status_relative};
use crate::storage::Storage;

impl Document for AttemptId {
    const FORMAT: &'static str = "stemloop.request";
}

/// The records of each attempt of each run.
#[derive(Clone, Copy)]
pub struct RunStore<'a>(pub(crate) &'a Storage);

impl RunStore<'_> {
    /// Gives `job` the next attempt number of its run, and stores it. From then on, `gc` keeps what it needs.
    pub async fn create_attempt(self, job: &mut Job) -> Result<AttemptId, Error> {
        let run_id = job.compute_run_id();
        job.provenance.attempt = retry_on_contention(|| self.try_claim_attempt_number(&run_id)).await?;
        let attempt = AttemptId { run_id, number: job.provenance.attempt };
        self.0.put_retained(&layout::get_job_path(&attempt), encode_document(job)).await?;
        Ok(attempt)
    }

    /// Stores the final status of an attempt. An existing one is never replaced.
    pub async fn finish_attempt(self, status: &RunStatus) -> Result<(), Error> {
        let attempt = status.get_attempt_id();
        if self.is_attempt_finished(&attempt).await? {
            return Ok(());
        }
        self.0.write_document(&layout::get_status_path(&attempt), &make_status_relative(status.clone())).await?;
        // Readers prefer the final status, and `gc` deletes the object if this fails.
        let _ = self.0.backend.delete(&layout::get_progress_path(&attempt)).await;
        Ok(())
    }

    /// Records that the idempotent submission `submission_id` of `submitter` has created `attempt`.
    pub async fn record_request(self, submitter: &str, submission_id: &str, attempt: &AttemptId) -> Result<(), Error> {
        self.0.write_document(&layout::get_request_path(submitter, submission_id), attempt).await
    }

    /// Returns the attempt that [`Self::record_request`] has recorded.
    pub async fn find_request(self, submitter: &str, submission_id: &str) -> Result<Option<AttemptId>, Error> {
        self.0.read_document(&layout::get_request_path(submitter, submission_id)).await
    }

    /// Whether the final status of `attempt` is stored.
    pub async fn is_attempt_finished(self, attempt: &AttemptId) -> Result<bool, Error> {
        self.0.contains(&layout::get_status_path(attempt)).await
    }

    /// Reads the final status of `attempt`, with references under this store's current URL.
    pub async fn read_status(self, attempt: &AttemptId) -> Result<Option<RunStatus>, Error> {
        let mut status = self.0.read_document::<RunStatus>(&layout::get_status_path(attempt)).await?;
        // Earlier releases stored the stages and trials of a cancelled attempt as queued or running.
        status.iter_mut().for_each(RunStatus::cancel_unfinished_work);
        Ok(status.map(|status| make_status_absolute(status, &self.0.url)))
    }

    /// Reads the job of `attempt`. A corrupt one counts as absent.
    pub async fn read_job(self, attempt: &AttemptId) -> Result<Option<Job>, Error> {
        ignore_corrupt(self.0.read_document(&layout::get_job_path(attempt)).await)
    }

    /// Reads the log of `attempt`.
    pub async fn read_log(self, attempt: &AttemptId) -> Result<Option<RunLog>, Error> {
        self.0.read_document(&layout::get_log_path(attempt)).await
    }

    /// Replaces the log of `attempt`.
    pub async fn write_log(self, attempt: &AttemptId, log: &RunLog) -> Result<(), Error> {
        self.0.write_document(&layout::get_log_path(attempt), log).await
    }

    /// Stores the report of `attempt`, and returns its full reference.
    pub async fn write_report(self, attempt: &AttemptId, html: String) -> Result<String, Error> {
        let path = layout::get_report_path(attempt);
        self.0.backend.put(&path, html.into()).await?;
        Ok(self.0.url.format_reference(&path))
    }

    /// Lists the attempts that `run_id` may have records of, newest first. The first attempt is always included, since
    /// stores from before attempts were numbered have no claim for it.
    pub async fn list_attempts(self, run_id: &RunId) -> Result<Vec<AttemptId>, Error> {
        let mut numbers = BTreeSet::from([FIRST_ATTEMPT]);
        numbers.extend(self.list_claimed_numbers(run_id).await?);
        Ok(numbers.into_iter().rev().map(|number| AttemptId { run_id: run_id.clone(), number }).collect())
    }

    /// Lists the attempts of the run or attempt called `name` that have a job or a status, newest first. It fails if
    /// there are none.
    pub async fn find_stored_attempts(self, name: &str) -> Result<Vec<AttemptId>, Error> {
        let candidates = match (AttemptId::parse(name), ModelRef::parse_name(name)) {
            (Some(attempt), _) => vec![attempt],
            (None, Some(ModelRef::Name(run_id))) => self.list_attempts(&RunId(run_id)).await?,
            _ => Vec::new(),
        };
        let mut attempts = Vec::new();
        for attempt in candidates {
            if self.has_records(&attempt).await? {
                attempts.push(attempt);
            }
        }
        if attempts.is_empty() {
            return Err(NotFoundError::StoredRun { name: name.into(), store_url: self.0.url.to_string() }.into());
        }
        Ok(attempts)
    }

    /// Whether no later submission can get the number of `attempt`.
    pub(crate) async fn is_attempt_claimed(self, attempt: &AttemptId) -> Result<bool, Error> {
        Ok(self.list_claimed_numbers(&attempt.run_id).await?.iter().any(|&number| number >= attempt.number))
    }

    /// Returns 0 if `run_id` has never been submitted to this store.
    pub(crate) async fn get_last_attempt_number(self, run_id: &RunId) -> Result<u32, Error> {
        if let Some(number) = self.list_claimed_numbers(run_id).await?.into_iter().max() {
            return Ok(number);
        }
        let first_attempt = AttemptId { run_id: run_id.clone(), number: FIRST_ATTEMPT };
        Ok(if self.has_records(&first_attempt).await? { FIRST_ATTEMPT } else { 0 })
    }

    async fn has_records(self, attempt: &AttemptId) -> Result<bool, Error> {
        Ok(self.0.contains(&layout::get_job_path(attempt)).await? || self.is_attempt_finished(attempt).await?)
    }

    /// Writes a claim, and keeps it only if no other claim has its number. Of two concurrent claims, the later
    /// listing sees both, so this needs no conditional write.
    async fn try_claim_attempt_number(self, run_id: &RunId) -> Result<u32, UpdateError> {
        let number = self.get_last_attempt_number(run_id).await? + 1;
        let path = format!("{}/{number}-{}", layout::get_claim_directory(run_id), generate_id());
        self.0.backend.put(&path, Bytes::new()).await?;
        let claimed_numbers = self.list_claimed_numbers(run_id).await?;
        if claimed_numbers.into_iter().filter(|&claimed_number| claimed_number == number).count() <= 1 {
            return Ok(number);
        }
        self.0.backend.delete(&path).await?;
        Err(UpdateError::Contention)
    }

    async fn list_claimed_numbers(self, run_id: &RunId) -> Result<Vec<u32>, Error> {
        let claims = self.0.backend.list(&layout::get_claim_directory(run_id)).await?;
        Ok(claims.iter().filter_map(|claim| Some(layout::parse_claim_path(&claim.path)?.number)).collect())
    }
}
