//! `stemloop cancel`.

use anyhow::Result;
use stemloop_operations::cancel_run;

use crate::args::{CoordinatorArg, JsonArg};
use crate::output::{print_json, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// A run, RUN.ATTEMPT, or an experiment's name if it has one active run.
    run: String,
    #[command(flatten)]
    coordinator: CoordinatorArg,
    #[command(flatten)]
    output: JsonArg,
}

pub async fn run(args: Args) -> Result<()> {
    let cancellation = cancel_run(&args.coordinator.create_client()?, &args.run).await?;
    match cancellation.statuses.first() {
        Some(status) if args.output.json => print_json(status)?,
        Some(status) => print_line(format!("run {} is {}", status.run_id, status.state))?,
        None => {}
    }
    Ok(cancellation.check_cancelled()?)
}
