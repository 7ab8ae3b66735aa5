//! The `model` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stemloop_core::architecture::{EnergySet, ModelConfig};
use stemloop_core::preset::Preset;

use super::defaults::TrainingDefaults;
use crate::error::ConfigError;
use crate::fields::combinators::OneOrMany;
use crate::fields::names::Name;
use crate::fields::numbers::{FractionBelowOne, Integer};
use crate::node::Node;

const MAX_UNET_LEVELS: usize = 12;

/// A network that was exported from PyTorch, or a preset with changes. Each key defaults to the value of the preset.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub struct ModelSection {
    /// A `.pt2` archive from `stemloop.torch.export_model`: a path relative to this file, or a URL. It excludes all
    /// other keys of this section.
    #[schemars(with = "Option<String>")]
    path: Option<Name>,
    /// The network sizes and training defaults to start from. Default: `hybrid`.
    preset: Option<Preset>,
    /// The width of the encoder. It must be even and a multiple of `heads`.
    dim: Option<Integer<usize, 2, 4096>>,
    /// The number of Transformer layers.
    layers: Option<Integer<usize, 0, 64>>,
    /// The number of attention heads.
    heads: Option<Integer<usize, 1, 64>>,
    /// The width of the Transformer's feed-forward layers.
    ffn: Option<Integer<usize, 1, 16384>>,
    /// The width of each U-Net level, for 1 to 12 levels.
    channels: Option<OneOrMany<Integer<usize, 1, 2048>>>,
    /// The width of the full-resolution stage, or 0 for none.
    top: Option<Integer<usize, 0, 1024>>,
    /// The number of residual blocks per U-Net level.
    blocks: Option<Integer<usize, 0, 32>>,
    /// Whether to add pair type, stem and span features. Requires `top` above 0.
    priors: Option<bool>,
    /// Whether to add base-pair probabilities (McCaskill) as a feature. Requires `priors`.
    thermodynamics: Option<bool>,
    /// The energies from which `thermodynamics` computes its probabilities. Default: `turner2004`.
    energies: Option<EnergySet>,
    /// The dropout probability in the Transformer.
    dropout: Option<FractionBelowOne>,
}

impl ModelSection {
    pub fn from_preset(preset: Preset) -> Self {
        Self { preset: Some(preset), ..Self::default() }
    }

    pub fn get_training_defaults(&self) -> TrainingDefaults {
        if self.path.is_some() { TrainingDefaults::Exported } else { TrainingDefaults::Preset(self.get_preset()) }
    }

    /// Returns the `path` key relative to the working directory, if it is set.
    pub fn resolve_path(&self, node: &Node) -> Result<Option<String>, ConfigError> {
        let Some(Name(path)) = &self.path else { return Ok(None) };
        let mut entries = node.list_entries().into_iter();
        if let Some((_, other)) = entries.find(|(name, other)| *name != "path" && other.is_present()) {
            let message = "applies only to the built-in network, and `model.path` names an exported one; remove it, \
                           and change the PyTorch module instead";
            return Err(other.create_error(message));
        }
        Ok(Some(node.source_map.resolve_location(&node.get("path").key, path)))
    }

    fn get_preset(&self) -> Preset {
        self.preset.unwrap_or(Preset::Hybrid)
    }

    pub fn resolve(self, node: &Node) -> Result<ModelConfig, ConfigError> {
        let defaults = self.get_preset().get_model_config();
        let priors = self.priors.unwrap_or(defaults.priors);
        let config = ModelConfig {
            dim: self.dim.map_or(defaults.dim, Integer::get),
            layers: self.layers.map_or(defaults.layers, Integer::get),
            heads: self.heads.map_or(defaults.heads, Integer::get),
            ffn: self.ffn.map_or(defaults.ffn, Integer::get),
            channels: self.channels.map_or(defaults.channels, |widths| widths.map_items(Integer::get)),
            top: self.top.map_or(defaults.top, Integer::get),
            blocks: self.blocks.map_or(defaults.blocks, Integer::get),
            priors,
            thermodynamics: self.thermodynamics.unwrap_or(defaults.thermodynamics && priors),
            energies: self.energies.unwrap_or(defaults.energies),
            dropout: self.dropout.map_or(defaults.dropout, FractionBelowOne::get),
        };
        if !config.dim.is_multiple_of(2) || !config.dim.is_multiple_of(config.heads) {
            let message = format!("must be even and a multiple of `heads` ({}), but is {}", config.heads, config.dim);
            return Err(node.get("dim").create_error(message));
        }
        if !(1..=MAX_UNET_LEVELS).contains(&config.channels.len()) {
            return Err(node.get("channels").create_value_error(&format!("a list of 1 to {MAX_UNET_LEVELS} widths")));
        }
        if config.priors && config.top == 0 {
            let message = "must be above 0 when `priors` is true; set `top`, or `priors: false`";
            return Err(node.get("top").create_error(message));
        }
        if config.thermodynamics && !config.priors {
            let message = "is one of the priors; set `priors: true`, or remove it";
            return Err(node.get("thermodynamics").create_error(message));
        }
        if !config.thermodynamics && !config.energies.is_default() {
            let message = "applies only to base-pair probabilities; set `thermodynamics: true`, or remove it";
            return Err(node.get("energies").create_error(message));
        }
        Ok(config)
    }

    pub fn from_config(config: &ModelConfig) -> Self {
        Self {
            path: None,
            preset: None,
            dim: Some(Integer(config.dim)),
            layers: Some(Integer(config.layers)),
            heads: Some(Integer(config.heads)),
            ffn: Some(Integer(config.ffn)),
            channels: Some(config.channels.iter().copied().map(Integer).collect()),
            top: Some(Integer(config.top)),
            blocks: Some(Integer(config.blocks)),
            priors: Some(config.priors),
            thermodynamics: Some(config.thermodynamics),
            energies: Some(config.energies).filter(|energies| !energies.is_default()),
            dropout: Some(FractionBelowOne(config.dropout)),
        }
    }
}
