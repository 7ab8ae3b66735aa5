//! The objects that the client and the workers of a distributed prediction exchange, each stored as JSON.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stemloop_rna::Record;

use crate::batching::count_cells;
use crate::predictor::Prediction;
use crate::routing::FamilyRouting;

/// A shard ends when it reaches any of these limits. They bound the memory of the client, the work that a failure
/// repeats, and the time until a preempted worker leaves.
const MAX_SHARD_RECORDS: usize = 1024;
const MAX_SHARD_CELLS: usize = 16 << 20;
const MAX_SHARD_BYTES: usize = 4 << 20;

/// The records of a shard, in input order, each with its prediction.
pub type ShardOutput = Vec<(Record, Prediction)>;

/// The options that apply to every shard of a prediction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShardOptions {
    /// How each record's model is selected.
    pub routing: FamilyRouting,
    /// See [`crate::Predictor::predict`].
    pub threshold: Option<f32>,
    /// Whether the output keeps [`Prediction::scores`], which are larger than all of the rest.
    pub include_scores: bool,
}

/// Divides a stream of records into shards, each a JSON array of [`Record`]s. The boundaries depend only on the records.
#[derive(Default)]
pub struct ShardEncoder {
    json: Vec<u8>,
    record_count: usize,
    cell_count: usize,
}

impl ShardEncoder {
    /// Adds `record` without its label, and returns the current shard if that is now full.
    pub fn push_record(&mut self, record: Record) -> Option<Bytes> {
        self.cell_count += count_cells(record.sequence.len());
        self.json.push(if self.record_count == 0 { b'[' } else { b',' });
        serde_json::to_writer(&mut self.json, &Record { split: None, pairs: None, ..record })
            .expect("a record has string keys");
        self.record_count += 1;
        let is_full = self.record_count >= MAX_SHARD_RECORDS
            || self.cell_count >= MAX_SHARD_CELLS
            || self.json.len() >= MAX_SHARD_BYTES;
        if is_full { self.take_shard() } else { None }
    }

    /// Ends the current shard and returns it; `None` if it has no record.
    pub fn take_shard(&mut self) -> Option<Bytes> {
        let Self { mut json, record_count, .. } = std::mem::take(self);
        json.push(b']');
        (record_count > 0).then(|| json.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_are_bounded_and_keep_everything_but_labels() {
        let lengths = [vec![10; 1030], vec![20_000], vec![5; 3]].concat();
        let create_record = |(index, &length): (usize, &usize)| Record {
            id: index.to_string(),
            family: Some("tRNA".into()),
            sequence: "A".repeat(length),
            features: [("shape".to_owned(), vec![0.25; length])].into_iter().collect(),
            ..Record::default()
        };
        let records: Vec<Record> = lengths.iter().enumerate().map(create_record).collect();
        let mut encoder = ShardEncoder::default();
        let labelled = records.iter().map(|record| Record { pairs: Some(vec![(0, 4)]), ..record.clone() });
        let mut shards: Vec<Bytes> = labelled.filter_map(|record| encoder.push_record(record)).collect();
        shards.extend(encoder.take_shard());
        assert_eq!(encoder.take_shard(), None);
        let decoded: Vec<Vec<Record>> = shards.iter().map(|json| serde_json::from_slice(json).unwrap()).collect();
        assert_eq!(decoded.iter().map(Vec::len).collect::<Vec<_>>(), [1024, 7, 3]);
        assert_eq!(decoded.concat(), records);
    }
}
