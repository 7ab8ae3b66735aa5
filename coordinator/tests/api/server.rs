//! A coordinator on a loopback port, with a temporary store and one token per role.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use stemloop_coordinator::auth::{Role, Tokens};
use stemloop_coordinator::{ClusterOptions, CoordinatorHandle, Error, ServerMode, ServerOptions, start_server};
use stemloop_core::attempt::{AttemptId, RunId};
use stemloop_core::job::Job;
use stemloop_core::status::RunStatus;
use stemloop_proto::run_service_client::RunServiceClient;
use stemloop_proto::{Channel, Connection, Token, WatchRunRequest, WatchRunResponse, convert_required};
use stemloop_store::{Store, StoreUrl};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tonic::{Status, Streaming};

use crate::mocks::{MOCK_WEIGHTS, MockWorker, create_job, create_registration, create_submit_request};

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct TestServer {
    pub address: String,
    pub handle: CoordinatorHandle,
    pub task: JoinHandle<Error>,
    directory: TempDir,
}

impl TestServer {
    pub async fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let token_path = directory.path().join("tokens");
        write_tokens(&token_path, &[Role::Viewer, Role::Submitter, Role::Admin, Role::Worker]);
        let options = ServerOptions {
            checkpoint_interval: Duration::from_mins(1),
            exporters: Default::default(),
            tokens: Some(Tokens::from_file(token_path).unwrap()),
            mode: ServerMode::Cluster(Box::new(ClusterOptions {
                tls: None,
                access_file: None,
                prepare_job: Arc::new(|_, _, _| Err(Status::unimplemented("mock"))),
                is_standby: false,
                advertised_address: None,
            })),
        };
        let store = Store::open(StoreUrl::Local(directory.path().join("store"))).unwrap();
        store.blobs().put_blob(MOCK_WEIGHTS.into()).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (handle, serve) = start_server(store, listener, options).await.unwrap();
        Self { address, handle, task: tokio::spawn(serve), directory }
    }

    /// Revokes the tokens of all other roles.
    pub fn retain_tokens(&self, roles: &[Role]) {
        write_tokens(&self.directory.path().join("tokens"), roles);
    }

    pub fn create_channel(&self, role: Role) -> Channel {
        Connection::new(&self.address, None, Token::Text(get_secret(role))).unwrap().create_channel()
    }

    pub fn create_run_client(&self, role: Role) -> RunServiceClient<Channel> {
        RunServiceClient::new(self.create_channel(role))
    }

    pub async fn connect_worker(&self, name: &str) -> MockWorker {
        MockWorker::connect(self.create_channel(Role::Worker), create_registration(name)).await.unwrap()
    }

    pub async fn submit_job(&self, job: &Job) -> AttemptId {
        let mut client = self.create_run_client(Role::Submitter);
        let response = client.submit(create_submit_request(job)).await.unwrap().into_inner();
        AttemptId { run_id: RunId(response.run), number: response.attempt }
    }

    pub async fn watch_run(&self, name: &str) -> Result<Streaming<WatchRunResponse>, Status> {
        let request = WatchRunRequest { run: name.to_owned() };
        Ok(self.create_run_client(Role::Viewer).watch_run(request).await?.into_inner())
    }

    /// Returns the final status of `attempt`.
    pub async fn wait_for_completion(&self, attempt: &AttemptId) -> RunStatus {
        let mut stream = self.watch_run(&attempt.to_string()).await.unwrap();
        collect_statuses(&mut stream).await.pop().unwrap()
    }
}

pub fn get_secret(role: Role) -> String {
    format!("{role}-0123456789abcdef")
}

fn write_tokens(path: &Path, roles: &[Role]) {
    let lines: Vec<String> = roles.iter().map(|&role| format!("{role} {role} {}\n", get_secret(role))).collect();
    std::fs::write(path, lines.concat()).unwrap();
}

/// Returns a job that fine-tunes two families for one step each, with the additional top-level keys `yaml`.
pub fn create_short_job(name: &str, yaml: &str) -> Job {
    create_job(name, &format!("pretrain: false\nfinetune: {{batch: 1, steps: 1}}\n{yaml}"), 2)
}

/// Returns `None` at the end of the stream.
pub async fn receive_status(stream: &mut Streaming<WatchRunResponse>) -> Result<Option<RunStatus>, Status> {
    let response = run_with_timeout(stream.message()).await?;
    Ok(response.map(|response| convert_required("status", response.status).unwrap()))
}

pub async fn collect_statuses(stream: &mut Streaming<WatchRunResponse>) -> Vec<RunStatus> {
    let mut statuses = Vec::new();
    while let Some(status) = receive_status(stream).await.unwrap() {
        statuses.push(status);
    }
    statuses
}

pub async fn run_with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, future).await.expect("the operation timed out")
}
