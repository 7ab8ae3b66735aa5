//! Converts examples to the micro-batches that the backends read.

use std::sync::Arc;

use stemloop_core::augmentation::{mutate_sequence, restore_fixed_bases};

use crate::backend::BackendContext;
use crate::batch::{Example, MicroBatch, Sample, SampleSizes};
use crate::dropout::{Dropout, DropoutRate};
use crate::engine::Engine;
use crate::error::{ArgumentError, Error};
use crate::features;
use crate::pair_probabilities::{PairProbabilities, ProbabilityCache};
use crate::random::RngKey;

/// An unlabelled pair with at least this probability excludes its bases from mutation.
const MIN_COMPETING_PROBABILITY: f32 = 0.05;

/// Creates micro-batches for one model on one device. It can be used from any thread.
#[derive(Clone)]
pub struct BatchEncoder {
    engine: Engine,
    context: BackendContext,
    seed: u64,
}

impl BatchEncoder {
    /// `seed` determines the dropout masks and the mutations.
    pub fn new(engine: &Engine, context: &BackendContext, seed: u64) -> Self {
        Self { engine: engine.clone(), context: context.clone(), seed }
    }

    /// Encodes the micro-batch with `index` on the calling thread, without augmentation and without a cache.
    /// `training_step` is `None` for inference, which has no dropout.
    pub fn encode_batch<'a>(
        &self,
        index: usize,
        examples: &[Example<'a>],
        training_step: Option<u64>,
    ) -> Result<MicroBatch<'a>, Error> {
        let mut batch = self.plan_batch(index, examples, training_step)?;
        for sample in &mut batch.samples {
            self.attach_features(sample, None);
        }
        Ok(batch)
    }

    /// Returns a micro-batch whose samples have no features yet, so that one that cannot fit is rejected before they
    /// are computed.
    pub(crate) fn plan_batch<'a>(
        &self,
        index: usize,
        examples: &[Example<'a>],
        training_step: Option<u64>,
    ) -> Result<MicroBatch<'a>, Error> {
        validate_examples(examples)?;
        let BackendContext { model, memory_budget, .. } = &self.context;
        let mut samples = Vec::with_capacity(examples.len());
        for &Example { sequence, pairs, features } in examples {
            let features = features::build_matrix(features, &model.architecture.features, sequence.len())?;
            samples.push(Sample { sequence: sequence.into(), pairs, features, probabilities: None });
        }
        let dropout = training_step.zip(model.get_dropout_rate()).map(|(step, dropout_rate)| Dropout {
            key: RngKey::new(self.seed).derive_named("dropout").derive(step).derive(index as u64),
            rate: DropoutRate(dropout_rate),
        });
        let plan = self.engine.get_device().plan_pass(model, &samples, dropout.is_some(), training_step.is_some());
        memory_budget
            .check_fits(plan.memory_bytes, samples.get_max_length())
            .map_err(|error| error.with_micro_batch(index))?;
        Ok(MicroBatch { index, samples, dropout, plan })
    }

    /// Computes the features that the network reads, or takes them from `cache`.
    pub(super) fn attach_features(&self, sample: &mut Sample, cache: Option<&ProbabilityCache>) {
        if self.context.model.reads_pair_probabilities() {
            let energies = self.context.model.architecture.network.get_energy_set();
            sample.probabilities = Some(match cache {
                Some(cache) => cache.get_or_compute(&sample.sequence, energies),
                None => Arc::new(PairProbabilities::compute(&sample.sequence, energies)),
            });
        }
    }

    /// Mutates up to the fraction `mutation_rate` of the bases of `sample`. The mutant keeps the features of its
    /// original, so they are computed once per record.
    ///
    /// Bases in likely pairs that are not labelled stay unchanged. Otherwise wrong stems would break more often than
    /// correct ones while keeping their probabilities, and the network would learn to predict any intact stem.
    pub(super) fn mutate_sample(&self, sample: &mut Sample, mutation_rate: f64, step: u64, record_index: usize) {
        let key = [self.seed, step, record_index as u64];
        let mut mutant = mutate_sequence(&sample.sequence, sample.pairs, mutation_rate, key);
        if let Some(probabilities) = &sample.probabilities {
            let is_fixed = probabilities.mark_competing_bases(sample.pairs, MIN_COMPETING_PROBABILITY);
            restore_fixed_bases(&mut mutant, &sample.sequence, sample.pairs, &is_fixed);
        }
        sample.sequence = mutant.into();
    }

    /// Marks all per-base features of `sample` as missing, in a random fraction of the training steps.
    pub(super) fn apply_feature_dropout(&self, sample: &mut Sample, step: u64, record_index: usize) {
        if features::is_dropped(self.seed, step, record_index) {
            sample.features.fill(f32::NAN);
        }
    }

    /// Copies the input of a complete micro-batch to the device.
    pub(super) fn upload_batch(&self, batch: &mut MicroBatch) -> Result<(), Error> {
        self.engine.get_device().upload_input(batch).map_err(|error| error.with_micro_batch(batch.index))
    }
}

fn validate_examples(examples: &[Example]) -> Result<(), ArgumentError> {
    if examples.is_empty() || examples.iter().any(|example| example.sequence.is_empty()) {
        return Err(ArgumentError::EmptySequence);
    }
    for Example { sequence, pairs, .. } in examples {
        if let Some(&pair) = pairs.iter().find(|(i, j)| i >= j || *j as usize >= sequence.len()) {
            return Err(ArgumentError::PairOutOfRange { pair, length: sequence.len() });
        }
    }
    Ok(())
}
