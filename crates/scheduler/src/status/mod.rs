//! Answers queries about runs and workers, without modifying the scheduler's state.

mod snapshot;
mod waiting_reason;

use stemloop_core::attempt::AttemptId;
use stemloop_core::status::{RunState, RunSummary, WorkerState, WorkerStatus};

use crate::config::StorePaths;
use crate::run_table::{Run, RunPhase, RunTable};
use crate::stage_table::StageTable;
use crate::worker_id::WorkerId;
use crate::worker_registry::{Assignment, Worker, WorkerRegistry};
pub use snapshot::{ActiveRunSnapshot, RunSnapshot};

/// Identifies a version of a run's status: equal revisions imply equal statuses.
///
/// The converse does not hold. In particular, the revision changes with every heartbeat of the run's workers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunRevision {
    change_number: u64,
    /// The only part of the status that depends on other runs and on workers without a stage.
    waiting_reason: Option<String>,
}

/// Read access to the scheduler's parts.
#[derive(Clone, Copy)]
pub struct StateView<'a> {
    /// The connected workers.
    pub workers: &'a WorkerRegistry,
    /// The runs in memory.
    pub runs: &'a RunTable,
    /// The stages that they need.
    pub stages: &'a StageTable,
    /// Names the objects that a status refers to.
    pub store: &'a StorePaths,
}

impl StateView<'_> {
    /// Returns the revision of `run`, in time independent of its number of stages.
    pub fn get_run_revision(self, run: &Run) -> RunRevision {
        RunRevision { change_number: run.change_number, waiting_reason: self.get_waiting_reason(run) }
    }

    /// Returns the summary of `run`. For an active run, the time is independent of its number of stages.
    pub fn build_run_summary(self, run: &Run) -> RunSummary {
        match &run.phase {
            RunPhase::Active => {}
            RunPhase::Finalizing(status) => {
                return RunSummary {
                    state: RunState::Running,
                    reason: None,
                    ended_at: None,
                    valid_f1: None,
                    test_f1: None,
                    ..status.to_summary()
                };
            }
            RunPhase::PersistFailed(status) => return status.to_summary(),
        }
        let reason = self.get_waiting_reason(run);
        let provenance = &run.job.provenance;
        RunSummary {
            run_id: AttemptId::from_key(&run.id).run_id,
            attempt: provenance.attempt,
            state: if reason.is_some() { RunState::Waiting } else { RunState::Running },
            reason,
            tags: provenance.tags.clone(),
            submitter: provenance.submitter.clone(),
            priority: run.get_resources().priority,
            submitted_at: provenance.submitted_at,
            ended_at: None,
            done_stage_count: run.stage_index.get_done_count(),
            stage_count: run
                .graph
                .as_ref()
                .map_or(usize::from(run.job.prediction.is_some()), |graph| graph.count_nodes()),
            valid_f1: None,
            test_f1: None,
            device_seconds: run.stage_index.get_device_seconds(),
            version: None,
        }
    }

    /// Returns the status of `worker`, whose ID is `id`.
    pub fn build_worker_status(self, id: WorkerId, worker: &Worker) -> WorkerStatus {
        let state = match worker.assignment {
            Assignment::Idle | Assignment::HealthCheck { .. } => WorkerState::Idle,
            Assignment::Cooldown { .. } => WorkerState::Cooldown,
            Assignment::Stage(_) if worker.preempted_for.is_some() => WorkerState::Preempting,
            Assignment::Stage(_) => WorkerState::Working,
        };
        let stage_key = worker.get_stage_key();
        let group = stage_key.and_then(|key| self.stages.get_group(key));
        let runs = stage_key.into_iter().flat_map(|key| self.stages.iter_runs(key));
        WorkerStatus {
            name: worker.info.name.clone(),
            device_class: worker.info.device_class.name.clone(),
            pool: worker.info.pool.clone(),
            state,
            runs: runs.map(|key| AttemptId::from_key(key).run_id).collect(),
            stage: stage_key.and_then(|key| self.stages.get_stage_name(key)).map(str::to_owned),
            cells_per_second: group.and_then(|group| group.get_throughput(id)),
            sequence_fraction: group.and_then(|group| group.get_sequence_fraction(&worker.info.name)),
            step_seconds: group.and_then(|group| group.get_step_seconds(id)),
            device: worker.device_usage,
            joined_at: worker.connect_time.as_secs(),
        }
    }
}
