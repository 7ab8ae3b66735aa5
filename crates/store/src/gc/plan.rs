//! Decides which objects of an inventory are garbage. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use stemloop_core::Digest;
use stemloop_core::attempt::{AttemptId, RunId};
use stemloop_core::status::RunState;

use super::GC_GRACE_PERIOD;
use super::inventory::{Contents, Inventory, Summary, group_by_subdirectory};
use crate::backend::ObjectMeta;
use crate::error::Error;
use crate::layout::{
    self, ATTEMPTS, BLOBS, CHECKPOINTS, JOBS, LINEAGE, LOCKS, LOGS, MODELS, NAMES, OWNERS, PINS, PREDICTIONS, PREFIXES,
    PREPARED, PROGRESS, REGISTRY, REPORTS, REQUESTS, RESERVATIONS, RUNS, SAMPLE_PREDICTIONS, SHARDS, STAGES,
};
use crate::prefixes::{MAX_PREFIX_AGE, select_evicted_paths};

/// Kept for each model, so that a corrupt last entry can be repaired by deleting it.
const RETAINED_REGISTRY_ENTRY_COUNT: usize = 8;

/// An interruption at any point of this order leaves a store from which the next `gc` continues.
const DELETION_ORDER: [&str; 22] = [
    REQUESTS,
    REPORTS,
    LOGS,
    PROGRESS,
    JOBS,
    RUNS,
    ATTEMPTS,
    NAMES,
    LINEAGE,
    REGISTRY,
    PREPARED,
    STAGES,
    SAMPLE_PREDICTIONS,
    CHECKPOINTS,
    PREDICTIONS,
    PREFIXES,
    BLOBS,
    SHARDS,
    OWNERS,
    PINS,
    RESERVATIONS,
    LOCKS,
];

/// Lists the garbage at time `now`, in deletion order. Finished attempts are kept for `retention`.
pub(super) fn find_garbage(
    inventory: &Inventory,
    now: SystemTime,
    retention: Duration,
) -> Result<Vec<ObjectMeta>, Error> {
    let mut live = LiveSet::new(inventory, now);
    live.mark_models()?;
    let retention = retention.max(GC_GRACE_PERIOD);
    live.mark_attempts(retention)?;
    live.mark_caches();
    live.mark_prefix_checkpoints(retention.min(MAX_PREFIX_AGE));
    let objects = DELETION_ORDER.iter().flat_map(|directory| inventory.get_objects(directory));
    // Names, lineages and requests are records of attempts, so they are kept as long.
    let get_min_age = |path| {
        if matches!(layout::get_directory(path), NAMES | LINEAGE | REQUESTS) { retention } else { GC_GRACE_PERIOD }
    };
    Ok(objects
        .filter(|object| live.is_older(object, get_min_age(&object.path)) && !live.contains(object))
        .cloned()
        .collect())
}

/// The objects that must be kept.
struct LiveSet<'a> {
    inventory: &'a Inventory,
    now: SystemTime,
    /// Live documents.
    paths: BTreeSet<&'a str>,
    /// Every digest that a live document mentions: blobs and stage keys.
    digests: BTreeSet<Digest>,
    attempts: BTreeSet<AttemptId>,
    /// The digests in the jobs of incomplete attempts. Any stage on one of these datasets may be needed to resume.
    resumable_digests: BTreeSet<Digest>,
    /// The inputs of the predictions that are active or have ended within the grace period.
    prediction_inputs: BTreeSet<Digest>,
    /// When the oldest active attempt was submitted.
    active_since: Option<SystemTime>,
}

impl<'a> LiveSet<'a> {
    fn new(inventory: &'a Inventory, now: SystemTime) -> Self {
        Self {
            inventory,
            now,
            paths: BTreeSet::new(),
            digests: BTreeSet::new(),
            attempts: BTreeSet::new(),
            resumable_digests: BTreeSet::new(),
            prediction_inputs: BTreeSet::new(),
            active_since: None,
        }
    }

    fn is_older(&self, object: &ObjectMeta, age: Duration) -> bool {
        object.last_modified + age < self.now
    }

    /// Marks a document and all that it mentions. Nothing can be deleted safely if it is corrupt.
    fn mark_root(&mut self, path: &str) -> Result<(), Error> {
        if let Some(Contents { summary: Summary::Corrupt(error), .. }) = self.inventory.find_contents(path) {
            return Err(error.clone());
        }
        self.mark_document(path);
        Ok(())
    }

    fn mark_document(&mut self, path: &str) {
        self.paths.extend(self.inventory.find_object(path).map(|object| object.path.as_str()));
        self.digests.extend(self.inventory.find_contents(path).into_iter().flat_map(|contents| &contents.digests));
    }

    /// Marks every model set and registered version with its lineage, which names its stages, data and parent weights.
    fn mark_models(&mut self) -> Result<(), Error> {
        let inventory = self.inventory;
        for (object, contents) in inventory.list_documents(MODELS) {
            self.mark_root(&object.path)?;
            if let Summary::ModelSet(digest) = contents.summary {
                self.mark_root(&layout::get_lineage_path(digest))?;
            }
        }
        for entries in group_by_subdirectory(inventory.get_objects(REGISTRY)) {
            let entries = entries.iter().rev().filter(|entry| entry.path.ends_with(".json"));
            for entry in entries.take(RETAINED_REGISTRY_ENTRY_COUNT) {
                self.mark_document(&entry.path);
            }
        }
        for reference in inventory.list_model_references(self.now) {
            self.mark_root(&layout::get_lineage_path(reference.model_set_sha256))?;
            if let Some(attempt) = reference.attempt {
                self.mark_root(&layout::get_attempt_lineage_path(&attempt))?;
                self.attempts.insert(attempt);
            }
        }
        for (object, contents) in inventory.list_documents(NAMES) {
            if let Summary::Name(entry) = &contents.summary
                && inventory.find_object(&entry.model_set_path).is_some()
            {
                self.paths.insert(&object.path);
                if let Some(attempt) = &entry.attempt {
                    self.mark_document(&layout::get_attempt_lineage_path(attempt));
                }
            }
        }
        Ok(())
    }

    fn mark_attempts(&mut self, retention: Duration) -> Result<(), Error> {
        let inventory = self.inventory;
        let mut last_claims = BTreeMap::<RunId, (u32, &str)>::new();
        for claim in inventory.get_objects(ATTEMPTS) {
            let Some(AttemptId { run_id, number }) = layout::parse_claim_path(&claim.path) else { continue };
            let last_claim = last_claims.entry(run_id).or_default();
            *last_claim = (*last_claim).max((number, &claim.path));
        }
        // The last claim keeps the numbers and the name of a run from being reused.
        self.paths.extend(last_claims.values().map(|(_, path)| *path));

        let records = inventory.get_objects(JOBS).iter().chain(inventory.get_objects(RUNS));
        for attempt in records.map(|object| layout::parse_attempt_path(&object.path)).collect::<BTreeSet<_>>() {
            let job_path = layout::get_job_path(&attempt);
            let status_path = layout::get_status_path(&attempt);
            let job = inventory.find_object(&job_path);
            let status = inventory.find_object(&status_path);
            let log = inventory.find_object(&layout::get_log_path(&attempt));
            let state = inventory.find_state(&attempt);
            let is_active = inventory.is_attempt_active(&attempt, log, self.now);
            let is_superseded = last_claims.get(&attempt.run_id).is_some_and(|(number, _)| *number > attempt.number);
            let is_unfinished = job.is_some() && matches!(state, None | Some(RunState::Interrupted));
            let is_recent = [job, status, log].into_iter().flatten().any(|object| !self.is_older(object, retention));
            if !(is_active || is_recent || (is_unfinished && !is_superseded) || self.attempts.contains(&attempt)) {
                continue;
            }
            self.mark_root(&job_path)?;
            self.mark_document(&status_path);
            if let Some(Contents { summary: Summary::PredictionJob, digests, .. }) = inventory.find_contents(&job_path)
            {
                // A client may still be reading the outputs after the attempt has ended.
                if is_active
                    || [job, status].into_iter().flatten().any(|object| !self.is_older(object, GC_GRACE_PERIOD))
                {
                    self.prediction_inputs.extend(digests);
                }
                self.attempts.insert(attempt);
                continue;
            }
            self.mark_document(&layout::get_attempt_lineage_path(&attempt));
            if !matches!(state, Some(RunState::Done | RunState::GateFailed)) {
                let job_contents = inventory.find_contents(&job_path);
                self.resumable_digests.extend(job_contents.into_iter().flat_map(|contents| &contents.digests));
            }
            if let Some(job) = job.filter(|_| is_active) {
                self.active_since =
                    Some(self.active_since.map_or(job.last_modified, |since| since.min(job.last_modified)));
            }
            self.attempts.insert(attempt);
        }
        Ok(())
    }

    fn mark_caches(&mut self) {
        let inventory = self.inventory;
        let list_prepared = || inventory.list_documents(PREPARED);
        for (object, _) in list_prepared().chain(inventory.list_documents(STAGES)) {
            if !self.is_older(object, GC_GRACE_PERIOD) {
                self.mark_document(&object.path);
            }
        }
        let mut cached_digests = BTreeSet::<&Digest>::new();
        for (object, contents) in inventory.list_documents(STAGES) {
            cached_digests.extend(&contents.digests);
            if let Summary::Stage { dataset } = &contents.summary
                && (self.resumable_digests.contains(dataset) || self.is_digest_live(&object.path))
            {
                self.mark_document(&object.path);
            }
        }
        for (object, contents) in list_prepared() {
            cached_digests.extend(&contents.digests);
            if let Summary::Prepared { datasets } = &contents.summary
                && !datasets.is_empty()
                && datasets.iter().all(|dataset| self.digests.contains(dataset))
            {
                self.mark_document(&object.path);
            }
        }
        // An active attempt may have written a blob that no document mentions yet, such as the records of a gate.
        for blob in inventory.get_objects(BLOBS) {
            let is_pending = self.active_since.is_some_and(|since| blob.last_modified >= since);
            if is_pending && parse_digest(&blob.path).is_some_and(|digest| !cached_digests.contains(&digest)) {
                self.paths.insert(&blob.path);
            }
        }
    }

    fn mark_prefix_checkpoints(&mut self, max_age: Duration) {
        let objects = self.inventory.get_objects(PREFIXES);
        let evicted_paths = BTreeSet::from_iter(select_evicted_paths(objects, self.now, max_age));
        let paths = objects.iter().map(|object| object.path.as_str());
        self.paths.extend(paths.filter(|path| !evicted_paths.contains(path)));
    }

    fn is_digest_live(&self, path: &str) -> bool {
        parse_digest(path).is_some_and(|digest| self.digests.contains(&digest))
    }

    /// An object whose name stemloop would not have written counts as live.
    fn contains(&self, object: &ObjectMeta) -> bool {
        let path = object.path.as_str();
        let is_stage_live =
            || parse_digest(path).map(|key| self.paths.contains(format!("{STAGES}/{key}.json").as_str()));
        self.paths.contains(path)
            || match layout::get_directory(path) {
                REPORTS | LOGS | PROGRESS => self.attempts.contains(&layout::parse_attempt_path(path)),
                ATTEMPTS => layout::parse_claim_path(path).is_none_or(|attempt| self.attempts.contains(&attempt)),
                SAMPLE_PREDICTIONS => is_stage_live().unwrap_or(true),
                CHECKPOINTS => is_stage_live().is_none_or(|is_done| !is_done && !self.resumable_digests.is_empty()),
                BLOBS => parse_digest(path).is_none_or(|digest| self.digests.contains(&digest)),
                SHARDS => parse_digest(path).is_none_or(|dataset| {
                    let is_blob_kept = |blob| self.contains(blob) || !self.is_older(blob, GC_GRACE_PERIOD);
                    self.digests.contains(&dataset)
                        || self.inventory.find_object(&layout::get_blob_path(dataset)).is_some_and(is_blob_kept)
                }),
                OWNERS => parse_digest(path)
                    .is_none_or(|digest| self.inventory.find_object(&layout::get_blob_path(digest)).is_some()),
                PREDICTIONS => {
                    layout::parse_prediction_path(path).is_none_or(|input| self.prediction_inputs.contains(&input))
                }
                PREFIXES => parse_digest(path).is_none(),
                LOCKS | RESERVATIONS => false,
                _ => !path.ends_with(".json"),
            }
    }
}

/// Parses the digest in the second segment of `path`.
fn parse_digest(path: &str) -> Option<Digest> {
    let segment = path.split('/').nth(1)?;
    segment.strip_suffix(".json").unwrap_or(segment).parse().ok()
}
