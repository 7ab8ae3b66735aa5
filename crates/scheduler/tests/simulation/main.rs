//! Drives the scheduler through seeded schedules of faults, in virtual time.
//!
//! A mock worker's weights are a hash of every step that it has applied and of that step's learning rate, and its
//! scores are a function of its weights. A lost or repeated step, a learning-rate reduction at a different epoch, or a
//! wrong best epoch therefore changes a stage's final weights.
//!
//! `SCHEDULES=10000` sets the number of schedules, and `FIRST_SCHEDULE=n SCHEDULES=1` repeats one.

mod complexity;
mod device;
mod fair_share;
mod fault_counts;
mod faults;
mod gpu_faults;
mod group_size;
mod host;
mod jobs;
mod predictions;
mod prefixes;
mod queries;
mod remaining_time;
mod scheduling;
mod search;
mod simulator;
mod sweeps;
mod teams;
mod worker;

use std::collections::BTreeSet;

use stemloop_core::status::{RunState, RunStatus};
use strum::VariantArray;

use fault_counts::{FaultCounts, FaultKind};
use faults::create_fault_injector;
use simulator::Simulator;

/// From this many schedules on, every kind of fault and every recovery path must occur.
const DEFAULT_SCHEDULE_COUNT: u64 = 300;

/// A fragment of the log message of each recovery path.
const RECOVERY_MESSAGES: [&str; 12] = [
    "was lost near step",
    "it sent no heartbeat",
    "it made no progress",
    "its weights differ from its peers'",
    "rolling back to the checkpoint",
    "resuming at step",
    "StoreUnreachable; retrying",
    "is pre-empted for run",
    "discarded a corrupt collective",
    "its device failed",
    "retrying without the worker that ran out of memory",
    "falling back to Gloo",
];

#[test]
fn every_schedule_of_faults_matches_the_fault_free_baseline() {
    let get_env_var = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first_schedule: u64 = get_env_var("FIRST_SCHEDULE", 0);
    let schedule_count = get_env_var("SCHEDULES", DEFAULT_SCHEDULE_COUNT);
    let mut fault_counts = FaultCounts::default();
    let mut missing_messages = BTreeSet::from(RECOVERY_MESSAGES);
    for schedule in first_schedule..first_schedule + schedule_count {
        let job =
            if schedule % 4 == 3 { jobs::build_halving_sweep(schedule) } else { jobs::build_default_job(schedule) };
        let create_simulator = |worker_count| {
            let simulator = Simulator::new(job.clone(), worker_count, schedule);
            if schedule % 3 == 2 { simulator.with_gpus() } else { simulator }
        };
        let baseline = create_simulator(1).run_to_completion(|_| {});
        assert_eq!(baseline.state, RunState::Done);
        let mut simulator = create_simulator(1 + schedule as usize % 5);
        let faulted = simulator.run_to_completion(create_fault_injector());
        assert_eq!((faulted.state, &faulted.reason), (RunState::Done, &None), "schedule {schedule}");
        assert_eq!(list_deterministic_fields(&faulted), list_deterministic_fields(&baseline), "schedule {schedule}");
        fault_counts.merge(&simulator.shared.fault_counts);
        missing_messages.retain(|message| !simulator.has_logged(message));
    }
    println!("{fault_counts:?}");
    if schedule_count >= DEFAULT_SCHEDULE_COUNT {
        let missing_kinds: Vec<_> = FaultKind::VARIANTS.iter().filter(|&&kind| fault_counts.get(kind) == 0).collect();
        assert!(missing_kinds.is_empty(), "these kinds of fault never took effect: {missing_kinds:?}");
        assert!(missing_messages.is_empty(), "these recovery paths were never taken: {missing_messages:?}");
    }
}

/// Formats the parts of `run` that must not depend on workers or faults.
fn list_deterministic_fields(run: &RunStatus) -> Vec<String> {
    let stages = run.stages.iter().map(|stage| {
        let decisions = (stage.steps, stage.strategy, &stage.notes, stage.threshold);
        format!("{} {decisions:?} {:?} {:?} {:?}", stage.name, stage.weights_sha256, stage.validations, stage.metrics)
    });
    stages.chain(run.model.clone()).chain([format!("{:?}", run.trials)]).collect()
}
