//! The interface between the commands and libtorch, which only `stemloop-worker` links.

use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
use stemloop_client::Connection;
use stemloop_core::device_class::DeviceClass;
use stemloop_graph::{Graph, GraphMemory};
use stemloop_model::Engine;
use stemloop_store::{Store, StoreUrl};

use crate::device::DeviceArgs;
use crate::worker_binary::create_worker_command;

/// Opens a worker's store, given the URL under which the coordinator has it.
pub type OpenStoreFn = Arc<dyn Fn(StoreUrl) -> Result<Store, stemloop_store::Error> + Send + Sync>;

/// The resolved arguments of `stemloop worker`.
pub struct WorkerConfig {
    /// The coordinator's address and credentials.
    pub connection: Connection,
    /// The worker's name in logs and results.
    pub name: String,
    /// The pool that it belongs to, if any.
    pub pool: Option<String>,
    /// Its address for other workers; `None` for the one from which it reaches the coordinator.
    pub advertised_ip: Option<IpAddr>,
    /// The file for a profile of its training steps, if any.
    pub profile_path: Option<PathBuf>,
    /// The value of `--inject-faults`; empty for none.
    pub injected_faults: String,
    /// Opens its store.
    pub open_store: OpenStoreFn,
}

/// The operations that need a device.
pub trait DeviceBackend {
    /// Returns the class of the selected device.
    fn get_device_class(&self, device: &DeviceArgs) -> Result<DeviceClass>;

    /// Checks the output of `graph` with `weights` on the CPU, and measures the memory of its passes.
    fn check_graph(&self, graph: &Arc<Graph>, weights: &[u8]) -> Result<GraphMemory>;

    /// Opens the selected device with libtorch, so that it can also run exported networks.
    fn open_engine(&self, device: &DeviceArgs) -> Result<Engine>;

    /// Executes a coordinator's tasks until `shutdown` completes.
    fn run_worker<'a>(
        &self,
        device: &'a DeviceArgs,
        config: WorkerConfig,
        shutdown: LocalBoxFuture<'a, ()>,
    ) -> LocalBoxFuture<'a, Result<()>>;
}

/// Returns `backend`. Without one, it replaces this process by `stemloop-worker`, with the same arguments.
pub(crate) fn require_backend(backend: Option<&dyn DeviceBackend>) -> Result<&dyn DeviceBackend> {
    if let Some(backend) = backend {
        return Ok(backend);
    }
    let mut command = create_worker_command()?;
    let error = command.args(std::env::args_os().skip(1)).exec();
    Err(error).with_context(|| format!("cannot start {}", command.get_program().display()))
}
