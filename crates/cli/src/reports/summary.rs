//! The text summary of a run's results.

use stemloop_core::metrics::Scores;
use stemloop_core::optimizer::TrainableLayers;
use stemloop_core::stage::StageKind;
use stemloop_core::status::{RunStatus, StageState, StageStatus};
use stemloop_operations::format_registration;

use super::leaderboard::build_leaderboard;
use crate::output::{Table, format_optional, sanitize_line};

/// A pre-trained model's scores are listed by family only if there are at most this many families.
const MAX_FAMILY_ROWS: usize = 30;

pub fn format_summary(run: &RunStatus) -> String {
    let mut lines = Vec::new();
    if !run.trials.is_empty() {
        lines.push(format!("{}\n", build_leaderboard(run)));
    }
    lines.push(build_family_table(run).to_string());
    lines.extend(describe_reused_steps(run).map(|description| format!("steps: {description}")));
    lines.extend(list_data_notes(run).map(|note| sanitize_line(&format!("data: {note}"))));
    for gate in &run.gates {
        let result = if gate.passed { "passed" } else { "failed" };
        let margin = gate.margin.map(|margin| format!(", margin {margin:+.4}")).unwrap_or_default();
        lines.push(sanitize_line(&format!("gate {}: {result} ({}){margin}", gate.gate, gate.detail)));
    }
    lines.extend(run.report.iter().map(|report| format!("report: {report}")));
    lines.extend(run.model.iter().map(|model| format!("model: {model}")));
    lines.extend(run.registration.iter().map(format_registration));
    lines.join("\n")
}

/// Describes the steps that uncached stages have restored from prefix checkpoints, if there are any.
pub fn describe_reused_steps(run: &RunStatus) -> Option<String> {
    let stages = run.stages.iter().filter(|stage| !stage.cached);
    let reused_steps: u64 = stages.clone().map(|stage| stage.reused_steps).sum();
    let computed_steps: u64 = stages.map(|stage| stage.steps.saturating_sub(stage.reused_steps)).sum();
    (reused_steps > 0).then(|| format!("{computed_steps} computed, {reused_steps} reused from shared prefixes"))
}

/// Lists the preparation report: the records that were kept and dropped, and the leaks between splits.
pub fn list_data_notes(run: &RunStatus) -> impl Iterator<Item = &String> {
    run.stages.iter().filter(|stage| stage.kind == StageKind::Prepare).flat_map(|stage| &stage.notes)
}

/// Builds the table of each model's scores. For a sweep, it has the models of the best trial.
pub fn build_family_table(run: &RunStatus) -> Table {
    let header =
        ["family", "model", "bases", "train", "test", "start F1", "valid F1", "precision", "recall", "test F1"];
    let has_finetuning = run.iter_model_stages().any(|stage| stage.kind == StageKind::Finetune);
    let mut rows = Vec::new();
    for stage in run.iter_model_stages() {
        let initial_validation = stage.validations.first().filter(|validation| validation.step == 0);
        let row = FamilyRow {
            family: stage.family.as_deref().unwrap_or("(all)"),
            train_count: Some(stage.train_records),
            initial: initial_validation.map(|validation| validation.scores),
            valid: stage.metrics.valid,
            test: stage.metrics.test,
        };
        rows.push(row.format_cells(stage));
        let scores_by_family = &stage.metrics.test_by_family;
        if !has_finetuning && (2..=MAX_FAMILY_ROWS).contains(&scores_by_family.len()) {
            for (family, &scores) in scores_by_family {
                rows.push(FamilyRow { family, test: Some(scores), ..FamilyRow::default() }.format_cells(stage));
            }
        }
    }
    Table::new(&header, 2, rows)
}

#[derive(Default)]
struct FamilyRow<'a> {
    family: &'a str,
    train_count: Option<usize>,
    /// The validation scores before the first step.
    initial: Option<Scores>,
    valid: Option<Scores>,
    test: Option<Scores>,
}

impl FamilyRow<'_> {
    fn format_cells(&self, stage: &StageStatus) -> Vec<String> {
        let model = match (stage.state, stage.strategy) {
            (StageState::Done, None) => "pre-trained",
            (StageState::Done, Some(TrainableLayers::All)) => "tuned, full",
            (StageState::Done, Some(TrainableLayers::Head)) => "tuned, top",
            (StageState::Failed, _) => "failed",
            (StageState::Cancelled, _) => "cancelled",
            _ => "not run",
        };
        let format_metric = |value: Option<f64>| format_optional(value.map(|value| format!("{value:.3}")));
        vec![
            self.family.to_owned(),
            model.to_owned(),
            format!("<={}", stage.max_length),
            format_optional(self.train_count),
            format_optional(self.test.map(|scores| scores.record_count)),
            format_metric(self.initial.map(|scores| scores.f1)),
            format_metric(self.valid.map(|scores| scores.f1)),
            format_metric(self.test.map(|scores| scores.precision)),
            format_metric(self.test.map(|scores| scores.recall)),
            format_metric(self.test.map(|scores| scores.f1)),
        ]
    }
}
