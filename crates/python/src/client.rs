//! The operations on a coordinator.

use std::path::PathBuf;
use std::sync::OnceLock;

use pyo3::prelude::*;
use stemloop_client::Connection;
use stemloop_config::ExperimentFile;
use stemloop_core::registry_target::{Alias, RegistryTarget};
use stemloop_operations::{DataSource, ErrorKind, SubmittedRun, cancel_run, get_env_var};

use crate::error::{Error, Result};
use crate::executor::call_coordinator;
use crate::run::Run;
use crate::source::Source;

/// The ID of the first process that prepared a job, and so started Rayon's global thread pool.
static PREPARING_PROCESS_ID: OnceLock<u32> = OnceLock::new();

/// The settings of a connection. Each operation opens its own, so a forked process can use the client.
#[pyclass(frozen, module = "stemloop._native")]
pub struct Client {
    connection: Connection,
}

#[pymethods]
impl Client {
    #[new]
    fn new(source: &Source) -> Result<Self> {
        Ok(Self { connection: source.options.create_connection()? })
    }

    fn get_address(&self) -> String {
        self.connection.to_string()
    }

    /// Submits the file at `path`, or `text` as if it were that file.
    fn submit(
        &self,
        py: Python,
        path: PathBuf,
        text: Option<String>,
        overrides: Vec<String>,
        git_commit: Option<String>,
    ) -> PyResult<Run> {
        if *PREPARING_PROCESS_ID.get_or_init(std::process::id) != std::process::id() {
            let message = "cannot submit from a fork of a process that has submitted; use the start method `spawn`";
            return Err(Error::new(ErrorKind::Failed, message).into());
        }
        let git_commit = git_commit.or_else(|| get_env_var("STEMLOOP_GIT_COMMIT"));
        let prepared_job = call_coordinator(py, &self.connection, async move |client| {
            let file = match text {
                Some(text) => ExperimentFile::parse(&path, &text, &overrides)?,
                None => ExperimentFile::load(&path, &overrides)?,
            };
            Ok(stemloop_data::prepare_local_job(file, git_commit.as_deref(), &client.open_store().await?).await?)
        })?;
        // This is a separate operation, so that an interrupted preparation never continues to a submission.
        py.check_signals()?;
        let submission = call_coordinator(py, &self.connection, async move |client| {
            Ok(SubmittedRun::submit(&client, prepared_job).await?)
        })?;
        Ok(Run::new(self.connection.clone(), submission.attempt.clone(), Some(submission)))
    }

    fn find_run(&self, py: Python, name: String) -> PyResult<Run> {
        let attempt = call_coordinator(py, &self.connection, async move |client| {
            Ok(DataSource::Coordinator(client).find_attempts(&name).await?[0].get_attempt_id())
        })?;
        Ok(Run::new(self.connection.clone(), attempt, None))
    }

    fn list_runs(&self, py: Python) -> PyResult<String> {
        call_coordinator(py, &self.connection, async |client| {
            Ok(serde_json::to_string(&DataSource::Coordinator(client).list_attempts().await?)?)
        })
    }

    fn cancel(&self, py: Python, name: String) -> PyResult<()> {
        call_coordinator(py, &self.connection, async move |client| {
            Ok(cancel_run(&client, &name).await?.check_cancelled()?)
        })
    }

    fn promote(&self, py: Python, reference: String, target: &str, expected_version: Option<u32>) -> PyResult<String> {
        let target = target.parse::<RegistryTarget>().map_err(|error| Error::from_argument("target", &error))?;
        call_coordinator(py, &self.connection, async move |client| {
            let registration = DataSource::Coordinator(client).promote(&reference, target, expected_version).await?;
            Ok(serde_json::to_string(&registration)?)
        })
    }

    fn roll_back(&self, py: Python, alias: &str, expected_version: Option<u32>) -> PyResult<String> {
        let alias = alias.parse::<Alias>().map_err(|error| Error::from_argument("alias", &error))?;
        call_coordinator(py, &self.connection, async move |client| {
            Ok(serde_json::to_string(&DataSource::Coordinator(client).roll_back(&alias, expected_version).await?)?)
        })
    }
}
