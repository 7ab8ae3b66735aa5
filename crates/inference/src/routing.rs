//! Selects the model of each input.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use stemloop_core::model_set::{ModelSet, find_bucket_index};
use stemloop_rna::family_classifier::FamilyClassifier;
use stemloop_store::LoadedModelSet;

use crate::error::Error;
use crate::input::Input;

/// How the family of each input is determined.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FamilyRouting {
    /// An input's own family selects its model. For an input without one, the set's classifier selects it. Other
    /// inputs get the pre-trained model.
    #[default]
    Auto,
    /// Every input gets this family's model.
    Family(String),
    /// Every input gets the pre-trained model.
    Pretrained,
}

/// The model that serves an input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelSelection {
    /// The model's index in [`ModelSet::entries`].
    pub index: usize,
    /// The family for which the model is fine-tuned; `None` for a pre-trained model.
    pub family: Option<String>,
    /// The upper bound of the model's length bucket, in bases.
    pub max_length: usize,
    /// What determined the family.
    pub reason: SelectionReason,
}

/// What determined the family of a [`ModelSelection`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SelectionReason {
    /// [`FamilyRouting::Family`] or [`FamilyRouting::Pretrained`].
    Requested,
    /// [`Input::family`].
    Input,
    /// The input has no family, and the classifier of the set has recognized its sequence.
    Classified,
    /// No family for which the set has a model was given or recognized.
    Default,
}

/// Applies a [`FamilyRouting`] to the models of one set.
pub(crate) struct Router {
    set: ModelSet,
    routing: FamilyRouting,
    /// The families that have a fine-tuned model.
    families: BTreeSet<String>,
    /// `None` if the set has none, or `routing` does not use it.
    classifier: Option<FamilyClassifier>,
}

impl Router {
    /// Fails if `routing` requests a model that the set lacks.
    pub async fn new(loaded: &LoadedModelSet, routing: FamilyRouting) -> Result<Self, Error> {
        let set = loaded.set.clone();
        match &routing {
            FamilyRouting::Auto => {}
            FamilyRouting::Family(family) => drop(set.select_models(Some(family))?),
            FamilyRouting::Pretrained => drop(set.select_models(None)?),
        }
        let families = set.entries.iter().filter_map(|entry| entry.family.clone()).collect();
        let classifier = if routing == FamilyRouting::Auto { loaded.read_classifier().await? } else { None };
        Ok(Self { set, routing, families, classifier })
    }

    pub fn get_model_set(&self) -> &ModelSet {
        &self.set
    }

    /// Returns the indices of the entries that some input can select.
    pub fn list_selectable_indices(&self) -> Result<Vec<usize>, Error> {
        let family = match &self.routing {
            FamilyRouting::Auto => return Ok((0..self.set.entries.len()).collect()),
            FamilyRouting::Family(family) => Some(family.as_str()),
            FamilyRouting::Pretrained => None,
        };
        let entries = self.set.select_models(family)?;
        Ok(entries.into_iter().filter_map(|entry| self.set.entries.element_offset(entry)).collect())
    }

    pub fn select_model(&self, input: &Input) -> Result<ModelSelection, Error> {
        let (family, reason) = match (&self.routing, input.family) {
            (FamilyRouting::Family(family), _) => (Some(family.as_str()), SelectionReason::Requested),
            (FamilyRouting::Pretrained, _) => (None, SelectionReason::Requested),
            (FamilyRouting::Auto, Some(family)) if self.families.contains(family) => {
                (Some(family), SelectionReason::Input)
            }
            (FamilyRouting::Auto, None) if let Some(family) = self.classify_sequence(input.sequence) => {
                (Some(family), SelectionReason::Classified)
            }
            (FamilyRouting::Auto, _) => (None, SelectionReason::Default),
        };
        let entries = self.set.select_models(family)?;
        let entry = entries[find_bucket_index(&entries, input.sequence.len())];
        let index = self.set.entries.element_offset(entry).expect("`select_models` returns entries of its set");
        Ok(ModelSelection { index, family: entry.family.clone(), max_length: entry.max_length, reason })
    }

    fn classify_sequence(&self, sequence: &str) -> Option<&str> {
        self.classifier.as_ref()?.classify_sequence(sequence).filter(|&family| self.families.contains(family))
    }
}
