//! The number of workers of each run, submitter and team, as a planner changes them.

use std::collections::{BTreeMap, BTreeSet};

use stemloop_core::attempt::RunId;
use stemloop_core::protocol::WorkerInfo;
use stemloop_core::stage::StageKey;

use super::team_deficits::{TeamDeficits, TeamShares};
use crate::policy::fair_share::RunAllocation;
use crate::run_table::{Run, RunTable};
use crate::stage_table::StageTable;
use crate::worker_registry::WorkerRegistry;

/// Identifies runs by index, in the order of their IDs. A worker of a shared stage counts for each of its runs, and a
/// preempted worker counts for the run that it is moving to.
pub struct AllocationTable<'a> {
    workers: &'a WorkerRegistry,
    stages: &'a StageTable,
    rows: Vec<Row<'a>>,
    /// For each combination of priority and submitter.
    submitter_worker_counts: Vec<usize>,
    team_deficits: TeamDeficits<'a>,
}

struct Row<'a> {
    run: &'a Run,
    submitter_index: usize,
    worker_count: usize,
}

impl<'a> AllocationTable<'a> {
    /// Counts the current assignments of `workers`.
    pub fn new(workers: &'a WorkerRegistry, runs: &'a RunTable, stages: &'a StageTable, teams: &'a TeamShares) -> Self {
        let mut rows = Vec::new();
        let mut submitter_indices = BTreeMap::new();
        for run in runs.iter_active_runs() {
            let next_index = submitter_indices.len();
            let submitter = (run.get_resources().priority, &run.job.provenance.submitter);
            let submitter_index = *submitter_indices.entry(submitter).or_insert(next_index);
            rows.push(Row { run, submitter_index, worker_count: 0 });
        }
        let submitter_worker_counts = vec![0; submitter_indices.len()];
        let mut table =
            Self { workers, stages, rows, submitter_worker_counts, team_deficits: TeamDeficits::new(teams, workers) };
        for (_, worker) in workers.iter_workers() {
            let Some(key) = worker.get_stage_key() else { continue };
            match &worker.preempted_for {
                Some(run) => table.add_worker(&worker.info, table.find_run_index(run).as_slice()),
                None => table.add_worker(&worker.info, &table.list_run_indices(key)),
            }
        }
        table
    }

    /// Returns the number of active runs.
    pub fn count_runs(&self) -> usize {
        self.rows.len()
    }

    /// Returns the run with index `run_index`.
    pub fn get_run(&self, run_index: usize) -> &'a Run {
        self.rows[run_index].run
    }

    /// Returns the index of the run `id`, if it is active.
    pub fn find_run_index(&self, id: &RunId) -> Option<usize> {
        self.rows.binary_search_by(|row| row.run.id.cmp(id)).ok()
    }

    /// Returns the indices of the runs that need the stage `key`.
    pub fn list_run_indices(&self, key: StageKey) -> Vec<usize> {
        self.stages.iter_runs(key).filter_map(|id| self.find_run_index(id)).collect()
    }

    /// Returns, for each run, the only stages that the next `assignment_count` assignments can select: those that
    /// have workers, and the head of its queue.
    pub fn list_candidate_stages(&self, assignment_count: usize) -> Vec<Vec<StageKey>> {
        let list_queue_head = |row: &Row| row.run.stage_index.iter_queued_keys().take(assignment_count).collect();
        let mut candidates: Vec<Vec<StageKey>> = self.rows.iter().map(list_queue_head).collect();
        for key in self.workers.list_assigned_stages() {
            for run_index in self.list_run_indices(key) {
                candidates[run_index].push(key);
            }
        }
        candidates
    }

    /// Returns the allocation of the run with index `run_index`.
    pub fn get_allocation(&self, run_index: usize) -> RunAllocation {
        let Row { run, submitter_index, worker_count } = self.rows[run_index];
        RunAllocation {
            priority: run.get_resources().priority,
            submitter_index,
            submitter_worker_count: self.submitter_worker_counts[submitter_index],
            worker_count,
            queue_position: run.entry.queue_position,
        }
    }

    /// Returns whether the run with index `run_index` has fewer workers than `resources.max_workers`.
    pub fn is_below_worker_limit(&self, run_index: usize) -> bool {
        let row = &self.rows[run_index];
        row.run.get_resources().max_workers.is_none_or(|max_workers| row.worker_count < max_workers)
    }

    /// Returns whether the team of the run with index `run_index` has less than its share of the pool of `worker`.
    pub fn is_below_team_share(&self, run_index: usize, worker: &'a WorkerInfo) -> bool {
        self.get_team_deficit(run_index, worker).is_some_and(|deficit| deficit > 0)
    }

    /// Returns whether `worker` should move from the run with `victim_index` to the run with `recipient_index`. A team
    /// never loses its share to another team, and gets it regardless of priorities.
    pub fn can_preempt(&self, recipient_index: usize, victim_index: usize, worker: &'a WorkerInfo) -> bool {
        let has_precedence = self.get_allocation(recipient_index).can_preempt(&self.get_allocation(victim_index));
        if self.get_run(recipient_index).get_team() == self.get_run(victim_index).get_team() {
            return has_precedence;
        }
        let is_borrowed = self.get_team_deficit(victim_index, worker).is_none_or(|deficit| deficit < 0);
        is_borrowed && (has_precedence || self.is_below_team_share(recipient_index, worker))
    }

    /// Counts `worker`, which all of `run_indices` share.
    pub fn add_worker(&mut self, worker: &'a WorkerInfo, run_indices: &[usize]) {
        self.adjust_worker_counts(worker, run_indices, 1);
    }

    /// The inverse of [`Self::add_worker`].
    pub fn remove_worker(&mut self, worker: &'a WorkerInfo, run_indices: &[usize]) {
        self.adjust_worker_counts(worker, run_indices, -1);
    }

    fn get_team_deficit(&self, run_index: usize, worker: &'a WorkerInfo) -> Option<isize> {
        self.team_deficits.get_deficit(self.get_run(run_index).get_team(), worker)
    }

    fn adjust_worker_counts(&mut self, worker: &'a WorkerInfo, run_indices: &[usize], delta: isize) {
        let teams: BTreeSet<&str> = run_indices.iter().filter_map(|&index| self.get_run(index).get_team()).collect();
        for team in teams {
            self.team_deficits.adjust_worker_count(team, worker, delta);
        }
        let mut submitter_indices = BTreeSet::new();
        for &run_index in run_indices {
            let row = &mut self.rows[run_index];
            row.worker_count = row.worker_count.saturating_add_signed(delta);
            submitter_indices.insert(row.submitter_index);
        }
        for submitter_index in submitter_indices {
            let worker_count = &mut self.submitter_worker_counts[submitter_index];
            *worker_count = worker_count.saturating_add_signed(delta);
        }
    }
}
