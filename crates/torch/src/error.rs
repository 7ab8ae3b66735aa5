//! The errors of libtorch, the NVIDIA driver and the dynamic loader.

use std::ffi::NulError;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

/// libtorch has no exception type for every failed allocation, so these fragments of its messages identify them.
const OUT_OF_MEMORY_FRAGMENTS: [&str; 4] = ["out of memory", "can't allocate memory", "bad_alloc", "ALLOC_FAILED"];

/// An error of this crate. It converts to a [`stemloop_model::Error`].
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A C++ exception, with the summary of its message.
    #[error("libtorch: {0}")]
    Exception(String),
    /// A shared library or one of its symbols cannot be loaded. It has the message of `dlerror`.
    #[error("{0}")]
    DynamicLoader(String),
    /// A path or name contains a NUL byte.
    #[error("cannot convert a string for a C function")]
    InteriorNul(#[from] NulError),
    /// The libtorch that this program was built against has no CUDA libraries.
    #[error("this program was built against a libtorch without CUDA")]
    CudaNotBuilt,
    /// `libcuda.so.1` cannot be loaded.
    #[error("the NVIDIA driver cannot be loaded; check LD_LIBRARY_PATH")]
    DriverNotFound(#[source] Box<Error>),
    /// The driver returned this `CUresult`.
    #[error("the NVIDIA driver failed to initialize with CUresult {0}")]
    DriverInitialization(i32),
    /// A function of the driver, or the launch of a kernel, has failed.
    #[error("{function} failed with CUresult {status}")]
    DriverCall {
        /// The name of the function or kernel.
        function: String,
        /// The `CUresult`.
        status: i32,
    },
    /// NVRTC cannot compile a kernel.
    #[error("cannot compile the kernel {kernel}: {log}")]
    KernelCompilation {
        /// The name of the kernel, with its template arguments.
        kernel: String,
        /// The compiler's messages.
        log: String,
    },
    /// `STEMLOOP_GPU_KERNELS` has this value.
    #[error("STEMLOOP_GPU_KERNELS must be `fused` or `libtorch`, got {0:?}")]
    InvalidKernelSelection(String),
    /// The embedded shared object cannot be written to an in-memory file.
    #[error("cannot extract the CUDA shim")]
    ShimExtraction(#[source] Arc<io::Error>),
    /// The requested GPU index is not below the number of GPUs.
    #[error("there is no GPU {index}: {gpu_count} found")]
    GpuIndexOutOfRange {
        /// The requested index.
        index: usize,
        /// The number of visible GPUs.
        gpu_count: usize,
    },
    /// The GPUs cannot be enumerated.
    #[error("there is no GPU {index}")]
    GpuUnavailable {
        /// The requested index.
        index: usize,
        /// The error of the driver.
        source: Box<Error>,
    },
    /// libtorch has no kernels for this GPU.
    #[error(
        "{name} has compute capability {}.{}, and libtorch requires at least {}.{}",
        actual.0, actual.1, required.0, required.1
    )]
    UnsupportedGpu {
        /// The model of the GPU.
        name: String,
        /// Its major and minor compute capability.
        actual: (i32, i32),
        /// The minimum compute capability.
        required: (i32, i32),
    },
    /// The network interfaces cannot be enumerated.
    #[error("cannot list the network interfaces")]
    ListInterfaces(#[source] Arc<io::Error>),
    /// No network interface has this address.
    #[error("no interface has the advertised address {0}")]
    InterfaceNotFound(IpAddr),
    /// The rendezvous server cannot bind a socket on this address.
    #[error("cannot listen on {0}")]
    Listen(IpAddr, #[source] Arc<io::Error>),
}

impl Error {
    /// Keeps the first line of an exception's `message`, and the cause that NCCL appends after `Last error:`.
    pub(crate) fn from_exception(message: &str) -> Self {
        let first_line = message.lines().next().unwrap_or_default();
        Self::Exception(match message.split_once("\nLast error:").and_then(|(_, cause)| cause.trim().lines().next()) {
            Some(cause) => format!("{first_line}; last error: {cause}"),
            None => first_line.to_owned(),
        })
    }
}

impl From<Error> for stemloop_model::Error {
    fn from(error: Error) -> Self {
        match &error {
            Error::Exception(message) if OUT_OF_MEMORY_FRAGMENTS.iter().any(|fragment| message.contains(fragment)) => {
                Self::OutOfMemory { micro_batch: None, source: Arc::new(error) }
            }
            Error::Exception(_) => Self::Backend(Arc::new(error)),
            _ => Self::Setup(Arc::new(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exception_summary_keeps_the_first_line_and_the_last_error_of_nccl() {
        let summarize = |message| Error::from_exception(message).to_string();
        let message = "NCCL error in: NCCLUtils.cpp:94\nncclSystemError: System call failed.\nLast error:\nrefused\n#0";
        assert_eq!(summarize(message), "libtorch: NCCL error in: NCCLUtils.cpp:94; last error: refused");
        assert_eq!(summarize("invalid shape\nframe #0"), "libtorch: invalid shape");
    }
}
