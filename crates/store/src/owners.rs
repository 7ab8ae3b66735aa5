//! The owners of datasets. Blobs are shared by content, so a dataset belongs to everyone who has supplied it.

use bytes::Bytes;
use stemloop_core::Digest;

use crate::error::Error;
use crate::layout;
use crate::storage::Storage;

/// An owner of a dataset, by name.
#[derive(Clone, Copy, Debug)]
pub enum Owner<'a> {
    /// A principal that has uploaded it.
    Principal(&'a str),
    /// A team that has submitted a run on it.
    Team(&'a str),
}

/// The owners of one dataset.
pub struct OwnerSet {
    dataset: Digest,
    paths: Vec<String>,
}

impl OwnerSet {
    /// Whether `owner` is one of them.
    pub fn contains(&self, owner: Owner) -> bool {
        self.paths.contains(&get_owner_path(self.dataset, owner))
    }
}

/// One empty object for each dataset and owner.
#[derive(Clone, Copy)]
pub struct OwnerStore<'a>(pub(crate) &'a Storage);

impl OwnerStore<'_> {
    /// Adds `owner` to `dataset`. An existing entry is written again, which restarts its grace period.
    pub async fn add_owner(self, dataset: Digest, owner: Owner<'_>) -> Result<(), Error> {
        self.0.put_retained(&get_owner_path(dataset, owner), Bytes::new()).await
    }

    /// Returns the owners of `dataset`.
    pub async fn list_owners(self, dataset: Digest) -> Result<OwnerSet, Error> {
        let objects = self.0.backend.list(&format!("{}/{dataset}", layout::OWNERS)).await?;
        Ok(OwnerSet { dataset, paths: objects.into_iter().map(|object| object.path).collect() })
    }
}

fn get_owner_path(dataset: Digest, owner: Owner) -> String {
    let (kind, name) = match owner {
        Owner::Principal(name) => ("principal", name),
        Owner::Team(name) => ("team", name),
    };
    format!("{}/{dataset}/{kind}-{}", layout::OWNERS, Digest::from_content(name.as_bytes()))
}
