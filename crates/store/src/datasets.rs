//! Datasets: the records of a stage, stored as one blob, or as shards that a blob lists.

use std::collections::{BTreeMap, BTreeSet};

use stemloop_core::Digest;
use stemloop_core::dataset::DatasetRef;
use stemloop_core::lineage::Lineage;
use stemloop_core::stage::StageKind;
use stemloop_core::status::StageStatus;
use stemloop_rna::{Record, Split};

use crate::blobs::BlobStore;
use crate::dataset_format::{
    DatasetContent, decode_dataset, decode_records, encode_records, encode_shard_list, list_shards, split_into_shards,
};
use crate::error::{Error, ignore_corrupt};
use crate::layout;
use crate::storage::Storage;

/// Lists of records, by the digest of their blob.
#[derive(Clone, Copy)]
pub struct DatasetStore<'a>(pub(crate) &'a Storage);

impl<'a> DatasetStore<'a> {
    /// Stores `records`, and returns the blob's digest with the statistics that planning needs.
    pub async fn put_dataset(self, records: &[&Record]) -> Result<DatasetRef, Error> {
        let blob = self.put_records(records).await?;
        let iter_lengths = |split| {
            records.iter().filter(move |record| record.split == Some(split)).map(|record| record.sequence.len())
        };
        Ok(DatasetRef {
            blob,
            train_count: iter_lengths(Split::Train).count(),
            valid_count: iter_lengths(Split::Valid).count(),
            test_count: iter_lengths(Split::Test).count(),
            max_length: records.iter().map(|record| record.sequence.len()).max().unwrap_or(0),
            train_cells: iter_lengths(Split::Train).map(|length| (length as u64).pow(2)).sum(),
        })
    }

    async fn put_records(self, records: &[&Record]) -> Result<Digest, Error> {
        let shards = split_into_shards(records);
        if shards.len() <= 1 {
            return BlobStore(self.0).put_blob(encode_records(records).into()).await;
        }
        // A shard's path depends on the digests of all shards, so each is encoded twice instead of being kept.
        let digests: Vec<Digest> = shards.iter().map(|shard| Digest::from_content(&encode_records(shard))).collect();
        let shard_list = encode_shard_list(digests.clone());
        let dataset = Digest::from_content(&shard_list);
        for (shard, digest) in shards.into_iter().zip(digests) {
            self.0.put_retained(&layout::get_shard_path(dataset, digest), encode_records(shard).into()).await?;
        }
        BlobStore(self.0).put_blob(shard_list.into()).await
    }

    /// Opens the dataset with `digest`, to read it one shard at a time.
    pub async fn open_dataset(self, digest: Digest) -> Result<DatasetReader<'a>, Error> {
        let content = decode_dataset(&layout::get_blob_path(digest), &BlobStore(self.0).get_blob(digest).await?)?;
        let (records, shards) = match content {
            DatasetContent::Records(records) => (Some(records), Vec::new()),
            DatasetContent::Shards(shards) => (None, shards),
        };
        Ok(DatasetReader { storage: self.0, digest, records, shards, read_count: 0 })
    }

    /// Reads the records of the dataset with `digest`.
    pub async fn get_dataset(self, digest: Digest) -> Result<Vec<Record>, Error> {
        self.get_records(digest, |_| true).await
    }

    /// Reads the records of the dataset with `digest` for which `is_selected` returns true.
    async fn get_records(self, digest: Digest, is_selected: impl Fn(&Record) -> bool) -> Result<Vec<Record>, Error> {
        let mut reader = self.open_dataset(digest).await?;
        let mut records = Vec::new();
        while let Some(shard) = reader.read_shard().await? {
            records.extend(shard.into_iter().filter(&is_selected));
        }
        Ok(records)
    }

    /// Returns the sequences in the training split of any of `datasets`.
    pub async fn get_training_sequences(self, datasets: &[Digest]) -> Result<BTreeSet<String>, Error> {
        let mut sequences = BTreeSet::new();
        for &digest in datasets.iter().collect::<BTreeSet<_>>() {
            let mut reader = self.open_dataset(digest).await?;
            while let Some(records) = reader.read_shard().await? {
                sequences.extend(select_training_sequences(records));
            }
        }
        Ok(sequences)
    }

    /// Returns whether the dataset and all of its shards exist and match their digests.
    pub(crate) async fn verify_dataset(self, digest: Digest) -> Result<bool, Error> {
        let verify_objects = async {
            for shard in list_shards(digest, &BlobStore(self.0).get_blob(digest).await?)? {
                self.0.get_verified(&layout::get_shard_path(digest, shard), shard).await?;
            }
            Ok(Some(()))
        };
        Ok(ignore_corrupt(verify_objects.await)?.is_some())
    }

    /// Writes the dataset with `digest` to `destination`.
    pub(crate) async fn copy_dataset(self, digest: Digest, destination: DatasetStore<'_>) -> Result<(), Error> {
        let bytes = BlobStore(self.0).get_blob(digest).await?;
        for shard in list_shards(digest, &bytes)? {
            let path = layout::get_shard_path(digest, shard);
            destination.0.put_retained(&path, self.0.get_verified(&path, shard).await?).await?;
        }
        BlobStore(destination.0).put_blob(bytes).await.map(drop)
    }

    /// Hashes the sequences and labels on which each stage of `lineage` was scored, by stage name and split. Two
    /// scores are comparable only if their digests are equal.
    pub async fn hash_scored_records(self, lineage: &Lineage) -> Result<BTreeMap<(String, Split), Digest>, Error> {
        let mut digests = BTreeMap::new();
        for stage in &lineage.stages {
            let Some(dataset) = find_stage_dataset(lineage, stage) else { continue };
            let records = self.get_records(dataset, |record| record.split != Some(Split::Train)).await?;
            for split in [Split::Valid, Split::Test] {
                let scored_records = records.iter().filter(|record| record.split == Some(split));
                let mut labels: Vec<_> = scored_records.map(|record| (&record.sequence, &record.pairs)).collect();
                labels.sort_unstable();
                digests.insert((stage.name.clone(), split), Digest::from_json(&labels));
            }
        }
        Ok(digests)
    }
}

/// Reads the records of a dataset in order.
pub struct DatasetReader<'a> {
    storage: &'a Storage,
    digest: Digest,
    /// The records of a dataset that has no shards, until they are read.
    records: Option<Vec<Record>>,
    shards: Vec<Digest>,
    read_count: usize,
}

impl DatasetReader<'_> {
    /// Whether the dataset is too large for one blob.
    pub fn is_sharded(&self) -> bool {
        !self.shards.is_empty()
    }

    /// Returns the next shard's records, or `None` after the last. A dataset without shards counts as one.
    pub async fn read_shard(&mut self) -> Result<Option<Vec<Record>>, Error> {
        let Some(&shard) = self.shards.get(self.read_count) else { return Ok(self.records.take()) };
        let path = layout::get_shard_path(self.digest, shard);
        let records = decode_records(&path, &self.storage.get_verified(&path, shard).await?)?;
        self.read_count += 1;
        Ok(Some(records))
    }
}

/// Returns `None` for a probe, whose scores are not compared.
fn find_stage_dataset(lineage: &Lineage, stage: &StageStatus) -> Option<Digest> {
    if stage.kind == StageKind::Probe {
        return None;
    }
    let bucket = lineage.pipeline.buckets.iter().find(|bucket| bucket.max_length == stage.max_length)?;
    let dataset = match &stage.family {
        Some(family) => bucket.families.iter().find(|(name, _)| name == family).map(|(_, dataset)| dataset),
        None => bucket.initialization.get_dataset(),
    };
    dataset.map(|dataset| dataset.blob)
}

pub(crate) fn select_training_sequences(records: Vec<Record>) -> impl Iterator<Item = String> {
    records.into_iter().filter(|record| record.split == Some(Split::Train)).map(|record| record.sequence)
}
