//! The facade from which the parts of a store are reached.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use stemloop_core::Digest;
use stemloop_core::lineage::Lineage;

use crate::audit_log::AuditStore;
use crate::backend::Backend;
use crate::backends::DryRunBackend;
use crate::blobs::BlobStore;
use crate::checkpoints::CheckpointStore;
use crate::datasets::DatasetStore;
use crate::deletion::Deleter;
use crate::documents::Document;
use crate::error::Error;
use crate::gc::GarbageCollector;
use crate::health_check::probe_backend;
use crate::journal::{ActiveRuns, Journal, JournalPosition};
use crate::lease::LeaseStore;
use crate::lineages::LineageStore;
use crate::loaded_model_set::LoadedModelSet;
use crate::model_ref::ModelRef;
use crate::model_sets::ModelSetStore;
use crate::names::NameStore;
use crate::notifications::NotificationStore;
use crate::owners::OwnerStore;
use crate::predictions::PredictionStore;
use crate::prefixes::PrefixStore;
use crate::preparations::PreparationCache;
use crate::registry::ModelRegistry;
use crate::runs::RunStore;
use crate::stages::StageStore;
use crate::storage::Storage;
use crate::url::StoreUrl;
use crate::usage::UsageStore;

/// A handle to a store. Clones share one backend.
#[derive(Clone)]
pub struct Store(Storage);

impl Store {
    /// Opens a store without any I/O. The first write creates a local store's directory.
    pub fn open(url: StoreUrl) -> Result<Self, Error> {
        Storage::open(url).map(Self)
    }

    /// Creates a view of the store at `url` through `backend`, such as a coordinator's client. Whoever performs the
    /// backend's writes synchronizes them with garbage collection.
    pub fn with_backend(backend: Arc<dyn Backend>, url: StoreUrl) -> Self {
        Self(Storage { backend, url, principal: None, is_direct: false })
    }

    /// Sets the token name that selects cached preparations and the results of shared experiment names.
    pub fn with_principal(self, principal: Option<String>) -> Self {
        Self(Storage { principal, ..self.0 })
    }

    /// Returns a view that reads this store, and keeps its writes in memory.
    pub fn to_dry_run(&self) -> Self {
        let backend = Arc::new(DryRunBackend::new(self.0.backend.clone()));
        Self(Storage { backend, is_direct: false, ..self.0.clone() })
    }

    /// Returns the token name that [`Self::with_principal`] has set.
    pub fn get_principal(&self) -> Option<&str> {
        self.0.principal.as_deref()
    }

    /// The store's address.
    pub fn url(&self) -> &StoreUrl {
        &self.0.url
    }

    /// Raw access to the objects.
    pub fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    /// The content-addressed objects.
    pub fn blobs(&self) -> BlobStore<'_> {
        BlobStore(&self.0)
    }

    /// The records of stages.
    pub fn datasets(&self) -> DatasetStore<'_> {
        DatasetStore(&self.0)
    }

    /// The cached results of data preparation.
    pub fn preparations(&self) -> PreparationCache<'_> {
        PreparationCache(&self.0)
    }

    /// The checkpoints of unfinished stages.
    pub fn checkpoints(&self) -> CheckpointStore<'_> {
        CheckpointStore(&self.0)
    }

    /// The checkpoints that stages with the same first steps share.
    pub fn prefixes(&self) -> PrefixStore<'_> {
        PrefixStore(&self.0)
    }

    /// The results of finished stages.
    pub fn stages(&self) -> StageStore<'_> {
        StageStore(&self.0)
    }

    /// The inputs and outputs of the distributed predictions of `submitter`.
    pub fn predictions<'a>(&'a self, submitter: &'a str) -> PredictionStore<'a> {
        PredictionStore { storage: &self.0, submitter }
    }

    /// The records of attempts.
    pub fn runs(&self) -> RunStore<'_> {
        RunStore(&self.0)
    }

    /// The model sets.
    pub fn model_sets(&self) -> ModelSetStore<'_> {
        ModelSetStore(&self.0)
    }

    /// The lineages of model sets.
    pub fn lineages(&self) -> LineageStore<'_> {
        LineageStore(&self.0)
    }

    /// The experiment names.
    pub fn names(&self) -> NameStore<'_> {
        NameStore(&self.0)
    }

    /// The model registry.
    pub fn registry(&self) -> ModelRegistry<'_> {
        ModelRegistry(&self.0)
    }

    /// The audit log.
    pub fn audit_log(&self) -> AuditStore<'_> {
        AuditStore(&self.0)
    }

    /// The metered device time.
    pub fn usage(&self) -> UsageStore<'_> {
        UsageStore(&self.0)
    }

    /// The owners of datasets.
    pub fn owners(&self) -> OwnerStore<'_> {
        OwnerStore(&self.0)
    }

    /// The pending webhook calls.
    pub fn notifications(&self) -> NotificationStore<'_> {
        NotificationStore(&self.0)
    }

    /// The active coordinator's lease.
    pub fn lease(&self) -> LeaseStore<'_> {
        LeaseStore(&self.0)
    }

    /// Explicit deletion of attempts and models.
    pub fn deleter(&self) -> Deleter<'_> {
        Deleter(&self.0)
    }

    /// Fences any other coordinator, and returns the journal with its active runs. `coordinator_id` must be unique to
    /// this process.
    pub async fn open_journal(&self, coordinator_id: String) -> Result<(Journal, ActiveRuns), Error> {
        Journal::open(&self.0, &coordinator_id).await
    }

    /// Returns the position of the journal's next entry.
    pub async fn get_journal_position(&self) -> Result<JournalPosition, Error> {
        JournalPosition::read(&self.0).await
    }

    /// Like [`Self::open_journal`], but fails with [`Error::Fenced`] if an entry has been appended since `position`.
    pub async fn open_journal_at(
        &self,
        coordinator_id: &str,
        position: JournalPosition,
    ) -> Result<(Journal, ActiveRuns), Error> {
        Journal::open_at(&self.0, coordinator_id, position).await
    }

    /// Finds the garbage at time `now`, and deletes nothing. Finished attempts are kept for `retention`.
    pub async fn scan_garbage(&self, now: SystemTime, retention: Duration) -> Result<GarbageCollector, Error> {
        GarbageCollector::scan(&self.0, now, retention).await
    }

    /// Loads a model set, and verifies it against the digest in its version or its name. Names and versions are
    /// resolved in this store.
    pub async fn load_model(&self, reference: &ModelRef) -> Result<LoadedModelSet, Error> {
        LoadedModelSet::load(&self.0, reference).await
    }

    /// Returns the digest of the model set that `reference` names, with its lineage in this store. That includes an
    /// export file of one of this store's model sets.
    pub async fn load_lineage(&self, reference: &ModelRef) -> Result<(Digest, Lineage), Error> {
        let loaded = self.load_model(reference).await?;
        let digest = loaded.set.compute_digest();
        Ok((digest, self.lineages().get_lineage(digest, loaded.get_attempt()).await?))
    }

    /// If `loaded` is one of this store's model sets, returns a name that resolves to it for as long as it exists:
    /// the first attempt that produced it, or else its content-addressed name.
    pub async fn find_permanent_name(&self, loaded: &LoadedModelSet) -> Result<Option<String>, Error> {
        loaded.find_permanent_name(&self.0).await
    }

    /// Checks conditional writes, reads, listing and deletion. It leaves no object behind.
    pub async fn check_health(&self) -> Result<(), Error> {
        let backend = self.backend();
        probe_backend(backend, |path, bytes| async move { backend.create(&path, bytes).await }).await
    }

    /// Writes an object that a concurrent `gc` must not miss. On return the object exists, every deletion that was
    /// decided without it has finished, and later ones take it into account.
    pub async fn put_retained(&self, path: &str, bytes: Bytes) -> Result<(), Error> {
        self.0.put_retained(path, bytes).await
    }

    /// Reads and verifies the document at `path`; `None` if it does not exist.
    pub async fn read_document<T: Document>(&self, path: &str) -> Result<Option<T>, Error> {
        self.0.read_document(path).await
    }

    /// Writes `document` to `path`, with none of the checks that the parts apply.
    pub async fn write_document<T: Document>(&self, path: &str, document: &T) -> Result<(), Error> {
        self.0.write_document(path, document).await
    }
}
