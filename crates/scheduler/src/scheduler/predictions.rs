//! The scheduler's operations on distributed predictions. Each has no effect on a stage of another kind.

use stemloop_core::stage::StageKey;
use stemloop_core::status::{RunState, StageState};

use super::Scheduler;
use crate::run_completion::build_stopped_completion;
use crate::run_table::Run;
use crate::shard_group::{STAGE_NAME, ShardGroup};
use crate::stage_table::PredictionStage;
use crate::worker_group::GroupContext;
use crate::worker_registry::Assignment;

impl Scheduler {
    /// Adds the stage of each active prediction that has a device class and no stage.
    pub(super) fn start_predictions(&mut self) {
        let create_stage = |run: &Run| {
            let prediction = run.job.prediction.as_ref().filter(|_| run.stage_index.iter_keys().len() == 0)?;
            let output_key = prediction.compute_key(run.entry.device_class.as_ref()?);
            Some(PredictionStage { run: run.id.clone(), group: ShardGroup::new(run.job.clone(), output_key) })
        };
        let stages: Vec<_> = self.runs.iter_active_runs().filter_map(create_stage).collect();
        for stage in stages {
            let key = self.stages.insert_prediction(stage);
            self.update_prediction(key, |_, _| {});
            self.allocation.request_assignment();
        }
    }

    /// Applies `update` to the group of the stage `key`, handles the group's events, and completes its run if the
    /// stage has ended.
    pub(super) fn update_prediction(&mut self, key: StageKey, update: impl FnOnce(&mut ShardGroup, &mut GroupContext)) {
        let Some(stage) = self.stages.get_prediction_mut(key) else { return };
        let nccl_fallback = self.workers.get_nccl_fallback_mut();
        stage.group.record_elapsed_time(self.now);
        update(
            &mut stage.group,
            &mut GroupContext { now: self.now, outbox: &mut self.outbox, nccl_fallback, prefixes: &self.prefixes },
        );
        self.runs.index_summary(&stage.run, key, stage.to_summary());
        for event in stage.group.take_events() {
            self.handle_group_event(key, event);
        }
        self.complete_prediction(key);
    }

    /// Removes the stage `key`, and releases its workers.
    pub(super) fn remove_prediction(&mut self, key: StageKey) {
        let Some(stage) = self.stages.remove_prediction(key) else { return };
        for id in stage.group.iter_workers() {
            self.release_worker(id, Assignment::Idle, false);
        }
    }

    fn complete_prediction(&mut self, key: StageKey) {
        let Some(PredictionStage { run: id, group }) = self.stages.get_prediction(key) else { return };
        let (final_state, reason) = match (group.get_error(), group.get_state()) {
            (Some(error), _) => (RunState::Failed, Some(format!("{STAGE_NAME}: {error}"))),
            (None, StageState::Done) => (RunState::Done, None),
            _ => return,
        };
        let id = id.clone();
        let run = self.runs.get_run(&id).expect("a prediction's run is in the table");
        let mut completion = build_stopped_completion(run, self.get_state(), final_state, String::new());
        completion.status.reason = reason;
        self.outbox.counters.stages_failed += u64::from(final_state == RunState::Failed);
        self.finalize_run(&id, completion);
    }
}
