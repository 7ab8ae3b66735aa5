//! Summary statistics of a dataset: families, lengths and pseudoknots.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Record, decode, pseudoknot};

/// The statistics of a dataset, in total and by family.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DatasetStats {
    /// The statistics of all records.
    pub all: RecordStats,
    /// The statistics of each family, by [`Record::family_name`].
    pub families: BTreeMap<String, RecordStats>,
    /// The statistics of each per-base feature, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub features: BTreeMap<String, FeatureStats>,
}

/// The statistics of one per-base feature, over the records that have it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FeatureStats {
    /// The number of records with at least one value.
    #[serde(rename = "records")]
    pub record_count: usize,
    /// The fraction of their bases whose value is missing.
    #[serde(rename = "missing")]
    pub missing_fraction: f64,
    /// The smallest value.
    pub min: f32,
    /// The upper median of the values.
    pub median: f32,
    /// The largest value.
    pub max: f32,
}

/// The statistics of a set of records. Lengths are in bases, and 0 for an empty set.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct RecordStats {
    /// The number of records.
    #[serde(rename = "records")]
    pub record_count: usize,
    /// The number of distinct sequences.
    #[serde(rename = "distinct_sequences")]
    pub distinct_sequence_count: usize,
    /// The length of the shortest sequence.
    #[serde(rename = "shortest")]
    pub min_length: usize,
    /// The upper median of the sequence lengths.
    pub median_length: usize,
    /// The length of the longest sequence.
    #[serde(rename = "longest")]
    pub max_length: usize,
    /// The number of records with a structure.
    #[serde(rename = "with_structure")]
    pub labelled_count: usize,
    /// The number of records whose structure has a pseudoknot.
    #[serde(rename = "with_pseudoknot")]
    pub pseudoknot_count: usize,
    /// The number of records with a symbol other than A, C, G and U.
    #[serde(rename = "with_other_bases")]
    pub nonstandard_base_count: usize,
    /// The number of base pairs in all structures.
    #[serde(rename = "pairs")]
    pub pair_count: usize,
    /// The number of base pairs that decoding cannot produce: see [`decode::is_allowed_pair`].
    #[serde(rename = "unpredictable_pairs")]
    pub unpredictable_pair_count: usize,
}

impl DatasetStats {
    /// Computes the statistics of `records`.
    pub fn from_records(records: &[Record]) -> DatasetStats {
        let mut families: BTreeMap<&str, Vec<&Record>> = BTreeMap::new();
        for record in records {
            families.entry(record.family_name()).or_default().push(record);
        }
        let families =
            families.into_iter().map(|(name, records)| (name.to_owned(), RecordStats::from_records(records))).collect();
        let mut profiles: BTreeMap<&str, Vec<&[f32]>> = BTreeMap::new();
        for (name, values) in records.iter().flat_map(|record| record.features.iter()) {
            profiles.entry(name).or_default().push(values);
        }
        let features = profiles
            .into_iter()
            .filter_map(|(name, profiles)| Some((name.to_owned(), FeatureStats::from_profiles(&profiles)?)))
            .collect();
        DatasetStats { all: RecordStats::from_records(records.iter().collect()), families, features }
    }
}

impl FeatureStats {
    /// `profiles` has the values of each record. Returns `None` if all are missing.
    fn from_profiles(profiles: &[&[f32]]) -> Option<FeatureStats> {
        let mut values = profiles.concat();
        let base_count = values.len();
        values.retain(|value| !value.is_nan());
        values.sort_unstable_by(f32::total_cmp);
        Some(FeatureStats {
            record_count: profiles.len(),
            missing_fraction: (base_count - values.len()) as f64 / base_count as f64,
            min: *values.first()?,
            median: values[values.len() / 2],
            max: *values.last()?,
        })
    }
}

impl RecordStats {
    /// The fraction of base pairs that decoding cannot produce, or 0 if there are no pairs.
    pub fn unpredictable_pair_fraction(&self) -> f64 {
        self.unpredictable_pair_count as f64 / self.pair_count.max(1) as f64
    }

    fn from_records(mut records: Vec<&Record>) -> RecordStats {
        records.sort_unstable_by_key(|record| (record.sequence.len(), &record.sequence));
        let get_length = |record: Option<&&Record>| record.map_or(0, |record| record.sequence.len());
        let mut stats = RecordStats {
            record_count: records.len(),
            distinct_sequence_count: records.chunk_by(|a, b| a.sequence == b.sequence).count(),
            min_length: get_length(records.first()),
            median_length: get_length(records.get(records.len() / 2)),
            max_length: get_length(records.last()),
            ..RecordStats::default()
        };
        for record in records {
            let sequence = record.sequence.as_bytes();
            stats.nonstandard_base_count += usize::from(sequence.iter().any(|base| !b"ACGU".contains(base)));
            let Some(pairs) = &record.pairs else { continue };
            stats.labelled_count += 1;
            stats.pseudoknot_count += usize::from(pseudoknot::has_pseudoknot(pairs));
            stats.pair_count += pairs.len();
            stats.unpredictable_pair_count +=
                pairs.iter().filter(|&&pair| !decode::is_allowed_pair(sequence, pair)).count();
        }
        stats
    }
}
