//! `stemloop._native`, the private extension module of the Python package. It does not link libtorch.
//!
//! It converts arguments and results, and runs the operations of the other crates without the GIL. The public classes
//! are in `python/stemloop`, and `_native.pyi` there has the types of this module. Statuses cross the boundary as the
//! JSON that `--json` prints, and arrays as bytes in native byte order.

mod client;
mod error;
mod executor;
mod logging;
mod model;
mod pair_probabilities;
mod predictor_process;
mod process_local;
mod records;
mod run;
mod source;
mod weights;

/// The Rust implementation of the `stemloop` package.
#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::pair_probabilities::compute_pair_probabilities;
    #[pymodule_export]
    use crate::weights::load_weights;
    #[pymodule_export]
    use crate::{client::Client, model::Model, records::read_records, run::Run, run::Watcher, source::Source};

    #[pymodule_init]
    fn initialize() {
        crate::logging::install_subscriber();
    }
}
