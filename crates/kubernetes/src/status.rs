//! The `status` of an `Experiment`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stemloop_core::metrics::EvaluationSplit;
use stemloop_core::status::{RunState, RunStatus, StageState};
use stemloop_operations::find_refused_promotion;

/// The API server limits an object to about 1 MiB, and a gate on each family has one check per family.
const MAX_GATE_COUNT: usize = 100;

/// The state of the latest submission.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct ExperimentStatus {
    /// The generation of the spec that was submitted.
    pub observed_generation: i64,
    /// Identifies the submission. It is stored before the submission is made, so that none is made twice.
    pub request_id: String,
    /// When the submission was requested.
    pub request_time: String,
    /// When `schedule` next submits the experiment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_schedule_time: Option<String>,
    /// The attempt, as RUN.ATTEMPT. Commands such as `stemloop logs` accept it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<String>,
    /// The reason of the conditions, as in Running or GateFailed.
    pub state: String,
    /// The completed stages out of those that are known, and the percentage of their steps, as in `2/5 (40%)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<String>,
    /// The F1 of the final models on the validation records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub valid_f1: Option<f64>,
    /// The F1 of the final models on the test records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test_f1: Option<f64>,
    /// The checks of the gates, failed ones first, and at most 100.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gates: Vec<GateCheck>,
    /// The registered version, as in rna@3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Succeeded and Failed for `kubectl wait`; Ready, Reconciling and Stalled for GitOps tools.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GateCheck {
    gate: String,
    passed: bool,
    detail: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    type_name: String,
    status: String,
    reason: String,
    message: String,
    observed_generation: i64,
    last_transition_time: String,
}

/// What the conditions say.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    InProgress,
    Succeeded,
    Failed,
}

impl ExperimentStatus {
    /// Whether the submission has ended, or was refused.
    pub fn has_ended(&self) -> bool {
        self.conditions.iter().any(|condition| condition.type_name == "Reconciling" && condition.status == "False")
    }

    /// Sets the state and every condition. A condition whose status is unchanged keeps its transition time.
    pub fn set_outcome(&mut self, outcome: Outcome, reason: &str, message: &str) {
        let create_condition = |(type_name, expected): (&str, Outcome)| {
            let status = if outcome == expected { "True" } else { "False" };
            let previous = self.conditions.iter().find(|old| old.type_name == type_name && old.status == status);
            Condition {
                type_name: type_name.to_owned(),
                status: status.to_owned(),
                reason: reason.to_owned(),
                message: message.to_owned(),
                observed_generation: self.observed_generation,
                last_transition_time: previous
                    .map_or_else(|| format_time(Timestamp::now()), |previous| previous.last_transition_time.clone()),
            }
        };
        let conditions = [
            ("Succeeded", Outcome::Succeeded),
            ("Failed", Outcome::Failed),
            ("Ready", Outcome::Succeeded),
            ("Reconciling", Outcome::InProgress),
            ("Stalled", Outcome::Failed),
        ];
        self.conditions = conditions.map(create_condition).into();
        self.state = reason.to_owned();
    }

    /// Copies the progress and the results of `run`.
    pub fn apply_run_status(&mut self, run: &RunStatus) {
        let stages = run.stages.iter().filter(|stage| stage.kind.runs_on_workers());
        let (steps, planned_steps) = stages.fold((0, 0), |(steps, planned_steps), stage| {
            let stage_steps = if stage.state == StageState::Done { stage.planned_steps } else { stage.steps };
            (steps + stage_steps, planned_steps + stage.planned_steps)
        });
        let summary = run.to_summary();
        let percentage = 100 * steps / planned_steps.max(1);
        self.progress = Some(format!("{}/{} ({percentage}%)", summary.done_stage_count, summary.stage_count));
        let compute_f1 = |split| run.compute_final_f1(split).map(|f1| (f1 * 1e4).round() / 1e4);
        self.valid_f1 = compute_f1(EvaluationSplit::Valid);
        self.test_f1 = compute_f1(EvaluationSplit::Test);
        self.version = summary.version;
        let mut gates: Vec<_> = run.gates.iter().collect();
        gates.sort_by_key(|gate| gate.passed);
        let gates = gates.into_iter().take(MAX_GATE_COUNT);
        self.gates = gates
            .map(|check| GateCheck { gate: check.gate.clone(), passed: check.passed, detail: check.detail.clone() })
            .collect();

        let refused_promotion = find_refused_promotion(run);
        let (outcome, reason) = match run.state {
            RunState::Waiting => (Outcome::InProgress, "Waiting"),
            RunState::Running => (Outcome::InProgress, "Running"),
            RunState::Done if refused_promotion.is_some() => (Outcome::Failed, "NotPromoted"),
            RunState::Done => (Outcome::Succeeded, "Succeeded"),
            RunState::GateFailed => (Outcome::Failed, "GateFailed"),
            RunState::Cancelled => (Outcome::Failed, "Cancelled"),
            RunState::Failed | RunState::Interrupted => (Outcome::Failed, "Failed"),
        };
        let failed_gate = self.gates.first().filter(|check| !check.passed);
        let failed_gate = failed_gate.map(|check| format!("{}: {}", check.gate, check.detail));
        let message = failed_gate.or(run.reason.clone()).or(refused_promotion);
        self.set_outcome(outcome, reason, &message.unwrap_or_default());
    }
}

/// Formats `time` as RFC 3339, in whole seconds.
pub(crate) fn format_time(time: Timestamp) -> String {
    format!("{time:.0}")
}
