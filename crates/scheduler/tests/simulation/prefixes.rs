//! Stages with the same first steps compute them once, and have the results of stages that reuse nothing.

use stemloop_core::job::Job;
use stemloop_core::status::{RunState, RunStatus, StageStatus};

use crate::faults::create_fault_injector;
use crate::simulator::Simulator;
use crate::{jobs, list_deterministic_fields};

const FAULT_SCHEDULE_COUNT: u64 = 60;

/// Returns a job with one stage of five steps per epoch, and with the further keys `settings` under `pretrain`.
fn build_pretraining(settings: &str, overrides: &[&str]) -> Job {
    let pretrain = format!("pretrain={{batch: 8, micro_batch_cells: 8192, {settings}}}");
    jobs::build_job(&[&[&pretrain, "finetune=false"], overrides].concat())
}

/// Runs `job` with a store that discards every prefix checkpoint.
fn run_without_reuse(job: &Job) -> RunStatus {
    let mut simulator = Simulator::new(job.clone(), 1, 0);
    simulator.shared.discards_prefixes = true;
    let run = simulator.run_to_completion(|_| {});
    assert!(run.state == RunState::Done && run.stages.iter().all(|stage| stage.reused_steps == 0));
    run
}

/// Runs `job` after the simulator's earlier runs, and checks its results. Returns the status of its last stage.
fn run_next_job(simulator: &mut Simulator, job: Job) -> StageStatus {
    let expected = run_without_reuse(&job);
    let earlier_step_count = simulator.shared.step_count;
    simulator.main_run = simulator.submit_job(job);
    let mut run = simulator.run_to_completion(|_| {});
    assert_eq!(list_deterministic_fields(&run), list_deterministic_fields(&expected));
    let stage = run.stages.pop().unwrap();
    assert_eq!(simulator.shared.step_count - earlier_step_count, stage.steps - stage.reused_steps);
    stage
}

fn start_after_first_run(settings: &str) -> Simulator {
    let mut simulator = Simulator::new(build_pretraining(settings, &[]), 2, 0);
    simulator.run_to_completion(|_| {});
    simulator
}

#[test]
fn longer_stage_and_changed_decay_continue_from_the_last_common_checkpoint() {
    let mut simulator = start_after_first_run("epochs: 2");
    let cases = [
        ("epochs: 6", 6),
        ("epochs: 6, schedule: {wsd: {decay: 0.1}}", 16),
        ("epochs: 6, schedule: {wsd: {decay: 0.7}}", 8),
        ("epochs: 6, schedule: {wsd: {warmup_steps: 4}}", 0),
        ("epochs: 6, lr: 1e-3", 0),
    ];
    for (settings, expected) in cases {
        assert_eq!(run_next_job(&mut simulator, build_pretraining(settings, &[])).reused_steps, expected, "{settings}");
    }
}

#[test]
fn validation_that_only_ends_a_stage_is_not_reused() {
    let mut simulator = start_after_first_run("steps: 7, schedule: constant");
    let stage = run_next_job(&mut simulator, build_pretraining("steps: 12, schedule: constant", &[]));
    let validation_steps: Vec<u64> = stage.validations.iter().map(|validation| validation.step).collect();
    assert_eq!((stage.reused_steps, validation_steps), (7, vec![5, 10, 12]));
}

#[test]
fn early_stopping_is_decided_again_from_the_reused_validations() {
    // No loss improves by this `min_delta`, so training stops after `stop_after + 1` epochs.
    let format_settings = |epochs: u64, stop_after: u32| {
        format!("epochs: {epochs}, schedule: {{plateau: {{min_delta: 9, patience: 1, stop_after: {stop_after}}}}}")
    };
    let mut simulator = start_after_first_run(&format_settings(20, 3));
    for (epochs, stop_after, expected) in [(30, 3, (20, 20)), (30, 5, (20, 30)), (30, 1, (0, 10))] {
        let stage = run_next_job(&mut simulator, build_pretraining(&format_settings(epochs, stop_after), &[]));
        assert_eq!((stage.reused_steps, stage.steps), expected);
    }
}

#[test]
fn rerun_neither_reuses_nor_saves_a_prefix() {
    let mut simulator = start_after_first_run("epochs: 2");
    let rerun = Job { rerun: Some("nonce".into()), ..build_pretraining("epochs: 6", &[]) };
    assert_eq!(run_next_job(&mut simulator, rerun).reused_steps, 0);
    assert_eq!(simulator.shared.prefixes.values().flat_map(|by_step| by_step.keys()).max(), Some(&6));
}

#[test]
fn stages_that_are_submitted_together_compute_their_common_steps_once() {
    let job = build_pretraining("lr: 1e-3", &["sweep.grid.pretrain.steps=[20, 40, 60, 80, 100, 120]"]);
    let expected = list_deterministic_fields(&run_without_reuse(&job));
    for worker_count in [1, 3, 16] {
        let mut simulator = Simulator::new(job.clone(), worker_count, 0);
        assert_eq!(list_deterministic_fields(&simulator.run_to_completion(|_| {})), expected);
        // The longest prefix, and each stage's decay.
        assert_eq!(simulator.shared.step_count, 61 + (9 + 19 + 29 + 39 + 49 + 59), "{worker_count} workers");
    }
}

#[test]
fn run_waits_for_the_prefix_of_another_run_until_that_saves_it_or_is_cancelled() {
    for is_cancelled in [false, true] {
        let mut simulator = Simulator::new(build_pretraining("steps: 2000", &["resources.max_workers=1"]), 2, 0);
        simulator.advance_seconds(2);
        let first_run = simulator.main_run.clone();
        simulator.main_run = simulator.submit_job(build_pretraining("steps: 600", &[]));
        simulator.advance_seconds(1);
        assert_eq!(simulator.get_status().unwrap().reason.unwrap(), "another run is computing its first steps");
        if is_cancelled {
            simulator
                .deliver_event(stemloop_scheduler::Event::RunCancelled { run: first_run, cancelled_by: "a".into() });
        }
        let run = simulator.run_to_completion(|_| {});
        assert_eq!((run.state, run.stages[1].reused_steps), (RunState::Done, if is_cancelled { 0 } else { 301 }));
    }
}

#[test]
fn shared_prefixes_under_faults_match_stages_that_reuse_nothing() {
    let sweeps = [
        "{grid: {pretrain.steps: [7, 10, 23], pretrain.schedule: [constant, {wsd: {warmup_steps: 0, decay: 0.3}}]}}",
        "{grid: {pretrain.epochs: [2, 9], pretrain.schedule.plateau.stop_after: [2, 4]}}",
        "{grid: {finetune.steps: [4, 6, 11], finetune.schedule: [constant, wsd]}}",
        "{grid: {pretrain.lr: [1, 2, 3]}, halving: {key: pretrain.epochs, budgets: [1, 3, 9]}}",
    ];
    let mut reusing_run_count = 0;
    for schedule in 0..FAULT_SCHEDULE_COUNT {
        let sweep = sweeps[schedule as usize % sweeps.len()];
        let finetune = if sweep.contains("finetune") { "finetune.strategy=auto" } else { "finetune=false" };
        let overrides = [&format!("seed={schedule}"), "pretrain.pw=2", finetune, &format!("sweep={sweep}")];
        let job = jobs::build_job(&overrides);
        let expected = list_deterministic_fields(&run_without_reuse(&job));
        let run = Simulator::new(job, 1 + schedule as usize % 5, schedule).run_to_completion(create_fault_injector());
        assert_eq!((run.state, list_deterministic_fields(&run)), (RunState::Done, expected), "schedule {schedule}");
        assert!(run.stages.iter().all(|stage| stage.reused_steps <= stage.steps), "schedule {schedule}");
        reusing_run_count += u64::from(run.stages.iter().any(|stage| stage.reused_steps > 0));
    }
    assert!(reusing_run_count > FAULT_SCHEDULE_COUNT * 9 / 10, "{reusing_run_count}");
}
