//! The inputs and outputs of distributed predictions.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stemloop_core::Digest;
use stemloop_core::stage::StageKey;

use crate::error::{Corruption, Error, ignore_corrupt};
use crate::layout;
use crate::storage::Storage;

/// The length of the hexadecimal digest that precedes the JSON of an output.
const CHECKSUM_LENGTH: usize = 64;

/// The prediction objects of one submitter. They are a cache that only the release that wrote them reads, so their
/// formats have no version.
#[derive(Clone, Copy)]
pub struct PredictionStore<'a> {
    pub(crate) storage: &'a Storage,
    pub(crate) submitter: &'a str,
}

impl PredictionStore<'_> {
    /// Stores `bytes`, and returns their digest. An existing input is written again, which repairs it if it is corrupt
    /// and restarts its grace period.
    pub async fn put_input(self, bytes: Bytes) -> Result<Digest, Error> {
        let digest = Digest::from_content(&bytes);
        self.storage.put_retained(&layout::get_prediction_input_path(self.submitter, digest), bytes).await?;
        Ok(digest)
    }

    /// Reads and verifies an input. A missing one is [`Error::Corrupt`].
    pub async fn get_input(self, digest: Digest) -> Result<Bytes, Error> {
        self.storage.get_verified(&layout::get_prediction_input_path(self.submitter, digest), digest).await
    }

    /// Like [`Self::get_input`], and parses the input as JSON.
    pub async fn read_input<T: DeserializeOwned>(self, digest: Digest) -> Result<T, Error> {
        serde_json::from_slice(&self.get_input(digest).await?)
            .map_err(|error| Error::malformed(&layout::get_prediction_input_path(self.submitter, digest), error))
    }

    /// Stores `output` as the output of the shard `input` under `key`.
    pub async fn write_output(self, input: Digest, key: StageKey, output: &impl Serialize) -> Result<(), Error> {
        let json = serde_json::to_vec(output).expect("an output has string keys");
        let bytes = [Digest::from_content(&json).to_string().as_bytes(), &json].concat();
        self.storage.backend.put(&layout::get_prediction_output_path(self.submitter, input, key), bytes.into()).await
    }

    /// Reads the output of the shard `input` under `key`; `None` if it is missing or corrupt.
    pub async fn read_output<T: DeserializeOwned>(self, input: Digest, key: StageKey) -> Result<Option<T>, Error> {
        let path = layout::get_prediction_output_path(self.submitter, input, key);
        let bytes = self.storage.backend.get(&path).await?;
        ignore_corrupt(bytes.map(|bytes| decode_output(&path, &bytes)).transpose())
    }
}

fn decode_output<T: DeserializeOwned>(path: &str, bytes: &[u8]) -> Result<T, Error> {
    match bytes.split_at_checked(CHECKSUM_LENGTH) {
        Some((checksum, json)) if checksum == Digest::from_content(json).to_string().as_bytes() => {
            serde_json::from_slice(json).map_err(|error| Error::malformed(path, error))
        }
        _ => Err(Error::corrupt(path, Corruption::ChecksumMismatch)),
    }
}
