//! `stemloop coordinator`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use stemloop_coordinator::auth::AccessFile;
use stemloop_coordinator::{ClusterOptions, ServerMode, ServerOptions, start_server};
use stemloop_core::error::format_error_chain;
use stemloop_core::job::Job;
use stemloop_data::{Submission, prepare_submitted_job};
use stemloop_proto::SubmitExperimentRequest;
use stemloop_store::Store;
use tonic::{Code, Status};
use url::Url;

use crate::args::{DEFAULT_ADDRESS, ServerArgs, StoreArg};
use crate::listener::{ServerCredentialArgs, bind_listener};
use crate::signals::listen_for_shutdown;

#[derive(clap::Args)]
pub struct Args {
    /// The address for gRPC and HTTP. A non-loopback address requires --tokens or --access.
    #[arg(long, env = "STEMLOOP_LISTEN", default_value = DEFAULT_ADDRESS, value_name = "IP:PORT")]
    listen: SocketAddr,
    #[command(flatten)]
    credentials: ServerCredentialArgs,
    /// A YAML file of teams and OpenID Connect issuers. It is reloaded when it changes.
    #[arg(long, env = "STEMLOOP_ACCESS", value_name = "FILE")]
    access: Option<PathBuf>,
    /// Take over only when no other coordinator of the store is alive, and forward connections to it until then.
    #[arg(long, env = "STEMLOOP_STANDBY")]
    standby: bool,
    /// The address at which standbys reach this coordinator; by default, that of --listen.
    #[arg(long, env = "STEMLOOP_ADVERTISE", value_name = "IP")]
    advertise: Option<IpAddr>,
    /// Let experiments that the coordinator prepares read sources under this s3:// or https:// prefix. May be repeated.
    #[arg(long, env = "STEMLOOP_ALLOW_SOURCES", value_delimiter = ',', value_name = "URL")]
    allow_source: Vec<Url>,
    #[command(flatten)]
    store: StoreArg,
    #[command(flatten)]
    server: ServerArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let access_file = args.access.map(AccessFile::load).transpose()?;
    let (tokens, tls) = args.credentials.load_credentials(args.listen, access_file.is_some())?;
    let exporters = args.server.build_exporter_config()?;
    let prepare_job = Arc::new(move |request, team_prefixes: Vec<Url>, store| {
        prepare_job_blocking(&request, &[&args.allow_source[..], &team_prefixes].concat(), &store)
    });

    // Binding precedes opening the journal, so that a coordinator that cannot serve does not fence one that can.
    let listener = bind_listener(args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;
    let address = listener.local_addr()?;
    let advertised_ip = args.advertise.or(Some(address.ip())).filter(|ip| !ip.is_unspecified());
    let advertised_address = advertised_ip.map(|ip| SocketAddr::new(ip, address.port()));
    let cluster = ClusterOptions { tls, access_file, prepare_job, is_standby: args.standby, advertised_address };
    let checkpoint_interval = args.server.checkpoint_interval;
    let options =
        ServerOptions { checkpoint_interval, exporters, tokens, mode: ServerMode::Cluster(Box::new(cluster)) };
    let mut shutdown = std::pin::pin!(listen_for_shutdown()?);
    let (handle, server) = tokio::select! {
        result = start_server(Store::open(args.store.url.clone())?, listener, options) => result?,
        () = &mut shutdown => return Ok(()),
    };
    tracing::info!("coordinator listening on {address}, with store {}", args.store.url);
    tokio::select! {
        error = server => Err(error.into()),
        // No other state needs saving: it is all in the store or in the workers.
        () = async { shutdown.await; handle.record_shutdown().await } => Ok(()),
    }
}

/// Prepares a submitted experiment, which can read only its own files and the sources under `allowed_prefixes`.
fn prepare_job_blocking(
    request: &SubmitExperimentRequest,
    allowed_prefixes: &[Url],
    store: &Store,
) -> Result<Job, Status> {
    let submission = Submission {
        yaml: &request.yaml,
        overrides: &request.overrides,
        files: &request.files,
        git_commit: &request.git_commit,
    };
    tokio::runtime::Handle::current().block_on(prepare_submitted_job(submission, allowed_prefixes, store)).map_err(
        |error| {
            let code = if error.is_invalid_input() { Code::InvalidArgument } else { Code::Unavailable };
            Status::new(code, format_error_chain(&error))
        },
    )
}
