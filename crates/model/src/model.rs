//! The definition of a model: everything that a backend needs apart from the weights.

use std::fmt::Debug;

use stemloop_core::architecture::{Architecture, ModelConfig, Precision};
use stemloop_core::loss::Loss;
use stemloop_core::memory_estimate::MemoryEstimator;
use stemloop_graph::GraphNetwork;

use crate::backend::Device;
use crate::error::{ArgumentError, Error};
use crate::network::{CONSTRAINT_SCALARS, ExportedNetwork, Initializer, Network, ParameterId, ParameterLayout};

/// Added to the denominators of the losses that are ratios, which are otherwise undefined for a sequence without pairs.
pub const RATIO_EPSILON: f64 = 1e-6;

/// A network with its loss and precision.
pub struct Model {
    /// The sizes of the network, and what follows its logits.
    pub architecture: Architecture,
    /// `None` if the model only computes scores.
    pub loss: Option<Loss>,
    /// The data type of the pair maps.
    pub precision: Precision,
    /// The layers, which refer to their parameters by ID.
    pub network: NetworkKind,
    /// The scalars of the constraint layer, if there is one, in the order of [`CONSTRAINT_SCALARS`].
    pub constraint_scalars: Option<[ParameterId; 7]>,
    /// The location of each parameter in a flat buffer.
    pub layout: ParameterLayout,
}

/// The function from tokens to logits.
pub enum NetworkKind {
    /// The network that every backend implements.
    BuiltIn(Box<Network>),
    /// A user's network, which only the device that compiled it can run.
    Exported(ExportedNetwork),
}

impl Model {
    /// Validates `architecture`, and builds its built-in network.
    pub fn new(architecture: &Architecture, loss: Option<Loss>, precision: Precision) -> Result<Self, Error> {
        let config = architecture.network.as_built_in().ok_or(ArgumentError::GraphMissing)?;
        validate_config(config)?;
        let (network, layout) = Network::build(config, architecture.features.len());
        Ok(Self::assemble(architecture, loss, precision, NetworkKind::BuiltIn(Box::new(network)), layout))
    }

    /// Compiles `network`, whose graph `architecture` must name, for `device`. Only if `is_training` is set can the
    /// model be trained.
    pub fn from_graph(
        device: &dyn Device,
        architecture: &Architecture,
        loss: Option<Loss>,
        precision: Precision,
        network: &GraphNetwork,
        is_training: bool,
    ) -> Result<Self, Error> {
        let digest = network.get_graph().compute_digest();
        if architecture.network.as_exported().is_none_or(|exported| exported.graph != digest)
            || architecture.features.len() != network.get_graph().get_feature_count()
        {
            return Err(ArgumentError::GraphMismatch(digest).into());
        }
        let compiled = device.compile_graph(network.get_graph(), precision, is_training)?;
        let (network, layout) = ExportedNetwork::build(network, compiled);
        Ok(Self::assemble(architecture, loss, precision, NetworkKind::Exported(network), layout))
    }

    /// Appends the constraint layer to the network's `layout`.
    fn assemble(
        architecture: &Architecture,
        loss: Option<Loss>,
        precision: Precision,
        network: NetworkKind,
        mut layout: ParameterLayout,
    ) -> Self {
        let add_scalar =
            |(name, value)| layout.add_parameter(format!("constraint.p.{name}"), &[], Initializer::Constant(value));
        let constraint_scalars = architecture.constraint.then(|| CONSTRAINT_SCALARS.map(add_scalar));
        Self { architecture: architecture.clone(), loss, precision, network, constraint_scalars, layout }
    }

    /// Returns the sizes of the built-in network.
    ///
    /// # Panics
    ///
    /// If the network is exported.
    pub fn get_config(&self) -> &ModelConfig {
        self.architecture.network.as_built_in().expect("only the built-in network's operations read its sizes")
    }

    /// Returns the built-in network, for the CPU backend, which compiles no graph.
    pub(crate) fn get_built_in_network(&self) -> &Network {
        match &self.network {
            NetworkKind::BuiltIn(network) => network,
            NetworkKind::Exported(_) => unreachable!("a model runs only on the device that compiled its graph"),
        }
    }

    /// Returns `None` for the built-in network.
    pub fn get_exported_network(&self) -> Option<&ExportedNetwork> {
        if let NetworkKind::Exported(network) = &self.network { Some(network) } else { None }
    }

    /// Returns the dropout rate of training passes, or `None` if they need no dropout key. An exported network has its
    /// rates in its graph, so it gets a key with a rate of 0.
    pub(crate) fn get_dropout_rate(&self) -> Option<f64> {
        match self.architecture.network.as_built_in() {
            Some(config) => (config.dropout > 0.0).then_some(config.dropout),
            None => Some(0.0),
        }
    }

    /// Whether the network's input includes base-pair probabilities. If so, every sample has them.
    pub fn reads_pair_probabilities(&self) -> bool {
        match &self.network {
            NetworkKind::BuiltIn(_) => self.get_config().thermodynamics,
            NetworkKind::Exported(network) => network.graph.reads_pair_probabilities(),
        }
    }

    /// Returns the estimator for a forward pass, followed by a backward pass if `is_training` is set.
    pub fn get_memory_estimator(&self, is_training: bool) -> MemoryEstimator<'_> {
        MemoryEstimator { architecture: &self.architecture, loss: self.loss, precision: self.precision, is_training }
    }
}

fn validate_config(config: &ModelConfig) -> Result<(), ArgumentError> {
    let require = |is_valid: bool, field, requirement, value: &dyn Debug| {
        if is_valid {
            return Ok(());
        }
        Err(ArgumentError::ModelConfig { field, requirement, value: format!("{value:?}") })
    };
    let ModelConfig { dim, layers, heads, ffn, channels, top, priors, thermodynamics, dropout, .. } = config;
    require(*dim > 0 && dim.is_multiple_of(2), "dim", "be even and positive", dim)?;
    require(*heads > 0 && dim.is_multiple_of(*heads), "heads", "divide `model.dim`", heads)?;
    require(*ffn > 0 || *layers == 0, "ffn", "be positive", ffn)?;
    require(!channels.is_empty() && !channels.contains(&0), "channels", "list positive widths", channels)?;
    require(*top > 0 || !priors, "top", "be positive if `model.priors` is set", top)?;
    require(*priors || !thermodynamics, "priors", "be true if `model.thermodynamics` is set", priors)?;
    require((0.0..1.0).contains(dropout), "dropout", "be at least 0 and less than 1", dropout)
}
