//! Replaces the served model when its reference resolves to another version.

use std::convert::Infallible;
use std::time::Duration;

use stemloop_core::error::format_error_chain;
use stemloop_inference::{Engine, FamilyRouting};
use tokio::time::{sleep, timeout};

use crate::error::Error;
use crate::model::ModelOrigin;
use crate::state::ServerState;

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(30);
const FETCH_TIMEOUT: Duration = Duration::from_mins(10);
/// After a failure the interval doubles, up to this.
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct ModelWatcher {
    pub origin: ModelOrigin,
    pub routing: FamilyRouting,
    pub engine: Engine,
    pub poll_interval: Duration,
}

impl ModelWatcher {
    /// Polls the origin. After a failure, the current version continues to serve.
    pub async fn run_poll_loop(&self, state: &ServerState) -> Infallible {
        if let ModelOrigin::Fixed(_) = self.origin {
            std::future::pending::<()>().await;
        }
        let mut interval = self.poll_interval;
        loop {
            sleep(interval).await;
            interval = match self.update_model(state).await {
                Ok(()) => self.poll_interval,
                Err(error) => {
                    state.metrics.model_update_failures.inc();
                    tracing::warn!(
                        "still serving version {}: {}",
                        state.get_model().id.version,
                        format_error_chain(&error)
                    );
                    interval.saturating_mul(2).min(MAX_RETRY_INTERVAL).max(self.poll_interval)
                }
            };
        }
    }

    async fn update_model(&self, state: &ServerState) -> Result<(), Error> {
        let id = run_with_timeout(RESOLVE_TIMEOUT, self.origin.resolve_id()).await?;
        if id == state.get_model().id {
            return Ok(());
        }
        let fetched = run_with_timeout(FETCH_TIMEOUT, self.origin.fetch_model(&self.routing)).await?;
        let engine = self.engine.clone();
        let model = tokio::task::spawn_blocking(move || fetched.load_on(&engine)).await??;
        let version = model.id.version.clone();
        state.replace_model(model);
        state.metrics.model_changes.inc();
        tracing::info!("now serving version {version}");
        Ok(())
    }
}

async fn run_with_timeout<T>(
    duration: Duration,
    operation: impl Future<Output = Result<T, stemloop_inference::Error>>,
) -> Result<T, Error> {
    Ok(timeout(duration, operation).await.map_err(|_| Error::StoreTimeout(duration))??)
}
