//! The audit log: create-only objects, each with a batch of records.

use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use stemloop_core::audit::AuditRecord;
use stemloop_core::calendar::Date;

use crate::backend::MAX_CONCURRENT_REQUESTS;
use crate::documents::{Document, encode_document};
use crate::error::Error;
use crate::layout;
use crate::storage::Storage;

#[derive(Serialize, Deserialize)]
struct AuditBatch(Vec<AuditRecord>);

impl Document for AuditBatch {
    const FORMAT: &'static str = "stemloop.audit";
}

/// The records of changes and refusals. No operation of this crate modifies or deletes one.
#[derive(Clone, Copy)]
pub struct AuditStore<'a>(pub(crate) &'a Storage);

impl<'a> AuditStore<'a> {
    /// Appends `records`, which must be in chronological order and of one day. It is idempotent for one `batch_id`.
    pub async fn append_batch(self, batch_id: &str, records: &[AuditRecord]) -> Result<(), Error> {
        let Some(first_record) = records.first() else { return Ok(()) };
        let path = layout::get_audit_path(first_record.timestamp_micros, batch_id);
        self.0.backend.create(&path, encode_document(&AuditBatch(records.to_vec()))).await.map(drop)
    }

    /// Yields the batches of the days from `first_date` to `last_date`, oldest first. A corrupt one is an error.
    pub async fn read_batches(
        self,
        first_date: Date,
        last_date: Date,
    ) -> Result<impl Stream<Item = Result<Vec<AuditRecord>, Error>> + use<'a>, Error> {
        let paths = self.0.list_dated_paths(layout::AUDIT, first_date, last_date).await?;
        let read_batch = move |path: String| async move { self.0.read_required_document(&path).await };
        Ok(stream::iter(paths).map(read_batch).buffered(MAX_CONCURRENT_REQUESTS).map_ok(|AuditBatch(records)| records))
    }
}
