//! Deletes attempts, model sets and registered versions on request. `gc` later frees the weights and data.

use std::collections::BTreeSet;
use std::time::SystemTime;

use stemloop_core::Digest;
use stemloop_core::attempt::AttemptId;

use crate::deletion_lock::{DeletionLock, with_deletion_lock};
use crate::error::{Error, InUseError, NotFoundError};
use crate::gc::inventory::{Inventory, Summary};
use crate::layout::{self, JOBS, MODELS, NAMES};
use crate::loaded_model_set::LoadedModelSet;
use crate::model_ref::ModelRef;
use crate::registry::{AuditInfo, ModelRegistry};
use crate::storage::Storage;

/// Deletes what nothing else depends on. Each operation is safe beside concurrent writers.
#[derive(Clone, Copy)]
pub struct Deleter<'a>(pub(crate) &'a Storage);

impl Deleter<'_> {
    /// Deletes the records of `attempts`, and returns the deleted paths. Their model sets are kept. Nothing is deleted
    /// if one of them is active, or a registered version points at it.
    pub async fn delete_attempts(self, attempts: &[AttemptId]) -> Result<Vec<String>, Error> {
        let mut inventory = self.prefetch_roots().await?;
        with_deletion_lock(&*self.0.backend, async move |lock| {
            inventory.refresh_roots(self.0).await?;
            let now = SystemTime::now();
            let references = inventory.list_model_references(now);
            let mut paths = Vec::new();
            for attempt in attempts {
                let log = self.0.backend.get_metadata(&layout::get_log_path(attempt)).await?;
                if inventory.is_attempt_active(attempt, log.as_ref(), now) {
                    return Err(InUseError::ActiveAttempt(attempt.clone()).into());
                }
                if let Some(reference) = references.iter().find(|reference| reference.attempt.as_ref() == Some(attempt))
                {
                    let holder = reference.holder.clone();
                    return Err(InUseError::Referenced { name: format!("attempt {attempt}"), holder }.into());
                }
                paths.extend([
                    layout::get_report_path(attempt),
                    layout::get_log_path(attempt),
                    layout::get_progress_path(attempt),
                    layout::get_attempt_lineage_path(attempt),
                    layout::get_job_path(attempt),
                    layout::get_status_path(attempt),
                ]);
            }
            self.delete_existing(paths, lock).await
        })
        .await
    }

    /// Deletes what `name` refers to, and returns the deleted versions and paths. `MODEL@SELECTOR` deletes that
    /// version, and its model set unless something else needs it. Any other name deletes a model set.
    pub async fn delete_model(self, name: &str, audit: &AuditInfo) -> Result<Vec<String>, Error> {
        let reference = ModelRef::parse(name)?;
        if !reference.is_named() && !matches!(&reference, ModelRef::Object { store, .. } if *store == self.0.url) {
            return Err(self.describe_missing_model(name));
        }
        let mut inventory = self.prefetch_roots().await?;
        with_deletion_lock(&*self.0.backend, async move |lock| {
            inventory.refresh_roots(self.0).await?;
            let ModelRef::Registered { model, selector } = &reference else {
                let set = LoadedModelSet::load(self.0, &reference).await?.set.compute_digest();
                return self.delete_model_set(name, set, &inventory, lock).await;
            };
            let registry = ModelRegistry(self.0);
            let version = registry.get_version(model, selector).await?;
            let name = format!("{model}@{}", version.number);
            // The aliases are checked again atomically with the registry update.
            registry.get_model(model).await?.check_version_unused(version.number)?;
            for (child, parent) in list_parents(&inventory, version.model_set_sha256) {
                if parent == name {
                    return Err(InUseError::Parent { name, child }.into());
                }
            }
            registry.delete_version(model, version.number, audit).await?;
            inventory.refresh_roots(self.0).await?;
            let set_paths = match self.delete_model_set(&name, version.model_set_sha256, &inventory, lock).await {
                Err(Error::InUse(_) | Error::NotFound(_)) => Vec::new(),
                other => other?,
            };
            Ok([vec![name], set_paths].concat())
        })
        .await
    }

    /// Reads the roots before the lock is taken, so that writers wait only while the changed ones are read again.
    async fn prefetch_roots(self) -> Result<Inventory, Error> {
        let mut inventory = Inventory::default();
        inventory.refresh_roots(self.0).await?;
        Ok(inventory)
    }

    /// Deletes every copy of the model set with digest `set`, with its names and its lineage.
    async fn delete_model_set(
        self,
        name: &str,
        set: Digest,
        inventory: &Inventory,
        lock: &DeletionLock,
    ) -> Result<Vec<String>, Error> {
        let references = inventory.list_model_references(SystemTime::now());
        if let Some(reference) = references.into_iter().find(|reference| reference.model_set_sha256 == set) {
            return Err(InUseError::Referenced { name: name.into(), holder: reference.holder }.into());
        }
        let mut checked_parents = BTreeSet::new();
        for (child, parent) in list_parents(inventory, set) {
            if checked_parents.insert(parent) && self.find_parent_digest(parent).await? == Some(set) {
                return Err(InUseError::Parent { name: name.into(), child }.into());
            }
        }
        let mut paths = Vec::new();
        for (object, contents) in inventory.list_documents(NAMES).chain(inventory.list_documents(MODELS)) {
            let refers_to_set = match &contents.summary {
                Summary::Name(entry) => layout::is_path_of_set(&entry.model_set_path, set),
                Summary::ModelSet(digest) => *digest == set,
                _ => false,
            };
            if refers_to_set {
                paths.push(object.path.clone());
            }
        }
        if paths.is_empty() {
            return Err(self.describe_missing_model(name));
        }
        paths.push(layout::get_lineage_path(set));
        self.delete_existing(paths, lock).await
    }

    /// Resolves a recorded `pretrain.from` within this store.
    async fn find_parent_digest(self, parent: &str) -> Result<Option<Digest>, Error> {
        let reference = match ModelRef::parse(parent) {
            Ok(ModelRef::Object { path, .. }) => ModelRef::Object { store: self.0.url.clone(), path },
            Ok(name @ ModelRef::Name(_)) => name,
            _ => return Ok(None),
        };
        match LoadedModelSet::load(self.0, &reference).await {
            Err(Error::NotFound(_) | Error::Corrupt { .. }) => Ok(None),
            other => Ok(Some(other?.set.compute_digest())),
        }
    }

    /// Deletes those of `paths` that exist, in order, and returns them.
    async fn delete_existing(self, paths: Vec<String>, lock: &DeletionLock) -> Result<Vec<String>, Error> {
        let mut deleted_paths = Vec::new();
        for path in paths {
            if !self.0.contains(&path).await? {
                continue;
            }
            if !lock.is_held() {
                return Err(Error::unreachable(format!("the deletion lock expired before {path} was deleted")));
            }
            self.0.backend.delete(&path).await?;
            deleted_paths.push(path);
        }
        Ok(deleted_paths)
    }

    fn describe_missing_model(self, name: &str) -> Error {
        NotFoundError::LocalModel { reference: name.into(), store_url: self.0.url.to_string() }.into()
    }
}

/// Lists each retained model set and unfinished attempt with its `pretrain.from`, except the set `excluded_set`.
fn list_parents(inventory: &Inventory, excluded_set: Digest) -> Vec<(String, &str)> {
    let mut lineage_paths = Vec::new();
    for (object, contents) in inventory.list_documents(MODELS) {
        if let Summary::ModelSet(digest) = contents.summary
            && digest != excluded_set
        {
            lineage_paths.push((layout::get_file_stem(&object.path).to_owned(), layout::get_lineage_path(digest)));
        }
    }
    for reference in inventory.list_model_references(SystemTime::now()) {
        if let Some(attempt) = reference.attempt.filter(|_| reference.model_set_sha256 != excluded_set) {
            lineage_paths.push((reference.holder, layout::get_attempt_lineage_path(&attempt)));
        }
    }
    let mut parents = Vec::new();
    for (child, path) in lineage_paths {
        if let Some(contents) = inventory.find_contents(&path)
            && let Summary::Lineage { parent: Some(parent) } = &contents.summary
        {
            parents.push((child, parent.as_str()));
        }
    }
    for (object, contents) in inventory.list_documents(JOBS) {
        let attempt = layout::parse_attempt_path(&object.path);
        if let Summary::Job { parents: job_parents } = &contents.summary
            && inventory.find_state(&attempt).is_none()
        {
            let child = format!("the unfinished attempt {attempt}");
            parents.extend(job_parents.iter().map(|parent| (child.clone(), parent.as_str())));
        }
    }
    parents
}
