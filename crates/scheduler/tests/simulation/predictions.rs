//! Distributed predictions: their shards, their share of the workers, and their failures.

use stemloop_core::Digest;
use stemloop_core::job::Job;
use stemloop_core::prediction::PredictionJob;
use stemloop_core::status::{RunState, StageState};
use stemloop_scheduler::Event;

use crate::faults::create_fault_injector;
use crate::jobs::build_long_job;
use crate::list_deterministic_fields;
use crate::simulator::Simulator;

/// Each shard takes a mock worker one second.
fn build_prediction_job(submitter: &str, shard_count: usize) -> Job {
    let [model, options] = [b"m", b"o"].map(|content| Digest::from_content(content));
    let shards = (0..shard_count).map(|index| Digest::from_json(&index)).collect();
    let mut job = Job::from_prediction("predict", PredictionJob { model, options, shards, needs_libtorch: false });
    job.provenance.submitter = submitter.into();
    job.validate().unwrap();
    job
}

/// Returns how many times each output in the store was computed.
fn list_computation_counts(simulator: &Simulator) -> Vec<usize> {
    simulator.shared.shard_outputs.values().copied().collect()
}

#[test]
fn every_schedule_of_faults_computes_each_shard_once() {
    let mut missing_messages = vec!["which is queued again", "cannot predict shard", "its device failed"];
    for schedule in 0..60 {
        let simulator = Simulator::new(build_prediction_job("ann", 40), 1 + schedule as usize % 5, schedule);
        let mut simulator = if schedule % 3 == 2 { simulator.with_gpus() } else { simulator };
        let status = simulator.run_to_completion(create_fault_injector());
        assert_eq!((status.state, &status.reason), (RunState::Done, &None), "schedule {schedule}");
        let stage = &status.stages[1];
        assert_eq!((stage.state, stage.steps, stage.sequences), (StageState::Done, 40, 400), "schedule {schedule}");
        assert_eq!(list_computation_counts(&simulator), [1; 40], "schedule {schedule}");
        assert!(simulator.shared.shard_outputs.keys().all(|&(_, key)| Some(key) == stage.key));
        missing_messages.retain(|message| !simulator.has_logged(message));
    }
    assert_eq!(missing_messages, [""; 0]);
}

#[test]
fn prediction_takes_its_fair_share_from_training_and_returns_it() {
    let training_job = build_long_job("ann", 1, 0);
    let baseline = Simulator::new(training_job.clone(), 1, 0).run_to_completion(|_| {});
    let mut simulator = Simulator::new(training_job, 6, 0);
    let training_run = simulator.main_run.clone();
    simulator.advance_seconds(3);
    let prediction_run = simulator.submit_job(build_prediction_job("bob", 30));
    simulator.advance_seconds(3);
    for _ in 0..5 {
        assert_eq!(simulator.count_run_workers([&training_run, &prediction_run]), [3, 3]);
        simulator.get_scheduler().assert_invariants();
        simulator.advance_seconds(1);
    }
    simulator.advance_seconds(10);
    assert_eq!(simulator.final_statuses[&prediction_run].state, RunState::Done);
    assert_eq!(simulator.count_run_workers([&training_run]), [6]);
    assert_eq!(list_deterministic_fields(&simulator.run_to_completion(|_| {})), list_deterministic_fields(&baseline));
}

#[test]
fn training_preempts_a_prediction_between_shards() {
    let mut simulator = Simulator::new(build_prediction_job("ann", 100), 4, 0);
    let prediction_run = simulator.main_run.clone();
    simulator.advance_seconds(2);
    assert_eq!(simulator.count_run_workers([&prediction_run]), [4]);
    let equal_run = simulator.submit_job(build_long_job("bob", 1, 0));
    simulator.advance_seconds(3);
    assert_eq!(simulator.count_run_workers([&prediction_run, &equal_run]), [2, 2]);
    let high_priority_run = simulator.submit_job(build_long_job("cy", 2, 1));
    simulator.advance_seconds(3);
    assert_eq!(simulator.count_run_workers([&prediction_run, &high_priority_run]), [0, 4]);
    assert_eq!(simulator.get_status().unwrap().state, RunState::Waiting);
    assert_eq!(simulator.run_to_completion(|_| {}).state, RunState::Done);
    assert_eq!(list_computation_counts(&simulator), [1; 100]);
}

#[test]
fn prediction_uses_one_device_class_and_at_most_max_workers() {
    let mut job = build_prediction_job("ann", 20);
    job.options.resources.max_workers = Some(2);
    let mut simulator = Simulator::new(job, 4, 0);
    simulator.hosts[1].device_class = "other";
    let status = simulator.run_to_completion(|_| {});
    assert_eq!(Vec::from_iter(status.stages[1].sequences_by_worker.keys()), ["w0", "w2"]);
}

#[test]
fn cancelled_prediction_releases_its_workers_and_resumes_without_repeating_a_shard() {
    let mut simulator = Simulator::new(build_prediction_job("ann", 20), 2, 0);
    simulator.advance_seconds(5);
    simulator.deliver_event(Event::RunCancelled { run: simulator.main_run.clone(), cancelled_by: "ann".into() });
    let cancelled = simulator.run_to_completion(|_| {});
    assert_eq!(cancelled.state, RunState::Cancelled);
    assert!((1..20).contains(&cancelled.stages[1].steps));
    assert_eq!(simulator.count_run_workers([&simulator.main_run]), [0]);

    simulator.submit_job(build_prediction_job("ann", 20));
    let resumed = simulator.run_to_completion(|_| {});
    let computed_count: u64 = resumed.stages[1].sequences_by_worker.values().sum();
    assert!(computed_count <= 200 - cancelled.stages[1].sequences);
    assert_eq!(list_computation_counts(&simulator), [1; 20]);
}

#[test]
fn stalled_worker_loses_its_shard() {
    let mut simulator = Simulator::new(build_prediction_job("ann", 10), 2, 0);
    simulator.advance_seconds(2);
    simulator.hosts[0].hung_until = u64::MAX;
    assert_eq!(simulator.run_to_completion(|_| {}).state, RunState::Done);
    assert!(simulator.has_logged("it made no progress for 180 s on shard"));
}

#[test]
fn shard_that_kills_every_worker_fails_the_run() {
    let mut simulator = Simulator::new(build_prediction_job("ann", 2), 1, 0);
    let status = simulator.run_to_completion(|simulator| {
        if simulator.hosts[0].worker.task.is_some() {
            simulator.crash_worker(0, 1);
        }
    });
    assert_eq!((status.state, status.stages[1].state), (RunState::Failed, StageState::Failed));
    assert!(status.reason.unwrap().starts_with("predict: shard 1 failed 20 times"));
}
