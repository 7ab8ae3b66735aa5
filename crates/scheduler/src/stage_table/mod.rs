//! The stages that active runs need. Runs that need the same stage share one entry, and therefore one worker group.

mod predictions;
mod views;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use stemloop_core::Digest;
use stemloop_core::attempt::RunId;
use stemloop_core::results::StageResult;
use stemloop_core::stage::{StageKey, StageSpec};

use crate::graph::{NewStage, StageOutcome};
use crate::worker_group::{StageProgress, WorkerGroup};
pub use predictions::PredictionStage;
pub use views::{StagePriority, StageSnapshot, StageSummary};

/// The stages by key. A stage is present exactly while at least one run needs it.
#[derive(Default)]
pub struct StageTable {
    stages: HashMap<StageKey, Stage>,
    predictions: HashMap<StageKey, PredictionStage>,
    /// The number of stages for which [`Stage::blocks_assignment`] holds.
    blocking_stage_count: usize,
    /// Atomic only so that reads can be counted through a shared reference.
    access_count: AtomicU64,
}

/// An entry of the table. Only the table modifies it.
pub struct Stage {
    /// The key of `spec`.
    pub key: StageKey,
    /// Its name in the first run that needed it, for logs.
    pub name: String,
    /// What it computes.
    pub spec: Arc<StageSpec>,
    /// The runs that need it.
    pub runs: BTreeSet<RunId>,
    /// Where it is in its lifecycle.
    pub phase: StagePhase,
}

/// The lifecycle of a stage.
pub enum StagePhase {
    /// `Command::LoadStageResult` is outstanding.
    CacheLookup,
    /// It has no stored result. Its group may be empty.
    Active(Box<WorkerGroup>),
    /// `Command::SaveStageResult` is outstanding.
    Persisting(Arc<StageResult>),
    /// Its result is in the store.
    Done(Arc<StageResult>),
    /// It has failed after `progress`.
    Failed { reason: String, progress: StageProgress },
}

impl StagePhase {
    /// Returns whether the stage is done or has failed.
    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Done(_) | Self::Failed { .. })
    }
}

impl Stage {
    /// Returns its group, while it is active.
    pub fn get_group(&self) -> Option<&WorkerGroup> {
        if let StagePhase::Active(group) = &self.phase { Some(group) } else { None }
    }

    /// Returns whether an outstanding store request may be about to activate a stage.
    fn blocks_assignment(&self) -> bool {
        match self.phase {
            StagePhase::CacheLookup => true,
            StagePhase::Persisting(_) => self.spec.kind.has_dependents(),
            _ => false,
        }
    }
}

impl StageTable {
    /// Returns the stage `key`, if a run needs it.
    pub fn get_stage(&self, key: StageKey) -> Option<&Stage> {
        self.access_count.fetch_add(1, Ordering::Relaxed);
        self.stages.get(&key)
    }

    /// Returns the group of the stage `key`, while that stage is active.
    pub fn get_group(&self, key: StageKey) -> Option<&WorkerGroup> {
        self.get_stage(key)?.get_group()
    }

    /// Like [`Self::get_group`], for modification.
    pub fn get_group_mut(&mut self, key: StageKey) -> Option<&mut WorkerGroup> {
        *self.access_count.get_mut() += 1;
        if let StagePhase::Active(group) = &mut self.stages.get_mut(&key)?.phase { Some(group) } else { None }
    }

    /// Returns the runs that need the stage `key`.
    pub fn iter_runs(&self, key: StageKey) -> impl Iterator<Item = &RunId> {
        let prediction_run = self.get_prediction(key).map(|stage| &stage.run);
        self.get_stage(key).into_iter().flat_map(|stage| &stage.runs).chain(prediction_run)
    }

    /// Returns the outcome of the stage `key`, which is pending if the stage is unknown.
    pub fn get_outcome(&self, key: StageKey) -> StageOutcome {
        match self.get_stage(key).map(|stage| &stage.phase) {
            Some(StagePhase::Done(result)) => StageOutcome::Done(result.clone()),
            Some(StagePhase::Failed { .. }) => StageOutcome::Failed,
            _ => StageOutcome::Pending,
        }
    }

    /// Returns whether idle workers must wait for store requests. Otherwise another run could take them just before a
    /// stage becomes active, or a worker could lose the state of a stage that is still being looked up.
    pub fn is_assignment_blocked(&self) -> bool {
        self.blocking_stage_count > 0
    }

    /// Returns a completed stage that has produced the initial weights `weights`. It scans the whole table.
    pub fn find_weights_producer(&self, weights: Digest) -> Option<StageKey> {
        self.access_count.fetch_add(self.stages.len() as u64, Ordering::Relaxed);
        let is_producer = |stage: &&Stage| {
            stage.spec.kind.provides_initial_weights()
                && matches!(&stage.phase, StagePhase::Done(result) if result.model.weights == weights)
        };
        self.stages.values().filter(is_producer).map(|stage| stage.key).min()
    }

    /// Records that `run` needs `new_stage`. Returns whether the stage was absent, in which case it starts in
    /// [`StagePhase::CacheLookup`].
    pub fn add_reference(&mut self, run: &RunId, new_stage: NewStage) -> bool {
        *self.access_count.get_mut() += 1;
        let NewStage { key, name, spec } = new_stage;
        let create_stage = || Stage { key, name, spec, runs: BTreeSet::new(), phase: StagePhase::CacheLookup };
        let stage = self.stages.entry(key).or_insert_with(create_stage);
        let is_new = stage.runs.is_empty();
        stage.runs.insert(run.clone());
        self.blocking_stage_count += usize::from(is_new);
        is_new
    }

    /// Records that `run` no longer needs the stage `key`. If no other run does, removes it and returns its phase.
    pub fn remove_reference(&mut self, run: &RunId, key: StageKey) -> Option<StagePhase> {
        *self.access_count.get_mut() += 1;
        let stage = self.stages.get_mut(&key)?;
        stage.runs.remove(run);
        if !stage.runs.is_empty() {
            return None;
        }
        self.blocking_stage_count -= usize::from(stage.blocks_assignment());
        self.stages.remove(&key).map(|stage| stage.phase)
    }

    /// Sets the phase of the stage `key`, and returns its previous phase; `None` if the stage is unknown.
    pub fn replace_phase(&mut self, key: StageKey, phase: StagePhase) -> Option<StagePhase> {
        *self.access_count.get_mut() += 1;
        let stage = self.stages.get_mut(&key)?;
        self.blocking_stage_count -= usize::from(stage.blocks_assignment());
        let old_phase = std::mem::replace(&mut stage.phase, phase);
        self.blocking_stage_count += usize::from(stage.blocks_assignment());
        Some(old_phase)
    }

    /// Returns the number of reads and writes of entries so far.
    pub fn get_access_count(&self) -> u64 {
        self.access_count.load(Ordering::Relaxed)
    }

    /// Panics unless the table has `reference_count` pairs of stage and run, and a correct `blocking_stage_count`.
    pub fn assert_invariants(&self, reference_count: usize) {
        assert_eq!(
            self.stages.values().map(|stage| stage.runs.len()).sum::<usize>() + self.predictions.len(),
            reference_count
        );
        assert_eq!(self.stages.values().filter(|stage| stage.blocks_assignment()).count(), self.blocking_stage_count);
    }
}
