//! Divides a stream of records into batches.

use std::borrow::Borrow;

use stemloop_rna::Record;

/// The maximum number of records in a batch.
pub const MAX_BATCH_RECORDS: usize = 512;
/// A batch ends once it has this many cells.
const MAX_BATCH_CELLS: usize = 32 << 20;

/// Estimates the cost of predicting a sequence of `length` bases, in cells of its pair map. The cost of a long sequence
/// is linear in its length.
pub fn count_cells(length: usize) -> usize {
    length * length.min(1024)
}

/// Takes enough records to keep a device busy, but not so many that results are delayed for long.
pub fn take_batch<R: Borrow<Record>>(records: &mut impl Iterator<Item = R>) -> Vec<R> {
    let mut batch = Vec::new();
    let mut cell_count = 0;
    while batch.len() < MAX_BATCH_RECORDS
        && cell_count < MAX_BATCH_CELLS
        && let Some(record) = records.next()
    {
        cell_count += count_cells(record.borrow().sequence.len());
        batch.push(record);
    }
    batch
}
