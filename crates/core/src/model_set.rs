//! Model sets, and the selection of a model by family and sequence length.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::experiment_config::FamilyFilter;
use crate::results::TrainedModel;

/// The models that a run produces: at most one for each family and length bucket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelSet {
    /// The pre-trained and the fine-tuned models.
    #[serde(rename = "members")]
    pub entries: Vec<ModelSetEntry>,
    /// The families on which the pre-trained models were trained.
    pub pretrain_families: FamilyFilter,
    /// The blob of the classifier that selects a family for a sequence without one. If it is `None`, such a sequence
    /// gets the pre-trained model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub classifier: Option<Digest>,
}

/// One model of a [`ModelSet`], with the sequences that it serves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelSetEntry {
    /// The family for which the model is fine-tuned; `None` for a pre-trained model.
    pub family: Option<String>,
    /// The upper bound of the model's length bucket, in bases.
    pub max_length: usize,
    /// The model.
    pub model: TrainedModel,
}

/// A model set has no model for the requested family.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ModelSelectionError {
    /// The set has no model that is fine-tuned for the family.
    #[error("the model set has no model for family `{family}`; {}", format_available_families(.available))]
    UnknownFamily {
        /// The requested family.
        family: String,
        /// The families that have a model, sorted.
        available: Vec<String>,
    },
    /// No family was given, and the set has several families but no pre-trained model.
    #[error("the model set has no pre-trained model, so it needs a family: {}", .available.join(", "))]
    FamilyRequired {
        /// The families that have a model, sorted.
        available: Vec<String>,
    },
}

impl ModelSet {
    /// Returns the digest of the stored document, which names the set.
    pub fn compute_digest(&self) -> Digest {
        Digest::from_json(self)
    }

    /// Returns the names of the per-base features that any of the models reads, sorted.
    pub fn list_features(&self) -> Vec<String> {
        let names = self.entries.iter().flat_map(|entry| &entry.model.architecture.features);
        names.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    /// Returns whether a sequence without a family could get either a pre-trained or a fine-tuned model.
    pub fn supports_classifier(&self) -> bool {
        self.entries.iter().any(|entry| entry.family.is_none())
            && self.entries.iter().any(|entry| entry.family.is_some())
    }

    /// Returns the models that serve `family`, one per bucket, by ascending `max_length`. A bucket in which the
    /// family has no model falls back to the pre-trained one.
    pub fn select_models(&self, family: Option<&str>) -> Result<Vec<&ModelSetEntry>, ModelSelectionError> {
        let mut available: Vec<String> = self.entries.iter().filter_map(|entry| entry.family.clone()).collect();
        available.sort();
        available.dedup();
        let has_pretrained_model = self.entries.iter().any(|entry| entry.family.is_none());
        let family = match (family, available.as_slice()) {
            (Some(family), _) if !available.iter().any(|name| name == family) => {
                return Err(ModelSelectionError::UnknownFamily { family: family.to_owned(), available });
            }
            (None, [only_family]) if !has_pretrained_model => Some(only_family.as_str()),
            (None, _) if !has_pretrained_model => return Err(ModelSelectionError::FamilyRequired { available }),
            _ => family,
        };
        let mut entries_by_bucket = BTreeMap::new();
        // The family's models overwrite the pre-trained ones.
        for selected_family in [None, family] {
            let entries = self.entries.iter().filter(|entry| entry.family.as_deref() == selected_family);
            entries_by_bucket.extend(entries.map(|entry| (entry.max_length, entry)));
        }
        Ok(entries_by_bucket.into_values().collect())
    }
}

/// Returns the index in `models`, the result of [`ModelSet::select_models`], of the model for a sequence of `length`
/// bases. A sequence that exceeds every bucket goes to the last model.
pub fn find_bucket_index(models: &[&ModelSetEntry], length: usize) -> usize {
    models.iter().position(|entry| length <= entry.max_length).unwrap_or(models.len().saturating_sub(1))
}

fn format_available_families(available: &[String]) -> String {
    match available {
        [] => "it has only pre-trained models, so omit the family".to_owned(),
        _ => format!("it has {}", available.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::architecture::{Architecture, ModelConfig, OutputActivation};
    use crate::decoding::Decoding;

    fn build_model_set(buckets: &[(Option<&str>, usize)]) -> ModelSet {
        let model = TrainedModel {
            architecture: Architecture {
                network: ModelConfig::compact().into(),
                activation: OutputActivation::PartnerSoftmax,
                constraint: false,
                features: Vec::new(),
            },
            weights: Digest::from_content(b""),
            decoding: Decoding::from_threshold(0.5),
            valid_f1: None,
            trained_on: vec![],
        };
        let entries = buckets.iter().map(|&(family, max_length)| ModelSetEntry {
            family: family.map(Into::into),
            max_length,
            model: model.clone(),
        });
        ModelSet { entries: entries.collect(), pretrain_families: FamilyFilter::All, classifier: None }
    }

    fn select_bucket<'a>(set: &'a ModelSet, family: Option<&str>, length: usize) -> (Option<&'a str>, usize) {
        let models = set.select_models(family).unwrap();
        let entry = models[find_bucket_index(&models, length)];
        (entry.family.as_deref(), entry.max_length)
    }

    #[test]
    fn model_is_selected_by_family_then_length() {
        let set = build_model_set(&[(Some("tRNA"), 128), (None, 128), (None, 512), (Some("SRP"), 512)]);
        assert_eq!(select_bucket(&set, None, 128), (None, 128));
        assert_eq!(select_bucket(&set, None, 129), (None, 512));
        assert_eq!(select_bucket(&set, Some("tRNA"), 76), (Some("tRNA"), 128));
        assert_eq!(select_bucket(&set, Some("tRNA"), 200), (None, 512));
        assert_eq!(select_bucket(&set, Some("SRP"), 4000), (Some("SRP"), 512));
    }

    #[test]
    fn unknown_or_missing_family_is_rejected_with_the_available_families() {
        let set = build_model_set(&[(Some("tRNA"), 512), (Some("SRP"), 512)]);
        assert!(set.select_models(Some("trna")).unwrap_err().to_string().ends_with("it has SRP, tRNA"));
        assert_matches!(set.select_models(None), Err(ModelSelectionError::FamilyRequired { .. }));
        assert_eq!(select_bucket(&build_model_set(&[(Some("tRNA"), 512)]), None, 76), (Some("tRNA"), 512));
    }
}
