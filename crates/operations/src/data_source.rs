//! Reads runs from a store, or through a coordinator.

use std::time::Duration;

use stemloop_client::{CoordinatorClient, LogUpdate, retry_while_unavailable};
use stemloop_core::attempt::AttemptId;
use stemloop_core::status::{RunStatus, RunSummary};
use stemloop_store::{CompletedRunIndex, Store, select_attempts, sort_newest_first};

use crate::error::Error;

/// Where runs and models are found.
#[derive(Clone)]
pub enum DataSource {
    /// A store that this process reads directly.
    Store(Store),
    /// A coordinator, which also relays its store.
    Coordinator(CoordinatorClient),
}

impl DataSource {
    /// Returns the store, or a view of it through the coordinator.
    pub async fn open_store(&self) -> Result<Store, Error> {
        match self {
            Self::Store(store) => Ok(store.clone()),
            Self::Coordinator(client) => Ok(client.open_store().await?),
        }
    }

    /// Lists every attempt, newest first.
    pub async fn list_attempts(&self) -> Result<Vec<RunSummary>, Error> {
        let mut summaries = match self {
            Self::Store(store) => CompletedRunIndex::default().list_summaries(store.runs()).await?,
            Self::Coordinator(client) => client.list_runs().await?,
        };
        sort_newest_first(&mut summaries);
        Ok(summaries)
    }

    /// Like [`Self::list_attempts`], but a store's attempts in progress are included, as they were last saved.
    async fn list_attempts_with_progress(&self) -> Result<Vec<RunSummary>, Error> {
        let Self::Store(store) = self else { return self.list_attempts().await };
        // The active attempts are listed first, so that one that ends in between is not missed.
        let active_attempts = store.runs().list_active_attempts().await?;
        let mut summaries = self.list_attempts().await?;
        for attempt in active_attempts {
            if summaries.iter().all(|summary| summary.get_attempt_id() != attempt) {
                summaries.extend(store.runs().read_progress(&attempt).await?.map(|status| status.to_summary()));
            }
        }
        sort_newest_first(&mut summaries);
        Ok(summaries)
    }

    /// Lists the attempts that `name` refers to, most relevant first. The result is never empty.
    pub async fn find_attempts(&self, name: &str) -> Result<Vec<RunSummary>, Error> {
        Ok(select_attempts(&self.list_attempts_with_progress().await?, name)?)
    }

    /// Returns the status of the attempt that `name` refers to; without a name, that of the latest attempt.
    pub async fn get_status(&self, name: Option<&str>) -> Result<RunStatus, Error> {
        let summaries = match name {
            Some(name) => self.find_attempts(name).await?,
            None => self.list_attempts_with_progress().await?,
        };
        let summary = summaries.first().ok_or(Error::NoRuns)?;
        let attempt = summary.get_attempt_id();
        let status = match self {
            Self::Store(store) => read_stored_status(store, &attempt).await?,
            Self::Coordinator(client) => client.get_status(&attempt).await?,
        };
        status.ok_or(Error::AttemptMissing(attempt))
    }

    /// Returns the log entries after a Unix timestamp in microseconds. With `reconnect_timeout`, it retries while
    /// the coordinator is unavailable.
    pub async fn get_log(
        &self,
        attempt: &AttemptId,
        after_timestamp_micros: u64,
        reconnect_timeout: Option<Duration>,
    ) -> Result<LogUpdate, Error> {
        match self {
            Self::Store(store) => {
                let runs = store.runs();
                let ended =
                    runs.is_attempt_finished(attempt).await? || !runs.list_active_attempts().await?.contains(attempt);
                let log = runs.read_log(attempt).await?.unwrap_or_default();
                Ok(LogUpdate { entries: log.list_entries_after(after_timestamp_micros), ended })
            }
            Self::Coordinator(client) => {
                let request_log = || client.get_log(attempt, after_timestamp_micros);
                let result = match reconnect_timeout {
                    Some(timeout) => retry_while_unavailable(timeout, request_log).await,
                    None => request_log().await,
                };
                Ok(result?)
            }
        }
    }
}

/// Reads the final status of `attempt` with the current state of its alias, or else its latest saved status.
async fn read_stored_status(store: &Store, attempt: &AttemptId) -> Result<Option<RunStatus>, Error> {
    let Some(mut status) = store.runs().read_status(attempt).await? else {
        return Ok(store.runs().read_progress(attempt).await?);
    };
    status.registration = store.registry().find_updated_registration(&status).await?.or(status.registration);
    Ok(Some(status))
}
