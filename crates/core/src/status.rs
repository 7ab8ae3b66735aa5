//! The user-visible status of runs, stages and workers: the objects that `--json` prints.

mod stage;
mod worker;

use serde::{Deserialize, Serialize};
pub use stage::{StageState, StageStatus};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};
pub use worker::{WorkerState, WorkerStatus};

use crate::attempt::{AttemptId, RunId, get_first_attempt};
use crate::job::Job;
use crate::metrics::{EvaluationSplit, Metric, MetricName};
use crate::stage::StageKind;
use crate::sweep::TrialSettings;

/// The status of one attempt of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunStatus {
    /// The run's ID.
    #[serde(rename = "run")]
    pub run_id: RunId,
    /// The number of this attempt within the run; 0 in a plan.
    #[serde(default = "get_first_attempt")]
    pub attempt: u32,
    /// The attempt's state.
    pub state: RunState,
    /// Why it is waiting, or why it failed.
    pub reason: Option<String>,
    /// The reference of its model set, once that is stored.
    pub model: Option<String>,
    /// The location of its HTML report, once that is stored.
    pub report: Option<String>,
    /// The name of its device class; `None` until it is pinned to one.
    #[serde(rename = "class")]
    pub device_class: Option<String>,
    /// The release of stemloop that executes it.
    pub code_version: String,
    /// The experiment's tags.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// The stages that are known so far.
    pub stages: Vec<StageStatus>,
    /// The results of its gates, once they are evaluated.
    pub gates: Vec<GateStatus>,
    /// A sweep's leaderboard, best first.
    pub trials: Vec<TrialStatus>,
    /// The registry entry of its model set.
    #[serde(rename = "registered")]
    pub registration: Option<Registration>,
    /// The name of the user who submitted it.
    pub submitter: String,
    /// See [`crate::run_options::Resources::priority`].
    pub priority: i32,
    /// The Unix timestamp of its submission, in seconds.
    pub submitted_at: u64,
    /// The Unix timestamp of its end, in seconds.
    pub ended_at: Option<u64>,
    /// The estimated wall-clock time until it ends, with its current workers and without early stopping.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remaining_seconds: Option<f64>,
    /// The time summed over workers, of the stages that were not cached.
    pub device_seconds: f64,
}

impl RunStatus {
    /// Creates the status of a waiting run.
    pub fn new(run_id: RunId, job: &Job, stages: Vec<StageStatus>) -> Self {
        let computed_stages = stages.iter().filter(|stage| !stage.cached);
        Self {
            run_id,
            attempt: job.provenance.attempt,
            state: RunState::Waiting,
            reason: None,
            model: None,
            report: None,
            device_class: None,
            code_version: env!("CARGO_PKG_VERSION").to_owned(),
            tags: job.provenance.tags.clone(),
            // `Iterator::sum` would give -0.0 for no stages.
            device_seconds: computed_stages.fold(0.0, |sum, stage| sum + stage.device_seconds),
            stages,
            gates: Vec::new(),
            trials: Vec::new(),
            registration: None,
            submitter: job.provenance.submitter.clone(),
            priority: job.options.resources.priority,
            submitted_at: job.provenance.submitted_at,
            ended_at: None,
            remaining_seconds: None,
        }
    }

    /// Returns the attempt that this status describes.
    pub fn get_attempt_id(&self) -> AttemptId {
        AttemptId { run_id: self.run_id.clone(), number: self.attempt }
    }

    /// Iterates over the stages that produce the model set. In a sweep, they are those of the best trial so far.
    pub fn iter_model_stages(&self) -> impl Iterator<Item = &StageStatus> {
        let is_in_best_trial =
            |stage: &&StageStatus| self.trials.first().is_none_or(|best| best.stages.contains(&stage.name));
        self.stages.iter().filter(|stage| stage.kind.produces_model()).filter(is_in_best_trial)
    }

    /// Returns the F1 on `split`, pooled over the fine-tuned models, or over the pre-trained ones if there are no
    /// others. It is `None` until all of those models are done.
    pub fn compute_final_f1(&self, split: EvaluationSplit) -> Option<f64> {
        let has_finetuning = self.iter_model_stages().any(|stage| stage.kind == StageKind::Finetune);
        let is_final = |stage: &&StageStatus| !has_finetuning || stage.kind == StageKind::Finetune;
        let final_stages = self.iter_model_stages().filter(is_final);
        let metrics: Option<Vec<_>> =
            final_stages.map(|stage| (stage.state == StageState::Done).then_some(&stage.metrics)).collect();
        Some(Metric { split, name: MetricName::F1 }.compute_pooled_mean(metrics?)?.0)
    }

    /// If the attempt has ended, marks each stage and trial that was in progress as cancelled. The dependents of a
    /// failed stage stay blocked.
    pub fn cancel_unfinished_work(&mut self) {
        if !self.state.is_terminal() {
            return;
        }
        self.remaining_seconds = None;
        let has_failed_stage = self.stages.iter().any(|stage| stage.state == StageState::Failed);
        let keeps_blocked_stages = self.state == RunState::Failed && has_failed_stage;
        for stage in &mut self.stages {
            let is_cancelled = match stage.state {
                StageState::Queued | StageState::Running => true,
                StageState::Blocked => !keeps_blocked_stages,
                StageState::Done | StageState::Failed | StageState::Cancelled => false,
            };
            if is_cancelled {
                stage.state = StageState::Cancelled;
                stage.remaining_seconds = None;
            }
        }
        for trial in self.trials.iter_mut().filter(|trial| trial.state == TrialState::Running) {
            trial.state = TrialState::Cancelled;
        }
    }

    /// Returns the attempt's row in `stemloop list`.
    pub fn to_summary(&self) -> RunSummary {
        let worker_stages = self.stages.iter().filter(|stage| stage.kind.runs_on_workers());
        let compute_f1 = |split| self.compute_final_f1(split).filter(|_| self.state.is_terminal());
        RunSummary {
            run_id: self.run_id.clone(),
            attempt: self.attempt,
            state: self.state,
            reason: self.reason.clone(),
            tags: self.tags.clone(),
            submitter: self.submitter.clone(),
            priority: self.priority,
            submitted_at: self.submitted_at,
            ended_at: self.ended_at,
            done_stage_count: worker_stages.clone().filter(|stage| stage.state == StageState::Done).count(),
            stage_count: worker_stages.count(),
            valid_f1: compute_f1(EvaluationSplit::Valid),
            test_f1: compute_f1(EvaluationSplit::Test),
            device_seconds: self.device_seconds,
            version: self.registration.as_ref().map(|registration| registration.version.clone()),
        }
    }
}

/// A row of `stemloop list`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    /// The run's ID.
    #[serde(rename = "run")]
    pub run_id: RunId,
    /// The number of the attempt within the run.
    pub attempt: u32,
    /// The attempt's state.
    pub state: RunState,
    /// Why it is waiting, or why it failed.
    pub reason: Option<String>,
    /// The experiment's tags.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// The name of the user who submitted it.
    pub submitter: String,
    /// See [`crate::run_options::Resources::priority`].
    pub priority: i32,
    /// The Unix timestamp of its submission, in seconds.
    pub submitted_at: u64,
    /// The Unix timestamp of its end, in seconds.
    pub ended_at: Option<u64>,
    /// How many of the `stage_count` stages are done.
    #[serde(rename = "stages_done")]
    pub done_stage_count: usize,
    /// The number of known stages that run on workers.
    #[serde(rename = "stages")]
    pub stage_count: usize,
    /// [`RunStatus::compute_final_f1`] on the validation records, once the attempt has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub valid_f1: Option<f64>,
    /// The same on the test records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test_f1: Option<f64>,
    /// The time summed over workers, of the stages that were not cached.
    pub device_seconds: f64,
    /// The registered version of its model set, as in `rna@3`.
    pub version: Option<String>,
}

impl RunSummary {
    /// Returns the attempt that this summary describes.
    pub fn get_attempt_id(&self) -> AttemptId {
        AttemptId { run_id: self.run_id.clone(), number: self.attempt }
    }
}

/// The state of an attempt.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunState {
    /// It has no worker.
    Waiting,
    /// It is in progress.
    Running,
    /// It completed, and every gate passed.
    Done,
    /// It ended with an error.
    Failed,
    /// Training completed, but a gate did not pass.
    GateFailed,
    /// A user cancelled it.
    Cancelled,
    /// The process that executed it stopped. Submitting the job again resumes it.
    Interrupted,
}

impl RunState {
    /// Returns whether the attempt has ended.
    pub fn is_terminal(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }
}

/// The result of one check of a gate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GateStatus {
    /// The condition, as in `valid.f1 >= 0.8`.
    pub gate: String,
    /// Whether the condition holds.
    pub passed: bool,
    /// The measured values, or why there are none.
    pub detail: String,
    /// The measured value minus the lowest passing value; `None` if no such comparison decided the result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub margin: Option<f64>,
    /// The version that it was compared with, as in `rna@3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub champion: Option<String>,
}

/// A row of a sweep's leaderboard. The values are those of the highest rung that the trial has reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrialStatus {
    /// The trial's name.
    pub trial: String,
    /// The trial's state.
    pub state: TrialState,
    /// The values that the trial overrides.
    pub settings: TrialSettings,
    /// The rung's budget; `None` without halving.
    pub budget: Option<u64>,
    /// The mean of `scores`, once every seed has completed.
    pub score: Option<f64>,
    /// The sweep's metric for each completed seed.
    pub scores: Vec<f64>,
    /// The names of the stages of the first seed.
    pub stages: Vec<String>,
    /// Its results in the rungs from which it was promoted, by ascending budget.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lower_rungs: Vec<RungResult>,
}

/// The result of a trial in a rung of successive halving.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RungResult {
    /// The rung's budget.
    pub budget: u64,
    /// The mean of the sweep's metric over the seeds.
    pub score: f64,
    /// The names of the stages of the first seed.
    pub stages: Vec<String>,
}

/// The state of a trial.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TrialState {
    /// It has incomplete stages, or awaits the other trials of its rung.
    Running,
    /// It completed the last rung.
    Done,
    /// Successive halving did not promote it to the next rung.
    Stopped,
    /// One of its stages failed, or it has no score.
    Failed,
    /// The run ended while it was running.
    Cancelled,
}

/// The registry entry of a run's model set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    /// The registered version, as in `rna@3`.
    pub version: String,
    /// The alias to which it was promoted, as in `rna@production`.
    pub alias: Option<String>,
    /// Why it did not get the requested alias, or no longer has it.
    pub note: Option<String>,
    /// Equals `alias` once that points at another version. It is set when a status is read, and never stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_alias: Option<String>,
}
