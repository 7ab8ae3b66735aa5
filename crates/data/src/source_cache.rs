//! Reads the sources of a job, each once regardless of how many pipelines use it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use stemloop_config::{PipelineConfig, Source, SourceSplit};
use stemloop_core::Digest;
use stemloop_core::provenance::SourceDigest;
use stemloop_core::redaction::redact_url;
use stemloop_rna::read;
use stemloop_rna::{Record, Split};

use crate::error::Error;
use crate::input::{Input, LabelledRecords};
use crate::source_policy::SourcePolicy;

/// The content of one source.
pub struct LoadedSource {
    pub records: Vec<Record>,
    /// The families of `records`.
    pub families: BTreeSet<String>,
    /// The number of invalid records that were skipped.
    pub skipped_count: usize,
    digest: SourceDigest,
    /// The number of records whose split was inferred from a file or directory name.
    inferred_split_count: usize,
}

/// Everything that determines the records of a source.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct SourceKey {
    location: String,
    family: Option<String>,
    split: Option<Split>,
    default_split: Option<Split>,
    skip_invalid: bool,
    features: Vec<String>,
}

impl SourceKey {
    fn new(source: &Source, config: &PipelineConfig) -> Self {
        // `train/a.csv` and `test/b.csv` together imply their splits. A directory that contains every source implies
        // none, nor does `dev`, which is a common name for a workspace.
        let has_other_directory = config.sources.iter().any(|other| other.directory != source.directory);
        let directory_name = source.directory.file_name().and_then(|name| name.to_str());
        let split_name = directory_name.filter(|&name| has_other_directory && name != "dev");
        Self {
            location: source.location.clone(),
            family: source.family.clone(),
            split: source.split.map(|split| match split {
                SourceSplit::Train => Split::Train,
                SourceSplit::Valid => Split::Valid,
                SourceSplit::Test => Split::Test,
            }),
            default_split: split_name.and_then(|name| name.parse().ok()),
            skip_invalid: config.experiment.data.skip_invalid,
            features: config.experiment.data.features.clone(),
        }
    }
}

/// The sources that were read so far.
#[derive(Default)]
pub struct SourceCache {
    sources: BTreeMap<SourceKey, Rc<LoadedSource>>,
}

impl SourceCache {
    /// Returns the sources of `config` in order, and reads those that are not cached.
    pub async fn load_sources(
        &mut self,
        config: &PipelineConfig,
        policy: SourcePolicy<'_>,
    ) -> Result<Vec<Rc<LoadedSource>>, Error> {
        let keys: Vec<SourceKey> = config.sources.iter().map(|source| SourceKey::new(source, config)).collect();
        // All sources are opened first, so that a missing one is reported before a large one is read.
        let mut inputs = Vec::new();
        for (source, key) in config.sources.iter().zip(&keys).filter(|(_, key)| !self.sources.contains_key(key)) {
            let input = policy
                .open_input(&source.location)
                .await
                .map_err(|error| Error::attribute_to_key(error, &config.source_map, &source.key))?;
            inputs.push((key, input));
        }
        for (key, input) in inputs {
            self.sources.insert(key.clone(), Rc::new(read_source(key, &input)?));
        }
        Ok(keys.iter().map(|key| Rc::clone(&self.sources[key])).collect())
    }

    pub fn list_digests(&self) -> Vec<SourceDigest> {
        self.sources.values().map(|source| source.digest.clone()).collect()
    }
}

/// Returns the records of all `sources`.
pub fn merge_records(sources: &[Rc<LoadedSource>]) -> Vec<Record> {
    let keeps_splits = !has_one_inferred_split(sources);
    let records = sources.iter().flat_map(|source| &source.records);
    records.map(|record| Record { split: record.split.filter(|_| keeps_splits), ..record.clone() }).collect()
}

/// Identifies the result of [`merge_records`], independently of the order of the sources and of their records.
pub fn hash_sources(sources: &[Rc<LoadedSource>]) -> Digest {
    let mut digests: Vec<Digest> = sources.iter().map(|source| source.digest.sha256).collect();
    digests.sort_unstable();
    Digest::from_json(&(digests, has_one_inferred_split(sources)))
}

/// Whether file names put every record in the same split. A single `train.csv` is a whole dataset, and is split
/// by hash.
fn has_one_inferred_split(sources: &[Rc<LoadedSource>]) -> bool {
    let splits = sources.iter().flat_map(|source| &source.records).map(|record| record.split);
    sources.iter().all(|source| source.inferred_split_count == source.records.len())
        && splits.collect::<BTreeSet<_>>().len() == 1
}

fn read_source(key: &SourceKey, input: &Input) -> Result<LoadedSource, read::Error> {
    let LabelledRecords { records, skipped_count, inferred_split_count } =
        input.read_labelled_records(read::Options {
            family: key.family.clone(),
            split: key.split,
            default_split: key.default_split,
            skip_invalid: key.skip_invalid,
            features: key.features.clone(),
            ..read::Options::default()
        })?;
    let family_names: BTreeSet<&str> = records.iter().map(Record::family_name).collect();
    let families = family_names.into_iter().map(str::to_owned).collect();
    let digest =
        SourceDigest { name: redact_url(&key.location), record_count: records.len(), sha256: hash_records(&records) };
    Ok(LoadedSource { records, families, skipped_count, digest, inferred_split_count })
}

/// The result is independent of the order of `records`.
fn hash_records(records: &[Record]) -> Digest {
    let mut digests: Vec<Digest> = records.iter().map(hash_record).collect();
    digests.sort_unstable();
    Digest::from_json(&digests)
}

/// Pairs are hashed as bytes, since serializing millions of them as JSON takes longer than reading the source.
fn hash_record(Record { id, family, split, sequence, pairs, features, constraint: _ }: &Record) -> Digest {
    let mut bytes = serde_json::to_vec(&(id, family, split, sequence.len())).expect("strings serialize to JSON");
    bytes.extend_from_slice(sequence.as_bytes());
    for &(opening, closing) in pairs.iter().flatten() {
        bytes.extend_from_slice(&(u64::from(opening) << 32 | u64::from(closing)).to_le_bytes());
    }
    if !features.is_empty() {
        serde_json::to_writer(&mut bytes, features).expect("features serialize to JSON");
    }
    Digest::from_content(&bytes)
}
