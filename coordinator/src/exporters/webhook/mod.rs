//! Posts one message when a run ends. A cluster's coordinator resumes the calls that its predecessor left pending.

mod payload;

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
pub use payload::WebhookFormat;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use stemloop_core::attempt::AttemptId;
use stemloop_core::error::format_error_chain;
use stemloop_core::job::Job;
use stemloop_core::status::RunStatus;
use stemloop_store::{Error as StoreError, Notification, Store, ignore_corrupt};

use super::WebhookConfig;
use super::error::{RequestError, WebhookError};
use super::http_client::create_http_client;
use crate::clock::get_unix_time;
use crate::retry::retry_while_unreachable;

/// The delays double from 1 s, and jitter adds up to 100% to each.
const WEBHOOK_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_mins(5))
    .without_max_times()
    .with_jitter();
/// A call is not retried once its run ended this long ago.
const DELIVERY_TIMEOUT: Duration = Duration::from_hours(24);

/// The configured webhooks.
#[derive(Clone)]
pub(crate) struct Webhooks {
    pub(super) configs: Vec<WebhookConfig>,
    /// Holds the pending calls. `None` for a standalone coordinator, which has no successor.
    pub(super) store: Option<Store>,
}

impl Webhooks {
    pub fn list_names(&self) -> impl Iterator<Item = String> {
        self.configs.iter().map(|webhook| webhook.name.clone())
    }

    /// Records the calls that `job` requests as pending. It must precede the final status of `attempt`.
    pub async fn record_pending_calls(&self, job: &Job, attempt: &AttemptId) -> Result<(), StoreError> {
        let Some(store) = &self.store else { return Ok(()) };
        for webhook_name in job.options.notify.iter().cloned() {
            let notification = Notification { attempt: attempt.clone(), webhook_name };
            retry_while_unreachable(|| store.notifications().add_notification(&notification)).await?;
        }
        Ok(())
    }

    /// Starts the pending calls in the background. Those of an active attempt are made when it ends.
    pub async fn resume_pending_calls(&self, is_active: impl Fn(&AttemptId) -> bool) -> Result<(), StoreError> {
        let Some(store) = &self.store else { return Ok(()) };
        for notification in store.notifications().list_notifications().await? {
            if is_active(&notification.attempt) {
                continue;
            }
            match ignore_corrupt(store.runs().read_status(&notification.attempt).await)? {
                Some(status) => {
                    let webhooks = self.clone();
                    tokio::spawn(async move { webhooks.deliver_status(&notification.webhook_name, &status).await });
                }
                None => store.notifications().remove_notification(&notification).await?,
            }
        }
        Ok(())
    }

    /// Calls the webhook `name` until it accepts `status` or the delivery times out, and then removes the pending call.
    pub(super) async fn deliver_status(&self, name: &str, status: &RunStatus) {
        match self.configs.iter().find(|webhook| webhook.name == name) {
            Some(webhook) => call_webhook(webhook, status).await,
            None => tracing::warn!(run = status.run_id.0.as_str(), "webhook {name} is no longer defined"),
        }
        let Some(store) = &self.store else { return };
        let notification = Notification { attempt: status.get_attempt_id(), webhook_name: name.to_owned() };
        if let Err(error) = retry_while_unreachable(|| store.notifications().remove_notification(&notification)).await {
            tracing::warn!("webhook {name} will be called again after a restart: {}", format_error_chain(&error));
        }
    }
}

/// Retries until the endpoint answers with a 2xx status. Logs the first failure and the last.
async fn call_webhook(webhook: &WebhookConfig, status: &RunStatus) {
    let name = &webhook.name;
    let run = status.run_id.0.as_str();
    let body = webhook.format.create_payload(status).to_string();
    let client = create_http_client();
    let mut is_first_failure = true;
    let log_first_failure = |error: &WebhookError, _| {
        if std::mem::take(&mut is_first_failure) {
            tracing::warn!(run, "webhook {name} failed: {}; retrying", format_error_chain(error));
        }
    };
    let deadline = Duration::from_secs(status.ended_at.unwrap_or_default()) + DELIVERY_TIMEOUT;
    let send_request = || post_json(&client, &webhook.url, &body);
    let retries = send_request.retry(WEBHOOK_BACKOFF).when(|_| get_unix_time() < deadline);
    if let Err(error) = retries.notify(log_first_failure).await {
        tracing::warn!(run, "webhook {name} failed on its last retry: {}", format_error_chain(&error));
    }
}

async fn post_json(client: &Client, url: &Url, body: &str) -> Result<(), WebhookError> {
    let request = client.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body.to_owned());
    let status = request.send().await.map_err(RequestError::new)?.status();
    if status.is_success() { Ok(()) } else { Err(WebhookError::ErrorResponse(status)) }
}
