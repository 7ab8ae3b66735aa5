//! The checks that a run's gates expand to, and their results once the models are scored.

use stemloop_core::Digest;
use stemloop_core::alias_policy::AliasPolicy;
use stemloop_core::dataset::DatasetRef;
use stemloop_core::metrics::{EvaluationSplit, Metric, MetricName, Metrics};
use stemloop_core::results::TrainedModel;
use stemloop_core::status::GateStatus;

/// The smallest difference in F1 at which [`Condition::ConsistentLabels`] can fail.
const MIN_LABEL_GAP: f64 = 0.1;

/// Everything that a trained model set must pass, for one state of the registry.
#[derive(Clone, Debug, Default)]
pub struct GatePlan {
    /// The checks, in the order in which the run's status lists them.
    pub checks: Vec<Check>,
    /// The version of the promotion's alias when the plan was made. The promotion requires it to be unchanged.
    pub alias_version: Option<u32>,
    /// The policy of that alias at the same time, with the same requirement.
    pub policy: AliasPolicy,
    /// The family classifier with which the checks were planned, and which the stored set therefore gets.
    pub classifier: Option<Digest>,
}

/// One entry of a run's `gates`. It passes if all of its conditions hold.
#[derive(Clone, Debug)]
pub struct Check {
    /// The name under which the run's status reports the result.
    pub name: String,
    /// The requirements, whose details are reported in this order.
    pub conditions: Vec<Condition>,
}

/// One requirement of a [`Check`].
#[derive(Clone, Debug)]
pub enum Condition {
    /// The outcome is known without scoring a model.
    Decided {
        /// Whether the condition holds.
        passed: bool,
        /// The explanation for the run's status; may be empty.
        detail: String,
    },
    /// The challenger scores at least `minimum`.
    Minimum {
        /// The metric to average over the records.
        metric: MetricName,
        /// The lowest passing value, from 0 to 1.
        minimum: f64,
        /// The records to measure on.
        sample: Sample,
    },
    /// The challenger scores at most `max_drop` below the version `champion`.
    MaxDrop {
        /// The metric to average over the records.
        metric: MetricName,
        /// The largest passing absolute decrease.
        max_drop: f64,
        /// The champion's version, as in `rna@3`.
        champion: String,
        /// The records to measure on.
        sample: Sample,
    },
    /// The challenger's F1 on its own labels is at least half of that on the champion's. Labels that no model can
    /// predict would pass a comparison, and then become the reference for the next one.
    ConsistentLabels {
        /// An absolute decrease in F1 up to this value always passes.
        max_drop: f64,
        /// The challenger's evaluations on records with the run's labels.
        challenger_labels: Vec<Evaluation>,
        /// The challenger's evaluations on records with the champion's labels.
        champion_labels: Vec<Evaluation>,
    },
}

/// The evaluations of both model sets on the same records.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// The count and origin of the records, with what was excluded.
    pub description: String,
    /// The evaluations of the run's models, which together cover each record once.
    pub challenger: Vec<Evaluation>,
    /// The evaluations of the champion's models; empty for [`Condition::Minimum`].
    pub champion: Vec<Evaluation>,
}

/// One model, scored with its stored decoding on one dataset.
#[derive(Clone, Debug)]
pub struct Evaluation {
    /// The name of its stage. A numeric suffix is added if different evaluations have the same name.
    pub stage_name: String,
    /// The model to score.
    pub model: TrainedModel,
    /// The records. All are in the test split, which workers score with a fixed decoding.
    pub dataset: DatasetRef,
    /// The split that the records came from, under which the stage's status reports the scores.
    pub source_split: EvaluationSplit,
}

/// Returns the metrics of an evaluation's stage; empty if it has no result.
pub type MetricsLookup<'a> = &'a dyn Fn(&Evaluation) -> Metrics;

impl GatePlan {
    /// Lists the evaluations that the checks need, with repetitions.
    pub fn list_evaluations(&self) -> impl Iterator<Item = &Evaluation> {
        self.checks.iter().flat_map(|check| &check.conditions).flat_map(|condition| {
            let lists: [&[Evaluation]; 2] = match condition {
                Condition::Decided { .. } => [&[], &[]],
                Condition::Minimum { sample, .. } | Condition::MaxDrop { sample, .. } => {
                    [&sample.champion, &sample.challenger]
                }
                Condition::ConsistentLabels { challenger_labels, champion_labels, .. } => {
                    [challenger_labels, champion_labels]
                }
            };
            lists.into_iter().flatten()
        })
    }

    /// Returns one result per check.
    pub fn evaluate_checks(&self, get_metrics: MetricsLookup) -> Vec<GateStatus> {
        let evaluate_check = |check: &Check| {
            let outcomes: Vec<Outcome> = (check.conditions.iter())
                .map(|condition| evaluate_condition(condition, get_metrics))
                .map(|outcome| outcome.unwrap_or(Outcome::without_margin(false, "an evaluation has no scores".into())))
                .collect();
            let details: Vec<&str> =
                outcomes.iter().map(|outcome| outcome.detail.as_str()).filter(|detail| !detail.is_empty()).collect();
            let passed = outcomes.iter().all(|outcome| outcome.passed);
            let deciding_outcomes = outcomes.iter().filter(|outcome| outcome.passed == passed);
            GateStatus {
                gate: check.name.clone(),
                passed,
                detail: details.join("; "),
                margin: deciding_outcomes.filter_map(|outcome| outcome.margin).reduce(f64::min),
                champion: check.conditions.iter().find_map(|condition| match condition {
                    Condition::MaxDrop { champion, .. } => Some(champion.clone()),
                    _ => None,
                }),
            }
        };
        self.checks.iter().map(evaluate_check).collect()
    }
}

/// The result of one [`Condition`].
struct Outcome {
    passed: bool,
    detail: String,
    margin: Option<f64>,
}

impl Outcome {
    fn without_margin(passed: bool, detail: String) -> Self {
        Self { passed, detail, margin: None }
    }

    fn from_comparison(value: f64, minimum: f64, detail: String) -> Self {
        Self { passed: value >= minimum, detail, margin: Some(value - minimum) }
    }
}

/// Returns `None` if a score is missing.
fn evaluate_condition(condition: &Condition, get_metrics: MetricsLookup) -> Option<Outcome> {
    let compute_mean = |name: MetricName, evaluations: &[Evaluation]| {
        let metrics: Vec<Metrics> = evaluations.iter().map(get_metrics).collect();
        let (mean, record_count) = Metric { split: EvaluationSplit::Test, name }.compute_pooled_mean(&metrics)?;
        let expected_count: usize = evaluations.iter().map(|evaluation| evaluation.dataset.test_count).sum();
        (record_count == expected_count as u64).then_some(mean)
    };
    Some(match condition {
        Condition::Decided { passed, detail } => Outcome::without_margin(*passed, detail.clone()),
        Condition::Minimum { metric, minimum, sample } => {
            let value = compute_mean(*metric, &sample.challenger)?;
            Outcome::from_comparison(value, *minimum, format!("{value:.4} over {}", sample.description))
        }
        Condition::MaxDrop { metric, max_drop, champion, sample } => {
            let value = compute_mean(*metric, &sample.challenger)?;
            let baseline = compute_mean(*metric, &sample.champion)?;
            let detail = format!("{value:.4} against {baseline:.4} of {champion}, over {}", sample.description);
            Outcome::from_comparison(value, baseline - max_drop, detail)
        }
        Condition::ConsistentLabels { max_drop, challenger_labels, champion_labels } => {
            let new_f1 = compute_mean(MetricName::F1, challenger_labels)?;
            let old_f1 = compute_mean(MetricName::F1, champion_labels)?;
            if new_f1 >= old_f1 / 2.0 || old_f1 - new_f1 <= max_drop.max(MIN_LABEL_GAP) {
                return Some(Outcome::without_margin(true, String::new()));
            }
            let scores = format!("F1 is {new_f1:.4} on the run's labels and {old_f1:.4} on the champion's");
            Outcome::without_margin(false, format!("{scores}, so the run's labels appear corrupt"))
        }
    })
}
