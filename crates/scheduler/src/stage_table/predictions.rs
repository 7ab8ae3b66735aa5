//! The stages of distributed predictions, and the queries that apply to stages of every kind.
//!
//! A prediction is the only stage of its run, and no other run shares it. It has no `StageSpec` and no stored result.

use stemloop_core::Digest;
use stemloop_core::attempt::RunId;
use stemloop_core::stage::StageKey;
use stemloop_core::status::StageState;

use super::{StagePriority, StageSummary, StageTable};
use crate::shard_group::{STAGE_NAME, ShardGroup};
use crate::worker_id::WorkerId;

/// An entry of the stage table for a prediction.
pub struct PredictionStage {
    /// The attempt that it belongs to.
    pub run: RunId,
    /// Its workers and its progress.
    pub group: ShardGroup,
}

impl PredictionStage {
    /// Returns the key in the stage table of the prediction of the attempt `run`.
    pub fn compute_key(run: &RunId) -> StageKey {
        StageKey(Digest::from_json(&(STAGE_NAME, run)))
    }

    /// Returns its contribution to the indices and totals of its run.
    pub fn to_summary(&self) -> StageSummary {
        let state = self.group.get_state();
        StageSummary {
            state,
            device_nanoseconds: (self.group.get_device_seconds() * 1e9).round() as u64,
            worker_demand: self.group.get_size() + self.group.count_queued_shards(),
            is_waiting_for_prefix: false,
            queue_priority: (state == StageState::Queued)
                .then(|| StagePriority::from_key(Self::compute_key(&self.run))),
        }
    }
}

impl StageTable {
    /// Returns the stage `key`, if it is a prediction.
    pub fn get_prediction(&self, key: StageKey) -> Option<&PredictionStage> {
        self.predictions.get(&key)
    }

    /// Like [`Self::get_prediction`], for modification.
    pub fn get_prediction_mut(&mut self, key: StageKey) -> Option<&mut PredictionStage> {
        self.predictions.get_mut(&key)
    }

    /// Adds `stage`, and returns its key.
    pub fn insert_prediction(&mut self, stage: PredictionStage) -> StageKey {
        let key = PredictionStage::compute_key(&stage.run);
        self.predictions.insert(key, stage);
        key
    }

    /// Removes and returns the stage `key`, if it is a prediction.
    pub fn remove_prediction(&mut self, key: StageKey) -> Option<PredictionStage> {
        self.predictions.remove(&key)
    }

    /// Returns the name of the stage `key`.
    pub fn get_stage_name(&self, key: StageKey) -> Option<&str> {
        self.get_prediction(key).map(|_| STAGE_NAME).or_else(|| Some(&self.get_stage(key)?.name))
    }

    /// Returns the priority of the stage `key` after `planned_worker_count` more workers have joined, or `None` if it
    /// then accepts none.
    pub fn get_priority(&self, key: StageKey, planned_worker_count: usize) -> Option<StagePriority> {
        match self.get_prediction(key) {
            Some(stage) => {
                (planned_worker_count < stage.group.count_queued_shards()).then(|| StagePriority::from_key(key))
            }
            None => self.get_stage(key)?.get_priority(planned_worker_count),
        }
    }

    /// Returns the number of additional workers that would make the stage `key` faster.
    pub fn count_useful_slots(&self, key: StageKey) -> usize {
        match self.get_prediction(key) {
            Some(stage) => stage.group.count_queued_shards(),
            None => self.get_group(key).map_or(0, |group| group.get_useful_size().saturating_sub(group.get_size())),
        }
    }

    /// Returns whether worker `id` belongs to the stage `key`.
    pub fn has_worker(&self, key: StageKey, id: WorkerId) -> bool {
        match self.get_prediction(key) {
            Some(stage) => stage.group.iter_workers().any(|member| member == id),
            None => self.get_group(key).is_some_and(|group| group.iter_workers().any(|member| member == id)),
        }
    }
}
