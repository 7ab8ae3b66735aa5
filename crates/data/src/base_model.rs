//! The model set that `pretrain.from` refers to.

use stemloop_config::{ConfigError, PipelineConfig, SourceMap};
use stemloop_core::error::format_error_chain;
use stemloop_core::experiment_config::{FamilyFilter, PretrainMode};
use stemloop_core::model_set::ModelSetEntry;
use stemloop_store::{ModelRef, Store};

use crate::error::Error;
use crate::features::inherit_features;
use crate::layout::{DatasetLayout, PlannedInitialization};
use crate::source_policy::SourcePolicy;

const CONFIG_KEY: &str = "pretrain.from";

/// The pre-trained models of a model set, with their weights and training data in the store.
pub struct BaseModel {
    /// A reference that always resolves to this model set if one exists, and otherwise the reference as given.
    name: String,
    pretrain_families: FamilyFilter,
    /// One model per bucket.
    entries: Vec<ModelSetEntry>,
}

impl BaseModel {
    /// Loads the model set `reference_text`, and copies its weights and training data to `store` if they are elsewhere.
    pub async fn load(
        reference_text: &str,
        source_map: &SourceMap,
        policy: SourcePolicy<'_>,
        store: &Store,
    ) -> Result<Self, Error> {
        let attribute_error = |error| Error::attribute_to_key(error, source_map, CONFIG_KEY);
        let mut reference = parse_reference(reference_text, source_map, policy)?;
        let mut version_name = None;
        if let ModelRef::Registered { model, selector } = &mut reference {
            // An alias may change at any time, so its current version is used from here on.
            let version = store.registry().get_version(model, selector).await.map_err(attribute_error)?;
            *selector = version.number.to_string();
            version_name = Some(format!("{model}@{selector}"));
        }
        if let ModelRef::Builtin(model) = reference {
            version_name = Some(model.to_string());
        }
        let loaded = store.load_model(&reference).await.map_err(attribute_error)?;
        let permanent_name = store.find_permanent_name(&loaded).await?;
        let entries = loaded
            .set
            .select_models(None)
            .map_err(|error| source_map.create_error(CONFIG_KEY, format_error_chain(&error)))?;

        // `gc` retains the blobs of this store's model sets. Those of any other model set are written, which also
        // renews their modification time.
        if permanent_name.is_none() {
            for model in entries.iter().map(|entry| &entry.model) {
                for &digest in &model.trained_on {
                    loaded.copy_dataset(digest, store.datasets()).await.map_err(attribute_error)?;
                }
                for digest in model.iter_inference_blobs() {
                    store.blobs().put_blob(loaded.get_blob(digest).await.map_err(attribute_error)?).await?;
                }
            }
        }
        Ok(Self {
            name: version_name.or(permanent_name).unwrap_or_else(|| reference_text.to_owned()),
            pretrain_families: loaded.set.pretrain_families.clone(),
            entries: entries.into_iter().cloned().collect(),
        })
    }

    /// Sets the network and the features of `config` to those of this model, and `pretrain.from` to its permanent name. Returns a layout
    /// with this model's buckets.
    pub fn apply_to_pipeline(&self, config: &mut PipelineConfig) -> Result<DatasetLayout, ConfigError> {
        // The pre-trained models of a set have the same network.
        if let Some(entry) = self.entries.first() {
            inherit_features(config, &entry.model.architecture.features, &self.name)?;
        }
        let PipelineConfig { experiment, source_map, .. } = config;
        let continues_pretraining = matches!(experiment.pretrain, PretrainMode::Train(_));
        let mut buckets = Vec::new();
        for ModelSetEntry { max_length, model, .. } in &self.entries {
            if let Some(network) = experiment.network.as_built_in_mut()
                && !source_map.is_set("model.energies")
            {
                network.energies = model.architecture.network.get_energy_set();
            }
            if source_map.is_set("model") && !experiment.network.accepts_weights_of(&model.architecture.network) {
                let message = format!("is not the network of `{}`; remove it to use that network", self.name);
                return Err(source_map.create_error("model", message));
            }
            experiment.network = model.architecture.network.clone();
            let model = Box::new(model.clone());
            let initialization = if continues_pretraining {
                PlannedInitialization::ContinuedPretraining(model)
            } else {
                PlannedInitialization::Pretrained(model)
            };
            buckets.push((*max_length, initialization));
        }
        // The last bucket also receives all longer sequences, as it does in `predict`.
        if let Some((max_length, _)) = buckets.last_mut() {
            *max_length = experiment.data.max_length.max(*max_length);
        }

        let pretrain_families = if let PretrainMode::Train(pretrain) = &mut experiment.pretrain {
            pretrain.base_model = Some(self.name.clone());
            pretrain.families.clone()
        } else {
            experiment.pretrain = PretrainMode::Reuse(self.name.clone());
            self.pretrain_families.clone()
        };
        Ok(DatasetLayout::new(experiment, pretrain_families, buckets))
    }
}

fn parse_reference(text: &str, source_map: &SourceMap, policy: SourcePolicy) -> Result<ModelRef, Error> {
    if let SourcePolicy::Allowlist { .. } = policy {
        let create_error = || source_map.create_error(CONFIG_KEY, "name a model in the coordinator's store").into();
        return ModelRef::parse_name(text).ok_or_else(create_error);
    }
    let parse = |text| ModelRef::parse(text).map_err(|error| Error::attribute_to_key(error, source_map, CONFIG_KEY));
    let reference = parse(text)?;
    if reference.is_named() || matches!(reference, ModelRef::Builtin(_)) {
        return Ok(reference);
    }
    parse(&source_map.resolve_location(CONFIG_KEY, text))
}
