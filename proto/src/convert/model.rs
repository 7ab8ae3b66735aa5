//! Converts architectures, trained models and dataset references.

use stemloop_core::architecture::{
    Architecture, EnergySet, ExportedNetwork, ModelConfig, NetworkConfig, OutputActivation, ParameterPatterns,
    Precision,
};
use stemloop_core::dataset::DatasetRef;
use stemloop_core::decoding::Decoding;
use stemloop_core::results::TrainedModel;

use super::error::ConversionError;
use super::field::{
    Result, WireEnum, check_optional_finite, convert_enum, convert_field, convert_list, convert_required, format_list,
    parse_field, parse_list, require_field, require_finite,
};
use crate::generated as proto;
use crate::generated::network_config::Kind;

impl From<&NetworkConfig> for proto::NetworkConfig {
    fn from(value: &NetworkConfig) -> Self {
        let kind = match value {
            NetworkConfig::BuiltIn(config) => Kind::BuiltIn(config.into()),
            NetworkConfig::Exported(network) => Kind::Exported(network.into()),
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<proto::NetworkConfig> for NetworkConfig {
    type Error = ConversionError;

    fn try_from(message: proto::NetworkConfig) -> Result<Self> {
        Ok(match require_field("kind", message.kind)? {
            Kind::BuiltIn(config) => Self::BuiltIn(convert_field("built_in", config)?),
            Kind::Exported(network) => Self::Exported(convert_field("exported", network)?),
        })
    }
}

impl From<&ExportedNetwork> for proto::ExportedNetwork {
    fn from(value: &ExportedNetwork) -> Self {
        let ExportedNetwork { graph, initial_weights, parameter_count, reads_pair_probabilities } = *value;
        Self {
            graph: graph.to_string(),
            initial_weights: initial_weights.to_string(),
            parameter_count,
            reads_pair_probabilities,
        }
    }
}

impl TryFrom<proto::ExportedNetwork> for ExportedNetwork {
    type Error = ConversionError;

    fn try_from(message: proto::ExportedNetwork) -> Result<Self> {
        Ok(Self {
            graph: parse_field("graph", &message.graph)?,
            initial_weights: parse_field("initial_weights", &message.initial_weights)?,
            parameter_count: message.parameter_count,
            reads_pair_probabilities: message.reads_pair_probabilities,
        })
    }
}

impl From<&ParameterPatterns> for proto::ParameterPatterns {
    fn from(ParameterPatterns { frozen, head }: &ParameterPatterns) -> Self {
        Self { frozen: frozen.clone(), head: head.clone() }
    }
}

impl From<proto::ParameterPatterns> for ParameterPatterns {
    fn from(proto::ParameterPatterns { frozen, head }: proto::ParameterPatterns) -> Self {
        Self { frozen, head }
    }
}

impl From<&ModelConfig> for proto::ModelConfig {
    fn from(value: &ModelConfig) -> Self {
        let ModelConfig {
            dim,
            layers,
            heads,
            ffn,
            ref channels,
            top,
            blocks,
            priors,
            thermodynamics,
            energies,
            dropout,
        } = *value;
        Self {
            dim: dim as u64,
            layers: layers as u64,
            heads: heads as u64,
            ffn: ffn as u64,
            channels: channels.iter().map(|&value| value as u64).collect(),
            top: top as u64,
            blocks: blocks as u64,
            priors,
            thermodynamics,
            energies: energies.to_wire(),
            dropout: Some(dropout),
        }
    }
}

impl TryFrom<proto::ModelConfig> for ModelConfig {
    type Error = ConversionError;

    fn try_from(message: proto::ModelConfig) -> Result<Self> {
        Ok(Self {
            dim: convert_field("dim", message.dim)?,
            layers: convert_field("layers", message.layers)?,
            heads: convert_field("heads", message.heads)?,
            ffn: convert_field("ffn", message.ffn)?,
            channels: convert_list("channels", message.channels)?,
            top: convert_field("top", message.top)?,
            blocks: convert_field("blocks", message.blocks)?,
            priors: message.priors,
            thermodynamics: message.thermodynamics,
            energies: convert_enum("energies", message.energies)?,
            dropout: require_finite("dropout", message.dropout)?,
        })
    }
}

impl From<&Architecture> for proto::Architecture {
    fn from(value: &Architecture) -> Self {
        let Architecture { ref network, activation, constraint, ref features } = *value;
        Self { network: Some(network.into()), activation: activation.to_wire(), constraint, features: features.clone() }
    }
}

impl TryFrom<proto::Architecture> for Architecture {
    type Error = ConversionError;

    fn try_from(message: proto::Architecture) -> Result<Self> {
        Ok(Self {
            network: convert_required("network", message.network)?,
            activation: convert_enum("activation", message.activation)?,
            constraint: message.constraint,
            features: message.features,
        })
    }
}

impl WireEnum for EnergySet {
    fn to_wire(self) -> i32 {
        let value = match self {
            Self::Turner2004 => proto::EnergySet::Unspecified,
            Self::Learned1 => proto::EnergySet::Learned1,
        };
        value.into()
    }
}

impl WireEnum for OutputActivation {
    fn to_wire(self) -> i32 {
        let value = match self {
            Self::Sigmoid => proto::OutputActivation::Sigmoid,
            Self::PartnerSoftmax => proto::OutputActivation::PartnerSoftmax,
        };
        value.into()
    }
}

impl WireEnum for Precision {
    fn to_wire(self) -> i32 {
        let value = match self {
            Self::Float32 => proto::Precision::Float32,
            Self::Bfloat16 => proto::Precision::Bfloat16,
        };
        value.into()
    }
}

impl From<&Decoding> for proto::Decoding {
    fn from(value: &Decoding) -> Self {
        let Decoding { threshold, blend } = *value;
        Self { threshold: Some(threshold), blend: Some(blend) }
    }
}

impl TryFrom<proto::Decoding> for Decoding {
    type Error = ConversionError;

    fn try_from(message: proto::Decoding) -> Result<Self> {
        Ok(Self {
            threshold: require_finite("threshold", message.threshold)?,
            blend: require_finite("blend", message.blend)?,
        })
    }
}

impl From<&TrainedModel> for proto::TrainedModel {
    fn from(value: &TrainedModel) -> Self {
        let TrainedModel { ref architecture, ref weights, ref decoding, valid_f1, ref trained_on } = *value;
        Self {
            architecture: Some(architecture.into()),
            weights: weights.to_string(),
            decoding: Some(decoding.into()),
            valid_f1,
            trained_on: format_list(trained_on),
        }
    }
}

impl TryFrom<proto::TrainedModel> for TrainedModel {
    type Error = ConversionError;

    fn try_from(message: proto::TrainedModel) -> Result<Self> {
        Ok(Self {
            architecture: convert_required("architecture", message.architecture)?,
            weights: parse_field("weights", &message.weights)?,
            decoding: convert_required("decoding", message.decoding)?,
            valid_f1: check_optional_finite("valid_f1", message.valid_f1)?,
            trained_on: parse_list("trained_on", message.trained_on)?,
        })
    }
}

impl From<&DatasetRef> for proto::DatasetRef {
    fn from(value: &DatasetRef) -> Self {
        let DatasetRef { ref blob, train_count, valid_count, test_count, max_length, train_cells } = *value;
        Self {
            blob: blob.to_string(),
            train_count: train_count as u64,
            valid_count: valid_count as u64,
            test_count: test_count as u64,
            max_length: max_length as u64,
            train_cells,
        }
    }
}

impl TryFrom<proto::DatasetRef> for DatasetRef {
    type Error = ConversionError;

    fn try_from(message: proto::DatasetRef) -> Result<Self> {
        Ok(Self {
            blob: parse_field("blob", &message.blob)?,
            train_count: convert_field("train_count", message.train_count)?,
            valid_count: convert_field("valid_count", message.valid_count)?,
            test_count: convert_field("test_count", message.test_count)?,
            max_length: convert_field("max_length", message.max_length)?,
            train_cells: message.train_cells,
        })
    }
}
