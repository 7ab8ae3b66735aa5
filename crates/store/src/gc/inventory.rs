//! A listing of the store, with what each document refers to.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{SystemTime, UNIX_EPOCH};

use futures::{StreamExt, TryStreamExt, stream};
use stemloop_core::Digest;
use stemloop_core::attempt::{AttemptId, RunId};
use stemloop_core::job::Job;
use stemloop_core::lineage::Lineage;
use stemloop_core::model_set::ModelSet;
use stemloop_core::results::StageResult;
use stemloop_core::status::{RunState, RunStatus};

use super::GC_GRACE_PERIOD;
use crate::backend::{MAX_CONCURRENT_REQUESTS, ObjectMeta};
use crate::documents::decode_document;
use crate::error::Error;
use crate::journal::read_active_runs;
use crate::layout::{
    self, ATTEMPTS, BLOBS, CHECKPOINTS, JOBS, LINEAGE, LOCKS, LOGS, MODELS, NAMES, OWNERS, PINS, PREDICTIONS, PREFIXES,
    PREPARED, PROGRESS, REGISTRY, REPORTS, REQUESTS, RESERVATIONS, RUNS, SAMPLE_PREDICTIONS, SHARDS, STAGES,
};
use crate::names::NameEntry;
use crate::pin::Pin;
use crate::preparations::PreparedData;
use crate::progress::HEARTBEAT_TIMEOUT;
use crate::registry::RegisteredModel;
use crate::storage::Storage;

/// The directories in which a new object can make an old one live. A promotion removes its pin only after it has
/// written the registry, so the pins are listed first.
const ROOT_DIRECTORIES: [&str; 8] = [PINS, REGISTRY, JOBS, RUNS, MODELS, LINEAGE, NAMES, PREPARED];
const OTHER_DIRECTORIES: [&str; 15] = [
    PREDICTIONS,
    PREFIXES,
    STAGES,
    ATTEMPTS,
    BLOBS,
    SHARDS,
    CHECKPOINTS,
    SAMPLE_PREDICTIONS,
    LOCKS,
    LOGS,
    OWNERS,
    PROGRESS,
    REPORTS,
    REQUESTS,
    RESERVATIONS,
];

/// The parts of a document that decide what is live.
pub(crate) enum Summary {
    Pin(Pin),
    Registry(RegisteredModel),
    Job {
        parents: BTreeSet<String>,
    },
    /// The job of a distributed prediction.
    PredictionJob,
    Status(RunState),
    ModelSet(Digest),
    Lineage {
        parent: Option<String>,
    },
    Name(NameEntry),
    Prepared {
        datasets: Vec<Digest>,
    },
    Stage {
        dataset: Digest,
    },
    /// It cannot be decoded, for the given reason.
    Corrupt(Error),
}

/// What a document says, as of one revision of its object.
pub(crate) struct Contents {
    pub summary: Summary,
    /// Every digest in the document's text, so that no field with a blob or a stage key can be overlooked.
    pub digests: BTreeSet<Digest>,
    object: ObjectMeta,
}

/// A use of a model set and its attempt by the registry.
pub(crate) struct ModelReference {
    /// Describes the version or promotion, for error messages.
    pub holder: String,
    pub model_set_sha256: Digest,
    pub attempt: Option<AttemptId>,
}

/// The listed objects by directory, and the contents of the documents among them.
#[derive(Default)]
pub(crate) struct Inventory {
    objects: BTreeMap<&'static str, Vec<ObjectMeta>>,
    documents: HashMap<String, Contents>,
    /// The keys of the attempts in the coordinator's journal.
    journal_attempts: BTreeSet<RunId>,
}

impl Inventory {
    /// Lists the directories that hold no roots.
    pub async fn list_other_directories(&mut self, storage: &Storage) -> Result<(), Error> {
        self.refresh_directories(storage, &OTHER_DIRECTORIES).await
    }

    /// Lists the roots again, and reads those that have changed.
    pub async fn refresh_roots(&mut self, storage: &Storage) -> Result<(), Error> {
        self.journal_attempts = read_active_runs(storage).await?.into_keys().collect();
        self.refresh_directories(storage, &ROOT_DIRECTORIES).await?;
        self.check_registry()
    }

    /// The objects in `directory`, sorted by path.
    pub fn get_objects(&self, directory: &str) -> &[ObjectMeta] {
        self.objects.get(directory).map_or(&[], Vec::as_slice)
    }

    pub fn find_object(&self, path: &str) -> Option<&ObjectMeta> {
        let objects = self.get_objects(layout::get_directory(path));
        objects.binary_search_by(|object| object.path.as_str().cmp(path)).ok().map(|index| &objects[index])
    }

    pub fn find_contents(&self, path: &str) -> Option<&Contents> {
        self.find_object(path).and(self.documents.get(path))
    }

    pub fn list_documents(&self, directory: &str) -> impl Iterator<Item = (&ObjectMeta, &Contents)> {
        self.get_objects(directory).iter().filter_map(|object| Some((object, self.documents.get(&object.path)?)))
    }

    /// The final state of `attempt`, if it has a valid status.
    pub fn find_state(&self, attempt: &AttemptId) -> Option<RunState> {
        match self.find_contents(&layout::get_status_path(attempt))?.summary {
            Summary::Status(state) => Some(state),
            _ => None,
        }
    }

    /// Whether `attempt` is in the coordinator's journal, or `stemloop run` has recently written to it.
    pub fn is_attempt_active(&self, attempt: &AttemptId, log: Option<&ObjectMeta>, now: SystemTime) -> bool {
        let mut writes = self.find_object(&layout::get_job_path(attempt)).into_iter().chain(log);
        let has_heartbeat = writes.any(|object| now < object.last_modified + HEARTBEAT_TIMEOUT);
        let is_finished = self.find_object(&layout::get_status_path(attempt)).is_some();
        self.journal_attempts.contains(&attempt.to_key()) || (has_heartbeat && !is_finished)
    }

    /// Lists the registered versions, and the promotions that are in progress at time `now`.
    pub fn list_model_references(&self, now: SystemTime) -> Vec<ModelReference> {
        let mut references = Vec::new();
        for (object, contents) in self.list_documents(PINS) {
            if let Summary::Pin(Pin { model_set_sha256, attempt }) = &contents.summary
                && now <= object.last_modified + GC_GRACE_PERIOD
            {
                let holder = format!("a promotion in progress ({})", object.path);
                references.push(ModelReference {
                    holder,
                    model_set_sha256: *model_set_sha256,
                    attempt: attempt.clone(),
                });
            }
        }
        for entry in select_documents(REGISTRY, self.get_objects(REGISTRY)) {
            let Some(Contents { summary: Summary::Registry(model), .. }) = self.documents.get(&entry.path) else {
                continue;
            };
            references.extend(model.versions.iter().map(|version| ModelReference {
                holder: model.describe_version(version.number),
                model_set_sha256: version.model_set_sha256,
                attempt: Some(version.get_attempt_id()),
            }));
        }
        references
    }

    /// Fails if a registry entry is corrupt, since its versions are then unknown.
    fn check_registry(&self) -> Result<(), Error> {
        for entry in select_documents(REGISTRY, self.get_objects(REGISTRY)) {
            if let Some(Contents { summary: Summary::Corrupt(error), .. }) = self.documents.get(&entry.path) {
                return Err(error.clone());
            }
        }
        Ok(())
    }

    async fn refresh_directories(&mut self, storage: &Storage, directories: &[&'static str]) -> Result<(), Error> {
        for &directory in directories {
            let objects = storage.backend.list(directory).await?;
            let is_stale = |object: &&ObjectMeta| {
                self.documents.get(&object.path).is_none_or(|contents| !is_same_revision(&contents.object, object))
            };
            let stale_objects: Vec<ObjectMeta> =
                select_documents(directory, &objects).into_iter().filter(is_stale).cloned().collect();
            let reads = stream::iter(stale_objects).map(|object| read_contents(storage, object));
            let documents: Vec<_> = reads.buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
            for contents in documents.into_iter().flatten() {
                self.documents.insert(contents.object.path.clone(), contents);
            }
            self.objects.insert(directory, objects);
        }
        Ok(())
    }
}

/// Whether two listings of one path show the same write.
pub(super) fn is_same_revision(left: &ObjectMeta, right: &ObjectMeta) -> bool {
    // S3 gives milliseconds in a listing, but whole seconds for a single object.
    let get_seconds =
        |object: &ObjectMeta| object.last_modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    left.size == right.size && get_seconds(left) == get_seconds(right)
}

/// Splits a listing of `registry/` or `attempts/` by subdirectory.
pub(super) fn group_by_subdirectory(objects: &[ObjectMeta]) -> impl Iterator<Item = &[ObjectMeta]> {
    objects.chunk_by(|left, right| left.path.split('/').nth(1) == right.path.split('/').nth(1))
}

fn select_documents<'a>(directory: &str, objects: &'a [ObjectMeta]) -> Vec<&'a ObjectMeta> {
    let is_json = |object: &&ObjectMeta| object.path.ends_with(".json");
    match directory {
        REGISTRY => group_by_subdirectory(objects).filter_map(|entries| entries.iter().rfind(is_json)).collect(),
        _ if directory == STAGES || ROOT_DIRECTORIES.contains(&directory) => objects.iter().filter(is_json).collect(),
        _ => Vec::new(),
    }
}

async fn read_contents(storage: &Storage, object: ObjectMeta) -> Result<Option<Contents>, Error> {
    let Some(bytes) = storage.backend.get(&object.path).await? else { return Ok(None) };
    let summary = match summarize_document(&object.path, &bytes) {
        Err(error @ Error::Corrupt { .. }) => Summary::Corrupt(error),
        other => other?,
    };
    let tokens = bytes.split(|byte| !byte.is_ascii_hexdigit());
    let digests = tokens.filter_map(|token| str::from_utf8(token).ok()?.parse().ok()).collect();
    Ok(Some(Contents { summary, digests, object }))
}

fn summarize_document(path: &str, bytes: &[u8]) -> Result<Summary, Error> {
    Ok(match layout::get_directory(path) {
        PINS => Summary::Pin(decode_document(path, bytes)?),
        REGISTRY => Summary::Registry(decode_document(path, bytes)?),
        JOBS => {
            let job: Job = decode_document(path, bytes)?;
            if job.prediction.is_some() {
                return Ok(Summary::PredictionJob);
            }
            let parents = job.pipelines.iter().filter_map(|pipeline| pipeline.experiment.pretrain.get_base_model());
            Summary::Job { parents: parents.map(str::to_owned).collect() }
        }
        RUNS => Summary::Status(decode_document::<RunStatus>(path, bytes)?.state),
        MODELS => Summary::ModelSet(decode_document::<ModelSet>(path, bytes)?.compute_digest()),
        LINEAGE => {
            let lineage: Lineage = decode_document(path, bytes)?;
            Summary::Lineage { parent: lineage.pipeline.experiment.pretrain.get_base_model().map(str::to_owned) }
        }
        NAMES => Summary::Name(decode_document(path, bytes)?),
        PREPARED => Summary::Prepared { datasets: decode_document::<PreparedData>(path, bytes)?.list_datasets() },
        _ => Summary::Stage { dataset: decode_document::<StageResult>(path, bytes)?.dataset.blob },
    })
}
