//! The errors of training and inference.

use std::net::AddrParseError;
use std::sync::Arc;
use std::{fmt, io};

use safetensors::{Dtype, SafeTensorError};
use stemloop_core::Digest;
use stemloop_rna::constraint::ConstraintError;

/// An error of a backend or a library. It is shared, so that [`Error`] can be cloned.
pub type ErrorSource = Arc<dyn std::error::Error + Send + Sync>;

/// The error of every fallible operation of this crate. The variant determines how a worker recovers.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The task was aborted through its context.
    #[error("the task was aborted")]
    Aborted,
    /// A collective or the initialization of a process group failed, usually because a peer disconnected.
    #[error("a collective failed")]
    Collective(#[source] ErrorSource),
    /// A collective completed with wrong contents. Other ranks may have received the correct result.
    #[error("the result of a collective is corrupt, and was discarded")]
    CorruptCollective(#[from] ChecksumMismatch),
    /// No further result of this process can be trusted.
    #[error("the device has failed")]
    Device(#[from] DeviceError),
    /// The ranks' weight checksums differ. Every rank reports it.
    #[error("the ranks do not hold the same weights")]
    Diverged,
    /// A loss or gradient is infinite or NaN. Every rank reports the same micro-batches.
    #[error("the loss or the gradient of micro-batches {micro_batches:?} is not finite")]
    NonFinite {
        /// The indices of the affected micro-batches within the step.
        micro_batches: Vec<usize>,
    },
    /// An allocation failed, or was rejected in advance by its estimate.
    #[error("out of memory")]
    OutOfMemory {
        /// The index of the micro-batch that does not fit, if the allocation belongs to one.
        micro_batch: Option<usize>,
        /// The sizes, or the allocator's message.
        source: ErrorSource,
    },
    /// The caller passed an invalid value.
    #[error(transparent)]
    InvalidArgument(#[from] ArgumentError),
    /// Serialized weights or training state do not match the model.
    #[error(transparent)]
    InvalidCheckpoint(#[from] CheckpointError),
    /// A device, a thread pool or a socket could not be set up.
    #[error(transparent)]
    Setup(ErrorSource),
    /// Any other error of a backend, such as an exception of libtorch.
    #[error(transparent)]
    Backend(ErrorSource),
}

impl Error {
    /// Attributes an [`Error::OutOfMemory`] to the micro-batch with `index`. Other errors are returned unchanged.
    pub fn with_micro_batch(self, index: usize) -> Self {
        match self {
            Self::OutOfMemory { source, .. } => Self::OutOfMemory { micro_batch: Some(index), source },
            other => other,
        }
    }
}

/// The cause of an [`Error::InvalidArgument`].
#[derive(Clone, Debug, thiserror::Error)]
pub enum ArgumentError {
    /// A field of the model's configuration is out of range.
    #[error("`model.{field}` must {requirement}, got {value}")]
    ModelConfig {
        /// The name of the field.
        field: &'static str,
        /// The condition that the value violates.
        requirement: &'static str,
        /// The formatted value.
        value: String,
    },
    /// The architecture names an exported network, and the constructor for built-in ones was called.
    #[error("the network is exported, and its graph was not loaded")]
    GraphMissing,
    /// The architecture does not name the graph with this digest.
    #[error("the graph {0} is not the one that the architecture names")]
    GraphMismatch(Digest),
    /// An exported network was requested from an engine without libtorch.
    #[error("an exported network requires libtorch, and the engine was opened without it")]
    GraphsUnavailable,
    /// A micro-batch has no sequence, or a sequence has no base.
    #[error("a micro-batch or one of its sequences is empty")]
    EmptySequence,
    /// A sequence to predict has this many bases, which is more than the limit.
    #[error("a sequence has {0} bases, and the limit for prediction is {limit}", limit = crate::MAX_SEQUENCE_LENGTH)]
    SequenceTooLong(usize),
    /// No structure satisfies a hard constraint.
    #[error(transparent)]
    Constraint(#[from] ConstraintError),
    /// A labelled pair does not satisfy `i < j < length`.
    #[error("the pair {pair:?} must satisfy i < j < {length}, the length of its sequence")]
    PairOutOfRange {
        /// The 0-based indices of the two bases.
        pair: (u32, u32),
        /// The number of bases in the sequence.
        length: usize,
    },
    /// A per-base feature does not have one value per base.
    #[error("the feature `{name}` has {value_count} values for {length} bases")]
    FeatureLength {
        /// The name of the feature.
        name: String,
        /// The number of its values.
        value_count: usize,
        /// The number of bases in the sequence.
        length: usize,
    },
    /// The per-base feature with this name has an infinite value.
    #[error("the feature `{0}` has an infinite value; a missing value must be NaN")]
    InfiniteFeature(String),
    /// A step has no sequence or no micro-batch.
    #[error("step {step} must have at least one sequence and one micro-batch")]
    EmptyStep {
        /// The 0-based step number.
        step: u64,
    },
    /// The learning rate is infinite or NaN.
    #[error("the learning rate must be finite, got {0}")]
    NonFiniteLearningRate(f64),
    /// A micro-batch's index is not below the step's micro-batch count.
    #[error("the micro-batch index {index} is out of range for a step with {count} micro-batches")]
    MicroBatchOutOfRange {
        /// The index of the micro-batch.
        index: usize,
        /// The number of micro-batches in the step.
        count: usize,
    },
    /// A micro-batch was computed by no rank, or by several.
    #[error("micro-batch {index} was assigned {count} times, expected once")]
    MicroBatchAssignment {
        /// The index of the micro-batch.
        index: usize,
        /// How often it was computed.
        count: i32,
    },
    /// A micro-batch was passed to a backend other than the one that it was encoded for.
    #[error("the micro-batch was encoded for another device")]
    DeviceMismatch,
    /// A rank is not below the world size.
    #[error("rank {rank} is out of range for world size {world_size}")]
    RankOutOfRange {
        /// The invalid rank.
        rank: usize,
        /// The number of ranks in the group.
        world_size: usize,
    },
    /// The root of a broadcast passed no bytes, or another rank passed some.
    #[error("`bytes` must be set on the root rank {0} of a broadcast, and on no other rank")]
    BroadcastPayload(usize),
    /// The rendezvous address is not of the form `IP:PORT`.
    #[error("cannot parse the rendezvous address `{0}`")]
    RendezvousAddress(String, #[source] AddrParseError),
    /// NCCL was requested on a CPU.
    #[error("NCCL requires a GPU")]
    NcclWithoutGpu,
    /// A process group was requested from an engine that has no communication library.
    #[error("the engine was opened without a collective library")]
    CollectivesUnavailable,
}

/// The cause of an [`Error::InvalidCheckpoint`].
#[derive(Clone, Debug, thiserror::Error)]
pub enum CheckpointError {
    /// The bytes cannot be parsed.
    #[error("not a safetensors file")]
    Malformed(#[source] Arc<SafeTensorError>),
    /// The file has a tensor with this name, and the model has no such parameter.
    #[error("the file has a tensor `{0}`, which is not a parameter of this model")]
    UnexpectedTensor(String),
    /// The file has no tensor with this name.
    #[error("the file has no tensor `{0}`")]
    MissingTensor(String),
    /// A tensor has another data type or shape than the model's parameter.
    #[error("the tensor `{name}` is {:?} {:?}, expected {:?} {:?}", actual.0, actual.1, expected.0, expected.1)]
    TensorMismatch {
        /// The name of the tensor.
        name: String,
        /// The data type and shape in the file.
        actual: (Dtype, Vec<usize>),
        /// The data type and shape that the model requires.
        expected: (Dtype, Vec<usize>),
    },
    /// A stored gradient exponent cannot have come from a finite gradient.
    #[error("the gradient exponents in the tensor `magnitudes` are out of range")]
    ExponentsOutOfRange,
}

/// The cause of an [`Error::Device`].
#[derive(Clone, Debug, thiserror::Error)]
pub enum DeviceError {
    /// The self-test could not run.
    #[error("the self-test failed")]
    SelfTestFailed(#[source] ErrorSource),
    /// The self-test ran, and its result is wrong.
    #[error("the self-test computed {actual:?}, expected {expected:?}")]
    SelfTestMismatch {
        /// The values that the device computed.
        actual: Vec<f32>,
        /// The exact values.
        expected: Vec<f32>,
    },
    /// The device reports an error on every call until the process restarts.
    #[error("its error state is sticky")]
    Sticky(#[source] ErrorSource),
    /// An allocation failed at some time, even if a library handled the failure.
    #[error("a memory allocation failed, after which cuDNN may select other algorithms")]
    AllocationFailed,
}

/// The cause of an [`Error::CorruptCollective`].
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{subject} has checksum {actual:016x}, expected {expected:016x}")]
pub struct ChecksumMismatch {
    /// The buffer that was verified.
    pub subject: ChecksumSubject,
    /// The checksum of the received contents.
    pub actual: i64,
    /// The checksum that the senders declared.
    pub expected: i64,
}

/// A buffer that is verified after a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChecksumSubject {
    /// The values of a plain all-reduce, or the metadata of a step.
    AllReduce,
    /// The gradient of the step with this 0-based number.
    Gradient(u64),
    /// The length and checksum that precede a broadcast.
    BroadcastHeader,
    /// The payload of a broadcast.
    Broadcast,
}

impl fmt::Display for ChecksumSubject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllReduce => formatter.write_str("the all-reduce"),
            Self::Gradient(step) => write!(formatter, "the gradient of step {}", step + 1),
            Self::BroadcastHeader => formatter.write_str("the header of the broadcast"),
            Self::Broadcast => formatter.write_str("the broadcast"),
        }
    }
}

/// This crate's causes of an [`Error::Setup`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error("the CPU backend requires AVX2 and FMA")]
    UnsupportedCpu,
    #[error("cannot start {thread_count} {pool_name} threads")]
    ThreadPool { pool_name: &'static str, thread_count: usize, source: rayon::ThreadPoolBuildError },
}

impl From<SetupError> for Error {
    fn from(error: SetupError) -> Self {
        Self::Setup(Arc::new(error))
    }
}

/// This crate's causes of an [`Error::Collective`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum ProcessGroupError {
    #[error("cannot start the thread of the process group")]
    ThreadSpawn(#[source] io::Error),
    #[error("the thread of the process group has exited")]
    ThreadExited,
    #[error("the process group has already failed")]
    AlreadyFailed,
}

impl From<ProcessGroupError> for Error {
    fn from(error: ProcessGroupError) -> Self {
        Self::Collective(Arc::new(error))
    }
}
