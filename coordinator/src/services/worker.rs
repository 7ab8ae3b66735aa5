//! `WorkerService`: one bidirectional stream per connected worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::body::Body;
use axum::extract::State;
use axum::middleware::Next;
use futures::stream::{BoxStream, StreamExt};
use stemloop_core::error::format_error_chain;
use stemloop_core::log::{LogEntry, LogLevel, WorkerEvent};
use stemloop_core::protocol::{CoordinatorMessage, WorkerInfo, WorkerMessage, WorkerRegistered, get_version};
use stemloop_proto::worker_service_server::WorkerService;
use stemloop_proto::{OpenSessionRequest, OpenSessionResponse, check_worker_method};
use stemloop_scheduler::{Event, WorkerId};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::RpcResult;
use crate::auth::{Authenticator, Principal};
use crate::clock::get_unix_time;
use crate::run_log::RunLogBuffer;
use crate::scheduler_client::{SchedulerClient, WorkerSender};

pub(crate) struct WorkerServiceImpl {
    pub scheduler: SchedulerClient,
    pub run_logs: Arc<RunLogBuffer>,
    pub authenticator: Authenticator,
    /// The URL of the store, which each worker receives when it registers.
    pub store_url: String,
    pub next_worker_id: AtomicU64,
}

#[tonic::async_trait]
impl WorkerService for WorkerServiceImpl {
    type OpenSessionStream = BoxStream<'static, Result<OpenSessionResponse, Status>>;

    async fn open_session(
        &self,
        request: Request<Streaming<OpenSessionRequest>>,
    ) -> RpcResult<Self::OpenSessionStream> {
        let principal = Principal::from_request(&request)?;
        let mut incoming = request.into_inner();
        let info = self.parse_registration(incoming.message().await?)?;
        principal.audit.set_target(&info.name);

        let (sender, receiver) = mpsc::unbounded_channel();
        let _ = sender.send(Ok(CoordinatorMessage::Registered(WorkerRegistered { store_url: self.store_url.clone() })));
        let session = WorkerSession {
            id: WorkerId(self.next_worker_id.fetch_add(1, Ordering::Relaxed)),
            name: info.name.clone(),
            principal,
            sender: sender.clone(),
            scheduler: self.scheduler.clone(),
            run_logs: self.run_logs.clone(),
            authenticator: self.authenticator.clone(),
        };
        self.scheduler.connect_worker(session.id, info, sender);
        tokio::spawn(session.serve_until_closed(incoming));
        // Messages are converted by the connection's task, and not by the event loop.
        let responses = UnboundedReceiverStream::new(receiver).map(|message| Ok(OpenSessionResponse::from(&message?)));
        Ok(Response::new(responses.boxed()))
    }
}

impl WorkerServiceImpl {
    /// Checks the version first, since a message of another version may fail to convert for that reason.
    fn parse_registration(&self, first_message: Option<OpenSessionRequest>) -> Result<WorkerInfo, Status> {
        let create_sequence_error = || Status::invalid_argument("the first message must be RegisterWorker");
        let message = first_message.ok_or_else(create_sequence_error)?;
        let registration = message.get_registration().ok_or_else(create_sequence_error)?;
        let name = registration.get_worker_name().to_owned();
        let status = if registration.version != get_version() {
            let version = &registration.version;
            Status::failed_precondition(format!(
                "worker {name} is version {version}, and the coordinator is {}",
                get_version()
            ))
        } else {
            match WorkerMessage::try_from(message) {
                Ok(WorkerMessage::Register(registration)) => return Ok(registration.info),
                Ok(_) => return Err(create_sequence_error()),
                // The worker would send the same registration again, so the rejection is permanent.
                Err(error) => Status::failed_precondition(format!(
                    "the registration of worker {name} is invalid: {}",
                    format_error_chain(&error)
                )),
            }
        };
        log_rejection(&self.run_logs, Some(name), &status);
        Err(status)
    }
}

/// The receiving half of one worker's connection.
struct WorkerSession {
    id: WorkerId,
    name: String,
    principal: Principal,
    sender: WorkerSender,
    scheduler: SchedulerClient,
    run_logs: Arc<RunLogBuffer>,
    authenticator: Authenticator,
}

impl WorkerSession {
    async fn serve_until_closed(self, incoming: Streaming<OpenSessionRequest>) {
        let result = self.forward_messages(incoming).await;
        let is_graceful = result.is_ok();
        if let Err(status) = result {
            let _ = self.sender.send(Err(status));
        }
        self.scheduler.send_event(Event::WorkerDisconnected { worker: self.id, is_graceful });
    }

    /// Returns `Ok` when either side closes the stream, and otherwise the status with which to close it.
    async fn forward_messages(&self, mut incoming: Streaming<OpenSessionRequest>) -> Result<(), Status> {
        let worker = self.id;
        loop {
            let message = tokio::select! {
                // A broken connection also closes `sender`, and only `incoming` reports the error.
                biased;
                message = incoming.message() => message,
                () = self.sender.closed() => return Ok(()),
            };
            self.authenticator.check_not_revoked(&self.principal)?;
            // If the message is not valid protobuf, the worker receives the decoder's status.
            let Some(message) = message? else { return Ok(()) };
            let event = match WorkerMessage::try_from(message) {
                Ok(WorkerMessage::Heartbeat(heartbeat)) => Event::Heartbeat { worker, heartbeat },
                Ok(WorkerMessage::TaskResult(result)) => Event::TaskCompleted { worker, result },
                Ok(WorkerMessage::Register(_)) => return Err(self.report_invalid_message("a second RegisterWorker")),
                Err(error) => return Err(self.report_invalid_message(&format_error_chain(&error))),
            };
            self.scheduler.send_event(event);
        }
    }

    /// Logs the protocol violation, and returns the status that ends the session.
    fn report_invalid_message(&self, cause: &str) -> Status {
        let status = Status::invalid_argument(format!("worker {} sent an invalid message: {cause}", self.name));
        log_rejection(&self.run_logs, Some(self.name.clone()), &status);
        status
    }
}

/// The middleware that rejects a worker of a release whose session method has another name. Such a worker would retry
/// UNIMPLEMENTED indefinitely.
pub(crate) async fn reject_unsupported_worker_method(
    State(run_logs): State<Arc<RunLogBuffer>>,
    request: axum::extract::Request,
    next: Next,
) -> axum::response::Response {
    match check_worker_method(request.uri().path()) {
        Ok(()) => next.run(request).await,
        Err(status) => {
            log_rejection(&run_logs, None, &status);
            status.into_http::<Body>()
        }
    }
}

/// Adds the rejection to the worker timeline, from which `CheckCluster` reports it.
fn log_rejection(run_logs: &RunLogBuffer, worker_name: Option<String>, status: &Status) {
    let entry = LogEntry {
        timestamp_micros: get_unix_time().as_micros() as u64,
        worker: worker_name,
        worker_event: Some(WorkerEvent::Rejected),
        ..LogEntry::new(LogLevel::Warning, format!("rejected: {}", status.message()))
    };
    run_logs.append_entry(&[], &entry);
}
