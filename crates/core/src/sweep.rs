//! Hyperparameter sweeps: trials, each repeated over seeds and over the rungs of successive halving.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::metrics::Metric;
use crate::search::{Point, Search};

/// The limit on the product of a sweep's trial, seed and rung counts.
pub const MAX_PIPELINES: usize = 1000;

/// The values that a trial overrides, by their dotted key in the experiment file.
pub type TrialSettings = BTreeMap<String, Value>;

/// A hyperparameter sweep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    /// The metric by which trials are ranked.
    pub metric: Metric,
    /// The settings of each trial, or with a search those of each template.
    pub trials: Vec<TrialSettings>,
    /// The seeds over which each trial is repeated; empty if it runs once, with the experiment's seed.
    pub seeds: Vec<u64>,
    /// Successive halving; `None` runs every trial to completion.
    pub halving: Option<Halving>,
    /// The search that chooses the trials while the first rung runs; `None` if `trials` lists them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
}

/// The parameters of successive halving.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Halving {
    /// The dotted key of the setting that is the budget, such as `finetune.epochs`.
    pub key: String,
    /// The budget of each rung, ascending.
    pub budgets: Vec<u64>,
    /// The reduction factor: one trial in this many is promoted to the next rung.
    pub factor: usize,
}

impl Sweep {
    /// Returns the number of trials, including those that a search has yet to choose.
    pub fn count_trials(&self) -> usize {
        self.search.as_ref().map_or(self.trials.len(), |search| search.trial_count)
    }

    /// Returns the settings of `trial`. `points` are the trials that the search has chosen, if there is one.
    pub fn get_trial_settings(&self, trial: usize, points: &[Point]) -> TrialSettings {
        let Some(search) = &self.search else { return self.trials[trial].clone() };
        let mut settings = self.trials[search.get_template_index(&points[trial])].clone();
        settings.extend(search.iter_substitutions(&points[trial]).map(|(key, _, value)| (key.to_owned(), value)));
        settings
    }

    /// Returns the number of pipelines of one trial, over all rungs and seeds.
    pub fn count_trial_pipelines(&self) -> usize {
        self.count_rungs().saturating_mul(self.count_repeats())
    }

    /// Returns the number of rungs, which is 1 without halving.
    pub fn count_rungs(&self) -> usize {
        self.halving.as_ref().map_or(1, |halving| halving.budgets.len())
    }

    /// Returns the number of seeds with which each trial runs.
    pub fn count_repeats(&self) -> usize {
        self.seeds.len().max(1)
    }

    /// Returns the budget of `rung`, or `None` without halving.
    pub fn get_budget(&self, rung: usize) -> Option<u64> {
        self.halving.as_ref().map(|halving| halving.budgets[rung])
    }

    /// Returns the maximum number of trials that reach `rung`.
    pub fn count_trials_at_rung(&self, rung: usize) -> usize {
        let factor = self.halving.as_ref().map_or(1, |halving| halving.factor.max(1));
        (0..rung).fold(self.count_trials(), |trial_count, _| trial_count.div_ceil(factor))
    }

    /// Returns the index of the pipeline of a trial at one rung with one seed. Without a search, or for a template, it
    /// is an index into [`crate::job::Job::pipelines`].
    pub fn get_pipeline_index(&self, trial: usize, rung: usize, repeat: usize) -> usize {
        (trial * self.count_rungs() + rung) * self.count_repeats() + repeat
    }

    /// Returns the number of pipelines of `trials`, or `None` if it is zero or exceeds [`MAX_PIPELINES`].
    pub fn count_pipelines(&self) -> Option<usize> {
        let count = self.trials.len().checked_mul(self.count_trial_pipelines())?;
        (1..=MAX_PIPELINES).contains(&count).then_some(count)
    }
}

/// Returns the name of the trial with index `trial`. Names are counted from 1.
pub fn format_trial_name(trial: usize) -> String {
    format!("trial-{}", trial + 1)
}

/// Formats a setting's value in the syntax of `--set`.
pub fn format_value(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
