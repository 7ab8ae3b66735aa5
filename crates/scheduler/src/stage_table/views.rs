//! Values derived from a stage: its priority for workers, its contribution to a run's totals, and its snapshot.

use std::sync::Arc;

use stemloop_core::results::StageResult;
use stemloop_core::stage::StageKey;
use stemloop_core::status::StageState;

use super::{Stage, StagePhase};
use crate::worker_group::StageProgress;

/// A stage's priority for another worker. Fields are compared in order, and the greatest value gets the worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StagePriority {
    /// Whether another worker would make its steps faster.
    pub is_useful: bool,
    /// Each stage gets one worker first, so that families run concurrently.
    is_empty: bool,
    remaining_cells_per_worker: u64,
    /// The stage's key, which breaks ties.
    pub key: StageKey,
}

impl StagePriority {
    /// Returns the priority of the only stage of a run, which another worker would make faster.
    pub(super) fn from_key(key: StageKey) -> Self {
        Self { is_useful: true, is_empty: true, remaining_cells_per_worker: 0, key }
    }
}

/// The contribution of a stage to the indices and totals of one run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StageSummary {
    /// Its state in the run's status.
    pub state: StageState,
    /// The time of its workers; 0 if it is cached for the run. An integer, so that totals are updated exactly.
    pub device_nanoseconds: u64,
    /// The number of workers that it could keep busy; 0 unless it is active and does not wait for its prefix.
    pub worker_demand: usize,
    /// Whether another stage is computing its next steps.
    pub is_waiting_for_prefix: bool,
    /// Its priority, if it is active and has no worker. That priority is constant until it gets one.
    pub queue_priority: Option<StagePriority>,
}

/// The state of a stage for a status. Large values are shared with the table.
pub enum StageSnapshot {
    /// Its result is being looked up.
    CacheLookup,
    /// It is queued, running or failed, according to `state`.
    Incomplete { state: StageState, progress: StageProgress, error: Option<String> },
    /// Its result is being stored.
    Persisting(Arc<StageResult>),
    /// Its result is in the store.
    Done(Arc<StageResult>),
}

impl Stage {
    /// Returns its priority after `planned_worker_count` more workers have joined, or `None` if it then accepts none.
    pub fn get_priority(&self, planned_worker_count: usize) -> Option<StagePriority> {
        let group = self.get_group()?;
        let size = group.get_size() + planned_worker_count;
        let is_waiting = size == 0 && group.is_waiting_for_prefix();
        (size < group.get_max_size() && !is_waiting).then(|| StagePriority {
            is_useful: size < group.get_useful_size(),
            is_empty: size == 0,
            remaining_cells_per_worker: (group.estimate_remaining_cells() / (size + 1) as f64) as u64,
            key: self.key,
        })
    }

    /// Returns whether it needs no worker yet, because another stage is computing its next steps.
    pub fn is_waiting_for_prefix(&self) -> bool {
        self.get_group().is_some_and(|group| group.is_waiting_for_prefix())
    }

    /// Returns its summary for the run with `submission_id`.
    pub fn to_summary(&self, submission_id: &str) -> StageSummary {
        let device_seconds = match &self.phase {
            StagePhase::CacheLookup => 0.0,
            StagePhase::Active(group) => group.get_device_seconds(),
            StagePhase::Done(result) if !result.was_computed_for(submission_id) => 0.0,
            StagePhase::Persisting(result) | StagePhase::Done(result) => result.history.device_seconds,
            StagePhase::Failed { progress, .. } => progress.history.device_seconds,
        };
        let state = self.get_state();
        let is_waiting_for_prefix = self.is_waiting_for_prefix();
        StageSummary {
            state,
            device_nanoseconds: (device_seconds * 1e9).round() as u64,
            worker_demand: self
                .get_group()
                .filter(|_| !is_waiting_for_prefix)
                .map_or(0, |group| group.get_useful_size()),
            is_waiting_for_prefix,
            queue_priority: if state == StageState::Queued { self.get_priority(0) } else { None },
        }
    }

    /// Returns its snapshot, in constant time.
    pub fn create_snapshot(&self) -> StageSnapshot {
        let state = self.get_state();
        match &self.phase {
            StagePhase::CacheLookup => StageSnapshot::CacheLookup,
            StagePhase::Active(group) => {
                let error = group.get_last_store_error().map(str::to_owned);
                StageSnapshot::Incomplete { state, progress: group.get_progress(), error }
            }
            StagePhase::Persisting(result) => StageSnapshot::Persisting(result.clone()),
            StagePhase::Done(result) => StageSnapshot::Done(result.clone()),
            StagePhase::Failed { reason, progress } => {
                let progress = StageProgress { loss: None, worker_count: 0, ..progress.clone() };
                StageSnapshot::Incomplete { state, progress, error: Some(reason.clone()) }
            }
        }
    }

    fn get_state(&self) -> StageState {
        match &self.phase {
            StagePhase::CacheLookup => StageState::Queued,
            StagePhase::Active(group) if group.get_size() == 0 => StageState::Queued,
            StagePhase::Active(_) | StagePhase::Persisting(_) => StageState::Running,
            StagePhase::Done(_) => StageState::Done,
            StagePhase::Failed { .. } => StageState::Failed,
        }
    }
}
