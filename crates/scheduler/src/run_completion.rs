//! Determines the final status and the artifacts of a run.

use stemloop_core::lineage::Lineage;
use stemloop_core::model_set::ModelSet;
use stemloop_core::registry_target::RegistryTarget;
use stemloop_core::stage::NUMERICS;
use stemloop_core::status::{GateStatus, RunState, RunStatus, StageState, StageStatus};
use stemloop_core::sweep::format_trial_name;

use crate::command::{PromotionRequest, RunArtifacts, RunCompletion};
use crate::config::StorePaths;
use crate::graph::{Graph, StageLookup, evaluate_gates};
use crate::run_table::{GateState, Run};
use crate::status::{ActiveRunSnapshot, StateView};

/// What follows when every stage of a run is done or has failed.
pub enum CompletionStep {
    /// Training has succeeded, and the gates of `model_set` must be planned.
    PlanGates { pipeline_index: usize, model_set: ModelSet },
    /// The gate plan is outstanding.
    WaitForGatePlan,
    /// The run has ended.
    Finalize(Box<RunCompletion>),
}

/// Returns the next step of `run`, whose stages are all done or failed.
pub fn decide_completion(run: &Run, state: StateView) -> CompletionStep {
    let job = &run.job;
    let snapshot = state.create_active_run_snapshot(run);
    let lookup: StageLookup = &|key| snapshot.get_outcome(key);
    let graph = snapshot.build_graph();
    let mut status = snapshot.build_status(&graph);
    let failed_stage = status.stages.iter().find(|stage| stage.state == StageState::Failed);
    let failure = failed_stage.map(|stage| format!("{}: {}", stage.name, stage.error.as_deref().unwrap_or_default()));
    let pipeline_index = graph.select_pipeline(job, lookup);
    let has_alias = job.options.target.as_ref().and_then(RegistryTarget::get_alias).is_some();
    let has_gates = has_alias || !job.options.gates.is_empty();
    let (final_state, reason) = match (failure, pipeline_index, &run.gates) {
        (Some(failure), ..) => (RunState::Failed, Some(failure)),
        (None, None, _) => (RunState::Failed, Some("no trial has a validation score".into())),
        (None, Some(pipeline_index), GateState::Unplanned) => {
            let model_set = graph.build_model_set(job, pipeline_index, lookup);
            // Planning also trains the family classifier.
            if has_gates || model_set.supports_classifier() && job.rerun.is_none() {
                let pipeline_index = job.get_template_pipeline_index(pipeline_index, graph.get_points());
                return CompletionStep::PlanGates { pipeline_index, model_set };
            }
            (RunState::Done, None)
        }
        (None, Some(_), GateState::Planning) => return CompletionStep::WaitForGatePlan,
        (None, Some(_), GateState::Planned(plan)) => {
            let device_class = run.entry.device_class.as_ref().expect("a run with stages has a device class");
            status.gates = evaluate_gates(plan, device_class, lookup);
            match describe_failed_gates(&status.gates) {
                Some(reason) => (RunState::GateFailed, Some(reason)),
                None => (RunState::Done, None),
            }
        }
    };
    status.state = final_state;
    status.reason = reason;
    let artifacts =
        pipeline_index.and_then(|index| build_artifacts(run, &snapshot, &graph, index, &status, state.store));
    status.model = artifacts.as_ref().map(|artifacts| state.store.format_reference(&artifacts.model_set_path));
    CompletionStep::Finalize(Box::new(RunCompletion { job: job.clone(), status, artifacts }))
}

/// Returns the completion of `run` when it is stopped early with `final_state`. Its running stages leave
/// checkpoints, from which another attempt resumes.
pub fn build_stopped_completion(run: &Run, state: StateView, final_state: RunState, reason: String) -> RunCompletion {
    let snapshot = state.create_active_run_snapshot(run);
    let status =
        RunStatus { state: final_state, reason: Some(reason), ..snapshot.build_status(&snapshot.build_graph()) };
    RunCompletion { job: run.job.clone(), status, artifacts: None }
}

/// Gives the first failed gate with its measurements, and counts the others. Returns `None` if all `gates` passed.
fn describe_failed_gates(gates: &[GateStatus]) -> Option<String> {
    let mut failed_gates = gates.iter().filter(|gate| !gate.passed);
    let GateStatus { gate, detail, .. } = failed_gates.next()?;
    Some(match failed_gates.count() {
        0 => format!("gate {gate} failed: {detail}"),
        other_count => format!("gate {gate} failed: {detail}; {other_count} more failed"),
    })
}

/// Returns `None` if the pipeline has no model, or if the run is a rerun.
fn build_artifacts(
    run: &Run,
    snapshot: &ActiveRunSnapshot,
    graph: &Graph,
    pipeline_index: usize,
    status: &RunStatus,
    store: &StorePaths,
) -> Option<RunArtifacts> {
    let job = &run.job;
    let lookup: StageLookup = &|key| snapshot.get_outcome(key);
    let classifier = run.get_gate_plan().and_then(|plan| plan.classifier);
    let model_set = ModelSet { classifier, ..graph.build_model_set(job, pipeline_index, lookup) };
    if model_set.entries.is_empty() || job.rerun.is_some() {
        return None;
    }
    // The name includes the content's digest, so that a reference always resolves to the same weights.
    let model_set_name = format!("{}-{}", job.name, model_set.compute_digest().to_short_hex());
    let model_set_path = (store.get_model_set_path)(&model_set_name);
    let nodes = graph.iter_pipeline_nodes(pipeline_index);
    let is_pipeline_done = nodes.clone().all(|node| node.get_result(lookup).is_some());
    let stages = nodes.map(|node| StageStatus {
        name: node.local_name.clone(),
        loss_curve: Vec::new(),
        ..snapshot.build_stage_status(node)
    });
    let trial = job.sweep.as_ref().map(|sweep| pipeline_index / sweep.count_trial_pipelines());
    let pipeline = job.resolve_pipeline(pipeline_index, graph.get_points());
    let is_exported = pipeline.experiment.network.is_exported();
    let device_class = run.entry.device_class.as_ref().map_or("", |device_class| device_class.get_name(is_exported));
    let lineage = is_pipeline_done.then(|| Lineage {
        model_set_path: model_set_path.clone(),
        run_id: status.run_id.clone(),
        trial: trial.map(format_trial_name),
        code_version: status.code_version.clone(),
        numerics: NUMERICS,
        device_class: device_class.to_owned(),
        provenance: job.provenance.clone(),
        pipeline: pipeline.into_owned(),
        stages: stages.collect(),
    });
    let has_succeeded = status.state == RunState::Done;
    let promotion = job.options.target.clone().filter(|_| has_succeeded).map(|target| PromotionRequest {
        target,
        expected_version: run.get_gate_plan().map(|plan| plan.alias_version),
        expected_policy: run.get_gate_plan().map(|plan| plan.policy.clone()),
    });
    Some(RunArtifacts { model_set, model_set_path, takes_experiment_name: has_succeeded, lineage, promotion })
}
