//! Run with `make gpu`, or with `STEMLOOP_GPU_KERNELS=fused` and
//! `cargo test --release -p stemloop-torch --lib gpu_ -- --ignored --test-threads 1`.

use stemloop_core::protocol::CollectiveBackend;
use stemloop_model::{Engine, UsageMonitor};

use super::{
    corruption, determinism, device_faults, exported, failures, fused, inference, input_pipeline, open_libtorch_cpu,
    reference, training,
};
use crate::{DeviceSelection, open_engine};

#[test]
#[ignore = "needs a GPU"]
fn gpu_is_detected_and_passes_its_health_checks() {
    let engine = open_engine(DeviceSelection::Auto { slot: 0 }, 4).unwrap();
    let class = engine.get_device_class();
    assert!(engine.is_gpu() && class.starts_with("cuda/NVIDIA"), "{class}");
    assert_eq!(engine.get_gpu_uuid().map(|uuid| uuid.len()), Some(40));
    engine.run_self_test().unwrap();
    engine.check_health().unwrap();
    let usage = UsageMonitor::new(&engine).sample_usage();
    assert!(usage.utilization.is_some() && usage.memory_used_bytes.is_some_and(|bytes| bytes > 0));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_trains_exported_networks() {
    let engine = open_gpu();
    exported::assert_compact_matches_reference(&engine);
    exported::assert_bfloat16_is_close_to_float32(&engine);
    exported::assert_world_size_changes_no_result(&engine);
    exported::assert_only_trainable_parameters_change(&engine);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_matches_the_reference() {
    reference::assert_passes_match_reference(&[open_gpu()]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_matches_the_reference_in_bfloat16_and_in_its_optimizers() {
    reference::assert_bfloat16_is_close_to_float32(&open_gpu());
    reference::assert_optimizers_match_reference(&open_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_matches_the_cpu_in_every_fused_kernel() {
    let engine = open_gpu();
    fused::assert_float32_gradients_match(&engine, fused::LONG_LENGTHS);
    fused::assert_bfloat16_gradients_match(&engine, fused::LONG_LENGTHS);
    fused::assert_updates_match(&engine);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_matches_the_cpu_with_dropout_and_pr_auc() {
    training::assert_gradients_match_with_dropout(&open_gpu(), &open_libtorch_cpu(1));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_reduces_each_loss_and_respects_frozen_layers() {
    training::assert_each_loss_decreases(&open_gpu());
    training::assert_head_training_freezes_other_layers(&open_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_scores_are_independent_of_other_sequences() {
    inference::assert_evaluation_is_independent(&open_gpu());
    inference::assert_prediction_is_independent(&open_gpu());
    inference::assert_blend_is_a_weighted_mean(&open_gpu());
    inference::assert_evaluator_matches_replica(&open_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_continues_with_identical_results_after_a_restore() {
    determinism::assert_restore_changes_no_result(&open_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_result_is_independent_of_the_world_size_over_gloo() {
    determinism::assert_world_size_changes_no_result(&open_gpu(), CollectiveBackend::Gloo, &[2, 3]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_reduces_and_broadcasts_over_nccl_with_one_rank() {
    determinism::assert_world_size_changes_no_result(&open_gpu(), CollectiveBackend::Nccl, &[1]);
    determinism::assert_broadcast_reaches_every_rank(&open_gpu(), CollectiveBackend::Nccl, 1);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_failures_leave_the_state_unchanged() {
    failures::assert_non_finite_loss_is_reported(&open_gpu());
    failures::assert_divergence_is_reported(&open_gpu());
    failures::assert_abort_interrupts_a_step(&open_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_input_pipeline_changes_no_result() {
    input_pipeline::assert_prefetching_changes_no_result(&open_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_discards_corrupt_collectives() {
    corruption::assert_corruption_is_never_applied(&open_gpu(), 20);
}

/// The allocator's counter is never reset, so this test must be the last one in its process. Its name sorts last.
#[test]
#[ignore = "needs a GPU"]
fn gpu_with_a_failed_allocation_stops_computing() {
    device_faults::assert_real_allocation_failure_is_detected(&open_gpu());
}

fn open_gpu() -> Engine {
    open_engine(DeviceSelection::Cuda { index: 0 }, 1).unwrap()
}
