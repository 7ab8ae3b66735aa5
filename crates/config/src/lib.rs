//! The experiment file: parsing, validation, overrides, sweep expansion and the JSON Schema.
//!
//! [`ExperimentFile`] is a validated file, with one [`PipelineConfig`] per pipeline to train, and [`PolicyFile`] is the
//! file of an alias policy. [`access`] reads a coordinator's teams and OIDC issuers.
//! Every [`ConfigError`] has a location and a key. A [`SourceMap`] creates such errors for
//! checks that run later, against the data.
//!
//! A file is read in three steps:
//!
//! 1. `yaml` parses the text into a tree of values, and records the line of every key.
//! 2. `extends`, `overrides` and `sweep` edit the tree.
//! 3. `node` deserializes the tree into the structs of `sections`, which fill in defaults and return the types of
//!    `stemloop_core`.
//!
//! The structs of `sections` are the only definition of the format: [`generate_schema`] and [`serialize_experiment`]
//! use them too. To add a key, add a documented field to its section, and handle it in that section's `resolve` and
//! `from_config` functions.
//!
//! ```
//! use stemloop_config::ExperimentFile;
//!
//! let text = "data: {sources: rna.csv}\npretrain: {epoch: 3}";
//! let error = ExperimentFile::parse("rna.yaml".as_ref(), text, &[]).unwrap_err();
//! assert_eq!(error.to_string(), "rna.yaml:2: `pretrain.epoch`: unknown key; did you mean `epochs`?");
//! ```

pub mod access;
mod error;
mod experiment;
mod extends;
mod fields;
mod node;
mod overrides;
mod policy;
mod schema;
mod sections;
mod source_map;
mod sweep;
mod trial_file;
mod value;
mod yaml;

pub use error::{ConfigError, LoadError};
pub use experiment::ExperimentFile;
pub use fields::numbers::MAX_PRIORITY;
pub use policy::PolicyFile;
pub use schema::generate_schema;
pub use sections::data::{Source, SourceSplit};
pub use sections::pipeline::{PipelineConfig, flatten_experiment, serialize_experiment};
pub use source_map::SourceMap;
pub use trial_file::TrialFileOptions;
