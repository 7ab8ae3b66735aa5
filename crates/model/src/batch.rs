//! The input of a pass.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use stemloop_rna::{Features, Record};

use crate::dropout::Dropout;
use crate::output::{ModelOutput, PairScores};
use crate::pair_probabilities::PairProbabilities;

/// A sequence with its labels.
#[derive(Clone, Copy, Debug)]
pub struct Example<'a> {
    /// Upper-case ASCII, at least one base. All letters other than A, C, G and U share one token, and never pair.
    pub sequence: &'a [u8],
    /// 0-based, with `i < j`. Pairs that the network cannot predict are permitted.
    pub pairs: &'a [(u32, u32)],
    /// The per-base features. The model selects its own by name.
    pub features: &'a Features,
}

impl<'a> Example<'a> {
    /// Returns an example without per-base features.
    pub fn new(sequence: &'a [u8], pairs: &'a [(u32, u32)]) -> Self {
        Self { sequence, pairs, features: Features::NONE }
    }
}

impl<'a> From<&'a Record> for Example<'a> {
    fn from(Record { sequence, pairs, features, .. }: &'a Record) -> Self {
        Self { sequence: sequence.as_bytes(), pairs: pairs.as_deref().unwrap_or_default(), features }
    }
}

/// An example after augmentation, with its precomputed inputs.
pub struct Sample<'a> {
    /// The example's sequence, or a mutant of the same length.
    pub sequence: Cow<'a, [u8]>,
    /// The labelled pairs.
    pub pairs: &'a [(u32, u32)],
    /// One row per base, with one value for each of the model's features. NaN is a missing value.
    pub features: Vec<f32>,
    /// The base-pair probabilities of the original sequence, if the network reads them.
    pub probabilities: Option<Arc<PairProbabilities>>,
}

impl Sample<'_> {
    /// Combines what a backend computed for this sample with the sample's base-pair probabilities.
    pub fn make_output(&self, loss: f32, scores: PairScores) -> ModelOutput {
        let pair_probabilities = self.probabilities.as_deref().map(PairProbabilities::list_likely_pairs);
        ModelOutput { loss, scores, pair_probabilities: pair_probabilities.unwrap_or_default() }
    }
}

/// What a device derives once from the sizes of a micro-batch.
pub struct PassPlan {
    /// The estimated peak memory of the pass, in bytes.
    pub memory_bytes: u64,
    /// The device's own data, such as a padded shape and an uploaded buffer.
    pub device_input: Box<dyn Any + Send + Sync>,
}

/// The input of one pass, which a [`BatchEncoder`](crate::BatchEncoder) creates for one model and one device.
pub struct MicroBatch<'a> {
    /// The index within the step.
    pub index: usize,
    /// At least one.
    pub samples: Vec<Sample<'a>>,
    /// `None` for inference, and if the built-in network's dropout rate is 0.
    pub dropout: Option<Dropout>,
    /// The device's plan for the pass.
    pub plan: PassPlan,
}

/// The sizes of a list of samples.
pub trait SampleSizes {
    /// Returns the sum of the squared sequence lengths, to which the cost of a pass is proportional.
    fn count_cells(&self) -> usize;

    /// Returns the length of the longest sequence, in bases.
    fn get_max_length(&self) -> usize;
}

impl SampleSizes for [Sample<'_>] {
    fn count_cells(&self) -> usize {
        self.iter().map(|sample| sample.sequence.len().pow(2)).sum()
    }

    fn get_max_length(&self) -> usize {
        self.iter().map(|sample| sample.sequence.len()).max().unwrap_or(0)
    }
}
