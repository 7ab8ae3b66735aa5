//! `RunService`: submits, inspects, cancels and deletes runs, and reports on the workers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use stemloop_core::attempt::{AttemptId, RunId};
use stemloop_core::error::format_error_chain;
use stemloop_core::log::WorkerEvent;
use stemloop_core::protocol::get_version;
use stemloop_core::status::{RunState, RunStatus};
use stemloop_proto::run_service_server::RunService;
use stemloop_proto::{
    self as proto, CancelRunRequest, CancelRunResponse, CheckClusterRequest, CheckClusterResponse, DeleteModelRequest,
    DeleteModelResponse, DeleteRunRequest, DeleteRunResponse, GetLogRequest, GetLogResponse, GetRunRequest,
    GetRunResponse, GetSubmissionRequest, GetSubmissionResponse, ListRunsRequest, ListRunsResponse, ListWorkersRequest,
    ListWorkersResponse, SubmitExperimentRequest, SubmitExperimentResponse, SubmitRequest, SubmitResponse,
    WatchRunRequest, WatchRunResponse, select_page,
};
use stemloop_scheduler::{Event, Scheduler, WorkerCheckResult};
use stemloop_store::Store;
use stemloop_store::registry::AuditInfo;
use tonic::{Request, Response, Status};

use super::RpcResult;
use super::submissions::SubmissionHandler;
use crate::auth::{Authenticator, Principal};
use crate::clock::get_unix_time;
use crate::error::Error;
use crate::run_log::RunLogBuffer;
use crate::run_reader::RunReader;
use crate::scheduler_client::SchedulerClient;
use crate::status_watcher::watch_status;
use crate::tasks::{convert_blocking, run_to_completion};

/// `CheckCluster` reports the workers that were rejected within this time.
const REJECTION_WINDOW: Duration = Duration::from_mins(10);
const HEALTH_CHECK_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct RunServiceImpl {
    pub store: Store,
    pub scheduler: SchedulerClient,
    pub submissions: SubmissionHandler,
    pub reader: Arc<RunReader>,
    pub run_logs: Arc<RunLogBuffer>,
    pub authenticator: Authenticator,
}

#[tonic::async_trait]
impl RunService for RunServiceImpl {
    type WatchRunStream = BoxStream<'static, Result<WatchRunResponse, Status>>;

    async fn submit_experiment(
        &self,
        request: Request<SubmitExperimentRequest>,
    ) -> RpcResult<SubmitExperimentResponse> {
        let principal = Principal::from_request(&request)?;
        let attempt = self.submissions.submit_experiment(&principal, request.into_inner()).await?;
        Ok(Response::new(SubmitExperimentResponse { run: attempt.run_id.0, attempt: attempt.number }))
    }

    async fn get_submission(&self, request: Request<GetSubmissionRequest>) -> RpcResult<GetSubmissionResponse> {
        let principal = Principal::from_request(&request)?;
        let attempt = self.submissions.find_submission(&principal, &request.get_ref().request_id).await?;
        let attempt = attempt.ok_or_else(|| Status::not_found("no submission has this `request_id`"))?;
        Ok(Response::new(GetSubmissionResponse { run: attempt.run_id.0, attempt: attempt.number }))
    }

    async fn submit(&self, request: Request<SubmitRequest>) -> RpcResult<SubmitResponse> {
        let principal = Principal::from_request(&request)?;
        let attempt = self.submissions.submit_prepared_job(&principal, request.into_inner()).await?;
        Ok(Response::new(SubmitResponse { run: attempt.run_id.0, attempt: attempt.number }))
    }

    async fn cancel_run(&self, request: Request<CancelRunRequest>) -> RpcResult<CancelRunResponse> {
        let principal = Principal::from_request(&request)?;
        let name = request.into_inner().run;
        principal.audit.set_target(&name);
        let attempts = self.select_attempts_to_cancel(&principal, name).await?;
        for attempt in &attempts {
            let event = Event::RunCancelled { run: attempt.to_key(), cancelled_by: principal.get_audit_name() };
            self.scheduler.send_event(event);
        }
        Ok(Response::new(CancelRunResponse { attempts: attempts.iter().map(AttemptId::to_string).collect() }))
    }

    async fn delete_run(&self, request: Request<DeleteRunRequest>) -> RpcResult<DeleteRunResponse> {
        let principal = Principal::from_request(&request)?;
        let name = request.into_inner().run;
        principal.audit.set_target(&name);
        let attempts = self.store.runs().find_stored_attempts(&name).await.map_err(Error::from)?;
        for attempt in &attempts {
            let job = self.store.runs().read_job(attempt).await.map_err(Error::from)?;
            let submitter = job.map_or_else(|| "its submitter".into(), |job| job.provenance.submitter);
            check_ownership(&principal, &submitter, "delete", &attempt.run_id)?;
        }
        let store = self.store.clone();
        // A deletion must release its lock in the store even if the client disconnects.
        let deletion = run_to_completion(async move { store.deleter().delete_attempts(&attempts).await });
        let deleted = deletion.await?.map_err(Error::from)?;
        tracing::info!("{} deleted run {name}", principal.get_audit_name());
        Ok(Response::new(DeleteRunResponse { deleted }))
    }

    async fn delete_model(&self, request: Request<DeleteModelRequest>) -> RpcResult<DeleteModelResponse> {
        let principal = Principal::from_request(&request)?;
        let model = request.into_inner().model;
        principal.audit.set_target(&model);
        let audit = AuditInfo::now(&principal.get_audit_name());
        let store = self.store.clone().with_principal(principal.name.clone());
        let deletion = run_to_completion(async move { store.deleter().delete_model(&model, &audit).await });
        let deleted = deletion.await?.map_err(Error::from)?;
        tracing::info!("{} deleted {}", principal.get_audit_name(), deleted.join(", "));
        Ok(Response::new(DeleteModelResponse { deleted }))
    }

    async fn get_run(&self, request: Request<GetRunRequest>) -> RpcResult<GetRunResponse> {
        let status = self.reader.resolve_status(&request.into_inner().run).await?;
        Ok(Response::new(GetRunResponse { status: Some(convert_status(status).await?) }))
    }

    async fn watch_run(&self, request: Request<WatchRunRequest>) -> RpcResult<Self::WatchRunStream> {
        let principal = Principal::from_request(&request)?;
        let attempt = self.reader.resolve_attempt(&request.into_inner().run).await?;
        let mut statuses = watch_status(self.reader.clone(), attempt);
        // An unknown attempt fails the call, and not its stream.
        let first_status = statuses.next().await.transpose()?;
        let authenticator = self.authenticator.clone();
        let responses = stream::iter(first_status.map(Ok)).chain(statuses).then(move |status| {
            let authorization = authenticator.check_not_revoked(&principal);
            async move {
                authorization?;
                Ok(WatchRunResponse { status: Some(convert_status(status?).await?) })
            }
        });
        Ok(Response::new(responses.boxed()))
    }

    async fn get_log(&self, request: Request<GetLogRequest>) -> RpcResult<GetLogResponse> {
        let request = request.into_inner();
        let log = self.reader.resolve_log(&request.run, request.after_timestamp_micros).await?;
        let page = select_page(log.entries, request.page_size, &request.page_token)?;
        Ok(Response::new(GetLogResponse {
            entries: page.items.iter().map(Into::into).collect(),
            ended: log.is_complete,
            next_page_token: page.next_page_token,
            total_size: Some(page.total_size),
        }))
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> RpcResult<ListRunsResponse> {
        let request = request.into_inner();
        let page = select_page(self.reader.list_summaries().await?, request.page_size, &request.page_token)?;
        Ok(Response::new(ListRunsResponse {
            runs: page.items.iter().map(Into::into).collect(),
            next_page_token: page.next_page_token,
            total_size: Some(page.total_size),
        }))
    }

    async fn list_workers(&self, request: Request<ListWorkersRequest>) -> RpcResult<ListWorkersResponse> {
        let request = request.into_inner();
        let workers = self.scheduler.run_query(Scheduler::list_workers).await?;
        let page = select_page(workers, request.page_size, &request.page_token)?;
        Ok(Response::new(ListWorkersResponse {
            workers: page.items.iter().map(Into::into).collect(),
            next_page_token: page.next_page_token,
            total_size: Some(page.total_size),
        }))
    }

    async fn check_cluster(&self, _: Request<CheckClusterRequest>) -> RpcResult<CheckClusterResponse> {
        self.scheduler.send_event(Event::HealthCheckRequested);
        let store_error = self.store.check_health().await.err().map(|error| format_error_chain(&error));
        let results = loop {
            match self.scheduler.run_query(Scheduler::get_health_check_results).await? {
                Some(results) => break results,
                None => tokio::time::sleep(HEALTH_CHECK_POLL_INTERVAL).await,
            }
        };
        Ok(Response::new(CheckClusterResponse {
            version: get_version(),
            store: self.store.url().to_string(),
            store_error,
            workers: results.into_iter().map(convert_check_result).collect(),
            rejection_reasons: self.list_recent_rejections(),
        }))
    }
}

impl RunServiceImpl {
    /// Returns the active attempts of the run `name` that `principal` may cancel, or else the attempt that `name`
    /// resolves to. Cancelling a cancelled attempt succeeds, so that a client can retry.
    async fn select_attempts_to_cancel(&self, principal: &Principal, name: String) -> Result<Vec<AttemptId>, Status> {
        let resolved_status = self.reader.resolve_status(&name).await?;
        let mut attempts = Vec::new();
        for attempt in self.run_logs.list_active_attempts(&RunId(name)) {
            let key = attempt.to_key();
            let job = self.scheduler.run_query(move |scheduler| scheduler.get_job(&key)).await?;
            if job.is_some_and(|job| principal.can_modify_attempts_of(&job.provenance.submitter)) {
                attempts.push(attempt);
            }
        }
        if !attempts.is_empty() {
            return Ok(attempts);
        }
        let RunStatus { run_id, submitter, state, .. } = &*resolved_status;
        check_ownership(principal, submitter, "cancel", run_id)?;
        if state.is_terminal() && *state != RunState::Cancelled {
            return Err(Status::failed_precondition(format!("run {run_id} has ended: it is {state}")));
        }
        Ok(vec![resolved_status.get_attempt_id()])
    }

    /// Returns the distinct messages of the rejections within [`REJECTION_WINDOW`], sorted.
    fn list_recent_rejections(&self) -> Vec<String> {
        let window_start_micros = get_unix_time().saturating_sub(REJECTION_WINDOW).as_micros() as u64;
        let messages: BTreeSet<String> = self
            .run_logs
            .get_worker_timeline()
            .into_iter()
            .filter(|entry| entry.worker_event == Some(WorkerEvent::Rejected))
            .filter(|entry| entry.timestamp_micros > window_start_micros)
            .map(|entry| entry.message)
            .collect();
        messages.into_iter().collect()
    }
}

fn check_ownership(principal: &Principal, submitter: &str, operation: &str, run_id: &RunId) -> Result<(), Status> {
    if principal.can_modify_attempts_of(submitter) {
        return Ok(());
    }
    Err(Status::permission_denied(format!("only {submitter} or an admin may {operation} run {run_id}")))
}

/// Converts on a blocking thread, since it takes time proportional to the run's stages.
async fn convert_status(status: Arc<RunStatus>) -> Result<proto::RunStatus, Error> {
    convert_blocking(status, |status| proto::RunStatus::from(&**status)).await
}

fn convert_check_result(result: WorkerCheckResult) -> proto::WorkerCheckResult {
    let WorkerCheckResult { name, group, busy, error, is_store_error, bytes, seconds } = result;
    proto::WorkerCheckResult { name, group, busy, error, is_store_error, bytes, seconds }
}
