//! The network of a model: the built-in one, or one that was exported from PyTorch.

use serde::{Deserialize, Serialize};

use super::{EnergySet, ModelConfig};
use crate::Digest;

/// The function from a sequence to pair logits, apart from its trained weights.
///
/// It is stored without a tag. The variants have no field name in common, so a release that knows only the built-in
/// network fails to read an exported one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a built-in or an exported network; a later release of stemloop may have written it")]
pub enum NetworkConfig {
    /// The network of the presets, with these hyperparameters.
    BuiltIn(ModelConfig),
    /// A network from a `torch.export` archive.
    Exported(ExportedNetwork),
}

/// A network from a `torch.export` archive, whose graph and initial weights are blobs in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExportedNetwork {
    /// The digest of the blob that holds the graph.
    pub graph: Digest,
    /// The digest of the blob that holds the module's own weights. A stage without a base model starts from them.
    pub initial_weights: Digest,
    /// The number of elements in the graph's parameters.
    pub parameter_count: u64,
    /// Whether the graph has the input `pair_probabilities`.
    pub reads_pair_probabilities: bool,
}

/// Patterns that select parameters of an exported network by name. Both lists are empty for a built-in network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParameterPatterns {
    /// The parameters that are not trained.
    #[serde(default, rename = "freeze")]
    pub frozen: Vec<String>,
    /// The parameters that the strategy `top` trains; empty selects the last module.
    #[serde(default)]
    pub head: Vec<String>,
}

impl ParameterPatterns {
    /// Returns whether both lists are empty.
    pub fn is_empty(&self) -> bool {
        self.frozen.is_empty() && self.head.is_empty()
    }
}

impl NetworkConfig {
    /// Returns the hyperparameters, if the network is built in.
    pub fn as_built_in(&self) -> Option<&ModelConfig> {
        match self {
            Self::BuiltIn(config) => Some(config),
            Self::Exported(_) => None,
        }
    }

    /// Like [`Self::as_built_in`], but mutable.
    pub fn as_built_in_mut(&mut self) -> Option<&mut ModelConfig> {
        match self {
            Self::BuiltIn(config) => Some(config),
            Self::Exported(_) => None,
        }
    }

    /// Returns the reference to the graph, if the network is exported.
    pub fn as_exported(&self) -> Option<&ExportedNetwork> {
        match self {
            Self::BuiltIn(_) => None,
            Self::Exported(network) => Some(network),
        }
    }

    /// Returns whether the network is exported, and therefore runs on libtorch on every device.
    pub fn is_exported(&self) -> bool {
        self.as_exported().is_some()
    }

    /// Returns whether the network's input includes McCaskill base-pair probabilities.
    pub fn reads_pair_probabilities(&self) -> bool {
        match self {
            Self::BuiltIn(config) => config.thermodynamics,
            Self::Exported(network) => network.reads_pair_probabilities,
        }
    }

    /// Returns the energies of the base-pair probabilities.
    pub fn get_energy_set(&self) -> EnergySet {
        self.as_built_in().map_or_default(|config| config.energies)
    }

    /// Returns whether weights of `other` define the same function in this network. Initial weights are irrelevant.
    pub fn accepts_weights_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Exported(network), Self::Exported(other)) => network.graph == other.graph,
            _ => self == other,
        }
    }
}

impl From<ModelConfig> for NetworkConfig {
    fn from(config: ModelConfig) -> Self {
        Self::BuiltIn(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_network_is_stored_as_its_hyperparameters() {
        let json = serde_json::to_string(&ModelConfig::hybrid()).unwrap();
        let network = NetworkConfig::from(ModelConfig::hybrid());
        assert_eq!(serde_json::to_string(&network).unwrap(), json);
        assert_eq!(serde_json::from_str::<NetworkConfig>(&json).unwrap(), network);
    }

    #[test]
    fn stored_exported_network_is_pinned_and_is_not_a_built_in_network() {
        let [graph, weights] = ["aa", "bb"].map(|byte| byte.repeat(32));
        let json = format!(
            r#"{{"graph":"{graph}","initial_weights":"{weights}","parameter_count":7,"reads_pair_probabilities":true}}"#
        );
        let network: NetworkConfig = serde_json::from_str(&json).unwrap();
        assert!(network.is_exported() && network.reads_pair_probabilities());
        assert_eq!(serde_json::to_string(&network).unwrap(), json);
        assert!(serde_json::from_str::<ModelConfig>(&json).is_err());
    }
}
