//! Per-base input features, such as SHAPE reactivities.

mod text;

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
pub use text::{ParseValueError, format_values, parse_value, parse_values};

/// Returns the name of the feature in a column or file extension: its ASCII words in lowercase, joined with `_`.
pub fn normalize_name(text: &str) -> String {
    let words = text.split(|symbol: char| !symbol.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_ascii_lowercase()
}

/// The features of one sequence: for each name, one value per base. NaN is a missing value.
///
/// In JSON it is an object of lists, in which a missing value is `null`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Features(BTreeMap<String, Values>);

impl Features {
    /// The features of a sequence that has none.
    pub const NONE: &Features = &Features(BTreeMap::new());

    /// Sets the values of the feature `name`. If all are missing, the feature is removed instead.
    pub fn insert(&mut self, name: impl Into<String>, values: Vec<f32>) {
        let name = name.into();
        if values.iter().all(|value| value.is_nan()) {
            self.0.remove(&name);
        } else {
            self.0.insert(name, Values(values));
        }
    }

    /// Returns the values of the feature `name`, or `None` if all are missing.
    pub fn get(&self, name: &str) -> Option<&[f32]> {
        self.0.get(name).map(|values| values.0.as_slice())
    }

    /// Iterates over the features, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[f32])> {
        self.0.iter().map(|(name, values)| (name.as_str(), values.0.as_slice()))
    }

    /// Returns whether there is no feature.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the number of values that are not missing, over all features.
    pub fn count_values(&self) -> usize {
        self.iter().flat_map(|(_, values)| values).filter(|value| !value.is_nan()).count()
    }
}

impl<Name: Into<String>> FromIterator<(Name, Vec<f32>)> for Features {
    fn from_iter<I: IntoIterator<Item = (Name, Vec<f32>)>>(entries: I) -> Self {
        let mut features = Self::default();
        entries.into_iter().for_each(|(name, values)| features.insert(name, values));
        features
    }
}

/// Compared by their bits, except that all NaNs are equal. `serde_json` writes NaN as `null`.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
struct Values(Vec<f32>);

impl Values {
    fn iter_bits(&self) -> impl Iterator<Item = Option<u32>> {
        self.0.iter().map(|value| (!value.is_nan()).then(|| value.to_bits()))
    }
}

impl Ord for Values {
    fn cmp(&self, other: &Self) -> Ordering {
        self.iter_bits().cmp(other.iter_bits())
    }
}

impl PartialOrd for Values {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Values {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Values {}

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = Vec::<Option<f32>>::deserialize(deserializer)?;
        Ok(Self(values.into_iter().map(|value| value.unwrap_or(f32::NAN)).collect()))
    }
}
