//! Conversions between messages and domain types, one module per topic.
//!
//! Each `From` destructures the domain type and builds the message without `..`, so that a new field on either side
//! is a compile error until it is converted.

pub(crate) mod error;
mod experiment;
pub(crate) mod field;
mod history;
mod job;
mod log;
mod model;
mod prediction;
mod run_options;
mod run_status;
mod search;
mod stage;
mod stage_status;
mod store;
mod sweep;
mod task;
mod task_result;
mod worker;
