//! The built-in networks, with their training defaults.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::architecture::{ModelConfig, ParameterPatterns};
use crate::experiment_config::{FamilyFilter, FinetuneConfig, FinetuneStrategy, TrainingConfig};
use crate::loss::{DEFAULT_PW, Loss};
use crate::lr_schedule::{LrSchedule, PlateauSchedule, WsdSchedule};
use crate::optimizer::{OptimizerConfig, OptimizerKind};

/// A network with the training defaults that suit it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Preset {
    /// `compact` with McCaskill base-pair probabilities as an input, and with augmentation.
    Hybrid,
    /// A network of 0.47 million parameters.
    Compact,
    /// The published network of 42 million parameters.
    Paper,
}

impl Preset {
    /// Returns the network's hyperparameters.
    pub fn get_model_config(self) -> ModelConfig {
        match self {
            Self::Hybrid => ModelConfig::hybrid(),
            Self::Compact => ModelConfig::compact(),
            Self::Paper => ModelConfig::paper(),
        }
    }

    /// Returns the default hyperparameters of pre-training.
    pub fn get_pretrain_defaults(self) -> TrainingConfig {
        match self {
            Self::Hybrid => TrainingConfig { mutation_rate: 0.4, ..Self::Compact.get_pretrain_defaults() },
            Self::Compact => TrainingConfig {
                loss: Loss::PartnerSoftmax,
                optimizer: self.get_optimizer(OptimizerKind::Muon),
                learning_rate: self.get_learning_rate(OptimizerKind::Muon),
                schedule: LrSchedule::Wsd(WsdSchedule::default()),
                batch_size: 16,
                epochs: Some(10),
                steps: None,
                mutation_rate: 0.0,
                micro_batch_cells: None,
                shards: None,
            },
            Self::Paper => TrainingConfig {
                loss: Loss::WeightedLogistic { pw: DEFAULT_PW },
                optimizer: self.get_optimizer(OptimizerKind::Adam),
                learning_rate: self.get_learning_rate(OptimizerKind::Adam),
                schedule: LrSchedule::Plateau(PlateauSchedule::default()),
                batch_size: 32,
                epochs: Some(100),
                steps: None,
                mutation_rate: 0.0,
                micro_batch_cells: None,
                shards: None,
            },
        }
    }

    /// Returns the default settings of fine-tuning.
    pub fn get_finetune_defaults(self) -> FinetuneConfig {
        let pretrain_defaults = self.get_pretrain_defaults();
        let build_published_config = |learning_rate| FinetuneConfig {
            families: FamilyFilter::All,
            strategy: FinetuneStrategy::Auto,
            constraint: true,
            parameter_patterns: ParameterPatterns::default(),
            training: TrainingConfig {
                loss: Loss::NegativeF1,
                optimizer: self.get_optimizer(OptimizerKind::Adam),
                learning_rate,
                ..pretrain_defaults
            },
        };
        match self {
            Self::Hybrid => FinetuneConfig {
                families: FamilyFilter::All,
                strategy: FinetuneStrategy::Full,
                constraint: false,
                parameter_patterns: ParameterPatterns::default(),
                training: TrainingConfig { learning_rate: 2e-3, batch_size: 4, ..pretrain_defaults },
            },
            Self::Compact => build_published_config(3e-4),
            Self::Paper => build_published_config(2e-4),
        }
    }

    /// Returns the learning rate for an experiment that selects the optimizer `kind` and sets no `lr`.
    pub fn get_learning_rate(self, kind: OptimizerKind) -> f64 {
        match (self, kind) {
            (Self::Hybrid | Self::Compact, OptimizerKind::Muon) => 4e-3,
            (Self::Hybrid | Self::Compact, OptimizerKind::Adam) | (Self::Paper, OptimizerKind::Muon) => 1e-3,
            (Self::Paper, OptimizerKind::Adam) => 2e-4,
        }
    }

    /// Returns the default hyperparameters of the optimizer `kind`.
    pub fn get_optimizer(self, kind: OptimizerKind) -> OptimizerConfig {
        let betas = match self {
            Self::Hybrid | Self::Compact => [0.9, 0.98],
            Self::Paper => [0.95, 0.98],
        };
        let weight_decay = match kind {
            OptimizerKind::Adam => 0.0,
            OptimizerKind::Muon => 0.05,
        };
        OptimizerConfig { kind, betas, weight_decay, max_gradient_norm: 1.0 }
    }
}
