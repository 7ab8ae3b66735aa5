//! Versioned JSON documents, and their migrations.
//!
//! A document is stored as `{format, version, sha256, body}`. Field names in the body are part of the format, so a
//! Rust rename needs `#[serde(rename)]`; fixture tests pin them. A change that `#[serde(default)]` cannot express
//! needs a [`Migration`], which also increments the version.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stemloop_core::Digest;
use stemloop_core::architecture::NetworkConfig;
use stemloop_core::job::Job;
use stemloop_core::lineage::Lineage;
use stemloop_core::log::RunLog;
use stemloop_core::model_set::ModelSet;
use stemloop_core::results::StageResult;
use stemloop_core::sample_predictions::SamplePredictions;
use stemloop_core::status::RunStatus;

use crate::error::{Corruption, Error};

/// Converts a document's body from one format version to the next.
pub type Migration = fn(&mut Value);

/// A type that is stored as a versioned JSON document.
pub trait Document: Serialize + DeserializeOwned {
    /// The name of the format, such as `stemloop.job`.
    const FORMAT: &'static str;
    /// The migrations that are applied on read. The first converts version 1 to 2, and the current version is their
    /// count plus 1. The default is none.
    const MIGRATIONS: &'static [Migration] = &[];

    /// Returns the version that is written: the earliest in which this value has its current encoding. The default is
    /// the current version.
    fn get_min_version(&self) -> u32 {
        get_current_version::<Self>()
    }
}

/// The migrations of a document that contains networks. Version 2 only adds exported ones, learned energies,
/// predictions and classifiers.
pub(crate) const NETWORK_MIGRATIONS: &[Migration] = &[|_| {}];

/// Returns the version of a document that contains `networks`. A release without exported networks and learned
/// energies thus reads every document that has neither, and reports that any other needs a later release.
pub(crate) fn select_version<'a>(networks: impl IntoIterator<Item = &'a NetworkConfig>) -> u32 {
    if networks.into_iter().any(|network| network.is_exported() || !network.get_energy_set().is_default()) {
        2
    } else {
        1
    }
}

impl Document for Job {
    const FORMAT: &'static str = "stemloop.job";
    const MIGRATIONS: &'static [Migration] = NETWORK_MIGRATIONS;

    fn get_min_version(&self) -> u32 {
        // Version 2 also adds searches, whose templates an earlier release would take for trials.
        if self.sweep.as_ref().is_some_and(|sweep| sweep.search.is_some()) {
            return 2;
        }
        select_version(self.pipelines.iter().map(|pipeline| &pipeline.experiment.network))
            .max(1 + u32::from(self.prediction.is_some()))
    }
}

impl Document for Lineage {
    const FORMAT: &'static str = "stemloop.lineage";
    const MIGRATIONS: &'static [Migration] = NETWORK_MIGRATIONS;

    fn get_min_version(&self) -> u32 {
        select_version([&self.pipeline.experiment.network])
    }
}

impl Document for ModelSet {
    const FORMAT: &'static str = "stemloop.model-set";
    const MIGRATIONS: &'static [Migration] = NETWORK_MIGRATIONS;

    fn get_min_version(&self) -> u32 {
        select_version(self.entries.iter().map(|entry| &entry.model.architecture.network))
            .max(1 + u32::from(self.classifier.is_some()))
    }
}

impl Document for RunLog {
    const FORMAT: &'static str = "stemloop.log";
}

impl Document for RunStatus {
    const FORMAT: &'static str = "stemloop.run";
}

impl Document for SamplePredictions {
    const FORMAT: &'static str = "stemloop.examples";
}

impl Document for StageResult {
    const FORMAT: &'static str = "stemloop.stage";
    const MIGRATIONS: &'static [Migration] = NETWORK_MIGRATIONS;

    fn get_min_version(&self) -> u32 {
        select_version([&self.model.architecture.network])
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: String,
    version: u32,
    /// The digest of `body`, serialized compactly with sorted keys.
    sha256: Digest,
    body: Value,
}

fn get_current_version<T: Document>() -> u32 {
    T::MIGRATIONS.len() as u32 + 1
}

pub(crate) fn encode_document<T: Document>(document: &T) -> Bytes {
    let body = serde_json::to_value(document).expect("documents have string keys");
    let sha256 = Digest::from_json(&body);
    let envelope = Envelope { format: T::FORMAT.into(), version: document.get_min_version(), sha256, body };
    serde_json::to_vec(&envelope).expect("a JSON value can be serialized").into()
}

/// Verifies `bytes`, and migrates them to the current version. `path` is used only in errors.
pub(crate) fn decode_document<T: Document>(path: &str, bytes: &[u8]) -> Result<T, Error> {
    let Envelope { format, version, sha256, mut body } =
        serde_json::from_slice(bytes).map_err(|error| Error::malformed(path, error))?;
    if format != T::FORMAT {
        return Err(Error::corrupt(path, Corruption::WrongFormat { actual: format, expected: T::FORMAT }));
    }
    if version > get_current_version::<T>() {
        return Err(Error::UnsupportedVersion { path: path.to_owned(), version });
    }
    if Digest::from_json(&body) != sha256 {
        return Err(Error::corrupt(path, Corruption::ChecksumMismatch));
    }
    for migrate in &T::MIGRATIONS[version.saturating_sub(1) as usize..] {
        migrate(&mut body);
    }
    serde_json::from_value(body).map_err(|error| Error::malformed(path, error))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use serde_json::json;

    use super::*;

    #[derive(Debug, Serialize, Deserialize)]
    struct Version1 {
        minutes: u64,
    }

    impl Document for Version1 {
        const FORMAT: &'static str = "test.duration";
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Version2 {
        seconds: u64,
    }

    impl Document for Version2 {
        const FORMAT: &'static str = "test.duration";
        const MIGRATIONS: &'static [Migration] =
            &[|body| *body = json!({"seconds": body["minutes"].as_u64().map(|minutes| 60 * minutes)})];
    }

    #[test]
    fn only_earlier_versions_are_migrated_and_later_ones_are_rejected() {
        let old_bytes = encode_document(&Version1 { minutes: 2 });
        let new_bytes = encode_document(&Version2 { seconds: 120 });
        for bytes in [&old_bytes, &new_bytes] {
            assert_eq!(decode_document::<Version2>("path", bytes).unwrap(), Version2 { seconds: 120 });
        }
        assert_matches!(
            decode_document::<Version1>("path", &new_bytes),
            Err(Error::UnsupportedVersion { version: 2, .. })
        );
    }
}
