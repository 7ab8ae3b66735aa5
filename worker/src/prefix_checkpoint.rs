//! Saves and restores the checkpoints that stages with the same first steps share.

use stemloop_core::Digest;
use stemloop_core::protocol::{SavePrefix, TaskFailure};
use stemloop_core::results::History;
use stemloop_model::{ProcessGroup, TaskContext};
use stemloop_store::Checkpoint;

use crate::blocking_store::BlockingStore;
use crate::failure;
use crate::loaded_stage::LoadedStage;

/// Runs on every rank. Rank 0 uploads the state if all ranks have the same one.
pub(crate) fn save_prefix_checkpoint(
    stage: &mut LoadedStage,
    task: SavePrefix,
    group: &mut ProcessGroup,
    store: &mut BlockingStore,
    context: &TaskContext,
) -> Result<(), TaskFailure> {
    let prefix = stage.spec.compute_prefix();
    let prefix = prefix.ok_or_else(|| failure::from_internal_error("the loaded stage has no prefix"))?;
    // Without validation records, an aborted `FinalizeStage` has replaced the best weights with the last ones.
    if stage.get_replica_state().progress.best_step > task.progress.best_step {
        return Ok(());
    }
    stage.apply_progress(task.progress)?;
    // At most one exported state awaits its upload. The stage can also resume from this one, which is later.
    store.cancel_upload();
    store.finish_prefix_upload(context)?;
    let checkpoint = stage.create_checkpoint()?;
    if !is_equal_on_all_ranks(&checkpoint.state, group, context)? {
        tracing::warn!("the prefix checkpoint of step {} was not saved: the ranks' states differ", stage.step);
        return Ok(());
    }
    if group.get_rank() == 0 {
        store.start_prefix_upload(prefix.key, checkpoint, task.retained_steps);
    }
    if task.wait_for_upload { store.finish_prefix_upload(context) } else { Ok(()) }
}

/// Restores the latest of the stage's own checkpoints and those of its prefix, if that is ahead of `stage`. Returns
/// whether the state has changed.
pub(crate) fn restore_latest_checkpoint(
    stage: &mut LoadedStage,
    store: &BlockingStore,
    context: &TaskContext,
) -> Result<bool, TaskFailure> {
    let initial_step = stage.step;
    let request = store.inner.checkpoints().find_latest_checkpoint(stage.key, stage.step);
    if let Some(checkpoint) = store.run_request(context, request)? {
        stage.restore_checkpoint(checkpoint)?;
    }
    let request = store.inner.prefixes().find_latest_checkpoint(&stage.spec, stage.step);
    if let Some(checkpoint) = store.run_request(context, request)? {
        // The checkpoint's times and workers belong to the stage that saved it, so this stage keeps its own.
        let own_history = stage.get_replica_state().progress.history;
        let History { validations, loss_curve, .. } = checkpoint.history;
        let reused_steps = own_history.reused_steps + checkpoint.step - stage.step;
        let history = History { validations, loss_curve, reused_steps, ..(*own_history).clone() };
        stage.restore_checkpoint(Checkpoint { history, ..checkpoint })?;
    }
    Ok(stage.step > initial_step)
}

fn is_equal_on_all_ranks(state: &[u8], group: &mut ProcessGroup, context: &TaskContext) -> Result<bool, TaskFailure> {
    let world_size = group.get_world_size() as i32;
    if world_size == 1 {
        return Ok(true);
    }
    let checksum = Digest::from_content(state).to_u64();
    let bits: Vec<i32> = (0..u64::BITS).map(|index| (checksum >> index & 1) as i32).collect();
    let sums = group.all_reduce_sum(&bits, context).map_err(failure::from_model_error)?;
    Ok(sums.iter().all(|&sum| sum == 0 || sum == world_size))
}
