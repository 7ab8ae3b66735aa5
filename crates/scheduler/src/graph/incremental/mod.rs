//! Maintains the graph of [`Graph::expand`] as stage outcomes change.
//!
//! An outcome affects only the pipelines that contain its stage, and expands them again only if other stages depend on
//! it. A rung's trials are ranked once, when the last of them is scored. The total work is therefore linear in the
//! number of stages, apart from logarithmic factors.

mod pipeline_state;
mod rung;
mod search;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use stemloop_core::device_class::DeviceClass;
use stemloop_core::job::Job;
use stemloop_core::search::Point;
use stemloop_core::stage::{StageKey, StageSpec};
use stemloop_core::sweep::Sweep;

use super::evaluation::build_evaluation_nodes;
use super::node::{Node, NodeId};
use super::pipeline::expand_pipeline;
use super::sweep::list_trial_pipelines;
use super::{Graph, StageLookup};
use crate::policy::gates::GatePlan;
use pipeline_state::PipelineState;
use rung::Rung;

/// The graph of one run.
pub struct IncrementalGraph {
    job: Arc<Job>,
    device_class: DeviceClass,
    /// The rungs that have started.
    rungs: Vec<Rung>,
    /// The trials that the job's search has chosen so far; empty without a search.
    points: Vec<Point>,
    /// The pipelines of those rungs.
    pipelines: BTreeMap<PipelineId, PipelineState>,
    /// The pipelines that contain each node. No set is empty between updates.
    references: HashMap<NodeId, BTreeSet<PipelineId>>,
    evaluation_nodes: Arc<[Arc<Node>]>,
    /// The stages whose outcome has changed since the latest update, each with whether other stages depend on it.
    changed_stages: BTreeMap<StageKey, bool>,
    /// The pipelines that the next update must score, each with whether it must first expand them.
    stale_pipelines: BTreeMap<PipelineId, bool>,
}

/// Orders pipelines as [`Graph`] does: by rung, and then by trial and seed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PipelineId {
    rung: usize,
    /// Its index in `Job::pipelines`.
    index: usize,
}

/// The difference in the set of unblocked stages that an update has caused.
#[derive(Default)]
pub struct GraphChanges {
    /// The stages that the run now needs.
    pub added: Vec<NewStage>,
    /// The stages that the run no longer needs.
    pub removed: Vec<StageKey>,
    /// The number of nodes, pipelines and trials that the update visited.
    pub operation_count: usize,
}

/// A stage that has been added to a graph.
pub struct NewStage {
    /// The key of `spec`.
    pub key: StageKey,
    /// Its name in the graph at the time of its addition.
    pub name: String,
    /// What it computes.
    pub spec: Arc<StageSpec>,
}

impl IncrementalGraph {
    /// Creates the graph of `job`. The first [`Self::update`] adds the stages of its first rung.
    pub fn new(job: Arc<Job>, device_class: DeviceClass) -> Self {
        let search = job.sweep.as_ref().and_then(|sweep| sweep.search.as_ref());
        let points = search.map(|search| search.suggest_batch(&[], &[]));
        let trial_count = points.as_ref().map_or(job.sweep.as_ref().map_or(1, Sweep::count_trials), Vec::len);
        let mut graph = Self {
            job,
            device_class,
            rungs: Vec::new(),
            points: points.unwrap_or_default(),
            pipelines: BTreeMap::new(),
            references: HashMap::new(),
            evaluation_nodes: Arc::default(),
            changed_stages: BTreeMap::new(),
            stale_pipelines: BTreeMap::new(),
        };
        graph.start_rung((0..trial_count).collect());
        graph
    }

    /// Returns the number of distinct nodes, including blocked ones.
    pub fn count_nodes(&self) -> usize {
        self.references.len() + self.evaluation_nodes.len()
    }

    /// Records that the outcome of the stage `spec` with key `key` has changed.
    pub fn invalidate_stage(&mut self, key: StageKey, spec: &StageSpec) {
        self.changed_stages.insert(key, spec.kind.has_dependents());
    }

    /// Adds the stages that the gates of `plan` need. Call it at most once.
    pub fn add_evaluations(&mut self, plan: &GatePlan) -> GraphChanges {
        self.evaluation_nodes = build_evaluation_nodes(plan, &self.device_class).into();
        let added = self.evaluation_nodes.iter().filter_map(|node| NewStage::from_node(node, &node.name)).collect();
        GraphChanges { added, removed: Vec::new(), operation_count: self.evaluation_nodes.len() }
    }

    /// Applies the outcomes of the invalidated stages.
    pub fn update(&mut self, lookup: StageLookup) -> GraphChanges {
        let mut changes = GraphChanges::default();
        for (key, has_dependents) in std::mem::take(&mut self.changed_stages) {
            let outcome = lookup(key);
            for id in self.references.get(&key.into()).into_iter().flatten() {
                self.pipelines.get_mut(id).expect("a referencing pipeline exists").record_outcome(key, &outcome);
                *self.stale_pipelines.entry(*id).or_default() |= has_dependents;
                changes.operation_count += 1;
            }
        }
        // Nodes are removed last, so that a stage that only moves between pipelines keeps its workers.
        let mut replaced_nodes = Vec::new();
        let mut rung = 0;
        while rung < self.rungs.len() {
            self.update_pipelines(rung, lookup, &mut replaced_nodes, &mut changes);
            while rung == 0 && self.update_search(&mut replaced_nodes, &mut changes) {
                self.update_pipelines(rung, lookup, &mut replaced_nodes, &mut changes);
            }
            self.update_promotions(rung, &mut replaced_nodes, &mut changes);
            rung += 1;
        }
        for node in replaced_nodes.iter().flat_map(|nodes| nodes.iter()) {
            if self.references.get(&node.id).is_some_and(BTreeSet::is_empty) {
                self.references.remove(&node.id);
                changes.removed.extend(node.key);
            }
        }
        changes
    }

    /// Returns an immutable view, at the cost of one pointer copy per pipeline.
    pub fn create_snapshot(&self) -> GraphSnapshot {
        let pipelines = self.pipelines.iter().map(|(&id, pipeline)| (id, pipeline.get_nodes().clone())).collect();
        GraphSnapshot { pipelines, points: self.points.clone(), evaluation_nodes: self.evaluation_nodes.clone() }
    }

    /// Expands and scores the stale pipelines of `rung`. Appends their previous nodes to `replaced_nodes`.
    fn update_pipelines(
        &mut self,
        rung: usize,
        lookup: StageLookup,
        replaced_nodes: &mut Vec<Arc<[Arc<Node>]>>,
        changes: &mut GraphChanges,
    ) {
        let later_pipelines = self.stale_pipelines.split_off(&PipelineId { rung: rung + 1, index: 0 });
        let mut new_nodes = Vec::new();
        for (id, needs_expansion) in std::mem::replace(&mut self.stale_pipelines, later_pipelines) {
            let pipeline = self.pipelines.get_mut(&id).expect("a stale pipeline exists");
            if needs_expansion {
                let settings = self.job.resolve_pipeline(id.index, &self.points);
                let nodes = expand_pipeline(&self.job, &settings, &pipeline.name_prefix, &self.device_class, lookup);
                changes.operation_count += nodes.len();
                let old_nodes = pipeline.replace_nodes(nodes.clone(), lookup);
                remove_references(&mut self.references, id, &old_nodes);
                replaced_nodes.push(old_nodes);
                for node in nodes.iter() {
                    let pipeline_ids = self.references.entry(node.id).or_insert_with(|| {
                        new_nodes.push(node.clone());
                        BTreeSet::new()
                    });
                    pipeline_ids.insert(id);
                }
            }
            let needs_scores = |sweep: &&Sweep| rung + 1 < sweep.count_rungs() || rung == 0 && sweep.search.is_some();
            if let Some(sweep) = self.job.sweep.as_ref().filter(needs_scores) {
                let score = pipeline.compute_score(sweep.metric, lookup);
                self.rungs[rung].record_score(pipeline.trial, pipeline.repeat, score);
            }
        }
        for node in new_nodes {
            // The rule of `Graph::rename_common_stages`.
            let is_common = rung == 0 && self.references[&node.id].len() == self.rungs[0].count_pipelines();
            changes.added.extend(NewStage::from_node(&node, if is_common { &node.local_name } else { &node.name }));
        }
    }

    /// Starts the rung after `rung` once its trials are selected. If the selection changes, because a result has been
    /// invalidated, removes all later rungs and appends their nodes to `replaced_nodes`.
    fn update_promotions(
        &mut self,
        rung: usize,
        replaced_nodes: &mut Vec<Arc<[Arc<Node>]>>,
        changes: &mut GraphChanges,
    ) {
        let Some(sweep) = self.job.sweep.as_ref().filter(|sweep| rung + 1 < sweep.count_rungs()) else { return };
        let Some(promoted) = self.rungs[rung].update_selection(sweep.count_trials_at_rung(rung + 1)) else { return };
        changes.operation_count += promoted.len();
        if self.rungs.get(rung + 1).is_some_and(|next_rung| next_rung.iter_trials().eq(promoted.iter().copied())) {
            return;
        }
        self.rungs.truncate(rung + 1);
        self.remove_pipelines_from(PipelineId { rung: rung + 1, index: 0 }, replaced_nodes);
        if !promoted.is_empty() {
            self.start_rung(promoted);
        }
    }

    /// Removes the pipeline `first_id` and all later ones, and appends their nodes to `replaced_nodes`.
    fn remove_pipelines_from(&mut self, first_id: PipelineId, replaced_nodes: &mut Vec<Arc<[Arc<Node>]>>) {
        self.stale_pipelines.retain(|id, _| *id < first_id);
        for (id, pipeline) in self.pipelines.split_off(&first_id) {
            remove_references(&mut self.references, id, pipeline.get_nodes());
            replaced_nodes.push(pipeline.get_nodes().clone());
        }
    }

    /// Appends a rung of `trials`, whose pipelines the current or the next update expands.
    fn start_rung(&mut self, trials: Vec<usize>) {
        self.rungs.push(Rung::new(self.job.sweep.as_ref().map_or(1, Sweep::count_repeats)));
        self.add_trials(self.rungs.len() - 1, trials);
    }

    /// Adds `trials` to `rung`, and marks their pipelines as stale.
    fn add_trials(&mut self, rung: usize, trials: impl IntoIterator<Item = usize>) {
        for trial in trials {
            self.rungs[rung].add_trial(trial);
            for (repeat, (index, name_prefix)) in list_trial_pipelines(&self.job, trial, rung).into_iter().enumerate() {
                self.pipelines.insert(PipelineId { rung, index }, PipelineState::new(trial, repeat, name_prefix));
                self.stale_pipelines.insert(PipelineId { rung, index }, true);
            }
        }
    }
}

fn remove_references(references: &mut HashMap<NodeId, BTreeSet<PipelineId>>, id: PipelineId, nodes: &[Arc<Node>]) {
    for node in nodes {
        references.get_mut(&node.id).expect("a pipeline's nodes are indexed").remove(&id);
    }
}

impl NewStage {
    /// Returns `None` if `node` is blocked.
    fn from_node(node: &Node, name: &str) -> Option<Self> {
        Some(Self { key: node.key?, name: name.to_owned(), spec: node.spec.clone() })
    }
}

/// The nodes of an [`IncrementalGraph`] at one point in time. The default has no nodes.
#[derive(Default)]
pub struct GraphSnapshot {
    pipelines: Vec<(PipelineId, Arc<[Arc<Node>]>)>,
    points: Vec<Point>,
    evaluation_nodes: Arc<[Arc<Node>]>,
}

impl GraphSnapshot {
    /// Merges the pipelines of `job` into one graph, without computing any key.
    pub fn to_graph(&self, job: &Job) -> Graph {
        let mut graph = Graph { points: self.points.clone(), ..Graph::new(job) };
        for rung_pipelines in self.pipelines.chunk_by(|(left, _), (right, _)| left.rung == right.rung) {
            for (id, nodes) in rung_pipelines {
                graph.pipeline_nodes[id.index] = graph.add_nodes(nodes);
            }
            if rung_pipelines[0].0.rung == 0 {
                graph.rename_common_stages();
            }
        }
        graph.add_nodes(&self.evaluation_nodes);
        graph
    }
}
