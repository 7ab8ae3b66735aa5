//! Reconciles each `Experiment` with the coordinator.
//!
//! The controller has no state of its own. Before a submission, it stores a request ID in the resource's status, and
//! the coordinator creates at most one attempt per ID. It can therefore be killed at any point, or run twice.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use stemloop_client::{Connection, CoordinatorClient, Error as ClientError, ExperimentSubmission};
use stemloop_core::attempt::AttemptId;
use stemloop_core::error::format_error_chain;

use crate::crd::get_api_resource;
use crate::error::Error;
use crate::spec::ExperimentSpec;
use crate::status::{ExperimentStatus, Outcome, format_time};

/// Delays the deletion of a resource until its attempt is cancelled. Only an active resource has it.
const FINALIZER: &str = "stemloop.dev/cancel";
/// Its value is recorded as the run's commit.
const COMMIT_ANNOTATION: &str = "stemloop.dev/git-commit";
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A refused submission is repeated, since its data, its team or its model may have been added.
const REFUSAL_RETRY_INTERVAL: Duration = Duration::from_mins(5);

struct Context {
    kubernetes: Client,
    connection: Connection,
    /// By namespace.
    coordinators: Mutex<HashMap<String, CoordinatorClient>>,
    /// When each refused request ID may be submitted again. Otherwise each write of a status would repeat it.
    retry_times: Mutex<HashMap<String, Timestamp>>,
}

/// Reconciles the experiments of all namespaces until it is dropped. It fails only if it cannot list them at the start.
pub async fn run_controller(kubernetes: Client, connection: Connection) -> Result<(), Error> {
    let api = Api::<DynamicObject>::all_with(kubernetes.clone(), &get_api_resource());
    api.list_metadata(&ListParams::default().limit(1)).await?;
    tracing::info!("watching experiments for the coordinator at {connection}");
    let context = Context { kubernetes, connection, coordinators: Mutex::default(), retry_times: Mutex::default() };
    let handle_error = |_, _: &Error, _| Action::requeue(POLL_INTERVAL);
    let results = Controller::new_with(api, watcher::Config::default(), get_api_resource());
    let mut results = std::pin::pin!(results.run(reconcile_experiment, handle_error, Arc::new(context)));
    let mut last_message = String::new();
    while let Some(result) = results.next().await {
        match result {
            // The resource was changed or deleted in the meantime.
            Ok(_) | Err(controller::Error::ObjectNotFound(_)) => {}
            Err(controller::Error::ReconcilerFailed(Error::Kubernetes(kube::Error::Api(status)), _))
                if status.is_conflict() || status.is_not_found() => {}
            Err(error) => {
                let message = format_error_chain(&error);
                if std::mem::replace(&mut last_message, message) != last_message {
                    tracing::warn!("{last_message}");
                }
            }
        }
    }
    Ok(())
}

async fn reconcile_experiment(experiment: Arc<DynamicObject>, context: Arc<Context>) -> Result<Action, Error> {
    let namespace = experiment.namespace().unwrap_or_default();
    let mut reconciler = Reconciler {
        api: Api::namespaced_with(context.kubernetes.clone(), &namespace, &get_api_resource()),
        coordinator: context.get_coordinator(&namespace)?,
        status: serde_json::from_value(experiment.data["status"].clone()).unwrap_or_default(),
        experiment: (*experiment).clone(),
        context,
    };
    reconciler.reconcile().await
}

impl Context {
    fn get_coordinator(&self, namespace: &str) -> Result<CoordinatorClient, Error> {
        let mut coordinators = self.coordinators.lock().unwrap_or_else(PoisonError::into_inner);
        if !coordinators.contains_key(namespace) {
            let connection = self.connection.clone().with_namespace(namespace)?;
            coordinators.insert(namespace.to_owned(), CoordinatorClient::new(connection));
        }
        Ok(coordinators[namespace].clone())
    }

    /// Returns the retry times that are in the future.
    fn lock_retry_times(&self) -> std::sync::MutexGuard<'_, HashMap<String, Timestamp>> {
        let mut retry_times = self.retry_times.lock().unwrap_or_else(PoisonError::into_inner);
        retry_times.retain(|_, time| *time > Timestamp::now());
        retry_times
    }
}

/// One reconciliation. Each write is conditional on the version of `experiment`, so a stale copy changes nothing.
struct Reconciler {
    context: Arc<Context>,
    api: Api<DynamicObject>,
    coordinator: CoordinatorClient,
    experiment: DynamicObject,
    status: ExperimentStatus,
}

impl Reconciler {
    async fn reconcile(&mut self) -> Result<Action, Error> {
        if self.experiment.metadata.deletion_timestamp.is_some() {
            self.cancel_attempt().await?;
            self.set_finalizer(false).await?;
            return Ok(Action::await_change());
        }
        let generation = self.experiment.metadata.generation.unwrap_or_default();
        let spec = match ExperimentSpec::parse(&self.experiment) {
            Ok(spec) => spec,
            // The previous attempt continues, since an error in an edit must not discard it.
            Err(error) => {
                self.status.observed_generation = generation;
                self.status.set_outcome(Outcome::Failed, "InvalidSpec", &error.to_string());
                self.write_status().await?;
                return Ok(Action::await_change());
            }
        };
        let find_next_time =
            |status: &ExperimentStatus| spec.schedule.as_ref()?.find_next_time(status.request_time.parse().ok()?);
        // Scheduled times that pass during an attempt or an outage cause one submission afterwards.
        let is_due =
            self.status.has_ended() && find_next_time(&self.status).is_some_and(|time| time <= Timestamp::now());
        if is_due || self.status.observed_generation != generation || self.status.request_id.is_empty() {
            self.start_request(generation).await?;
        }
        let next_time = find_next_time(&self.status);
        self.status.next_schedule_time = next_time.map(format_time);

        let result = self.update_attempt(spec.file_text).await;
        if let Err(error) = &result
            && self.status.attempt.is_none()
        {
            self.status.set_outcome(Outcome::InProgress, "Submitting", &format_error_chain(error));
        }
        self.write_status().await?;
        result?;
        if !self.status.has_ended() {
            return Ok(Action::requeue(POLL_INTERVAL));
        }
        self.set_finalizer(false).await?;
        let retry_time = self.context.lock_retry_times().get(&self.status.request_id).copied();
        Ok(next_time.into_iter().chain(retry_time).min().map_or_else(Action::await_change, |time| {
            Action::requeue(time.duration_since(Timestamp::now()).try_into().unwrap_or_default())
        }))
    }

    /// Cancels the previous attempt, and stores a new request ID.
    async fn start_request(&mut self, generation: i64) -> Result<(), Error> {
        self.cancel_attempt().await?;
        let now = Timestamp::now();
        self.status = ExperimentStatus {
            observed_generation: generation,
            request_id: format!("{}/{generation}/{}", self.experiment.uid().unwrap_or_default(), now.as_millisecond()),
            request_time: format_time(now),
            conditions: std::mem::take(&mut self.status.conditions),
            ..ExperimentStatus::default()
        };
        self.status.set_outcome(Outcome::InProgress, "Submitting", "");
        self.write_status().await
    }

    /// Submits the current request unless it has an attempt, and reads the status of an attempt that has not ended.
    async fn update_attempt(&mut self, file_text: String) -> Result<(), Error> {
        let attempt = match self.status.attempt.as_deref().and_then(AttemptId::parse) {
            Some(_) if self.status.has_ended() => return Ok(()),
            Some(attempt) => attempt,
            None if self.context.lock_retry_times().contains_key(&self.status.request_id) => return Ok(()),
            None => match self.submit_request(file_text).await? {
                Some(attempt) => attempt,
                None => return Ok(()),
            },
        };
        match self.coordinator.get_status(&attempt).await? {
            Some(run) => self.status.apply_run_status(&run),
            None => self.status.set_outcome(Outcome::Failed, "Deleted", "the coordinator no longer has the attempt"),
        }
        Ok(())
    }

    /// Returns `None` if the coordinator refuses the request.
    async fn submit_request(&mut self, yaml: String) -> Result<Option<AttemptId>, Error> {
        self.set_finalizer(true).await?;
        let submission = ExperimentSubmission {
            yaml,
            git_commit: self.experiment.annotations().get(COMMIT_ANNOTATION).cloned(),
            request_id: Some(self.status.request_id.clone()),
            ..ExperimentSubmission::default()
        };
        match self.coordinator.submit_experiment(submission).await {
            Ok(attempt) => {
                tracing::info!("submitted {} as {attempt}", self.format_name());
                self.status.attempt = Some(attempt.to_string());
                self.status.set_outcome(Outcome::InProgress, "Waiting", "");
                Ok(Some(attempt))
            }
            Err(
                ClientError::InvalidRequest(error) | ClientError::NotFound(error) | ClientError::AccessDenied(error),
            ) => {
                self.status.set_outcome(Outcome::Failed, "Refused", &error.message);
                self.context
                    .lock_retry_times()
                    .insert(self.status.request_id.clone(), Timestamp::now() + REFUSAL_RETRY_INTERVAL);
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Cancels the attempt of the current request, even if the controller stopped before it could store its name.
    async fn cancel_attempt(&self) -> Result<(), Error> {
        if !self.has_finalizer() {
            return Ok(());
        }
        let Some(attempt) = self.coordinator.find_submission(&self.status.request_id).await? else { return Ok(()) };
        match self.coordinator.cancel_run(&attempt.to_string()).await {
            Ok(_) => tracing::info!("cancelled {attempt} of {}", self.format_name()),
            // It has ended, or was deleted.
            Err(ClientError::InvalidRequest(_) | ClientError::NotFound(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    async fn write_status(&mut self) -> Result<(), Error> {
        let status = json!(self.status);
        let stored_status = serde_json::from_value::<ExperimentStatus>(self.experiment.data["status"].clone());
        if stored_status.is_ok_and(|stored_status| stored_status == self.status) {
            return Ok(());
        }
        self.experiment.data["status"] = status;
        self.experiment =
            self.api.replace_status(&self.experiment.name_any(), &PostParams::default(), &self.experiment).await?;
        Ok(())
    }

    fn has_finalizer(&self) -> bool {
        self.experiment.finalizers().iter().any(|name| name == FINALIZER)
    }

    async fn set_finalizer(&mut self, is_present: bool) -> Result<(), Error> {
        if self.has_finalizer() == is_present {
            return Ok(());
        }
        let other_names = self.experiment.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER);
        let finalizers: Vec<&str> = other_names.chain(is_present.then_some(FINALIZER)).collect();
        let patch =
            json!({"metadata": {"finalizers": finalizers, "resourceVersion": self.experiment.resource_version()}});
        self.experiment =
            self.api.patch(&self.experiment.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    fn format_name(&self) -> String {
        format!("{}/{}", self.experiment.namespace().unwrap_or_default(), self.experiment.name_any())
    }
}
