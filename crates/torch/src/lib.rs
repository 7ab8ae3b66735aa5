//! Everything that needs libtorch: the backend for GPUs, device selection, and collectives over Gloo and NCCL.
//!
//! [`open_engine`] returns a [`stemloop_model::Engine`] for a [`DeviceSelection`]. The ranks of its process groups find
//! each other through a [`RendezvousServer`].
//!
//! Operators come from `tch`. A C++ shim adds what `tch` lacks: c10d, the determinism settings, CUDA graphs, the
//! profiler, and calls through the dispatcher, with which exported networks are interpreted and [checked](check_graph).
//! On a GPU the built-in network can run on fused kernels, which NVRTC compiles on first use.
//! The same source builds against torch 2.11 and 2.16.

mod backend;
mod catch_exception;
#[allow(unsafe_code)]
mod collective;
#[allow(unsafe_code)]
mod cuda;
mod device_selection;
mod error;
#[allow(unsafe_code)]
mod ffi;
mod interpreter;
mod kernels;
#[allow(unsafe_code)]
mod profiler;
#[allow(unsafe_code)]
mod settings;
mod tensor;
#[cfg(test)]
mod tests;

pub use collective::RendezvousServer;
pub use cuda::find_torch_directory;
pub use device_selection::{DeviceSelection, open_engine};
pub use error::Error;
pub use interpreter::{CheckError, check_graph};
pub use profiler::{save_profile, start_profiler};
pub use settings::get_torch_version;
