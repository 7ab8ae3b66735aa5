//! Writes audit events to the store in batches.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stemloop_core::audit::{AuditEvent, AuditOutcome, AuditRecord};
use stemloop_core::calendar::get_date;
use stemloop_store::{Store, generate_id};
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use crate::clock::get_unix_time;
use crate::error::Error;
use crate::retry::retry_while;

/// The longest delay of an event that no response waits for.
const BATCH_INTERVAL: Duration = Duration::from_secs(1);
/// During a store outage, a response is sent after this time, and its record is written later.
const DURABILITY_TIMEOUT: Duration = Duration::from_secs(10);
/// Once a batch has this many records, further requests without a valid token are only counted. Anyone can send those,
/// so they must not exhaust the memory or the store.
const MAX_ITEMIZED_RECORD_COUNT: usize = 100;
/// How many of the latest records an event is compared with, to be counted as a repetition.
const COALESCING_WINDOW: usize = 128;

#[derive(Default)]
struct Batch {
    records: Vec<AuditRecord>,
    /// They are dropped once `records` are in the store.
    waiters: Vec<oneshot::Sender<()>>,
}

struct Shared {
    store: Store,
    pending: Mutex<Batch>,
    flush_request: Notify,
}

/// The sending side of the audit log. Clones share their state. The default discards every event.
#[derive(Clone, Default)]
pub(crate) struct AuditLog(Option<Arc<Shared>>);

impl AuditLog {
    /// Creates a log that writes to `store` while [`Self::run_write_loop`] runs.
    pub fn new(store: Store) -> Self {
        Self(Some(Arc::new(Shared { store, pending: Mutex::default(), flush_request: Notify::new() })))
    }

    /// Queues `event` for the next batch.
    pub fn record_event(&self, event: AuditEvent) {
        if let Some(shared) = &self.0 {
            shared.lock_batch().add_event(event);
        }
    }

    /// Returns once `event` and all earlier events are in the store, or after [`DURABILITY_TIMEOUT`].
    pub async fn record_durably(&self, event: AuditEvent) {
        let Some(shared) = &self.0 else { return };
        let (written_tx, written_rx) = oneshot::channel();
        {
            let mut batch = shared.lock_batch();
            batch.add_event(event);
            batch.waiters.push(written_tx);
        }
        shared.flush_request.notify_one();
        let _ = timeout(DURABILITY_TIMEOUT, written_rx).await;
    }

    /// Runs until it is dropped.
    pub async fn run_write_loop(self) -> Error {
        let Some(shared) = self.0 else { return Error::Stopped };
        loop {
            let _ = timeout(BATCH_INTERVAL, shared.flush_request.notified()).await;
            let batch = std::mem::take(&mut *shared.lock_batch());
            let get_day = |record: &AuditRecord| get_date(Duration::from_micros(record.timestamp_micros));
            let days: Vec<_> = batch.records.chunk_by(|left, right| get_day(left) == get_day(right)).collect();
            for records in days {
                let batch_id = generate_id();
                // Even a full or read-only store is retried, since no record may be dropped.
                let _ = retry_while(|| shared.store.audit_log().append_batch(&batch_id, records), |_| true).await;
            }
        }
    }
}

impl Shared {
    fn lock_batch(&self) -> MutexGuard<'_, Batch> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Batch {
    fn add_event(&mut self, mut event: AuditEvent) {
        if event.address.is_some()
            && event.actor.is_none()
            && event.outcome != AuditOutcome::Succeeded
            && self.records.len() >= MAX_ITEMIZED_RECORD_COUNT
        {
            let detail = Some("requests without a valid token, too many to list".to_owned());
            event =
                AuditEvent { action: "other".into(), outcome: AuditOutcome::Refused, detail, ..AuditEvent::default() };
        }
        match self.records.iter_mut().rev().take(COALESCING_WINDOW).find(|record| record.event == event) {
            Some(record) => record.count += 1,
            None => {
                self.records.push(AuditRecord { timestamp_micros: get_unix_time().as_micros() as u64, event, count: 1 })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anonymous_refusals_are_counted_in_bounded_space_and_never_displace_a_named_actor() {
        let mut batch = Batch::default();
        let create_event = |index: usize, actor: Option<&str>| AuditEvent {
            actor: actor.map(str::to_owned),
            address: Some("127.0.0.1".into()),
            action: format!("/{index}"),
            outcome: AuditOutcome::Refused,
            ..AuditEvent::default()
        };
        (0..10_000).for_each(|index| batch.add_event(create_event(index, None)));
        batch.add_event(create_event(0, Some("ann")));
        assert_eq!(batch.records.len(), MAX_ITEMIZED_RECORD_COUNT + 2);
        assert_eq!(batch.records.iter().map(|record| record.count).sum::<u64>(), 10_001);
        assert_eq!(batch.records.last().unwrap().event, create_event(0, Some("ann")));
    }
}
