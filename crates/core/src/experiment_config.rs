//! What an experiment trains, with every default resolved. The `stemloop-config` crate builds it from a file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::architecture::{NetworkConfig, ParameterPatterns, Precision};
use crate::loss::Loss;
use crate::lr_schedule::LrSchedule;
use crate::optimizer::OptimizerConfig;

/// The settings that determine an experiment's models.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExperimentConfig {
    /// The seed of weight initialization, batch order, dropout and augmentation.
    pub seed: u64,
    /// How records are filtered and split.
    pub data: DataConfig,
    /// The network.
    #[serde(rename = "shape")]
    pub network: NetworkConfig,
    /// The number format; `None` selects the one at which the device class is fastest.
    pub precision: Option<Precision>,
    /// The source of the pre-trained models.
    pub pretrain: PretrainMode,
    /// Per-family fine-tuning; `None` skips it.
    pub finetune: Option<FinetuneConfig>,
}

/// How an experiment filters and splits its records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataConfig {
    /// Shorter sequences are dropped. In bases.
    pub min_length: usize,
    /// Longer sequences are dropped. In bases.
    pub max_length: usize,
    /// The sequence identity, from 0 to 1, at which two sequences are near-duplicates; `None` disables that filter.
    pub dedup: Option<f64>,
    /// The fractions of training, validation and test records.
    pub split: [f64; 3],
    /// The families whose records are kept.
    pub families: FamilyFilter,
    /// The families that are used only for testing.
    pub holdout: Vec<String>,
    /// Whether only structures with a pseudoknot are kept.
    pub pseudoknots_only: bool,
    /// Whether an invalid record is dropped instead of being an error.
    pub skip_invalid: bool,
    /// The names of the per-base features that are read with each record, and that the network receives in this order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
}

/// A selection of RNA families.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FamilyFilter {
    /// Every family.
    All,
    /// The families with these names.
    Only(Vec<String>),
}

impl FamilyFilter {
    /// Returns the selected names, or `None` if every family is selected.
    pub fn get_names(&self) -> Option<&[String]> {
        match self {
            Self::All => None,
            Self::Only(names) => Some(names),
        }
    }

    /// Returns whether `family` is selected.
    pub fn contains(&self, family: &str) -> bool {
        self.get_names().is_none_or(|names| names.iter().any(|name| name == family))
    }
}

/// The source of an experiment's pre-trained models.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PretrainMode {
    /// There are none: each family trains from the network's initial weights.
    Skip,
    /// The pre-trained models of the model set with this reference are used unchanged.
    #[serde(rename = "from")]
    Reuse(String),
    /// The experiment trains them.
    Train(Box<PretrainConfig>),
}

impl PretrainMode {
    /// Returns the reference of the model set that the experiment starts from, if any.
    pub fn get_base_model(&self) -> Option<&str> {
        match self {
            Self::Skip => None,
            Self::Reuse(reference) => Some(reference),
            Self::Train(config) => config.base_model.as_deref(),
        }
    }
}

/// The settings of pre-training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PretrainConfig {
    /// The reference of a model set whose pre-trained models are trained further, in that set's buckets.
    #[serde(rename = "from")]
    pub base_model: Option<String>,
    /// The families to train on.
    pub families: FamilyFilter,
    /// The maximum sequence length of each model, ascending. The last equals [`DataConfig::max_length`].
    pub buckets: Vec<usize>,
    /// The search for the loss's `pw`; `None` uses the value in `training`.
    #[serde(rename = "search")]
    pub pw_search: Option<PwSearch>,
    /// The parameters of an exported network that are trained.
    #[serde(default, rename = "parameters", skip_serializing_if = "ParameterPatterns::is_empty")]
    pub parameter_patterns: ParameterPatterns,
    /// The training hyperparameters.
    pub training: TrainingConfig,
}

/// A search for `pw`, the weight of positive pairs, by short training stages (probes).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PwSearch {
    /// The lower bound of the search interval.
    pub low: f64,
    /// The upper bound of the search interval.
    pub high: f64,
    /// The step count of a probe; `None` for a tenth of pre-training's.
    pub steps: Option<u64>,
}

/// The settings of per-family fine-tuning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FinetuneConfig {
    /// The families that each get a model.
    pub families: FamilyFilter,
    /// Which layers are trained.
    pub strategy: FinetuneStrategy,
    /// Whether the fine-tuned models have the constraint layer.
    pub constraint: bool,
    /// The parameters of an exported network that are trained.
    #[serde(default, rename = "parameters", skip_serializing_if = "ParameterPatterns::is_empty")]
    pub parameter_patterns: ParameterPatterns,
    /// The training hyperparameters.
    pub training: TrainingConfig,
}

/// Which layers fine-tuning trains.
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
pub enum FinetuneStrategy {
    /// Chooses `full` or `top` from the family's record count and the pre-trained model's F1 on it.
    Auto,
    /// Trains every layer.
    Full,
    /// Trains only the output layer and the constraint layer.
    #[serde(rename = "top")]
    #[strum(serialize = "top")]
    Head,
}

/// The hyperparameters that pre-training and fine-tuning both have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainingConfig {
    /// The loss function.
    pub loss: Loss,
    /// The optimizer.
    pub optimizer: OptimizerConfig,
    /// The peak learning rate.
    #[serde(rename = "lr")]
    pub learning_rate: f64,
    /// The learning-rate schedule.
    pub schedule: LrSchedule,
    /// The number of sequences in a step, over all workers.
    #[serde(rename = "batch")]
    pub batch_size: usize,
    /// The limit on epochs. Training ends at whichever of `epochs` and `steps` comes first; at least one is set.
    pub epochs: Option<u64>,
    /// The limit on steps.
    pub steps: Option<u64>,
    /// The maximum fraction of a sequence that [`crate::augmentation`] mutates; 0 disables it.
    #[serde(rename = "mutate")]
    pub mutation_rate: f64,
    /// The size limit of a micro-batch, in cells; `None` for the default of the network and the device class.
    pub micro_batch_cells: Option<u64>,
    /// The minimum number of micro-batches in a full step; `None` leaves it to `micro_batch_cells`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shards: Option<usize>,
}

impl TrainingConfig {
    /// Returns the number of steps on `record_count` training records, unless training stops early.
    pub fn count_steps(&self, record_count: usize) -> u64 {
        let count_epoch_steps = |epochs: u64| epochs.saturating_mul(record_count.div_ceil(self.batch_size) as u64);
        self.epochs.map(count_epoch_steps).into_iter().chain(self.steps).min().unwrap_or(0)
    }
}
