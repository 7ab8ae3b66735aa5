//! Turns an experiment file into a job: reads its sources, filters, deduplicates and splits their records, and stores
//! the dataset of every stage. Every error that the data can reveal is found here, before any training.
//!
//! - [`prepare_local_job`] prepares a [`PreparedJob`] for the user of this machine.
//! - [`prepare_submitted_job`] prepares a remote caller's [`Submission`], with restricted access to sources.
//! - [`prepare_policy`] uploads the gate datasets of an alias policy.
//! - [`Input`] reads the records of one path or URL.
//!
//! All of them fail with [`Error`]. Warnings about individual records are logged through `tracing`.

mod base_model;
mod error;
mod features;
mod gate_datasets;
mod input;
mod job;
mod layout;
mod network;
mod pipeline;
mod provenance;
mod source_cache;
mod source_policy;
mod validation;

pub use error::{DownloadError, Error, SourceError};
pub use gate_datasets::prepare_policy;
pub use input::Input;
pub use job::{PreparedJob, Submission, prepare_local_job, prepare_submitted_job};
pub use pipeline::PreparationReport;
