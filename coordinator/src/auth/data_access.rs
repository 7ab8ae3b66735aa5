//! Who may read and train on a dataset. Without teams, every viewer may.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use futures::{StreamExt, TryStreamExt, stream};
use stemloop_core::Digest;
use stemloop_core::access::Role;
use stemloop_core::gate::Gate;
use stemloop_core::job::Job;
use stemloop_core::pipeline::Bucket;
use stemloop_core::results::StageResult;
use stemloop_core::stage::StageKey;
use stemloop_store::{BuiltinModel, LoadedModelSet, Owner, OwnerSet, Store, layout};
use strum::VariantArray;
use tonic::Status;

use super::authenticator::Authenticator;
use super::principal::Principal;
use crate::error::Error;

const MAX_CONCURRENT_REQUESTS: usize = 32;

/// They are part of every binary, and are copied to the store for runs that start from the built-in model.
static BUILTIN_DATASETS: LazyLock<BTreeSet<Digest>> = LazyLock::new(|| {
    let sets = BuiltinModel::VARIANTS.iter().flat_map(|&model| LoadedModelSet::load_builtin(model));
    let entries = sets.flat_map(|loaded| loaded.set.entries);
    entries.flat_map(|entry| entry.model.trained_on).collect()
});

/// Checks and records the owners of datasets.
#[derive(Clone)]
pub(crate) struct DataAccess {
    pub store: Store,
    pub authenticator: Authenticator,
}

impl DataAccess {
    /// Fails unless `principal` has uploaded `dataset`, or may read the data of a team that has submitted it.
    pub async fn check_dataset_read(&self, principal: &Principal, dataset: Digest) -> Result<(), Status> {
        if self.is_unrestricted(principal) {
            return Ok(());
        }
        self.check_read_with_owners(principal, dataset, &self.list_owners(dataset).await?)
    }

    fn check_read_with_owners(&self, principal: &Principal, dataset: Digest, owners: &OwnerSet) -> Result<(), Status> {
        if self.is_unrestricted(principal) || can_read_dataset(principal, owners) || BUILTIN_DATASETS.contains(&dataset)
        {
            return Ok(());
        }
        Err(Status::permission_denied(format!(
            "{} may not read dataset {}; that needs the permission to read the data of the team that submitted it",
            principal.get_audit_name(),
            dataset.to_short_hex()
        )))
    }

    /// Sample predictions contain records of their stage's dataset.
    pub async fn check_sample_read(&self, principal: &Principal, stage: StageKey) -> Result<(), Status> {
        if self.is_unrestricted(principal) {
            return Ok(());
        }
        let result = self.store.read_document::<StageResult>(&layout::get_stage_path(stage)).await;
        let result = result.map_err(Error::from)?.ok_or_else(|| Status::not_found("the stage has no result"))?;
        self.check_dataset_read(principal, result.dataset.blob).await
    }

    /// Records that `principal` has supplied the content of `dataset`.
    pub async fn record_upload(&self, principal: &Principal, dataset: Digest) -> Result<(), Status> {
        match &principal.name {
            Some(name) if self.has_teams() => self.add_owner(dataset, Owner::Principal(name)).await,
            _ => Ok(()),
        }
    }

    /// Makes the team of `job`, which this coordinator has prepared, an owner of its datasets.
    pub async fn claim_prepared_datasets(&self, job: &Job) -> Result<(), Status> {
        let Some(team) = &job.provenance.team else { return Ok(()) };
        visit_datasets(job, |dataset| self.add_owner(dataset, Owner::Team(team))).await
    }

    /// Makes the team of `job` an owner of the datasets that `principal` has uploaded. A job names its datasets by
    /// digest, so this fails if it names one that neither the team owns nor `principal` may read.
    pub async fn claim_uploaded_datasets(&self, principal: &Principal, job: &Job) -> Result<(), Status> {
        let Some(team) = &job.provenance.team else { return Ok(()) };
        visit_datasets(job, |dataset| async move {
            let owners = self.list_owners(dataset).await?;
            // An existing entry is written again, so that a concurrent `gc` does not delete it.
            if owners.contains(Owner::Team(team)) || is_uploader(principal, &owners) {
                self.add_owner(dataset, Owner::Team(team)).await
            } else {
                self.check_read_with_owners(principal, dataset, &owners)
            }
        })
        .await
    }

    fn has_teams(&self) -> bool {
        !self.authenticator.get_config().teams.is_empty()
    }

    fn is_unrestricted(&self, principal: &Principal) -> bool {
        principal.role.includes(Role::Worker) || !self.has_teams()
    }

    async fn list_owners(&self, dataset: Digest) -> Result<OwnerSet, Error> {
        Ok(self.store.owners().list_owners(dataset).await?)
    }

    async fn add_owner(&self, dataset: Digest, owner: Owner<'_>) -> Result<(), Status> {
        Ok(self.store.owners().add_owner(dataset, owner).await.map_err(Error::from)?)
    }
}

fn is_uploader(principal: &Principal, owners: &OwnerSet) -> bool {
    principal.name.as_ref().is_some_and(|name| owners.contains(Owner::Principal(name)))
}

fn can_read_dataset(principal: &Principal, owners: &OwnerSet) -> bool {
    is_uploader(principal, owners) || principal.data_teams.iter().any(|team| owners.contains(Owner::Team(team)))
}

/// Calls `visit` once for each dataset on which `job` trains or evaluates.
async fn visit_datasets<F>(job: &Job, visit: impl Fn(Digest) -> F) -> Result<(), Status>
where
    F: Future<Output = Result<(), Status>>,
{
    let mut datasets: BTreeSet<Digest> = job.options.gates.iter().filter_map(Gate::get_dataset_digest).collect();
    datasets.extend(job.iter_buckets().flat_map(Bucket::iter_datasets).map(|dataset| dataset.blob));
    stream::iter(datasets).map(visit).buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await
}
