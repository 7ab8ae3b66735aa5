//! The outputs of a run for users and CI: a summary, report files, and an exit code.

mod junit;
mod leaderboard;
mod markdown;
pub mod summary;

use std::path::PathBuf;

use anyhow::Result;
use stemloop_core::status::{RunState, RunStatus};
use stemloop_operations::{RunFailure, check_run_outcome};

use crate::args::JsonArg;
use crate::exit_code::ExitCode;
use crate::output::{print_json, print_line};
use crate::output_file::{FileFormat, check_output_path, write_output_file};

#[derive(clap::Args)]
pub struct ReportArgs {
    /// Write a Markdown summary to this file.
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Write JUnit XML, with a test case for each stage and gate.
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write a sweep's leaderboard as CSV.
    #[arg(long, value_name = "FILE")]
    leaderboard: Option<PathBuf>,
}

type RenderFn = fn(&RunStatus) -> String;

impl ReportArgs {
    /// Call it before the run, so that an invalid path fails early.
    pub fn check_paths(&self) -> Result<()> {
        self.iter_files().try_for_each(|(path, format, _)| check_output_path(path, format))
    }

    pub fn write_files(&self, status: &RunStatus) -> Result<()> {
        self.iter_files().try_for_each(|(path, _, render)| write_output_file(path, render(status).as_bytes()))
    }

    /// Reports a run that this command has followed, and then calls [`check_run_succeeded`].
    pub fn report_run(&self, status: &RunStatus, output: JsonArg, interruption_hint: &str) -> Result<()> {
        let write_result = self.write_files(status);
        if output.json {
            print_json(status)?;
        }
        if status.state != RunState::Interrupted {
            let text = summary::format_summary(status);
            if output.json {
                tracing::info!("{text}");
            } else {
                print_line(text)?;
            }
        }
        write_result?;
        check_run_succeeded(status, interruption_hint)
    }

    fn iter_files(&self) -> impl Iterator<Item = (&PathBuf, FileFormat, RenderFn)> {
        let files: [(_, _, RenderFn); 3] = [
            (&self.summary, FileFormat::Markdown, markdown::render_markdown),
            (&self.junit, FileFormat::Xml, junit::render_junit),
            (&self.leaderboard, FileFormat::Csv, leaderboard::render_csv),
        ];
        files.into_iter().filter_map(|(path, format, render)| Some((path.as_ref()?, format, render)))
    }
}

/// Fails with the exit code of an unsuccessful run. `interruption_hint` ends the message of an interrupted one.
pub fn check_run_succeeded(status: &RunStatus, interruption_hint: &str) -> Result<()> {
    check_run_outcome(status).map_err(|failure| match failure {
        RunFailure::Failed(_) | RunFailure::Cancelled(_) => ExitCode::Failed.into_error(failure),
        RunFailure::GateFailed(_) => ExitCode::GateFailed.into_error(failure),
        RunFailure::NotPromoted(_) => ExitCode::NotPromoted.into_error(failure),
        RunFailure::Interrupted => ExitCode::Interrupted.into_error(format!("{failure}; {interruption_hint}")),
    })
}
