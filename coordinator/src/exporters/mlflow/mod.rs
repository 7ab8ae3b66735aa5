//! MLflow tracking: one MLflow experiment per experiment name, one MLflow run per run, and one child run per trial.

mod client;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use stemloop_core::attempt::RunId;
use stemloop_core::error::format_error_chain;
use stemloop_core::job::Job;
use stemloop_core::status::{RunState, RunStatus, TrialState};
use stemloop_store::{ModelRef, Store};

use super::MlflowConfig;
use super::error::{ExportError, MlflowError};
use super::export_task::Exporter;
use crate::job_settings::find_common_settings;
use client::{MAX_METRICS_PER_REQUEST, MetricPoint, MlflowClient, MlflowRun, RunDescription, TerminalStatus};

const EXPORT_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct MlflowExporter {
    client: MlflowClient,
    store: Store,
    runs: HashMap<RunId, MlflowRun>,
}

impl MlflowExporter {
    pub fn new(config: MlflowConfig, store: Store) -> Self {
        Self { client: MlflowClient::new(config), store, runs: HashMap::new() }
    }

    async fn send_updates(&mut self, job: &Job, status: &RunStatus) -> Result<(), MlflowError> {
        let client = &self.client;
        let run = match self.runs.entry(status.run_id.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(start_parent_run(client, job, status).await?),
        };
        for scalars in run.cursor.list_unsent_scalars(status).chunks(MAX_METRICS_PER_REQUEST) {
            let points: Vec<MetricPoint> = scalars
                .iter()
                .map(|scalar| MetricPoint::new(scalar.format_key(), scalar.value, Some(scalar.step)))
                .collect();
            client.log_metrics(&run.id, &points).await?;
            run.cursor.mark_sent(scalars);
        }
        if status.state.is_terminal() {
            export_trials(client, run, job, status).await?;
            if let Some(registration) = &status.registration {
                match upload_version(client, run, &registration.version, &self.store).await {
                    Err(error) if error.is_transient() => return Err(error),
                    Err(error) => {
                        let cause = format_error_chain(&error);
                        tracing::warn!("MLflow: the weights of {} were not logged: {cause}", registration.version);
                    }
                    Ok(()) => {}
                }
            }
            end_parent_run(client, run, status).await?;
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl Exporter for MlflowExporter {
    fn get_interval(&self) -> Duration {
        EXPORT_INTERVAL
    }

    async fn export_run(&mut self, job: &Job, status: &RunStatus) -> Result<(), ExportError> {
        let result = self.send_updates(job, status).await;
        if result.is_err() {
            // The run or its experiment may have been deleted, so the next export looks both up again.
            self.remove_run(&status.run_id);
        }
        Ok(result?)
    }

    fn remove_run(&mut self, run_id: &RunId) {
        self.runs.remove(run_id);
    }
}

async fn start_parent_run(client: &MlflowClient, job: &Job, status: &RunStatus) -> Result<MlflowRun, MlflowError> {
    let description = RunDescription {
        experiment_id: &client.find_or_create_experiment(&job.name).await?,
        name: &status.run_id.0,
        start_time: status.submitted_at,
        tags: &[
            ("mlflow.user", Some(status.submitter.clone())),
            ("mlflow.source.git.commit", job.provenance.git_commit.clone()),
            ("stemloop.tags", (!status.tags.is_empty()).then(|| status.tags.join(" "))),
        ],
        parameters: &find_common_settings(job),
    };
    client.start_run(&description).await
}

/// Exports each trial of a sweep as a completed child run of `parent`.
async fn export_trials(
    client: &MlflowClient,
    parent: &MlflowRun,
    job: &Job,
    status: &RunStatus,
) -> Result<(), MlflowError> {
    let Some(sweep) = &job.sweep else { return Ok(()) };
    for trial in &status.trials {
        let description = RunDescription {
            experiment_id: &parent.experiment_id,
            name: &format!("{}/{}", status.run_id, trial.trial),
            start_time: status.submitted_at,
            tags: &[("mlflow.parentRunId", Some(parent.id.clone()))],
            parameters: &trial.settings,
        };
        let child = client.start_run(&description).await?;
        let score = trial.score.map(|score| MetricPoint::new(sweep.metric.to_string(), score, trial.budget));
        client.log_metrics(&child.id, score.as_slice()).await?;
        let terminal_status = match trial.state {
            TrialState::Done => TerminalStatus::Finished,
            TrialState::Failed => TerminalStatus::Failed,
            TrialState::Running | TrialState::Stopped | TrialState::Cancelled => TerminalStatus::Killed,
        };
        client.end_run(&child.id, terminal_status, status.ended_at).await?;
    }
    Ok(())
}

/// Uploads the export file of the registered `version`, such as `rna@3`, as the artifact `models/rna-3.safetensors`.
async fn upload_version(
    client: &MlflowClient,
    run: &MlflowRun,
    version: &str,
    store: &Store,
) -> Result<(), MlflowError> {
    let reference = ModelRef::parse_name(version).expect("a registered version is a valid name");
    let content = store.load_model(&reference).await?.export(false).await?;
    client.upload_artifact(run, &format!("models/{}.safetensors", version.replace('@', "-")), content).await
}

async fn end_parent_run(client: &MlflowClient, run: &MlflowRun, status: &RunStatus) -> Result<(), MlflowError> {
    let tags = [
        ("stemloop.state", Some(status.state.to_string())),
        ("stemloop.reason", status.reason.clone()),
        ("stemloop.model", status.model.clone()),
        ("stemloop.version", status.registration.as_ref().map(|registration| registration.version.clone())),
    ];
    client.set_tags(&run.id, &tags).await?;
    let terminal_status = match status.state {
        RunState::Done => TerminalStatus::Finished,
        RunState::Cancelled => TerminalStatus::Killed,
        _ => TerminalStatus::Failed,
    };
    client.end_run(&run.id, terminal_status, status.ended_at).await
}
