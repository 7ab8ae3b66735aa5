//! Converts the configuration of an experiment.

use stemloop_core::experiment_config::{
    DataConfig, ExperimentConfig, FamilyFilter, FinetuneConfig, FinetuneStrategy, PretrainConfig, PretrainMode,
    PwSearch, TrainingConfig,
};
use stemloop_core::loss::Loss;
use stemloop_core::lr_schedule::{LinearSchedule, LrSchedule, PlateauSchedule, WsdSchedule};
use stemloop_core::optimizer::{OptimizerConfig, OptimizerKind, TrainableLayers};

use super::error::{ConversionError, ConversionErrorKind};
use super::field::{
    Result, WireEnum, check_optional_finite, convert_elements, convert_enum, convert_field, convert_finite_array,
    convert_list, convert_optional, convert_optional_enum, convert_required, require_field, require_finite,
};
use crate::generated as proto;
use crate::generated::{family_filter, loss, lr_schedule, pretrain_mode};

impl From<&ExperimentConfig> for proto::ExperimentConfig {
    fn from(value: &ExperimentConfig) -> Self {
        let ExperimentConfig { seed, ref data, ref network, precision, ref pretrain, ref finetune } = *value;
        Self {
            seed,
            data: Some(data.into()),
            network: Some(network.into()),
            precision: precision.map(WireEnum::to_wire),
            pretrain: Some(pretrain.into()),
            finetune: finetune.as_ref().map(Into::into),
        }
    }
}

impl TryFrom<proto::ExperimentConfig> for ExperimentConfig {
    type Error = ConversionError;

    fn try_from(message: proto::ExperimentConfig) -> Result<Self> {
        Ok(Self {
            seed: message.seed,
            data: convert_required("data", message.data)?,
            network: convert_required("network", message.network)?,
            precision: convert_optional_enum("precision", message.precision)?,
            pretrain: convert_required("pretrain", message.pretrain)?,
            finetune: convert_optional("finetune", message.finetune)?,
        })
    }
}

impl From<&DataConfig> for proto::DataConfig {
    fn from(value: &DataConfig) -> Self {
        let DataConfig {
            min_length,
            max_length,
            dedup,
            split,
            ref families,
            ref holdout,
            pseudoknots_only,
            skip_invalid,
            ref features,
        } = *value;
        Self {
            min_length: min_length as u64,
            max_length: max_length as u64,
            dedup,
            split: split.to_vec(),
            families: Some(families.into()),
            holdout: holdout.clone(),
            pseudoknots_only,
            skip_invalid,
            features: features.clone(),
        }
    }
}

impl TryFrom<proto::DataConfig> for DataConfig {
    type Error = ConversionError;

    fn try_from(message: proto::DataConfig) -> Result<Self> {
        Ok(Self {
            min_length: convert_field("min_length", message.min_length)?,
            max_length: convert_field("max_length", message.max_length)?,
            dedup: check_optional_finite("dedup", message.dedup)?,
            split: convert_finite_array("split", message.split)?,
            families: convert_required("families", message.families)?,
            holdout: message.holdout,
            pseudoknots_only: message.pseudoknots_only,
            skip_invalid: message.skip_invalid,
            features: message.features,
        })
    }
}

impl From<&FamilyFilter> for proto::FamilyFilter {
    fn from(value: &FamilyFilter) -> Self {
        let filter = match value {
            FamilyFilter::All => family_filter::Filter::All(family_filter::All {}),
            FamilyFilter::Only(names) => family_filter::Filter::Only(family_filter::Only { names: names.clone() }),
        };
        Self { filter: Some(filter) }
    }
}

impl TryFrom<proto::FamilyFilter> for FamilyFilter {
    type Error = ConversionError;

    fn try_from(message: proto::FamilyFilter) -> Result<Self> {
        Ok(match require_field("filter", message.filter)? {
            family_filter::Filter::All(_) => Self::All,
            family_filter::Filter::Only(only) => Self::Only(only.names),
        })
    }
}

impl From<&PretrainMode> for proto::PretrainMode {
    fn from(value: &PretrainMode) -> Self {
        let mode = match value {
            PretrainMode::Skip => pretrain_mode::Mode::Skip(pretrain_mode::Skip {}),
            PretrainMode::Reuse(reference) => pretrain_mode::Mode::Reuse(reference.clone()),
            PretrainMode::Train(config) => pretrain_mode::Mode::Train(config.as_ref().into()),
        };
        Self { mode: Some(mode) }
    }
}

impl TryFrom<proto::PretrainMode> for PretrainMode {
    type Error = ConversionError;

    fn try_from(message: proto::PretrainMode) -> Result<Self> {
        Ok(match require_field("mode", message.mode)? {
            pretrain_mode::Mode::Skip(_) => Self::Skip,
            pretrain_mode::Mode::Reuse(reference) => Self::Reuse(reference),
            pretrain_mode::Mode::Train(config) => Self::Train(Box::new(convert_field("train", config)?)),
        })
    }
}

impl From<&PretrainConfig> for proto::PretrainConfig {
    fn from(value: &PretrainConfig) -> Self {
        let PretrainConfig {
            ref base_model,
            ref families,
            ref buckets,
            ref pw_search,
            ref parameter_patterns,
            ref training,
        } = *value;
        Self {
            base_model: base_model.clone(),
            families: Some(families.into()),
            buckets: buckets.iter().map(|&value| value as u64).collect(),
            pw_search: pw_search.as_ref().map(Into::into),
            parameter_patterns: Some(parameter_patterns.into()),
            training: Some(training.into()),
        }
    }
}

impl TryFrom<proto::PretrainConfig> for PretrainConfig {
    type Error = ConversionError;

    fn try_from(message: proto::PretrainConfig) -> Result<Self> {
        Ok(Self {
            base_model: message.base_model,
            families: convert_required("families", message.families)?,
            buckets: convert_list("buckets", message.buckets)?,
            pw_search: convert_optional("pw_search", message.pw_search)?,
            parameter_patterns: message.parameter_patterns.unwrap_or_default().into(),
            training: convert_required("training", message.training)?,
        })
    }
}

impl From<&PwSearch> for proto::PwSearch {
    fn from(value: &PwSearch) -> Self {
        let PwSearch { low, high, steps } = *value;
        Self { low: Some(low), high: Some(high), steps }
    }
}

impl TryFrom<proto::PwSearch> for PwSearch {
    type Error = ConversionError;

    fn try_from(message: proto::PwSearch) -> Result<Self> {
        Ok(Self {
            low: require_finite("low", message.low)?,
            high: require_finite("high", message.high)?,
            steps: message.steps,
        })
    }
}

impl From<&FinetuneConfig> for proto::FinetuneConfig {
    fn from(value: &FinetuneConfig) -> Self {
        let FinetuneConfig { ref families, strategy, constraint, ref parameter_patterns, ref training } = *value;
        Self {
            families: Some(families.into()),
            strategy: strategy.to_wire(),
            constraint,
            parameter_patterns: Some(parameter_patterns.into()),
            training: Some(training.into()),
        }
    }
}

impl TryFrom<proto::FinetuneConfig> for FinetuneConfig {
    type Error = ConversionError;

    fn try_from(message: proto::FinetuneConfig) -> Result<Self> {
        Ok(Self {
            families: convert_required("families", message.families)?,
            strategy: convert_enum("strategy", message.strategy)?,
            constraint: message.constraint,
            parameter_patterns: message.parameter_patterns.unwrap_or_default().into(),
            training: convert_required("training", message.training)?,
        })
    }
}

impl WireEnum for FinetuneStrategy {
    fn to_wire(self) -> i32 {
        let value = match self {
            Self::Full => proto::FinetuneStrategy::Full,
            Self::Head => proto::FinetuneStrategy::Head,
            Self::Auto => proto::FinetuneStrategy::Auto,
        };
        value.into()
    }
}

impl From<&TrainingConfig> for proto::TrainingConfig {
    fn from(value: &TrainingConfig) -> Self {
        let TrainingConfig {
            ref loss,
            ref optimizer,
            learning_rate,
            ref schedule,
            batch_size,
            epochs,
            steps,
            mutation_rate,
            micro_batch_cells,
            shards,
        } = *value;
        Self {
            loss: Some(loss.into()),
            optimizer: Some(optimizer.into()),
            learning_rate: Some(learning_rate),
            schedule: Some(schedule.into()),
            batch_size: batch_size as u64,
            epochs,
            steps,
            mutation_rate: Some(mutation_rate),
            micro_batch_cells,
            shards: shards.map(|count| count as u64),
        }
    }
}

impl TryFrom<proto::TrainingConfig> for TrainingConfig {
    type Error = ConversionError;

    fn try_from(message: proto::TrainingConfig) -> Result<Self> {
        Ok(Self {
            loss: convert_required("loss", message.loss)?,
            optimizer: convert_required("optimizer", message.optimizer)?,
            learning_rate: require_finite("learning_rate", message.learning_rate)?,
            schedule: convert_required("schedule", message.schedule)?,
            batch_size: convert_field("batch_size", message.batch_size)?,
            epochs: message.epochs,
            steps: message.steps,
            mutation_rate: require_finite("mutation_rate", message.mutation_rate)?,
            micro_batch_cells: message.micro_batch_cells,
            shards: convert_optional("shards", message.shards)?,
        })
    }
}

impl From<&Loss> for proto::Loss {
    fn from(value: &Loss) -> Self {
        let build_parameter =
            |(name, value): (&str, f64)| loss::Parameter { name: name.to_owned(), value: Some(value) };
        Self {
            name: value.get_kind().to_string(),
            parameters: value.list_parameters().into_iter().map(build_parameter).collect(),
        }
    }
}

impl TryFrom<proto::Loss> for Loss {
    type Error = ConversionError;

    fn try_from(message: proto::Loss) -> Result<Self> {
        let parameters = convert_elements("parameters", message.parameters, |parameter| {
            Ok((parameter.name, require_finite("value", parameter.value)?))
        })?;
        Self::from_parts(&message.name, parameters)
            .map_err(|error| ConversionError::new("", ConversionErrorKind::InvalidValue(Box::new(error))))
    }
}

impl From<&OptimizerConfig> for proto::OptimizerConfig {
    fn from(value: &OptimizerConfig) -> Self {
        let OptimizerConfig { kind, betas, weight_decay, max_gradient_norm } = *value;
        Self {
            kind: kind.to_wire(),
            betas: betas.to_vec(),
            weight_decay: Some(weight_decay),
            max_gradient_norm: Some(max_gradient_norm),
        }
    }
}

impl TryFrom<proto::OptimizerConfig> for OptimizerConfig {
    type Error = ConversionError;

    fn try_from(message: proto::OptimizerConfig) -> Result<Self> {
        Ok(Self {
            kind: convert_enum("kind", message.kind)?,
            betas: convert_finite_array("betas", message.betas)?,
            weight_decay: require_finite("weight_decay", message.weight_decay)?,
            max_gradient_norm: require_finite("max_gradient_norm", message.max_gradient_norm)?,
        })
    }
}

impl WireEnum for OptimizerKind {
    fn to_wire(self) -> i32 {
        let value = match self {
            Self::Adam => proto::OptimizerKind::Adam,
            Self::Muon => proto::OptimizerKind::Muon,
        };
        value.into()
    }
}

impl WireEnum for TrainableLayers {
    fn to_wire(self) -> i32 {
        let value = match self {
            Self::All => proto::TrainableLayers::All,
            Self::Head => proto::TrainableLayers::Head,
        };
        value.into()
    }
}

impl From<&LrSchedule> for proto::LrSchedule {
    fn from(value: &LrSchedule) -> Self {
        let schedule = match value {
            LrSchedule::Constant => lr_schedule::Schedule::Constant(lr_schedule::Constant {}),
            LrSchedule::Linear(linear) => lr_schedule::Schedule::Linear(linear.into()),
            LrSchedule::Wsd(wsd) => lr_schedule::Schedule::Wsd(wsd.into()),
            LrSchedule::Plateau(plateau) => lr_schedule::Schedule::Plateau(plateau.into()),
        };
        Self { schedule: Some(schedule) }
    }
}

impl TryFrom<proto::LrSchedule> for LrSchedule {
    type Error = ConversionError;

    fn try_from(message: proto::LrSchedule) -> Result<Self> {
        Ok(match require_field("schedule", message.schedule)? {
            lr_schedule::Schedule::Constant(_) => Self::Constant,
            lr_schedule::Schedule::Linear(linear) => Self::Linear(convert_field("linear", linear)?),
            lr_schedule::Schedule::Wsd(wsd) => Self::Wsd(convert_field("wsd", wsd)?),
            lr_schedule::Schedule::Plateau(plateau) => Self::Plateau(convert_field("plateau", plateau)?),
        })
    }
}

impl From<&LinearSchedule> for proto::LinearSchedule {
    fn from(value: &LinearSchedule) -> Self {
        let LinearSchedule { warmup, decay } = *value;
        Self { warmup: Some(warmup), decay: Some(decay) }
    }
}

impl TryFrom<proto::LinearSchedule> for LinearSchedule {
    type Error = ConversionError;

    fn try_from(message: proto::LinearSchedule) -> Result<Self> {
        Ok(Self { warmup: require_finite("warmup", message.warmup)?, decay: require_finite("decay", message.decay)? })
    }
}

impl From<&WsdSchedule> for proto::WsdSchedule {
    fn from(value: &WsdSchedule) -> Self {
        let WsdSchedule { warmup_steps, decay } = *value;
        Self { warmup_steps, decay: Some(decay) }
    }
}

impl TryFrom<proto::WsdSchedule> for WsdSchedule {
    type Error = ConversionError;

    fn try_from(message: proto::WsdSchedule) -> Result<Self> {
        Ok(Self { warmup_steps: message.warmup_steps, decay: require_finite("decay", message.decay)? })
    }
}

impl From<&PlateauSchedule> for proto::PlateauSchedule {
    fn from(value: &PlateauSchedule) -> Self {
        let PlateauSchedule { min_delta, patience, factor, stop_after } = *value;
        Self { min_delta: Some(min_delta), patience, factor: Some(factor), stop_after }
    }
}

impl TryFrom<proto::PlateauSchedule> for PlateauSchedule {
    type Error = ConversionError;

    fn try_from(message: proto::PlateauSchedule) -> Result<Self> {
        Ok(Self {
            min_delta: require_finite("min_delta", message.min_delta)?,
            patience: message.patience,
            factor: require_finite("factor", message.factor)?,
            stop_after: message.stop_after,
        })
    }
}
