//! `stemloop logs`.

use std::time::Duration;

use anyhow::Result;
use stemloop_core::log::LogLevel;

use crate::args::{JsonArg, ReconnectArg};
use crate::data_source::DataSourceArgs;
use crate::output::{format_timestamp, print_json, print_line};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// RUN.ATTEMPT, or a run or an experiment's name for its latest attempt.
    run: String,
    /// Print new entries until the run ends.
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    source: DataSourceArgs,
    #[command(flatten)]
    output: JsonArg,
    #[command(flatten)]
    reconnect: ReconnectArg,
}

pub async fn run(args: Args) -> Result<()> {
    let source = args.source.resolve_for_runs()?;
    let attempt = source.find_attempts(&args.run).await?[0].get_attempt_id();
    let mut last_timestamp_micros = 0;
    loop {
        let update = source.get_log(&attempt, last_timestamp_micros, Some(args.reconnect.timeout)).await?;
        for entry in update.entries {
            last_timestamp_micros = entry.timestamp_micros;
            if args.output.json {
                print_json(&entry)?;
            } else {
                let level = if entry.level == LogLevel::Warning { "warning: " } else { "" };
                print_line(format!("{} {level}{entry}", format_timestamp(entry.timestamp_micros / 1_000_000)))?;
            }
        }
        if update.ended || !args.follow {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
