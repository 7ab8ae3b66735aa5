//! Numbers with a valid range.

use std::borrow::Cow;
use std::fmt;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// The largest magnitude of a run's priority.
pub const MAX_PRIORITY: i64 = 1000;
pub type Priority = Integer<i32, { -MAX_PRIORITY as i128 }, { MAX_PRIORITY as i128 }>;

/// A float of a smaller magnitude represents every integer exactly.
const MAX_EXACT_FLOAT: f64 = 9e15;

/// The `MAX` of an [`Integer`] that has no upper limit of its own.
pub const U64_MAX: i128 = u64::MAX as i128;

/// An integer of type `T` from `MIN` to `MAX`, inclusive. A float without a fractional part, such as `2e3`, is
/// accepted.
#[derive(Clone, Copy, Serialize)]
#[serde(transparent)]
pub struct Integer<T, const MIN: i128, const MAX: i128>(pub T);

/// The seed of a random number generator.
pub type Seed = Integer<u64, 0, U64_MAX>;

impl<T, const MIN: i128, const MAX: i128> Integer<T, MIN, MAX> {
    pub fn get(self) -> T {
        self.0
    }
}

impl<'de, T: TryFrom<i128>, const MIN: i128, const MAX: i128> Deserialize<'de> for Integer<T, MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = deserializer.deserialize_any(IntegerVisitor { min: MIN, max: MAX })?;
        T::try_from(value).map(Self).map_err(|_| de::Error::custom(format!("{value} is too large for this platform")))
    }
}

impl<T, const MIN: i128, const MAX: i128> JsonSchema for Integer<T, MIN, MAX> {
    fn schema_name() -> Cow<'static, str> {
        format!("IntegerFrom{MIN}To{MAX}").into()
    }

    fn json_schema(_generator: &mut SchemaGenerator) -> Schema {
        let mut schema = json_schema!({"type": "integer", "minimum": MIN});
        // Editors represent numbers as `f64`, which would round `U64_MAX`.
        if MAX < U64_MAX {
            schema.insert("maximum".to_owned(), serde_json::json!(MAX));
        }
        schema
    }
}

struct IntegerVisitor {
    min: i128,
    max: i128,
}

impl Visitor<'_> for IntegerVisitor {
    type Value = i128;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "an integer from {} to {}", self.min, self.max)
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<i128, E> {
        if !(self.min..=self.max).contains(&value) {
            return Err(E::invalid_value(Unexpected::Other("an integer out of range"), &self));
        }
        Ok(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<i128, E> {
        if value.fract() != 0.0 || value.abs() >= MAX_EXACT_FLOAT {
            return Err(E::invalid_value(Unexpected::Float(value), &self));
        }
        self.visit_i128(value as i128)
    }
}

/// The valid range of a finite number, with its description for error messages.
struct NumberRange {
    min: Bound<f64>,
    max: Bound<f64>,
    description: &'static str,
}

impl NumberRange {
    fn to_schema(&self) -> Schema {
        let mut schema = json_schema!({"type": "number"});
        for (bound, inclusive_keyword, exclusive_keyword) in
            [(self.min, "minimum", "exclusiveMinimum"), (self.max, "maximum", "exclusiveMaximum")]
        {
            let (keyword, limit) = match bound {
                Included(limit) => (inclusive_keyword, limit),
                Excluded(limit) => (exclusive_keyword, limit),
                Unbounded => continue,
            };
            schema.insert(keyword.to_owned(), limit.into());
        }
        schema
    }
}

impl Visitor<'_> for NumberRange {
    type Value = f64;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.description)
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<f64, E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<f64, E> {
        if !value.is_finite() || !(self.min, self.max).contains(&value) {
            return Err(E::invalid_value(Unexpected::Float(value), &self));
        }
        Ok(value)
    }
}

/// Defines a newtype of `f64` from its name, lower bound, upper bound and description.
macro_rules! define_number {
    ($name:ident, $min:expr, $max:expr, $description:literal) => {
        #[doc = concat!("Accepts ", $description, ".")]
        #[derive(Clone, Copy, Serialize)]
        #[serde(transparent)]
        pub struct $name(pub f64);

        impl $name {
            const RANGE: NumberRange = NumberRange { min: $min, max: $max, description: $description };

            pub fn get(self) -> f64 {
                self.0
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Self::RANGE).map(Self)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_generator: &mut SchemaGenerator) -> Schema {
                Self::RANGE.to_schema()
            }
        }
    };
}

define_number!(FiniteNumber, Unbounded, Unbounded, "a number");
define_number!(PositiveNumber, Excluded(0.0), Unbounded, "a number above 0");
define_number!(NonNegativeNumber, Included(0.0), Unbounded, "a number of at least 0");
define_number!(Fraction, Included(0.0), Included(1.0), "a number from 0 to 1");
define_number!(FractionBelowOne, Included(0.0), Excluded(1.0), "a number of at least 0 and below 1");
define_number!(ReductionFactor, Excluded(0.0), Excluded(1.0), "a number above 0 and below 1");
define_number!(IdentityThreshold, Included(0.75), Included(1.0), "an identity from 0.75 to 1, or false");
define_number!(SearchablePw, Excluded(0.0), Unbounded, "a number above 0, or {search: [low, high]}");
define_number!(PwSearchBound, Included(1e-3), Included(1e6), "a number from 0.001 to 1000000");
