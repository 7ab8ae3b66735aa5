//! `stemloop status`.

use anyhow::Result;
use stemloop_core::status::StageStatus;

use crate::args::JsonArg;
use crate::data_source::DataSourceArgs;
use crate::output::{Table, format_duration, format_optional, format_timestamp, print_json, print_line, sanitize_line};
use crate::reports::ReportArgs;
use crate::reports::summary::format_summary;

#[derive(clap::Args)]
pub struct Args {
    /// RUN.ATTEMPT, or a run or an experiment's name for its latest attempt. By default, the latest attempt of any run.
    run: Option<String>,
    #[command(flatten)]
    source: DataSourceArgs,
    #[command(flatten)]
    output: JsonArg,
    #[command(flatten)]
    reports: ReportArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let status = args.source.resolve_for_runs()?.get_status(args.run.as_deref()).await?;
    args.reports.write_files(&status)?;
    if args.output.json {
        return print_json(&status);
    }
    let reason = status.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    print_line(sanitize_line(&format!("run {} is {}{reason}", status.run_id, status.state)))?;
    print_line(sanitize_line(&format!(
        "attempt {}, submitted by {} at {}, priority {}; {} of device time",
        status.attempt,
        status.submitter,
        format_timestamp(status.submitted_at),
        status.priority,
        format_duration(status.device_seconds)
    )))?;
    if let Some(seconds) = status.remaining_seconds {
        print_line(format!("about {} remaining", format_duration(seconds)))?;
    }
    if status.stages.len() > 1 {
        let rows = status.stages.iter().filter(|stage| stage.kind.runs_on_workers()).map(format_row);
        print_line(format!("\n{}", Table::new(&["stage", "state", "steps", "reused", "loss", "valid F1"], 2, rows)))?;
    }
    if status.model.is_some() || !status.trials.is_empty() {
        print_line(format!("\n{}", format_summary(&status)))?;
    }
    Ok(())
}

fn format_row(stage: &StageStatus) -> Vec<String> {
    let valid_scores = stage.metrics.valid.or(stage.validations.last().map(|validation| validation.scores));
    vec![
        stage.name.clone(),
        if stage.cached { "cached".into() } else { stage.state.to_string() },
        format!("{}/{}", stage.steps, stage.planned_steps),
        stage.reused_steps.to_string(),
        format_optional(stage.loss.map(|loss| format!("{loss:.4}"))),
        format_optional(valid_scores.map(|scores| format!("{:.3}", scores.f1))),
    ]
}
