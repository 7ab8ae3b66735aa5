//! Estimates the time that a stage or a run still needs, from the device time of the steps so far.
//!
//! The estimates assume that the number of workers stays constant, and that no stage stops early.

use stemloop_core::job::Job;
use stemloop_core::stage::StageKind;
use stemloop_core::status::{StageState, StageStatus};
use stemloop_core::sweep::Sweep;

use crate::graph::{Graph, Node, SharedStepCounter};

/// Returns the wall-clock seconds until `stage` is done on `worker_count` workers; `None` until it has computed a step.
pub fn estimate_stage_seconds(stage: &StageStatus, worker_count: usize) -> Option<f64> {
    (worker_count > 0).then_some(extrapolate_device_seconds(stage)? / worker_count as f64)
}

/// Returns the wall-clock seconds until the run has trained on `worker_count` workers; `None` until it has computed a
/// step. `stages` has the status of each node of `graph`, in the same order.
pub fn estimate_run_seconds(job: &Job, graph: &Graph, stages: &[StageStatus], worker_count: usize) -> Option<f64> {
    if worker_count == 0 {
        return None;
    }
    let costs = MeasuredCosts::new(graph.iter_nodes().zip(stages))?;
    let mut device_seconds = job.sweep.as_ref().map_or(0.0, |sweep| estimate_unstarted_trials(sweep, graph, &costs));
    let has_rungs = job.sweep.as_ref().is_some_and(|sweep| sweep.halving.is_some());
    let mut shared_steps = SharedStepCounter::default();
    for (node, stage) in graph.iter_nodes().zip(stages) {
        // Finding a stage's prefix hashes its spec, and other stages of the run rarely share one without halving.
        let reusable_steps = if has_rungs { shared_steps.add_node(node) } else { 0 };
        if matches!(stage.state, StageState::Blocked | StageState::Queued | StageState::Running) {
            let remaining_steps = stage.planned_steps.saturating_sub(stage.steps.max(reusable_steps));
            let remaining_fraction = remaining_steps as f64 / stage.planned_steps.max(1) as f64;
            device_seconds += extrapolate_device_seconds(stage)
                .unwrap_or_else(|| remaining_fraction * costs.estimate_device_seconds(node));
        }
    }
    let stage_seconds = stages.iter().filter_map(|stage| stage.remaining_seconds);
    Some(stage_seconds.fold(device_seconds / worker_count as f64, f64::max))
}

/// Returns the number of steps that the stage's `device_seconds` cover.
fn count_computed_steps(stage: &StageStatus) -> u64 {
    stage.steps.saturating_sub(stage.reused_steps)
}

fn extrapolate_device_seconds(stage: &StageStatus) -> Option<f64> {
    let computed_steps = count_computed_steps(stage);
    let remaining_steps = stage.planned_steps.saturating_sub(stage.steps);
    (computed_steps > 0).then(|| stage.device_seconds * remaining_steps as f64 / computed_steps as f64)
}

/// Returns the device seconds of the trials and rungs that are not in `graph` yet. Each is assumed to cost as much as
/// the latest pipeline that is, scaled by the part of its budget that the rung below has not computed.
fn estimate_unstarted_trials(sweep: &Sweep, graph: &Graph, costs: &MeasuredCosts) -> f64 {
    let list_started_pipelines = |rung| {
        let indices = (0..sweep.count_trials()).map(|trial| sweep.get_pipeline_index(trial, rung, 0));
        indices.filter(|&index| graph.iter_pipeline_nodes(index).next().is_some()).collect::<Vec<_>>()
    };
    let started_pipelines: Vec<Vec<usize>> = (0..sweep.count_rungs()).map(list_started_pipelines).collect();
    let Some(current_rung) = started_pipelines.iter().rposition(|indices| !indices.is_empty()) else { return 0.0 };
    let is_finetune_budget = sweep.halving.as_ref().is_some_and(|halving| halving.key.starts_with("finetune."));
    let get_budget = |rung| sweep.get_budget(rung).unwrap_or(1) as f64;
    let estimate_rung = |rung: usize| {
        let get_cost_factor = |node: &Node| match (node.spec.kind == StageKind::Finetune, is_finetune_budget) {
            // A stage without a trial prefix is common to all trials, and is computed once.
            _ if rung == current_rung => f64::from(node.name != node.local_name),
            (true, true) | (false, false) => {
                let prefix_steps = node.spec.compute_prefix().map_or(0, |prefix| prefix.step_count);
                let shared_fraction = prefix_steps as f64 / node.spec.get_max_steps().max(1) as f64;
                (get_budget(rung) - shared_fraction * get_budget(rung - 1)) / get_budget(current_rung)
            }
            (true, false) => 1.0,
            (false, true) => 0.0,
        };
        let nodes = graph.iter_pipeline_nodes(started_pipelines[current_rung][0]);
        let pipeline_seconds: f64 = nodes.map(|node| get_cost_factor(node) * costs.estimate_device_seconds(node)).sum();
        let trial_count = sweep.count_trials_at_rung(rung).saturating_sub(started_pipelines[rung].len());
        (trial_count * sweep.count_repeats()) as f64 * pipeline_seconds
    };
    (current_rung..sweep.count_rungs()).map(estimate_rung).sum()
}

/// The device seconds and the pair-map cells of the steps so far, by stage kind.
struct MeasuredCosts(Vec<(StageKind, f64, f64)>);

impl MeasuredCosts {
    /// Returns `None` if no stage has computed a step.
    fn new<'a>(stages: impl Iterator<Item = (&'a Node, &'a StageStatus)>) -> Option<Self> {
        let mut totals: Vec<(StageKind, f64, f64)> = Vec::new();
        for (node, stage) in stages.filter(|(_, stage)| count_computed_steps(stage) > 0) {
            let cells = node.spec.count_total_cells() * count_computed_steps(stage) as f64 / stage.planned_steps as f64;
            let (_, total_seconds, total_cells) = match totals.iter().position(|(kind, ..)| *kind == stage.kind) {
                Some(index) => &mut totals[index],
                None => totals.push_mut((stage.kind, 0.0, 0.0)),
            };
            *total_seconds += stage.device_seconds;
            *total_cells += cells;
        }
        (!totals.is_empty()).then_some(Self(totals))
    }

    /// Estimates all steps of `node`, at the speed of its kind, or else at that of the kind that started last.
    fn estimate_device_seconds(&self, node: &Node) -> f64 {
        if node.spec.get_max_steps() == 0 {
            return 0.0;
        }
        let same_kind = self.0.iter().find(|(kind, ..)| *kind == node.spec.kind);
        let (_, seconds, cells) = same_kind.unwrap_or(&self.0[self.0.len() - 1]);
        node.spec.count_total_cells() * seconds / cells.max(1.0)
    }
}
