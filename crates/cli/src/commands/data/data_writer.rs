//! Writes the output of the `data` commands, with the records' per-base features.

use std::collections::BTreeSet;

use anyhow::Result;
use stemloop_rna::Record;

use super::output::{OutputArgs, RecordWriter};
use crate::exit_code::ExitCode;

/// The number of records from which the feature columns of a CSV stream are determined.
const MAX_PENDING_RECORDS: usize = 10_000;

/// A [`RecordWriter`] that delays the header of a CSV stream until it knows the features.
pub struct DataWriter {
    writer: RecordWriter,
    /// The feature columns of a CSV stream.
    feature_names: BTreeSet<String>,
    /// The records of a CSV stream, until its header is written.
    pending: Option<Vec<Record>>,
}

impl DataWriter {
    /// A CSV stream has a column for each of `feature_names`, and for each feature of its first records.
    pub fn new(args: &OutputArgs, feature_names: &[String]) -> Result<Self> {
        let writer = RecordWriter::for_data(args)?;
        let pending = writer.is_csv_stream().then(Vec::new);
        Ok(Self { writer, feature_names: feature_names.iter().cloned().collect(), pending })
    }

    pub fn write_record(&mut self, record: Record) -> Result<()> {
        let mut names = record.features.iter().map(|(name, _)| name);
        if let Some(pending) = &mut self.pending {
            self.feature_names.extend(names.map(str::to_owned));
            pending.push(record);
            return if pending.len() < MAX_PENDING_RECORDS { Ok(()) } else { self.write_pending_records() };
        }
        if self.writer.is_csv_stream()
            && let Some(name) = names.find(|&name| !self.feature_names.contains(name))
        {
            return Err(ExitCode::InvalidInput.into_error(format!(
                "record {:?} has the feature `{name}`, and the CSV header has no column for it, because none of the \
                 first {MAX_PENDING_RECORDS} records has it; give --features {name}",
                record.id
            )));
        }
        self.writer.write_record(&record, &[])
    }

    pub async fn finish(mut self) -> Result<()> {
        self.write_pending_records()?;
        self.writer.finish().await
    }

    /// Writes the header of a CSV stream, and the records that were waiting for it.
    pub fn write_pending_records(&mut self) -> Result<()> {
        let Some(records) = self.pending.take() else { return Ok(()) };
        self.writer.set_feature_columns(self.feature_names.iter().cloned().collect());
        records.iter().try_for_each(|record| self.writer.write_record(record, &[]))
    }
}
