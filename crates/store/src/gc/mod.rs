//! Garbage collection that is safe beside any other command.
//!
//! The roots are the model sets, the registered versions, and the attempts that have not expired. Everything that
//! their documents mention is live. Each batch of deletions is planned again under a lock; see `deletion_lock`.

pub(crate) mod inventory;
mod plan;

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use futures::future::join_all;

use crate::backend::{MAX_CONCURRENT_REQUESTS, ObjectMeta};
use crate::deletion_lock::{DeletionLock, with_deletion_lock};
use crate::error::Error;
use crate::layout;
use crate::storage::Storage;
use inventory::{Inventory, is_same_revision};

/// Younger objects are never garbage: they may belong to a job that is being submitted.
pub const GC_GRACE_PERIOD: Duration = Duration::from_hours(24);

/// How long a batch deletes while writers wait, unless reading the roots takes longer.
const BATCH_DURATION: Duration = Duration::from_secs(1);

/// One garbage collection of a store. See [`crate::Store::scan_garbage`].
pub struct GarbageCollector {
    storage: Storage,
    now: SystemTime,
    retention: Duration,
    inventory: Inventory,
    /// The garbage of the first scan that has not been processed.
    candidates: VecDeque<ObjectMeta>,
}

impl GarbageCollector {
    pub(crate) async fn scan(storage: &Storage, now: SystemTime, retention: Duration) -> Result<Self, Error> {
        let mut inventory = Inventory::default();
        inventory.list_other_directories(storage).await?;
        inventory.refresh_roots(storage).await?;
        let candidates = plan::find_garbage(&inventory, now, retention)?.into();
        Ok(Self { storage: storage.clone(), now, retention, inventory, candidates })
    }

    /// Lists the objects that will be deleted unless something starts to need them, in deletion order.
    pub fn list_candidates(&self) -> Vec<ObjectMeta> {
        self.candidates.iter().cloned().collect()
    }

    /// Deletes the next candidates that are still garbage, and returns them; `None` once there are no candidates.
    /// No lock is held between calls.
    pub async fn delete_batch(&mut self) -> Result<Option<Vec<ObjectMeta>>, Error> {
        if self.candidates.is_empty() {
            return Ok(None);
        }
        let backend = self.storage.backend.clone();
        match with_deletion_lock(&*backend, async |lock| self.delete_under_lock(lock).await).await {
            Err(error @ Error::StorageFull(_)) => self.free_space(error).await.map(Some),
            other => other.map(Some),
        }
    }

    async fn delete_under_lock(&mut self, lock: &DeletionLock) -> Result<Vec<ObjectMeta>, Error> {
        let start_time = Instant::now();
        self.inventory.refresh_roots(&self.storage).await?;
        let garbage = plan::find_garbage(&self.inventory, self.now, self.retention)?;
        let garbage_paths: HashSet<String> = garbage.into_iter().map(|object| object.path).collect();
        self.candidates.retain(|object| garbage_paths.contains(&object.path));

        let deadline = Instant::now() + BATCH_DURATION.max(start_time.elapsed());
        let mut deleted = Vec::new();
        while lock.is_held() && Instant::now() < deadline {
            let Some(first) = self.candidates.front() else { break };
            // Directories are deleted in order, and the objects within one concurrently.
            let is_in_directory =
                |object: &&ObjectMeta| layout::get_directory(&object.path) == layout::get_directory(&first.path);
            let count = self.candidates.iter().take(MAX_CONCURRENT_REQUESTS).take_while(is_in_directory).count();
            let objects: Vec<ObjectMeta> = self.candidates.drain(..count).collect();
            let results = join_all(objects.iter().map(|object| self.delete_if_unchanged(object, lock))).await;
            for (object, is_deleted) in objects.into_iter().zip(results) {
                if is_deleted? {
                    deleted.push(object);
                }
            }
        }
        Ok(deleted)
    }

    async fn delete_if_unchanged(&self, object: &ObjectMeta, lock: &DeletionLock) -> Result<bool, Error> {
        let current = self.storage.backend.get_metadata(&object.path).await?;
        let is_deletable = current.is_some_and(|current| is_same_revision(&current, object)) && lock.is_held();
        if is_deletable {
            self.storage.backend.delete(&object.path).await?;
        }
        Ok(is_deletable)
    }

    /// A full store rejects the lock object. An expired report, log or checkpoint is deleted without the lock, since
    /// no model depends on one.
    async fn free_space(&mut self, error: Error) -> Result<Vec<ObjectMeta>, Error> {
        let is_expendable = |object: &ObjectMeta| {
            matches!(
                layout::get_directory(&object.path),
                layout::REPORTS | layout::LOGS | layout::CHECKPOINTS | layout::PREFIXES
            )
        };
        let index = self.candidates.iter().position(is_expendable);
        let object = index.and_then(|index| self.candidates.remove(index)).ok_or(error)?;
        self.storage.backend.delete(&object.path).await?;
        Ok(vec![object])
    }
}
