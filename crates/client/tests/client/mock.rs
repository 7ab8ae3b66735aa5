//! A scripted coordinator.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use stemloop_client::{Connection, CoordinatorClient, Token};
use stemloop_core::attempt::{AttemptId, RunId};
use stemloop_core::job::Job;
use stemloop_core::log::LogEntry;
use stemloop_core::status::{RunState, RunStatus, RunSummary};
use stemloop_proto::run_service_server::{RunService, RunServiceServer};
use stemloop_proto::store_service_server::{StoreService, StoreServiceServer};
use stemloop_proto::{self as proto, select_page, split_into_chunks};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status, Streaming};

type RpcResult<T> = Result<Response<T>, Status>;
type ScriptedStream<T> = tokio_stream::Iter<std::vec::IntoIter<Result<T, Status>>>;

#[derive(Default)]
pub struct MockState {
    pub runs: Vec<RunSummary>,
    pub log: Vec<LogEntry>,
    pub objects: BTreeMap<String, Bytes>,
    /// The error of `GetRun` and `DeleteObject`.
    pub failure: Option<Status>,
    /// The items of each successive `WatchRun` stream. A leading error fails the call itself.
    pub watch_scripts: VecDeque<Vec<Result<RunState, Status>>>,
    /// The `run` of each `WatchRun` request.
    pub watched_attempts: Vec<String>,
    pub submission_ids: Vec<String>,
}

#[derive(Clone, Default)]
pub struct MockCoordinator(Arc<Mutex<MockState>>);

/// Stops the server when dropped.
pub struct RunningServer {
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl Drop for RunningServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub fn connect_client(address: SocketAddr) -> CoordinatorClient {
    CoordinatorClient::new(Connection::new(&address.to_string(), None, Token::None).unwrap())
}

pub fn build_attempt(number: u32) -> AttemptId {
    AttemptId { run_id: RunId("rna-0123456789ab".into()), number }
}

pub fn build_job() -> Job {
    Job {
        name: "rna".into(),
        options: Default::default(),
        pipelines: Vec::new(),
        sweep: None,
        rerun: None,
        provenance: Default::default(),
        prediction: None,
    }
}

pub fn build_status(state: RunState) -> RunStatus {
    RunStatus { state, ..RunStatus::new(build_attempt(1).run_id, &build_job(), Vec::new()) }
}

impl MockCoordinator {
    pub fn lock_state(&self) -> MutexGuard<'_, MockState> {
        self.0.lock().unwrap()
    }

    /// Serves on a free loopback port, and returns a client of it.
    pub async fn start(&self) -> (RunningServer, CoordinatorClient) {
        let server = self.serve_connections(TcpListener::bind("127.0.0.1:0").await.unwrap());
        let client = connect_client(server.address);
        (server, client)
    }

    pub fn serve_connections(&self, listener: TcpListener) -> RunningServer {
        let address = listener.local_addr().unwrap();
        let router = Server::builder()
            .add_service(RunServiceServer::new(self.clone()))
            .add_service(StoreServiceServer::new(self.clone()));
        let task = tokio::spawn(async { router.serve_with_incoming(TcpListenerStream::new(listener)).await.unwrap() });
        RunningServer { address, task }
    }
}

#[tonic::async_trait]
impl RunService for MockCoordinator {
    type WatchRunStream = ScriptedStream<proto::WatchRunResponse>;

    async fn submit(&self, request: Request<proto::SubmitRequest>) -> RpcResult<proto::SubmitResponse> {
        self.lock_state().submission_ids.push(request.into_inner().submission_id);
        Ok(Response::new(proto::SubmitResponse { run: build_attempt(2).run_id.0, attempt: 2 }))
    }

    async fn get_submission(&self, _: Request<proto::GetSubmissionRequest>) -> RpcResult<proto::GetSubmissionResponse> {
        Err(Status::unimplemented("mock"))
    }

    /// Without a scripted failure, returns a response that lacks the status.
    async fn get_run(&self, _: Request<proto::GetRunRequest>) -> RpcResult<proto::GetRunResponse> {
        self.lock_state().failure.clone().map_or(Ok(Response::new(Default::default())), Err)
    }

    async fn watch_run(&self, request: Request<proto::WatchRunRequest>) -> RpcResult<Self::WatchRunStream> {
        let mut state = self.lock_state();
        state.watched_attempts.push(request.into_inner().run);
        let script = state.watch_scripts.pop_front().ok_or_else(|| Status::unavailable("no script remains"))?;
        if let Some(Err(status)) = script.first() {
            return Err(status.clone());
        }
        let build_response = |state| proto::WatchRunResponse { status: Some((&build_status(state)).into()) };
        let responses: Vec<_> = script.into_iter().map(|item| item.map(build_response)).collect();
        Ok(Response::new(tokio_stream::iter(responses)))
    }

    async fn get_log(&self, request: Request<proto::GetLogRequest>) -> RpcResult<proto::GetLogResponse> {
        let request = request.into_inner();
        let mut entries = self.lock_state().log.clone();
        entries.retain(|entry| entry.timestamp_micros > request.after_timestamp_micros);
        let page = select_page(entries, request.page_size, &request.page_token)?;
        Ok(Response::new(proto::GetLogResponse {
            entries: page.items.iter().map(Into::into).collect(),
            // The attempt ends while the client reads its log.
            ended: page.next_page_token.is_empty(),
            next_page_token: page.next_page_token,
            total_size: Some(page.total_size),
        }))
    }

    async fn list_runs(&self, request: Request<proto::ListRunsRequest>) -> RpcResult<proto::ListRunsResponse> {
        let request = request.into_inner();
        let page = select_page(self.lock_state().runs.clone(), request.page_size, &request.page_token)?;
        Ok(Response::new(proto::ListRunsResponse {
            runs: page.items.iter().map(Into::into).collect(),
            next_page_token: page.next_page_token,
            total_size: Some(page.total_size),
        }))
    }

    /// Returns what a client decodes from a coordinator that predates paging.
    async fn list_workers(&self, _: Request<proto::ListWorkersRequest>) -> RpcResult<proto::ListWorkersResponse> {
        Ok(Response::new(Default::default()))
    }

    async fn cancel_run(&self, request: Request<proto::CancelRunRequest>) -> RpcResult<proto::CancelRunResponse> {
        Ok(Response::new(proto::CancelRunResponse { attempts: vec![request.into_inner().run] }))
    }

    async fn submit_experiment(
        &self,
        _: Request<proto::SubmitExperimentRequest>,
    ) -> RpcResult<proto::SubmitExperimentResponse> {
        Err(Status::unimplemented("not mocked"))
    }

    async fn delete_run(&self, _: Request<proto::DeleteRunRequest>) -> RpcResult<proto::DeleteRunResponse> {
        Err(Status::unimplemented("not mocked"))
    }

    async fn delete_model(&self, _: Request<proto::DeleteModelRequest>) -> RpcResult<proto::DeleteModelResponse> {
        Err(Status::unimplemented("not mocked"))
    }

    async fn check_cluster(&self, _: Request<proto::CheckClusterRequest>) -> RpcResult<proto::CheckClusterResponse> {
        Err(Status::unimplemented("not mocked"))
    }
}

#[tonic::async_trait]
impl StoreService for MockCoordinator {
    type GetObjectStream = ScriptedStream<proto::GetObjectResponse>;

    async fn get_store(&self, _: Request<proto::GetStoreRequest>) -> RpcResult<proto::GetStoreResponse> {
        Ok(Response::new(proto::GetStoreResponse { location: "s3://rna/stemloop".into(), principal: "ann".into() }))
    }

    async fn get_object(&self, request: Request<proto::GetObjectRequest>) -> RpcResult<Self::GetObjectStream> {
        let path = request.into_inner().path;
        let bytes = self.lock_state().objects.get(&path).cloned().ok_or_else(|| Status::not_found(path))?;
        let responses: Vec<_> = split_into_chunks(bytes).map(|chunk| Ok(proto::GetObjectResponse { chunk })).collect();
        Ok(Response::new(tokio_stream::iter(responses)))
    }

    async fn put_object(
        &self,
        request: Request<Streaming<proto::PutObjectRequest>>,
    ) -> RpcResult<proto::PutObjectResponse> {
        let mut stream = request.into_inner();
        let header = stream.message().await?.unwrap();
        let mut bytes = header.chunk.to_vec();
        while let Some(part) = stream.message().await? {
            bytes.extend_from_slice(&part.chunk);
        }
        assert_eq!(bytes.len() as u64, header.size);
        self.lock_state().objects.insert(header.path, bytes.into());
        Ok(Response::new(proto::PutObjectResponse {}))
    }

    async fn list_objects(&self, request: Request<proto::ListObjectsRequest>) -> RpcResult<proto::ListObjectsResponse> {
        let prefix = request.into_inner().prefix;
        let state = self.lock_state();
        let objects = state.objects.iter().filter(|(path, _)| path.starts_with(&prefix)).map(|(path, bytes)| {
            proto::ObjectMeta { path: path.clone(), size: bytes.len() as u64, last_modified: 100 }
        });
        Ok(Response::new(proto::ListObjectsResponse { objects: objects.collect() }))
    }

    async fn delete_object(
        &self,
        request: Request<proto::DeleteObjectRequest>,
    ) -> RpcResult<proto::DeleteObjectResponse> {
        let mut state = self.lock_state();
        if let Some(status) = state.failure.clone() {
            return Err(status);
        }
        state.objects.remove(&request.into_inner().path);
        Ok(Response::new(proto::DeleteObjectResponse {}))
    }
}
