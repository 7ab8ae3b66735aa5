//! Collects the contents of an export file.

use std::collections::{BTreeMap, BTreeSet};

use stemloop_core::Digest;
use stemloop_core::model_set::ModelSet;
use stemloop_rna::{Record, Split};

use super::LoadedModelSet;
use crate::dataset_format::{encode_records, split_into_shards};
use crate::error::Error;
use crate::export_file::{encode_export_file, list_byte_tensors};

pub(super) async fn export_model_set(loaded: &LoadedModelSet, with_sequences: bool) -> Result<Vec<u8>, Error> {
    let mut set = loaded.set.clone();
    let datasets = if with_sequences { regroup_training_sequences(loaded, &mut set).await? } else { BTreeMap::new() };
    let mut weights = BTreeMap::new();
    for digest in set.entries.iter().map(|entry| entry.model.weights).collect::<BTreeSet<_>>() {
        weights.insert(digest, loaded.get_blob(digest).await?);
    }
    // Readers of the file, such as `stemloop.torch.load_module`, rely on its graphs being valid.
    for entry in &set.entries {
        loaded.read_graph(&entry.model).await?;
    }
    let mut byte_tensors = BTreeMap::new();
    for (name, digest) in list_byte_tensors(&set) {
        byte_tensors.insert(name, loaded.get_blob(digest).await?);
    }
    encode_export_file(set, &weights, &byte_tensors, &datasets)
}

/// Returns datasets that hold each training sequence once, and points the entries of `set` at them. The sequences
/// that the same entries trained on form one dataset, or several if they exceed a shard.
async fn regroup_training_sequences(
    loaded: &LoadedModelSet,
    set: &mut ModelSet,
) -> Result<BTreeMap<Digest, Vec<u8>>, Error> {
    let mut entries_by_dataset: BTreeMap<Digest, Vec<usize>> = BTreeMap::new();
    for (entry_index, entry) in set.entries.iter_mut().enumerate() {
        for digest in std::mem::take(&mut entry.model.trained_on) {
            entries_by_dataset.entry(digest).or_default().push(entry_index);
        }
    }
    let mut datasets_by_sequence: BTreeMap<String, Vec<Digest>> = BTreeMap::new();
    for &digest in entries_by_dataset.keys() {
        for sequence in loaded.get_training_sequences(&[digest]).await? {
            datasets_by_sequence.entry(sequence).or_default().push(digest);
        }
    }
    let mut sequences_by_entries: BTreeMap<BTreeSet<usize>, BTreeSet<String>> = BTreeMap::new();
    for (sequence, digests) in datasets_by_sequence {
        let entry_indices = digests.iter().flat_map(|digest| &entries_by_dataset[digest]).copied().collect();
        sequences_by_entries.entry(entry_indices).or_default().insert(sequence);
    }
    let mut datasets = BTreeMap::new();
    for (entry_indices, sequences) in sequences_by_entries {
        // Records without IDs, families or structures suffice to find near-duplicates.
        let create_record = |sequence| Record { split: Some(Split::Train), sequence, ..Record::default() };
        let records: Vec<Record> = sequences.into_iter().map(create_record).collect();
        for dataset in split_into_shards(&Vec::from_iter(&records)).into_iter().map(encode_records) {
            let digest = Digest::from_content(&dataset);
            for &entry_index in &entry_indices {
                set.entries[entry_index].model.trained_on.push(digest);
            }
            datasets.insert(digest, dataset);
        }
    }
    Ok(datasets)
}
