//! The same commands as `stemloop`, linked with libtorch. `stemloop` executes it for those that need a device.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use stemloop::device::{Device, DeviceArgs};
use stemloop::device_backend::{DeviceBackend, WorkerConfig};
use stemloop_core::device_class::DeviceClass;
use stemloop_graph::{Graph, GraphMemory};
use stemloop_model::Engine;
use stemloop_torch::{DeviceSelection, RendezvousServer};
use stemloop_worker::{BackendServices, ProfilerError, RendezvousHandle};

fn main() {
    let exit_code = stemloop::main(Some(&TorchBackend));
    // Skips C++ destructors, which could run concurrently with a collective that a lost peer left unfinished.
    signal_hook::low_level::exit(exit_code.into())
}

struct TorchBackend;

impl DeviceBackend for TorchBackend {
    fn get_device_class(&self, device: &DeviceArgs) -> Result<DeviceClass> {
        Ok(stemloop_worker::get_device_class(&open_engine(device)?))
    }

    fn check_graph(&self, graph: &Arc<Graph>, weights: &[u8]) -> Result<GraphMemory> {
        Ok(stemloop_torch::check_graph(graph, weights)?)
    }

    fn open_engine(&self, device: &DeviceArgs) -> Result<Engine> {
        open_engine(device)
    }

    fn run_worker<'a>(
        &self,
        device: &'a DeviceArgs,
        config: WorkerConfig,
        shutdown: LocalBoxFuture<'a, ()>,
    ) -> LocalBoxFuture<'a, Result<()>> {
        async move {
            let fault_injector = config.injected_faults.parse().context("--inject-faults")?;
            let engine = open_engine(device)?.with_fault_injector(fault_injector);
            let config = stemloop_worker::WorkerConfig {
                coordinator: config.connection,
                name: config.name,
                pool: config.pool,
                advertise_address: config.advertised_ip,
                profile_path: config.profile_path,
                open_store: config.open_store,
            };
            Ok(stemloop_worker::serve(engine, Arc::new(TorchBackend), config, shutdown).await?)
        }
        .boxed_local()
    }
}

impl BackendServices for TorchBackend {
    fn start_rendezvous_server(&self, ip: IpAddr) -> Result<RendezvousHandle, stemloop_model::Error> {
        let server = RendezvousServer::listen(ip)?;
        Ok(RendezvousHandle::new(server.get_address(), server))
    }

    fn check_graph(&self, graph: &Arc<Graph>, weights: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
        stemloop_torch::check_graph(graph, weights)?;
        Ok(())
    }

    fn start_profiler(&self, on_gpu: bool) -> Result<(), ProfilerError> {
        Ok(stemloop_torch::start_profiler(on_gpu)?)
    }

    fn save_profile(&self, path: &Path) -> Result<(), ProfilerError> {
        Ok(stemloop_torch::save_profile(path)?)
    }
}

fn open_engine(args: &DeviceArgs) -> Result<Engine> {
    stemloop::libtorch::check_torch_package(&stemloop_torch::find_torch_directory()?)?;
    let selection = match args.device {
        Device::Auto => DeviceSelection::Auto { slot: args.slot },
        Device::Cpu => DeviceSelection::Cpu,
        Device::CpuLibtorch => DeviceSelection::CpuLibtorch,
        Device::Cuda(Some(index)) => DeviceSelection::Cuda { index },
        Device::Cuda(None) => DeviceSelection::CudaSlot { slot: args.slot },
    };
    Ok(stemloop_torch::open_engine(selection, args.get_thread_count(1))?)
}
