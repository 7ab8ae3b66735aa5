//! The calls of `RunService` that submit a job: they determine its submitter, its team and its datasets' owners.

use std::sync::{Arc, Mutex, PoisonError};

use stemloop_core::attempt::AttemptId;
use stemloop_core::job::Job;
use stemloop_core::protocol::get_version;
use stemloop_proto::{SubmitExperimentRequest, SubmitRequest, convert_required};
use stemloop_store::{Store, generate_id};
use tonic::Status;
use url::Url;

use crate::auth::{Authenticator, DataAccess, Principal, Team};
use crate::error::Error;
use crate::run_recorder::IDEMPOTENT_ID_PREFIX;
use crate::submission::JobSubmitter;

/// The submitter of an experiment that arrives without a token.
const ANONYMOUS_SUBMITTER: &str = "anonymous";
/// The maximum length of a submission ID in characters. A longer one is truncated.
const MAX_SUBMISSION_ID_LENGTH: usize = 100;
const MAX_REQUEST_ID_LENGTH: usize = 90;

/// Converts a submitted experiment into a job, and writes its datasets to the given store. The URLs are the source
/// prefixes of the submitter's team. It is called on a blocking thread, for one experiment at a time.
pub type PrepareJobFn = Arc<dyn Fn(SubmitExperimentRequest, Vec<Url>, Store) -> Result<Job, Status> + Send + Sync>;

/// Calls a [`PrepareJobFn`] for one experiment at a time, since each call can use much memory.
pub(crate) struct ExperimentPreparer(Arc<Mutex<PrepareJobFn>>);

impl ExperimentPreparer {
    pub fn new(prepare_job: PrepareJobFn) -> Self {
        Self(Arc::new(Mutex::new(prepare_job)))
    }

    async fn prepare_job(
        &self,
        request: SubmitExperimentRequest,
        source_prefixes: Vec<Url>,
        store: Store,
    ) -> Result<Job, Status> {
        let prepare_job = self.0.clone();
        // The blocking thread takes the lock, so that it stays held if the client disconnects.
        let task = tokio::task::spawn_blocking(move || {
            let prepare_job = prepare_job.lock().unwrap_or_else(PoisonError::into_inner);
            prepare_job(request, source_prefixes, store)
        });
        task.await.map_err(|_| Status::internal("preparing the experiment failed"))?
    }
}

pub(crate) struct SubmissionHandler {
    pub submitter: JobSubmitter,
    pub authenticator: Authenticator,
    pub data_access: DataAccess,
    /// `None` for a standalone coordinator.
    pub preparer: Option<ExperimentPreparer>,
}

impl SubmissionHandler {
    pub async fn submit_experiment(
        &self,
        principal: &Principal,
        request: SubmitExperimentRequest,
    ) -> Result<AttemptId, Status> {
        let preparer =
            self.preparer.as_ref().ok_or_else(|| Status::unimplemented("this coordinator serves one run only"))?;
        let submission_id = if request.request_id.is_empty() {
            generate_id()
        } else if let Some(attempt) = self.find_submission(principal, &request.request_id).await? {
            principal.audit.set_target(&attempt.to_string());
            principal.audit.set_detail("it repeats an earlier request");
            return Ok(attempt);
        } else {
            create_idempotent_id(&request.request_id)?
        };
        let team = self.select_team(principal)?;
        let source_prefixes = team.iter().flat_map(|team| team.config.source_prefixes.clone()).collect();
        let submitter_name = principal.get_name_or(ANONYMOUS_SUBMITTER);
        let store = self.submitter.store.clone().with_principal(Some(submitter_name.clone()));
        let mut job = preparer.prepare_job(request, source_prefixes, store).await?;
        job.provenance.submitter = submitter_name;
        apply_team(principal, team, &mut job)?;
        self.data_access.claim_prepared_datasets(&job).await?;
        Ok(self.submit_job(principal, job, submission_id).await?)
    }

    pub async fn submit_prepared_job(
        &self,
        principal: &Principal,
        request: SubmitRequest,
    ) -> Result<AttemptId, Status> {
        let team = self.select_team(principal)?;
        if request.version != get_version() {
            let message =
                format!("the client is version {}, and the coordinator is {}", request.version, get_version());
            return Err(Status::failed_precondition(message));
        }
        let mut job: Job = convert_required("job", request.job)?;
        job.provenance.submitter = principal.get_name_or(&job.provenance.submitter);
        apply_team(principal, team, &mut job)?;
        self.data_access.claim_uploaded_datasets(principal, &job).await?;
        let submission_id = request.submission_id.chars().take(MAX_SUBMISSION_ID_LENGTH).collect();
        Ok(self.submit_job(principal, job, submission_id).await?)
    }

    /// Returns the attempt that `principal` has started with `request_id`.
    pub async fn find_submission(&self, principal: &Principal, request_id: &str) -> Result<Option<AttemptId>, Status> {
        let submission_id = create_idempotent_id(request_id)?;
        Ok(self.submitter.recorder.find_request(&principal.get_name_or(ANONYMOUS_SUBMITTER), &submission_id).await?)
    }

    fn select_team(&self, principal: &Principal) -> Result<Option<Team>, Status> {
        let team = Team::select(principal, &self.authenticator.get_config())?;
        Ok(team.inspect(|team| principal.audit.set_team(&team.name)))
    }

    async fn submit_job(&self, principal: &Principal, job: Job, submission_id: String) -> Result<AttemptId, Error> {
        principal.audit.set_detail(&format!("priority {}", job.options.resources.priority));
        let attempt = self.submitter.submit_job(job, submission_id).await?;
        principal.audit.set_target(&attempt.to_string());
        Ok(attempt)
    }
}

/// Charges `job` to `team`, whatever team it names itself, and checks its priority.
fn apply_team(principal: &Principal, team: Option<Team>, job: &mut Job) -> Result<(), Status> {
    principal.audit.set_target(&job.name);
    if let Some(team) = &team {
        team.check_priority(job.options.resources.priority)?;
    }
    job.provenance.team = team.map(|team| team.name);
    Ok(())
}

/// Returns the submission ID for a `request_id`.
fn create_idempotent_id(request_id: &str) -> Result<String, Status> {
    if request_id.chars().count() > MAX_REQUEST_ID_LENGTH {
        return Err(Status::invalid_argument(format!(
            "`request_id` must have at most {MAX_REQUEST_ID_LENGTH} characters"
        )));
    }
    Ok(format!("{IDEMPOTENT_ID_PREFIX}{request_id}"))
}
