//! Shared prefixes: stages continue from common checkpoints, and end like stages in an empty store.

use std::path::PathBuf;

use stemloop_core::status::{RunStatus, StageStatus};

use crate::records::age_files;
use crate::support::{TestWorkspace, get_stage};

const EXPERIMENT: &str = "\
name: tiny
data:
  sources: [rna.csv.gz]
  length: {max: 72}
  split: {train: 0.3, valid: 0.1, test: 0.6}
model: {preset: compact, dim: 16, ffn: 16, channels: [16, 16], blocks: 0, dropout: 0.1}
pretrain: {batch: 4, shards: 2, mutate: 0.2}
";

fn create_workspace() -> TestWorkspace {
    let workspace = TestWorkspace::new();
    workspace.write("tiny.yaml", EXPERIMENT);
    workspace
}

fn train_stage(workspace: &TestWorkspace, arguments: &str) -> StageStatus {
    get_stage(&workspace.train(arguments), "pretrain").clone()
}

/// Counts from the workers' own reports, which are independent of `reused_steps`.
fn count_computed_sequences(stage: &StageStatus) -> u64 {
    stage.sequences_by_worker.values().sum()
}

#[track_caller]
fn assert_same_result(stage: &StageStatus, plain: &StageStatus) {
    assert!(plain.reused_steps == 0 && !plain.cached && plain.weights_sha256.is_some());
    assert_eq!((stage.weights_sha256, stage.steps), (plain.weights_sha256, plain.steps));
    assert_eq!((&stage.validations, &stage.metrics, &stage.notes), (&plain.validations, &plain.metrics, &plain.notes));
}

fn list_prefix_files(workspace: &TestWorkspace) -> Vec<PathBuf> {
    let list_directory = |path| std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<PathBuf> =
        list_directory(workspace.path(".stemloop/prefixes")).flat_map(list_directory).collect();
    paths.sort();
    paths
}

#[test]
fn run_extended_from_two_epochs_to_six_computes_only_the_new_steps() {
    let workspace = create_workspace();
    let short = train_stage(&workspace, "--set pretrain.epochs=2 --workers 2");
    // The decay takes the second epoch, whose first step still has the peak learning rate.
    let shared_steps = short.steps / 2 + 1;
    let plan: RunStatus = workspace.run_stemloop("plan tiny.yaml --json --set pretrain.epochs=6").expect(0).json();
    assert_eq!(get_stage(&plan, "pretrain").reused_steps, shared_steps);

    let extended = train_stage(&workspace, "--set pretrain.epochs=6 --summary summary.md");
    let plain = train_stage(&workspace, "--set pretrain.epochs=6 --store empty");
    assert_same_result(&extended, &plain);
    assert_eq!(extended.reused_steps, shared_steps);
    let expected_sequences = 5 * plain.train_records as u64 - 4;
    assert_eq!((count_computed_sequences(&extended), extended.sequences), (expected_sequences, expected_sequences));
    assert_eq!(extended.loss_curve[0], short.loss_curve[0]);
    let description = format!("{} computed, {shared_steps} reused", extended.steps - shared_steps);
    assert!(workspace.read("summary.md").contains(&description));
    assert!(workspace.run_stemloop("status --store .stemloop").expect(0).stdout.contains(&description));

    let verification = workspace.run_stemloop("verify tiny").expect(0);
    assert!(verification.stderr.contains(&format!("done, {} steps", plain.steps)), "{}", verification.stderr);
}

#[test]
fn corrupt_or_collected_prefix_checkpoint_only_costs_recomputation() {
    let workspace = create_workspace();
    let format_arguments = |steps| format!("--set pretrain.schedule=constant --set pretrain.steps={steps}");
    workspace.train(&format_arguments(6));
    let paths = list_prefix_files(&workspace);
    assert_eq!(paths.len(), 4, "{paths:?}");
    std::fs::write(&paths[3], "corrupt").unwrap();
    let stage = train_stage(&workspace, &format_arguments(8));
    assert_eq!(stage.reused_steps, 3);
    assert_same_result(&stage, &train_stage(&workspace, &format!("{} --store empty", format_arguments(8))));

    age_files(&workspace.path(".stemloop"), 6);
    assert_eq!(workspace.run_stemloop("gc").expect(0).stdout, "");
    age_files(&workspace.path(".stemloop"), 2);
    assert_eq!(workspace.run_stemloop("gc").expect(0).stdout.matches("prefixes/").count(), 8);
    assert_eq!(train_stage(&workspace, &format_arguments(10)).reused_steps, 0);

    // The end of any run also evicts expired checkpoints.
    age_files(&workspace.path(".stemloop"), 8);
    workspace.train(&format_arguments(10));
    assert!(!workspace.path(".stemloop/prefixes").exists() || list_prefix_files(&workspace).is_empty());
}

#[test]
fn halving_sweep_costs_at_most_15_percent_more_than_ideal_resumption() {
    let workspace = create_workspace();
    let sweep = r#"--set sweep={"random":{"pretrain.lr":{"log":[1e-4,3e-2]}},"draws":27}
        --set sweep.halving={"key":"pretrain.epochs","budgets":[1,3,9]}"#;
    let run = workspace.train(&format!("{sweep} --workers 2"));
    let winner = get_stage(&run, &run.trials[0].stages[0]);
    assert_eq!((run.stages[1..].len(), run.trials[0].budget), (27 + 9 + 3, Some(9)));

    let computed_steps: u64 = run.stages.iter().map(|stage| stage.steps - stage.reused_steps).sum();
    let computed_sequences: u64 = run.stages.iter().map(count_computed_sequences).sum();
    let ideal_epochs = 27 + 9 * 2 + 3 * 6;
    let ideal_steps = ideal_epochs * winner.steps / 9;
    println!("{computed_steps} steps, against {ideal_steps} with ideal resumption");
    assert!(100 * computed_steps <= 115 * ideal_steps, "{computed_steps} steps");
    assert!(100 * computed_sequences <= 115 * ideal_epochs * winner.train_records as u64, "{computed_sequences}");

    let learning_rate = &run.trials[0].settings["pretrain.lr"];
    let arguments = format!("--set pretrain.lr={learning_rate} --set pretrain.epochs=9 --store empty");
    assert_same_result(winner, &train_stage(&workspace, &arguments));
}
