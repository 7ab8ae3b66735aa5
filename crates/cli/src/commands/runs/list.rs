//! `stemloop list`.

use anyhow::Result;
use stemloop_core::status::RunSummary;

use crate::args::JsonArg;
use crate::data_source::DataSourceArgs;
use crate::output::{Table, format_duration, format_optional, format_timestamp, print_json, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// The maximum number of completed attempts to list. Active ones are always listed.
    #[arg(long, default_value_t = 50)]
    limit: usize,
    /// List only the attempts that have this tag. May be repeated, to require several.
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    #[command(flatten)]
    source: DataSourceArgs,
    #[command(flatten)]
    output: JsonArg,
}

pub async fn run(args: Args) -> Result<()> {
    let mut summaries = args.source.resolve_for_runs()?.list_attempts().await?;
    summaries.retain(|summary| args.tags.iter().all(|tag| summary.tags.contains(tag)));
    let mut completed_count = 0;
    summaries.retain(|summary| {
        completed_count += usize::from(summary.state.is_terminal());
        !summary.state.is_terminal() || completed_count <= args.limit
    });
    if completed_count > args.limit {
        tracing::info!("{} older attempts are omitted; --limit lists more", completed_count - args.limit);
    }
    if args.output.json {
        return print_json(&summaries);
    }
    let header =
        ["run", "attempt", "state", "submitter", "submitted", "version", "tags", "priority", "stages", "device time"];
    print_line(Table::new(&header, 7, summaries.into_iter().map(format_row)))
}

fn format_row(summary: RunSummary) -> Vec<String> {
    vec![
        summary.run_id.0,
        summary.attempt.to_string(),
        summary.state.to_string(),
        summary.submitter,
        format_timestamp(summary.submitted_at),
        format_optional(summary.version),
        format_optional((!summary.tags.is_empty()).then(|| summary.tags.join(" "))),
        summary.priority.to_string(),
        format!("{}/{}", summary.done_stage_count, summary.stage_count),
        format_duration(summary.device_seconds),
    ]
}
