//! Converts sweeps and the settings and statuses of their trials.

use serde_json::Value;
use stemloop_core::status::{RungResult, TrialState, TrialStatus};
use stemloop_core::sweep::{Halving, Sweep, TrialSettings};

use super::error::ConversionError;
use super::field::{
    Result, WireEnum, build_list, build_map, check_finite, convert_enum, convert_field, convert_list, convert_map,
    convert_optional, convert_required, require_field,
};
use crate::generated as proto;
use crate::generated::setting_value::{self, Value as WireValue};

impl From<&Sweep> for proto::Sweep {
    fn from(value: &Sweep) -> Self {
        let Sweep { ref metric, ref trials, ref seeds, ref halving, ref search } = *value;
        Self {
            metric: Some(metric.into()),
            trials: build_list(trials),
            seeds: seeds.clone(),
            halving: halving.as_ref().map(Into::into),
            search: search.as_ref().map(Into::into),
        }
    }
}

impl TryFrom<proto::Sweep> for Sweep {
    type Error = ConversionError;

    fn try_from(message: proto::Sweep) -> Result<Self> {
        Ok(Self {
            metric: convert_required("metric", message.metric)?,
            trials: convert_list("trials", message.trials)?,
            seeds: message.seeds,
            halving: convert_optional("halving", message.halving)?,
            search: convert_optional("search", message.search)?,
        })
    }
}

impl From<&Halving> for proto::Halving {
    fn from(value: &Halving) -> Self {
        let Halving { ref key, ref budgets, factor } = *value;
        Self { key: key.clone(), budgets: budgets.clone(), factor: factor as u64 }
    }
}

impl TryFrom<proto::Halving> for Halving {
    type Error = ConversionError;

    fn try_from(message: proto::Halving) -> Result<Self> {
        Ok(Self { key: message.key, budgets: message.budgets, factor: convert_field("factor", message.factor)? })
    }
}

impl From<&TrialStatus> for proto::TrialStatus {
    fn from(value: &TrialStatus) -> Self {
        let TrialStatus { ref trial, state, ref settings, budget, score, ref scores, ref stages, ref lower_rungs } =
            *value;
        Self {
            trial: trial.clone(),
            state: state.to_wire(),
            settings: build_map(settings),
            budget,
            score,
            scores: scores.clone(),
            stages: stages.clone(),
            lower_rungs: build_list(lower_rungs),
        }
    }
}

impl TryFrom<proto::TrialStatus> for TrialStatus {
    type Error = ConversionError;

    fn try_from(message: proto::TrialStatus) -> Result<Self> {
        Ok(Self {
            trial: message.trial,
            state: convert_enum("state", message.state)?,
            settings: convert_map("settings", message.settings)?,
            budget: message.budget,
            score: message.score,
            scores: message.scores,
            stages: message.stages,
            lower_rungs: convert_list("lower_rungs", message.lower_rungs)?,
        })
    }
}

impl From<&RungResult> for proto::RungResult {
    fn from(value: &RungResult) -> Self {
        let RungResult { budget, score, ref stages } = *value;
        Self { budget, score: Some(score), stages: stages.clone() }
    }
}

impl TryFrom<proto::RungResult> for RungResult {
    type Error = ConversionError;

    fn try_from(message: proto::RungResult) -> Result<Self> {
        Ok(Self { budget: message.budget, score: require_field("score", message.score)?, stages: message.stages })
    }
}

impl WireEnum for TrialState {
    fn to_wire(self) -> i32 {
        let value = match self {
            Self::Running => proto::TrialState::Running,
            Self::Done => proto::TrialState::Done,
            Self::Stopped => proto::TrialState::Stopped,
            Self::Failed => proto::TrialState::Failed,
            Self::Cancelled => proto::TrialState::Cancelled,
        };
        value.into()
    }
}

impl From<&TrialSettings> for proto::SettingMap {
    fn from(settings: &TrialSettings) -> Self {
        Self { values: build_map(settings) }
    }
}

impl TryFrom<proto::SettingMap> for TrialSettings {
    type Error = ConversionError;

    fn try_from(message: proto::SettingMap) -> Result<Self> {
        convert_map("values", message.values)
    }
}

impl From<&Value> for proto::SettingValue {
    fn from(value: &Value) -> Self {
        let value = match value {
            Value::Null => Some(WireValue::NullValue(setting_value::Null {})),
            Value::Bool(value) => Some(WireValue::BoolValue(*value)),
            Value::Number(number) => (number.as_u64().map(WireValue::UnsignedValue))
                .or_else(|| number.as_i64().map(WireValue::SignedValue))
                .or_else(|| number.as_f64().map(WireValue::DoubleValue)),
            Value::String(text) => Some(WireValue::StringValue(text.clone())),
            Value::Array(values) => Some(WireValue::ListValue(proto::SettingList { values: build_list(values) })),
            Value::Object(entries) => {
                let values = entries.iter().map(|(key, value)| (key.clone(), value.into())).collect();
                Some(WireValue::MapValue(proto::SettingMap { values }))
            }
        };
        Self { value }
    }
}

impl TryFrom<proto::SettingValue> for Value {
    type Error = ConversionError;

    fn try_from(message: proto::SettingValue) -> Result<Self> {
        Ok(match require_field("value", message.value)? {
            WireValue::NullValue(_) => Self::Null,
            WireValue::BoolValue(value) => value.into(),
            WireValue::UnsignedValue(number) => number.into(),
            WireValue::SignedValue(number) => number.into(),
            WireValue::DoubleValue(number) => check_finite("double_value", number)?.into(),
            WireValue::StringValue(text) => text.into(),
            WireValue::ListValue(list) => Self::Array(convert_list("list_value.values", list.values)?),
            WireValue::MapValue(map) => {
                Self::Object(convert_map("map_value.values", map.values)?.into_iter().collect())
            }
        })
    }
}
