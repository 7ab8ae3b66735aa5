//! Prepares the job of an experiment file.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use stemloop_config::ExperimentFile;
use stemloop_core::job::Job;
use stemloop_core::provenance::Provenance;
use stemloop_store::{Store, get_local_user};
use url::Url;

use crate::error::Error;
use crate::gate_datasets::upload_job_gate_datasets;
use crate::pipeline::{PipelinePreparer, PreparationReport};
use crate::provenance::find_git_commit;
use crate::source_policy::SourcePolicy;
use crate::validation::validate_registry_names;

/// The file name in the errors of a [`Submission`].
const SUBMITTED_FILE_NAME: &str = "experiment.yaml";

/// A job whose datasets are in the store.
#[derive(Debug)]
pub struct PreparedJob {
    /// The validated job.
    pub job: Job,
    /// The outcome of its `prepare` stage.
    pub report: PreparationReport,
}

/// An experiment that a remote caller sent.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    /// The text of the experiment file.
    pub yaml: &'a str,
    /// `key=value` overrides, applied in order.
    pub overrides: &'a [String],
    /// The content of the sources, `.pt2` archives and base files that were sent with it, by the name that the experiment uses.
    pub files: &'a HashMap<String, Vec<u8>>,
    /// The commit to record in the job's provenance, or empty for none.
    pub git_commit: &'a str,
}

/// Prepares `file` for the local user, who becomes its submitter. It may read everything that this process can.
///
/// If `git_commit` is `None` or empty, the commit of the repository that contains the file is recorded.
pub async fn prepare_local_job(
    file: ExperimentFile,
    git_commit: Option<&str>,
    store: &Store,
) -> Result<PreparedJob, Error> {
    let file_path = file.source_map.path().to_owned();
    let resolve_git_commit = async {
        match git_commit {
            Some(commit) if !commit.is_empty() => Some(commit.to_owned()),
            _ => find_git_commit(&file_path).await,
        }
    };
    let (prepared, git_commit) = tokio::join!(prepare_job(file, SourcePolicy::Unrestricted, store), resolve_git_commit);
    let mut prepared = prepared?;
    prepared.job.provenance.submitter = get_local_user();
    prepared.job.provenance.git_commit = git_commit;
    Ok(prepared)
}

/// Prepares a remote caller's experiment. It may read only the files sent with it, the models in `store` and the URLs
/// under `allowed_prefixes`. The job's submitter is left unset.
///
/// The future blocks its thread while it parses records.
pub async fn prepare_submitted_job(
    submission: Submission<'_>,
    allowed_prefixes: &[Url],
    store: &Store,
) -> Result<Job, Error> {
    let read_file = |path: &Path| match submission.files.get(&*path.to_string_lossy()) {
        Some(content) => io::read_to_string(content.as_slice()),
        None => Err(io::Error::other("it was not sent with the experiment")),
    };
    let path = Path::new(SUBMITTED_FILE_NAME);
    let file = ExperimentFile::parse_with_base_files(path, submission.yaml, submission.overrides, &read_file)?;
    let policy = SourcePolicy::Allowlist { files: submission.files, prefixes: allowed_prefixes };
    let mut job = prepare_job(file, policy, store).await?.job;
    job.provenance.git_commit = Some(submission.git_commit.to_owned()).filter(|commit| !commit.is_empty());
    Ok(job)
}

async fn prepare_job(file: ExperimentFile, policy: SourcePolicy<'_>, store: &Store) -> Result<PreparedJob, Error> {
    let ExperimentFile { name, mut options, tags, sweep, pipelines: pipeline_configs, source_map } = file;
    validate_registry_names(&options, &source_map, store).await?;

    let mut preparer = PipelinePreparer::new(&options, sweep.is_some(), policy, store);
    let mut pipelines = Vec::new();
    for config in pipeline_configs {
        pipelines.push(preparer.prepare_pipeline(config).await?);
    }
    let (report, sources) = preparer.finish();
    upload_job_gate_datasets(&mut options, &pipelines, &source_map, policy, store).await?;

    let provenance = Provenance { sources, data_notes: report.notes.clone(), tags, ..Provenance::default() };
    let job = Job { name, options, pipelines, sweep, rerun: None, provenance, prediction: None };
    job.validate()?;
    Ok(PreparedJob { job, report })
}
