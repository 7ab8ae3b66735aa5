//! The encoding of datasets. Version 1 is a list of records. Version 2 is a list of the digests of shards, each of which
//! has version 1.

use serde::{Deserialize, Serialize};
use stemloop_core::Digest;
use stemloop_rna::Record;

use crate::error::Error;
use crate::layout;

const FORMAT: &str = "stemloop.data-set";
const RECORDS_VERSION: u32 = 1;
const SHARDS_VERSION: u32 = 2;
/// The limit on the sum of [`estimate_encoded_bytes`] in a shard. It determines the digests of large datasets.
const MAX_SHARD_BYTES: usize = 24 << 20;

/// A dataset has no checksum of its own, since the digest of these bytes is its name and a part of stage keys.
#[derive(Serialize, Deserialize)]
struct DatasetBlob<R> {
    format: String,
    version: u32,
    records: R,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shards: Vec<Digest>,
}

pub(crate) enum DatasetContent {
    Records(Vec<Record>),
    Shards(Vec<Digest>),
}

/// Whether the content of a blob is a dataset, as opposed to weights, a graph or a classifier.
pub fn is_dataset_blob(bytes: &[u8]) -> bool {
    bytes.starts_with(format!(r#"{{"format":"{FORMAT}""#).as_bytes())
}

/// Divides `records` into consecutive shards. Only a shard with a single record can exceed [`MAX_SHARD_BYTES`].
pub(crate) fn split_into_shards<'a, 'r>(mut records: &'a [&'r Record]) -> Vec<&'a [&'r Record]> {
    let mut shards = Vec::new();
    while !records.is_empty() {
        let mut total_bytes = 0;
        let is_within_limit = |record: &&&Record| {
            total_bytes += estimate_encoded_bytes(record);
            total_bytes <= MAX_SHARD_BYTES
        };
        let record_count = records.iter().take_while(is_within_limit).count().max(1);
        shards.extend(records.split_off(..record_count));
    }
    shards
}

fn estimate_encoded_bytes(record: &Record) -> usize {
    const BYTES_PER_RECORD: usize = 80;
    const BYTES_PER_NUMBER: usize = 5;
    let number_count = 2 * record.pairs.as_ref().map_or(0, Vec::len) + record.features.count_values();
    BYTES_PER_RECORD + record.id.len() + record.sequence.len() + BYTES_PER_NUMBER * number_count
}

pub(crate) fn encode_records(records: &[&Record]) -> Vec<u8> {
    encode_blob(RECORDS_VERSION, records, Vec::new())
}

/// The list of records is present and empty, so that a release without shards reports the version.
pub(crate) fn encode_shard_list(shards: Vec<Digest>) -> Vec<u8> {
    encode_blob(SHARDS_VERSION, &[], shards)
}

fn encode_blob(version: u32, records: &[&Record], shards: Vec<Digest>) -> Vec<u8> {
    serde_json::to_vec(&DatasetBlob { format: FORMAT.into(), version, records, shards })
        .expect("records have string keys")
}

/// `path` identifies `bytes` in errors.
pub(crate) fn decode_dataset(path: &str, bytes: &[u8]) -> Result<DatasetContent, Error> {
    let blob: DatasetBlob<Vec<Record>> =
        serde_json::from_slice(bytes).map_err(|error| Error::malformed(path, error))?;
    match blob.version {
        ..=RECORDS_VERSION => Ok(DatasetContent::Records(blob.records)),
        SHARDS_VERSION => Ok(DatasetContent::Shards(blob.shards)),
        version => Err(Error::UnsupportedVersion { path: path.into(), version }),
    }
}

/// Like [`decode_dataset`], for a shard or a dataset of an export file, which must contain its records.
pub(crate) fn decode_records(path: &str, bytes: &[u8]) -> Result<Vec<Record>, Error> {
    match decode_dataset(path, bytes)? {
        DatasetContent::Records(records) => Ok(records),
        DatasetContent::Shards(_) => {
            Err(Error::malformed(path, std::io::Error::other("it lists shards, expected records")))
        }
    }
}

/// Returns the shards of the dataset `bytes`, without decoding any record.
pub(crate) fn list_shards(digest: Digest, bytes: &[u8]) -> Result<Vec<Digest>, Error> {
    let blob: DatasetBlob<serde::de::IgnoredAny> =
        serde_json::from_slice(bytes).map_err(|error| Error::malformed(&layout::get_blob_path(digest), error))?;
    Ok(blob.shards)
}
