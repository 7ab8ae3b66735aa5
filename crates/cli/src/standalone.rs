//! A run on this host, with a coordinator in this process and workers as its children.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use stemloop_coordinator::auth::{Role, Tokens, generate_secret};
use stemloop_coordinator::{CoordinatorHandle, ServerMode, ServerOptions, start_server};
use stemloop_core::error::format_error_chain;
use stemloop_core::job::Job;
use stemloop_core::run_options::Resources;
use stemloop_core::status::RunStatus;
use stemloop_data::PreparedJob;
use stemloop_store::{Store, generate_id};
use tokio::net::TcpListener;

use crate::args::{ServerArgs, get_env_var};
use crate::device::DeviceArgs;
use crate::exit_code::ExitCode;
use crate::monitor::RunMonitor;
use crate::signals::listen_for_shutdown;
use crate::supervisor::WorkerSupervisor;
use crate::worker_binary::query_device_class;

/// How long trackers and webhooks may take after the run has ended.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
const WORKER_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Sets the viewer's token, which is otherwise random. It has no flag, since other users can read arguments.
const DASHBOARD_TOKEN: &str = "STEMLOOP_DASHBOARD_TOKEN";
/// Settings for a cluster's workers, which local workers must not inherit.
const CLUSTER_VARIABLES: [&str; 4] = ["STEMLOOP_STORE", "STEMLOOP_RELAY_STORE", "STEMLOOP_TOKEN_FILE", "STEMLOOP_CA"];

#[derive(clap::Args)]
pub struct StandaloneArgs {
    /// The number of worker processes. They share the cores, or get the GPUs round-robin. No result depends on it.
    #[arg(long, env = "STEMLOOP_WORKERS", default_value = "1")]
    workers: NonZeroUsize,
    /// The dashboard's port, on the loopback address; by default, any free port.
    /// Its token is $STEMLOOP_DASHBOARD_TOKEN, or a random one in the logged link.
    #[arg(long, env = "STEMLOOP_DASHBOARD_PORT", default_value_t = 0, hide_default_value = true, value_name = "PORT")]
    dashboard_port: u16,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    server: ServerArgs,
}

/// Runs the job that `preparation` yields, and returns its last status, which is `Interrupted` if it has not ended.
pub async fn run_standalone(
    args: &StandaloneArgs,
    store: &Store,
    resources: &Resources,
    preparation: impl Future<Output = Result<PreparedJob>>,
) -> Result<RunStatus> {
    check_device_class(args, resources).await?;
    let mut shutdown = Box::pin(listen_for_shutdown()?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.dashboard_port))
        .await
        .with_context(|| format!("cannot listen on port {}", args.dashboard_port))?;
    let address = listener.local_addr()?;
    let worker_secret = generate_secret();
    let configured_secret = get_env_var(DASHBOARD_TOKEN);
    let viewer_secret = configured_secret.clone().unwrap_or_else(generate_secret);
    let tokens = Tokens::from_secrets(&[(Role::Worker, &worker_secret), (Role::Viewer, &viewer_secret)])
        .map_err(|error| ExitCode::InvalidInput.into_error(error).context(DASHBOARD_TOKEN))?;
    let options = ServerOptions {
        checkpoint_interval: args.server.checkpoint_interval,
        exporters: args.server.build_exporter_config()?,
        tokens: Some(tokens),
        mode: ServerMode::Standalone,
    };
    let (handle, server) = start_server(store.clone(), listener, options).await?;
    let mut server_task = tokio::spawn(server);
    // The workers load libtorch while the data is being prepared.
    let mut supervisor = start_workers(args, resources, address, &worker_secret)?;

    let preparation_result = tokio::select! {
        result = preparation => result,
        () = &mut shutdown => Err(ExitCode::Interrupted.into_error("interrupted")),
    };
    let PreparedJob { job, report } = match preparation_result {
        Ok(prepared_job) => prepared_job,
        Err(error) => {
            supervisor.kill_workers().await;
            return Err(error);
        }
    };
    // A configured token outlives this run, so it is not logged.
    let query = if configured_secret.is_some() { String::new() } else { format!("?token={viewer_secret}") };
    tracing::info!("dashboard: http://{address}/#/runs/{}{query}", job.compute_run_id());
    let mut monitor = RunMonitor::new(report);
    let get_healthy_slot_count = supervisor.watch_healthy_slot_count();
    let run_result = tokio::select! {
        result = submit_and_follow(&handle, job, get_healthy_slot_count, &mut monitor) => result,
        Err(error) = supervisor.supervise_workers() => Err(error),
        error = &mut server_task => Err(error?.into()),
        () = &mut shutdown => Ok(()),
    };

    let status = monitor.into_last_status();
    match &status {
        Ok(status) if status.ended_at.is_some() => {
            handle.flush_exporters(EXPORT_TIMEOUT).await;
            server_task.abort();
        }
        Ok(status) => {
            tracing::info!("saving checkpoints; interrupt again to skip that");
            server_task.abort();
            // The coordinator must not write its own final status at the same time.
            if !server_task.is_finished() {
                let _ = server_task.await;
            }
            if let Err(error) = handle.record_interruption(status).await {
                tracing::warn!("the interrupted attempt was not recorded: {}", format_error_chain(&error));
            }
        }
        Err(_) => server_task.abort(),
    }
    if status.as_ref().map_or(true, has_unsaved_progress) {
        tokio::select! {
            () = supervisor.drain_workers() => {}
            () = listen_for_shutdown()? => {}
        }
    }
    supervisor.kill_workers().await;
    // Connections that are already open outlive `server_task`.
    if let Ok(status) = &status {
        handle.publish_final_report(&status.get_attempt_id()).await;
    }
    run_result.and(status)
}

/// Fails if the job requires another device class than this host's, since it would wait forever.
async fn check_device_class(args: &StandaloneArgs, resources: &Resources) -> Result<()> {
    let Some(required_class) = resources.get_device_class() else { return Ok(()) };
    let host_class = query_device_class(args.device.device).await?;
    if !host_class.has_name(required_class) {
        let host_name = host_class.get_name(required_class.starts_with(&host_class.name));
        let message = format!("this needs device class {required_class}, and this machine has {host_name}");
        return Err(ExitCode::InvalidInput.into_error(message));
    }
    Ok(())
}

fn start_workers(
    args: &StandaloneArgs,
    resources: &Resources,
    coordinator_address: SocketAddr,
    worker_secret: &str,
) -> Result<WorkerSupervisor> {
    WorkerSupervisor::start_workers(args.workers.get(), &args.device, |slot_index, command| {
        command.args(["worker", "--log=warn", "--processes=1"]).args([
            format!("--coordinator={coordinator_address}"),
            format!("--advertise={}", coordinator_address.ip()),
            format!("--name=local-{slot_index}"),
            format!("--device={}", args.device.device),
        ]);
        command.args(resources.pool.iter().map(|pool| format!("--pool={pool}")));
        for name in CLUSTER_VARIABLES {
            command.env_remove(name);
        }
        command.env("STEMLOOP_TOKEN", worker_secret);
    })
}

async fn submit_and_follow(
    handle: &CoordinatorHandle,
    job: Job,
    get_healthy_slot_count: impl Fn() -> usize,
    monitor: &mut RunMonitor,
) -> Result<()> {
    // All workers start together, so that even a short run is sharded among them. A crashed slot is not awaited.
    while handle.get_worker_count().await? < get_healthy_slot_count() {
        tokio::time::sleep(WORKER_POLL_INTERVAL).await;
    }
    let attempt = handle.submit_job(job, generate_id()).await?;
    let mut statuses = handle.watch_status(attempt);
    monitor.follow_run(async || Ok(statuses.try_next().await?.map(Arc::unwrap_or_clone))).await
}

/// Whether a stage has trained, and has not finished.
fn has_unsaved_progress(status: &RunStatus) -> bool {
    status.stages.iter().any(|stage| stage.steps > 0 && stage.model.is_none())
}
