//! Assembles the coordinator's components, and serves gRPC and HTTP on one port.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::middleware::{from_fn_with_state, map_request};
use stemloop_core::audit::AuditEvent;
use stemloop_core::protocol::get_version;
use stemloop_proto::auth_service_server::AuthServiceServer;
use stemloop_proto::registry_service_server::RegistryServiceServer;
use stemloop_proto::run_service_server::RunServiceServer;
use stemloop_proto::store_service_server::StoreServiceServer;
use stemloop_proto::worker_service_server::WorkerServiceServer;
use stemloop_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES};
use stemloop_scheduler::{Event, Scheduler, SchedulerConfig, StorePaths};
use stemloop_store::{Store, generate_id, layout};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tonic::service::Routes;
use tonic::transport::server::{Server, TcpIncoming};

use crate::access_watcher::watch_access_files;
use crate::audit::AuditLog;
use crate::auth::{AccessFile, Authenticator, DataAccess, TlsConfig, Tokens, authorize_request};
use crate::error::Error;
use crate::event_loop::{CommandExecutor, run_event_loop};
use crate::exporters::{ExportQueue, ExporterConfig};
use crate::failover::{run_renewal_loop, wait_for_takeover};
use crate::handle::CoordinatorHandle;
use crate::http::{self, FinalReportChannel, HttpState};
use crate::progress_saver::run_progress_loop;
use crate::run_log::RunLogBuffer;
use crate::run_reader::RunReader;
use crate::run_recorder::RunRecorder;
use crate::scheduler_client::SchedulerClient;
use crate::services::{
    AuthServiceImpl, ExperimentPreparer, PrepareJobFn, RegistryServiceImpl, RunServiceImpl, StoreServiceImpl,
    SubmissionHandler, WorkerServiceImpl, reject_unsupported_worker_method,
};
use crate::submission::JobSubmitter;
use crate::tasks::convert_join_error;
use crate::upload_limits::limit_request_body;
use crate::usage_saver::{read_monthly_usage, run_usage_loop};

/// The configuration of a coordinator.
pub struct ServerOptions {
    /// The time between two checkpoints of a running stage.
    pub checkpoint_interval: Duration,
    /// The systems to which runs are exported.
    pub exporters: ExporterConfig,
    /// The accepted tokens. With `None` and no access file, every client that can connect is an admin.
    pub tokens: Option<Tokens>,
    /// Whether the coordinator serves one command or a cluster.
    pub mode: ServerMode,
}

/// How a coordinator is deployed.
pub enum ServerMode {
    /// Within one command. It has no journal, so any number of them can share a store.
    Standalone,
    /// As a service. It takes over the store's journal, and resumes the attempts in it.
    Cluster(Box<ClusterOptions>),
}

/// The settings of a coordinator that serves a cluster.
pub struct ClusterOptions {
    /// The server's certificate; `None` serves plaintext.
    pub tls: Option<TlsConfig>,
    /// The teams and the OIDC issuers. With one, every client needs a token.
    pub access_file: Option<AccessFile>,
    /// Prepares the experiments that arrive through `SubmitExperiment`.
    pub prepare_job: PrepareJobFn,
    /// Whether to take over the journal only once the active coordinator's lease has expired.
    pub is_standby: bool,
    /// The address to which standbys forward connections; `None` makes them close those instead.
    pub advertised_address: Option<SocketAddr>,
}

/// Creates a coordinator on `store`, and returns its handle and the future that runs it. A standby returns once it
/// has taken over.
///
/// The future serves `listener` until it is dropped, or until it fails, as when another coordinator takes over the
/// store. The handle's methods complete only while the future is polled.
pub async fn start_server(
    store: Store,
    listener: TcpListener,
    options: ServerOptions,
) -> Result<(CoordinatorHandle, impl Future<Output = Error> + Send + 'static), Error> {
    let incarnation = generate_id();
    // Separate tasks, so that their work never delays the event loop. Dropping the set aborts them.
    let mut background_tasks = JoinSet::new();
    let (journal, tls, access_file, preparer) = match options.mode {
        ServerMode::Standalone => (None, None, None, None),
        ServerMode::Cluster(cluster) => {
            let ClusterOptions { tls, access_file, prepare_job, is_standby, advertised_address } = *cluster;
            let journal = if is_standby {
                wait_for_takeover(&store, &incarnation, &listener, advertised_address).await?
            } else {
                store.open_journal(incarnation.clone()).await?
            };
            // The renewals start before the recovery, which may take longer than a standby waits.
            background_tasks.spawn(run_renewal_loop(store.clone(), incarnation.clone(), advertised_address));
            (Some(journal), tls, access_file, Some(ExperimentPreparer::new(prepare_job)))
        }
    };
    let is_standalone = journal.is_none();
    let authenticator = Authenticator::new(options.tokens, access_file);
    let audit_log = if is_standalone { AuditLog::default() } else { AuditLog::new(store.clone()) };
    let (scheduler_client, input_rx) = SchedulerClient::new();
    let (usage_tx, usage_rx) = mpsc::unbounded_channel();
    let run_logs = Arc::new(RunLogBuffer::new(store.clone(), is_standalone));
    let reader = Arc::new(RunReader::new(store.clone(), scheduler_client.clone(), run_logs.clone()));
    let (export_queue, export_tasks) = ExportQueue::new(options.exporters, &store, !is_standalone, &scheduler_client);
    let (mut recorder, recorder_client) = RunRecorder::new(
        store.clone(),
        scheduler_client.clone(),
        run_logs.clone(),
        export_queue.clone(),
        audit_log.clone(),
    );
    if let Some((journal, journaled_runs)) = journal {
        let access_loop = watch_access_files(authenticator.clone(), scheduler_client.clone(), audit_log.clone());
        background_tasks.spawn(access_loop);
        background_tasks.spawn(audit_log.clone().run_write_loop());
        background_tasks.spawn(run_usage_loop(store.clone(), incarnation.clone(), usage_rx));
        let detail = Some(format!("version {}", get_version()));
        audit_log.record_event(AuditEvent { action: "start".into(), detail, ..AuditEvent::default() });
        scheduler_client.send_event(Event::UsageRestored(read_monthly_usage(&store).await?));
        recorder.recover_from_journal(journal, journaled_runs).await?;
    }
    let scheduler = Scheduler::new(SchedulerConfig {
        store: create_store_paths(&store),
        incarnation,
        checkpoint_interval: options.checkpoint_interval,
    });
    let executor =
        CommandExecutor::new(store.clone(), scheduler_client, recorder_client.clone(), run_logs.clone(), usage_tx);
    let webhook_names = export_queue.webhooks.list_names().collect();
    let submitter = JobSubmitter { store: store.clone(), recorder: recorder_client, webhook_names };
    let handle = CoordinatorHandle {
        store,
        submitter,
        reader: reader.clone(),
        run_logs: run_logs.clone(),
        export_queue,
        audit_log,
        final_report: FinalReportChannel::default(),
    };
    let routes = create_routes(&handle, authenticator, preparer);
    let progress_loop = run_progress_loop(handle.store.clone(), reader.scheduler().clone());

    let serve = async move {
        background_tasks.spawn(recorder.serve_requests());
        background_tasks.spawn(progress_loop);
        background_tasks.spawn(async move { run_logs.run_save_loop().await });
        for export_task in export_tasks {
            background_tasks.spawn(export_task.run_export_loop());
        }
        if !is_standalone {
            background_tasks.spawn(async move {
                // Fills the index of completed runs, so that the first listing need not read them all.
                let _ = reader.list_summaries().await;
                std::future::pending().await
            });
        }
        tokio::select! {
            never = run_event_loop(scheduler, input_rx, executor) => never,
            error = serve_connections(listener, tls, routes) => error,
            Some(result) = background_tasks.join_next() => result.unwrap_or_else(convert_join_error),
        }
    };
    Ok((handle, serve))
}

/// Returns the description of `store` from which the scheduler formats references to stages and model sets.
pub fn create_store_paths(store: &Store) -> StorePaths {
    StorePaths {
        url: store.url().to_string(),
        get_stage_path: layout::get_stage_path,
        get_model_set_path: layout::get_model_set_path,
    }
}

async fn serve_connections(listener: TcpListener, tls: Option<TlsConfig>, routes: Routes) -> Error {
    let server = Server::builder().accept_http1(true).add_routes(routes);
    let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
    let result = match tls {
        Some(tls) => server.serve_with_incoming(tls.accept_connections(connections)).await,
        None => server.serve_with_incoming(connections).await,
    };
    result.map_or_else(Error::Transport, |()| Error::Stopped)
}

/// Returns the gRPC services and the HTTP routes, all behind the authorization middleware.
fn create_routes(
    handle: &CoordinatorHandle,
    authenticator: Authenticator,
    preparer: Option<ExperimentPreparer>,
) -> Routes {
    let CoordinatorHandle { store, submitter, reader, run_logs, audit_log, .. } = handle;
    let data_access = DataAccess { store: store.clone(), authenticator: authenticator.clone() };
    let worker_service = WorkerServiceImpl {
        scheduler: reader.scheduler().clone(),
        run_logs: run_logs.clone(),
        authenticator: authenticator.clone(),
        store_url: store.url().to_string(),
        next_worker_id: AtomicU64::new(0),
    };
    let is_standalone = preparer.is_none();
    let run_service = Arc::new(RunServiceImpl {
        store: store.clone(),
        scheduler: reader.scheduler().clone(),
        submissions: SubmissionHandler {
            submitter: submitter.clone(),
            authenticator: authenticator.clone(),
            data_access: data_access.clone(),
            preparer,
        },
        reader: reader.clone(),
        run_logs: run_logs.clone(),
        authenticator: authenticator.clone(),
    });
    let registry_service = Arc::new(RegistryServiceImpl { store: store.clone() });
    let configure_reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let grpc_routes =
        Routes::new(WorkerServiceServer::new(worker_service).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(RunServiceServer::from_arc(run_service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(StoreServiceServer::new(StoreServiceImpl {
                store: store.clone(),
                data_access: data_access.clone(),
            }))
            .add_service(AuthServiceServer::new(AuthServiceImpl { authenticator: authenticator.clone() }))
            .add_service(RegistryServiceServer::from_arc(registry_service.clone()))
            .add_service(tonic_health::server::health_reporter().1)
            .add_service(configure_reflection().build_v1().expect("the descriptors are valid"))
            .add_service(configure_reflection().build_v1alpha().expect("the descriptors are valid"));
    let http_state = HttpState {
        store: store.clone(),
        reader: reader.clone(),
        run_logs: run_logs.clone(),
        run_service,
        registry_service,
        authenticator: authenticator.clone(),
        data_access,
        final_report: handle.final_report.clone(),
        is_standalone,
    };
    // A request passes through the layers from the last to the first.
    grpc_routes
        .into_axum_router()
        .merge(http::create_router(http_state))
        .layer(from_fn_with_state(run_logs.clone(), reject_unsupported_worker_method))
        .layer(from_fn_with_state((authenticator, audit_log.clone()), authorize_request))
        .layer(map_request(limit_request_body))
        .into()
}
