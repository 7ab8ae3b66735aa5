//! The domain types of stemloop, and the pure functions on which all of its processes must agree. It does no I/O.
//!
//! - A [`job::Job`] is a submitted experiment: an [`experiment_config::ExperimentConfig`] with prepared datasets.
//! - The scheduler expands it into [`stage::StageSpec`]s, each identified by a content-addressed [`stage::StageKey`].
//! - Workers run a stage through the tasks of [`protocol`], which yields a [`results::StageResult`].
//! - A run produces a [`model_set::ModelSet`], and reports its progress as a [`status::RunStatus`].
//!
//! The serde implementations define the stored documents and the `--json` output, and through them run IDs and
//! model-set digests. Their field names and field order are fixed by `tests/stored_format.rs`: when you rename a Rust
//! item, give the old name in its `serde` attribute. The wire format and the stage key are defined separately.

pub mod access;
pub mod alias_policy;
pub mod architecture;
pub mod attempt;
pub mod audit;
pub mod augmentation;
pub mod calendar;
pub mod cost;
pub mod dataset;
pub mod decoding;
pub mod device_class;
mod digest;
pub mod error;
pub mod experiment_config;
pub mod gate;
pub mod identifier;
pub mod job;
pub mod lineage;
pub mod log;
pub mod loss;
pub mod lr_ramps;
pub mod lr_schedule;
pub mod memory_estimate;
pub mod metrics;
pub mod model_set;
pub mod optimizer;
pub mod pipeline;
pub mod plateau;
pub mod prediction;
pub mod prefix;
pub mod preset;
pub mod protocol;
pub mod provenance;
pub mod random;
pub mod redaction;
pub mod registry_target;
pub mod replica_config;
pub mod results;
pub mod run_options;
pub mod sample_predictions;
pub mod sampler;
pub mod search;
pub mod sharding;
pub mod stage;
pub mod status;
pub mod suggestion;
pub mod sweep;
pub mod telemetry;
pub mod transport_security;
pub mod usage;

pub use digest::Digest;
