//! Checkpoints of unfinished stages. Each is a safetensors file, followed by a manifest with that file's digest.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stemloop_core::Digest;
use stemloop_core::results::History;
use stemloop_core::stage::StageKey;

use crate::documents::Document;
use crate::error::{Error, ignore_corrupt};
use crate::layout;
use crate::storage::Storage;

/// The latest checkpoint, and a fallback in case that is corrupt.
const RETAINED_CHECKPOINT_COUNT: usize = 2;

/// The training state of a stage after some steps.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// The number of completed steps.
    pub step: u64,
    /// The step of the best weights in `state`.
    pub best_step: u64,
    /// The validations, losses and times up to `step`.
    pub history: History,
    /// The weights, best weights and optimizer state, as a safetensors file.
    pub state: Bytes,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub step: u64,
    best_step: u64,
    pub history: History,
    #[serde(rename = "state")]
    state_sha256: Digest,
}

impl Document for Manifest {
    const FORMAT: &'static str = "stemloop.checkpoint";
}

/// A manifest or a state file.
pub(crate) struct CheckpointObject {
    pub step: u64,
    pub path: String,
}

impl CheckpointObject {
    pub fn is_manifest(&self) -> bool {
        self.path.ends_with(".json")
    }
}

/// The checkpoints of each unfinished stage.
#[derive(Clone, Copy)]
pub struct CheckpointStore<'a>(pub(crate) &'a Storage);

impl<'a> CheckpointStore<'a> {
    /// Stores `checkpoint`, and deletes all but one of the earlier checkpoints of `stage`.
    pub async fn save_checkpoint(self, stage: StageKey, checkpoint: Checkpoint) -> Result<(), Error> {
        let directory = self.get_directory(stage);
        let step = checkpoint.step;
        directory.write_checkpoint(checkpoint).await?;

        // Later checkpoints do not count: they exist only if they are corrupt, or another worker group is ahead.
        let objects = directory.list_objects().await?;
        let mut manifests = objects.iter().rev().filter(|object| object.step <= step && object.is_manifest());
        let oldest_retained_step = manifests.nth(RETAINED_CHECKPOINT_COUNT - 1).map_or(0, |object| object.step);
        for object in &objects {
            if object.step < oldest_retained_step {
                self.0.backend.delete(&object.path).await?;
            }
        }
        Ok(())
    }

    /// Reads the latest valid checkpoint of `stage` whose step is greater than `after_step`.
    pub async fn find_latest_checkpoint(self, stage: StageKey, after_step: u64) -> Result<Option<Checkpoint>, Error> {
        let directory = self.get_directory(stage);
        for object in directory.list_objects().await?.into_iter().rev() {
            if object.step > after_step
                && object.is_manifest()
                && let Some(manifest) = ignore_corrupt(directory.read_manifest(object.step).await)?
                && let Some(checkpoint) = ignore_corrupt(directory.read_state(manifest).await.map(Some))?
            {
                return Ok(Some(checkpoint));
            }
        }
        Ok(None)
    }

    /// Deletes every checkpoint of `stage`.
    pub async fn delete_checkpoints(self, stage: StageKey) -> Result<(), Error> {
        for object in self.get_directory(stage).list_objects().await? {
            self.0.backend.delete(&object.path).await?;
        }
        Ok(())
    }

    fn get_directory(self, stage: StageKey) -> CheckpointDirectory<'a> {
        CheckpointDirectory { storage: self.0, path: layout::get_checkpoint_directory(stage) }
    }
}

/// The checkpoints of one stage or one prefix.
pub(crate) struct CheckpointDirectory<'a> {
    pub storage: &'a Storage,
    pub path: String,
}

impl CheckpointDirectory<'_> {
    pub async fn write_checkpoint(&self, checkpoint: Checkpoint) -> Result<(), Error> {
        let Checkpoint { step, best_step, history, state } = checkpoint;
        let manifest = Manifest { step, best_step, history, state_sha256: Digest::from_content(&state) };
        self.storage.backend.put(&self.get_state_path(step), state).await?;
        self.storage.write_document(&self.get_manifest_path(step), &manifest).await
    }

    pub async fn read_manifest(&self, step: u64) -> Result<Option<Manifest>, Error> {
        self.storage.read_document(&self.get_manifest_path(step)).await
    }

    /// Reads and verifies the state that `manifest` describes.
    pub async fn read_state(&self, manifest: Manifest) -> Result<Checkpoint, Error> {
        let Manifest { step, best_step, history, state_sha256 } = manifest;
        let state = self.storage.get_verified(&self.get_state_path(step), state_sha256).await?;
        Ok(Checkpoint { step, best_step, history, state })
    }

    /// Lists the objects in ascending order of steps.
    pub async fn list_objects(&self) -> Result<Vec<CheckpointObject>, Error> {
        let parse_path = |path: String| {
            let step = path.rsplit('/').next()?.split('.').next()?.parse().ok()?;
            Some(CheckpointObject { step, path })
        };
        let objects = self.storage.backend.list(&self.path).await?;
        Ok(objects.into_iter().filter_map(|object| parse_path(object.path)).collect())
    }

    fn get_manifest_path(&self, step: u64) -> String {
        format!("{}/{step:012}.json", self.path)
    }

    fn get_state_path(&self, step: u64) -> String {
        format!("{}/{step:012}.safetensors", self.path)
    }
}
