//! Reads one model of a set, for `stemloop.torch.load_module`.

use pyo3::prelude::*;
use stemloop_core::model_set::find_bucket_index;
use stemloop_operations::ErrorKind;

use crate::error::Error;
use crate::executor::run_operation;
use crate::source::Source;

/// Returns the model for `family` and `length` as JSON, its weights, and its validated graph if its network is
/// exported. Both blobs are safetensors files.
#[pyfunction]
pub fn load_weights(
    py: Python,
    reference: String,
    source: &Source,
    family: Option<String>,
    length: Option<usize>,
) -> PyResult<(String, Vec<u8>, Option<Vec<u8>>)> {
    let options = source.options.clone();
    run_operation(py, async move |_| {
        let loaded = options.load_model(&reference).await?;
        let entries = loaded.set.select_models(family.as_deref())?;
        if length.is_none() && entries.len() > 1 {
            let max_lengths: Vec<usize> = entries.iter().map(|entry| entry.max_length).collect();
            let message =
                format!("the model set has length buckets up to {max_lengths:?} bases; pass `length` to select one");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let model = &entries[find_bucket_index(&entries, length.unwrap_or(0))].model;
        let weights = loaded.get_blob(model.weights).await?.to_vec();
        let graph = loaded.read_graph(model).await?.map(|graph| graph.to_bytes());
        Ok((serde_json::to_string(model)?, weights, graph))
    })
}
