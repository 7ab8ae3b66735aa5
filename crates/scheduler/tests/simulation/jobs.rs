//! Small jobs that together exercise every policy.

use std::path::Path;

use stemloop_config::{ExperimentFile, PipelineConfig};
use stemloop_core::Digest;
use stemloop_core::dataset::DatasetRef;
use stemloop_core::experiment_config::FamilyFilter;
use stemloop_core::job::Job;
use stemloop_core::pipeline::{Bucket, Initialization, Pipeline};

const EXPERIMENT: &str = "
data: {sources: [none]}
pretrain:
  loss: weighted_logistic
  pw: {search: [1, 8], steps: 3}
  batch: 8
  micro_batch_cells: 8192
  epochs: 10
  schedule: {plateau: {patience: 2, stop_after: 5}}
finetune: {batch: 8, epochs: 3, micro_batch_cells: 8192}
";

/// Returns a job with a search for `pw`, pre-training, and three families.
pub fn build_default_job(seed: u64) -> Job {
    build_job(&[&format!("seed={seed}")])
}

/// Returns a sweep with rungs of four trials, two trials and one trial, which share their pre-training.
pub fn build_halving_sweep(seed: u64) -> Job {
    let halving = "sweep.halving={key: finetune.epochs, budgets: [1, 2, 3], factor: 2}";
    build_job(&[&format!("seed={seed}"), "sweep.grid.finetune.lr=[1, 2, 3, 4]", halving, "pretrain.epochs=2"])
}

/// Returns a search of `trial_count` trials in batches of two, followed by one round of halving.
pub fn build_search(seed: u64, trial_count: usize) -> Job {
    let sweep = format!(
        "sweep={{search: {{method: tpe, trials: {trial_count}, batch: 2}}, random: {{finetune.lr: {{log: [1, 4]}}}}, \
         halving: {{key: finetune.steps, budgets: [1, 2], factor: 6}}, draw_seed: {seed}}}"
    );
    let job = build_job(&["pretrain.epochs=1", "finetune={batch: 8, strategy: full}", &sweep]);
    job.validate().unwrap();
    job
}

/// Returns a sweep in which each trial has its own pre-training, and therefore unblocks its own fine-tuning stages.
pub fn build_random_sweep(trial_count: usize) -> Job {
    let sweep = format!("sweep={{random: {{pretrain.lr: {{log: [1e-4, 1]}}}}, draws: {trial_count}}}");
    build_job(&["pretrain={batch: 8, steps: 1}", "finetune={batch: 8, steps: 1}", &sweep])
}

/// Returns a job with one stage of 2,000 steps that can use eight CPU workers.
pub fn build_long_job(submitter: &str, seed: u64, priority: i32) -> Job {
    let seed = format!("seed={seed}");
    let priority = format!("resources.priority={priority}");
    let mut job = build_job(&[&seed, &priority, "pretrain={batch: 8, steps: 2000}", "finetune=false"]);
    job.provenance.submitter = submitter.into();
    job
}

/// Returns a job with one stage of `step_count` steps that can use eight CPU or GPU workers.
pub fn build_single_stage(seed: u64, step_count: u64) -> Job {
    let pretrain = format!("pretrain={{batch: 8, steps: {step_count}, micro_batch_cells: 8192}}");
    build_job(&[&format!("seed={seed}"), &pretrain, "finetune=false"])
}

/// Returns the default experiment with `overrides`, which have the syntax of `--set`.
pub fn build_job(overrides: &[&str]) -> Job {
    let overrides: Vec<String> = overrides.iter().map(|setting| setting.to_string()).collect();
    let file = ExperimentFile::parse(Path::new("simulated.yaml"), EXPERIMENT, &overrides).unwrap();
    let families = [("a", 7), ("b", 7), ("unvalidated", 0)]
        .map(|(name, valid_count)| (name.into(), build_dataset(name, 20, valid_count)));
    let initialization = Initialization::Pretrain(build_dataset("all", 37, 11));
    let bucket = Bucket { max_length: 512, initialization, families: families.into() };
    let build_pipeline = |config: PipelineConfig| Pipeline {
        experiment: config.experiment,
        buckets: vec![bucket.clone()],
        pretrain_families: FamilyFilter::All,
    };
    Job {
        name: file.name,
        options: file.options,
        pipelines: file.pipelines.into_iter().map(build_pipeline).collect(),
        sweep: file.sweep,
        rerun: None,
        provenance: Default::default(),
        prediction: None,
    }
}

/// Returns a dataset whose digest is derived from `name`.
pub fn build_dataset(name: &str, train_count: usize, valid_count: usize) -> DatasetRef {
    DatasetRef {
        blob: Digest::from_content(name.as_bytes()),
        train_count,
        valid_count,
        test_count: 5,
        max_length: 128,
        train_cells: train_count as u64 * 10_000,
    }
}
