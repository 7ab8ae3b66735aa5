//! Networks, losses, optimizers, the CPU backend and inference. This crate does not depend on libtorch.
//!
//! An [`Engine`] is a device with its threads. On it, a [`Replica`] trains, an [`Evaluator`] scores labelled
//! micro-batches, a [`Predictor`] scores plain sequences, and a [`StructurePredictor`] decodes those scores. An
//! [`InputPipeline`] prepares micro-batches in the background, and a [`ProcessGroup`] sums the ranks' gradients in
//! fixed point, so that results do not depend on the world size.
//!
//! Other devices implement the traits of [`backend`], and communication libraries those of [`collective`].
//! `stemloop-torch` implements both with libtorch. `docs/model.md` is the manual.

pub mod backend;
pub mod batch;
pub mod checkpoint;
pub mod collective;
mod cpu;
pub mod dropout;
mod engine;
pub mod error;
mod evaluator;
mod fault_injection;
pub mod features;
mod fixed_point;
mod input;
pub mod memory;
pub mod model;
pub mod network;
pub mod optimizer;
mod output;
pub mod pair_probabilities;
mod predictor;
pub mod random;
mod replica;
mod step_metadata;
mod structure_predictor;
mod task_context;
pub mod thread_pool;
mod usage;
mod windows;

pub use batch::{Example, MicroBatch};
pub use collective::ProcessGroup;
pub use cpu::CpuDevice;
pub use engine::Engine;
pub use error::{Error, ErrorSource};
pub use evaluator::Evaluator;
pub use fault_injection::{FaultInjector, ParseFaultsError};
pub use input::{BatchEncoder, InputPipeline, InputRequest, InputSource};
pub use output::{MIN_SCORE, ModelOutput, PairScores};
pub use predictor::{MAX_SEQUENCE_LENGTH, Predictor};
pub use replica::{Replica, StepMetrics, TrainingStep, WeightsVersion};
pub use stemloop_rna::{Features, PredictionInput};
pub use structure_predictor::{Prediction, StructurePredictor};
pub use task_context::TaskContext;
pub use usage::{DeviceUsage, UsageMonitor};
