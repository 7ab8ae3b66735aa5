//! The base-pair probabilities that networks read, for `stemloop.torch.compute_pair_probabilities`.

use pyo3::prelude::*;
use stemloop_model::pair_probabilities::get_parameters;
use stemloop_operations::ErrorKind;
use stemloop_rna::partition_function;

use crate::error::Error;

/// Returns the symmetric float32 matrix of `sequence`, whose letters are in upper case.
#[pyfunction]
pub fn compute_pair_probabilities(py: Python, sequence: &str, energies: &str) -> PyResult<Vec<u8>> {
    let message = || format!("`energies` must be 'turner2004' or 'learned1', got {energies:?}");
    let energies = energies.parse().map_err(|_| Error::new(ErrorKind::InvalidInput, message()))?;
    Ok(py.detach(|| {
        let matrix = partition_function::compute_pair_probabilities(sequence.as_bytes(), get_parameters(energies));
        matrix.into_iter().flat_map(f32::to_ne_bytes).collect()
    }))
}
