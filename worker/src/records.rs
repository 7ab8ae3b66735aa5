//! The records of one split of a stage's dataset.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use stemloop_core::protocol::TaskFailure;
use stemloop_core::sharding::{assign_micro_batches, estimate_micro_batch_cost};
use stemloop_model::{Example, InputPipeline};
use stemloop_rna::Record;

use crate::failure;

/// The most bases whose records are loaded at once, unless a single step or chunk has more.
const MAX_LOADED_BASES: usize = 1 << 21;

/// The records of one split. A record index is a position in `lengths`.
pub(crate) struct SplitRecords {
    storage: RecordStorage,
    /// The sequence length of each record.
    pub(crate) lengths: Vec<usize>,
}

enum RecordStorage {
    Memory(Vec<Record>),
    /// An unnamed temporary file, in which record `index` is the JSON at `offsets[index]..offsets[index + 1]`.
    File {
        file: File,
        offsets: Vec<u64>,
    },
}

/// Some records of a split, by record index.
pub(crate) struct LoadedRecords<'a>(HashMap<usize, Cow<'a, Record>>);

/// This worker's position among the ranks, by which it selects its micro-batches.
#[derive(Clone, Copy)]
pub(crate) struct Shard<'a> {
    pub(crate) rank: usize,
    /// The throughput of each rank.
    pub(crate) relative_throughputs: &'a [f64],
}

impl SplitRecords {
    /// With `uses_file`, only 16 bytes per record stay in memory.
    pub(crate) fn new(uses_file: bool) -> Result<Self, TaskFailure> {
        let storage = if uses_file {
            RecordStorage::File { file: tempfile::tempfile().map_err(convert_file_error)?, offsets: vec![0] }
        } else {
            RecordStorage::Memory(Vec::new())
        };
        Ok(Self { storage, lengths: Vec::new() })
    }

    pub(crate) fn append_records(&mut self, records: Vec<Record>) -> Result<(), TaskFailure> {
        self.lengths.extend(records.iter().map(|record| record.sequence.len()));
        match &mut self.storage {
            RecordStorage::Memory(stored_records) => stored_records.extend(records),
            RecordStorage::File { file, offsets } => {
                let mut writer = io::BufWriter::new(file);
                for record in records {
                    let bytes = serde_json::to_vec(&record).expect("records have string keys");
                    writer.write_all(&bytes).map_err(convert_file_error)?;
                    offsets.push(offsets[offsets.len() - 1] + bytes.len() as u64);
                }
                writer.flush().map_err(convert_file_error)?;
            }
        }
        Ok(())
    }

    /// Returns the records at `record_indices`, which `pipeline` decodes in parallel if they are in a file.
    pub(crate) fn load_records(
        &self,
        record_indices: &[usize],
        pipeline: &InputPipeline,
    ) -> Result<LoadedRecords<'_>, TaskFailure> {
        let records: Vec<Cow<Record>> = match &self.storage {
            RecordStorage::Memory(records) => {
                record_indices.iter().map(|&index| Cow::Borrowed(&records[index])).collect()
            }
            RecordStorage::File { file, offsets } => {
                let read_record = |&index: &usize| {
                    let mut bytes = vec![0; (offsets[index + 1] - offsets[index]) as usize];
                    file.read_exact_at(&mut bytes, offsets[index])?;
                    Ok(Cow::Owned(serde_json::from_slice(&bytes)?))
                };
                let results = pipeline.map_parallel(record_indices, read_record);
                results.into_iter().collect::<io::Result<_>>().map_err(convert_file_error)?
            }
        };
        Ok(LoadedRecords(record_indices.iter().copied().zip(records).collect()))
    }

    pub(crate) fn count_bases(&self, record_indices: &[usize]) -> usize {
        record_indices.iter().map(|&index| self.lengths[index]).sum()
    }

    /// Returns the indices of the `micro_batches` that are assigned to `shard` in `step`.
    pub(crate) fn select_local_indices(
        &self,
        micro_batches: &[impl AsRef<[usize]>],
        shard: Shard,
        step: u64,
    ) -> Vec<usize> {
        let costs: Vec<f64> =
            micro_batches.iter().map(|indices| estimate_micro_batch_cost(indices.as_ref(), &self.lengths)).collect();
        let ranks = assign_micro_batches(&costs, shard.relative_throughputs, step);
        (0..micro_batches.len()).filter(|&index| ranks[index] == shard.rank).collect()
    }

    /// Returns the IDs of the records at `record_indices` for an error message, or none if they cannot be read.
    pub(crate) fn list_ids(&self, record_indices: &[usize], pipeline: &InputPipeline) -> Vec<String> {
        let list_ids =
            |records: LoadedRecords| record_indices.iter().map(|&index| records.get_record(index).id.clone()).collect();
        self.load_records(record_indices, pipeline).map_or_default(list_ids)
    }
}

impl LoadedRecords<'_> {
    /// `record_index` must be one of those that were loaded.
    pub(crate) fn get_record(&self, record_index: usize) -> &Record {
        &self.0[&record_index]
    }

    pub(crate) fn get_example(&self, record_index: usize) -> Example<'_> {
        Example::from(self.get_record(record_index))
    }
}

/// Takes items until they have [`MAX_LOADED_BASES`] bases. Returns `None` if there is no item.
pub(crate) fn take_load_group<T>(
    items: &mut impl Iterator<Item = T>,
    count_bases: impl Fn(&T) -> usize,
) -> Option<Vec<T>> {
    let mut group = Vec::new();
    let mut base_count = 0;
    while base_count < MAX_LOADED_BASES
        && let Some(item) = items.next()
    {
        base_count += count_bases(&item);
        group.push(item);
    }
    (!group.is_empty()).then_some(group)
}

fn convert_file_error(error: io::Error) -> TaskFailure {
    failure::from_internal_error(format!(
        "cannot keep a large dataset in a temporary file in {}: {error}; TMPDIR selects another directory",
        std::env::temp_dir().display()
    ))
}
