//! A pass over one micro-batch: the network, the output activation, the constraint layer and the loss.

use stemloop_core::architecture::OutputActivation;
use stemloop_core::optimizer::TrainableLayers;
use stemloop_kernels::Activations;

use super::activation::{Logits, PartnerSoftmax, sigmoid};
use super::allowed_pairs::AllowedPairs;
use super::constraint::{ConstraintLayer, IterationState};
use super::context::PassContext;
use super::gradient_sum::GradientSink;
use super::loss::{LossGradient, compute_loss};
use super::ops::CpuOps;
use super::tape::Tape;
use crate::batch::Sample;
use crate::output::{MIN_SCORE, ModelOutput};

/// Adds the gradient to `sink`, and returns the sum of the sequences' losses.
pub fn run_training_pass(
    context: &PassContext,
    samples: &[Sample],
    trainable_layers: TrainableLayers,
    sink: &mut GradientSink,
) -> f32 {
    let loss = context.model.loss.expect("a model in training has a loss");
    let mut ops = CpuOps::new(context, Tape::new(Some(trainable_layers)));
    let output = context.model.get_built_in_network().compute_logits(&mut ops);
    let mut d_output = output.value.zeros_like();
    let mut d_scalars = [0.0; 7];
    let mut total_loss = 0.0;
    for (sequence, sample) in SequenceLogits::split_output(context, &output.value).zip(samples) {
        let labels = sequence.pairs.encode_labels(sample.pairs);
        let mut trace = None;
        let (sequence_loss, gradient) = compute_loss(loss, sequence.pairs, &sequence.logits, &labels, || {
            &trace.insert(sequence.compute_scores(true)).scores
        });
        let d_logits = match gradient {
            LossGradient::Logits(d_logits) => d_logits,
            LossGradient::Scores(d_scores) => {
                sequence.backpropagate_scores(trace.expect("the loss has read the scores"), d_scores, &mut d_scalars)
            }
        };
        sequence.write_gradient(&d_logits, &mut d_output);
        total_loss += f64::from(sequence_loss);
    }
    if let Some(ids) = context.model.constraint_scalars {
        ids.into_iter().zip(d_scalars).for_each(|(id, d_scalar)| sink.add_gradient(id, &[d_scalar as f32]));
    }
    output.set_gradient(d_output);
    // The tape now holds the only reference, and frees the logits after their backward pass.
    drop(output);
    ops.into_tape().run_backward(sink);
    total_loss as f32
}

pub fn run_inference_pass(context: &PassContext, samples: &[Sample]) -> Vec<ModelOutput> {
    let output = context.model.get_built_in_network().compute_logits(&mut CpuOps::new(context, Tape::new(None)));
    let score_sequence = |(sequence, sample): (SequenceLogits, &Sample)| {
        let pairs = sequence.pairs;
        let scores = sequence.compute_scores(false).scores;
        let loss = context.model.loss.map_or(0.0, |loss| {
            compute_loss(loss, pairs, &sequence.logits, &pairs.encode_labels(sample.pairs), || &scores).0
        });
        let kept_cells = pairs.cells.iter().zip(scores).filter(|(_, score)| *score >= MIN_SCORE);
        sample.make_output(loss, kept_cells.map(|(&[i, j], score)| (i, j, score)).collect())
    };
    SequenceLogits::split_output(context, &output.value).zip(samples).map(score_sequence).collect()
}

/// One sequence's part of the network's output, symmetrized.
struct SequenceLogits<'a> {
    context: &'a PassContext<'a>,
    pairs: &'a AllowedPairs,
    /// The index of this sequence's first entry in [`PassContext::output_cells`].
    first_row: usize,
    logits: Logits,
}

/// The final scores, with the intermediate results that their backward pass needs.
struct ScoreTrace {
    /// `None` for the sigmoid activation.
    softmax: Option<PartnerSoftmax>,
    /// The input of the constraint layer, if there is one, with its states if they were recorded.
    constraint: Option<(Vec<f32>, Vec<IterationState>)>,
    scores: Vec<f32>,
}

impl<'a> SequenceLogits<'a> {
    fn split_output(context: &'a PassContext, output: &'a Activations) -> impl Iterator<Item = Self> {
        let transposed = (output.channel_count() > 1).then(|| output.row(0));
        let get_logit = move |row: usize| transposed.map_or_else(|| output.get(row, 0), |logits| logits[row]);
        context.allowed_pairs.iter().scan(0, move |next_row, pairs| {
            let first_row = *next_row;
            let cell_count = pairs.cells.len();
            let transpose_offset = cell_count + pairs.get_sequence_length();
            *next_row += transpose_offset + cell_count;
            let paired = (first_row..first_row + cell_count)
                .map(|row| 0.5 * (get_logit(row) + get_logit(row + transpose_offset)));
            let unpaired = (first_row + cell_count..first_row + transpose_offset).map(get_logit);
            let logits = Logits { paired: paired.collect(), unpaired: unpaired.collect() };
            Some(Self { context, pairs, first_row, logits })
        })
    }

    /// The backward pass of [`Self::split_output`].
    fn write_gradient(&self, d_logits: &Logits, d_output: &mut Activations) {
        let halves = d_logits.paired.iter().map(|d_logit| 0.5 * d_logit);
        let gradients = halves.clone().chain(d_logits.unpaired.iter().copied()).chain(halves);
        gradients.enumerate().for_each(|(offset, gradient)| d_output.set(self.first_row + offset, 0, gradient));
    }

    fn compute_scores(&self, is_training: bool) -> ScoreTrace {
        let softmax = match self.context.model.architecture.activation {
            OutputActivation::Sigmoid => None,
            OutputActivation::PartnerSoftmax => Some(PartnerSoftmax::compute(self.pairs, &self.logits)),
        };
        let activated: Vec<f32> = match &softmax {
            Some(softmax) => softmax.compute_scores(),
            None => self.logits.paired.iter().map(|&logit| sigmoid(logit)).collect(),
        };
        let Some(layer) = self.get_constraint_layer(&activated) else {
            return ScoreTrace { softmax, constraint: None, scores: activated };
        };
        let mut states = Vec::new();
        let scores = layer.forward(|state| states.extend(is_training.then_some(state)));
        ScoreTrace { softmax, constraint: Some((activated, states)), scores }
    }

    /// The backward pass of [`Self::compute_scores`]. Adds the gradients of the constraint layer to `d_scalars`.
    fn backpropagate_scores(&self, trace: ScoreTrace, mut d_scores: Vec<f32>, d_scalars: &mut [f64; 7]) -> Logits {
        let (activated, states) = trace.constraint.unwrap_or((trace.scores, Vec::new()));
        if let Some(layer) = self.get_constraint_layer(&activated) {
            let (d_activated, scalar_gradients) = layer.backward(&states, d_scores);
            d_scores = d_activated;
            d_scalars.iter_mut().zip(scalar_gradients).for_each(|(total, gradient)| *total += gradient);
        }
        match trace.softmax {
            Some(softmax) => softmax.backward(self.pairs, &d_scores),
            None => Logits {
                paired: d_scores
                    .iter()
                    .zip(activated)
                    .map(|(d_score, score)| d_score * score * (1.0 - score))
                    .collect(),
                unpaired: vec![0.0; self.pairs.get_sequence_length()],
            },
        }
    }

    fn get_constraint_layer<'s>(&'s self, input_scores: &'s [f32]) -> Option<ConstraintLayer<'s>> {
        let scalars = self.context.model.constraint_scalars?.map(|id| self.context.get_values(id)[0]);
        Some(ConstraintLayer { pairs: self.pairs, input_scores, scalars })
    }
}
