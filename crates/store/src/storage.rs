//! The object and document operations that all parts of a store share.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use stemloop_core::Digest;
use stemloop_core::calendar::{Date, format_month};

use crate::backend::Backend;
use crate::backends::ObjectStoreBackend;
use crate::deletion_lock;
use crate::documents::{Document, decode_document, encode_document};
use crate::error::{Corruption, Error};
use crate::layout;
use crate::url::StoreUrl;

/// A backend, with the address and the identity under which it is used.
#[derive(Clone)]
pub(crate) struct Storage {
    pub backend: Arc<dyn Backend>,
    pub url: StoreUrl,
    /// The name of the token through which a coordinator serves this store.
    pub principal: Option<String>,
    /// False if another process performs the writes, or none does.
    pub is_direct: bool,
}

impl Storage {
    /// Opens the store at `url` for direct access, without any I/O.
    pub fn open(url: StoreUrl) -> Result<Self, Error> {
        let backend = Arc::new(ObjectStoreBackend::new(&url)?);
        Ok(Self { backend, url, principal: None, is_direct: true })
    }

    pub async fn contains(&self, path: &str) -> Result<bool, Error> {
        Ok(self.backend.get_metadata(path).await?.is_some())
    }

    pub async fn read_document<T: Document>(&self, path: &str) -> Result<Option<T>, Error> {
        self.backend.get(path).await?.map(|bytes| decode_document(path, &bytes)).transpose()
    }

    /// Reads a document that another object refers to, so that its absence is corruption.
    pub async fn read_required_document<T: Document>(&self, path: &str) -> Result<T, Error> {
        self.read_document(path).await?.ok_or_else(|| Error::corrupt(path, Corruption::Missing))
    }

    pub async fn write_document<T: Document>(&self, path: &str, document: &T) -> Result<(), Error> {
        self.backend.put(path, encode_document(document)).await
    }

    /// Reads an object that must exist and have `digest`.
    pub async fn get_verified(&self, path: &str, digest: Digest) -> Result<Bytes, Error> {
        match self.backend.get(path).await? {
            Some(bytes) if Digest::from_content(&bytes) == digest => Ok(bytes),
            Some(_) => Err(Error::corrupt(path, Corruption::ChecksumMismatch)),
            None => Err(Error::corrupt(path, Corruption::Missing)),
        }
    }

    /// See [`crate::Store::put_retained`].
    pub async fn put_retained(&self, path: &str, bytes: Bytes) -> Result<(), Error> {
        if self.is_direct {
            deletion_lock::put_and_wait_for_deletions(&*self.backend, path, bytes).await
        } else {
            self.backend.put(path, bytes).await
        }
    }

    /// Lists the paths under `directory` that [`layout::get_dated_path`] names for a range of dates, sorted.
    pub async fn list_dated_paths(
        &self,
        directory: &str,
        first_date: Date,
        last_date: Date,
    ) -> Result<Vec<String>, Error> {
        /// For more months, one listing of the whole directory replaces a listing of each.
        const MAX_LISTED_MONTH_COUNT: usize = 12;
        let dates =
            first_date.iter_days().take_while(|date| *date <= last_date).take(31 * (MAX_LISTED_MONTH_COUNT + 1));
        let mut prefixes: BTreeSet<String> = dates.map(|date| format!("{directory}/{}", format_month(date))).collect();
        if prefixes.len() > MAX_LISTED_MONTH_COUNT {
            prefixes = BTreeSet::from([directory.to_owned()]);
        }
        let mut paths = Vec::new();
        for prefix in prefixes {
            paths.extend(self.backend.list(&prefix).await?.into_iter().map(|object| object.path));
        }
        paths
            .retain(|path| layout::parse_dated_path(path).is_some_and(|date| (first_date..=last_date).contains(&date)));
        Ok(paths)
    }

    /// Lists the numbers of the entries that [`crate::layout::get_sequence_path`] names, in ascending order.
    pub async fn list_sequence_numbers(&self, directory: &str) -> Result<Vec<u64>, Error> {
        let parse_number = |path: &str| path.rsplit('/').next()?.strip_suffix(".json")?.parse().ok();
        Ok(self.backend.list(directory).await?.iter().filter_map(|object| parse_number(&object.path)).collect())
    }
}
