//! The attempts that are active or whose final status is not in the store.

mod run;
mod stage_index;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stemloop_core::attempt::RunId;
use stemloop_core::device_class::DeviceClass;
use stemloop_core::job::Job;
use stemloop_core::protocol::WorkerInfo;
use stemloop_core::stage::StageKey;
use stemloop_core::status::{RunState, RunStatus};

use crate::event::QueueEntry;
use crate::graph::{GraphChanges, IncrementalGraph, StageLookup};
use crate::policy::gates::GatePlan;
use crate::stage_table::{Stage, StageSummary};
pub use run::{GateState, Run, RunPhase};
pub use stage_index::StageIndex;

/// The runs by attempt key. Iteration is in the order of those keys.
#[derive(Default)]
pub struct RunTable {
    runs: BTreeMap<RunId, Run>,
    /// The runs whose graph must be updated, and which may then be complete.
    pending_updates: BTreeSet<RunId>,
    last_change_number: u64,
    graph_operation_count: u64,
}

impl RunTable {
    /// Returns the run `id`.
    pub fn get_run(&self, id: &RunId) -> Option<&Run> {
        self.runs.get(id)
    }

    /// Returns all runs.
    pub fn iter_runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.values()
    }

    /// Returns the runs that have not completed.
    pub fn iter_active_runs(&self) -> impl Iterator<Item = &Run> {
        self.iter_runs().filter(|run| run.is_active())
    }

    /// Adds the attempt `id`, and returns `true`, unless it is already active or being finalized.
    pub fn submit_run(&mut self, id: &RunId, job: Arc<Job>, entry: QueueEntry) -> bool {
        if self.runs.get(id).is_some_and(|run| !matches!(run.phase, RunPhase::PersistFailed(_))) {
            return false;
        }
        self.last_change_number += 1;
        let run = Run {
            id: id.clone(),
            needs_libtorch: job.has_exported_network(),
            job,
            entry,
            phase: RunPhase::Active,
            graph: None,
            stage_index: StageIndex::default(),
            gates: GateState::Unplanned,
            has_credited_savings: false,
            change_number: self.last_change_number,
        };
        self.runs.insert(id.clone(), run);
        self.pending_updates.insert(id.clone());
        true
    }

    /// Pins each active run without a device class to that of the first eligible worker of `workers`, preferring
    /// GPUs. Returns the runs that it has pinned.
    pub fn pin_device_classes<'a>(
        &mut self,
        workers: impl Iterator<Item = &'a WorkerInfo> + Clone,
    ) -> Vec<(RunId, DeviceClass)> {
        let select_device_class = |run: &Run| {
            let eligible_workers = workers
                .clone()
                .filter(|worker| run.accepts_pool_of(worker) && run.accepts_device_class(&worker.device_class));
            let worker = eligible_workers.min_by_key(|worker| !worker.device_class.is_gpu)?;
            Some((run.id.clone(), worker.device_class.clone()))
        };
        let unpinned_runs = self.iter_active_runs().filter(|run| run.entry.device_class.is_none());
        let pins: Vec<_> = unpinned_runs.filter_map(select_device_class).collect();
        for (id, device_class) in &pins {
            self.modify_run(id).entry.device_class = Some(device_class.clone());
            self.pending_updates.insert(id.clone());
        }
        pins
    }

    /// Updates the stage index of each run that needs `stage`. Call it after the stage has been modified.
    pub fn index_stage(&mut self, stage: &Stage) {
        for id in &stage.runs {
            let run = self.modify_run(id);
            run.stage_index.insert(stage.key, stage.to_summary(&run.entry.submission_id));
        }
    }

    /// Sets the `summary` of the stage `key` in the stage index of the run `id`.
    pub fn index_summary(&mut self, id: &RunId, key: StageKey, summary: StageSummary) {
        self.modify_run(id).stage_index.insert(key, summary);
    }

    /// Schedules a graph update for each run that needs `stage`, whose outcome has changed.
    pub fn invalidate_stage(&mut self, stage: &Stage) {
        for id in &stage.runs {
            let graph = self.modify_run(id).graph.as_mut().expect("a run with stages has a graph");
            graph.invalidate_stage(stage.key, &stage.spec);
            self.pending_updates.insert(id.clone());
        }
    }

    /// Performs one scheduled graph update, and returns its run and its changes; `None` if none is scheduled. The
    /// caller must apply the changes to the stage table, and pass each added stage to [`Self::index_stage`].
    pub fn update_next_graph(&mut self, lookup: StageLookup) -> Option<(RunId, GraphChanges)> {
        while let Some(id) = self.pending_updates.pop_first() {
            let active_run = self.runs.get(&id).filter(|run| run.is_active() && run.job.prediction.is_none());
            let Some(device_class) = active_run.and_then(|run| run.entry.device_class.clone()) else { continue };
            let run = self.modify_run(&id);
            let graph = run.graph.get_or_insert_with(|| IncrementalGraph::new(run.job.clone(), device_class));
            let changes = graph.update(lookup);
            for &key in &changes.removed {
                run.stage_index.remove(key);
            }
            self.graph_operation_count += changes.operation_count as u64;
            return Some((id, changes));
        }
        None
    }

    /// Records that `Command::PlanGates` is outstanding for the run `id`.
    pub fn start_gate_planning(&mut self, id: &RunId) {
        self.modify_run(id).gates = GateState::Planning;
    }

    /// Returns whether the run `id` is waiting for its gate plan.
    pub fn is_planning_gates(&self, id: &RunId) -> bool {
        self.runs.get(id).is_some_and(|run| run.is_active() && matches!(run.gates, GateState::Planning))
    }

    /// Sets the plan of a run for which [`Self::is_planning_gates`] holds. The caller must apply the returned changes.
    pub fn set_gate_plan(&mut self, id: &RunId, plan: Arc<GatePlan>) -> GraphChanges {
        self.pending_updates.insert(id.clone());
        let run = self.modify_run(id);
        let changes = run.graph.as_mut().expect("a trained run has a graph").add_evaluations(&plan);
        run.needs_libtorch |=
            plan.list_evaluations().any(|evaluation| evaluation.model.architecture.network.is_exported());
        run.gates = GateState::Planned(plan);
        changes
    }

    /// Ends the active run `id` with `status`. The caller must apply the returned changes, which remove its stages.
    pub fn start_finalization(&mut self, id: &RunId, status: RunStatus) -> GraphChanges {
        let run = self.modify_run(id);
        run.phase = RunPhase::Finalizing(Arc::new(status));
        run.graph = None;
        run.has_credited_savings = true;
        run.gates = GateState::Unplanned;
        GraphChanges { removed: std::mem::take(&mut run.stage_index).iter_keys().collect(), ..GraphChanges::default() }
    }

    /// Makes the run `id` active again if it is being finalized, and returns whether it was. Its graph is rebuilt from
    /// the stored results, and its gates are planned again.
    pub fn abort_finalization(&mut self, id: &RunId) -> bool {
        let is_finalizing = self.runs.get(id).is_some_and(|run| matches!(run.phase, RunPhase::Finalizing(_)));
        if is_finalizing {
            self.modify_run(id).phase = RunPhase::Active;
            self.pending_updates.insert(id.clone());
        }
        is_finalizing
    }

    /// Removes the run `id`, or keeps it as failed if there is a `failure_reason` why its status was not stored.
    /// Returns its final state; `None` if it was not being finalized.
    pub fn complete_finalization(&mut self, id: &RunId, failure_reason: Option<String>) -> Option<RunState> {
        let RunPhase::Finalizing(status) = &self.runs.get(id)?.phase else { return None };
        if failure_reason.is_none() {
            let state = status.state;
            self.runs.remove(id);
            return Some(state);
        }
        let status = RunStatus { state: RunState::Failed, reason: failure_reason, model: None, ..(**status).clone() };
        self.modify_run(id).phase = RunPhase::PersistFailed(Arc::new(status));
        Some(RunState::Failed)
    }

    /// Returns each run that has an active stage and has exceeded `resources.max_device_hours`, with that limit.
    pub fn list_runs_over_budget(&self) -> Vec<(RunId, f64)> {
        let check_budget = |run: &Run| {
            let max_hours = run.get_resources().max_device_hours?;
            let is_over_budget = run.stage_index.get_device_seconds() > max_hours * 3600.0;
            (is_over_budget && run.stage_index.get_worker_demand() > 0).then(|| (run.id.clone(), max_hours))
        };
        self.iter_active_runs().filter_map(check_budget).collect()
    }

    /// Returns the number of workers that the active runs could keep busy, by requested pool. A run without an active
    /// stage counts as one, because it needs a worker to be pinned and expanded.
    pub fn get_worker_demand(&self) -> BTreeMap<Option<String>, usize> {
        let mut demand_by_pool = BTreeMap::new();
        for run in self.iter_active_runs() {
            let resources = run.get_resources();
            let demand = run.stage_index.get_worker_demand().max(1).min(resources.max_workers.unwrap_or(usize::MAX));
            *demand_by_pool.entry(resources.pool.clone()).or_default() += demand;
        }
        demand_by_pool
    }

    /// Returns the sum of [`GraphChanges::operation_count`] over all graph updates.
    pub fn get_graph_operation_count(&self) -> u64 {
        self.graph_operation_count
    }

    /// Returns the existing run `id` for modification, and renews its change number.
    fn modify_run(&mut self, id: &RunId) -> &mut Run {
        let run = self.runs.get_mut(id).expect("the run is in the table");
        self.last_change_number += 1;
        run.change_number = self.last_change_number;
        run
    }
}
