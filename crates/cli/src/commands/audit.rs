//! `stemloop audit`.

use anyhow::Result;
use chrono::Days;
use futures::TryStreamExt;
use stemloop_core::audit::{AuditEvent, AuditOutcome, AuditRecord};

use crate::args::JsonArg;
use crate::data_source::DataSourceArgs;
use crate::date_range::DateRangeArgs;
use crate::output::{Table, format_optional, format_timestamp, print_json, print_line};

#[derive(clap::Args)]
#[command(after_help = "Without --since, it covers seven days. With --json, it prints one object per line.")]
pub struct Args {
    #[command(flatten)]
    dates: DateRangeArgs,
    /// List only the records of this token name, ISSUER:NAME or namespace:NAME.
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// List only this action, such as submit or promote.
    #[arg(long)]
    action: Option<String>,
    /// List only this outcome: succeeded, refused, failed or interrupted.
    #[arg(long)]
    outcome: Option<AuditOutcome>,
    #[command(flatten)]
    source: DataSourceArgs,
    #[command(flatten)]
    output: JsonArg,
}

pub async fn run(args: Args) -> Result<()> {
    let (first_date, last_date) = args.dates.resolve(|last_date| last_date - Days::new(6))?;
    let store = args.source.resolve_for_runs()?.open_store().await?;
    let is_selected = |AuditRecord { event, .. }: &AuditRecord| {
        (args.actor.is_none() || args.actor == event.actor)
            && args.action.as_ref().is_none_or(|action| *action == event.action)
            && args.outcome.is_none_or(|outcome| outcome == event.outcome)
    };
    let mut batches = std::pin::pin!(store.audit_log().read_batches(first_date, last_date).await?);
    let mut rows = Vec::new();
    while let Some(records) = batches.try_next().await? {
        for record in records.into_iter().filter(is_selected) {
            if args.output.json {
                print_json(&record)?;
            } else {
                rows.push(format_row(record));
            }
        }
    }
    if args.output.json {
        return Ok(());
    }
    print_line(Table::new(&["time", "actor", "team", "address", "action", "target", "outcome", "detail"], 8, rows))
}

fn format_row(AuditRecord { timestamp_micros, event, count }: AuditRecord) -> Vec<String> {
    let AuditEvent { actor, team, address, action, target, outcome, detail } = event;
    vec![
        format_timestamp(timestamp_micros / 1_000_000),
        format_optional(actor),
        format_optional(team),
        format_optional(address),
        action,
        format_optional(target),
        if count == 1 { outcome.to_string() } else { format!("{outcome} {count} times") },
        detail.unwrap_or_default(),
    ]
}
