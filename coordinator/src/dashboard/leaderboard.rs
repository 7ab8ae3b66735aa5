//! A sweep's trials as a table, which the CLI prints and the dashboard offers as CSV.

use stemloop_core::status::{RunStatus, TrialStatus};
use stemloop_core::sweep::format_value;
use stemloop_rna::write::escape_csv_field;

/// A sweep's trials, best first. It omits test scores, so that no trial is selected by them.
pub struct Leaderboard {
    /// The column names.
    pub header: Vec<String>,
    /// The number of leading columns that are text. The rest are numbers.
    pub text_column_count: usize,
    /// One row per trial.
    pub rows: Vec<Vec<String>>,
}

impl Leaderboard {
    /// Builds the leaderboard of `run`, which has no rows unless that is a sweep.
    pub fn new(run: &RunStatus) -> Self {
        let mut header = vec!["trial", "state"];
        header.extend(run.trials.iter().take(1).flat_map(|trial| trial.settings.keys().map(String::as_str)));
        let text_column_count = header.len();
        let has_budgets = run.trials.iter().any(|trial| trial.budget.is_some());
        let has_repeats = run.trials.iter().any(|trial| trial.scores.len() > 1);
        header.extend(has_budgets.then_some("budget"));
        header.push("validation");
        header.extend(has_repeats.then_some("deviation"));
        let format_metric = |value: Option<f64>| value.map(|value| format!("{value:.4}")).unwrap_or_default();
        let rows = run.trials.iter().map(|trial| {
            let mut row = vec![trial.trial.clone(), trial.state.to_string()];
            row.extend(trial.settings.values().map(format_value));
            row.extend(trial.budget.map(|budget| budget.to_string()));
            row.push(format_metric(trial.score));
            row.extend(has_repeats.then(|| format_metric(compute_standard_deviation(trial))));
            row
        });
        Self { header: header.into_iter().map(str::to_owned).collect(), text_column_count, rows: rows.collect() }
    }

    /// Formats it as CSV, in which no field is a spreadsheet formula.
    pub fn to_csv(&self) -> String {
        let format_row =
            |row: &Vec<String>| row.iter().map(|cell| escape_csv_field(cell)).collect::<Vec<_>>().join(",") + "\n";
        std::iter::once(&self.header).chain(&self.rows).map(format_row).collect()
    }
}

/// Returns the sample standard deviation of the scores of the trial's seeds.
fn compute_standard_deviation(trial: &TrialStatus) -> Option<f64> {
    let mean = trial.score?;
    let sum_of_squares: f64 = trial.scores.iter().map(|score| (score - mean).powi(2)).sum();
    Some((sum_of_squares / (trial.scores.len() as f64 - 1.0)).sqrt())
}
