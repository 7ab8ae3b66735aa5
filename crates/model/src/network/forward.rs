//! The forward pass, written once over the operations that each backend implements.
//!
//! The expression `&{ map }` moves a map into a temporary, which is dropped right after its last use. That determines
//! the peak memory for a long sequence.

use super::layout::ParameterId;
use super::{Affine, Conv, Encoder, FullResolutionStage, Lstm, Network, ResidualBlock, UNetLevel};

/// Negative slopes of the activation that follows a normalization.
const LEAKY_RELU_SLOPE: f32 = 0.2;
const RELU_SLOPE: f32 = 0.0;
const IDENTITY_SLOPE: f32 = 1.0;

/// The operations of one pass over one micro-batch. No result for a sequence depends on other sequences or on padding.
pub trait NetworkOps {
    /// One vector per base.
    type Sequence;
    /// One vector per cell, at some level of the U-Net.
    type Map;
    /// One value per cell, symmetric in the two bases.
    type Logits;

    /// Looks up each base's token in `table`.
    fn embed_tokens(&mut self, table: ParameterId) -> Self::Sequence;

    /// Returns `x` plus, for each per-base feature, the product of its [channels](crate::features) and its table.
    fn add_features(&mut self, x: Self::Sequence, tables: &[ParameterId]) -> Self::Sequence;

    /// Returns `x` plus the concatenated outputs of the forward and the reverse direction.
    fn add_bilstm(&mut self, x: Self::Sequence, directions: [Lstm; 2]) -> Self::Sequence;

    /// Applies a linear layer to each base.
    fn apply_linear(&mut self, x: &Self::Sequence, layer: Affine) -> Self::Sequence;

    /// Normalizes each base over its channels.
    fn normalize_sequence(&mut self, x: &Self::Sequence, norm: Affine) -> Self::Sequence;

    /// Applies multi-head self-attention, with dropout on the attention weights.
    fn apply_attention(&mut self, query_key_value: Self::Sequence) -> Self::Sequence;

    /// Returns `dropout(relu(x))`.
    fn apply_relu_dropout(&mut self, x: Self::Sequence) -> Self::Sequence;

    /// Returns `x + dropout(residual)`.
    fn add_residual(&mut self, x: Self::Sequence, residual: Self::Sequence) -> Self::Sequence;

    /// Returns `relu(row[i] + column[j] + left[i] · right[j] + features(i, j))` for each cell. `priors` has
    /// `[left, right]` and the layer `features`; without it the last two terms are omitted.
    fn build_pair_map(
        &mut self,
        row_and_column: [Self::Sequence; 2],
        priors: Option<([Self::Sequence; 2], Affine)>,
    ) -> Self::Map;

    /// Applies `down` to the map whose cell (i, j) is the concatenation of `x[i]` and `x[j]`.
    fn convolve_concatenated_pairs(&mut self, x: Self::Sequence, down: Conv) -> Self::Map;

    /// Applies `conv`, and then `epilogue`.
    fn convolve_map(&mut self, x: &Self::Map, conv: Conv, epilogue: Epilogue<Self::Map>) -> Self::Map;

    /// Normalizes each cell over its channels, multiplies negative values by `negative_slope`, and adds `skip`.
    fn normalize_map(&mut self, x: &Self::Map, norm: Affine, negative_slope: f32, skip: Option<Self::Map>)
    -> Self::Map;

    /// Concatenates the channels of two maps.
    fn concatenate_maps(&mut self, first: Self::Map, second: Self::Map) -> Self::Map;

    /// Returns `output(relu(head(x)))`, averaged with its transpose.
    fn project_logits(&mut self, x: Self::Map, head: Conv, output: Affine) -> Self::Logits;

    /// Returns `up(x)`, which has one channel, averaged with its transpose.
    fn upsample_logits(&mut self, x: Self::Map, up: Conv) -> Self::Logits;
}

/// The element-wise operation after a convolution, which a backend may fuse with it.
pub enum Epilogue<Map> {
    /// No operation. The result may only be passed to [`NetworkOps::normalize_map`], since its padding may be unmasked.
    None,
    /// Applies ReLU.
    Relu,
    /// Adds a skip connection.
    Add(Map),
}

impl Network {
    /// Runs the network on the micro-batch of `ops`.
    pub fn compute_logits<Ops: NetworkOps>(&self, ops: &mut Ops) -> Ops::Logits {
        let encoded = self.encoder.encode_sequence(ops);
        let Some(stage) = &self.full_resolution else {
            let downsampled = ops.convolve_concatenated_pairs(encoded, self.unet.down);
            let body_output = self.unet.apply_body(ops, downsampled);
            return ops.upsample_logits(body_output, self.unet.up);
        };
        let pair_map = stage.build_pair_map(ops, &encoded);
        let downsampled = ops.convolve_map(&pair_map, self.unet.down, Epilogue::None);
        let body_output = self.unet.apply_body(ops, downsampled);
        let upsampled = ops.convolve_map(&{ body_output }, self.unet.up, Epilogue::Add(pair_map));
        ops.project_logits(upsampled, stage.head, stage.output)
    }
}

impl Encoder {
    fn encode_sequence<Ops: NetworkOps>(&self, ops: &mut Ops) -> Ops::Sequence {
        let mut embedded = ops.embed_tokens(self.embedding);
        if !self.feature_tables.is_empty() {
            embedded = ops.add_features(embedded, &self.feature_tables);
        }
        let mut x = ops.add_bilstm(embedded, self.lstm);
        for layer in &self.layers {
            let y = ops.normalize_sequence(&x, layer.attention_norm);
            let y = ops.apply_linear(&y, layer.query_key_value);
            let y = ops.apply_attention(y);
            let y = ops.apply_linear(&y, layer.attention_out);
            x = ops.add_residual(x, y);

            let y = ops.normalize_sequence(&x, layer.ffn_norm);
            let y = ops.apply_linear(&y, layer.ffn_in);
            let y = ops.apply_relu_dropout(y);
            let y = ops.apply_linear(&y, layer.ffn_out);
            x = ops.add_residual(x, y);
        }
        ops.normalize_sequence(&x, self.norm)
    }
}

impl FullResolutionStage {
    fn build_pair_map<Ops: NetworkOps>(&self, ops: &mut Ops, encoded: &Ops::Sequence) -> Ops::Map {
        let mut apply_layers = |layers: [Affine; 2]| layers.map(|layer| ops.apply_linear(encoded, layer));
        let row_and_column = apply_layers([self.row, self.column]);
        let priors = self.priors.as_ref().map(|priors| (apply_layers([priors.left, priors.right]), priors.features));
        ops.build_pair_map(row_and_column, priors)
    }
}

impl UNetLevel {
    /// Applies all layers between this level's `down` and its `up`.
    fn apply_body<Ops: NetworkOps>(&self, ops: &mut Ops, downsampled: Ops::Map) -> Ops::Map {
        let x = ops.normalize_map(&{ downsampled }, self.down_norm, LEAKY_RELU_SLOPE, None);
        let mut x = self.down_blocks.iter().fold(x, |x, block| block.apply_block(ops, x));
        if let Some((inner, norm)) = &self.inner {
            let y = ops.convolve_map(&x, inner.down, Epilogue::None);
            let y = inner.apply_body(ops, y);
            let y = ops.convolve_map(&{ y }, inner.up, Epilogue::None);
            // Plain pix2pix concatenates the skip connection. With residual blocks it is added.
            x = if self.up_blocks.is_empty() {
                let y = ops.normalize_map(&{ y }, *norm, RELU_SLOPE, None);
                ops.concatenate_maps(y, x)
            } else {
                ops.normalize_map(&{ y }, *norm, RELU_SLOPE, Some(x))
            };
        }
        self.up_blocks.iter().fold(x, |x, block| block.apply_block(ops, x))
    }
}

impl ResidualBlock {
    fn apply_block<Ops: NetworkOps>(&self, ops: &mut Ops, x: Ops::Map) -> Ops::Map {
        let y = ops.normalize_map(&x, self.norm, IDENTITY_SLOPE, None);
        let y = ops.convolve_map(&{ y }, self.first, Epilogue::Relu);
        ops.convolve_map(&y, self.second, Epilogue::Add(x))
    }
}
