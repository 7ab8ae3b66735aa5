//! The errors of loading models and of prediction.

use stemloop_core::model_set::ModelSelectionError;

/// The error of every fallible operation of this crate.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The model set or its weights cannot be read.
    #[error(transparent)]
    Store(#[from] stemloop_store::Error),
    /// The model set has no model for the requested family.
    #[error(transparent)]
    Selection(#[from] ModelSelectionError),
    /// The device cannot load or run a model.
    #[error(transparent)]
    Model(#[from] stemloop_model::Error),
    /// The model set has an exported network, and the engine was opened without libtorch.
    #[error("the model set has an exported network, which requires libtorch; run the command with stemloop-worker")]
    LibtorchRequired,
    /// The threshold is outside [`THRESHOLD_RANGE`](crate::THRESHOLD_RANGE).
    #[error("`threshold` must be from 0.01 to 1, got {0}")]
    InvalidThreshold(f32),
}

impl Error {
    /// Whether the caller's reference, options or inputs caused the error.
    pub fn is_invalid_input(&self) -> bool {
        match self {
            Self::Store(error) => error.is_invalid_input(),
            Self::Selection(_) | Self::InvalidThreshold(_) | Self::Model(stemloop_model::Error::InvalidArgument(_)) => {
                true
            }
            Self::Model(_) | Self::LibtorchRequired => false,
        }
    }
}
