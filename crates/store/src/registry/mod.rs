//! The model registry: numbered versions of model sets, and aliases that point at them.
//!
//! Each model is a sequence of create-only objects, of which the latest is authoritative. Of two concurrent changes,
//! one writes the next number, and the other is applied again to the result.

mod model;
mod registration;

use std::collections::BTreeSet;

use bytes::Bytes;
use stemloop_core::alias_policy::AliasPolicy;
use stemloop_core::error::format_error_chain;
use stemloop_core::registry_target::{Alias, RegistryTarget};
use stemloop_core::status::Registration;
use stemloop_core::suggestion::suggest_closest;

use crate::contention::{UpdateError, retry_on_contention};
use crate::documents::encode_document;
use crate::error::{Corruption, Error, NotFoundError};
use crate::layout;
use crate::lineages::LineageStore;
use crate::model_sets::ModelSetStore;
use crate::pin::{Pin, with_pin};
use crate::storage::Storage;
use model::check_name_case;
pub use model::{AliasChange, AliasChangeKind, AuditInfo, ModelVersion, PolicyEntry, Promotion, RegisteredModel};

/// The registered models of a store. Reads work through any backend; changes need conditional writes.
#[derive(Clone, Copy)]
pub struct ModelRegistry<'a>(pub(crate) &'a Storage);

impl ModelRegistry<'_> {
    /// Lists the names of the models in ascending order.
    pub async fn list_model_names(self) -> Result<Vec<String>, Error> {
        let objects = self.0.backend.list(layout::REGISTRY).await?;
        let names: BTreeSet<&str> = objects.iter().filter_map(|object| object.path.split('/').nth(1)).collect();
        Ok(names.into_iter().map(str::to_owned).collect())
    }

    /// Reads every model, in ascending order of names.
    pub async fn list_models(self) -> Result<Vec<RegisteredModel>, Error> {
        let mut models = Vec::new();
        for name in self.list_model_names().await? {
            models.push(self.get_model_or_empty(&name).await?);
        }
        Ok(models)
    }

    /// Reads model `name`. An unused name gives a model without versions.
    pub async fn get_model_or_empty(self, name: &str) -> Result<RegisteredModel, Error> {
        let (_, model) = self.read_latest_entry(name).await?;
        Ok(model)
    }

    /// Reads model `name`. It fails if the model has no versions.
    pub async fn get_model(self, name: &str) -> Result<RegisteredModel, Error> {
        let model = self.get_model_or_empty(name).await?;
        if model.versions.is_empty() {
            let names = self.list_model_names().await?;
            let hint = if names.is_empty() { "it is empty".into() } else { suggest_closest(name, &names) };
            let store_url = self.0.url.to_string();
            return Err(NotFoundError::RegisteredModel { name: name.into(), store_url, hint }.into());
        }
        Ok(model)
    }

    /// Reads a version of model `name`. `selector` is its number, an alias, or `latest`.
    pub async fn get_version(self, name: &str, selector: &str) -> Result<ModelVersion, Error> {
        let model = self.get_model(name).await?;
        model.find_version(selector).cloned().ok_or_else(|| {
            let aliases: String = model.get_aliases().keys().map(|alias| format!(", {alias}")).collect();
            let deletions: String =
                model.deleted_versions.keys().map(|number| format!("; {number} was deleted")).collect();
            let choices = format!("1 to {}{aliases}{deletions}", model.get_last_version_number());
            NotFoundError::Version { model: name.into(), selector: selector.into(), choices }.into()
        })
    }

    /// Registers a model set, and points the target's alias at it. It is idempotent.
    pub async fn promote(self, promotion: &Promotion) -> Result<Registration, Error> {
        let digest = promotion.model_set_sha256;
        let register = async {
            let lineage = LineageStore(self.0).get_lineage(digest, promotion.attempt.as_ref()).await?;
            let set = ModelSetStore(self.0).read_verified_model_set(&lineage.model_set_path, digest).await?;
            let blobs: Vec<_> = set.entries.iter().flat_map(|entry| entry.model.iter_inference_blobs()).collect();
            for path in blobs.into_iter().chain(set.classifier).map(layout::get_blob_path) {
                if !self.0.contains(&path).await? {
                    return Err(Error::corrupt(&path, Corruption::Missing));
                }
            }
            self.update_model(promotion.target.get_model_name(), |model| model.promote(promotion, &lineage)).await
        };
        with_pin(self.0, &Pin { model_set_sha256: digest, attempt: promotion.attempt.clone() }, register).await
    }

    /// Undoes the latest promotion to `alias`. It fails unless the alias is at `expected_version`, so that two users
    /// who react to the same incident roll back once.
    pub async fn roll_back(
        self,
        alias: &Alias,
        expected_version: u32,
        audit: &AuditInfo,
    ) -> Result<Registration, Error> {
        self.update_model(&alias.model, |model| model.roll_back(alias, expected_version, audit)).await
    }

    /// Sets the policy of `alias`; `None` restores the default.
    pub async fn set_policy(self, alias: &Alias, policy: Option<&AliasPolicy>, audit: &AuditInfo) -> Result<(), Error> {
        let apply_policy = |model: &mut RegisteredModel| {
            model.check_alias_case(alias)?;
            match policy.cloned() {
                Some(policy) => model.policies.insert(alias.name.clone(), PolicyEntry { policy, audit: audit.clone() }),
                None => model.policies.remove(&alias.name),
            };
            Ok(())
        };
        self.update_model(&alias.model, apply_policy).await
    }

    /// Rejects, before any training, a target that no run of `submitter` could take. `None` checks only the names.
    pub async fn check_target(self, target: &RegistryTarget, submitter: Option<&str>) -> Result<(), Error> {
        self.check_model_case(target.get_model_name()).await?;
        let Some(alias) = target.get_alias() else { return Ok(()) };
        let model = self.get_model_or_empty(&alias.model).await?;
        model.check_alias_case(alias)?;
        if let Some(submitter) = submitter {
            model.check_promoter(alias, submitter)?;
        }
        Ok(())
    }

    /// Removes version `number` of model `name` from the registry, unless an alias needs it.
    pub(crate) async fn delete_version(self, name: &str, number: u32, audit: &AuditInfo) -> Result<(), Error> {
        let remove_version = |model: &mut RegisteredModel| {
            model.check_version_unused(number)?;
            model.versions.retain(|version| version.number != number);
            model.deleted_versions.entry(number).or_insert_with(|| audit.clone());
            Ok(())
        };
        self.update_model(name, remove_version).await
    }

    async fn check_model_case(self, name: &str) -> Result<(), Error> {
        let names = self.list_model_names().await?;
        Ok(check_name_case("model", name, &names.iter().map(String::as_str).collect::<Vec<_>>())?)
    }

    /// Applies `update` to the latest entry of model `name` atomically. It may call `update` several times.
    async fn update_model<T>(
        self,
        name: &str,
        update: impl Fn(&mut RegisteredModel) -> Result<T, Error>,
    ) -> Result<T, Error> {
        retry_on_contention(|| self.try_update_model(name, &update)).await
    }

    async fn try_update_model<T>(
        self,
        name: &str,
        update: &impl Fn(&mut RegisteredModel) -> Result<T, Error>,
    ) -> Result<T, UpdateError> {
        let (number, old_model) = self.read_latest_entry(name).await?;
        // A case-insensitive file system finds the entries of a model under any spelling.
        if number == 0 || old_model.name != name {
            self.check_model_case(name).await?;
        }
        let mut new_model = old_model.clone();
        let output = update(&mut new_model)?;
        if new_model == old_model {
            return Ok(output);
        }
        if number == 0 {
            self.reserve_name(name).await?;
        }
        let path = layout::get_sequence_path(&layout::get_registry_directory(name), number + 1);
        let is_created = self.0.backend.create(&path, encode_document(&new_model)).await?;
        if number == 0 {
            self.release_name(name).await;
        }
        if is_created { Ok(output) } else { Err(UpdateError::Contention) }
    }

    /// Excludes concurrent first registrations under another spelling of `name`, which write to other paths.
    /// Registrations with the same spelling share the reservation. If they all fail, `gc` deletes it.
    async fn reserve_name(self, name: &str) -> Result<(), UpdateError> {
        let path = layout::get_reservation_path(name);
        if !self.0.backend.create(&path, Bytes::from(name.to_owned())).await? {
            if let Some(reserved_name) = self.0.backend.get(&path).await? {
                check_name_case("model", name, &[&String::from_utf8_lossy(&reserved_name)]).map_err(Error::from)?;
            }
            return Err(UpdateError::Contention);
        }
        // Another spelling may have been registered, and its reservation released, since the caller's check.
        let result = self.check_model_case(name).await;
        if let Err(Error::InvalidConfig(_)) = result {
            self.release_name(name).await;
        }
        Ok(result?)
    }

    /// Call it only once some spelling of `name` has an entry, which excludes the others from then on.
    async fn release_name(self, name: &str) {
        let path = layout::get_reservation_path(name);
        if let Err(error) = self.0.backend.delete(&path).await {
            tracing::warn!("{path} is left for `stemloop gc`: {}", format_error_chain(&error));
        }
    }

    /// Returns the latest entry with its number, which is 0 for an unused name. A corrupt entry is an error, since
    /// falling back to the previous one could silently change an alias.
    async fn read_latest_entry(self, name: &str) -> Result<(u64, RegisteredModel), Error> {
        let directory = layout::get_registry_directory(name);
        let Some(&number) = self.0.list_sequence_numbers(&directory).await?.last() else {
            return Ok((0, RegisteredModel { name: name.to_owned(), ..RegisteredModel::default() }));
        };
        Ok((number, self.0.read_required_document(&layout::get_sequence_path(&directory, number)).await?))
    }
}
