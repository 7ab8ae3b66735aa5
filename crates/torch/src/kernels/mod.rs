//! The hand-written GPU kernels in `kernels/`, and how they are launched.
//!
//! A [`Kernel`] is one instantiation of a template, which a [`KernelRuntime`] compiles on first use: with NVRTC for a
//! GPU, or in tests for an emulator on the host. Kernels take raw addresses, so only `backend::fused`, which allocates
//! their tensors, launches them.

mod argument;
#[cfg(test)]
#[allow(unsafe_code)]
pub mod emulator;
mod launcher;
mod source;

use tch::{Device, Kind, Tensor};

pub(crate) use self::argument::arguments;
pub use self::argument::{Argument, DropoutMask};
pub use self::launcher::{KernelLibrary, Launcher};
pub use self::source::{Kernel, SourceFile};
use crate::error::Error;

/// Part of a GPU's device class. Increment it when a kernel or a launch configuration changes any result.
pub const KERNELS_VERSION: u32 = 1;

/// `THREADS` in `common.cuh`.
pub const THREAD_COUNT: usize = 256;

/// Compiles and runs kernels on one device.
pub trait KernelRuntime: Send + Sync {
    /// Returns the most shared memory that one block can have.
    fn get_max_shared_bytes(&self) -> usize;

    /// Compiles those of `kernels` that are not loaded yet.
    fn load_kernels(&self, kernels: &[Kernel]) -> Result<(), Error>;

    /// Returns the number of blocks of `kernel` that the device runs at the same time.
    fn count_resident_blocks(&self, kernel: &Kernel) -> Result<usize, Error>;

    /// Enqueues `kernel` on the calling thread's stream.
    fn launch_kernel(&self, kernel: &Kernel, grid: [usize; 3], arguments: &[Argument]) -> Result<(), Error>;

    /// Makes the side stream `index` wait for the calling thread's stream, and then replace it.
    fn enter_side_stream(&self, index: usize) -> Result<(), Error>;

    /// Restores the stream that [`Self::enter_side_stream`] replaced.
    fn leave_side_stream(&self) -> Result<(), Error>;

    /// Makes the calling thread's stream wait for the side stream `index`.
    fn join_side_stream(&self, index: usize) -> Result<(), Error>;

    /// Returns a tensor with unspecified contents.
    fn allocate_tensor(&self, shape: &[i64], kind: Kind, device: Device) -> Tensor {
        Tensor::empty(shape, (kind, device))
    }
}
