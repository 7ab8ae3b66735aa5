//! Device errors, corrupt collectives, allocation failures, and slow or failing NCCL.

use stemloop_core::protocol::{CollectiveBackend, TaskKind};
use stemloop_core::status::{RunState, RunStatus, WorkerState};
use stemloop_scheduler::Event;

use crate::device::{NcclFault, StepTicks};
use crate::fault_counts::FaultKind;
use crate::host::Host;
use crate::simulator::Simulator;
use crate::{jobs, list_deterministic_fields};

fn create_gpu_simulator(worker_count: usize) -> Simulator {
    Simulator::new(jobs::build_default_job(1), worker_count, 0).with_gpus()
}

/// Returns a simulator in which `worker_count` GPUs train one stage of `step_count` steps.
fn start_long_stage(worker_count: usize, step_count: u64) -> Simulator {
    let mut simulator = Simulator::new(jobs::build_single_stage(1, step_count), worker_count, 0).with_gpus();
    simulator.advance_seconds(3);
    assert_eq!(simulator.list_group_sizes(), [worker_count]);
    simulator
}

#[track_caller]
fn assert_matches_baseline(run: &RunStatus) {
    assert_eq!(
        list_deterministic_fields(run),
        list_deterministic_fields(&create_gpu_simulator(1).run_to_completion(|_| {})),
        "{:?}",
        run.reason
    );
}

fn is_using_nccl(simulator: &Simulator) -> bool {
    simulator.hosts.iter().any(is_in_nccl_group)
}

fn is_in_nccl_group(host: &Host) -> bool {
    host.worker.process_group.as_ref().is_some_and(|group| group.backend == CollectiveBackend::Nccl)
}

fn count_workers_in_cooldown(simulator: &Simulator) -> usize {
    simulator.get_scheduler().list_workers().iter().filter(|worker| worker.state == WorkerState::Cooldown).count()
}

#[test]
fn slow_initialization_and_first_passes_do_not_time_out() {
    let mut simulator = start_long_stage(2, 4000);
    let generation_count = simulator.get_counters().generations;
    let faults = &mut simulator.hosts[0].worker.faults;
    faults.slow_initialization = true;
    faults.slow_training_pass = true;
    faults.slow_validation_pass = true;
    simulator.hosts.push(Default::default());
    simulator.advance_seconds(125);
    let counts = &simulator.shared.fault_counts;
    assert_eq!(counts.get(FaultKind::SlowFirstPass), 2);
    assert_eq!(counts.get(FaultKind::SlowInitialization), 1);
    assert_eq!(counts.get_total(), 3);
    assert_eq!(simulator.list_group_sizes(), [3]);
    assert_eq!(simulator.get_counters().generations, generation_count + 1);
}

#[test]
fn first_passes_of_a_late_cpu_worker_do_not_time_out() {
    let mut simulator = Simulator::new(jobs::build_single_stage(1, 4000), 1, 0);
    simulator.advance_seconds(3);
    simulator.hosts.push(Default::default());
    simulator.hosts[1].worker.faults.slow_training_pass = true;
    simulator.hosts[1].worker.faults.slow_validation_pass = true;
    simulator.advance_seconds(70);
    assert_eq!(simulator.shared.fault_counts.get(FaultKind::SlowFirstPass), 2);
    assert_eq!(simulator.get_counters().workers_lost, 0);
}

#[test]
fn hung_gpu_worker_is_evicted_quickly_after_its_first_passes() {
    let mut simulator = start_long_stage(2, 4000);
    simulator.hosts[0].hung_until = u64::MAX;
    simulator.advance_seconds(11);
    assert_eq!(simulator.list_group_sizes(), [1]);
}

#[test]
fn gloo_group_that_cannot_connect_shrinks_quickly() {
    let mut simulator = Simulator::new(jobs::build_single_stage(1, 4000), 2, 0);
    simulator.hosts[1].peers_unreachable_until = u64::MAX;
    simulator.advance_seconds(30);
    assert_eq!(count_workers_in_cooldown(&simulator), 1);
    assert!(simulator.get_status().unwrap().stages[1].steps > 0);
}

#[test]
fn nccl_requires_support_on_every_member() {
    let mut simulator = start_long_stage(2, 4000);
    assert!(is_using_nccl(&simulator));
    simulator.hosts.push(Default::default());
    simulator.hosts[2].is_mig_instance = true;
    simulator.advance_seconds(3);
    assert_eq!(simulator.list_group_sizes(), [3]);
    assert!(!is_using_nccl(&simulator));
}

#[test]
fn failing_nccl_falls_back_to_gloo_and_is_retried_later() {
    let mut simulator = Simulator::new(jobs::build_single_stage(1, 100_000), 3, 0).with_gpus();
    simulator.shared.step_model = Some(|_, _| StepTicks { compute: 40, all_reduce: 0 });
    simulator.shared.nccl_fault = Some(NcclFault::Error);
    simulator.advance_seconds(10);
    assert_eq!(simulator.list_group_sizes(), [3]);
    assert!(!is_using_nccl(&simulator));
    assert!(simulator.has_logged("falling back to Gloo for 15 min, as NCCL failed repeatedly: Collective"));
    assert_eq!(simulator.get_counters().nccl_fallbacks, 1);
    simulator.shared.nccl_fault = None;
    simulator.advance_seconds(14 * 60);
    assert!(!is_using_nccl(&simulator));
    simulator.advance_seconds(60);
    assert!(is_using_nccl(&simulator));
}

#[test]
fn fallback_to_gloo_carries_over_to_later_stages() {
    let mut simulator = create_gpu_simulator(2);
    simulator.shared.nccl_fault = Some(NcclFault::Hang);
    assert_matches_baseline(&simulator.run_to_completion(|_| {}));
    assert_eq!(simulator.shared.fault_counts.get(FaultKind::NcclHang), 2 * 2, "two attempts on each of two ranks");
}

#[test]
fn nccl_falls_back_to_gloo_when_workers_exit_to_cancel_initialization() {
    let mut simulator = Simulator::new(jobs::build_single_stage(1, 100_000), 2, 0).with_gpus();
    simulator.shared.nccl_fault = Some(NcclFault::Hang);
    let mut exit_count = 0;
    while simulator.get_counters().nccl_fallbacks == 0 {
        assert!(exit_count <= 4, "NCCL is still being retried");
        simulator.advance_tick();
        for index in 0..2 {
            let host = &simulator.hosts[index];
            let is_aborted = host.worker.task.as_ref().is_some_and(|task| matches!(task.kind, TaskKind::LoadStage(_)));
            if is_aborted && is_in_nccl_group(host) {
                simulator.crash_worker(index, 20 * (1 + index as u64));
                exit_count += 1;
            }
        }
    }
    simulator.advance_seconds(5);
    assert_eq!(exit_count, 4);
    assert_eq!(simulator.list_group_sizes(), [2]);
    assert!(!is_using_nccl(&simulator));
}

#[test]
fn isolated_corrupt_collectives_cause_no_cooldown() {
    let mut simulator = start_long_stage(3, 4000);
    while simulator.get_counters().corrupt_collectives < 4 {
        simulator.hosts[1].worker.faults.corrupt_collective = true;
        simulator.advance_tick();
        assert_eq!(count_workers_in_cooldown(&simulator), 0);
    }
    simulator.hosts[1].worker.faults.corrupt_collective = false;
    simulator.advance_seconds(3);
    assert_eq!(simulator.list_group_sizes(), [3]);
    assert!(is_using_nccl(&simulator));
    assert!(simulator.has_logged("worker w1 discarded a corrupt collective"));
}

#[test]
fn persistent_corruption_removes_the_affected_worker() {
    let mut simulator = create_gpu_simulator(3);
    let run = simulator.run_to_completion(|simulator| simulator.hosts[1].worker.faults.corrupt_collective = true);
    assert_matches_baseline(&run);
    assert!(simulator.has_logged("falling back to Gloo"));
    assert!(simulator.has_logged("continuing without worker w1, as collectives are repeatedly corrupt"));
}

#[test]
fn one_faulty_gpu_does_not_fail_a_stage() {
    let mut simulator = create_gpu_simulator(3);
    assert_matches_baseline(
        &simulator.run_to_completion(|simulator| simulator.hosts[0].worker.faults.device_error = true),
    );
    assert!(simulator.get_counters().device_failures > 1);
    assert!(simulator.has_logged("its device failed"));
}

#[test]
fn stage_on_a_faulty_gpu_waits_for_a_healthy_gpu_that_is_busy() {
    let mut high_priority_job = jobs::build_single_stage(2, 3000);
    high_priority_job.options.resources.priority = 1;
    high_priority_job.options.resources.max_workers = Some(1);
    let mut simulator = Simulator::new(jobs::build_default_job(1), 1, 0).with_gpus();
    simulator.submit_job(high_priority_job);
    simulator.advance_seconds(2);
    simulator.hosts.push(Default::default());
    assert_matches_baseline(
        &simulator.run_to_completion(|simulator| simulator.hosts[1].worker.faults.device_error = true),
    );
    assert!(simulator.get_counters().device_failures > 5);
}

#[test]
fn step_that_fails_on_every_device_fails_its_stage() {
    for worker_count in [1, 2, 8] {
        let mut simulator = Simulator::new(jobs::build_single_stage(1, 100), worker_count, 0).with_gpus();
        let run = simulator.run_to_completion(|simulator| {
            // Every attempt replays the steps before the failing one.
            simulator.shared.checkpoints.clear();
            for worker in simulator.hosts.iter_mut().map(|host| &mut host.worker) {
                worker.faults.device_error = worker.get_step() == Some(7);
            }
        });
        assert_eq!(run.state, RunState::Failed);
        let reason = run.reason.unwrap();
        assert!(reason.contains("5 consecutive device failures") && reason.contains("the last: Device"), "{reason}");
    }
}

#[test]
fn step_that_kills_each_worker_fails_its_stage_although_earlier_steps_replay() {
    let mut simulator = Simulator::new(jobs::build_single_stage(1, 100), 1, 0);
    let mut kill_count = 0;
    let run = simulator.run_to_completion(|simulator| {
        simulator.shared.checkpoints.clear();
        if simulator.hosts[0].worker.get_step() == Some(13) {
            simulator.crash_worker(0, 1);
            kill_count += 1;
        }
    });
    assert!(run.reason.unwrap().contains("20 workers in a row died"));
    assert_eq!(kill_count, 20);
}

#[test]
fn worker_deaths_on_different_steps_do_not_fail_a_stage() {
    let mut simulator = Simulator::new(jobs::build_single_stage(1, 200), 1, 0);
    simulator.shared.discards_prefixes = true;
    // After the first death, 30 more occur before the stage has regained that step.
    let mut kill_steps: Vec<u64> = (1..=30).rev().map(|index| 6 * index).chain([190]).collect();
    let run = simulator.run_to_completion(|simulator| {
        simulator.shared.checkpoints.clear();
        let step = simulator.hosts[0].worker.get_step();
        if kill_steps.pop_if(|kill_step| Some(*kill_step) == step).is_some() {
            simulator.crash_worker(0, 1);
        }
    });
    assert_eq!((run.state, kill_steps.len()), (RunState::Done, 0), "{:?}", run.reason);
}

#[test]
fn allocation_failure_is_retried_on_other_gpus_and_then_fails_the_stage() {
    let mut simulator = create_gpu_simulator(1);
    let run = simulator.run_to_completion(|simulator| simulator.hosts[0].worker.faults.allocation_failure = true);
    assert!(run.reason.unwrap().contains("OutOfMemory"));

    let mut simulator = start_long_stage(2, 1000);
    let run = simulator.run_to_completion(|simulator| simulator.hosts[0].worker.faults.allocation_failure = true);
    assert_eq!(run.state, RunState::Done, "{:?}", run.reason);
    assert!(simulator.shared.fault_counts.get(FaultKind::AllocationFailure) > 3);
}

#[test]
fn health_check_does_not_end_a_cooldown() {
    let mut simulator = start_long_stage(2, 4000);
    simulator.hosts[0].worker.faults.allocation_failure = true;
    simulator.advance_seconds(3);
    assert_eq!(count_workers_in_cooldown(&simulator), 1);
    simulator.deliver_event(Event::HealthCheckRequested);
    simulator.advance_seconds(1);
    let results = simulator.get_scheduler().get_health_check_results().unwrap();
    assert_eq!(results.iter().map(|result| result.busy).collect::<Vec<_>>(), [false, true]);
    assert_eq!(count_workers_in_cooldown(&simulator), 1);
    simulator.advance_seconds(15);
    assert_eq!(simulator.list_group_sizes(), [2]);
}
