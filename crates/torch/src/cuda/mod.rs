//! Bindings to a GPU: its streams, allocator, graphs and timers.

mod environment;
mod graph;
mod kernel_runtime;
mod loader;
mod nvrtc;
mod properties;
mod timer;

use std::ffi::c_int;
use std::sync::{Arc, LazyLock, Once};

use nvml_wrapper::Nvml;
use stemloop_model::ErrorSource;
use stemloop_model::backend::GpuMonitor;
use tch::Device;

pub use self::environment::bind_nccl_to_address;
pub use self::graph::CudaGraph;
use self::kernel_runtime::GpuKernelRuntime;
pub use self::loader::find_torch_directory;
use self::loader::{CudaShim, load_shim_once};
#[cfg(test)]
pub use self::loader::{find_function, open_library};
pub use self::nvrtc::Nvrtc;
use self::properties::Properties;
pub use self::timer::Timer;
use crate::error::Error;
use crate::kernels::{KERNELS_VERSION, KernelLibrary};

/// An opened GPU.
#[derive(Clone)]
pub struct Gpu {
    /// The model, multiprocessor count and library versions, which together determine kernel selection.
    pub class: String,
    /// Whether it has bfloat16 tensor cores, as Ampere and its successors do.
    pub has_fast_bfloat16: bool,
    /// False for a MIG instance, which shares its PCI bus ID with other instances. NCCL rejects such ranks.
    pub supports_nccl: bool,
    /// `None` if it uses libtorch's operators alone.
    pub kernels: Option<Arc<KernelLibrary>>,
    pub index: c_int,
    pub shim: &'static CudaShim,
    uuid: String,
    memory_bytes: u64,
}

/// Counters of libtorch's caching allocator. It mirrors the struct in `shim/cuda.cpp`.
#[derive(Default)]
#[repr(C)]
pub struct AllocatorStats {
    /// Memory obtained from the driver, whether tensors use it or not.
    pub reserved_bytes: u64,
    /// Allocations that have failed in this process, including those that a library handled.
    pub failure_count: u64,
}

impl Gpu {
    /// Returns the number of visible GPUs. It queries the driver, and loads none of libtorch's CUDA libraries.
    pub fn count_devices() -> Result<usize, Error> {
        loader::count_devices()
    }

    /// Loads the CUDA libraries. Call it before any other use of libtorch, which looks for them only once.
    pub fn open(index: usize) -> Result<Self, Error> {
        static ENVIRONMENT_CONFIGURED: Once = Once::new();
        ENVIRONMENT_CONFIGURED.call_once(environment::configure_cuda);
        let shim = load_shim_once()?;
        let index = index as c_int;
        let mut properties = Properties::EMPTY;
        (shim.open)(index, &mut properties).into_result()?;
        properties.validate()?;
        let mut class = properties.format_class((shim.get_cudnn_version)(), (shim.get_cublas_version)());
        let mut kernels = None;
        if environment::should_use_fused_kernels()? && properties.has_bfloat16_tensor_cores() {
            class += &format!("/nvrtc-{}/fused-{KERNELS_VERSION}", Nvrtc::load_once()?.format_version());
            kernels = Some(Arc::new(KernelLibrary::new(GpuKernelRuntime::new(index, shim, properties.clone())?)));
        }
        Ok(Self {
            class,
            kernels,
            has_fast_bfloat16: properties.has_bfloat16_tensor_cores(),
            supports_nccl: !properties.is_mig_instance(),
            index,
            shim,
            uuid: properties.format_uuid(),
            memory_bytes: properties.memory_bytes,
        })
    }

    pub fn get_torch_device(&self) -> Device {
        Device::Cuda(self.index as usize)
    }

    /// Makes this the calling thread's GPU, on a stream that can be captured.
    pub fn use_compute_stream(&self) -> Result<(), Error> {
        (self.shim.use_compute_stream)(self.index).into_result()
    }

    /// Makes this the calling thread's GPU, on a stream that no thread captures.
    pub fn use_upload_stream(&self) -> Result<(), Error> {
        (self.shim.use_upload_stream)(self.index).into_result()
    }

    /// Reads the allocator's counters, without waiting for the device.
    pub fn get_allocator_stats(&self) -> Result<AllocatorStats, Error> {
        let mut stats = AllocatorStats::default();
        (self.shim.get_allocator_stats)(self.index, &mut stats).into_result()?;
        Ok(stats)
    }

    fn find_nvml_device(&self) -> Option<nvml_wrapper::Device<'static>> {
        static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());
        NVML.as_ref()?.device_by_uuid(self.uuid.as_str()).ok()
    }
}

impl GpuMonitor for Gpu {
    fn get_uuid(&self) -> &str {
        &self.uuid
    }

    fn get_memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    fn synchronize(&self) -> Result<(), ErrorSource> {
        (self.shim.synchronize)(self.index).into_result().map_err(|error| Arc::new(error) as ErrorSource)
    }

    fn count_failed_allocations(&self) -> Result<u64, stemloop_model::Error> {
        Ok(self.get_allocator_stats()?.failure_count)
    }

    /// NVML reports no utilization for a MIG instance.
    fn read_utilization(&self) -> Option<f64> {
        Some(f64::from(self.find_nvml_device()?.utilization_rates().ok()?.gpu) / 100.0)
    }

    fn read_used_memory(&self) -> Option<u64> {
        Some(self.find_nvml_device()?.memory_info().ok()?.used)
    }
}
