//! Selects a stage for each idle worker.

use std::collections::{BTreeMap, BinaryHeap};

use stemloop_core::stage::StageKey;

use super::table::AllocationTable;
use super::team_deficits::TeamShares;
use crate::run_table::RunTable;
use crate::stage_table::{Stage, StagePriority, StageTable};
use crate::worker_id::WorkerId;
use crate::worker_registry::{Assignment, WorkerRegistry};

/// Returns the stage of each idle worker that can have one, in the order in which to apply the assignments.
///
/// A worker returns to the stage whose state it has in memory. Any other worker goes to the run with the smallest
/// allocation among those that it would make faster, or else to a stage that it does not make slower. The runs
/// of teams that have less than their share come first.
pub fn plan_assignments(
    workers: &WorkerRegistry,
    runs: &RunTable,
    stages: &StageTable,
    teams: &TeamShares,
) -> Vec<(WorkerId, StageKey)> {
    let mut idle_workers: Vec<_> =
        workers.iter_workers().filter(|(_, worker)| worker.assignment == Assignment::Idle).collect();
    if idle_workers.is_empty() {
        return Vec::new();
    }
    idle_workers.sort_by_key(|(_, worker)| worker.loaded_stage_key.is_none());
    let mut table = AllocationTable::new(workers, runs, stages, teams);
    let mut priorities = PlannedPriorities { stages, planned_worker_counts: BTreeMap::new() };
    let build_heap = |keys: Vec<StageKey>| keys.into_iter().filter_map(|key| priorities.get_priority(key)).collect();
    let mut heaps: Vec<BinaryHeap<StagePriority>> =
        table.list_candidate_stages(idle_workers.len()).into_iter().map(build_heap).collect();
    let mut assignments = Vec::new();
    for (id, worker) in idle_workers {
        let accepts_worker = |&run_index: &usize| {
            table.is_below_worker_limit(run_index) && table.get_run(run_index).can_use_worker(&worker.info)
        };
        let loaded_stage_key = worker.loaded_stage_key.filter(|&key| {
            // A stage that waits for its prefix may be ahead of the other stage, which only this worker knows.
            let is_waiting = stages.get_stage(key).is_some_and(Stage::is_waiting_for_prefix);
            (is_waiting || priorities.get_priority(key).is_some())
                && table.list_run_indices(key).iter().any(accepts_worker)
        });
        let select_stage = || {
            let mut run_indices: Vec<usize> = (0..table.count_runs()).filter(accepts_worker).collect();
            run_indices.sort_by_key(|&run_index| {
                (!table.is_below_team_share(run_index, &worker.info), table.get_allocation(run_index).get_sort_key())
            });
            let mut candidates = run_indices
                .into_iter()
                .filter_map(|run_index| priorities.peek_highest(&mut heaps[run_index]))
                .peekable();
            let first_candidate = *candidates.peek()?;
            Some(candidates.find(|priority| priority.is_useful).unwrap_or(first_candidate).key)
        };
        if let Some(key) = loaded_stage_key.or_else(select_stage) {
            table.add_worker(&worker.info, &table.list_run_indices(key));
            *priorities.planned_worker_counts.entry(key).or_default() += 1;
            assignments.push((id, key));
        }
    }
    assignments
}

/// The priorities of stages after the assignments that have been planned so far.
struct PlannedPriorities<'a> {
    stages: &'a StageTable,
    planned_worker_counts: BTreeMap<StageKey, usize>,
}

impl PlannedPriorities<'_> {
    fn get_priority(&self, key: StageKey) -> Option<StagePriority> {
        self.stages.get_priority(key, self.planned_worker_counts.get(&key).copied().unwrap_or(0))
    }

    /// Returns the highest priority in `heap`. An assignment only lowers a priority, so stale entries can be updated
    /// when they reach the top.
    fn peek_highest(&self, heap: &mut BinaryHeap<StagePriority>) -> Option<StagePriority> {
        loop {
            let entry = *heap.peek()?;
            let priority = self.get_priority(entry.key);
            if priority == Some(entry) {
                return priority;
            }
            heap.pop();
            heap.extend(priority);
        }
    }
}
