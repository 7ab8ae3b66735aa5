//! Content-addressed objects: weights, graphs and datasets.

use bytes::Bytes;
use stemloop_core::Digest;
use stemloop_core::architecture::ExportedNetwork;
use stemloop_graph::Graph;
use stemloop_rna::family_classifier::FamilyClassifier;

use crate::error::{Corruption, Error, ignore_corrupt};
use crate::layout;
use crate::storage::Storage;

/// Objects that are named by the SHA-256 digest of their content.
#[derive(Clone, Copy)]
pub struct BlobStore<'a>(pub(crate) &'a Storage);

impl BlobStore<'_> {
    /// Stores `bytes`, and returns their digest. An existing blob is written again, which repairs it if it is corrupt
    /// and restarts its grace period.
    pub async fn put_blob(self, bytes: Bytes) -> Result<Digest, Error> {
        let digest = Digest::from_content(&bytes);
        self.0.put_retained(&layout::get_blob_path(digest), bytes).await?;
        Ok(digest)
    }

    /// Reads and verifies a blob. A missing one is [`Error::Corrupt`].
    pub async fn get_blob(self, digest: Digest) -> Result<Bytes, Error> {
        self.0.get_verified(&layout::get_blob_path(digest), digest).await
    }

    /// Reads and validates the graph of `network`.
    pub async fn get_graph(self, network: &ExportedNetwork) -> Result<Graph, Error> {
        decode_graph(network, &self.get_blob(network.graph).await?)
    }

    /// Reads the family classifier with `digest`.
    pub async fn get_classifier(self, digest: Digest) -> Result<FamilyClassifier, Error> {
        decode_classifier(digest, &self.get_blob(digest).await?)
    }

    /// Returns whether the blob exists and matches `digest`. It reads the whole blob.
    pub async fn verify_blob(self, digest: Digest) -> Result<bool, Error> {
        Ok(ignore_corrupt(self.get_blob(digest).await.map(Some))?.is_some())
    }
}

/// Validates `bytes`, the blob `network.graph`, and checks that `network` describes it. Any client can write both.
pub(crate) fn decode_graph(network: &ExportedNetwork, bytes: &[u8]) -> Result<Graph, Error> {
    let path = layout::get_blob_path(network.graph);
    let graph = Graph::from_bytes(bytes).map_err(|error| Error::malformed(&path, error))?;
    if graph.count_parameters() as u64 != network.parameter_count
        || graph.reads_pair_probabilities() != network.reads_pair_probabilities
    {
        return Err(Error::corrupt(&path, Corruption::GraphMismatch));
    }
    Ok(graph)
}

/// Parses `bytes`, the blob `digest`.
pub(crate) fn decode_classifier(digest: Digest, bytes: &[u8]) -> Result<FamilyClassifier, Error> {
    FamilyClassifier::from_bytes(bytes).map_err(|error| Error::malformed(&layout::get_blob_path(digest), error))
}
