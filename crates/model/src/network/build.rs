//! The names, shapes and initializers of the parameters, all as in the corresponding PyTorch modules.
//!
//! A name seeds its parameter's initial values, and the order of declaration is the order of a stored training state.

use stemloop_core::architecture::ModelConfig;

use super::layout::{Initializer, ParameterLayout};
use super::pair_features::{SPAN_BIN_COUNT, TOKEN_COUNT, count_cell_features};
use super::{
    Affine, Conv, ConvKind, Encoder, FullResolutionStage, Lstm, Network, PriorLayers, ResidualBlock, TransformerLayer,
    UNetLevel,
};
use crate::features::{CHANNELS_PER_FEATURE, PARAMETER_PREFIX};

const ZERO: Initializer = Initializer::Constant(0.0);

impl Network {
    pub(crate) fn build(config: &ModelConfig, feature_count: usize) -> (Self, ParameterLayout) {
        let mut builder = NetworkBuilder::default();
        let encoder = builder.add_encoder(config, feature_count);
        let unet_channels = if config.top > 0 { [config.top; 2] } else { [2 * config.dim, 1] };
        let unet = builder.add_unet_level("unet", unet_channels, &config.channels, config.blocks);
        let full_resolution = (config.top > 0).then(|| builder.add_full_resolution_stage(config));

        let mut layout = builder.layout;
        layout.set_head_start(full_resolution.as_ref().map_or(unet.up.weight, |stage| stage.output.weight));
        (Self { encoder, unet, full_resolution }, layout)
    }
}

#[derive(Default)]
struct NetworkBuilder {
    layout: ParameterLayout,
}

impl NetworkBuilder {
    fn add_encoder(&mut self, config: &ModelConfig, feature_count: usize) -> Encoder {
        let dim = config.dim;
        Encoder {
            embedding: self.layout.add_parameter(
                "encoder.embed.weight".into(),
                &[TOKEN_COUNT, dim],
                Initializer::Normal,
            ),
            // They start at zero, so that adding a feature to a trained network does not change its output.
            feature_tables: (0..feature_count)
                .map(|index| format!("{PARAMETER_PREFIX}{index}"))
                .map(|name| self.layout.add_parameter(name, &[CHANNELS_PER_FEATURE, dim], ZERO))
                .collect(),
            lstm: ["encoder.ahead", "encoder.back"].map(|name| self.add_lstm(name, dim)),
            layers: (0..config.layers)
                .map(|index| self.add_transformer_layer(&format!("encoder.layers.{index}"), config))
                .collect(),
            norm: self.add_norm("encoder.norm", dim),
        }
    }

    fn add_lstm(&mut self, name: &str, dim: usize) -> Lstm {
        let hidden_size = dim / 2;
        let gate_count = 4 * hidden_size;
        let initializer = get_default_initializer(hidden_size);
        let [input, hidden] = [("ih", dim), ("hh", hidden_size)].map(|(suffix, input_size)| Affine {
            weight: self.layout.add_parameter(
                format!("{name}.weight_{suffix}_l0"),
                &[gate_count, input_size],
                initializer,
            ),
            bias: self.layout.add_parameter(format!("{name}.bias_{suffix}_l0"), &[gate_count], initializer),
        });
        Lstm { input, hidden }
    }

    fn add_transformer_layer(&mut self, name: &str, &ModelConfig { dim, ffn, .. }: &ModelConfig) -> TransformerLayer {
        let xavier = Initializer::Uniform((6.0 / (4 * dim) as f32).sqrt());
        TransformerLayer {
            attention_norm: self.add_norm(&format!("{name}.norm1"), dim),
            query_key_value: self.add_affine(
                &format!("{name}.self_attn.in_proj_"),
                &[3 * dim, dim],
                3 * dim,
                [xavier, ZERO],
            ),
            attention_out: self.add_affine(
                &format!("{name}.self_attn.out_proj."),
                &[dim, dim],
                dim,
                [get_default_initializer(dim), ZERO],
            ),
            ffn_norm: self.add_norm(&format!("{name}.norm2"), dim),
            ffn_in: self.add_linear(&format!("{name}.linear1"), dim, ffn),
            ffn_out: self.add_linear(&format!("{name}.linear2"), ffn, dim),
        }
    }

    /// `widths` has the channel count of this level, followed by those of the inner levels.
    fn add_unet_level(
        &mut self,
        name: &str,
        [input_channels, output_channels]: [usize; 2],
        widths: &[usize],
        block_count: usize,
    ) -> UNetLevel {
        let width = widths[0];
        let inner_widths = &widths[1..];
        let concatenates_skip = !inner_widths.is_empty() && block_count == 0;
        let up_input_channels = if concatenates_skip { 2 * width } else { width };
        UNetLevel {
            down: self.add_conv(&format!("{name}.down"), input_channels, width, ConvKind::Downsample),
            down_norm: self.add_norm(&format!("{name}.down_norm"), width),
            down_blocks: self.add_residual_blocks(&format!("{name}.before"), width, block_count),
            inner: (!inner_widths.is_empty()).then(|| {
                let inner = self.add_unet_level(&format!("{name}.inner"), [width; 2], inner_widths, block_count);
                (Box::new(inner), self.add_norm(&format!("{name}.inner_norm"), width))
            }),
            up_blocks: self.add_residual_blocks(&format!("{name}.after"), width, block_count),
            up: self.add_conv(&format!("{name}.up"), up_input_channels, output_channels, ConvKind::Upsample),
        }
    }

    fn add_residual_blocks(&mut self, name: &str, width: usize, count: usize) -> Vec<ResidualBlock> {
        (0..count).map(|index| self.add_residual_block(&format!("{name}.{index}"), width)).collect()
    }

    /// The second kernel starts at zero, so that a new block is close to the identity.
    fn add_residual_block(&mut self, name: &str, width: usize) -> ResidualBlock {
        let norm = self.add_norm(&format!("{name}.norm"), width);
        let first = self.add_conv(&format!("{name}.first"), width, width, ConvKind::Stride1);
        let initializers = [ZERO, get_default_initializer(9 * width)];
        let Affine { weight, bias } =
            self.add_affine(&format!("{name}.second."), &[width, width, 3, 3], width, initializers);
        ResidualBlock { norm, first, second: Conv { weight, bias, kind: ConvKind::Stride1 } }
    }

    fn add_full_resolution_stage(&mut self, config: &ModelConfig) -> FullResolutionStage {
        let &ModelConfig { dim, top: width, priors, .. } = config;
        FullResolutionStage {
            row: self.add_linear("row", dim, width),
            column: self.add_linear("column", dim, width),
            priors: priors.then(|| PriorLayers {
                left: self.add_linear("left", dim, width),
                right: self.add_linear("right", dim, width),
                features: self.add_linear("priors", count_cell_features(config) + SPAN_BIN_COUNT, width),
            }),
            head: self.add_conv("head", width, width, ConvKind::Stride1),
            output: self.add_linear("out", width, 1),
        }
    }

    fn add_conv(&mut self, name: &str, input_channels: usize, output_channels: usize, kind: ConvKind) -> Conv {
        let shape = match kind {
            ConvKind::Stride1 => [output_channels, input_channels, 3, 3],
            ConvKind::Downsample => [output_channels, input_channels, 4, 4],
            ConvKind::Upsample => [input_channels, output_channels, 4, 4],
        };
        let initializer = get_default_initializer(shape[1..].iter().product());
        let Affine { weight, bias } = self.add_affine(&format!("{name}."), &shape, output_channels, [initializer; 2]);
        Conv { weight, bias, kind }
    }

    fn add_linear(&mut self, name: &str, input_size: usize, output_size: usize) -> Affine {
        let initializers = [get_default_initializer(input_size); 2];
        self.add_affine(&format!("{name}."), &[output_size, input_size], output_size, initializers)
    }

    fn add_norm(&mut self, name: &str, width: usize) -> Affine {
        self.add_affine(&format!("{name}."), &[width], width, [Initializer::Constant(1.0), ZERO])
    }

    fn add_affine(
        &mut self,
        prefix: &str,
        weight_shape: &[usize],
        bias_size: usize,
        [weight_initializer, bias_initializer]: [Initializer; 2],
    ) -> Affine {
        Affine {
            weight: self.layout.add_parameter(format!("{prefix}weight"), weight_shape, weight_initializer),
            bias: self.layout.add_parameter(format!("{prefix}bias"), &[bias_size], bias_initializer),
        }
    }
}

/// PyTorch's default for linear layers, convolutions and LSTMs.
fn get_default_initializer(fan_in: usize) -> Initializer {
    Initializer::Uniform((fan_in as f32).sqrt().recip())
}
