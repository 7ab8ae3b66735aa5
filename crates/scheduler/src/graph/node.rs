//! A stage in the graph of one run, and its status.

use std::sync::Arc;

use stemloop_core::Digest;
use stemloop_core::metrics::Metrics;
use stemloop_core::results::{History, StageResult};
use stemloop_core::stage::{StageKey, StageSpec};
use stemloop_core::status::{StageState, StageStatus};

use super::StageLookup;
use crate::config::StorePaths;
use crate::policy::training_schedule::TrainingSchedule;

/// Identifies a node. Nodes with equal IDs have equal stage keys, or will once they are unblocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct NodeId(pub Digest);

impl From<StageKey> for NodeId {
    fn from(key: StageKey) -> Self {
        Self(key.0)
    }
}

/// A stage of a run. It is blocked while its spec depends on a result that is not yet known.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// Its name in the run's status, as in `trial-2/finetune/tRNA`.
    pub name: String,
    /// What it computes; provisional while the node is blocked.
    pub spec: Arc<StageSpec>,
    /// The key of `spec`; `None` while the node is blocked.
    pub key: Option<StageKey>,
    /// Its name within its pipeline, as in `finetune/tRNA`.
    pub(crate) local_name: String,
    pub(super) id: NodeId,
    /// The upper bound of the sequence lengths in its bucket.
    pub(super) max_length: usize,
    /// The nodes whose results it needs.
    pub(super) dependencies: Vec<NodeId>,
    /// The decisions that determined its spec.
    pub(super) notes: Vec<String>,
    /// The intervals of the search that determined its `pw`.
    pub(super) pw_intervals: Vec<[f64; 2]>,
    /// Whether its test records are validation records of another stage, so that its status reports them as `valid`.
    pub(super) reports_as_validation: bool,
}

impl Node {
    /// Creates a node named `{name_prefix}{local_name}`. `blocked_on` identifies the unknown result, if there is one.
    pub(super) fn new(
        name_prefix: &str,
        local_name: String,
        max_length: usize,
        spec: StageSpec,
        blocked_on: Option<NodeId>,
    ) -> Self {
        let key = spec.compute_key();
        Self {
            name: format!("{name_prefix}{local_name}"),
            spec: Arc::new(spec),
            key: blocked_on.is_none().then_some(key),
            local_name,
            id: blocked_on.map_or(key.into(), |dependency| NodeId(Digest::from_json(&(key, dependency.0)))),
            max_length,
            dependencies: Vec::new(),
            notes: Vec::new(),
            pw_intervals: Vec::new(),
            reports_as_validation: false,
        }
    }

    /// Returns its result, if it is done.
    pub(crate) fn get_result(&self, lookup: StageLookup) -> Option<Arc<StageResult>> {
        lookup(self.key?).into_result()
    }

    /// Returns its status before it has started: blocked or queued.
    pub fn build_pending_status(&self) -> StageStatus {
        let state = if self.key.is_some() { StageState::Queued } else { StageState::Blocked };
        StageStatus {
            key: self.key,
            family: self.spec.family.clone(),
            max_length: self.max_length,
            pw: self.key.and(self.spec.get_pw()),
            pw_intervals: self.pw_intervals.clone(),
            train_records: self.spec.dataset.train_count,
            planned_steps: self.spec.get_max_steps(),
            notes: self.notes.clone(),
            ..StageStatus::new(self.name.clone(), self.spec.kind, state)
        }
    }

    /// Returns its status after `steps` steps.
    pub(crate) fn build_progress_status(&self, state: StageState, steps: u64, history: &History) -> StageStatus {
        let schedule = TrainingSchedule::new(&self.spec, &history.validations);
        let has_started = steps > 0 || !history.validations.is_empty();
        let has_strategy = has_started && self.spec.kind.selects_trainable_layers();
        let mut status = StageStatus {
            state,
            steps,
            reused_steps: history.reused_steps,
            sequences: self.spec.count_sequences(steps).saturating_sub(self.spec.count_sequences(history.reused_steps)),
            train_seconds: history.train_seconds,
            device_seconds: history.device_seconds,
            elapsed_seconds: history.telemetry.elapsed_seconds,
            step_seconds: history.telemetry.get_step_seconds(),
            device: history.telemetry.get_device_usage(),
            loss_curve: history.loss_curve.clone(),
            lr_reduction_steps: schedule.iter_lr_reductions().map(|validation| validation.step).collect(),
            sequences_by_worker: history.sequences_by_worker.clone(),
            validations: history.validations.clone(),
            strategy: has_strategy.then(|| schedule.get_trainable_layers()),
            ..self.build_pending_status()
        };
        status.notes.extend(schedule.list_notes(state == StageState::Done));
        status
    }

    /// Returns its status with `result`. It counts as cached unless `result` was computed for `submission_id`.
    pub fn build_done_status(&self, result: &StageResult, submission_id: &str, store: &StorePaths) -> StageStatus {
        let metrics = if self.reports_as_validation {
            Metrics { valid: result.test, ..Metrics::default() }
        } else {
            Metrics { valid: result.valid, test: result.test, test_by_family: result.test_by_family.clone() }
        };
        StageStatus {
            cached: !result.was_computed_for(submission_id),
            weights_sha256: Some(result.model.weights),
            model: self.key.map(|key| store.format_reference(&(store.get_stage_path)(key))),
            threshold: Some(result.model.decoding.threshold),
            blend: Some(result.model.decoding.blend),
            metrics,
            ..self.build_progress_status(StageState::Done, result.steps, &result.history)
        }
    }
}
