//! `stemloop serve`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use stemloop_inference::DEFAULT_MAX_LENGTH;
use stemloop_serve::{MIN_QUEUE_BASES, ModelOrigin, RequestLimits, Server, ServerOptions};
use stemloop_store::ModelRef;

use crate::args::parse_seconds;
use crate::data_source::DataSourceArgs;
use crate::device::DeviceArgs;
use crate::device_backend::{DeviceBackend, require_backend};
use crate::inference::{RoutingArgs, open_engine, select_backend};
use crate::listener::{ServerCredentialArgs, bind_listener};
use crate::signals::listen_for_shutdown;
use crate::worker_binary::create_worker_command;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Args {
    /// An alias such as rna@production, or an experiment's name, which the server follows; or any other model reference.
    #[arg(long, env = "STEMLOOP_MODEL", value_name = "REF", default_value = stemloop_store::BUILTIN_MODEL)]
    model: String,
    /// The address for HTTP. A non-loopback address requires --tokens.
    #[arg(long, env = "STEMLOOP_LISTEN", default_value = "127.0.0.1:8000", value_name = "IP:PORT")]
    listen: SocketAddr,
    #[command(flatten)]
    server_credentials: ServerCredentialArgs,
    #[command(flatten)]
    routing: RoutingArgs,
    /// The interval at which the model reference is resolved again.
    #[arg(long, default_value = "2", value_parser = parse_poll_interval, value_name = "SECONDS")]
    poll_interval: Duration,
    /// Refuse a longer sequence.
    #[arg(long, default_value_t = DEFAULT_MAX_LENGTH, value_name = "BASES")]
    max_length: usize,
    /// Refuse a larger request body.
    #[arg(long, default_value_t = 4 << 20, value_name = "BYTES")]
    max_body_bytes: usize,
    /// The number of bases in unfinished requests at which further requests get status 429.
    #[arg(long, default_value_t = 400_000, value_name = "BASES")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(MIN_QUEUE_BASES as u64..))]
    max_queue_bases: usize,
    /// After SIGTERM, keep accepting requests for this long, until load balancers have removed the server.
    #[arg(long, default_value = "0", value_parser = parse_seconds, value_name = "SECONDS")]
    shutdown_delay: Duration,
    /// The time that unfinished requests then have to finish.
    #[arg(long, default_value = "60", value_parser = parse_seconds, value_name = "SECONDS")]
    shutdown_timeout: Duration,
    #[command(flatten)]
    source: DataSourceArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

pub async fn run(args: Args, backend: Option<&dyn DeviceBackend>) -> Result<()> {
    let reference = ModelRef::parse(&args.model)?;
    // A later version may have an exported network, and a running server cannot change its binary.
    let backend = if backend.is_none() && reference.is_named() && create_worker_command().is_ok() {
        Some(require_backend(None)?)
    } else {
        select_backend(args.device.device, backend)?
    };
    let origin = if reference.is_named() {
        ModelOrigin::Named { store: args.source.resolve_for_models()?.open_store().await?, reference }
    } else {
        ModelOrigin::Fixed(args.source.load_model(&args.model).await?)
    };
    let routing = args.routing.get_routing();
    let model = origin.fetch_model(&routing).await?;
    let engine = open_engine(
        &DeviceArgs { threads: Some(NonZeroUsize::MIN), ..args.device.clone() },
        model.get_data(),
        backend,
    )?;

    let (tokens, tls) = args.server_credentials.load_credentials(args.listen, false)?;
    let Args { max_body_bytes, max_length, max_queue_bases, .. } = args;
    let options = ServerOptions {
        origin,
        routing,
        poll_interval: args.poll_interval,
        thread_count: args.device.get_thread_count(1),
        limits: RequestLimits { max_body_bytes, max_length, max_queue_bases },
        tokens,
        tls,
        shutdown_delay: args.shutdown_delay,
        shutdown_timeout: args.shutdown_timeout,
    };
    let server = Server::new(engine, model, options)?;
    let listener = bind_listener(args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;
    let shutdown = listen_for_shutdown()?;
    let (version, address) = (server.get_model_version(), listener.local_addr()?);
    tracing::info!("serving version {version} of {}, listening on {address}", args.model);
    server.serve(listener, shutdown).await;
    Ok(())
}

fn parse_poll_interval(text: &str) -> Result<Duration> {
    Some(parse_seconds(text)?).filter(|interval| *interval >= MIN_POLL_INTERVAL).context("expected at least 0.01")
}
