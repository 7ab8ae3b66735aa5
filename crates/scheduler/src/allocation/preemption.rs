//! Selects busy workers to move to runs that can use them better or have a stronger claim to them.

use std::collections::BTreeSet;

use stemloop_core::attempt::RunId;
use stemloop_core::protocol::WorkerInfo;
use stemloop_core::stage::StageKey;

use super::table::AllocationTable;
use super::team_deficits::TeamShares;
use crate::run_table::RunTable;
use crate::stage_table::StageTable;
use crate::worker_group::WorkerGroup;
use crate::worker_id::WorkerId;
use crate::worker_registry::WorkerRegistry;

/// A worker that should leave its stage when its current round ends.
pub struct WorkerMove {
    /// The worker to release.
    pub worker: WorkerId,
    /// Its current stage.
    pub stage_key: StageKey,
    /// The run that needs it.
    pub recipient: RunId,
    /// Why it moves.
    pub reason: MoveReason,
}

/// Why a worker moves.
#[derive(Clone, Copy)]
pub enum MoveReason {
    /// It does not make its stage faster.
    Surplus,
    /// The recipient has a higher priority, or it or its team has less than its share.
    FairShare,
}

/// Returns the moves that bring the allocation closest to the fair shares.
pub fn plan_preemptions(
    workers: &WorkerRegistry,
    runs: &RunTable,
    stages: &StageTable,
    teams: &TeamShares,
) -> Vec<WorkerMove> {
    let table = AllocationTable::new(workers, runs, stages, teams);
    let count_useful_slots = |keys: Vec<StageKey>| keys.into_iter().map(|key| stages.count_useful_slots(key)).sum();
    let mut demand: Vec<usize> =
        table.list_candidate_stages(workers.count_workers()).into_iter().map(count_useful_slots).collect();
    let mut busy_workers = Vec::new();
    for (id, worker) in workers.iter_workers() {
        let Some(stage_key) = worker.get_stage_key() else { continue };
        let Some(recipient) = &worker.preempted_for else {
            let run_indices = table.list_run_indices(stage_key);
            busy_workers.push(BusyWorker { id, info: &worker.info, stage_key, run_indices });
            continue;
        };
        if let Some(run_index) = table.find_run_index(recipient) {
            demand[run_index] = demand[run_index].saturating_sub(1);
        }
    }
    let mut planner = Planner { stages, table, demand, moves: Vec::new(), moved_workers: BTreeSet::new() };
    planner.move_surplus_workers(&mut busy_workers);
    planner.enforce_fair_shares(&mut busy_workers);
    planner.moves
}

/// A worker that has a stage and is not yet moving.
struct BusyWorker<'a> {
    id: WorkerId,
    info: &'a WorkerInfo,
    stage_key: StageKey,
    /// The runs that need its stage.
    run_indices: Vec<usize>,
}

struct Planner<'a> {
    stages: &'a StageTable,
    table: AllocationTable<'a>,
    /// For each run, the number of additional workers that would make its stages faster.
    demand: Vec<usize>,
    moves: Vec<WorkerMove>,
    /// The workers of `moves`.
    moved_workers: BTreeSet<WorkerId>,
}

impl<'a> Planner<'a> {
    /// Moves each worker that does not make its stage faster to the run with the smallest allocation that it would
    /// make faster, which may be its own. Removes the moved workers from `busy_workers`.
    fn move_surplus_workers(&mut self, busy_workers: &mut Vec<BusyWorker<'a>>) {
        let keys: BTreeSet<StageKey> = busy_workers.iter().map(|worker| worker.stage_key).collect();
        let groups = keys.into_iter().filter_map(|key| self.stages.get_group(key));
        let surplus_workers: BTreeSet<WorkerId> = groups.flat_map(WorkerGroup::list_surplus_workers).collect();
        for worker in busy_workers.iter().filter(|worker| surplus_workers.contains(&worker.id)) {
            let recipient_index = self.select_recipient(|run_index| {
                let has_capacity =
                    self.table.is_below_worker_limit(run_index) || worker.run_indices.contains(&run_index);
                has_capacity && self.table.get_run(run_index).can_use_worker(worker.info)
            });
            if let Some(recipient_index) = recipient_index {
                self.add_move(worker, recipient_index, MoveReason::Surplus);
            }
        }
        busy_workers.retain(|worker| !self.moved_workers.contains(&worker.id));
    }

    /// Moves workers to the run with the smallest allocation, until no run with demand can preempt another.
    fn enforce_fair_shares(&mut self, busy_workers: &mut Vec<BusyWorker<'a>>) {
        while let Some(recipient_index) = self.select_recipient(|index| self.table.is_below_worker_limit(index)) {
            match self.select_victim(busy_workers, recipient_index) {
                Some(index) => self.add_move(&busy_workers.swap_remove(index), recipient_index, MoveReason::FairShare),
                None => self.demand[recipient_index] = 0,
            }
        }
    }

    /// Returns the index of the run with the smallest allocation among the eligible runs with demand.
    fn select_recipient(&self, is_eligible: impl Fn(usize) -> bool) -> Option<usize> {
        (0..self.demand.len())
            .filter(|&run_index| self.demand[run_index] > 0 && is_eligible(run_index))
            .min_by_key(|&run_index| self.table.get_allocation(run_index).get_sort_key())
    }

    /// Returns the index in `busy_workers` of the worker to preempt. It is from the run with the largest allocation,
    /// and from that run's largest group, which can continue without saving a checkpoint.
    fn select_victim(&self, busy_workers: &[BusyWorker<'a>], recipient_index: usize) -> Option<usize> {
        let recipient = self.table.get_run(recipient_index);
        let is_preemptible = |worker: &BusyWorker<'a>| {
            worker.run_indices.iter().all(|&run_index| self.table.can_preempt(recipient_index, run_index, worker.info))
                && recipient.can_use_worker(worker.info)
        };
        let get_sort_key = |worker: &BusyWorker| {
            let allocations = worker.run_indices.iter().map(|&run_index| self.table.get_allocation(run_index));
            let remaining_size = self
                .stages
                .get_group(worker.stage_key)
                .map(|group| group.iter_retained_workers().filter(|id| !self.moved_workers.contains(id)).count());
            (allocations.map(|allocation| allocation.get_sort_key()).min(), remaining_size)
        };
        (0..busy_workers.len())
            .filter(|&index| is_preemptible(&busy_workers[index]))
            .max_by_key(|&index| get_sort_key(&busy_workers[index]))
    }

    fn add_move(&mut self, worker: &BusyWorker<'a>, recipient_index: usize, reason: MoveReason) {
        self.demand[recipient_index] -= 1;
        self.table.remove_worker(worker.info, &worker.run_indices);
        self.table.add_worker(worker.info, &[recipient_index]);
        self.moved_workers.insert(worker.id);
        let recipient = self.table.get_run(recipient_index).id.clone();
        self.moves.push(WorkerMove { worker: worker.id, stage_key: worker.stage_key, recipient, reason });
    }
}
