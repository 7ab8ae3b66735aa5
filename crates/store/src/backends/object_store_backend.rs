//! The backend for local directories and S3, built on `object_store`.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::sync::OnceCell;

use super::{FlattenedError, s3};
use crate::backend::{Backend, ObjectMeta};
use crate::error::{Error, InvalidConfigError};
use crate::health_check::probe_backend;
use crate::url::StoreUrl;

pub(crate) enum ObjectStoreBackend {
    Local {
        root: PathBuf,
        /// Opened at first use, since a read must not create the directory.
        file_system: OnceLock<LocalFileSystem>,
    },
    S3 {
        client: Arc<s3::Client>,
        /// Set once the server has passed [`probe_backend`]. Some servers accept `If-None-Match` and ignore it.
        verified: OnceCell<()>,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("cannot create the directory {}", .path.display())]
struct CreateRootError {
    path: PathBuf,
    source: std::io::Error,
}

impl ObjectStoreBackend {
    /// Creates a backend without any I/O.
    pub fn new(url: &StoreUrl) -> Result<Self, Error> {
        match url {
            StoreUrl::Local(root) => Ok(Self::Local { root: root.clone(), file_system: OnceLock::new() }),
            StoreUrl::S3 { bucket, prefix } => {
                let client = Arc::new(s3::create_client(bucket, parse_path(prefix)?)?);
                Ok(Self::S3 { client, verified: OnceCell::new() })
            }
        }
    }

    /// Returns `None` if the store's directory does not exist.
    fn open_for_reading(&self) -> Result<Option<&dyn ObjectStore>, Error> {
        match self {
            Self::Local { root, .. } if !root.exists() => Ok(None),
            _ => self.open_for_writing().map(Some),
        }
    }

    fn open_for_writing(&self) -> Result<&dyn ObjectStore, Error> {
        let (root, file_system) = match self {
            Self::S3 { client, .. } => return Ok(&**client),
            Self::Local { root, file_system } => (root, file_system),
        };
        if let Some(file_system) = file_system.get() {
            return Ok(file_system);
        }
        std::fs::create_dir_all(root)
            .map_err(|source| Error::rejected(CreateRootError { path: root.clone(), source }))?;
        let opened = LocalFileSystem::new_with_prefix(root).map_err(|error| self.classify_error(error))?;
        Ok(file_system.get_or_init(|| opened.with_fsync(true)))
    }

    fn classify_error(&self, error: object_store::Error) -> Error {
        if let Self::S3 { .. } = self {
            return s3::classify_error(&error);
        }
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        match causes.find_map(|cause| cause.downcast_ref::<std::io::Error>()).map(std::io::Error::kind) {
            Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                Error::storage_full(FlattenedError::from_message(&error))
            }
            _ => Error::rejected(FlattenedError::from_message(&error)),
        }
    }

    /// Like [`Backend::create`], without the probe of the server's conditional writes.
    async fn create_unverified(&self, path: &str, bytes: Bytes) -> Result<bool, Error> {
        let store = self.open_for_writing()?;
        match store.put_opts(&parse_path(path)?, bytes.clone().into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            // The object may come from an earlier try of this request whose response was lost.
            Err(object_store::Error::AlreadyExists { .. }) => Ok(self.get(path).await? == Some(bytes)),
            Err(error) => Err(self.classify_error(error)),
        }
    }
}

#[async_trait::async_trait]
impl Backend for ObjectStoreBackend {
    async fn get(&self, path: &str) -> Result<Option<Bytes>, Error> {
        let path = parse_path(path)?;
        let Some(store) = self.open_for_reading()? else { return Ok(None) };
        match async { store.get(&path).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error @ object_store::Error::NotFound { .. }) if !s3::is_missing_bucket(&error) => Ok(None),
            Err(error) => Err(self.classify_error(error)),
        }
    }

    async fn put(&self, path: &str, bytes: Bytes) -> Result<(), Error> {
        let result = match self {
            Self::S3 { client, .. } if bytes.len() > s3::PART_BYTES => {
                s3::upload_in_parts(client.clone(), parse_path(path)?, bytes).await
            }
            _ => self.open_for_writing()?.put(&parse_path(path)?, bytes.into()).await.map(drop),
        };
        result.map_err(|error| self.classify_error(error))
    }

    async fn create(&self, path: &str, bytes: Bytes) -> Result<bool, Error> {
        if let Self::S3 { verified, .. } = self {
            let create = |path: String, bytes| async move { self.create_unverified(&path, bytes).await };
            verified.get_or_try_init(|| probe_backend(self, create)).await?;
        }
        self.create_unverified(path, bytes).await
    }

    async fn abort_stale_uploads(&self, cutoff: SystemTime) -> Result<usize, Error> {
        let Self::S3 { client, .. } = self else { return Ok(0) };
        s3::abort_stale_uploads(client, cutoff).await.map_err(|error| self.classify_error(error))
    }

    async fn list(&self, directory: &str) -> Result<Vec<ObjectMeta>, Error> {
        let Some(store) = self.open_for_reading()? else { return Ok(Vec::new()) };
        let listing = store.list(Some(&parse_path(directory)?)).map_ok(|object| ObjectMeta {
            path: object.location.to_string(),
            size: object.size,
            last_modified: object.last_modified.into(),
        });
        let mut objects: Vec<ObjectMeta> = listing.try_collect().await.map_err(|error| self.classify_error(error))?;
        objects.sort_by(|left, right| left.path.cmp(&right.path));
        Ok(objects)
    }

    async fn get_metadata(&self, path: &str) -> Result<Option<ObjectMeta>, Error> {
        let Some(store) = self.open_for_reading()? else { return Ok(None) };
        match store.head(&parse_path(path)?).await {
            Ok(object) => {
                let last_modified = object.last_modified.into();
                Ok(Some(ObjectMeta { path: path.into(), size: object.size, last_modified }))
            }
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.classify_error(error)),
        }
    }

    async fn delete(&self, path: &str) -> Result<(), Error> {
        match self.open_for_writing()?.delete(&parse_path(path)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.classify_error(error)),
        }
    }
}

pub(super) fn parse_path(path: &str) -> Result<Path, Error> {
    Path::parse(path).map_err(|error| InvalidConfigError::Client(Arc::new(FlattenedError::from_message(&error))).into())
}
