//! Loads the model set that a [`ModelRef`] names.

mod export;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use stemloop_core::Digest;
use stemloop_core::attempt::AttemptId;
use stemloop_core::experiment_config::FamilyFilter;
use stemloop_core::model_set::{ModelSet, ModelSetEntry};
use stemloop_core::results::{StageResult, TrainedModel};
use stemloop_graph::Graph;
use stemloop_rna::family_classifier::FamilyClassifier;
use stemloop_rna::redundancy::find_non_redundant;

use crate::blobs::{BlobStore, decode_classifier, decode_graph};
use crate::builtin::BuiltinModel;
use crate::dataset_format::decode_records;
use crate::datasets::{DatasetStore, select_training_sequences};
use crate::error::{Corruption, Error, NotFoundError};
use crate::export_file::{ExportedBlobs, decode_export_file};
use crate::layout;
use crate::lineages::LineageStore;
use crate::model_ref::ModelRef;
use crate::model_sets::ModelSetStore;
use crate::names::NameStore;
use crate::registry::ModelRegistry;
use crate::runs::RunStore;
use crate::storage::Storage;

/// A model set, with access to its weights and training data.
pub struct LoadedModelSet {
    /// The models.
    pub set: ModelSet,
    source: Source,
}

enum Source {
    Stored { storage: Storage, path: String, attempt: Option<AttemptId> },
    Exported(ExportedBlobs),
}

impl LoadedModelSet {
    /// Loads a version of the built-in model.
    pub fn load_builtin(model: BuiltinModel) -> Result<Self, Error> {
        Self::from_export_bytes(model.to_string(), model.get_export_file())
    }

    /// Loads a file from `stemloop export`.
    pub fn from_export_file(path: &Path) -> Result<Self, Error> {
        let bytes = std::fs::read(path)
            .map_err(|error| NotFoundError::ExportFile { path: path.into(), source: Arc::new(error) })?;
        Self::from_export_bytes(path.display().to_string(), &bytes)
    }

    /// Returns the bytes of an export file. `with_sequences` adds the sequences that each model trained on, without
    /// their IDs and structures.
    pub async fn export(&self, with_sequences: bool) -> Result<Vec<u8>, Error> {
        export::export_model_set(self, with_sequences).await
    }

    /// Returns the attempt that produced the set, if its reference identifies one.
    pub fn get_attempt(&self) -> Option<&AttemptId> {
        match &self.source {
            Source::Stored { attempt, .. } => attempt.as_ref(),
            Source::Exported(_) => None,
        }
    }

    /// Reads the weights or the graph of one of its models.
    pub async fn get_blob(&self, digest: Digest) -> Result<Bytes, Error> {
        match &self.source {
            Source::Stored { storage, .. } => BlobStore(storage).get_blob(digest).await,
            Source::Exported(blobs) => blobs.get_blob(digest),
        }
    }

    /// Reads and validates the graph of `model`, one of its models. Returns `None` for a built-in network.
    pub async fn read_graph(&self, model: &TrainedModel) -> Result<Option<Arc<Graph>>, Error> {
        let Some(network) = model.architecture.network.as_exported() else { return Ok(None) };
        Ok(Some(Arc::new(decode_graph(network, &self.get_blob(network.graph).await?)?)))
    }

    /// Reads the set's family classifier, if it has one.
    pub async fn read_classifier(&self) -> Result<Option<FamilyClassifier>, Error> {
        let Some(digest) = self.set.classifier else { return Ok(None) };
        decode_classifier(digest, &self.get_blob(digest).await?).map(Some)
    }

    /// Returns the sequences in the training split of any of `datasets`. It fails with
    /// [`NotFoundError::TrainingSequences`] if the set was exported without them.
    pub async fn get_training_sequences(&self, datasets: &[Digest]) -> Result<BTreeSet<String>, Error> {
        let blobs = match &self.source {
            Source::Stored { storage, .. } => return DatasetStore(storage).get_training_sequences(datasets).await,
            Source::Exported(blobs) => blobs,
        };
        let mut sequences = BTreeSet::new();
        for &digest in datasets {
            let records = decode_records(&layout::get_blob_path(digest), &blobs.get_blob(digest)?)?;
            sequences.extend(select_training_sequences(records));
        }
        Ok(sequences)
    }

    /// Writes a dataset that one of its models trained on to `destination`.
    pub async fn copy_dataset(&self, digest: Digest, destination: DatasetStore<'_>) -> Result<(), Error> {
        match &self.source {
            Source::Stored { storage, .. } => DatasetStore(storage).copy_dataset(digest, destination).await,
            Source::Exported(blobs) => BlobStore(destination.0).put_blob(blobs.get_blob(digest)?).await.map(drop),
        }
    }

    /// Counts those of `sequences` that have at least `identity_threshold` sequence identity with a training sequence
    /// in `datasets`. Returns `None` if the set was exported without its training sequences.
    pub async fn count_near_duplicates(
        &self,
        datasets: &[Digest],
        sequences: &[&str],
        identity_threshold: f64,
    ) -> Result<Option<usize>, Error> {
        let training_sequences = match self.get_training_sequences(datasets).await {
            Err(Error::NotFound(NotFoundError::TrainingSequences(_))) => return Ok(None),
            result => result?,
        };
        let training_sequences: Vec<&str> = training_sequences.iter().map(String::as_str).collect();
        let non_redundant_mask = find_non_redundant(sequences, &training_sequences, Some(identity_threshold));
        Ok(Some(non_redundant_mask.into_iter().filter(|is_non_redundant| !is_non_redundant).count()))
    }

    /// See [`crate::Store::load_model`].
    pub(crate) async fn load(storage: &Storage, reference: &ModelRef) -> Result<Self, Error> {
        match reference {
            ModelRef::Exported(path) => Self::from_export_file(path),
            ModelRef::Builtin(model) => Self::load_builtin(*model),
            ModelRef::Registered { model, selector } => {
                let version = ModelRegistry(storage).get_version(model, selector).await?;
                let attempt = Some(version.get_attempt_id());
                let path = version.model_set_path;
                let set = ModelSetStore(storage).read_verified_model_set(&path, version.model_set_sha256).await?;
                Ok(Self { set, source: Source::Stored { storage: storage.clone(), path, attempt } })
            }
            ModelRef::Name(name) => {
                let entry = NameStore(storage).resolve_name(name).await?;
                Self::load_object(storage.clone(), entry.model_set_path, entry.attempt).await
            }
            ModelRef::Object { store, path } => {
                let storage = if *store == storage.url { storage.clone() } else { Storage::open(store.clone())? };
                Self::load_object(storage, path.clone(), None).await
            }
        }
    }

    /// See [`crate::Store::find_permanent_name`].
    pub(crate) async fn find_permanent_name(&self, storage: &Storage) -> Result<Option<String>, Error> {
        let Source::Stored { storage: source_storage, path, .. } = &self.source else { return Ok(None) };
        if source_storage.url != storage.url || !path.starts_with(layout::MODELS) {
            return Ok(None);
        }
        let digest = self.set.compute_digest();
        if let Some(lineage) = LineageStore(storage).find_first_lineage(digest).await?
            && RunStore(storage).is_attempt_claimed(&lineage.get_attempt_id()).await?
            && storage.contains(&lineage.model_set_path).await?
        {
            return Ok(Some(lineage.get_attempt_id().to_string()));
        }
        let name = layout::get_file_stem(path);
        if layout::is_path_of_set(path, digest) {
            return Ok(Some(name.into()));
        }
        Ok(Some(format!("{name}-{}", digest.to_short_hex())))
    }

    /// Loads the content of an export file. `file_name` is used only in errors.
    pub fn from_export_bytes(file_name: String, bytes: &[u8]) -> Result<Self, Error> {
        let (set, blobs) = decode_export_file(file_name, bytes)?;
        Ok(Self { set, source: Source::Exported(blobs) })
    }

    /// Loads the model set or the stage result at `path`.
    async fn load_object(storage: Storage, path: String, attempt: Option<AttemptId>) -> Result<Self, Error> {
        let is_stage = path.starts_with(layout::STAGES);
        let set = if is_stage {
            storage.read_document(&path).await?.map(convert_stage_to_set)
        } else {
            storage.read_document::<ModelSet>(&path).await?
        };
        let set = set.ok_or_else(|| NotFoundError::Object(storage.url.format_reference(&path)))?;
        let actual = set.compute_digest();
        if !is_stage && layout::is_content_addressed(&path) && !layout::is_path_of_set(&path, actual) {
            return Err(Error::corrupt(&path, Corruption::WrongModelSet { actual }));
        }
        Ok(Self { set, source: Source::Stored { storage, path, attempt } })
    }
}

fn convert_stage_to_set(result: StageResult) -> ModelSet {
    let entry = ModelSetEntry { family: result.family, max_length: result.dataset.max_length, model: result.model };
    ModelSet { entries: vec![entry], pretrain_families: FamilyFilter::All, classifier: None }
}
