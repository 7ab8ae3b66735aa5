//! The list of commands, and their dispatch.

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    audit, coordinator, data, delete, doctor, evaluate, export, gc, init, kubernetes, login, plan, predict,
    predict_stream, registry, run, runs, serve, submit, usage, winner, worker,
};
use crate::device::DeviceArgs;
use crate::device_backend::{DeviceBackend, require_backend};
use crate::logging::LogArgs;
use crate::network_check;
use crate::output::{print_json, print_line};

/// Distributed, bit-reproducible training of RNA secondary-structure models.
#[derive(Parser)]
#[command(name = "stemloop", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub log: LogArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write quickstart.yaml and its sample dataset to the current directory.
    Init,
    /// Check this machine, or a cluster, and suggest a fix for each failure.
    Doctor(doctor::Args),
    /// Run an experiment on this machine. Running it again resumes it.
    Run(run::Args),
    /// Validate an experiment, and show its stages with their cache state and estimated cost.
    Plan(plan::Args),
    /// Submit an experiment to a coordinator.
    Submit(submit::Args),
    /// Show a run's status, and why it is waiting.
    Status(runs::status::Args),
    /// List the attempts of all runs, newest first.
    List(runs::list::Args),
    /// Print a run's log.
    Logs(runs::logs::Args),
    /// Write a run's report as a self-contained HTML file.
    Report(runs::report::Args),
    /// Write the best trial of a sweep as an experiment file.
    Winner(winner::Args),
    /// Cancel a run. Submitting it again resumes it.
    Cancel(runs::cancel::Args),
    /// List a coordinator's workers.
    Workers(runs::workers::Args),
    /// Report device time by team, submitter and pool, with what the cache saved.
    Usage(usage::Args),
    /// List a coordinator's changes and refusals. It needs the admin role.
    Audit(audit::Args),
    /// Sign in to a coordinator through its identity provider.
    Login(login::Args),
    /// Delete the saved login for a coordinator.
    Logout(login::Args),
    /// Run the controller of Experiment resources, and the chart's other commands.
    #[command(subcommand)]
    Kubernetes(kubernetes::Command),
    /// Run a coordinator, which serves workers and clients.
    Coordinator(coordinator::Args),
    /// Run a worker, which trains on this machine's device for a coordinator.
    Worker(worker::Args),
    /// Predict structures.
    Predict(predict::Args),
    /// Score a model, or any tool's predictions, against labels.
    Evaluate(evaluate::Args),
    /// Serve a model over HTTP, with the Open Inference Protocol.
    Serve(serve::Args),
    /// Convert, deduplicate and summarize datasets.
    #[command(subcommand)]
    Data(data::Command),
    /// List the registered models, or one model's versions and the history of its aliases.
    Models(registry::models::Args),
    /// Register a model set, and give it an alias.
    Promote(registry::aliases::PromoteArgs),
    /// Point an alias back at its previous version.
    Rollback(registry::aliases::RollbackArgs),
    /// Show or change the gates that an alias requires, and whose runs may take it.
    Policy(registry::policy::Args),
    /// Show a model set's provenance: its run, data, settings and weights.
    Lineage(registry::lineage::Args),
    /// Show two model sets' settings and scores side by side.
    Compare(registry::compare::Args),
    /// Retrain a model set, and check that the weights are bitwise identical.
    Verify(registry::verify::Args),
    /// Write a model set as one file that `predict` can load without a store.
    Export(export::Args),
    /// Delete a run or a model, unless an alias or another model needs it.
    #[command(subcommand)]
    Delete(delete::Command),
    /// Delete the objects that no run or model set references.
    Gc(gc::Args),
    /// Print the JSON Schema of experiment files, for editors.
    Schema,
    /// Print a shell's completion script.
    Completions { shell: clap_complete::Shell },
    /// Print this machine's device class as JSON.
    #[command(hide = true)]
    Device(DeviceArgs),
    /// Check an exported network's graph, and print the outcome as JSON.
    #[command(hide = true)]
    CheckGraph(network_check::Args),
    /// Answer prediction requests from the Python package on standard input.
    #[command(hide = true)]
    PredictStream(predict_stream::Args),
}

impl Command {
    /// Whether it can run for hours, so that its log lines need timestamps.
    pub fn is_long_running(&self) -> bool {
        use Command::{Coordinator, Kubernetes, Run, Serve, Submit, Verify, Worker};
        matches!(self, Coordinator(_) | Kubernetes(_) | Run(_) | Serve(_) | Submit(_) | Verify(_) | Worker(_))
    }

    pub async fn run(self, backend: Option<&dyn DeviceBackend>) -> Result<()> {
        match self {
            Self::Init => init::run(),
            Self::Doctor(args) => doctor::run(args).await,
            Self::Run(args) => run::run(args).await,
            Self::Plan(args) => plan::run(args).await,
            Self::Submit(args) => submit::run(args).await,
            Self::Status(args) => runs::status::run(args).await,
            Self::List(args) => runs::list::run(args).await,
            Self::Logs(args) => runs::logs::run(args).await,
            Self::Report(args) => runs::report::run(args).await,
            Self::Winner(args) => winner::run(args).await,
            Self::Cancel(args) => runs::cancel::run(args).await,
            Self::Workers(args) => runs::workers::run(args).await,
            Self::Usage(args) => usage::run(args).await,
            Self::Audit(args) => audit::run(args).await,
            Self::Login(args) => login::log_in(args).await,
            Self::Logout(args) => login::log_out(&args),
            Self::Kubernetes(command) => kubernetes::run(command).await,
            Self::Coordinator(args) => coordinator::run(args).await,
            Self::Worker(args) => worker::run(args, backend).await,
            Self::Predict(args) => predict::run(args, backend).await,
            Self::Evaluate(args) => evaluate::run(args, backend).await,
            Self::Serve(args) => serve::run(args, backend).await,
            Self::Data(command) => data::run(command).await,
            Self::Models(args) => registry::models::run(args).await,
            Self::Promote(args) => registry::aliases::promote(args).await,
            Self::Rollback(args) => registry::aliases::roll_back(args).await,
            Self::Policy(args) => registry::policy::run(args).await,
            Self::Lineage(args) => registry::lineage::run(args).await,
            Self::Compare(args) => registry::compare::run(args).await,
            Self::Verify(args) => registry::verify::run(args).await,
            Self::Export(args) => export::run(args).await,
            Self::Delete(command) => delete::run(command).await,
            Self::Gc(args) => gc::run(args).await,
            Self::Schema => print_line(stemloop_config::generate_schema()),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "stemloop", &mut script);
                print_line(String::from_utf8(script)?.trim_end())
            }
            Self::CheckGraph(args) => network_check::run(&args, require_backend(backend)?),
            Self::PredictStream(args) => predict_stream::run(args, backend).await,
            Self::Device(args) => print_json(&require_backend(backend)?.get_device_class(&args)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn argument_definitions_are_consistent() {
        Cli::command().debug_assert();
    }
}
