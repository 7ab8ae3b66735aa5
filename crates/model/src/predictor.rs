//! Inference on sequences without labels.

use std::iter::successors;
use std::sync::Arc;

use stemloop_core::architecture::{Architecture, EnergySet};
use stemloop_graph::GraphNetwork;
use stemloop_rna::PredictionInput;
use stemloop_rna::partition_function::{
    MAX_SPAN, compute_unbanded_probabilities, estimate_beam_bytes, estimate_pair_probabilities,
};

use crate::backend::{BackendContext, InferenceBackend};
use crate::batch::{Example, MicroBatch};
use crate::checkpoint::deserialize_weights;
use crate::engine::Engine;
use crate::error::{ArgumentError, Error};
use crate::features;
use crate::input::BatchEncoder;
use crate::model::Model;
use crate::output::{MIN_SCORE, ModelOutput, PairScores};
use crate::pair_probabilities::{PairProbabilities, get_long_range_parameters, get_parameters};
use crate::windows::{Window, WindowPlan};

/// The maximum length of a sequence to predict, in bases.
pub const MAX_SEQUENCE_LENGTH: usize = 100_000;
/// A sequence of up to this many bases has a single pass, whatever the lengths that the network was trained on.
const DEFAULT_PASS_LENGTH: usize = 512;
/// The most memory that a pass over a longer sequence may need.
const MAX_PASS_BYTES: u64 = 3 << 29;
/// The number of states per base that the partition function keeps.
const BEAM_SIZE: usize = 100;
/// Limits concurrent passes, so that many long sequences need no more memory than this or than the longest one alone.
const MAX_CONCURRENT_BYTES: u64 = 1 << 30;

/// Computes the pair scores of sequences.
pub struct Predictor {
    context: BackendContext,
    encoder: BatchEncoder,
    backend: Box<dyn InferenceBackend>,
    /// A longer sequence is read in windows. An exported network may have a lower limit of its own.
    max_pass_length: usize,
}

/// The state of one input after the work that cannot be divided among threads.
enum Progress {
    Complete(PairScores),
    /// With the base-pair probabilities of the whole sequence.
    Windowed(WindowPlan, PairScores),
}

impl Predictor {
    /// Loads `weights` from safetensors. The predictor computes in the precision that is fastest on the device.
    pub fn new(engine: &Engine, architecture: &Architecture, weights: &[u8]) -> Result<Self, Error> {
        let precision = engine.get_device().get_prediction_precision(architecture);
        Self::from_model(engine, Model::new(architecture, None, precision)?, weights)
    }

    /// Like [`Self::new`], for an exported network. It runs on the engine's libtorch device, and on a CPU in float32.
    pub fn from_graph(
        engine: &Engine,
        architecture: &Architecture,
        network: &GraphNetwork,
        weights: &[u8],
    ) -> Result<Self, Error> {
        let engine = engine.select_graph_device()?;
        let model =
            Model::from_graph(engine.get_device(), architecture, None, engine.get_fast_precision(), network, false)?;
        Self::from_model(&engine, model, weights)
    }

    fn from_model(engine: &Engine, model: Model, weights: &[u8]) -> Result<Self, Error> {
        let context = engine.create_inference_context(model, MAX_CONCURRENT_BYTES)?;
        let weights = deserialize_weights(&context.model.layout, weights)?;
        let backend = engine.get_device().create_prediction_backend(&context, &weights)?;
        // The seed affects only training.
        let encoder = BatchEncoder::new(engine, &context, 0);
        Ok(Self { context, encoder, backend, max_pass_length: DEFAULT_PASS_LENGTH })
    }

    /// States that the network was trained on sequences of up to `training_length` bases. It then reads such a
    /// sequence in a single pass, as it did in training, unless that needs too much memory.
    pub fn with_training_length(self, training_length: usize) -> Self {
        let fits_in_memory = |&length: &usize| {
            let batch =
                self.encoder.plan_batch(0, &[Example::new(&vec![b'A'; length], &[])], None).map(|batch| batch.plan);
            batch.is_ok_and(|plan| plan.memory_bytes <= MAX_PASS_BYTES)
        };
        let lengths = successors(Some(training_length.min(u16::MAX.into())), |length| Some(length * 7 / 8));
        let length = lengths.take_while(|&length| length > DEFAULT_PASS_LENGTH).find(fits_in_memory);
        Self { max_pass_length: length.unwrap_or(DEFAULT_PASS_LENGTH), ..self }
    }

    /// Returns the scores of each sequence, with the fraction `blend` of each taken from the base-pair probabilities.
    /// A constraint excludes pairs from them, and a long sequence is read in windows.
    ///
    /// Each sequence or window has its own pass, so a result is bitwise independent of the other sequences.
    pub fn predict_scores(&self, inputs: &[PredictionInput], blend: f32) -> Result<Vec<PairScores>, Error> {
        let pool = &self.context.compute_pool;
        let start_input = |(index, input)| self.start_prediction(index, input, blend);
        let results = pool.map_by_cost(inputs.iter().enumerate(), |(_, input)| input.sequence.len(), start_input);
        let states = results.into_iter().collect::<Result<Vec<Progress>, Error>>()?;

        let mut passes = Vec::new();
        for (index, state) in states.iter().enumerate() {
            if let Progress::Windowed(plan, probabilities) = state {
                passes.extend(plan.get_windows().iter().map(|window| (index, window, probabilities)));
            }
        }
        let score_window = |(index, window, probabilities): (usize, &Window, &PairScores)| {
            self.score_window(index, &inputs[index], window, probabilities)
        };
        let results = pool.map_by_cost(passes, |(_, window, _)| window.count_bases(), score_window);
        let mut window_scores = results.into_iter().collect::<Result<Vec<PairScores>, Error>>()?.into_iter();

        let finish_input = |(state, input)| match state {
            Progress::Complete(scores) => scores,
            Progress::Windowed(plan, probabilities) => {
                self.combine_scores(input, plan.merge_scores(&mut window_scores), probabilities, blend)
            }
        };
        Ok(states.into_iter().zip(inputs).map(finish_input).collect())
    }

    fn start_prediction(&self, index: usize, input: &PredictionInput, blend: f32) -> Result<Progress, Error> {
        let &PredictionInput { sequence, features, constraint } = input;
        let length = sequence.len();
        if length > MAX_SEQUENCE_LENGTH {
            return Err(ArgumentError::SequenceTooLong(length).into());
        }
        features::build_matrix(features, &self.context.model.architecture.features, length)?;
        constraint.map_or(Ok(()), |constraint| constraint.check_feasible(sequence)).map_err(ArgumentError::from)?;
        let constraint = constraint.filter(|constraint| !constraint.is_unconstrained());

        let is_single_pass = length <= self.get_max_pass_length();
        if is_single_pass && constraint.is_none() {
            let mut batch = self.encoder.plan_batch(index, &[Example { sequence, pairs: &[], features }], None)?;
            let is_required = self.context.model.reads_pair_probabilities();
            let probabilities = if is_required { self.compute_exact_probabilities(sequence) } else { None };
            if probabilities.is_some() == is_required {
                batch.samples[0].probabilities = probabilities.map(Arc::new);
                return Ok(Progress::Complete(self.run_pass(&batch)?.blend_scores(blend)));
            }
        }

        let energies = self.get_energy_set();
        let parameters = if is_single_pass { get_parameters(energies) } else { get_long_range_parameters(energies) };
        let reservation = self.context.memory_budget.reserve(estimate_beam_bytes(length, BEAM_SIZE), length)?;
        let probabilities = estimate_pair_probabilities(sequence, constraint, parameters, BEAM_SIZE);
        drop(reservation);
        if is_single_pass {
            let scores = self.score_window(index, input, &Window::covering(length), &probabilities)?;
            return Ok(Progress::Complete(self.combine_scores(input, scores, probabilities, blend)));
        }
        let window_length = self.get_max_pass_length().min(self.max_pass_length / 2);
        Ok(Progress::Windowed(WindowPlan::new(length, window_length, &probabilities), probabilities))
    }

    /// Returns `None` if only the beam can compute the probabilities.
    fn compute_exact_probabilities(&self, sequence: &[u8]) -> Option<PairProbabilities> {
        // The probabilities of training omit spans above `MAX_SPAN`. Only a network that was trained on much longer
        // sequences has learned to find those pairs without them.
        let length = sequence.len();
        if length <= MAX_SPAN + 1 || self.max_pass_length > DEFAULT_PASS_LENGTH {
            return Some(PairProbabilities::compute(sequence, self.get_energy_set()));
        }
        let matrix = compute_unbanded_probabilities(sequence, get_parameters(self.get_energy_set()))?;
        Some(PairProbabilities::from_matrix(&matrix, length, length))
    }

    fn get_energy_set(&self) -> EnergySet {
        self.context.model.architecture.network.get_energy_set()
    }

    fn get_max_pass_length(&self) -> usize {
        let graph_limit = self.context.model.get_exported_network().and_then(|network| network.graph.get_max_length());
        self.max_pass_length.min(graph_limit.unwrap_or(usize::MAX))
    }

    /// Returns the network's scores for `window`, with indices within it. `probabilities` are those of all of `input`.
    fn score_window(
        &self,
        index: usize,
        input: &PredictionInput,
        window: &Window,
        probabilities: &PairScores,
    ) -> Result<PairScores, Error> {
        let sequence = window.gather_values(input.sequence);
        let names = &self.context.model.architecture.features;
        let features = names.iter().filter_map(|name| Some((name, window.gather_values(input.features.get(name)?))));
        let features = features.collect();
        let example = Example { sequence: &sequence, pairs: &[], features: &features };
        let mut batch = self.encoder.plan_batch(index, &[example], None)?;
        if self.context.model.reads_pair_probabilities() {
            let probabilities = PairProbabilities::from_pairs(sequence.len(), &window.gather_pairs(probabilities));
            batch.samples[0].probabilities = Some(Arc::new(probabilities));
        }
        Ok(self.run_pass(&batch)?.scores)
    }

    fn run_pass(&self, batch: &MicroBatch) -> Result<ModelOutput, Error> {
        let mut outputs = self.backend.run_forward_pass(batch).map_err(|error| error.with_micro_batch(batch.index))?;
        Ok(outputs.remove(0))
    }

    /// Blends the network's `scores` with `probabilities`, and applies the constraint of `input`.
    fn combine_scores(
        &self,
        input: &PredictionInput,
        scores: PairScores,
        mut probabilities: PairScores,
        blend: f32,
    ) -> PairScores {
        probabilities.retain(|&(_, _, probability)| probability >= MIN_SCORE);
        let output = ModelOutput { loss: 0.0, scores, pair_probabilities: probabilities };
        let blended = output.blend_scores(if self.context.model.reads_pair_probabilities() { blend } else { 0.0 });
        match input.constraint {
            Some(constraint) => constraint.adjust_scores(blended, &output.pair_probabilities),
            None => blended,
        }
    }
}
