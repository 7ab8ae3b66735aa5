//! Changes the aliases of the registry, in a store or through a coordinator.

use stemloop_core::Digest;
use stemloop_core::lineage::Lineage;
use stemloop_core::registry_target::{Alias, RegistryTarget};
use stemloop_core::status::Registration;
use stemloop_store::registry::{AuditInfo, Promotion};
use stemloop_store::{Error as StoreError, ModelRef, NotFoundError, Store, get_local_user};

use crate::data_source::DataSource;
use crate::error::Error;

/// Returns the digest of the model set that `reference` names, and its lineage in `store`.
pub async fn load_lineage(reference: &str, store: &Store) -> Result<(Digest, Lineage), Error> {
    store.load_lineage(&ModelRef::parse(reference)?).await.map_err(|source| match source {
        // Every other error names its subject.
        StoreError::NotFound(NotFoundError::Lineage) => Error::LineageMissing { reference: reference.into(), source },
        _ => source.into(),
    })
}

impl DataSource {
    /// Registers the model set `reference` under `target`. It changes nothing unless the alias is at
    /// `expected_version`, which by default is its current version; 0 requires that it has none.
    pub async fn promote(
        &self,
        reference: &str,
        target: RegistryTarget,
        expected_version: Option<u32>,
    ) -> Result<Registration, Error> {
        let store = self.open_store().await?;
        let registered_model = store.registry().get_model_or_empty(target.get_model_name()).await?;
        let current_version = target.get_alias().and_then(|alias| registered_model.find_version(&alias.name));
        let expected_version =
            expected_version.or(current_version.map(|version| version.number)).filter(|&number| number > 0);
        let (model_set_sha256, lineage) = load_lineage(reference, &store).await?;
        let attempt = lineage.get_attempt_id();
        if let Self::Coordinator(client) = self {
            return Ok(client.promote(model_set_sha256, &attempt, &target, expected_version).await?);
        }
        let promotion = Promotion {
            model_set_sha256,
            attempt: Some(attempt),
            target,
            expected_version: Some(expected_version),
            expected_policy: None,
            is_by_run: false,
            audit: AuditInfo::now(&get_local_user()),
        };
        Ok(store.registry().promote(&promotion).await?)
    }

    /// Reverts the last promotion of `alias`. It changes nothing unless the alias is at `expected_version`, which by
    /// default is its current version.
    pub async fn roll_back(&self, alias: &Alias, expected_version: Option<u32>) -> Result<Registration, Error> {
        let current_version = self.open_store().await?.registry().get_version(&alias.model, &alias.name).await?;
        let expected_version = expected_version.unwrap_or(current_version.number);
        Ok(match self {
            Self::Coordinator(client) => client.roll_back(alias, expected_version).await?,
            Self::Store(store) => {
                store.registry().roll_back(alias, expected_version, &AuditInfo::now(&get_local_user())).await?
            }
        })
    }
}
