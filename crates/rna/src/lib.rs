//! RNA records, and the operations on them that need no model.
//!
//! The main type is [`Record`]: a sequence with an optional structure, family, [`Split`] and [`Features`].
//!
//! - [`read`] and [`mod@write`] convert between records and file formats.
//! - [`prepare`] filters, deduplicates and splits a dataset, using [`redundancy`] to find near-duplicates.
//! - [`family_classifier`] recognizes the family of a sequence.
//! - [`partition_function`] computes thermodynamic base-pair probabilities.
//! - [`decode`] converts pair scores to a structure, and [`constraint`] restricts that structure.
//! - [`metrics`] and [`evaluate`] compare predicted structures with labels, and [`stats`] summarizes a dataset.

pub mod constraint;
pub mod decode;
pub mod dot_bracket;
pub mod evaluate;
pub mod family_classifier;
pub mod features;
mod formula_escape;
mod input;
pub mod metrics;
pub mod partition_function;
pub mod prepare;
pub mod pseudoknot;
pub mod read;
mod record;
pub mod redundancy;
pub mod stats;
pub mod write;

pub use features::Features;
pub use input::PredictionInput;
pub use record::{Pair, ParseSplitError, Record, Split, UNASSIGNED_FAMILY, get_canonical_order};
