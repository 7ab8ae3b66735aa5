//! The input of a prediction.

use stemloop_rna::constraint::FoldingConstraint;
use stemloop_rna::{Features, PredictionInput, Record};

/// The default limit on the length of a sequence, in bases.
pub const DEFAULT_MAX_LENGTH: usize = stemloop_model::MAX_SEQUENCE_LENGTH;

/// The parts of a record that a prediction depends on. It has no structure, so a label cannot reach the model.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Input<'a> {
    /// The record's ID, for messages.
    pub id: &'a str,
    /// The bases, normalized like [`Record::sequence`].
    pub sequence: &'a str,
    /// The family whose fine-tuned model is used, if the model set has one.
    pub family: Option<&'a str>,
    /// Per-base features. A model treats any that are absent as missing at every base.
    pub features: &'a Features,
    /// A hard constraint, which the predicted structure satisfies.
    pub constraint: Option<&'a FoldingConstraint>,
}

impl<'a> Input<'a> {
    /// Returns an input that has only a sequence.
    pub fn new(sequence: &'a str) -> Self {
        Self { id: "", sequence, family: None, features: Features::NONE, constraint: None }
    }

    pub(crate) fn to_model_input(self) -> PredictionInput<'a> {
        PredictionInput { sequence: self.sequence.as_bytes(), features: self.features, constraint: self.constraint }
    }
}

impl<'a> From<&'a Record> for Input<'a> {
    fn from(record: &'a Record) -> Self {
        Self {
            id: &record.id,
            sequence: &record.sequence,
            family: record.family.as_deref(),
            features: &record.features,
            constraint: record.constraint.as_ref(),
        }
    }
}
