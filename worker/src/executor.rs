//! Executes tasks, one at a time.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::IpAddr;

use stemloop_core::Digest;
use stemloop_core::decoding::Decoding;
use stemloop_core::prediction::{PredictShard, ShardResult};
use stemloop_core::protocol::{
    FailureKind, FinalizeResult, FinalizeStage, InitProcessGroup, LoadStage, MetricSums, ProcessGroupConfig,
    ReplicaState, SaveCheckpoint, SavePrefix, TaskFailure, TaskKind, TaskOutcome, TrainResult, TrainSteps, UnloadStage,
    Validate, ValidationResult,
};
use stemloop_core::stage::StageKey;
use stemloop_model::{Engine, Error as ModelError, InputPipeline, ProcessGroup, TaskContext, WeightsVersion};
use stemloop_store::Store;

use crate::blocking_store::BlockingStore;
use crate::evaluation::SplitEvaluator;
use crate::failure;
use crate::graph_loader::GraphLoader;
use crate::health_check::run_health_check;
use crate::loaded_stage::LoadedStage;
use crate::prediction::ShardPredictor;
use crate::prefix_checkpoint::{restore_latest_checkpoint, save_prefix_checkpoint};
use crate::profiling::StepProfiler;
use crate::records::Shard;
use crate::sample_predictions::{predict_samples, quantize_f1};
use crate::state_sync::{receive_state, send_state};
use crate::training::run_training_steps;

/// Owns a worker's stage and process group.
pub(crate) struct Executor {
    engine: Engine,
    /// The address at which peers reach this worker.
    local_address: IpAddr,
    store: BlockingStore,
    pipeline: InputPipeline,
    profiler: StepProfiler,
    graph_loader: GraphLoader,
    shard_predictor: ShardPredictor,
    stage: Option<LoadedStage>,
    group: Option<ProcessGroup>,
    /// The rank in the last process group of `stage`, even if that has failed. Rank 0 saves checkpoints and weights.
    rank: Option<usize>,
    /// Once this is set, every task fails, and the process must exit.
    device_error: Option<ModelError>,
}

impl Executor {
    pub(crate) fn new(
        engine: Engine,
        local_address: IpAddr,
        store: BlockingStore,
        pipeline: InputPipeline,
        profiler: StepProfiler,
        graph_loader: GraphLoader,
    ) -> Self {
        Self {
            engine,
            local_address,
            store,
            pipeline,
            profiler,
            graph_loader,
            shard_predictor: ShardPredictor::default(),
            stage: None,
            group: None,
            rank: None,
            device_error: None,
        }
    }

    pub(crate) fn get_loaded_stage_key(&self) -> Option<StageKey> {
        self.stage.as_ref().map(|stage| stage.key)
    }

    /// Returns the error that has made the device unusable, if any.
    pub(crate) fn get_device_error(&self) -> Option<&ModelError> {
        self.device_error.as_ref()
    }

    pub(crate) fn set_store(&mut self, store: Store) {
        self.store.inner = store;
    }

    /// Executes `task`, and returns the response, if the task has one. Even after a failure, the stage is in a
    /// consistent state at the end of some step.
    pub(crate) fn execute_task(&mut self, task: TaskKind, context: &TaskContext) -> Option<TaskOutcome> {
        if let Some(error) = &self.device_error {
            return Some(TaskOutcome::Failure(failure::from_model_error(error.clone())));
        }
        self.dispatch_task(task, context)
            .unwrap_or_else(|failure| Some(TaskOutcome::Failure(self.handle_failure(failure))))
    }

    /// Saves any steps that no checkpoint has, before the process exits. Its peers may be exiting too.
    pub(crate) fn drain(&mut self, context: &TaskContext) -> Result<(), TaskFailure> {
        self.group = None;
        self.upload_unsaved_steps()?;
        self.store.finish_upload(context)?;
        self.store.finish_prefix_upload(context)
    }

    fn dispatch_task(&mut self, task: TaskKind, context: &TaskContext) -> Result<Option<TaskOutcome>, TaskFailure> {
        let outcome = match task {
            TaskKind::LoadStage(task) => TaskOutcome::ReplicaState(self.load_stage(task, context)?),
            TaskKind::InitProcessGroup(task) => TaskOutcome::ReplicaState(self.init_process_group(&task, context)?),
            TaskKind::TrainSteps(task) => TaskOutcome::Train(self.train_steps(&task, context)?),
            TaskKind::Validate(task) => TaskOutcome::Validation(self.validate_stage(&task, context)?),
            TaskKind::FinalizeStage(task) => TaskOutcome::Finalize(self.finalize_stage(task, context)?),
            TaskKind::SaveCheckpoint(task) => TaskOutcome::ReplicaState(self.save_checkpoint(task, context)?),
            TaskKind::SavePrefix(task) => TaskOutcome::ReplicaState(self.save_prefix(task, context)?),
            TaskKind::HealthCheck(task) => {
                let group = join_process_group(&self.engine, &task.group, self.local_address, context)?;
                TaskOutcome::HealthCheck(run_health_check(group, &self.store, context)?)
            }
            TaskKind::PredictShard(task) => TaskOutcome::Shard(self.predict_shard(&task, context)?),
            TaskKind::UnloadStage(task) => return self.unload_stage(&task).map(|()| None),
        };
        Ok(Some(outcome))
    }

    /// Leaves the process group, and returns the failure to report. A sticky device error can surface in any call, so
    /// the device itself is checked.
    pub(crate) fn handle_failure(&mut self, failure: TaskFailure) -> TaskFailure {
        // Closing the group makes the peers that wait for this rank fail immediately instead of timing out.
        self.group = None;
        let Err(error) = self.engine.check_health() else { return failure };
        // Without a rank, no state of the failed device is saved.
        self.rank = None;
        self.device_error = Some(error.clone());
        // A micro-batch that does not fit would fail on the next worker too.
        if failure.kind == FailureKind::OutOfMemory { failure } else { failure::from_model_error(error) }
    }

    fn predict_shard(&mut self, task: &PredictShard, context: &TaskContext) -> Result<ShardResult, TaskFailure> {
        self.unload_training_state();
        self.shard_predictor.predict_shard(task, &self.engine, &self.store, context)
    }

    fn unload_training_state(&mut self) {
        self.stage = None;
        self.group = None;
        self.rank = None;
    }

    fn load_stage(&mut self, task: LoadStage, context: &TaskContext) -> Result<ReplicaState, TaskFailure> {
        self.shard_predictor.unload_models();
        self.group = None;
        if self.get_loaded_stage_key() != Some(task.spec.compute_key()) {
            // Free the previous stage's memory first.
            self.stage = None;
            self.rank = None;
            let network = self.graph_loader.load_network(&task.spec, &self.engine, &self.store, context)?;
            self.stage = Some(LoadedStage::load(task.spec, network, &self.engine, &self.store, context)?);
        }
        let stage = require_stage(&mut self.stage)?;
        Ok(ReplicaState { weights_sha256: Some(stage.compute_weights_digest()?), ..stage.get_replica_state() })
    }

    fn unload_stage(&mut self, task: &UnloadStage) -> Result<(), TaskFailure> {
        let result = if task.save_checkpoint { self.upload_unsaved_steps() } else { Ok(()) };
        self.unload_training_state();
        self.shard_predictor.unload_models();
        result
    }

    /// On rank 0, starts to upload a checkpoint if there are unsaved steps and no divergence was detected.
    fn upload_unsaved_steps(&mut self) -> Result<(), TaskFailure> {
        if let Some(stage) = &self.stage
            && self.rank == Some(0)
            && stage.step > stage.checkpoint_step
            && !stage.divergence_detected
        {
            self.store.start_upload(stage.key, stage.create_checkpoint()?);
        }
        Ok(())
    }

    fn save_checkpoint(&mut self, task: SaveCheckpoint, context: &TaskContext) -> Result<ReplicaState, TaskFailure> {
        let stage = require_stage(&mut self.stage)?;
        stage.apply_progress(task.progress)?;
        if self.rank == Some(0) {
            self.store.cancel_upload();
            let request = self.store.inner.checkpoints().save_checkpoint(stage.key, stage.create_checkpoint()?);
            self.store.run_request(context, request)?;
            stage.checkpoint_step = stage.step;
        }
        Ok(stage.get_replica_state())
    }

    fn save_prefix(&mut self, task: SavePrefix, context: &TaskContext) -> Result<ReplicaState, TaskFailure> {
        let stage = require_stage(&mut self.stage)?;
        save_prefix_checkpoint(stage, task, require_group(&mut self.group)?, &mut self.store, context)?;
        Ok(stage.get_replica_state())
    }

    fn init_process_group(
        &mut self,
        task: &InitProcessGroup,
        context: &TaskContext,
    ) -> Result<ReplicaState, TaskFailure> {
        let stage = require_stage(&mut self.stage)?;
        let is_source = task.group.rank == task.source_rank;
        if task.reset_state {
            stage.reset_state(&self.engine, &self.store, context)?;
        }
        let mut needs_broadcast = task.broadcast_state;
        if is_source && task.load_checkpoint {
            needs_broadcast |= restore_latest_checkpoint(stage, &self.store, context)?;
        }
        let mut group = join_process_group(&self.engine, &task.group, self.local_address, context)?;
        if !is_source {
            receive_state(stage, task.source_rank, &mut group, context)?;
        } else if task.group.world_size > 1 {
            send_state(stage, needs_broadcast, &mut group, context)?;
        }
        self.group = Some(group);
        self.rank = Some(task.group.rank);
        stage.divergence_detected = false;
        Ok(stage.get_replica_state())
    }

    fn train_steps(&mut self, task: &TrainSteps, context: &TaskContext) -> Result<TrainResult, TaskFailure> {
        let stage = require_stage(&mut self.stage)?;
        let group = require_group(&mut self.group)?;
        if stage.step != task.first_step {
            let message = format!("`first_step` is {}, but the replica is at step {}", task.first_step, stage.step);
            return Err(failure::from_internal_error(message));
        }
        stage.apply_progress(task.progress.clone())?;
        // An upload in progress is not replaced, so that even a slow store completes a checkpoint.
        let mut pending_checkpoint = None;
        if !self.store.is_uploading() {
            self.store.finish_upload(context).map_err(|failure| TaskFailure {
                message: format!("the checkpoint of step {} was not saved: {failure}", stage.checkpoint_step),
                ..failure
            })?;
            if task.save_checkpoint && group.get_rank() == 0 {
                pending_checkpoint = Some(stage.create_checkpoint()?);
            }
        }
        let stage_key = stage.key;
        run_training_steps(stage, task, group, &self.pipeline, context, |checkpoint_step| {
            // The upload waits for the first step, which verifies that every rank had the checkpoint's weights.
            if let Some(checkpoint) = pending_checkpoint.take() {
                *checkpoint_step = checkpoint.step;
                self.store.start_upload(stage_key, checkpoint);
            }
            self.profiler.record_step();
        })
    }

    fn validate_stage(&mut self, task: &Validate, context: &TaskContext) -> Result<ValidationResult, TaskFailure> {
        let stage = require_stage(&mut self.stage)?;
        let shard = Shard { rank: self.rank.unwrap_or(0), relative_throughputs: &task.relative_throughputs };
        let mut evaluator = SplitEvaluator {
            model: &mut stage.model,
            weights_version: WeightsVersion::Current,
            split: &stage.valid,
            micro_batch_cells: stage.spec.micro_batch_cells,
            pipeline: &self.pipeline,
            phase: &format!("in validation after step {}", stage.step),
        };
        let decodings = Decoding::list_candidates(&stage.spec.architecture.network);
        let mut sums_by_decoding = vec![MetricSums::default(); decodings.len()];
        evaluator.score_shard(shard, &decodings, context, |_, _, record_sums| {
            for (total, &sums) in sums_by_decoding.iter_mut().zip(record_sums) {
                *total += sums;
            }
        })?;
        Ok(ValidationResult { sums_by_decoding, weights_sha256: stage.compute_weights_digest()? })
    }

    fn finalize_stage(&mut self, task: FinalizeStage, context: &TaskContext) -> Result<FinalizeResult, TaskFailure> {
        let stage = require_stage(&mut self.stage)?;
        let shard = Shard { rank: self.rank.unwrap_or(0), relative_throughputs: &task.relative_throughputs };
        stage.apply_progress(task.progress)?;
        let mut sums_by_family = BTreeMap::<String, MetricSums>::new();
        if stage.spec.kind.scores_test_split() && !stage.test.lengths.is_empty() {
            let mut evaluator = SplitEvaluator {
                model: &mut stage.model,
                weights_version: WeightsVersion::Best,
                split: &stage.test,
                micro_batch_cells: stage.spec.micro_batch_cells,
                pipeline: &self.pipeline,
                phase: "in testing",
            };
            let mut local_f1 = vec![0; stage.test.lengths.len()];
            evaluator.score_shard(shard, &[task.decoding], context, |record_index, record, sums| {
                let family = record.family.clone().unwrap_or_default();
                *sums_by_family.entry(family).or_default() += sums[0];
                local_f1[record_index] = quantize_f1(&sums[0]);
            })?;
            // Each record is zero on all ranks but one, so the sum gathers the values.
            let group = require_group(&mut self.group)?;
            let f1_by_record = group.all_reduce_sum(&local_f1, context).map_err(failure::from_model_error)?;
            if shard.rank == 0 && stage.spec.kind.produces_model() {
                let samples = predict_samples(&mut evaluator, &f1_by_record, task.decoding, context)?;
                let request = self.store.inner.stages().write_sample_predictions(stage.key, &samples);
                self.store.run_request(context, request)?;
            }
        }
        self.store.cancel_upload();
        self.store.finish_prefix_upload(context)?;
        let weights = stage.model.export_weights(WeightsVersion::Best)?;
        let weights_sha256 = match shard.rank {
            0 => self.store.run_request(context, self.store.inner.blobs().put_blob(weights))?,
            _ => Digest::from_content(&weights),
        };
        Ok(FinalizeResult { weights_sha256, sums_by_family })
    }
}

fn join_process_group(
    engine: &Engine,
    config: &ProcessGroupConfig,
    local_address: IpAddr,
    context: &TaskContext,
) -> Result<ProcessGroup, TaskFailure> {
    if config.world_size == 1 {
        return Ok(ProcessGroup::single_rank());
    }
    engine.join_process_group(config, local_address, context).map_err(failure::from_model_error)
}

fn require_stage(stage: &mut Option<LoadedStage>) -> Result<&mut LoadedStage, TaskFailure> {
    stage.as_mut().ok_or_else(|| failure::from_internal_error("the worker has no stage loaded"))
}

fn require_group(group: &mut Option<ProcessGroup>) -> Result<&mut ProcessGroup, TaskFailure> {
    group.as_mut().ok_or_else(|| failure::from_internal_error("the worker has no process group"))
}
