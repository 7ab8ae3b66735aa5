//! The `sweep` section. The module `crate::sweep` expands it into pipelines.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use stemloop_core::metrics::{EvaluationSplit, Metric};
use stemloop_core::sweep::{Halving, MAX_PIPELINES};

use crate::error::ConfigError;
use crate::fields::choices::{Choice, DEFAULT_METRIC, create_choice_schema};
use crate::fields::combinators::{OneOrMany, Unparsed};
use crate::fields::numbers::{FiniteNumber, Integer, Seed, U64_MAX};
use crate::node::Node;

const DEFAULT_HALVING_FACTOR: usize = 3;
const DEFAULT_SEARCH_BATCH_SIZE: usize = 4;

type TrialCount = Integer<usize, 1, { MAX_PIPELINES as i128 }>;

#[derive(Deserialize, JsonSchema)]
pub struct SweepSection {
    /// Maps each dotted key to a list of values. Every combination is a trial.
    #[schemars(default, schema_with = "create_grid_schema")]
    pub grid: Option<Unparsed>,
    /// Maps each dotted key to a distribution: {uniform: [low, high]}, {log: [low, high]} or {choice: [...]}.
    #[schemars(default, schema_with = "create_random_schema")]
    pub random: Option<Unparsed>,
    /// The number of samples from `random` for each point of the grid. `random` needs this or `search`.
    pub draws: Option<TrialCount>,
    /// Chooses each batch of trials within `random` from the scores of the earlier batches.
    pub search: Option<SearchSection>,
    /// Seeds the samples from `random`. Default: 0.
    pub draw_seed: Option<Seed>,
    /// Repeats each trial with each of these seeds, and scores it by the mean.
    pub seeds: Option<OneOrMany<Seed>>,
    /// Successive halving, which trains only the best trials with larger budgets.
    pub halving: Option<HalvingSection>,
    /// The validation metric by which trials are ranked. Default: `valid.f1`.
    #[schemars(default, schema_with = "create_metric_schema")]
    metric: Option<Choice<Metric>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct SearchSection {
    /// The algorithm.
    #[schemars(required)]
    method: Option<SearchMethod>,
    /// The total number of trials. Raising it keeps the earlier ones.
    #[schemars(required)]
    trials: Option<TrialCount>,
    /// The number of trials that are chosen together, and can run concurrently. Default: 4.
    batch: Option<TrialCount>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum SearchMethod {
    Tpe,
}

/// The distribution of one key. Exactly one of `uniform`, `log` and `choice` is required.
#[derive(Deserialize, JsonSchema)]
pub struct DistributionSection {
    /// The lower and the upper bound of a uniform distribution.
    #[schemars(with = "Option<[FiniteNumber; 2]>")]
    pub uniform: Option<OneOrMany<FiniteNumber>>,
    /// The lower and the upper bound of a log-uniform distribution, both above 0.
    #[schemars(with = "Option<[FiniteNumber; 2]>")]
    pub log: Option<OneOrMany<FiniteNumber>>,
    /// The values to choose from, with equal probability.
    #[schemars(with = "Option<Vec<serde_json::Value>>")]
    pub choice: Option<Unparsed>,
    /// Whether `uniform` or `log` samples integers. Default: `false`.
    pub whole: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct HalvingSection {
    /// The key that each rung sets to its budget.
    #[schemars(required)]
    key: Option<BudgetKey>,
    /// The budget of each rung, in ascending order.
    #[schemars(with = "Vec<Integer<u64, 1, U64_MAX>>", length(min = 2))]
    budgets: Option<OneOrMany<Integer<u64, 1, U64_MAX>>>,
    /// One in this many trials is promoted to the next rung. Default: 3.
    factor: Option<Integer<usize, 2, 100>>,
}

#[derive(Deserialize, JsonSchema, strum::Display)]
enum BudgetKey {
    #[serde(rename = "pretrain.epochs")]
    #[strum(to_string = "pretrain.epochs")]
    PretrainEpochs,
    #[serde(rename = "pretrain.steps")]
    #[strum(to_string = "pretrain.steps")]
    PretrainSteps,
    #[serde(rename = "finetune.epochs")]
    #[strum(to_string = "finetune.epochs")]
    FinetuneEpochs,
    #[serde(rename = "finetune.steps")]
    #[strum(to_string = "finetune.steps")]
    FinetuneSteps,
}

impl SweepSection {
    pub fn resolve_metric(&self, node: &Node) -> Result<Metric, ConfigError> {
        let metric = self.metric.map_or(DEFAULT_METRIC, |Choice(metric)| metric);
        if metric.split == EvaluationSplit::Test {
            return Err(node.get("metric").create_error("nothing may be chosen on test records; use `valid`"));
        }
        Ok(metric)
    }

    /// Returns the number of samples for each point of the grid, and checks that no key is without effect.
    pub fn resolve_draw_count(&self, node: &Node, has_grid: bool, has_random: bool) -> Result<usize, ConfigError> {
        const NO_EFFECT: &str = "has no effect without `sweep.random`";
        match (has_random, self.draws) {
            (true, Some(draws)) => Ok(draws.get()),
            (true, None) => Err(node
                .get("random")
                .create_error("needs `sweep.draws`, the number of trials to sample, or `sweep.search`")),
            (false, Some(_)) => Err(node.get("draws").create_error(NO_EFFECT)),
            (false, None) if !has_grid && self.seeds.is_none() => {
                Err(node.create_error("nothing is swept; give `grid`, `random` or `seeds`"))
            }
            (false, None) if self.draw_seed.is_some() => Err(node.get("draw_seed").create_error(NO_EFFECT)),
            (false, None) => Ok(1),
        }
    }
}

impl SearchSection {
    /// Returns the trial count and the batch size. `node` is that of the enclosing section, `sweep`.
    pub fn resolve(&self, sweep: &SweepSection, node: &Node) -> Result<(usize, usize), ConfigError> {
        if sweep.grid.is_some() {
            let message = "cannot be combined with `sweep.search`; move each key to `sweep.random`, as a `choice`";
            return Err(node.get("grid").create_error(message));
        }
        if sweep.random.is_none() {
            return Err(node.get("search").create_error("needs `sweep.random`, which gives the range of each key"));
        }
        match (&self.method, self.trials, sweep.draws) {
            (_, Some(_), Some(_)) => {
                Err(node.get("draws").create_error("`sweep.search.trials` replaces it; remove it"))
            }
            (Some(SearchMethod::Tpe), Some(trials), None) => {
                Ok((trials.get(), self.batch.map_or(DEFAULT_SEARCH_BATCH_SIZE, Integer::get)))
            }
            _ => Err(node.get("search").create_error("give `method` and `trials`, as in {method: tpe, trials: 40}")),
        }
    }
}

impl HalvingSection {
    pub fn resolve(self, node: &Node) -> Result<Halving, ConfigError> {
        let budgets = self.budgets.map(|budgets| budgets.map_items(Integer::get)).unwrap_or_default();
        match self.key {
            Some(key) if budgets.len() > 1 && budgets.is_sorted_by(|smaller, larger| smaller < larger) => {
                let factor = self.factor.map_or(DEFAULT_HALVING_FACTOR, Integer::get);
                Ok(Halving { key: key.to_string(), budgets, factor })
            }
            _ => Err(node
                .create_error("give `key` and ascending `budgets`, as in {key: finetune.epochs, budgets: [1, 3, 9]}")),
        }
    }
}

/// An axis may be a section, since `{finetune: {lr: ...}}` is equivalent to `{finetune.lr: ...}`.
fn create_grid_schema(_generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "additionalProperties": {"type": ["array", "object"]}})
}

fn create_random_schema(generator: &mut SchemaGenerator) -> Schema {
    let distribution = generator.subschema_for::<DistributionSection>();
    let nested_axes = json_schema!({"type": "object", "additionalProperties": {"type": "object"}});
    json_schema!({"type": "object", "additionalProperties": {"anyOf": [distribution, nested_axes]}})
}

fn create_metric_schema(_generator: &mut SchemaGenerator) -> Schema {
    create_choice_schema(|metric: Metric| metric.split != EvaluationSplit::Test)
}
