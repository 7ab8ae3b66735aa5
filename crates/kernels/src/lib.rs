//! SIMD kernels for the networks on x86-64, behind a safe interface.
//!
//! Each kernel is written once over a vector of [`LANES`] floats and compiled for AVX-512 and AVX2. A [`Cpu`] selects
//! the instruction set at run time. Kernels run on the calling thread, and their summation order depends only on the
//! operand sizes.
//!
//! The main types are [`Activations`], a matrix with one row per base or per cell of a pair map, and [`MapLayout`],
//! which locates each sequence's pair map in those rows.

#![allow(unsafe_code)]
// On other architectures no `Cpu` value exists, so the crate compiles and no kernel is reachable.
#![cfg_attr(not(target_arch = "x86_64"), allow(unused, clippy::diverging_sub_expression, clippy::never_loop))]

mod activations;
pub mod attention;
pub mod conv;
pub mod elementwise;
pub mod lstm;
mod map_layout;
pub mod matrix;
mod memory;
pub mod norm;
pub mod optimizer;
pub mod pair_map;
mod simd;

pub use activations::Activations;
pub use map_layout::MapLayout;
pub use memory::PageBuffer;
pub use simd::{Cpu, DataType, LANES};
