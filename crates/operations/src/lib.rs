//! The user operations that the command line and the Python package share. Nothing here parses arguments or prints.
//!
//! - [`SourceOptions`] applies the defaults and the environment, and resolves to a [`DataSource`]: a store or a
//!   coordinator, whose runs and registry have the same interface.
//! - [`SubmittedRun`], [`cancel_run`] and [`check_run_outcome`] cover the life cycle of a run.
//! - [`read_records`] reads several inputs as one stream.
//! - [`prediction_stream`] lets a process without libtorch predict in one that has it.
//! - [`classify_error`] gives the [`ErrorKind`] from which an exit code or an exception class is chosen.

mod credentials;
mod data_source;
mod error;
pub mod prediction_stream;
mod records;
mod registry;
mod runs;
mod source_options;

pub use credentials::{Credentials, LoginError, SavedLogin};
pub use data_source::DataSource;
pub use error::{Error, ErrorKind, ErrorReport, classify_error};
pub use records::read_records;
pub use registry::load_lineage;
pub use runs::{
    Cancellation, RunFailure, SubmittedRun, cancel_run, check_run_outcome, find_refused_promotion, format_registration,
};
pub use source_options::{DEFAULT_ADDRESS, DEFAULT_STORE, SourceOptions, get_env_var, open_store_directly};
