//! The stages of one pipeline: `pw` probes, pre-training for each bucket, and fine-tuning for each family.

use std::sync::Arc;

use stemloop_core::Digest;
use stemloop_core::architecture::{Architecture, OutputActivation, ParameterPatterns};
use stemloop_core::dataset::DatasetRef;
use stemloop_core::device_class::DeviceClass;
use stemloop_core::experiment_config::{PretrainConfig, PretrainMode, TrainingConfig};
use stemloop_core::job::Job;
use stemloop_core::loss::Loss;
use stemloop_core::pipeline::{Bucket, Initialization, Pipeline};
use stemloop_core::results::TrainedModel;
use stemloop_core::stage::{StageKind, StageSpec, StageTask, TrainTask};

use super::StageLookup;
use super::node::{Node, NodeId};
use crate::policy::pw_search::{SearchState, bisect_pw_range};

/// By default a probe takes a tenth of pre-training's steps, within these bounds.
const MIN_PROBE_STEPS: u64 = 50;
const MAX_PROBE_STEPS: u64 = 2000;

/// Returns the nodes of `pipeline`, which belongs to `job`, with names that start with `name_prefix`.
///
/// It calls `lookup` only for nodes that it returns and whose kind [`StageKind::has_dependents`]. The incremental graph
/// relies on that to decide which pipelines to expand again.
pub fn expand_pipeline(
    job: &Job,
    pipeline: &Pipeline,
    name_prefix: &str,
    device_class: &DeviceClass,
    lookup: StageLookup,
) -> Arc<[Arc<Node>]> {
    let mut builder = PipelineBuilder { job, pipeline, name_prefix, device_class, lookup, nodes: Vec::new() };
    let base_models = builder.add_pretrain_stages();
    for (bucket, base_model) in pipeline.buckets.iter().zip(base_models) {
        builder.add_finetune_stages(bucket, &base_model);
    }
    builder.nodes.into_iter().map(Arc::new).collect()
}

struct PipelineBuilder<'a> {
    job: &'a Job,
    pipeline: &'a Pipeline,
    name_prefix: &'a str,
    device_class: &'a DeviceClass,
    lookup: StageLookup<'a>,
    nodes: Vec<Node>,
}

/// The model that a bucket's fine-tuning starts from. If both fields are `None`, it starts from the network's initial weights.
#[derive(Default)]
struct BaseModel {
    /// The node that trains the model; `None` if the model is reused.
    node_id: Option<NodeId>,
    /// `None` until that node is done.
    model: Option<TrainedModel>,
}

/// Pre-training's settings, after the search for `pw` as far as it has progressed.
struct PretrainSettings {
    /// Its loss is provisional while `blocked_on` is set.
    training: TrainingConfig,
    /// Identifies the search, while it is incomplete.
    blocked_on: Option<NodeId>,
    search: SearchState,
}

impl PipelineBuilder<'_> {
    /// Adds the probes and the pre-training stages, and returns the base model of each bucket.
    fn add_pretrain_stages(&mut self) -> Vec<BaseModel> {
        let pipeline = self.pipeline;
        let lookup = self.lookup;
        let settings = match &pipeline.experiment.pretrain {
            PretrainMode::Train(config) => Some(self.add_probe_stages(config)),
            PretrainMode::Skip | PretrainMode::Reuse(_) => None,
        };
        let probe_ids: Vec<NodeId> = self.nodes.iter().map(|probe| probe.id).collect();
        let mut base_models = Vec::new();
        for (bucket_index, bucket) in pipeline.buckets.iter().enumerate() {
            let initial_model = bucket.initialization.get_base_model();
            base_models.push(match (bucket.initialization.get_dataset(), &settings) {
                (Some(&dataset), Some(settings)) => {
                    let spec = self.build_spec(StageKind::Pretrain, dataset, &settings.training, initial_model);
                    let node = self.add_node(self.format_name("pretrain", bucket), bucket, spec, settings.blocked_on);
                    node.dependencies = probe_ids.clone();
                    if bucket_index == 0 {
                        node.notes = settings.search.notes.clone();
                        node.pw_intervals = settings.search.intervals.clone();
                    }
                    let model = node.get_result(lookup).map(|result| result.model.clone());
                    BaseModel { node_id: Some(node.id), model }
                }
                (Some(_), None) => BaseModel::default(),
                (None, _) => BaseModel { node_id: None, model: initial_model.cloned() },
            });
        }
        base_models
    }

    /// Adds the probes of the search for `pw`, which train on the shortest bucket.
    fn add_probe_stages(&mut self, config: &PretrainConfig) -> PretrainSettings {
        let training = config.training;
        let (Some(range), Some(bucket @ Bucket { initialization: Initialization::Pretrain(dataset), .. })) =
            (config.pw_search, self.pipeline.buckets.first())
        else {
            return PretrainSettings { training, blocked_on: None, search: SearchState::default() };
        };
        let pretrain_steps = training.count_steps(dataset.train_count);
        let default_steps = (pretrain_steps / 10).clamp(MIN_PROBE_STEPS, MAX_PROBE_STEPS).min(pretrain_steps);
        let steps = Some(range.steps.unwrap_or(default_steps));
        let build_probe_spec = |builder: &Self, pw| {
            let training = TrainingConfig { loss: Loss::WeightedLogistic { pw }, epochs: None, steps, ..training };
            builder.build_spec(StageKind::Probe, *dataset, &training, None)
        };
        let get_f1 = |pw| (self.lookup)(build_probe_spec(self, pw).compute_key()).into_result()?.model.valid_f1;
        let search = bisect_pw_range(&range, get_f1);
        for &pw in &search.probes {
            self.add_node(format!("probe/pw={pw}"), bucket, build_probe_spec(self, pw), None);
        }
        match search.selected_pw {
            Some(pw) => {
                let training = TrainingConfig { loss: Loss::WeightedLogistic { pw }, ..training };
                PretrainSettings { training, blocked_on: None, search }
            }
            None => {
                let search_id = Digest::from_json(&(range.high, build_probe_spec(self, range.low).compute_key()));
                PretrainSettings { training, blocked_on: Some(NodeId(search_id)), search }
            }
        }
    }

    fn add_finetune_stages(&mut self, bucket: &Bucket, base_model: &BaseModel) {
        let Some(config) = &self.pipeline.experiment.finetune else { return };
        let blocked_on = base_model.node_id.filter(|_| base_model.model.is_none());
        for (family, dataset) in &bucket.families {
            let mut spec = self.build_spec(StageKind::Finetune, *dataset, &config.training, base_model.model.as_ref());
            spec.family = Some(family.clone());
            spec.architecture.constraint = config.constraint;
            if let StageTask::Train(task) = &mut spec.task {
                task.strategy = config.strategy;
            }
            let local_name = self.format_name(&format!("finetune/{family}"), bucket);
            self.add_node(local_name, bucket, spec, blocked_on).dependencies.extend(base_model.node_id);
        }
    }

    fn build_spec(
        &self,
        kind: StageKind,
        dataset: DatasetRef,
        training: &TrainingConfig,
        initial_model: Option<&TrainedModel>,
    ) -> StageSpec {
        let experiment = &self.pipeline.experiment;
        let network = &experiment.network;
        let parameter_patterns = match (kind, &experiment.pretrain, &experiment.finetune) {
            (StageKind::Finetune, _, Some(config)) => config.parameter_patterns.clone(),
            (_, PretrainMode::Train(config), _) => config.parameter_patterns.clone(),
            _ => ParameterPatterns::default(),
        };
        let inherited_activation =
            initial_model.map_or(OutputActivation::Sigmoid, |model| model.architecture.activation);
        let activation = training.loss.get_required_activation().unwrap_or(inherited_activation);
        let default_cells = self.device_class.get_default_micro_batch_cells(network);
        StageSpec {
            kind,
            family: None,
            dataset,
            initial_weights: initial_model.map(Into::into),
            architecture: Architecture {
                network: network.clone(),
                activation,
                constraint: false,
                features: experiment.data.features.clone(),
            },
            parameter_patterns,
            precision: experiment.precision.unwrap_or(self.device_class.get_default_precision(network)),
            micro_batch_cells: training.micro_batch_cells.unwrap_or(default_cells),
            device_class: self.device_class.get_name_for(network).to_owned(),
            rerun: self.job.rerun.clone(),
            task: StageTask::Train(TrainTask::new(training, experiment.seed, dataset.train_count)),
        }
    }

    /// Appends the bucket's maximum length to `stem` if the pipeline has several buckets.
    fn format_name(&self, stem: &str, bucket: &Bucket) -> String {
        if self.pipeline.buckets.len() > 1 { format!("{stem}/{}", bucket.max_length) } else { stem.to_owned() }
    }

    fn add_node(
        &mut self,
        local_name: String,
        bucket: &Bucket,
        spec: StageSpec,
        blocked_on: Option<NodeId>,
    ) -> &mut Node {
        self.nodes.push_mut(Node::new(self.name_prefix, local_name, bucket.max_length, spec, blocked_on))
    }
}
