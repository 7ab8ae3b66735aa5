//! Assembles the server's components.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use stemloop_coordinator::auth::{TlsConfig, Tokens};
use stemloop_inference::{Engine, FamilyRouting};
use tokio::net::TcpListener;

use crate::connections::serve_connections;
use crate::error::Error;
use crate::executor::Executor;
use crate::metrics::Metrics;
use crate::model::{FetchedModel, ModelOrigin};
use crate::model_watcher::ModelWatcher;
use crate::routes::create_router;
use crate::state::{RequestLimits, ServerState};

/// The configuration of a [`Server`].
pub struct ServerOptions {
    /// Where later versions of the model come from.
    pub origin: ModelOrigin,
    /// The routing with which every version is fetched.
    pub routing: FamilyRouting,
    /// The time between two resolutions of `origin`.
    pub poll_interval: Duration,
    /// The number of short sequences, and of long ones, that a CPU predicts concurrently.
    pub thread_count: usize,
    /// The limits on requests.
    pub limits: RequestLimits,
    /// The accepted tokens. With `None`, every request to a loopback host is authorized.
    pub tokens: Option<Tokens>,
    /// The server's certificate; `None` serves plaintext.
    pub tls: Option<TlsConfig>,
    /// At shutdown, the time for which the server still accepts requests while it reports that it is not ready.
    pub shutdown_delay: Duration,
    /// The time that requests in progress then have to finish.
    pub shutdown_timeout: Duration,
}

/// An inference server whose model is loaded.
pub struct Server {
    state: Arc<ServerState>,
    watcher: ModelWatcher,
    tls: Option<TlsConfig>,
    shutdown_delay: Duration,
    shutdown_timeout: Duration,
}

impl Server {
    /// Loads `model`, and starts the prediction threads. `engine` should have one thread: the server's own threads
    /// share it, and must not wait for each other's work.
    pub fn new(engine: Engine, model: FetchedModel, options: ServerOptions) -> Result<Self, Error> {
        let ServerOptions { origin, routing, poll_interval, tls, shutdown_delay, shutdown_timeout, .. } = options;
        let metrics = Arc::new(Metrics::new());
        let executor = Executor::start(options.thread_count, engine.is_gpu(), &metrics)?;
        let state = ServerState::new(model.load_on(&engine)?, options.tokens, options.limits, executor, metrics);
        let watcher = ModelWatcher { origin, routing, engine, poll_interval };
        Ok(Self { state: Arc::new(state), watcher, tls, shutdown_delay, shutdown_timeout })
    }

    /// Returns the version that a response would now name.
    pub fn get_model_version(&self) -> String {
        self.state.get_model().id.version.clone()
    }

    /// Serves `listener` until `shutdown` completes and the requests in progress have finished.
    pub async fn serve(self, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        let Self { state, watcher, tls, shutdown_delay, shutdown_timeout } = self;
        let delayed_shutdown = async {
            shutdown.await;
            state.is_shutting_down.store(true, Ordering::Relaxed);
            tracing::info!("shutting down");
            tokio::time::sleep(shutdown_delay).await;
        };
        tokio::select! {
            () = serve_connections(listener, tls, create_router(state.clone()), delayed_shutdown, shutdown_timeout) => {}
            never = watcher.run_poll_loop(&state) => match never {},
        }
    }
}
