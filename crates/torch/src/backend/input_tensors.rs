//! The tensors that a pass derives from its input buffer, on the device.

use stemloop_model::features::VALUE_SCALE;
use stemloop_model::network::pair_features::{
    MIN_SPAN, PADDING_TOKEN, SPAN_BIN_COUNT, SPAN_TABLE_SIZE, STEM_WINDOW, TOKEN_COUNT, compute_span_bins,
    get_pair_strength,
};
use tch::{Device, Kind, Tensor};

use super::device_input::PaddedShape;
use super::input_views::InputViews;
use crate::tensor::upload_values_async;

/// Constant tables on the device.
pub struct LookupTables {
    /// [TOKEN_COUNT · TOKEN_COUNT].
    pair_strengths: Tensor,
    /// [SPAN_TABLE_SIZE, SPAN_BIN_COUNT].
    span_bins: Tensor,
}

impl LookupTables {
    pub fn upload(device: Device) -> Self {
        let tokens = 0..TOKEN_COUNT as u8;
        let list_strengths = |first| tokens.clone().map(move |second| get_pair_strength(first, second));
        let pair_strengths: Vec<u8> = tokens.clone().flat_map(list_strengths).collect();
        let span_bins: Vec<f32> = (0..SPAN_TABLE_SIZE).flat_map(compute_span_bins).collect();
        Self {
            span_bins: upload_values_async(&span_bins, device).view([-1, SPAN_BIN_COUNT as i64]),
            pair_strengths: upload_values_async(&pair_strengths, device),
        }
    }

    pub fn shallow_clone(&self) -> Self {
        Self { pair_strengths: self.pair_strengths.shallow_clone(), span_bins: self.span_bins.shallow_clone() }
    }
}

/// The decoded input of one pass.
pub struct InputTensors {
    /// [B, L].
    pub tokens: Tensor,
    /// [B, L]: whether the position holds a base, and not padding.
    pub is_base: Tensor,
    /// [B, L, L]: whether the two bases are complementary and at least [`MIN_SPAN`] apart.
    pub is_allowed: Tensor,
    /// The row keys, [B, L], and the column keys, [masks, columns].
    pub dropout_keys: Option<[Tensor; 2]>,
    /// [B, L, L] bytes, zero where a pair is not allowed.
    strengths: Tensor,
    /// [B, L, L].
    pub probabilities: Option<Tensor>,
    /// [B, L, F]: the per-base features, with NaN for a missing value and 0 in the padding.
    pub features: Option<Tensor>,
    /// [L, L]: `|i − j|`.
    spans: Tensor,
    span_bins: Tensor,
    /// [pair capacity, 2]: the row among all B · L, and the column, of each labelled pair.
    labelled_pairs: Tensor,
}

impl InputTensors {
    pub fn decode(shape: PaddedShape, buffer: &Tensor, tables: &LookupTables) -> Self {
        let InputViews { tokens, labelled_pairs, probabilities, features, dropout_keys } =
            InputViews::new(shape, buffer);
        let length = shape.length as i64;
        let positions = Tensor::arange(length, (Kind::Int, buffer.device()));
        let spans = (positions.unsqueeze(1) - &positions).abs();
        let token_pairs = (&tokens * TOKEN_COUNT as i64).unsqueeze(2) + tokens.unsqueeze(1);
        let strengths = tables.pair_strengths.index_select(0, &token_pairs.view(-1)).view_as(&token_pairs)
            * spans.ge(MIN_SPAN as i64);
        Self {
            labelled_pairs,
            is_base: tokens.ne(i64::from(PADDING_TOKEN)),
            is_allowed: strengths.gt(0),
            span_bins: tables.span_bins.shallow_clone(),
            tokens,
            dropout_keys,
            strengths,
            probabilities,
            features,
            spans,
        }
    }

    /// Returns [B, L, L]: 1 at (i, j) and (j, i) for each labelled pair, and otherwise 0.
    pub fn build_targets(&self) -> Tensor {
        let pairs = self.labelled_pairs.to_kind(Kind::Int64);
        let cell_indices = pairs.select(1, 0) * self.get_length() + pairs.select(1, 1);
        let upper_triangle = Tensor::zeros(self.is_allowed.size(), (Kind::Float, pairs.device()));
        let _ = upper_triangle.view(-1).index_fill_(0, &cell_indices, 1.0);
        // The unused slots have set the first cell.
        let _ = upper_triangle.view(-1).get(0).zero_();
        &upper_triangle + upper_triangle.transpose(1, 2)
    }

    /// Returns [B, L, L, features], as [`stemloop_model::network::pair_features`] defines them.
    pub fn build_cell_features(&self, kind: Kind) -> Tensor {
        let length = self.get_length();
        let window = STEM_WINDOW as i64;
        let padded_strengths = self.strengths.constant_pad_nd([window; 4]);
        let compute_stem_strength = |direction: i64| {
            let shift_map = |distance: i64| {
                let offset = direction * distance;
                padded_strengths.narrow(1, window - offset, length).narrow(2, window + offset, length)
            };
            // The sum starts at the far end of the window, so that a cell that is not allowed discards all beyond it.
            let total = (1..window)
                .rev()
                .fold(shift_map(window), |total, distance| (total + shift_map(distance)) * shift_map(distance).gt(0));
            (total * &self.is_allowed).to_kind(kind) / STEM_WINDOW as f64
        };
        let [gu, au, gc] = [1, 2, 3].map(|strength| self.strengths.eq(strength).to_kind(kind));
        let mut features = vec![gu, au, gc, compute_stem_strength(1), compute_stem_strength(-1)];
        if let Some(probabilities) = &self.probabilities {
            features.extend([probabilities.to_kind(kind), probabilities.sqrt().sqrt().to_kind(kind)]);
        }
        Tensor::stack(&features, 3)
    }

    /// Returns [B, L, 2 F]: the channels of each per-base feature, as [`stemloop_model::features`] defines them.
    pub fn build_feature_channels(&self) -> Tensor {
        let features = self.features.as_ref().expect("the buffer has the model's features");
        let is_missing = features.isnan();
        // In float64, since the product can exceed the range of float32.
        let scaled = features.masked_fill(&is_missing, 0.0).to_kind(Kind::Double) * f64::from(VALUE_SCALE);
        let channels = [is_missing.logical_not(), scaled.asinh()].map(|channel| channel.to_kind(Kind::Float));
        Tensor::stack(&channels, 3).flatten(2, 3)
    }

    /// Returns [L, L, SPAN_BIN_COUNT].
    pub fn build_span_features(&self, kind: Kind) -> Tensor {
        let length = self.get_length();
        let row_indices = self.spans.clamp_max(SPAN_TABLE_SIZE as i64 - 1).view(-1);
        self.span_bins.to_kind(kind).index_select(0, &row_indices).view([length, length, -1])
    }

    fn get_length(&self) -> i64 {
        self.tokens.size()[1]
    }
}
