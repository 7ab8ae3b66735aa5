//! Converts the search of a sweep.

use stemloop_core::search::{Axis, Domain, Range, Search};

use super::error::ConversionError;
use super::field::{Result, build_list, check_finite, convert_field, convert_list, convert_required, require_field};
use crate::generated as proto;
use crate::generated::search::axis::Domain as WireDomain;
use crate::generated::search::{self, Substitution};

impl From<&Search> for proto::Search {
    fn from(value: &Search) -> Self {
        let Search { trial_count, batch_size, seed, ref axes } = *value;
        Self { trial_count: trial_count as u64, batch_size: batch_size as u64, seed, axes: build_list(axes) }
    }
}

impl TryFrom<proto::Search> for Search {
    type Error = ConversionError;

    fn try_from(message: proto::Search) -> Result<Self> {
        Ok(Self {
            trial_count: convert_field("trial_count", message.trial_count)?,
            batch_size: convert_field("batch_size", message.batch_size)?,
            seed: message.seed,
            axes: convert_list("axes", message.axes)?,
        })
    }
}

impl From<&Axis> for search::Axis {
    fn from(Axis { key, domain }: &Axis) -> Self {
        let domain = match domain {
            Domain::Choice(value_count) => WireDomain::ChoiceCount(*value_count as u64),
            Domain::Enumerated(range) => WireDomain::Enumerated(range.into()),
            Domain::Substituted { range, fields } => {
                WireDomain::Substituted(Substitution { range: Some(range.into()), fields: fields.clone() })
            }
        };
        Self { key: key.clone(), domain: Some(domain) }
    }
}

impl TryFrom<search::Axis> for Axis {
    type Error = ConversionError;

    fn try_from(message: search::Axis) -> Result<Self> {
        let domain = match require_field("domain", message.domain)? {
            WireDomain::ChoiceCount(value_count) => Domain::Choice(convert_field("choice_count", value_count)?),
            WireDomain::Enumerated(range) => Domain::Enumerated(convert_field("enumerated", range)?),
            WireDomain::Substituted(Substitution { range, fields }) => {
                Domain::Substituted { range: convert_required("substituted.range", range)?, fields }
            }
        };
        Ok(Self { key: message.key, domain })
    }
}

impl From<&Range> for search::Range {
    fn from(&Range { low, high, is_logarithmic, is_integer }: &Range) -> Self {
        Self { low, high, is_logarithmic, is_integer }
    }
}

impl TryFrom<search::Range> for Range {
    type Error = ConversionError;

    fn try_from(search::Range { low, high, is_logarithmic, is_integer }: search::Range) -> Result<Self> {
        Ok(Self { low: check_finite("low", low)?, high: check_finite("high", high)?, is_logarithmic, is_integer })
    }
}
