//! The training loop.

use std::time::Duration;

use stemloop_core::protocol::{TaskFailure, TrainResult, TrainSteps};
use stemloop_core::sampler::plan_epoch;
use stemloop_core::sharding::{estimate_micro_batch_cost, split_micro_batches};
use stemloop_model::{
    Error, InputPipeline, InputRequest, InputSource, MicroBatch, ProcessGroup, TaskContext, TrainingStep,
};

use crate::failure;
use crate::loaded_stage::LoadedStage;
use crate::records::{Shard, take_load_group};

/// What a step needs besides its encoded input.
struct StepPlan {
    learning_rate: f64,
    /// The record indices of every rank's micro-batches.
    micro_batches: Vec<Vec<usize>>,
    /// The indices in `micro_batches` that are assigned to this rank.
    local_indices: Vec<usize>,
}

/// Runs the steps of `task` as a member of `group`, while the input pipeline prepares later steps in the background.
/// After a failure, `stage` is at the end of the last successful step.
///
/// `on_step` runs after each step. It receives the stage's `checkpoint_step`, to update if it saves a checkpoint.
pub(crate) fn run_training_steps(
    stage: &mut LoadedStage,
    task: &TrainSteps,
    group: &mut ProcessGroup,
    pipeline: &InputPipeline,
    context: &TaskContext,
    mut on_step: impl FnMut(&mut u64),
) -> Result<TrainResult, TaskFailure> {
    let LoadedStage {
        spec,
        train: records,
        model,
        epoch_plan,
        step: step_count,
        divergence_detected,
        checkpoint_step,
        ..
    } = stage;
    let config =
        spec.get_train_task().ok_or_else(|| failure::from_internal_error("the loaded stage does not train"))?;
    let replica = model.get_replica()?;
    let shard = Shard { rank: group.get_rank(), relative_throughputs: &task.relative_throughputs };
    let steps_per_epoch = spec.count_steps_per_epoch();
    let limits = config.get_micro_batch_limits(spec.micro_batch_cells);

    let plan_step = |(step, &learning_rate): (u64, &f64)| {
        let epoch = step / steps_per_epoch;
        epoch_plan.take_if(|(planned_epoch, _)| *planned_epoch != epoch);
        let (_, batches) = epoch_plan
            .get_or_insert_with(|| (epoch, plan_epoch(&records.lengths, config.batch_size, config.seed, epoch)));
        let batch = &batches[(step % steps_per_epoch) as usize];
        let micro_batches: Vec<Vec<usize>> =
            split_micro_batches(batch, &records.lengths, limits).into_iter().map(<[usize]>::to_vec).collect();
        let local_indices = records.select_local_indices(&micro_batches, shard, step);
        let request = InputRequest {
            training_step: Some(step),
            micro_batches: local_indices.iter().map(|&index| (index, micro_batches[index].clone())).collect(),
        };
        (StepPlan { learning_rate, micro_batches, local_indices }, request)
    };

    let encoder = replica.get_encoder();
    let mut result = TrainResult::default();
    let mut run_step = |plan: StepPlan, input: Result<Vec<MicroBatch>, Error>, input_wait_time: Duration| {
        let step_result = input.and_then(|local_micro_batches| {
            let step = TrainingStep {
                number: *step_count,
                learning_rate: plan.learning_rate,
                trainable_layers: task.trainable_layers,
                sequence_count: plan.micro_batches.iter().map(Vec::len).sum(),
                micro_batch_count: plan.micro_batches.len(),
                local_micro_batches,
            };
            replica.train_step(&step, group, context)
        });
        let metrics = step_result.map_err(|error| {
            *divergence_detected |= matches!(error, Error::Diverged);
            let phase = format!("at step {}", *step_count + 1);
            failure::from_micro_batch_error(error, &phase, |index| {
                records.list_ids(&plan.micro_batches[index], pipeline)
            })
        })?;
        *step_count += 1;
        for micro_batch in plan.local_indices.iter().map(|&index| &plan.micro_batches[index]) {
            result.sequence_count += micro_batch.len() as u64;
            result.cost += estimate_micro_batch_cost(micro_batch, &records.lengths);
        }
        result.loss += metrics.loss / task.learning_rates.len() as f64;
        result.input_wait_seconds += input_wait_time.as_secs_f64();
        result.compute_seconds += metrics.compute_time.as_secs_f64();
        result.all_reduce_seconds += metrics.all_reduce_time.as_secs_f64();
        result.update_seconds += metrics.update_time.as_secs_f64();
        on_step(checkpoint_step);
        Ok::<_, TaskFailure>(())
    };

    let list_record_indices = |(_, request): &(StepPlan, InputRequest)| -> Vec<usize> {
        request.micro_batches.iter().flat_map(|(_, record_indices)| record_indices).copied().collect()
    };
    let mut requests = (task.first_step..).zip(&task.learning_rates).map(plan_step);
    while let Some(steps) = take_load_group(&mut requests, |step| records.count_bases(&list_record_indices(step))) {
        let loaded = records.load_records(&Vec::from_iter(steps.iter().flat_map(list_record_indices)), pipeline)?;
        let source = InputSource {
            encoder: &encoder,
            get_example: &|index| loaded.get_example(index),
            mutation_rate: config.mutation_rate,
        };
        pipeline.run_requests(&source, steps.into_iter(), context, &mut run_step)?;
    }
    Ok(result)
}
