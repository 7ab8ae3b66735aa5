//! `stemloop winner`: writes the best trial of a sweep as an experiment file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stemloop_config::{ExperimentFile, TrialFileOptions};
use stemloop_core::status::{RunStatus, TrialState, TrialStatus};
use stemloop_core::sweep::format_trial_name;
use stemloop_store::ModelRef;

use crate::args::ExperimentArgs;
use crate::data_source::DataSourceArgs;
use crate::exit_code::ExitCode;
use crate::output::{print_json, print_line};
use crate::output_file::{FileFormat, check_output_path, write_output_file};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    experiment: ExperimentArgs,
    /// Write this trial instead of the best one, as in trial-7 or 7.
    #[arg(long, value_name = "TRIAL")]
    trial: Option<String>,
    /// The file to write; by default, standard output.
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    source: DataSourceArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let file = args.experiment.load_file()?;
    if file.sweep.is_none() {
        return Err(ExitCode::InvalidInput.into_error(format!("{} has no `sweep`", file.source_map.path().display())));
    }
    if let Some(path) = &args.output {
        check_output_path(path, FileFormat::Yaml)?;
        if path.canonicalize().is_ok_and(|path| {
            file.source_map.list_files().any(|input| input.canonicalize().is_ok_and(|input| input == path))
        }) {
            return Err(ExitCode::InvalidInput
                .into_error(format!("--output would replace {}, which defines the sweep", path.display())));
        }
    }
    let source = args.source.resolve_for_runs()?;
    let store = source.open_store().await?.to_dry_run();
    let job = args.experiment.prepare_job(file.clone(), &store).await?.job;
    let run_id = job.compute_run_id();
    let status = source
        .get_status(Some(&run_id.0))
        .await
        .context("cannot find the run of this file, its data and these --set arguments")?;
    let trial = select_trial(&status, args.trial.as_deref())?;

    let options = TrialFileOptions {
        settings: &trial.settings,
        directory: args.output.as_deref().and_then(Path::parent).unwrap_or(Path::new("")),
        is_model_path: &|text| {
            ModelRef::parse(text)
                .is_ok_and(|reference| !reference.is_named() && !matches!(reference, ModelRef::Builtin(_)))
        },
    };
    let yaml =
        file.format_trial_file(&options)?.with_context(|| format!("{} is not a trial of this file", trial.trial))?;
    let text = format!("# {} of the run {run_id}.\n{yaml}", trial.trial);
    if let Some(path) = &args.output {
        // A directory's name can imply a split, so a path that is relative to another directory can change the data.
        let written = args.experiment.prepare_job(ExperimentFile::parse(path, &text, &[])?, &store).await?.job;
        if !job.pipelines.iter().any(|pipeline| pipeline.buckets == written.pipelines[0].buckets) {
            let message = "from the directory of --output, the paths of `data.sources` imply other splits; give each \
                           source a `split`, or write the file beside the sweep";
            return Err(ExitCode::InvalidInput.into_error(message));
        }
        write_output_file(path, text.as_bytes())?;
    }
    match &args.output {
        _ if args.experiment.output.json => {
            print_json(&serde_json::json!({"run": run_id, "trial": trial, "yaml": text}))
        }
        Some(path) => print_line(path.display()),
        None => print_line(text.trim_end()),
    }
}

/// Returns the trial called `name`, or by default the winner, which exists only once every trial has ended.
fn select_trial<'a>(status: &'a RunStatus, name: Option<&str>) -> Result<&'a TrialStatus> {
    let RunStatus { run_id, trials, state, .. } = status;
    let Some(name) = name else {
        let has_ended =
            |trial: &TrialStatus| matches!(trial.state, TrialState::Done | TrialState::Stopped | TrialState::Failed);
        let winner = trials.first().filter(|best| best.state == TrialState::Done && trials.iter().all(has_ended));
        return winner.with_context(|| {
            format!("the run {run_id} has no winner, and its state is {state}; --trial selects any trial")
        });
    };
    let number = name.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
    let name = number.map_or_else(|| name.to_owned(), format_trial_name);
    trials.iter().find(|trial| trial.trial == name).ok_or_else(|| {
        ExitCode::InvalidInput.into_error(format!("the run {run_id} has {} trials, and no {name:?}", trials.len()))
    })
}
