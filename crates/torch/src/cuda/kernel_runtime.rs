//! Loads compiled kernels through the driver, and launches them on libtorch's streams.

use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::num::NonZeroUsize;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};
use std::thread;

use super::loader::{CudaShim, find_function, open_library};
use super::nvrtc::{CompiledKernel, Nvrtc};
use super::properties::Properties;
use crate::error::Error;
use crate::ffi::Handle;
use crate::kernels::{Argument, Kernel, KernelRuntime};

/// Values of `CUdevice_attribute` and `CUfunction_attribute`.
const DEVICE_MAX_SHARED_BYTES_PER_BLOCK: c_int = 97;
const FUNCTION_MAX_DYNAMIC_SHARED_BYTES: c_int = 8;

type LaunchKernel = unsafe extern "C" fn(
    Handle,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    Handle,
    *const *const c_void,
    *const *const c_void,
) -> c_int;

/// Functions of the driver API. Each returns a `CUresult`.
struct Driver {
    get_device_attribute: extern "C" fn(&mut c_int, c_int, c_int) -> c_int,
    retain_primary_context: extern "C" fn(&mut Handle, c_int) -> c_int,
    set_current_context: unsafe extern "C" fn(Handle) -> c_int,
    load_module: unsafe extern "C" fn(&mut Handle, *const u8) -> c_int,
    get_function: unsafe extern "C" fn(&mut Handle, Handle, *const c_char) -> c_int,
    set_function_attribute: unsafe extern "C" fn(Handle, c_int, c_int) -> c_int,
    get_occupancy: unsafe extern "C" fn(&mut c_int, Handle, c_int, usize) -> c_int,
    launch_kernel: LaunchKernel,
}

/// A kernel on the device. Its module is never unloaded.
#[derive(Clone, Copy)]
struct LoadedKernel {
    /// The `CUfunction`.
    function: usize,
    blocks_per_multiprocessor: usize,
}

pub struct GpuKernelRuntime {
    index: c_int,
    shim: &'static CudaShim,
    nvrtc: &'static Nvrtc,
    driver: Driver,
    properties: Properties,
    /// The `CUcontext` that libtorch also uses.
    context: usize,
    max_shared_bytes: usize,
    kernels: Mutex<HashMap<String, LoadedKernel>>,
}

impl GpuKernelRuntime {
    pub fn new(index: c_int, shim: &'static CudaShim, properties: Properties) -> Result<Self, Error> {
        let library = open_library(Path::new("libcuda.so.1"))?;
        // SAFETY: each field's type is the signature of that function in `cuda.h`.
        let driver = unsafe {
            Driver {
                get_device_attribute: find_function(library, c"cuDeviceGetAttribute")?,
                retain_primary_context: find_function(library, c"cuDevicePrimaryCtxRetain")?,
                set_current_context: find_function(library, c"cuCtxSetCurrent")?,
                load_module: find_function(library, c"cuModuleLoadData")?,
                get_function: find_function(library, c"cuModuleGetFunction")?,
                set_function_attribute: find_function(library, c"cuFuncSetAttribute")?,
                get_occupancy: find_function(library, c"cuOccupancyMaxActiveBlocksPerMultiprocessor")?,
                launch_kernel: find_function(library, c"cuLaunchKernel")?,
            }
        };
        let mut max_shared_bytes = 0;
        let status = (driver.get_device_attribute)(&mut max_shared_bytes, DEVICE_MAX_SHARED_BYTES_PER_BLOCK, index);
        check_status("cuDeviceGetAttribute", status)?;
        let mut context = null_mut();
        check_status("cuDevicePrimaryCtxRetain", (driver.retain_primary_context)(&mut context, index))?;
        Ok(Self {
            index,
            shim,
            nvrtc: Nvrtc::load_once()?,
            driver,
            properties,
            context: context as usize,
            max_shared_bytes: max_shared_bytes as usize,
            kernels: Mutex::default(),
        })
    }

    /// Makes the context current, which libtorch does only when a thread first needs it.
    fn bind_context(&self) -> Result<(), Error> {
        // SAFETY: the context is retained for the life of the process.
        check_status("cuCtxSetCurrent", unsafe { (self.driver.set_current_context)(self.context as Handle) })
    }

    fn load_kernel(&self, kernel: &Kernel, compiled: &CompiledKernel) -> Result<LoadedKernel, Error> {
        let Driver { load_module, get_function, set_function_attribute, get_occupancy, .. } = self.driver;
        let (mut module, mut function, mut block_count) = (null_mut(), null_mut(), 0);
        // SAFETY: NVRTC has produced the image and the symbol, and each handle comes from the preceding call.
        unsafe {
            check_status("cuModuleLoadData", load_module(&mut module, compiled.cubin.as_ptr()))?;
            check_status("cuModuleGetFunction", get_function(&mut function, module, compiled.symbol.as_ptr()))?;
            if kernel.shared_bytes > 0 {
                let shared_bytes = kernel.shared_bytes as c_int;
                let status = set_function_attribute(function, FUNCTION_MAX_DYNAMIC_SHARED_BYTES, shared_bytes);
                check_status("cuFuncSetAttribute", status)?;
            }
            let status = get_occupancy(&mut block_count, function, kernel.thread_count as c_int, kernel.shared_bytes);
            check_status("cuOccupancyMaxActiveBlocksPerMultiprocessor", status)?;
        }
        Ok(LoadedKernel { function: function as usize, blocks_per_multiprocessor: block_count as usize })
    }

    fn get_or_load_kernel(&self, kernel: &Kernel) -> Result<LoadedKernel, Error> {
        loop {
            if let Some(loaded) = self.kernels.lock().unwrap_or_else(PoisonError::into_inner).get(&kernel.name) {
                return Ok(*loaded);
            }
            self.load_kernels(std::slice::from_ref(kernel))?;
        }
    }
}

impl KernelRuntime for GpuKernelRuntime {
    fn get_max_shared_bytes(&self) -> usize {
        self.max_shared_bytes
    }

    fn load_kernels(&self, kernels: &[Kernel]) -> Result<(), Error> {
        let mut loaded = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let missing: Vec<&Kernel> = kernels.iter().filter(|kernel| !loaded.contains_key(&kernel.name)).collect();
        let thread_count = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(missing.len());
        let queue = Mutex::new(missing.into_iter());
        let take_kernel = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let (nvrtc, capability) = (self.nvrtc, self.properties.get_compute_capability());
        let compile_kernels = || -> Vec<_> {
            std::iter::from_fn(take_kernel).map(|kernel| (kernel, nvrtc.compile_kernel(kernel, capability))).collect()
        };
        let results: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = (0..thread_count).map(|_| scope.spawn(compile_kernels)).collect();
            threads.into_iter().flat_map(|thread| thread.join().expect("compiling does not panic")).collect()
        });
        self.bind_context()?;
        for (kernel, compiled) in results {
            loaded.insert(kernel.name.clone(), self.load_kernel(kernel, &compiled?)?);
        }
        Ok(())
    }

    fn count_resident_blocks(&self, kernel: &Kernel) -> Result<usize, Error> {
        Ok(self.get_or_load_kernel(kernel)?.blocks_per_multiprocessor * self.properties.multiprocessor_count as usize)
    }

    fn launch_kernel(&self, kernel: &Kernel, grid: [usize; 3], arguments: &[Argument]) -> Result<(), Error> {
        let function = self.get_or_load_kernel(kernel)?.function as Handle;
        let mut stream = null_mut();
        (self.shim.get_stream)(self.index, &mut stream).into_result()?;
        self.bind_context()?;
        let addresses: Vec<_> = arguments.iter().map(Argument::get_value_address).collect();
        let [x, y, z] = grid.map(|size| size as c_uint);
        let [threads, shared_bytes] = [kernel.thread_count, kernel.shared_bytes].map(|size| size as c_uint);
        // SAFETY: `backend::fused` passes the arguments that the kernel declares, which the emulator verifies in tests.
        let status = unsafe {
            (self.driver.launch_kernel)(
                function,
                x,
                y,
                z,
                threads,
                1,
                1,
                shared_bytes,
                stream,
                addresses.as_ptr(),
                null(),
            )
        };
        check_status(&kernel.name, status)
    }

    fn enter_side_stream(&self, index: usize) -> Result<(), Error> {
        (self.shim.enter_side_stream)(self.index, index).into_result()
    }

    fn leave_side_stream(&self) -> Result<(), Error> {
        (self.shim.leave_side_stream)().into_result()
    }

    fn join_side_stream(&self, index: usize) -> Result<(), Error> {
        (self.shim.join_side_stream)(self.index, index).into_result()
    }
}

fn check_status(function: &str, status: c_int) -> Result<(), Error> {
    if status == 0 { Ok(()) } else { Err(Error::DriverCall { function: function.to_owned(), status }) }
}
