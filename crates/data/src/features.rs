//! Resolves `data.features`, and validates it against the records, the network and the base model.

use std::rc::Rc;

use stemloop_config::{ConfigError, PipelineConfig};
use stemloop_core::experiment_config::{FinetuneStrategy, PretrainMode};
use stemloop_graph::Graph;
use stemloop_rna::features::normalize_name;
use stemloop_rna::read::is_reserved_column;
use stemloop_rna::{Record, Split};

use crate::source_cache::LoadedSource;

const FEATURES_KEY: &str = "data.features";

/// Replaces each name in `config` with its normalized form, which is the one that the readers produce.
pub fn normalize_feature_names(config: &mut PipelineConfig) -> Result<(), ConfigError> {
    let mut names = Vec::new();
    for text in &config.experiment.data.features {
        let name = normalize_name(text);
        let problem = if name.is_empty() {
            "has no ASCII letter or digit"
        } else if is_reserved_column(&name) {
            "names a record's ID, sequence, label, family or split, which is not a feature"
        } else if names.contains(&name) {
            "occurs twice, ignoring case and punctuation"
        } else {
            names.push(name);
            continue;
        };
        return Err(config.source_map.create_error(FEATURES_KEY, format!("{text:?} {problem}")));
    }
    config.experiment.data.features = names;
    Ok(())
}

/// Makes `config` read `base_features`, which are those of the model `base_name`. It may add others after them.
pub fn inherit_features(
    config: &mut PipelineConfig,
    base_features: &[String],
    base_name: &str,
) -> Result<(), ConfigError> {
    let PipelineConfig { experiment, source_map, .. } = config;
    let features = &mut experiment.data.features;
    if !source_map.is_set(FEATURES_KEY) {
        *features = base_features.to_vec();
    }
    let Some(added_features) = features.strip_prefix(base_features) else {
        let message = format!("must start with the features of `{base_name}`: [{}]", base_features.join(", "));
        return Err(source_map.create_error(FEATURES_KEY, message));
    };
    let (Some(added_name), PretrainMode::Reuse(_)) = (added_features.first(), &experiment.pretrain) else {
        return Ok(());
    };
    // The weights of a new feature are zero and are not in the head, so they matter only if all layers are trained.
    match &mut experiment.finetune {
        Some(finetune) if finetune.strategy != FinetuneStrategy::Head => {
            finetune.strategy = FinetuneStrategy::Full;
            Ok(())
        }
        _ => {
            let message = format!(
                "`{base_name}` does not read `{added_name}`, and no stage would train its weights; set \
                 `pretrain.epochs`, or fine-tune with `strategy: full`"
            );
            Err(source_map.create_error(FEATURES_KEY, message))
        }
    }
}

/// Fails unless `graph` takes as many features as `config` names.
pub fn validate_feature_count(config: &PipelineConfig, graph: &Graph) -> Result<(), ConfigError> {
    let actual = config.experiment.data.features.len();
    let message = match graph.get_feature_count() {
        expected if expected == actual => return Ok(()),
        0 => "the exported network does not take `features`; add that argument to its `forward`".to_owned(),
        expected => format!(
            "the exported network takes `features` of shape [B, L, {expected}], and this key has {actual} names; \
             list {expected}, or export it with another `feature_count`"
        ),
    };
    Err(config.source_map.create_error(FEATURES_KEY, message))
}

/// Returns a note on each feature, with the number of records that have it. Fails if the experiment names a feature
/// that no record for training has.
pub fn describe_features(config: &PipelineConfig, sources: &[Rc<LoadedSource>]) -> Result<Vec<String>, ConfigError> {
    let iter_records = || sources.iter().flat_map(|source| &source.records);
    // A source's split may be discarded later, but only if all records have the same one.
    let has_training_split = iter_records().any(|record| matches!(record.split, None | Some(Split::Train)));
    let may_train = |record: &Record| !has_training_split || matches!(record.split, None | Some(Split::Train));
    let mut notes = Vec::new();
    for name in &config.experiment.data.features {
        let records: Vec<&Record> = iter_records().filter(|record| record.features.get(name).is_some()).collect();
        if config.source_map.is_set(FEATURES_KEY) && !records.iter().copied().any(may_train) {
            let message = format!(
                "no training record has the feature `{name}`; add a column `{name}` with one number per base, or put \
                 a file `ID.{name}` next to each record's file"
            );
            return Err(config.source_map.create_error(FEATURES_KEY, message));
        }
        notes.push(format!("{} of {} records have the feature {name}", records.len(), iter_records().count()));
    }
    Ok(notes)
}
