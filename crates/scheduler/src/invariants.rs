//! Checks the incrementally maintained state against the same state computed from scratch.

use std::collections::BTreeSet;

use stemloop_core::status::RunSummary;

use crate::graph::{Graph, build_evaluation_nodes};
use crate::prefix_table::PrefixTable;
use crate::run_table::{Run, StageIndex};
use crate::stage_table::PredictionStage;
use crate::status::StateView;

/// Summaries round each stage's device time to nanoseconds, and statuses do not.
const DEVICE_SECONDS_TOLERANCE: f64 = 1e-4;

/// Panics if any incrementally maintained value is wrong. No graph update may be pending.
pub fn assert_invariants(state: StateView) {
    for run in state.runs.iter_runs() {
        assert_graph_and_index(run, state);
        assert_summary(run, state);
    }
    state.stages.assert_invariants(state.runs.iter_runs().map(|run| run.stage_index.iter_keys().len()).sum());
    for (id, worker) in state.workers.iter_workers() {
        if let Some(key) = worker.get_stage_key() {
            let is_in_group = state.stages.has_worker(key, id);
            assert!(is_in_group, "worker {} is not in the group of its stage {key}", worker.info.name);
        }
    }
}

/// Panics unless `prefixes` has exactly the active stages with a prefix, and each waits only for one with workers.
pub fn assert_prefix_table(state: StateView, prefixes: &PrefixTable) {
    let keys: BTreeSet<_> = state.runs.iter_runs().flat_map(|run| run.stage_index.iter_keys()).collect();
    let groups = keys.into_iter().filter_map(|key| state.stages.get_group(key));
    let entries: Vec<_> =
        groups.filter_map(|group| Some((group.get_prefix_progress()?, group.is_waiting_for_prefix()))).collect();
    assert_eq!(prefixes.count_stages(), entries.len());
    for (waiting, _) in entries.iter().filter(|(_, is_waiting)| *is_waiting) {
        let has_producer = entries.iter().any(|(other, _)| other.is_running && other.prefix.key == waiting.prefix.key);
        assert!(has_producer && !waiting.is_running, "{waiting:?} must not wait");
    }
}

fn assert_graph_and_index(run: &Run, state: StateView) {
    let Some(device_class) = run.entry.device_class.as_ref().filter(|_| run.is_active()) else {
        return assert_eq!(run.stage_index, StageIndex::default(), "the stage index of run {}", run.id);
    };
    if run.job.prediction.is_some() {
        let key = PredictionStage::compute_key(&run.id);
        let mut expected_index = StageIndex::default();
        expected_index.insert(key, state.stages.get_prediction(key).expect("the prediction has a stage").to_summary());
        return assert_eq!(run.stage_index, expected_index, "the stage index of run {}", run.id);
    }
    let mut expected_graph = Graph::expand(&run.job, device_class, &|key| state.stages.get_outcome(key));
    if let Some(plan) = run.get_gate_plan() {
        expected_graph.add_nodes(&build_evaluation_nodes(plan, device_class));
    }
    assert_eq!(state.create_active_run_snapshot(run).build_graph(), expected_graph, "the graph of run {}", run.id);
    let mut expected_index = StageIndex::default();
    for key in expected_graph.iter_nodes().filter_map(|node| node.key) {
        let stage = state.stages.get_stage(key).expect("every unblocked node has a stage");
        assert!(stage.runs.contains(&run.id), "stage {key} has no reference to run {}", run.id);
        expected_index.insert(key, stage.to_summary(&run.entry.submission_id));
    }
    assert_eq!(run.stage_index, expected_index, "the stage index of run {}", run.id);
}

fn assert_summary(run: &Run, state: StateView) {
    let summary = state.build_run_summary(run);
    let expected = state.create_run_snapshot(run).to_status().to_summary();
    let difference = (summary.device_seconds - expected.device_seconds).abs();
    assert!(difference < DEVICE_SECONDS_TOLERANCE, "`device_seconds` of run {} is off by {difference}", run.id);
    assert_eq!(RunSummary { device_seconds: expected.device_seconds, ..summary }, expected);
}
