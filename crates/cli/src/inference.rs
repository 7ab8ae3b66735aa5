//! Opens the device and the models of `predict`, `evaluate` and `serve`.
//!
//! These functions can execute the command again in `stemloop-worker`, so call them before reading any input.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use stemloop_inference::{Engine, FamilyRouting, ModelData, ModelSelection, Predictor, SelectionReason};
use stemloop_model::CpuDevice;
use stemloop_store::LoadedModelSet;

use crate::data_source::DataSourceArgs;
use crate::device::{Device, DeviceArgs};
use crate::device_backend::{DeviceBackend, require_backend};
use crate::worker_binary::create_worker_command;

/// The device files of NVIDIA's driver, on Linux and in WSL.
const GPU_DEVICE_PATHS: [&str; 2] = ["/dev/nvidiactl", "/dev/dxg"];

#[derive(clap::Args)]
pub struct RoutingArgs {
    /// Use this family's fine-tuned model for every sequence.
    #[arg(long)]
    family: Option<String>,
    /// Use the pre-trained model for every sequence.
    #[arg(long, conflicts_with = "family")]
    pretrained: bool,
}

impl RoutingArgs {
    pub fn get_routing(&self) -> FamilyRouting {
        match &self.family {
            Some(family) => FamilyRouting::Family(family.clone()),
            None if self.pretrained => FamilyRouting::Pretrained,
            None => FamilyRouting::Auto,
        }
    }
}

/// Counts the sequences of each model that the command line did not request.
#[derive(Default)]
pub struct ModelUsage {
    counts_by_family: BTreeMap<Option<String>, usize>,
}

impl ModelUsage {
    pub fn count_selection(&mut self, model: &ModelSelection) {
        if model.reason != SelectionReason::Requested {
            *self.counts_by_family.entry(model.family.clone()).or_default() += 1;
        }
    }

    /// Logs nothing if only the pre-trained model was used.
    pub fn log_summary(&self) {
        if self.counts_by_family.keys().any(Option::is_some) {
            let format_count = |(family, count): (&Option<String>, _)| match family {
                Some(family) => format!("{count} by the {family:?} model"),
                None => format!("{count} by the pre-trained model"),
            };
            let counts: Vec<String> = self.counts_by_family.iter().map(format_count).collect();
            tracing::info!("sequences predicted: {}", counts.join(", "));
        }
    }
}

/// Loads the model set that `reference` names on `device`.
pub async fn load_predictor(
    reference: &str,
    source: &DataSourceArgs,
    routing: FamilyRouting,
    device: &DeviceArgs,
    backend: Option<&dyn DeviceBackend>,
) -> Result<(LoadedModelSet, Predictor)> {
    let backend = select_backend(device.device, backend)?;
    let loaded = source.load_model(reference).await?;
    let data = ModelData::fetch(&loaded, routing).await?;
    let predictor = Predictor::new(&open_engine(device, &data, backend)?, &data)?;
    Ok((loaded, predictor))
}

/// Returns `backend`, or executes `stemloop-worker` if `device` requires libtorch.
pub fn select_backend(device: Device, backend: Option<&dyn DeviceBackend>) -> Result<Option<&dyn DeviceBackend>> {
    if backend.is_some() {
        return Ok(backend);
    }
    let needs_libtorch = match device {
        Device::Cuda(_) | Device::CpuLibtorch => true,
        Device::Auto | Device::Cpu if CpuDevice::detect_available().is_empty() => true,
        Device::Auto => can_use_gpu(),
        Device::Cpu => false,
    };
    needs_libtorch.then(|| require_backend(None)).transpose()
}

/// Opens the engine for `data`, or executes `stemloop-worker` if that has an exported network. `backend` is the result
/// of [`select_backend`].
pub fn open_engine(device: &DeviceArgs, data: &ModelData, backend: Option<&dyn DeviceBackend>) -> Result<Engine> {
    if backend.is_some() || data.needs_libtorch() {
        return require_backend(backend)?.open_engine(device);
    }
    Ok(Engine::open_cpu(device.get_thread_count(1))?)
}

/// Searching for libtorch can start Python, so it happens only on a machine with a GPU driver.
fn can_use_gpu() -> bool {
    GPU_DEVICE_PATHS.iter().any(|path| Path::new(path).exists())
        && create_worker_command()
            .inspect_err(|error| tracing::warn!("using the CPU although this machine has a GPU driver: {error}"))
            .is_ok()
}
