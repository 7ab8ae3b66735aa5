//! Finds the driver, and loads libtorch's CUDA libraries and the CUDA shim on demand.

use std::ffi::{CStr, CString, OsStr, c_int, c_uint};
use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use super::AllocatorStats;
use super::properties::Properties;
use crate::error::Error;
use crate::ffi::{Handle, Status};

/// The compiled `shim/cuda.cpp`, or nothing if libtorch has no CUDA. It is embedded so that the worker is one file.
static SHIM_OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cuda_shim.so"));

/// The directory of the CUDA runtime's libraries, relative to the `torch` package.
pub const CUDA_LIBRARY_DIRECTORY: &str = "../nvidia/cu13/lib";

/// The functions of `shim/cuda.cpp`, and the version queries of the libraries that it links.
pub struct CudaShim {
    pub(super) open: extern "C" fn(c_int, &mut Properties) -> Status,
    pub use_compute_stream: extern "C" fn(c_int) -> Status,
    pub use_upload_stream: extern "C" fn(c_int) -> Status,
    pub get_stream: extern "C" fn(c_int, &mut Handle) -> Status,
    pub enter_side_stream: extern "C" fn(c_int, usize) -> Status,
    pub leave_side_stream: extern "C" fn() -> Status,
    pub join_side_stream: extern "C" fn(c_int, usize) -> Status,
    pub synchronize: extern "C" fn(c_int) -> Status,
    pub get_allocator_stats: extern "C" fn(c_int, &mut AllocatorStats) -> Status,
    pub empty_cache: extern "C" fn() -> Status,
    pub timer_start: extern "C" fn(&mut Handle) -> Status,
    pub timer_stop: unsafe extern "C" fn(Handle) -> Status,
    pub timer_read: unsafe extern "C" fn(Handle, &mut f32) -> Status,
    pub timer_free: unsafe extern "C" fn(Handle),
    pub graph_begin_capture: unsafe extern "C" fn(Handle, &mut Handle) -> Status,
    pub graph_end_capture: unsafe extern "C" fn(Handle) -> Status,
    pub graph_replay: unsafe extern "C" fn(Handle) -> Status,
    pub graph_free: unsafe extern "C" fn(Handle) -> Status,
    pub nccl_connect: unsafe extern "C" fn(Handle, c_int, c_int, c_int, &mut Handle) -> Status,
    pub get_cudnn_version: extern "C" fn() -> usize,
    pub get_cublas_version: extern "C" fn() -> usize,
}

/// Returns the number of GPUs, or the reason why the driver cannot be used.
pub fn count_devices() -> Result<usize, Error> {
    const CUDA_SUCCESS: c_int = 0;
    /// An empty `CUDA_VISIBLE_DEVICES` also causes it.
    const CUDA_ERROR_NO_DEVICE: c_int = 100;
    require_cuda_build()?;
    let driver = open_library(Path::new("libcuda.so.1")).map_err(|error| Error::DriverNotFound(Box::new(error)))?;
    // SAFETY: this is the signature in CUDA's driver API.
    let initialize: extern "C" fn(c_uint) -> c_int = unsafe { find_function(driver, c"cuInit") }?;
    // SAFETY: as above.
    let get_count: extern "C" fn(&mut c_int) -> c_int = unsafe { find_function(driver, c"cuDeviceGetCount") }?;
    let mut count = 0;
    let status = match initialize(0) {
        CUDA_SUCCESS => get_count(&mut count),
        failure => failure,
    };
    match status {
        CUDA_SUCCESS | CUDA_ERROR_NO_DEVICE => Ok(count as usize),
        _ => Err(Error::DriverInitialization(status)),
    }
}

/// Loading registers operators with libtorch's dispatcher, so no other thread may use libtorch during the first call.
pub fn load_shim_once() -> Result<&'static CudaShim, Error> {
    static SHIM: LazyLock<Result<CudaShim, Error>> = LazyLock::new(load_shim);
    SHIM.as_ref().map_err(Error::clone)
}

/// Returns the `torch` package from which this process loaded libtorch, which need not be the one it was built with.
pub fn find_torch_directory() -> Result<PathBuf, Error> {
    let library = open_library(Path::new("libtorch_cpu.so"))?;
    let mut buffer = vec![0u8; libc::PATH_MAX as usize + 1];
    // SAFETY: the library is open, and the buffer holds any path.
    if unsafe { libc::dlinfo(library, libc::RTLD_DI_ORIGIN, buffer.as_mut_ptr().cast()) } != 0 {
        return Err(take_loader_error());
    }
    let library_directory = OsStr::from_bytes(CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_bytes());
    Ok(Path::new(library_directory).join(".."))
}

fn require_cuda_build() -> Result<(), Error> {
    if SHIM_OBJECT.is_empty() { Err(Error::CudaNotBuilt) } else { Ok(()) }
}

fn load_shim() -> Result<CudaShim, Error> {
    require_cuda_build()?;
    let torch_directory = find_torch_directory()?;
    let libtorch = open_library(&torch_directory.join("lib/libtorch_cuda.so"))?;
    preload_nvrtc_builtins(&torch_directory.join(CUDA_LIBRARY_DIRECTORY))?;
    let shim_path = create_memory_file(SHIM_OBJECT).map_err(|error| Error::ShimExtraction(Arc::new(error)))?;
    let shim = open_library(&shim_path)?;
    // SAFETY: each field's type is the signature of that function in `shim/cuda.cpp`, cuDNN or cuBLAS.
    unsafe {
        Ok(CudaShim {
            open: find_function(shim, c"stemloop_cuda_open")?,
            use_compute_stream: find_function(shim, c"stemloop_cuda_use_compute_stream")?,
            use_upload_stream: find_function(shim, c"stemloop_cuda_use_upload_stream")?,
            get_stream: find_function(shim, c"stemloop_cuda_get_stream")?,
            enter_side_stream: find_function(shim, c"stemloop_cuda_enter_side_stream")?,
            leave_side_stream: find_function(shim, c"stemloop_cuda_leave_side_stream")?,
            join_side_stream: find_function(shim, c"stemloop_cuda_join_side_stream")?,
            synchronize: find_function(shim, c"stemloop_cuda_synchronize")?,
            get_allocator_stats: find_function(shim, c"stemloop_cuda_get_allocator_stats")?,
            empty_cache: find_function(shim, c"stemloop_cuda_empty_cache")?,
            timer_start: find_function(shim, c"stemloop_timer_start")?,
            timer_stop: find_function(shim, c"stemloop_timer_stop")?,
            timer_read: find_function(shim, c"stemloop_timer_read")?,
            timer_free: find_function(shim, c"stemloop_timer_free")?,
            graph_begin_capture: find_function(shim, c"stemloop_graph_begin_capture")?,
            graph_end_capture: find_function(shim, c"stemloop_graph_end_capture")?,
            graph_replay: find_function(shim, c"stemloop_graph_replay")?,
            graph_free: find_function(shim, c"stemloop_graph_free")?,
            nccl_connect: find_function(shim, c"stemloop_nccl_connect")?,
            get_cudnn_version: find_function(libtorch, c"cudnnGetVersion")?,
            get_cublas_version: find_function(libtorch, c"cublasLtGetVersion")?,
        })
    }
}

/// NVRTC opens this library by name when it first compiles, and the wheel's directory is on no search path. The name
/// ends in the CUDA release, which differs between torch versions. Without the directory, CUDA is installed
/// system-wide.
pub fn preload_nvrtc_builtins(directory: &Path) -> Result<(), Error> {
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().as_bytes().starts_with(b"libnvrtc-builtins.so.") {
            open_library(&entry.path())?;
        }
    }
    Ok(())
}

/// Returns the path of an anonymous file with `contents`. Its descriptor stays open, so the path is never reused.
fn create_memory_file(contents: &[u8]) -> io::Result<PathBuf> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"stemloop-cuda-shim".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(contents)?;
    Ok(format!("/proc/self/fd/{}", file.into_raw_fd()).into())
}

pub fn open_library(path: &Path) -> Result<Handle, Error> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string, and names the driver, a part of libtorch or the shim.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
    if handle.is_null() { Err(take_loader_error()) } else { Ok(handle) }
}

/// # Safety
/// `library` is open, and `F` is the type of a pointer to its function `name`.
pub unsafe fn find_function<F>(library: Handle, name: &CStr) -> Result<F, Error> {
    // SAFETY: the caller guarantees that `library` is open, and that the address has type `F`.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        if address.is_null() { Err(take_loader_error()) } else { Ok(mem::transmute_copy(&address)) }
    }
}

fn take_loader_error() -> Error {
    // SAFETY: `dlerror` returns null, or a C string that is valid until this thread's next call.
    let message = unsafe { libc::dlerror().as_ref().map(|start| CStr::from_ptr(start).to_string_lossy().into_owned()) };
    Error::DynamicLoader(message.unwrap_or_else(|| "the dynamic loader failed without a message".into()))
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::{env, fs};

    use super::*;
    use crate::settings::configure_process;

    /// Marks the process that runs a single test on behalf of its parent.
    const CHILD_VARIABLE: &str = "STEMLOOP_TEST_CHILD";

    #[test]
    fn cuda_shim_loads_on_demand_even_without_a_gpu() {
        // Loading would race with the operators that other tests are running.
        if env::var_os(CHILD_VARIABLE).is_none() {
            return run_test_in_child_process("cuda::loader::tests::cuda_shim_loads_on_demand_even_without_a_gpu");
        }
        let is_loaded = || fs::read_to_string("/proc/self/maps").unwrap().contains("libtorch_cuda");
        configure_process().unwrap();
        assert!(!is_loaded());
        let result = load_shim_once();
        assert_eq!(result.is_ok(), !SHIM_OBJECT.is_empty(), "{:?}", result.err());
        assert_eq!(is_loaded(), !SHIM_OBJECT.is_empty());
        if let Ok(shim) = result {
            assert!((shim.get_cudnn_version)() >= 90_000);
            assert!((shim.get_cublas_version)() >= 130_000);
        }
    }

    fn run_test_in_child_process(test_name: &str) {
        let mut command = Command::new(env::current_exe().unwrap());
        let output = command.args(["--exact", test_name]).env(CHILD_VARIABLE, "1").output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}");
    }
}
