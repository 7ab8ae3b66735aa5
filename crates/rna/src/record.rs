//! The record type that readers produce and writers consume.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Features;
use crate::constraint::FoldingConstraint;

/// The 0-based indices of two paired bases, the smaller first. Lists of pairs are sorted.
pub type Pair = (u32, u32);

/// The family name of records that have no family.
pub const UNASSIGNED_FAMILY: &str = "unassigned";

/// One RNA sequence, with its structure if that is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The identifier from the input, or a generated one. It need not be unique.
    pub id: String,
    /// The RNA family, if the input or its path states one.
    pub family: Option<String>,
    /// The split, if the input or its path states one.
    pub split: Option<Split>,
    /// Uppercase ASCII, with T converted to U. An ambiguous or modified base occupies one index.
    pub sequence: String,
    /// The base pairs. `None` means unlabelled, and an empty list means that all bases are unpaired.
    pub pairs: Option<Vec<Pair>>,
    /// The per-base input features.
    #[serde(default, skip_serializing_if = "Features::is_empty")]
    pub features: Features,
    /// The hard constraint on a predicted structure. Only prediction reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub constraint: Option<FoldingConstraint>,
}

impl Record {
    /// The record's family, or [`UNASSIGNED_FAMILY`].
    pub fn family_name(&self) -> &str {
        self.family.as_deref().unwrap_or(UNASSIGNED_FAMILY)
    }

    /// The key of the canonical order. Among records with equal sequences, the one with the most pairs is first,
    /// and then the one with the most feature values.
    fn get_sort_key(&self) -> impl Ord + use<'_> {
        // `assign_split` uses the first bytes of this digest. Sorting by those would bias deduplication to one split.
        let sequence_hash: [u8; 32] = Sha256::digest(&self.sequence).into();
        let sequence_hash = sequence_hash.last_chunk::<16>().copied();
        let pair_count = self.pairs.as_ref().map(Vec::len);
        let counts = Reverse((pair_count, self.features.count_values()));
        (sequence_hash, &self.sequence, counts, &self.pairs, &self.family, self.split, &self.id, &self.features)
    }
}

/// Returns the indices of `records` in canonical order, which depends on their content and not on their input order.
pub fn get_canonical_order(records: &[Record]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..records.len()).collect();
    order.sort_by_cached_key(|&index| records[index].get_sort_key());
    order
}

/// The partition of a dataset that a record belongs to.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Split {
    /// The training set.
    Train,
    /// The validation set.
    Valid,
    /// The test set.
    Test,
}

impl Split {
    /// All splits, in order.
    pub const ALL: [Split; 3] = [Split::Train, Split::Valid, Split::Test];

    /// The serialized name: `train`, `valid` or `test`.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The error for a string that does not name a [`Split`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the split {0:?} is not train, valid or test")]
pub struct ParseSplitError(String);

impl std::str::FromStr for Split {
    type Err = ParseSplitError;

    /// Accepts the common spellings, and the names of the published bpRNA and PDB splits (`TR0`, `VL1`, `TS-hard`).
    fn from_str(text: &str) -> Result<Self, ParseSplitError> {
        match text.to_ascii_lowercase().as_bytes() {
            b"train" | b"training" | [b't', b'r', b'0'..=b'9'] => Ok(Split::Train),
            b"valid" | b"validation" | b"val" | b"dev" | [b'v', b'l', b'0'..=b'9'] => Ok(Split::Valid),
            b"test" | b"testing" | b"ts-hard" | b"ts_hard" | [b't', b's', b'0'..=b'9'] => Ok(Split::Test),
            _ => Err(ParseSplitError(text.to_owned())),
        }
    }
}

/// Returns the index of each base's partner, or `None` for an unpaired base.
pub(crate) fn build_partner_table(length: usize, pairs: &[Pair]) -> Vec<Option<usize>> {
    let mut partners = vec![None; length];
    for &(i, j) in pairs {
        partners[i as usize] = Some(j as usize);
        partners[j as usize] = Some(i as usize);
    }
    partners
}

/// Returns the first 48 bits of the SHA-256 digest of `sequence`, as a big-endian integer.
pub(crate) fn hash_sequence(sequence: &[u8]) -> u64 {
    Sha256::digest(sequence)[..6].iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}
