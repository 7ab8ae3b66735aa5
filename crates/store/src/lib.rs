//! All durable state, in a local directory or an S3 bucket.
//!
//! [`Store`] is a facade over parts that have one job each:
//!
//! | Part | Holds |
//! | --- | --- |
//! | [`BlobStore`], [`DatasetStore`] | Content-addressed weights and records |
//! | [`PreparationCache`] | The datasets that given records and settings produce |
//! | [`CheckpointStore`], [`StageStore`] | The state of unfinished stages, and the results of finished ones |
//! | [`PredictionStore`] | The inputs and outputs of distributed predictions |
//! | [`PrefixStore`] | The checkpoints that stages with the same first steps share |
//! | [`RunStore`] | The job, status, log and report of each attempt |
//! | [`ModelSetStore`], [`LineageStore`], [`NameStore`] | Model sets, their origins and their names |
//! | [`registry::ModelRegistry`] | Versions and aliases |
//! | [`journal::Journal`], [`LeaseStore`], [`NotificationStore`] | The coordinator's active runs, its liveness and its pending webhook calls |
//! | [`AuditStore`], [`UsageStore`], [`OwnerStore`] | The audit log, device time, and the owners of datasets |
//! | [`Deleter`], [`gc::GarbageCollector`] | Explicit deletion, and garbage collection |
//!
//! A [`Backend`] holds the bytes, and [`layout`] defines the paths. Every object is verified when it is read: a blob
//! against its name, and a [`Document`] against the checksum in its envelope.

mod audit_log;
mod backend;
mod backends;
mod blobs;
mod builtin;
mod checkpoints;
mod contention;
mod dataset_format;
mod datasets;
mod deletion;
mod deletion_lock;
mod documents;
mod error;
mod export_file;
pub mod gc;
mod health_check;
mod identity;
pub mod journal;
pub mod layout;
mod lease;
mod lineages;
mod loaded_model_set;
mod model_ref;
mod model_sets;
mod names;
mod notifications;
mod owners;
mod pin;
mod predictions;
mod prefixes;
mod preparations;
mod progress;
pub mod registry;
mod relocation;
mod run_index;
mod runs;
mod stages;
mod storage;
mod store;
#[cfg(test)]
mod stored_format_tests;
mod url;
mod usage;

pub use audit_log::AuditStore;
pub use backend::{Backend, ObjectMeta};
pub use backends::{S3Bucket, install_crypto_provider};
pub use blobs::BlobStore;
pub use builtin::{BUILTIN_MODEL, BuiltinModel};
pub use checkpoints::{Checkpoint, CheckpointStore};
pub use dataset_format::is_dataset_blob;
pub use datasets::{DatasetReader, DatasetStore};
pub use deletion::Deleter;
pub use documents::{Document, Migration};
pub use error::{
    Cause, ConflictError, Corruption, Error, InUseError, InvalidConfigError, NotFoundError, ignore_corrupt,
};
pub use identity::{generate_id, get_local_user};
pub use lease::{Lease, LeaseStore};
pub use lineages::LineageStore;
pub use loaded_model_set::LoadedModelSet;
pub use model_ref::ModelRef;
pub use model_sets::ModelSetStore;
pub use names::NameStore;
pub use notifications::{Notification, NotificationStore};
pub use owners::{Owner, OwnerSet, OwnerStore};
pub use predictions::PredictionStore;
pub use prefixes::PrefixStore;
pub use preparations::{PreparationCache, PreparedData};
pub use relocation::make_status_relative;
pub use run_index::{CompletedRunIndex, select_attempts, sort_newest_first};
pub use runs::RunStore;
pub use stages::StageStore;
pub use store::Store;
pub use url::StoreUrl;
pub use usage::UsageStore;
