//! Prefix checkpoints: a cache of training states from which any stage with the same first steps can continue.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use stemloop_core::error::format_error_chain;
use stemloop_core::prefix::PrefixKey;
use stemloop_core::stage::StageSpec;

use crate::backend::ObjectMeta;
use crate::checkpoints::{Checkpoint, CheckpointDirectory, Manifest};
use crate::error::Error;
use crate::layout;
use crate::storage::Storage;

/// The number of checkpoints that a prefix keeps, unless active stages need more.
const RETAINED_CHECKPOINT_COUNT: usize = 4;
/// The age at which a prefix checkpoint is evicted.
pub(crate) const MAX_PREFIX_AGE: Duration = Duration::from_hours(7 * 24);
/// The total size beyond which the oldest prefix checkpoints are evicted.
const MAX_TOTAL_BYTES: u64 = 8 << 30;

/// The checkpoints of each prefix. One that is missing or unreadable only costs the recomputation of its steps.
#[derive(Clone, Copy)]
pub struct PrefixStore<'a>(pub(crate) &'a Storage);

impl<'a> PrefixStore<'a> {
    /// Stores `checkpoint`. Of the prefix's other checkpoints, it keeps those at `retained_steps`, and those with the
    /// highest steps up to the retained count.
    pub async fn save_checkpoint(
        self,
        prefix: PrefixKey,
        checkpoint: Checkpoint,
        retained_steps: &[u64],
    ) -> Result<(), Error> {
        let directory = self.get_directory(prefix);
        let mut kept_steps = BTreeSet::from([checkpoint.step]);
        directory.write_checkpoint(checkpoint).await?;
        let objects = directory.list_objects().await?;
        for object in objects.iter().rev() {
            if kept_steps.len() < RETAINED_CHECKPOINT_COUNT {
                kept_steps.insert(object.step);
            }
            if !kept_steps.contains(&object.step) && !retained_steps.contains(&object.step) {
                self.0.backend.delete(&object.path).await?;
            }
        }
        Ok(())
    }

    /// Reads the latest valid checkpoint after `after_step` from which the stage `spec` can continue.
    pub async fn find_latest_checkpoint(self, spec: &StageSpec, after_step: u64) -> Result<Option<Checkpoint>, Error> {
        let Some(prefix) = spec.compute_prefix() else { return Ok(None) };
        let directory = self.get_directory(prefix.key);
        for manifest in self.list_usable_manifests(spec, after_step).await? {
            if let Some(checkpoint) = ignore_unreadable(directory.read_state(manifest).await.map(Some))? {
                return Ok(Some(checkpoint));
            }
        }
        Ok(None)
    }

    /// Returns the number of steps that the stage `spec` would reuse, without reading or verifying a training state.
    pub async fn count_reusable_steps(self, spec: &StageSpec) -> Result<u64, Error> {
        Ok(self.list_usable_manifests(spec, 0).await?.first().map_or(0, |manifest| manifest.step))
    }

    /// Deletes the checkpoints that exceed the limits on age and on total size at time `now`.
    pub async fn evict_checkpoints(self, now: SystemTime) -> Result<(), Error> {
        let objects = self.0.backend.list(layout::PREFIXES).await?;
        for path in select_evicted_paths(&objects, now, MAX_PREFIX_AGE) {
            self.0.backend.delete(path).await?;
        }
        Ok(())
    }

    /// Lists the manifests after `after_step` that belong to the computation of `spec`, by descending step.
    async fn list_usable_manifests(self, spec: &StageSpec, after_step: u64) -> Result<Vec<Manifest>, Error> {
        let Some(prefix) = spec.compute_prefix() else { return Ok(Vec::new()) };
        let directory = self.get_directory(prefix.key);
        let objects = ignore_unreadable(directory.list_objects().await.map(Some))?.unwrap_or_default();
        let mut manifests = Vec::new();
        for object in objects.iter().rev().filter(|object| object.is_manifest()) {
            if (after_step + 1..=prefix.step_count).contains(&object.step)
                && let Some(manifest) = ignore_unreadable(directory.read_manifest(object.step).await)?
                && manifest.step == object.step
                && !spec.stops_before(manifest.step, &manifest.history.validations)
            {
                manifests.push(manifest);
            }
        }
        Ok(manifests)
    }

    fn get_directory(self, prefix: PrefixKey) -> CheckpointDirectory<'a> {
        CheckpointDirectory { storage: self.0, path: layout::get_prefix_directory(prefix) }
    }
}

/// Logs a permanent error and returns `None` instead. An unreachable store is still an error, so that it is retried.
fn ignore_unreadable<T>(result: Result<Option<T>, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if !error.is_transient() => {
            tracing::warn!("{}; continuing without that prefix checkpoint", format_error_chain(&error));
            Ok(None)
        }
        other => other,
    }
}

/// Selects the checkpoints that are older than `max_age`, and the oldest ones beyond the total size. `objects` is the
/// listing of [`layout::PREFIXES`], in which a manifest is adjacent to its state file.
pub(crate) fn select_evicted_paths(objects: &[ObjectMeta], now: SystemTime, max_age: Duration) -> Vec<&str> {
    let get_write_time = |checkpoint: &[ObjectMeta]| checkpoint.iter().map(|object| object.last_modified).max();
    let mut checkpoints: Vec<&[ObjectMeta]> =
        objects.chunk_by(|left, right| left.path.split('.').next() == right.path.split('.').next()).collect();
    checkpoints.sort_by_key(|checkpoint| get_write_time(checkpoint));
    let mut total_bytes = 0;
    let is_evicted = |checkpoint: &&[ObjectMeta]| {
        total_bytes += checkpoint.iter().map(|object| object.size).sum::<u64>();
        total_bytes > MAX_TOTAL_BYTES || get_write_time(checkpoint).is_some_and(|time| time + max_age < now)
    };
    checkpoints.into_iter().rev().filter(is_evicted).flatten().map(|object| object.path.as_str()).collect()
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::{Store, StoreUrl};

    #[test]
    fn oldest_checkpoints_are_evicted_whole_beyond_the_total_size_or_the_age() {
        let now = SystemTime::now();
        let build_checkpoint = |(name, age_hours): (&str, u64)| {
            [("json", 100), ("safetensors", MAX_TOTAL_BYTES / 3)].map(|(extension, size)| ObjectMeta {
                path: format!("prefixes/{name}/1.{extension}"),
                size,
                last_modified: now - Duration::from_hours(age_hours),
            })
        };
        let objects = [("a", 3), ("b", 5), ("c", 1)].map(build_checkpoint).concat();
        let select_paths = |max_age_hours| select_evicted_paths(&objects, now, Duration::from_hours(max_age_hours));
        assert_eq!(select_paths(9), ["prefixes/b/1.json", "prefixes/b/1.safetensors"]);
        assert_eq!(select_paths(2).len(), 4);
    }

    #[tokio::test]
    async fn prefix_keeps_the_new_the_highest_and_the_retained_steps() {
        let directory = tempfile::TempDir::new().unwrap();
        let store = Store::open(StoreUrl::Local(directory.path().into())).unwrap();
        let prefix = PrefixKey(stemloop_core::Digest::from_content(b""));
        for step in [1, 2, 4, 5, 6, 7, 8, 3] {
            let checkpoint = Checkpoint { step, best_step: 0, history: Default::default(), state: Bytes::new() };
            store.prefixes().save_checkpoint(prefix, checkpoint, &[2]).await.unwrap();
        }
        let objects = store.prefixes().get_directory(prefix).list_objects().await.unwrap();
        assert_eq!(objects.iter().map(|object| object.step).collect::<Vec<_>>(), [2, 2, 3, 3, 6, 6, 7, 7, 8, 8]);
    }
}
