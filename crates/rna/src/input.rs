//! The part of a record that a model may read.

use crate::constraint::FoldingConstraint;
use crate::{Features, Record};

/// The input of a prediction. It has no label, so that none can affect the result.
#[derive(Clone, Copy, Debug)]
pub struct PredictionInput<'a> {
    /// Normalized like [`Record::sequence`].
    pub sequence: &'a [u8],
    /// A model reads the features that it was trained with. Any that are absent here are missing at every base.
    pub features: &'a Features,
    /// A hard constraint, which the predicted structure satisfies.
    pub constraint: Option<&'a FoldingConstraint>,
}

impl<'a> PredictionInput<'a> {
    /// Returns the input that consists of `sequence` alone.
    pub fn from_sequence(sequence: &'a [u8]) -> Self {
        Self { sequence, features: Features::NONE, constraint: None }
    }
}

impl Record {
    /// Returns what a model may read of this record.
    pub fn as_input(&self) -> PredictionInput<'_> {
        PredictionInput {
            sequence: self.sequence.as_bytes(),
            features: &self.features,
            constraint: self.constraint.as_ref(),
        }
    }
}
