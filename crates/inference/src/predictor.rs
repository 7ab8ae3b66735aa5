//! Predicts structures with the models of a set.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use stemloop_core::model_set::ModelSet;
use stemloop_model::{Engine, MIN_SCORE, PairScores, StructurePredictor};
use stemloop_rna::{Pair, Record};
use stemloop_store::LoadedModelSet;

use crate::error::Error;
use crate::input::Input;
use crate::model_data::{EntryData, ModelData};
use crate::routing::{FamilyRouting, ModelSelection, Router};

/// The valid values of a threshold on pair scores.
pub const THRESHOLD_RANGE: RangeInclusive<f32> = MIN_SCORE..=1.0;

/// A predicted structure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prediction {
    /// The base pairs. Dot-bracket notation can always express them.
    pub pairs: Vec<Pair>,
    /// The scores of the candidate pairs, from which `pairs` were decoded.
    pub scores: PairScores,
    /// The model that made the prediction.
    pub model: ModelSelection,
}

impl Prediction {
    /// Returns `input` with the predicted pairs, and with the family of the model that predicted them.
    pub fn to_record(&self, input: Record) -> Record {
        // The input's split describes its label, so it is not part of a prediction.
        Record { family: self.model.family.clone(), split: None, pairs: Some(self.pairs.clone()), ..input }
    }
}

/// A model set on a device. Several threads can predict with it concurrently.
pub struct Predictor {
    router: Arc<Router>,
    /// The models that the router can select, by their indices in the set.
    models: BTreeMap<usize, StructurePredictor>,
    has_warned_of_length: AtomicBool,
    has_warned_of_features: AtomicBool,
}

impl Predictor {
    /// Loads the weights in `data` on the engine's device.
    pub fn new(engine: &Engine, data: &ModelData) -> Result<Self, Error> {
        if data.needs_libtorch() && engine.get_graph_device_class().is_none() {
            return Err(Error::LibtorchRequired);
        }
        let mut models = BTreeMap::new();
        for EntryData { index, weights, graph } in &data.entries {
            let entry = &data.router.get_model_set().entries[*index];
            models.insert(*index, StructurePredictor::new(engine, &[(entry, weights, graph.clone())])?);
        }
        Ok(Self {
            router: data.router.clone(),
            models,
            has_warned_of_length: AtomicBool::new(false),
            has_warned_of_features: AtomicBool::new(false),
        })
    }

    /// Combines [`ModelData::fetch`] and [`Self::new`].
    pub async fn load(engine: &Engine, loaded: &LoadedModelSet, routing: FamilyRouting) -> Result<Self, Error> {
        Self::new(engine, &ModelData::fetch(loaded, routing).await?)
    }

    /// Returns the set whose entries [`ModelSelection::index`] refers to.
    pub fn get_model_set(&self) -> &ModelSet {
        self.router.get_model_set()
    }

    /// Fails if the set has no model that is fine-tuned for `family`.
    pub fn check_family(&self, family: &str) -> Result<(), Error> {
        self.get_model_set().select_models(Some(family))?;
        Ok(())
    }

    /// Returns the model that [`Self::predict`] uses for `input`.
    pub fn select_model(&self, input: &Input) -> Result<ModelSelection, Error> {
        self.router.select_model(input)
    }

    /// Returns a prediction for each of `inputs`, in order. No prediction depends on the other inputs.
    ///
    /// `threshold` is the lowest score of a predicted pair. With `None`, each model uses the one that it selected on
    /// validation.
    pub fn predict(&self, inputs: &[Input], threshold: Option<f32>) -> Result<Vec<Prediction>, Error> {
        if let Some(threshold) = threshold.filter(|threshold| !THRESHOLD_RANGE.contains(threshold)) {
            return Err(Error::InvalidThreshold(threshold));
        }
        let mut predictions = Vec::with_capacity(inputs.len());
        let mut input_indices_by_model: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (input_index, input) in inputs.iter().enumerate() {
            let model = self.select_model(input)?;
            self.warn_if_too_long(input, &model);
            self.warn_if_features_are_missing(input, &model);
            input_indices_by_model.entry(model.index).or_default().push(input_index);
            predictions.push(Prediction { pairs: Vec::new(), scores: PairScores::new(), model });
        }
        for (model_index, input_indices) in input_indices_by_model {
            let model_inputs: Vec<_> = input_indices.iter().map(|&index| inputs[index].to_model_input()).collect();
            let structures = self.models[&model_index].predict_structures(&model_inputs, threshold)?;
            for (index, structure) in input_indices.into_iter().zip(structures) {
                predictions[index].pairs = structure.pairs;
                predictions[index].scores = structure.scores;
            }
        }
        Ok(predictions)
    }

    /// An input that has any of its model's features is not reported, since few sequences are probed with every reagent.
    fn warn_if_features_are_missing(&self, Input { id, features, .. }: &Input, model: &ModelSelection) {
        let names = &self.get_model_set().entries[model.index].model.architecture.features;
        if !names.is_empty()
            && names.iter().all(|name| features.get(name).is_none())
            && !self.has_warned_of_features.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                "{} has no values of `{}`, which the model reads; such records are predicted from their sequence alone",
                describe_input(id),
                names.join("` or `")
            );
        }
    }

    fn warn_if_too_long(&self, Input { id, sequence, .. }: &Input, model: &ModelSelection) {
        let (length, max_length) = (sequence.len(), model.max_length);
        if length > max_length && !self.has_warned_of_length.swap(true, Ordering::Relaxed) {
            let subject = describe_input(id);
            tracing::warn!(
                "{subject} has {length} bases, and the model trained on at most {max_length}; predictions for such \
                 sequences are less reliable"
            );
        }
    }
}

fn describe_input(id: &str) -> String {
    if id.is_empty() { "a sequence".to_owned() } else { format!("{id:?}") }
}
