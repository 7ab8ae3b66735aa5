//! Converts records from and to Python values.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use stemloop_data::Input;
use stemloop_inference::DEFAULT_MAX_LENGTH;
use stemloop_operations::ErrorKind;
use stemloop_rna::constraint::FoldingConstraint;
use stemloop_rna::features::{normalize_name, parse_value};
use stemloop_rna::read;
use stemloop_rna::{Pair, Record, dot_bracket};

use crate::error::{Error, Result};
use crate::executor::run_operation;

/// The ID, sequence, structure, pairs, family, split and features.
type RecordFields =
    (String, String, Option<String>, Option<Vec<Pair>>, Option<String>, Option<&'static str>, FeatureBytes<Vec<u8>>);

/// The ID, sequence, family and features of an input to predict.
pub type InputFields = (String, String, Option<String>, FeatureBytes<PyBackedBytes>);

/// One float32 per base, by the feature's name.
type FeatureBytes<Bytes> = BTreeMap<String, Bytes>;

/// Reads all records of `locations`. Without `features`, it reads every feature that it detects.
#[pyfunction]
pub fn read_records(
    py: Python,
    locations: Vec<String>,
    family: Option<String>,
    features: Option<Vec<String>>,
    skip_invalid: bool,
    unique_ids: bool,
    max_unpacked_mib: Option<u64>,
) -> PyResult<Vec<RecordFields>> {
    let options = read::Options {
        family,
        detects_features: features.is_none(),
        features: features.iter().flatten().map(|name| normalize_name(name)).collect(),
        skip_invalid,
        require_unique_ids: unique_ids,
        max_unpacked_bytes: max_unpacked_mib
            .map_or(read::DEFAULT_MAX_UNPACKED_BYTES, |mib| mib.saturating_mul(1 << 20)),
        ..read::Options::default()
    };
    run_operation(py, async move |token| {
        let mut inputs = Vec::new();
        for location in &locations {
            inputs.push(Input::open(location).await?);
        }
        let mut records = Vec::new();
        stemloop_operations::read_records(&inputs, &options, &mut |record| {
            records.push(convert_record(record));
            if token.is_cancelled() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(records)
    })
}

fn convert_record(record: Record) -> RecordFields {
    let structure = record.pairs.as_ref().and_then(|pairs| dot_bracket::format(record.sequence.len(), pairs).ok());
    let features = record.features.iter().map(|(name, values)| (name.into(), bytemuck::cast_slice(values).to_vec()));
    let features = features.collect();
    let split = record.split.map(|split| split.as_str());
    (record.id, record.sequence, structure, record.pairs, record.family, split, features)
}

/// Copies the values of Python objects, so that the result can be used without the GIL. It validates nothing.
pub fn copy_input((id, sequence, family, features): InputFields) -> Record {
    // The readers define which negative numbers, such as -999, stand for a missing value.
    let convert_value = |value: f32| if value < 0.0 { parse_value(&value.to_string()).unwrap_or(value) } else { value };
    let decode_values = |bytes: &[u8]| -> Vec<f32> {
        bytemuck::pod_collect_to_vec::<u8, f32>(bytes).into_iter().map(convert_value).collect()
    };
    let features = features.into_iter().map(|(name, bytes)| (name, decode_values(&bytes)));
    Record { id, sequence, family, features: features.collect(), ..Record::default() }
}

/// Normalizes and validates each sequence, checks its features against it, and parses its element of `constraints`.
pub fn normalize_inputs(records: &mut [Record], constraints: &[Option<String>]) -> Result<()> {
    for (index, record) in records.iter_mut().enumerate() {
        normalize_input(record, constraints.get(index).and_then(Option::as_deref))
            .map_err(|message| Error::new(ErrorKind::InvalidInput, format!("`sequences[{index}]`: {message}")))?;
    }
    Ok(())
}

fn normalize_input(record: &mut Record, notation: Option<&str>) -> std::result::Result<(), String> {
    let Record { sequence, features, constraint, .. } = record;
    *sequence = read::parse_sequence(sequence).map_err(|error| error.to_string())?;
    let length = sequence.len();
    if length > DEFAULT_MAX_LENGTH {
        return Err(format!("the sequence is longer than the limit of {DEFAULT_MAX_LENGTH} bases"));
    }
    if let Some(notation) = notation {
        *constraint = Some(FoldingConstraint::parse(sequence.as_bytes(), notation).map_err(|error| error.to_string())?);
    }
    for (name, values) in features.iter() {
        if values.len() != length {
            return Err(format!("the feature `{name}` has {} values for {length} bases", values.len()));
        }
        // JSON, which carries the values to a predictor process, would turn it into a missing value.
        if let Some(index) = values.iter().position(|value| value.is_infinite()) {
            return Err(format!("the feature `{name}` is infinite at index {index}"));
        }
    }
    Ok(())
}
