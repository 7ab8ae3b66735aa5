//! The definition of a network.

mod network;

pub use network::{ExportedNetwork, NetworkConfig, ParameterPatterns};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// The number of unrolled iterations of the constraint layer.
pub const CONSTRAINT_STEPS: usize = 16;

/// The maximum number of per-base features of a network.
pub const MAX_FEATURE_COUNT: usize = 64;

/// The hyperparameters of the built-in network. Every preset is the same network with different values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelConfig {
    /// The width of the embedding, of the BiLSTM's output and of the Transformer.
    pub dim: usize,
    /// The number of Transformer layers.
    pub layers: usize,
    /// The number of attention heads in each Transformer layer.
    pub heads: usize,
    /// The hidden width of the Transformer's feed-forward networks.
    pub ffn: usize,
    /// The channel count of each U-Net level. Each level has half the resolution of the previous one.
    pub channels: Vec<usize>,
    /// The channel count of the full-resolution stage; 0 omits that stage.
    pub top: usize,
    /// The number of residual blocks in each level, in both the contracting and the expanding path.
    pub blocks: usize,
    /// Whether the pair map has product, pair-type, stem and span features. Requires `top`.
    pub priors: bool,
    /// Whether those features include McCaskill base-pair probabilities. Requires `priors`.
    pub thermodynamics: bool,
    /// The energies from which those probabilities are computed.
    #[serde(default, skip_serializing_if = "EnergySet::is_default")]
    pub energies: EnergySet,
    /// The dropout probability.
    pub dropout: f64,
}

impl ModelConfig {
    /// Returns the published network, which has 42 million parameters.
    pub fn paper() -> Self {
        Self {
            dim: 10,
            layers: 6,
            heads: 2,
            ffn: 1024,
            channels: vec![64, 128, 256, 512, 512, 512, 512],
            top: 0,
            blocks: 0,
            priors: false,
            thermodynamics: false,
            energies: EnergySet::Turner2004,
            dropout: 0.2,
        }
    }

    /// Returns the default network: [`Self::compact`] with base-pair probabilities as an input.
    pub fn hybrid() -> Self {
        Self { thermodynamics: true, ..Self::compact() }
    }

    /// Returns a network of 0.47 million parameters.
    pub fn compact() -> Self {
        Self {
            dim: 48,
            layers: 1,
            heads: 2,
            ffn: 96,
            channels: vec![32, 48, 64],
            top: 16,
            blocks: 1,
            priors: true,
            thermodynamics: false,
            energies: EnergySet::Turner2004,
            dropout: 0.0,
        }
    }
}

/// The parameters of the partition function. The values of a set never change.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EnergySet {
    /// The measured free energies of Mathews et al. (2004).
    #[default]
    Turner2004,
    /// Energies that were fitted to Rfam structures by conditional likelihood.
    Learned1,
}

impl EnergySet {
    /// Returns whether this is [`Self::Turner2004`].
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The function from logits to pair scores in `[0, 1]`. A stage inherits it unless its loss requires another.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OutputActivation {
    /// The sigmoid of each pair's logit.
    Sigmoid,
    /// Each base's softmax over its partners and "unpaired", averaged over the two bases of a pair.
    #[serde(rename = "partner")]
    #[strum(serialize = "partner")]
    PartnerSoftmax,
}

/// Everything except the weights that is needed to compute pair scores from a sequence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Architecture {
    /// The function from a sequence to logits.
    #[serde(rename = "shape")]
    pub network: NetworkConfig,
    /// The function from logits to scores.
    #[serde(rename = "scoring")]
    pub activation: OutputActivation,
    /// Whether the scores pass through the constraint layer.
    pub constraint: bool,
    /// The names of the per-base features that the network reads, in the order of its input.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
}

/// The number format of the forward and backward passes. Weights and optimizer state are always float32.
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
pub enum Precision {
    /// IEEE 754 single precision.
    Float32,
    /// 16 bits, with the exponent range of float32.
    Bfloat16,
}
