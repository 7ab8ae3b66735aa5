//! The distributions of `sweep.random`.

use stemloop_core::random::SplitMix64;
use stemloop_core::search::Range;

use crate::error::ConfigError;
use crate::fields::numbers::FiniteNumber;
use crate::node::Node;
use crate::sections::sweep::DistributionSection;
use crate::value::Value;

/// The keys that select a distribution.
pub const DISTRIBUTION_KEYS: [&str; 3] = ["uniform", "log", "choice"];

/// The validated distribution of one swept key.
pub enum Distribution {
    Choice(Vec<Value>),
    Range(Range),
}

impl Distribution {
    pub fn from_node(node: &Node) -> Result<Self, ConfigError> {
        let section: DistributionSection = node.deserialize()?;
        let (bounds, is_logarithmic) = match (section.uniform, section.log, section.choice) {
            (Some(bounds), None, None) => (bounds, false),
            (None, Some(bounds), None) => (bounds, true),
            (None, None, Some(_)) if section.whole.is_some() => {
                return Err(node.get("whole").create_error("has no effect with `choice`"));
            }
            (None, None, Some(_)) => return read_candidate_values(&node.get("choice")).map(Self::Choice),
            _ => return Err(node.create_value_error("one of `uniform`, `log` and `choice`, as in {log: [1e-4, 1e-2]}")),
        };
        match bounds.map_items(FiniteNumber::get)[..] {
            [low, high] if low < high && (!is_logarithmic || low > 0.0) => {
                Ok(Self::Range(Range { low, high, is_logarithmic, is_integer: section.whole.unwrap_or(false) }))
            }
            _ => {
                let bounds_node = node.get(if is_logarithmic { "log" } else { "uniform" });
                Err(bounds_node.create_error("give the lower and the upper bound, both above 0 for `log`"))
            }
        }
    }

    /// Returns the values of a `choice`, and no values for a range.
    pub fn get_choices(&self) -> &[Value] {
        match self {
            Self::Choice(values) => values,
            Self::Range(_) => &[],
        }
    }

    pub fn sample_value(&self, generator: &mut SplitMix64) -> Value {
        match *self {
            Self::Choice(ref values) => values[generator.next_below(values.len())].clone(),
            Self::Range(range) => convert_number(&range, range.get_value(generator.next_f64())),
        }
    }
}

/// Returns `number`, which is in `range`, as the value of a key.
pub fn convert_number(range: &Range, number: f64) -> Value {
    if range.is_integer { Value::Integer((number as i64).into()) } else { Value::Float(number) }
}

/// Returns the non-empty list of a grid axis or a `choice`. A `null` or blank item is kept: it removes the swept key.
pub fn read_candidate_values(node: &Node) -> Result<Vec<Value>, ConfigError> {
    match node.value {
        Value::List(values) if !values.is_empty() => Ok(values.iter().map(replace_blanks_with_null).collect()),
        _ => Err(node.create_value_error("a list of values")),
    }
}

fn replace_blanks_with_null(value: &Value) -> Value {
    match value {
        Value::Blank => Value::Null,
        Value::List(items) => Value::List(items.iter().map(replace_blanks_with_null).collect()),
        Value::Section(section) => Value::Section(
            section.iter().map(|(name, value)| (name.clone(), replace_blanks_with_null(value))).collect(),
        ),
        other => other.clone(),
    }
}
