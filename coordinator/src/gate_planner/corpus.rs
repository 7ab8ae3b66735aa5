//! The stored records that gates are measured on, and which of them each model set has trained on.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use stemloop_core::Digest;
use stemloop_core::model_set::{ModelSet, ModelSetEntry};
use stemloop_rna::{Record, Split, redundancy};
use stemloop_store::Store;

use super::error::PlanError;

/// The minimum sequence identity at which a training sequence is a near-duplicate of a gate's record. It does not follow
/// `data.dedup`, so that no experiment can weaken a required gate.
const NEAR_DUPLICATE_IDENTITY: f64 = 0.8;

/// The datasets of the challenger, the champions and the gates, by digest.
pub(super) struct Corpus {
    datasets: HashMap<Digest, Vec<Record>>,
}

impl Corpus {
    /// Loads the dataset of each entry's last training stage, and `fixed_datasets`.
    pub async fn load(store: &Store, sets: &[&ModelSet], fixed_datasets: &[Digest]) -> Result<Self, PlanError> {
        let entries = sets.iter().flat_map(|set| &set.entries);
        let training_datasets = entries.filter_map(|entry| entry.model.trained_on.last());
        let mut datasets = HashMap::new();
        for &digest in training_datasets.chain(fixed_datasets).collect::<BTreeSet<_>>() {
            let mut reader = store.datasets().open_dataset(digest).await?;
            let mut records = Vec::new();
            while let Some(mut shard) = reader.read_shard().await? {
                // Training labels are most of a dataset's memory, and no gate reads them.
                for record in shard.iter_mut().filter(|record| record.split == Some(Split::Train)) {
                    record.pairs = None;
                }
                records.append(&mut shard);
            }
            datasets.insert(digest, records);
        }
        Ok(Self { datasets })
    }

    /// Returns the records of a dataset that was passed to [`Self::load`].
    pub fn get_dataset(&self, digest: Digest) -> &[Record] {
        &self.datasets[&digest]
    }

    /// Lists the records in `split` of the last training stage of `entry`.
    pub fn list_entry_records(&self, entry: &ModelSetEntry, split: Split) -> impl Iterator<Item = &Record> + use<'_> {
        let records = entry.model.trained_on.last().map_or(&[][..], |&digest| self.get_dataset(digest));
        records.iter().filter(move |record| record.split == Some(split))
    }

    /// Returns the held-out sequences that have a near-duplicate in the training data of `set`, ancestors included.
    pub async fn find_leaked_sequences(&self, store: &Store, set: &ModelSet) -> Result<HashSet<String>, PlanError> {
        let digests: Vec<Digest> = set.entries.iter().flat_map(|entry| entry.model.trained_on.clone()).collect();
        let training_sequences = store.datasets().get_training_sequences(&digests).await?;
        let held_out = self.datasets.values().flatten().filter(|record| record.split != Some(Split::Train));
        let candidates: BTreeSet<String> = held_out.map(|record| record.sequence.clone()).collect();
        let search = tokio::task::spawn_blocking(move || {
            let queries: Vec<&str> = candidates.iter().map(String::as_str).collect();
            let references: Vec<&str> = training_sequences.iter().map(String::as_str).collect();
            let is_novel = redundancy::find_non_redundant(&queries, &references, Some(NEAR_DUPLICATE_IDENTITY));
            candidates.into_iter().zip(is_novel).filter(|(_, is_novel)| !is_novel).map(|(leaked, _)| leaked).collect()
        });
        search.await.map_err(PlanError::SearchFailed)
    }
}

/// Returns the first record of each distinct sequence, sorted by sequence.
pub(super) fn deduplicate_records<'a>(records: impl Iterator<Item = &'a Record>) -> Vec<&'a Record> {
    let mut by_sequence = BTreeMap::new();
    for record in records {
        by_sequence.entry(&record.sequence).or_insert(record);
    }
    by_sequence.into_values().collect()
}
