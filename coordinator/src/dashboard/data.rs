//! The JSON documents that the dashboard reads from the store, live or embedded in a report.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Map, Value, json};
use stemloop_config::flatten_experiment;
use stemloop_core::attempt::AttemptId;
use stemloop_core::job::Job;
use stemloop_core::log::LogEntry;
use stemloop_core::sample_predictions::SamplePredictions;
use stemloop_core::stage::StageKey;
use stemloop_core::status::RunStatus;
use stemloop_core::sweep::{Sweep, TrialSettings, format_trial_name};
use stemloop_store::registry::ModelVersion;
use stemloop_store::{Error, Store};

use super::leaderboard::Leaderboard;
use super::lineage::serialize_lineage;
use crate::clock::get_unix_time;
use crate::job_settings::find_common_settings;

const MAX_CONCURRENT_READS: usize = 32;

/// Returns the data of a report. `answers` has the responses that the views of one attempt need, by their path and query
/// under `/api/`.
pub(crate) async fn collect_report_data(store: &Store, status: &RunStatus, log: &[LogEntry]) -> Result<Value, Error> {
    let run_id = &status.run_id;
    let mut responses = Map::from_iter([
        (format!("run?of={run_id}"), json!(status)),
        (format!("log?of={run_id}"), json!(log)),
        (format!("lineage?of={run_id}"), load_lineage(store, &status.get_attempt_id()).await?.into()),
        (format!("leaderboard?of={run_id}"), Leaderboard::new(status).to_csv().into()),
        ("models".into(), json!([])),
    ]);
    let registered_version = status.registration.as_ref().and_then(|registration| registration.version.split_once('@'));
    if let Some((name, number)) = registered_version {
        let model = store.registry().get_model_or_empty(name).await?;
        responses["models"] = json!([model.to_json()]);
        if let Some(version) = model.find_version(number) {
            responses.insert(format!("version?of={name}@{number}"), load_version_lineage(store, version).await?);
        }
    }
    let tested_stages = status.iter_model_stages().filter(|stage| stage.metrics.test.is_some());
    let keys: Vec<StageKey> = tested_stages.filter_map(|stage| stage.key).collect();
    let load_response = |key| async move {
        let response = match load_sample_predictions(store, key).await {
            // The coordinator refuses them to a client that may not read the stage's dataset.
            Err(Error::Rejected(_)) => json!("forbidden"),
            result => json!(result?),
        };
        Ok::<_, Error>((format!("examples?of={key}"), response))
    };
    let samples: Vec<_> = stream::iter(keys).map(load_response).buffered(MAX_CONCURRENT_READS).try_collect().await?;
    responses.extend(samples);
    let mut data = json!({"run": run_id, "attempt": status.attempt, "created_at": get_unix_time().as_secs()});
    data["answers"] = responses.into();
    Ok(data)
}

/// Returns an empty collection if the stage has stored none.
pub(crate) async fn load_sample_predictions(store: &Store, key: StageKey) -> Result<SamplePredictions, Error> {
    Ok(store.stages().read_sample_predictions(key).await?.unwrap_or_default())
}

/// Returns the provenance of `attempt`, the settings that all of its trials share, and its sweep; `None` if it has no job.
pub(crate) async fn load_lineage(store: &Store, attempt: &AttemptId) -> Result<Option<Value>, Error> {
    let Some(mut job) = store.runs().read_job(attempt).await? else { return Ok(None) };
    for pipeline in &mut job.pipelines {
        store.lineages().relocate_parent(&mut pipeline.experiment).await?;
    }
    let settings = find_common_settings(&job);
    let sweep = job.sweep.as_ref().map(|sweep| describe_sweep(&job, sweep, &settings));
    Ok(Some(json!({"provenance": job.provenance, "settings": settings, "sweep": sweep})))
}

/// `trial_settings` has each trial's resolved settings, such as those that its preset implies, except `common_settings`.
fn describe_sweep(job: &Job, sweep: &Sweep, common_settings: &TrialSettings) -> Value {
    let describe_trial = |trial| {
        let mut settings = flatten_experiment(&job.pipelines[sweep.get_pipeline_index(trial, 0, 0)].experiment);
        settings.retain(|key, _| !common_settings.contains_key(key));
        (format_trial_name(trial), json!(settings))
    };
    // The pipelines of a search are templates, and not trials.
    let known_count = if sweep.search.is_some() { 0 } else { sweep.trials.len() };
    let trial_settings: Map<String, Value> = (0..known_count).map(describe_trial).collect();
    json!({"metric": sweep.metric.to_string(), "trial_count": sweep.count_trials(), "seeds": sweep.seeds, "halving": sweep.halving, "trial_settings": trial_settings})
}

/// Returns the object of `stemloop lineage --json`, with a Unix timestamp and with the settings by dotted key.
pub(crate) async fn load_version_lineage(store: &Store, version: &ModelVersion) -> Result<Value, Error> {
    let lineage = store.lineages().get_lineage(version.model_set_sha256, Some(&version.get_attempt_id())).await?;
    let mut object = serialize_lineage(version.model_set_sha256, &lineage);
    object["submitted_at"] = lineage.provenance.submitted_at.into();
    object["settings"] = json!(flatten_experiment(&lineage.pipeline.experiment));
    Ok(object)
}
