//! `stemloop submit`: prepares the data on this host, and submits the job to a coordinator.

use anyhow::Result;
use stemloop_client::CoordinatorClient;
use stemloop_core::status::RunStatus;
use stemloop_data::PreparedJob;
use stemloop_operations::SubmittedRun;

use crate::args::{CoordinatorArg, ExperimentArgs, ReconnectArg};
use crate::monitor::RunMonitor;
use crate::output::{print_json, print_line};
use crate::reports::ReportArgs;
use crate::signals::listen_for_shutdown;

#[derive(clap::Args)]
#[command(mut_group("ReportArgs", |reports| reports.requires("wait")))]
pub struct Args {
    #[command(flatten)]
    experiment: ExperimentArgs,
    #[command(flatten)]
    coordinator: CoordinatorArg,
    /// Follow the run until it ends, and exit with its code.
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    reconnect: ReconnectArg,
    #[command(flatten)]
    reports: ReportArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let file = args.experiment.load_file()?;
    args.reports.check_paths()?;
    let client = args.coordinator.create_client()?;
    let prepared_job = args.experiment.prepare_job(file, &client.open_store().await?).await?;
    if args.wait {
        let status = submit_and_follow(&client, prepared_job, args.reconnect).await?;
        let interruption_hint = "the run continues, and the same command follows it again";
        return args.reports.report_run(&status, args.experiment.output, interruption_hint);
    }
    let run = SubmittedRun::submit(&client, prepared_job).await?;
    if args.experiment.output.json {
        print_json(&run.get_status(&client).await?)
    } else {
        print_line(&run.attempt.run_id)
    }
}

/// Returns the run's last status, which is `Interrupted` if it has not ended.
pub async fn submit_and_follow(
    client: &CoordinatorClient,
    prepared_job: PreparedJob,
    reconnect: ReconnectArg,
) -> Result<RunStatus> {
    let run = SubmittedRun::submit(client, prepared_job).await?;
    let shutdown = listen_for_shutdown()?;
    tracing::info!("submitted run {}", run.attempt.run_id);
    let mut watcher = run.create_watcher(client, reconnect.timeout);
    let mut monitor = RunMonitor::new(run.report);
    tokio::select! {
        result = monitor.follow_run(async || Ok(watcher.next_status().await?)) => result?,
        () = shutdown => {}
    }
    monitor.into_last_status()
}
