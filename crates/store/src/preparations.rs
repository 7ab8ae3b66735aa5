//! The cache of data preparation results.

use serde::{Deserialize, Serialize};
use stemloop_core::Digest;
use stemloop_core::pipeline::Bucket;
use stemloop_rna::prepare::PrepareReport;

use crate::datasets::DatasetStore;
use crate::documents::{Document, Migration, NETWORK_MIGRATIONS, encode_document, select_version};
use crate::error::{Error, ignore_corrupt};
use crate::layout;
use crate::storage::Storage;

/// The result of filtering and splitting an experiment's records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PreparedData {
    /// The datasets of each length bucket.
    pub buckets: Vec<Bucket>,
    /// The counts of kept and dropped records.
    pub report: PrepareReport,
}

impl PreparedData {
    /// Lists the digests of its dataset blobs.
    pub(crate) fn list_datasets(&self) -> Vec<Digest> {
        self.buckets.iter().flat_map(Bucket::iter_datasets).map(|dataset| dataset.blob).collect()
    }
}

impl Document for PreparedData {
    const FORMAT: &'static str = "stemloop.prepared";
    const MIGRATIONS: &'static [Migration] = NETWORK_MIGRATIONS;

    fn get_min_version(&self) -> u32 {
        let base_models = self.buckets.iter().filter_map(|bucket| bucket.initialization.get_base_model());
        select_version(base_models.map(|model| &model.architecture.network))
    }
}

/// [`PreparedData`], by the digest of its records and settings. Each client of a coordinator has its own entries.
#[derive(Clone, Copy)]
pub struct PreparationCache<'a>(pub(crate) &'a Storage);

impl PreparationCache<'_> {
    /// Stores the entry for `inputs`. `gc` then keeps its datasets for [`crate::gc::GC_GRACE_PERIOD`].
    pub async fn save_prepared_data(self, inputs: Digest, prepared: &PreparedData) -> Result<(), Error> {
        self.0.put_retained(&self.get_path(inputs), encode_document(prepared)).await
    }

    /// Reads and renews the entry for `inputs`. Returns `None` if it or one of its datasets is missing or corrupt.
    pub async fn load_prepared_data(self, inputs: Digest) -> Result<Option<PreparedData>, Error> {
        let Some(prepared) = ignore_corrupt(self.0.read_document(&self.get_path(inputs)).await)? else {
            return Ok(None);
        };
        // The renewal comes first, so that `gc` cannot delete a dataset after its verification.
        self.save_prepared_data(inputs, &prepared).await?;
        for dataset in prepared.list_datasets() {
            match DatasetStore(self.0).verify_dataset(dataset).await {
                Ok(true) => {}
                // A coordinator refuses a dataset without an owner. Uploading it again makes this principal one.
                Ok(false) | Err(Error::Rejected(_)) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        Ok(Some(prepared))
    }

    fn get_path(self, inputs: Digest) -> String {
        // A client can write any content into its own entries, so a coordinator that prepares data for it ignores them.
        layout::get_prepared_path(inputs, self.0.principal.as_deref().filter(|_| !self.0.is_direct))
    }
}
