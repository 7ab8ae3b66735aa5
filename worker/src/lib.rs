//! The worker, which executes the coordinator's tasks on one device. [`serve`] is its entry point.
//!
//! An async session exchanges the messages of [`stemloop_core::protocol`] with the coordinator, and reconnects when the
//! connection fails. A dedicated thread runs the task executor, which owns the loaded stage and the process group.
//!
//! This crate does not link libtorch. The binary supplies a [`stemloop_model::Engine`] and the [`BackendServices`].

mod blocking_store;
mod config;
mod error;
mod evaluation;
mod executor;
mod executor_thread;
mod failure;
mod graph_loader;
mod health_check;
mod loaded_stage;
mod prediction;
mod prefix_checkpoint;
mod profiling;
mod records;
mod sample_predictions;
mod services;
mod session;
mod stage_model;
mod state_sync;
mod training;

pub use config::WorkerConfig;
pub use error::Error;
pub use services::{BackendServices, ProfilerError, RendezvousHandle};
pub use session::{get_device_class, serve};
