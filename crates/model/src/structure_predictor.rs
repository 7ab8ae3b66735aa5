//! Predicts structures with a model set: selects a model by sequence length, and decodes its pair scores.

use std::sync::Arc;

use stemloop_core::model_set::{ModelSetEntry, find_bucket_index};
use stemloop_graph::{Graph, GraphNetwork};
use stemloop_rna::decode::decode_structure;
use stemloop_rna::dot_bracket::limit_bracket_levels;
use stemloop_rna::{Pair, PredictionInput};

use crate::engine::Engine;
use crate::error::{ArgumentError, Error};
use crate::output::PairScores;
use crate::predictor::Predictor;

/// A predicted structure, with the scores that it was decoded from.
#[derive(Clone, Debug, Default)]
pub struct Prediction {
    /// The base pairs. Dot-bracket notation can always express them.
    pub pairs: Vec<Pair>,
    /// The scores of the candidate pairs.
    pub scores: PairScores,
}

/// The models that serve one family, with their weights loaded.
pub struct StructurePredictor {
    entries: Vec<ModelSetEntry>,
    predictors: Vec<Predictor>,
}

impl StructurePredictor {
    /// Loads `models`: the result of `ModelSet::select_models`, each entry with its weights, and with its graph if
    /// its network is exported.
    pub fn new(
        engine: &Engine,
        models: &[(&ModelSetEntry, impl AsRef<[u8]>, Option<Arc<Graph>>)],
    ) -> Result<Self, Error> {
        let mut predictors = Vec::new();
        for (entry, weights, graph) in models {
            let architecture = &entry.model.architecture;
            let predictor = match graph {
                Some(graph) => {
                    let network =
                        GraphNetwork::new(graph.clone(), &[], &[]).map_err(|error| Error::Setup(Arc::new(error)))?;
                    Predictor::from_graph(engine, architecture, &network, weights.as_ref())?
                }
                None => Predictor::new(engine, architecture, weights.as_ref())?,
            };
            predictors.push(predictor.with_training_length(entry.max_length));
        }
        Ok(Self { entries: models.iter().map(|&(entry, ..)| entry.clone()).collect(), predictors })
    }

    /// Returns a prediction for each of `inputs`, in order. `threshold` is the lowest score of a predicted pair;
    /// with `None`, each model uses the one that it selected on validation.
    pub fn predict_structures(
        &self,
        inputs: &[PredictionInput],
        threshold: Option<f32>,
    ) -> Result<Vec<Prediction>, Error> {
        let entries: Vec<&ModelSetEntry> = self.entries.iter().collect();
        let mut predictions = vec![Prediction::default(); inputs.len()];
        for (bucket_index, (entry, predictor)) in entries.iter().zip(&self.predictors).enumerate() {
            let is_in_bucket =
                |&index: &usize| find_bucket_index(&entries, inputs[index].sequence.len()) == bucket_index;
            let indices: Vec<usize> = (0..inputs.len()).filter(is_in_bucket).collect();
            let bucket_inputs: Vec<PredictionInput> = indices.iter().map(|&index| inputs[index]).collect();
            let decoding = entry.model.decoding;
            for (index, scores) in indices.into_iter().zip(predictor.predict_scores(&bucket_inputs, decoding.blend)?) {
                let pairs = decode_pairs(&inputs[index], &scores, threshold.unwrap_or(decoding.threshold))?;
                predictions[index] = Prediction { pairs, scores };
            }
        }
        Ok(predictions)
    }
}

fn decode_pairs(input: &PredictionInput, scores: &PairScores, threshold: f32) -> Result<Vec<Pair>, ArgumentError> {
    let sequence = input.sequence;
    Ok(match input.constraint {
        Some(constraint) => constraint.decode_structure(sequence, scores, threshold)?,
        None => limit_bracket_levels(sequence.len(), decode_structure(sequence, scores, threshold)),
    })
}
