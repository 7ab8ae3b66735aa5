//! The format of `stemloop export`: a model set as one safetensors file.
//!
//! Tensor `name` of the weights with digest `d` is stored as `d/name`. The set itself is a document in the file's
//! metadata. An included dataset with digest `d` is stored gzipped, as the bytes of tensor `d/sequences.gz`. The
//! graph of an exported network is stored as the bytes of tensor `d/graph`, and a family classifier as those of
//! `d/classifier`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use stemloop_core::Digest;
use stemloop_core::model_set::ModelSet;
use stemloop_rna::read::DEFAULT_MAX_UNPACKED_BYTES;

use crate::documents::{Document, Migration, NETWORK_MIGRATIONS, decode_document, encode_document};
use crate::error::{Corruption, Error, NotFoundError};
use crate::layout;

const METADATA_KEY: &str = "stemloop";
const CLASSIFIER_TENSOR: &str = "classifier";
const GRAPH_TENSOR: &str = "graph";
const SEQUENCES_TENSOR: &str = "sequences.gz";
/// A safetensors file starts with its header's length, as a little-endian `u64`.
const HEADER_LENGTH_BYTES: usize = size_of::<u64>();

#[derive(Serialize, Deserialize)]
struct ExportIndex {
    set: ModelSet,
    /// Each model's own safetensors header, from which its blob is rebuilt byte for byte and verified.
    headers: BTreeMap<Digest, String>,
}

impl Document for ExportIndex {
    const FORMAT: &'static str = "stemloop.export";
    const MIGRATIONS: &'static [Migration] = NETWORK_MIGRATIONS;

    fn get_min_version(&self) -> u32 {
        self.set.get_min_version()
    }
}

/// The blobs in an export file.
pub(crate) struct ExportedBlobs {
    /// The file's name, for errors.
    file_name: String,
    /// Weights, graphs and the classifier.
    verified_blobs: BTreeMap<Digest, Bytes>,
    /// They are decompressed on demand, since `predict` needs none.
    compressed_datasets: BTreeMap<Digest, Vec<u8>>,
}

impl ExportedBlobs {
    pub fn get_blob(&self, digest: Digest) -> Result<Bytes, Error> {
        if let Some(blob) = self.verified_blobs.get(&digest) {
            return Ok(blob.clone());
        }
        let Some(compressed_bytes) = self.compressed_datasets.get(&digest) else {
            return Err(NotFoundError::TrainingSequences(self.file_name.clone()).into());
        };
        let mut bytes = Vec::new();
        let mut decoder = GzDecoder::new(compressed_bytes.as_slice()).take(DEFAULT_MAX_UNPACKED_BYTES);
        decoder.read_to_end(&mut bytes).map_err(|error| Error::malformed(&self.file_name, error))?;
        if Digest::from_content(&bytes) != digest {
            return Err(Error::corrupt(&self.file_name, Corruption::ChecksumMismatch));
        }
        Ok(bytes.into())
    }
}

/// Returns the digests of the graphs and the classifier of `set`, by the names of the tensors that hold them.
pub(crate) fn list_byte_tensors(set: &ModelSet) -> BTreeMap<String, Digest> {
    let networks = set.entries.iter().filter_map(|entry| entry.model.architecture.network.as_exported());
    let graphs = networks.map(|network| (format!("{}/{GRAPH_TENSOR}", network.graph), network.graph));
    graphs.chain(set.classifier.map(|digest| (format!("{digest}/{CLASSIFIER_TENSOR}"), digest))).collect()
}

/// Returns the bytes of the file for `set`. `weights` and `datasets` are blobs by digest, and `byte_tensors` those of
/// [`list_byte_tensors`] by name.
pub(crate) fn encode_export_file(
    set: ModelSet,
    weights: &BTreeMap<Digest, Bytes>,
    byte_tensors: &BTreeMap<String, Bytes>,
    datasets: &BTreeMap<Digest, Vec<u8>>,
) -> Result<Vec<u8>, Error> {
    let compressed_datasets: Vec<_> = datasets.iter().map(|(digest, bytes)| (digest, compress(bytes))).collect();
    let mut tensors = Vec::new();
    let mut headers = BTreeMap::new();
    for (&digest, bytes) in weights {
        let to_error = |error| Error::malformed(&layout::get_blob_path(digest), error);
        let model_tensors = SafeTensors::deserialize(bytes).map_err(to_error)?.tensors();
        tensors.extend(model_tensors.into_iter().map(|(name, view)| (format!("{digest}/{name}"), view)));
        let (header_length, _) = SafeTensors::read_metadata(bytes).map_err(to_error)?;
        let header = &bytes[HEADER_LENGTH_BYTES..][..header_length];
        headers.insert(digest, String::from_utf8_lossy(header).into_owned());
    }
    for (name, bytes) in byte_tensors {
        tensors.push((name.clone(), create_byte_tensor(bytes)));
    }
    for (digest, bytes) in &compressed_datasets {
        tensors.push((format!("{digest}/{SEQUENCES_TENSOR}"), create_byte_tensor(bytes)));
    }
    let index = encode_document(&ExportIndex { set, headers });
    let metadata = HashMap::from([(METADATA_KEY.to_owned(), String::from_utf8_lossy(&index).into_owned())]);
    safetensors::serialize(tensors, Some(metadata)).map_err(|error| Error::malformed("the model set", error))
}

/// Parses a file, and verifies its weights, graphs and classifier. `file_name` is used only in errors.
pub(crate) fn decode_export_file(file_name: String, bytes: &[u8]) -> Result<(ModelSet, ExportedBlobs), Error> {
    let invalid_file = || NotFoundError::InvalidExportFile(file_name.clone());
    let tensors = SafeTensors::deserialize(bytes).map_err(|_| invalid_file())?;
    let (_, file_header) = SafeTensors::read_metadata(bytes).map_err(|_| invalid_file())?;
    let index = file_header.metadata().as_ref().and_then(|metadata| metadata.get(METADATA_KEY));
    let ExportIndex { set, headers } = decode_document(&file_name, index.ok_or_else(invalid_file)?.as_bytes())?;

    let mut verified_blobs = BTreeMap::new();
    for (digest, header) in headers {
        let metadata: Metadata = serde_json::from_str(&header).map_err(|error| Error::malformed(&file_name, error))?;
        let mut blob = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
        for name in metadata.offset_keys() {
            let view = tensors.tensor(&format!("{digest}/{name}"));
            blob.extend_from_slice(view.map_err(|error| Error::malformed(&file_name, error))?.data());
        }
        if Digest::from_content(&blob) != digest {
            return Err(Error::corrupt(&file_name, Corruption::ChecksumMismatch));
        }
        verified_blobs.insert(digest, Bytes::from(blob));
    }
    for (name, digest) in list_byte_tensors(&set) {
        let view = tensors.tensor(&name);
        let blob = view.map_err(|error| Error::malformed(&file_name, error))?.data();
        if Digest::from_content(blob) != digest {
            return Err(Error::corrupt(&file_name, Corruption::ChecksumMismatch));
        }
        verified_blobs.insert(digest, Bytes::copy_from_slice(blob));
    }
    let mut compressed_datasets = BTreeMap::new();
    for &digest in set.entries.iter().flat_map(|entry| &entry.model.trained_on).collect::<BTreeSet<_>>() {
        if let Ok(view) = tensors.tensor(&format!("{digest}/{SEQUENCES_TENSOR}")) {
            compressed_datasets.insert(digest, view.data().to_vec());
        }
    }
    Ok((set, ExportedBlobs { file_name, verified_blobs, compressed_datasets }))
}

fn create_byte_tensor(bytes: &[u8]) -> TensorView<'_> {
    TensorView::new(Dtype::U8, vec![bytes.len()], bytes).expect("the shape equals the byte count")
}

fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut compressed_bytes = Vec::new();
    GzEncoder::new(bytes, Compression::best()).read_to_end(&mut compressed_bytes).expect("in-memory I/O cannot fail");
    compressed_bytes
}
