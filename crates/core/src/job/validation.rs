//! Validation of a submitted job: the invariants on which the scheduler relies, and the checks that need the datasets.

use super::Job;
use super::search_validation::validate_search;
use crate::architecture::{MAX_FEATURE_COUNT, ParameterPatterns};
use crate::dataset::DatasetRef;
use crate::experiment_config::{PretrainMode, PwSearch, TrainingConfig};
use crate::identifier::is_valid_identifier;
use crate::lr_schedule::LrSchedule;
use crate::pipeline::{Bucket, Pipeline};
use crate::prediction::{MAX_SHARDS, PredictionJob};
use crate::provenance::{TagError, validate_tags};
use crate::run_options::RunOptions;
use crate::sweep::{MAX_PIPELINES, Sweep};

/// The maximum length of an experiment's name, in bytes.
pub const MAX_NAME_LENGTH: usize = 64;
/// The maximum number of datasets over all pipelines of a job. Each dataset is one stage.
pub const MAX_STAGES: usize = 100_000;

/// The maximum sequence length of a dataset, in bases. Cell counts cannot overflow below it.
const MAX_SEQUENCE_LENGTH: usize = 1 << 20;
/// The minimum lower bound of a search for `pw`.
const MIN_SEARCHED_PW: f64 = 1e-3;

/// A job is invalid.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum JobError {
    /// One value violates its constraint.
    #[error("`{key}` must be {expected}, got {actual}")]
    InvalidValue {
        /// The value's dotted key in the experiment file, or its field in the job.
        key: String,
        /// The constraint.
        expected: String,
        /// The value.
        actual: String,
    },
    /// The tags are invalid.
    #[error(transparent)]
    Tags(#[from] TagError),
    /// The job has this many stages, which exceeds [`MAX_STAGES`].
    #[error("a run may have at most {MAX_STAGES} stages, and this has {0}")]
    TooManyStages(usize),
    /// Two consecutive rungs of a trial are identical, because another limit ends training before either budget.
    #[error(
        "`sweep.halving`: budgets of {} and {} {unit} train for the same number of steps, because `{limit_key}` ends \
         training first; remove or raise `{limit_key}`",
        .budgets[0], .budgets[1]
    )]
    IneffectiveBudget {
        /// The budgets of the two rungs.
        budgets: [u64; 2],
        /// Their unit: `epochs` or `steps`.
        unit: String,
        /// The dotted key of the other limit.
        limit_key: String,
    },
}

impl Job {
    /// Checks the job. A job from the API need not come from a validated experiment file.
    pub fn validate(&self) -> Result<(), JobError> {
        if !is_valid_identifier(&self.name) || self.name.len() > MAX_NAME_LENGTH {
            let expected = format!("an identifier of at most {MAX_NAME_LENGTH} characters");
            return reject_value("name", expected, format!("{:?}", self.name));
        }
        if let Some(target) = &self.options.target
            && !is_valid_identifier(target.get_model_name())
        {
            return reject_value("target.model", "an identifier", format!("{:?}", target.get_model_name()));
        }
        validate_tags(&self.provenance.tags)?;
        if let Some(prediction) = &self.prediction {
            return self.validate_prediction(prediction);
        }
        self.validate_pipeline_count()?;
        self.pipelines.iter().try_for_each(validate_pipeline)?;
        let stage_count = self.iter_buckets().flat_map(Bucket::iter_datasets).count();
        if stage_count > MAX_STAGES {
            return Err(JobError::TooManyStages(stage_count));
        }
        let Some(sweep) = &self.sweep else { return Ok(()) };
        validate_budgets(sweep, &self.pipelines)?;
        sweep.search.iter().try_for_each(|search| validate_search(search, sweep, &self.pipelines))
    }

    fn validate_prediction(&self, prediction: &PredictionJob) -> Result<(), JobError> {
        let shard_count = prediction.shards.len();
        if !(1..=MAX_SHARDS).contains(&shard_count) {
            return reject_value("prediction.shards", format!("a list of 1 to {MAX_SHARDS} shards"), shard_count);
        }
        let options = RunOptions { resources: self.options.resources.clone(), ..RunOptions::default() };
        if !self.pipelines.is_empty() || self.sweep.is_some() || self.rerun.is_some() || self.options != options {
            let expected = "absent if the job has pipelines, a sweep, `rerun` or options other than `resources`";
            return reject_value("prediction", expected, "a prediction");
        }
        Ok(())
    }

    fn validate_pipeline_count(&self) -> Result<(), JobError> {
        let expected_count = match self.sweep.as_ref().map(|sweep| (sweep, sweep.count_pipelines())) {
            None => 1,
            Some((_, Some(count))) => count,
            Some((sweep, None)) => {
                let expected = format!("from 1 to {MAX_PIPELINES} combinations of trial, rung and seed");
                let actual = format!("{} x {} x {}", sweep.trials.len(), sweep.count_rungs(), sweep.count_repeats());
                return reject_value("sweep", expected, actual);
            }
        };
        if self.pipelines.len() != expected_count {
            return reject_value("pipelines", format!("a list of length {expected_count}"), self.pipelines.len());
        }
        Ok(())
    }
}

pub(super) fn reject_value(
    key: impl Into<String>,
    expected: impl Into<String>,
    actual: impl ToString,
) -> Result<(), JobError> {
    Err(JobError::InvalidValue { key: key.into(), expected: expected.into(), actual: actual.to_string() })
}

pub(super) fn validate_pipeline(pipeline: &Pipeline) -> Result<(), JobError> {
    let validate_patterns = |patterns: &ParameterPatterns, section: &str| {
        if patterns.is_empty() || pipeline.experiment.network.is_exported() {
            return Ok(());
        }
        reject_value(format!("{section}.parameter_patterns"), "empty for a built-in network", format!("{patterns:?}"))
    };
    if let PretrainMode::Train(config) = &pipeline.experiment.pretrain {
        validate_patterns(&config.parameter_patterns, "pretrain")?;
        validate_training(&config.training, "pretrain")?;
        config.pw_search.iter().try_for_each(validate_pw_search)?;
    }
    if let Some(config) = &pipeline.experiment.finetune {
        validate_patterns(&config.parameter_patterns, "finetune")?;
        validate_training(&config.training, "finetune")?;
    }
    let features = &pipeline.experiment.data.features;
    if features.len() > MAX_FEATURE_COUNT {
        return reject_value("data.features", format!("a list of at most {MAX_FEATURE_COUNT} names"), features.len());
    }
    pipeline.buckets.iter().flat_map(Bucket::iter_datasets).try_for_each(validate_dataset)
}

/// `section` is `pretrain` or `finetune`.
fn validate_training(config: &TrainingConfig, section: &str) -> Result<(), JobError> {
    let reject_zero = |key| reject_value(format!("{section}.{key}"), "at least 1", 0);
    if config.batch_size == 0 {
        return reject_zero("batch");
    }
    if matches!(config.schedule, LrSchedule::Plateau(plateau) if plateau.patience == 0) {
        return reject_zero("schedule.plateau.patience");
    }
    match (config.epochs, config.steps) {
        (Some(0), _) => reject_zero("epochs"),
        (_, Some(0)) => reject_zero("steps"),
        (None, None) => reject_value(format!("{section}.epochs"), format!("set unless `{section}.steps` is"), "null"),
        _ => Ok(()),
    }
}

fn validate_pw_search(&PwSearch { low, high, steps }: &PwSearch) -> Result<(), JobError> {
    let is_valid_interval = MIN_SEARCHED_PW <= low && low < high;
    if !is_valid_interval {
        let expected = format!("[low, high] with {MIN_SEARCHED_PW} <= low < high");
        return reject_value("pretrain.pw.search", expected, format!("[{low}, {high}]"));
    }
    if steps == Some(0) {
        return reject_value("pretrain.pw.steps", "at least 1", 0);
    }
    Ok(())
}

fn validate_dataset(dataset: &DatasetRef) -> Result<(), JobError> {
    if dataset.train_count == 0 {
        return reject_value("dataset.train_count", "at least 1", 0);
    }
    if !(1..=MAX_SEQUENCE_LENGTH).contains(&dataset.max_length) {
        return reject_value("dataset.max_length", format!("from 1 to {MAX_SEQUENCE_LENGTH}"), dataset.max_length);
    }
    Ok(())
}

/// Fails if `steps` caps a budget in epochs, or `epochs` one in steps, so that two rungs of a trial are identical.
/// `pipelines` must be those of `sweep`.
pub(super) fn validate_budgets(sweep: &Sweep, pipelines: &[Pipeline]) -> Result<(), JobError> {
    let Some(halving) = &sweep.halving else { return Ok(()) };
    let (section, unit) = halving.key.split_once('.').unwrap_or_default();
    for trial in 0..sweep.trials.len() {
        let count_rung_steps = |rung| count_stage_steps(&pipelines[sweep.get_pipeline_index(trial, rung, 0)], section);
        let equals_previous_rung = |&rung: &usize| count_rung_steps(rung - 1) == count_rung_steps(rung);
        if let Some(rung) = (1..sweep.count_rungs()).find(equals_previous_rung) {
            return Err(JobError::IneffectiveBudget {
                budgets: [halving.budgets[rung - 1], halving.budgets[rung]],
                unit: unit.to_owned(),
                limit_key: format!("{section}.{}", if unit == "epochs" { "steps" } else { "epochs" }),
            });
        }
    }
    Ok(())
}

/// Returns the step count of each stage in `section`, which is `pretrain` or `finetune`.
fn count_stage_steps(pipeline: &Pipeline, section: &str) -> Vec<u64> {
    let buckets = pipeline.buckets.iter();
    match (section, &pipeline.experiment.pretrain, &pipeline.experiment.finetune) {
        ("pretrain", PretrainMode::Train(config), _) => buckets
            .filter_map(|bucket| bucket.initialization.get_dataset())
            .map(|dataset| config.training.count_steps(dataset.train_count))
            .collect(),
        ("finetune", _, Some(config)) => buckets
            .flat_map(|bucket| &bucket.families)
            .map(|(_, dataset)| config.training.count_steps(dataset.train_count))
            .collect(),
        _ => Vec::new(),
    }
}
