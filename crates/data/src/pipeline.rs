//! Prepares the pipelines of one job. The work that several pipelines have in common is done once.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use stemloop_config::PipelineConfig;
use stemloop_core::Digest;
use stemloop_core::pipeline::Pipeline;
use stemloop_core::provenance::SourceDigest;
use stemloop_core::run_options::RunOptions;
use stemloop_core::stage::StageKind;
use stemloop_core::status::StageStatus;
use stemloop_store::{PreparedData, Store};

use crate::base_model::BaseModel;
use crate::error::Error;
use crate::features::{describe_features, normalize_feature_names, validate_feature_count};
use crate::layout::DatasetLayout;
use crate::network::{NetworkCache, validate_parameter_patterns, validate_sequence_lengths};
use crate::source_cache::{SourceCache, hash_sources, merge_records};
use crate::source_policy::SourcePolicy;
use crate::validation::{
    describe_untrained_families, validate_family_names, validate_gate_data, validate_sweep_data, validate_training_data,
};

/// Part of the cache key of prepared data. Increment it whenever the same records would be filtered or split
/// differently.
const PREPARATION_VERSION: u32 = 4;

/// The outcome of a job's `prepare` stage. The default is a cached stage without notes.
#[derive(Clone, Debug, Default)]
pub struct PreparationReport {
    /// Whether any data was computed, and not loaded from the store.
    was_computed: bool,
    /// Record counts and warnings, one per line.
    pub(crate) notes: Vec<String>,
}

impl PreparationReport {
    /// Sets `cached` and `notes` of the `prepare` stage, which only the client that prepared the job knows.
    pub fn update_prepare_stage(&self, stages: &mut [StageStatus]) {
        if let Some(stage) = stages.iter_mut().find(|stage| stage.kind == StageKind::Prepare) {
            stage.cached = !self.was_computed;
            stage.notes = self.notes.clone();
        }
    }
}

/// Prepares pipelines one at a time, and caches their sources, networks, base models and datasets.
pub struct PipelinePreparer<'a> {
    options: &'a RunOptions,
    is_sweep: bool,
    policy: SourcePolicy<'a>,
    store: &'a Store,
    source_cache: SourceCache,
    network_cache: NetworkCache,
    /// By the value of `pretrain.from`.
    base_models: HashMap<String, BaseModel>,
    /// By cache key.
    prepared_data: HashMap<Digest, PreparedData>,
    report: PreparationReport,
}

impl<'a> PipelinePreparer<'a> {
    pub fn new(options: &'a RunOptions, is_sweep: bool, policy: SourcePolicy<'a>, store: &'a Store) -> Self {
        Self {
            options,
            is_sweep,
            policy,
            store,
            source_cache: SourceCache::default(),
            network_cache: NetworkCache::default(),
            base_models: HashMap::new(),
            prepared_data: HashMap::new(),
            report: PreparationReport::default(),
        }
    }

    /// Stores the datasets of one pipeline, and validates its settings against them.
    pub async fn prepare_pipeline(&mut self, mut config: PipelineConfig) -> Result<Pipeline, Error> {
        self.network_cache.resolve_model_path(&mut config, self.policy, self.store).await?;
        normalize_feature_names(&mut config)?;
        // A base model determines the features with which the sources are read.
        let layout = self.resolve_layout(&mut config).await?;
        let graph = self.network_cache.load_graph(&config.experiment.network, self.store).await?;
        validate_parameter_patterns(&config, graph.as_ref())?;
        graph.iter().try_for_each(|graph| validate_feature_count(&config, graph))?;
        let sources = self.source_cache.load_sources(&config, self.policy).await?;
        validate_family_names(&config, self.options, sources.iter().flat_map(|source| &source.families))?;
        let feature_notes = describe_features(&config, &sources)?;
        let data_config = &config.experiment.data;
        let cache_key = Digest::from_json(&(PREPARATION_VERSION, data_config, &layout, hash_sources(&sources)));

        let is_first_use = !self.prepared_data.contains_key(&cache_key);
        if is_first_use {
            let prepared = match self.store.preparations().load_prepared_data(cache_key).await? {
                Some(prepared) => prepared,
                None => {
                    self.report.was_computed = true;
                    layout.store_datasets(merge_records(&sources), data_config, self.store).await?
                }
            };
            self.prepared_data.insert(cache_key, prepared);
        }

        let prepared = &self.prepared_data[&cache_key];
        validate_training_data(&config, self.options, prepared)?;
        if let Some(graph) = &graph {
            validate_sequence_lengths(&config, graph, &prepared.buckets)?;
        }
        if self.is_sweep {
            validate_sweep_data(&config, prepared)?;
        }
        validate_gate_data(&config, &self.options.gates, prepared)?;

        if is_first_use {
            if self.report.was_computed {
                self.store.preparations().save_prepared_data(cache_key, prepared).await?;
            }
            let notes = &mut self.report.notes;
            notes.extend(prepared.report.to_string().lines().map(str::to_owned));
            let skipped_count: usize = sources.iter().map(|source| source.skipped_count).sum();
            if skipped_count > 0 {
                notes.push(format!("skipped {skipped_count} records that could not be read"));
            }
            notes.extend(feature_notes);
            notes.extend(describe_untrained_families(&layout, prepared));
        }
        Ok(Pipeline {
            experiment: config.experiment,
            buckets: prepared.buckets.clone(),
            pretrain_families: layout.pretrain_families,
        })
    }

    /// Returns the report, without repeated notes, and the digest of every source that was read.
    pub fn finish(mut self) -> (PreparationReport, Vec<SourceDigest>) {
        let mut seen_notes = HashSet::new();
        self.report.notes.retain(|note| seen_notes.insert(note.clone()));
        (self.report, self.source_cache.list_digests())
    }

    /// Returns the layout of `config`. If it has a base model, `config` receives that model's network and name.
    async fn resolve_layout(&mut self, config: &mut PipelineConfig) -> Result<DatasetLayout, Error> {
        let Some(reference) = config.experiment.pretrain.get_base_model() else {
            return Ok(DatasetLayout::without_base_model(&config.experiment));
        };
        let base_model = match self.base_models.entry(reference.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(BaseModel::load(reference, &config.source_map, self.policy, self.store).await?)
            }
        };
        Ok(base_model.apply_to_pipeline(config)?)
    }
}
