//! Per-base features in the columns of a table: one list of numbers in each cell.

use serde_json::Value;

use super::columns::{ColumnError, Header};
use super::options::Options;
use crate::features::{ParseValueError, normalize_name, parse_value, parse_values};

/// A column that is not requested is unlikely to be a feature if its list is this short, as a range of positions is.
const MAX_IGNORED_LIST_LENGTH: usize = 2;

/// A column that may hold a feature.
pub struct FeatureColumn {
    /// The index in the header.
    pub index: usize,
    name: String,
    /// Whether [`Options::features`] names it. Otherwise it is a feature only if its cells are lists of numbers.
    pub is_requested: bool,
}

/// A feature as parsed, before it is compared with its sequence.
pub struct RawFeature {
    pub name: String,
    /// Whether invalid values invalidate the record. Otherwise they are omitted with a warning.
    pub is_requested: bool,
    pub values: Result<Vec<f32>, ParseValueError>,
}

/// Returns the columns that `options` selects. Fails if a requested name occurs twice.
pub fn find_feature_columns(header: &Header, options: &Options) -> Result<Vec<FeatureColumn>, ColumnError> {
    let mut columns: Vec<FeatureColumn> = Vec::new();
    let mut first_indices = std::collections::HashMap::new();
    for index in header.iter_unknown_columns() {
        let name = normalize_name(&header.names()[index]);
        let is_requested = options.features.contains(&name);
        let first_index = *first_indices.entry(name.clone()).or_insert(index);
        if first_index != index && is_requested {
            return Err(ColumnError::Duplicate { name, first_index, second_index: index });
        }
        if is_requested || options.detects_features && first_index == index && !name.is_empty() {
            columns.push(FeatureColumn { index, name, is_requested });
        }
    }
    Ok(columns)
}

impl FeatureColumn {
    /// Parses an array, or the text of a list. Returns `None` if the cell is empty or is not a feature.
    pub fn parse_cell(&self, cell: &Value) -> Option<RawFeature> {
        let values = match cell {
            Value::Array(items) => items.iter().map(parse_item).collect(),
            Value::String(text) => parse_values(text),
            other => parse_item(other).map(|value| vec![value]),
        };
        let is_feature = match &values {
            Ok(values) if values.iter().all(|value| value.is_nan()) => false,
            Ok(values) => self.is_requested || values.len() > MAX_IGNORED_LIST_LENGTH,
            Err(error) => self.is_requested || *error == ParseValueError::Abbreviated,
        };
        is_feature.then(|| RawFeature { name: self.name.clone(), is_requested: self.is_requested, values })
    }
}

fn parse_item(item: &Value) -> Result<f32, ParseValueError> {
    match item {
        Value::String(text) => parse_value(text),
        Value::Bool(flag) => Ok(f32::from(*flag)),
        other => parse_value(&other.to_string()),
    }
}
