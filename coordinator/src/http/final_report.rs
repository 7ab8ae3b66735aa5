//! Hands a run's final data to the dashboard pages of a coordinator that is about to exit.
//!
//! Polling would miss it: the process exits right after the run, and browsers throttle the timers of hidden tabs. A page
//! therefore keeps one request open, and closes it once it has read the response's only line.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures::stream;
use stemloop_core::attempt::AttemptId;
use stemloop_store::{Error, Store};
use tokio::sync::watch;

use crate::dashboard::data::collect_report_data;

/// How long the exit waits for a page that does not close its request.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(5);

/// Has one receiver per open request.
#[derive(Clone, Default)]
pub(crate) struct FinalReportChannel(watch::Sender<Bytes>);

impl FinalReportChannel {
    /// Returns a body that yields the report's data when it is published, and never ends.
    pub(super) fn create_body(&self) -> Body {
        let mut receiver = self.0.subscribe();
        if !receiver.borrow().is_empty() {
            receiver.mark_changed();
        }
        Body::from_stream(stream::unfold(receiver, async |mut receiver| {
            receiver.changed().await.ok()?;
            let line = receiver.borrow_and_update().clone();
            Some((Ok::<_, Infallible>(line), receiver))
        }))
    }

    /// Sends the stored data of `attempt` to every open request, and waits until they are closed.
    pub async fn publish_report(&self, store: &Store, attempt: &AttemptId) -> Result<(), Error> {
        if self.0.is_closed() {
            return Ok(());
        }
        let Some(status) = store.runs().read_status(attempt).await? else { return Ok(()) };
        let log = store.runs().read_log(attempt).await?.unwrap_or_default();
        let data = collect_report_data(store, &status, &log.list_entries_after(0)).await?;
        self.0.send_replace(format!("{data}\n").into());
        let _ = tokio::time::timeout(DELIVERY_TIMEOUT, self.0.closed()).await;
        Ok(())
    }
}
