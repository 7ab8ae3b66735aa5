//! A stage in a worker's memory: its records, its model and its training progress.

use std::sync::Arc;

use stemloop_core::Digest;
use stemloop_core::error::format_error_chain;
use stemloop_core::protocol::{ReplicaState, TaskFailure, TrainingProgress};
use stemloop_core::stage::{StageKey, StageSpec};
use stemloop_graph::GraphNetwork;
use stemloop_model::{Engine, TaskContext, WeightsVersion};
use stemloop_rna::Split;
use stemloop_store::Checkpoint;

use crate::blocking_store::BlockingStore;
use crate::failure;
use crate::records::SplitRecords;
use crate::stage_model::StageModel;

/// The state of the stage that a worker has loaded. It outlives process groups and sessions.
pub(crate) struct LoadedStage {
    pub(crate) spec: Arc<StageSpec>,
    pub(crate) key: StageKey,
    pub(crate) train: SplitRecords,
    pub(crate) valid: SplitRecords,
    pub(crate) test: SplitRecords,
    pub(crate) model: StageModel,
    /// `None` if the network is built in.
    network: Option<GraphNetwork>,
    /// The number of completed steps.
    pub(crate) step: u64,
    /// The scheduler's state. Its `best_step` is the step of the model's [`WeightsVersion::Best`].
    progress: TrainingProgress,
    /// Whether a step has found the weights to differ from a peer's.
    pub(crate) divergence_detected: bool,
    /// The step of the last checkpoint that this worker loaded or started to save.
    pub(crate) checkpoint_step: u64,
    /// The number of the current epoch, with the record indices of each of its steps.
    pub(crate) epoch_plan: Option<(u64, Vec<Vec<usize>>)>,
}

impl LoadedStage {
    /// Reads the records and the initial weights of `spec` from the store.
    pub(crate) fn load(
        spec: Arc<StageSpec>,
        network: Option<GraphNetwork>,
        engine: &Engine,
        store: &BlockingStore,
        context: &TaskContext,
    ) -> Result<Self, TaskFailure> {
        let [train, valid, test] = read_splits(&spec, store, context)?;
        Ok(Self {
            key: spec.compute_key(),
            model: StageModel::load(&spec, network.as_ref(), engine, store, context)?,
            network,
            spec,
            train,
            valid,
            test,
            step: 0,
            progress: TrainingProgress::default(),
            divergence_detected: false,
            checkpoint_step: 0,
            epoch_plan: None,
        })
    }

    /// Returns to the state before the first step.
    pub(crate) fn reset_state(
        &mut self,
        engine: &Engine,
        store: &BlockingStore,
        context: &TaskContext,
    ) -> Result<(), TaskFailure> {
        self.model = StageModel::load(&self.spec, self.network.as_ref(), engine, store, context)?;
        self.step = 0;
        self.progress = TrainingProgress::default();
        self.divergence_detected = false;
        self.checkpoint_step = 0;
        Ok(())
    }

    /// Returns the state without `weights_sha256`, which is expensive to compute.
    pub(crate) fn get_replica_state(&self) -> ReplicaState {
        ReplicaState {
            step: self.step,
            progress: self.progress.clone(),
            weights_sha256: None,
            divergence_detected: self.divergence_detected,
        }
    }

    /// Returns the digest of the current weights.
    pub(crate) fn compute_weights_digest(&self) -> Result<Digest, TaskFailure> {
        Ok(Digest::from_content(&self.model.export_weights(WeightsVersion::Current)?))
    }

    /// Adopts the scheduler's state, and saves the current weights as the best if it selects them. It is idempotent.
    pub(crate) fn apply_progress(&mut self, progress: TrainingProgress) -> Result<(), TaskFailure> {
        if progress.best_step != self.progress.best_step {
            if progress.best_step != self.step {
                let message =
                    format!("`best_step` changed to {}, but the replica is at step {}", progress.best_step, self.step);
                return Err(failure::from_internal_error(message));
            }
            self.model.get_replica()?.save_best_weights().map_err(failure::from_model_error)?;
        }
        self.progress = progress;
        Ok(())
    }

    pub(crate) fn create_checkpoint(&self) -> Result<Checkpoint, TaskFailure> {
        Ok(Checkpoint {
            step: self.step,
            best_step: self.progress.best_step,
            history: (*self.progress.history).clone(),
            state: self.model.export_state()?.into(),
        })
    }

    pub(crate) fn restore_checkpoint(&mut self, checkpoint: Checkpoint) -> Result<(), TaskFailure> {
        let progress = TrainingProgress { best_step: checkpoint.best_step, history: Arc::new(checkpoint.history) };
        self.restore_state(checkpoint.step, progress, &checkpoint.state)?;
        self.checkpoint_step = checkpoint.step;
        Ok(())
    }

    /// Replaces the training state with one that was exported after `step` steps.
    pub(crate) fn restore_state(
        &mut self,
        step: u64,
        progress: TrainingProgress,
        model_state: &[u8],
    ) -> Result<(), TaskFailure> {
        self.model.restore_state(model_state)?;
        self.step = step;
        self.progress = progress;
        self.divergence_detected = false;
        Ok(())
    }
}

/// Returns the training, validation and test records of `spec`.
fn read_splits(
    spec: &StageSpec,
    store: &BlockingStore,
    context: &TaskContext,
) -> Result<[SplitRecords; 3], TaskFailure> {
    let convert_error = |error| match error {
        stemloop_store::Error::Corrupt { .. } => {
            let message = format!("{}; submit the experiment again to repair it", format_error_chain(&error));
            failure::from_internal_error(message)
        }
        _ => failure::from_store_error(error),
    };
    let request = store.inner.datasets().open_dataset(spec.dataset.blob);
    let mut reader = store.block_on(context, request)?.map_err(convert_error)?;
    let create_split = || SplitRecords::new(reader.is_sharded());
    let [mut train, mut valid, mut test] = [create_split()?, create_split()?, create_split()?];
    while let Some(mut records) = store.block_on(context, reader.read_shard())?.map_err(convert_error)? {
        let mut extract_split = |split| records.extract_if(.., |record| record.split == Some(split)).collect();
        valid.append_records(extract_split(Split::Valid))?;
        test.append_records(extract_split(Split::Test))?;
        train.append_records(records)?;
        context.record_progress();
    }
    if train.lengths.len() != spec.dataset.train_count {
        return Err(failure::from_internal_error(format!(
            "dataset {} has {} training records, but the job specifies {}",
            spec.dataset.blob.to_short_hex(),
            train.lengths.len(),
            spec.dataset.train_count
        )));
    }
    Ok([train, valid, test])
}
