//! Expands a job into its stages, as far as the known results allow.
//!
//! A stage's key depends on the weights that it starts from, so the graph grows as results arrive. It is a pure
//! function of the job and those results, which is why submitting a run again resumes it.
//!
//! [`Graph::expand`] defines that function. The scheduler maintains the same graph incrementally.

mod evaluation;
mod incremental;
mod node;
mod pipeline;
mod shared_steps;
mod sweep;

use std::collections::HashMap;
use std::sync::Arc;

use stemloop_core::device_class::DeviceClass;
use stemloop_core::job::Job;
use stemloop_core::model_set::{ModelSet, ModelSetEntry};
use stemloop_core::pipeline::Initialization;
use stemloop_core::results::StageResult;
use stemloop_core::search::Point;
use stemloop_core::stage::StageKey;

pub(crate) use evaluation::{build_evaluation_nodes, evaluate_gates};
pub(crate) use incremental::{GraphChanges, GraphSnapshot, IncrementalGraph, NewStage};
pub use node::Node;
use node::NodeId;
pub use shared_steps::SharedStepCounter;
pub use sweep::{SweepCost, estimate_sweep_cost};

/// Returns the outcome of the stage with the given key; [`StageOutcome::Pending`] for an unknown key.
pub type StageLookup<'a> = &'a dyn Fn(StageKey) -> StageOutcome;

/// The state of a stage, as far as it affects the graph.
#[derive(Clone, Debug, Default)]
pub enum StageOutcome {
    /// The stage has neither a stored result nor an error.
    #[default]
    Pending,
    /// The stage's result is in the store.
    Done(Arc<StageResult>),
    /// The stage has failed.
    Failed,
}

impl StageOutcome {
    /// Returns the result of a stage that is done.
    pub fn into_result(self) -> Option<Arc<StageResult>> {
        if let Self::Done(result) = self { Some(result) } else { None }
    }
}

/// The stages of a job at one point in time.
#[derive(Debug, PartialEq)]
pub struct Graph {
    /// Ordered by rung, trial and seed. A stage that several pipelines need occurs once.
    nodes: Vec<Arc<Node>>,
    /// The indices into `nodes` of each pipeline of the job; empty for one in a rung that its trial has not reached.
    pipeline_nodes: Vec<Vec<usize>>,
    index_by_id: HashMap<NodeId, usize>,
    /// The trials that the job's search has chosen so far; empty without a search.
    points: Vec<Point>,
}

impl Graph {
    /// Expands `job` for workers of `device_class`, in time linear in the number of stages.
    pub fn expand(job: &Job, device_class: &DeviceClass, lookup: StageLookup) -> Self {
        let mut graph = Self::new(job);
        match &job.sweep {
            Some(sweep) => graph.expand_rungs(job, sweep, device_class, lookup),
            None => graph.add_rung(job, 0, &[0], device_class, lookup),
        }
        graph
    }

    /// Returns the stages. Each follows the stages that it depends on.
    pub fn iter_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().map(|node| &**node)
    }

    /// Returns the trials that the job's search has chosen so far; empty without a search.
    pub fn get_points(&self) -> &[Point] {
        &self.points
    }

    /// Returns the stages of the job's pipeline with index `pipeline_index`.
    pub(crate) fn iter_pipeline_nodes(&self, pipeline_index: usize) -> impl Iterator<Item = &Node> + Clone {
        self.pipeline_nodes[pipeline_index].iter().map(|&index| &*self.nodes[index])
    }

    /// Returns the names of the stages whose results `node` needs.
    pub(crate) fn list_dependency_names(&self, node: &Node) -> Vec<String> {
        node.dependencies.iter().map(|id| self.nodes[self.index_by_id[id]].name.clone()).collect()
    }

    /// Returns the index of the pipeline whose models are the run's. A sweep has one only after its last rung.
    pub(crate) fn select_pipeline(&self, job: &Job, lookup: StageLookup) -> Option<usize> {
        job.sweep.as_ref().map_or(Some(0), |sweep| self.select_best_pipeline(sweep, lookup))
    }

    /// Returns the reused and the finished models of a pipeline.
    pub(crate) fn build_model_set(&self, job: &Job, pipeline_index: usize, lookup: StageLookup) -> ModelSet {
        let pipeline = job.resolve_pipeline(pipeline_index, &self.points);
        let mut entries = Vec::new();
        for bucket in &pipeline.buckets {
            if let Initialization::Pretrained(model) = &bucket.initialization {
                entries.push(ModelSetEntry { family: None, max_length: bucket.max_length, model: (**model).clone() });
            }
        }
        for node in self.iter_pipeline_nodes(pipeline_index).filter(|node| node.spec.kind.produces_model()) {
            let Some(result) = node.get_result(lookup) else { continue };
            let family = result.family.clone();
            entries.push(ModelSetEntry { family, max_length: node.max_length, model: result.model.clone() });
        }
        ModelSet { entries, pretrain_families: pipeline.pretrain_families.clone(), classifier: None }
    }

    /// Adds each of `nodes` unless the graph has an equivalent node, and returns their indices.
    pub(crate) fn add_nodes(&mut self, nodes: &[Arc<Node>]) -> Vec<usize> {
        let add_node = |node: &Arc<Node>| {
            *self.index_by_id.entry(node.id).or_insert_with(|| {
                self.nodes.push(node.clone());
                self.nodes.len() - 1
            })
        };
        nodes.iter().map(add_node).collect()
    }

    fn new(job: &Job) -> Self {
        let pipeline_count = job.sweep.as_ref().map_or(1, |sweep| sweep.count_trials() * sweep.count_trial_pipelines());
        let pipeline_nodes = vec![Vec::new(); pipeline_count];
        Self { nodes: Vec::new(), pipeline_nodes, index_by_id: HashMap::new(), points: Vec::new() }
    }
}
