//! The network's operations in terms of libtorch's. The encoder is float32. Maps are channels-last, in the model's
//! precision.

use std::iter::successors;

use stemloop_core::architecture::Precision;
use stemloop_model::dropout::DropoutRate;
use stemloop_model::model::Model;
use stemloop_model::network::pair_features::{SPAN_BIN_COUNT, TOKEN_COUNT};
use stemloop_model::network::{Affine, Conv, ConvKind, Epilogue, Lstm, NORM_EPSILON, NetworkOps, ParameterId};
use tch::{Kind, Tensor};

use super::input_tensors::InputTensors;

/// The attention logit of padding. It is finite, so that a sequence that is all padding gives no NaN.
const MASKED_ATTENTION_LOGIT: f64 = -1e30;

/// The state of one pass.
pub struct TorchOps<'a> {
    model: &'a Model,
    parameters: &'a [Tensor],
    inputs: &'a InputTensors,
    /// The data type of the maps.
    map_kind: Kind,
    /// For each level, [B, n, n, 1]: 1 where the cell lies within its sequence, and otherwise 0.
    padding_masks: Vec<Tensor>,
    next_dropout_mask_index: i64,
}

/// A feature map at one level of the U-Net.
pub struct FeatureMap {
    /// [B, n, n, channels]. It is zero outside each sequence, except after [`Epilogue::None`].
    cells: Tensor,
    /// 0 is full resolution.
    level: usize,
}

impl<'a> TorchOps<'a> {
    pub fn new(model: &'a Model, parameters: &'a [Tensor], inputs: &'a InputTensors) -> Self {
        let map_kind = match model.precision {
            Precision::Float32 => Kind::Float,
            Precision::Bfloat16 => Kind::BFloat16,
        };
        let downsample_mask = |mask: &Tensor| Some(mask.slice(1, 0, None, 2));
        let level_count = model.get_config().channels.len() + 1;
        let base_masks = successors(Some(inputs.is_base.to_kind(map_kind)), downsample_mask).take(level_count);
        let padding_masks = base_masks.map(|mask| (mask.unsqueeze(2) * mask.unsqueeze(1)).unsqueeze(3)).collect();
        Self { model, parameters, inputs, map_kind, padding_masks, next_dropout_mask_index: 0 }
    }

    fn get_parameter(&self, id: ParameterId) -> &Tensor {
        &self.parameters[id.0]
    }

    /// Returns a parameter in the data type of the maps.
    fn cast_parameter(&self, id: ParameterId) -> Tensor {
        self.get_parameter(id).to_kind(self.map_kind)
    }

    /// Applies consecutive dropout masks to `x`, which is [B, masks, L, columns].
    fn apply_dropout_masks(&mut self, x: Tensor) -> Tensor {
        let Some([row_keys, column_keys]) = &self.inputs.dropout_keys else { return x };
        let (sequence_count, mask_count, length, column_count) = x.size4().expect("the input has four axes");
        let column_keys =
            column_keys.narrow(0, self.next_dropout_mask_index, mask_count).narrow(1, 0, column_count).unsqueeze(1);
        self.next_dropout_mask_index += mask_count;
        let rate = DropoutRate(self.model.get_config().dropout);
        let is_kept = (row_keys.view([sequence_count, 1, length, 1]) * column_keys).ge(i64::from(rate.get_threshold()));
        x * is_kept * f64::from(rate.get_scale())
    }

    /// Applies one dropout mask to `x`, which is [B, L, columns].
    fn apply_dropout(&mut self, x: Tensor) -> Tensor {
        self.apply_dropout_masks(x.unsqueeze(1)).squeeze_dim(1)
    }

    /// Convolves `x` without masking the padding of the result.
    fn convolve_unmasked(&self, x: &FeatureMap, conv: Conv) -> FeatureMap {
        let weight = self.cast_parameter(conv.weight).permute([0, 3, 1, 2]);
        let bias = self.cast_parameter(conv.bias);
        let convolve = |cells: &Tensor, stride: i64, is_transposed: bool| {
            let cells = cells.permute([0, 3, 1, 2]);
            let (bias, stride, padding, dilation) = (Some(&bias), [stride; 2], [1; 2], [1; 2]);
            let kernel_size = &weight.size()[2..];
            // On a CPU, `convolution` would select oneDNN, whose channels-last kernels have out-of-bounds accesses for
            // unusual shapes (pytorch/pytorch#136348 and #195394). The `slow_` operators are im2col and a GEMM.
            let cells = match (cells.device().is_cuda(), is_transposed) {
                (true, _) => cells.convolution(&weight, bias, stride, padding, dilation, is_transposed, [0; 2], 1),
                (false, false) => cells.slow_conv_dilated2d(&weight, kernel_size, bias, stride, padding, dilation),
                (false, true) => {
                    cells.slow_conv_transpose2d(&weight, kernel_size, bias, stride, padding, [0; 2], dilation)
                }
            };
            cells.permute([0, 2, 3, 1])
        };
        match conv.kind {
            ConvKind::Stride1 => FeatureMap { cells: convolve(&x.cells, 1, false), level: x.level },
            ConvKind::Downsample => {
                // An odd size is padded, so that the output's size rounds up.
                let padded = (x.cells.size()[1] % 2 == 1).then(|| x.cells.constant_pad_nd([0, 0, 0, 1, 0, 1]));
                FeatureMap { cells: convolve(padded.as_ref().unwrap_or(&x.cells), 2, false), level: x.level + 1 }
            }
            ConvKind::Upsample => {
                let cells = convolve(&x.cells, 2, true);
                let size = self.padding_masks[x.level - 1].size()[1];
                let cells = if size % 2 == 1 { cells.narrow(1, 0, size).narrow(2, 0, size) } else { cells };
                FeatureMap { cells, level: x.level - 1 }
            }
        }
    }

    /// Returns the weights of one LSTM that computes both directions with block-diagonal matrices. That halves the
    /// number of kernels that are launched per base.
    fn merge_lstm_weights(&self, [forward, reverse]: [Lstm; 2]) -> Vec<Tensor> {
        let hidden_size = self.model.get_config().dim as i64 / 2;
        let merge_matrices = |ids: [ParameterId; 2]| {
            let [forward, reverse] = ids.map(|id| self.get_parameter(id).view([4, hidden_size, -1]));
            let input_size = forward.size()[2];
            let rows = [forward.constant_pad_nd([0, input_size]), reverse.constant_pad_nd([input_size, 0])];
            Tensor::cat(&rows, 1).view(-1)
        };
        let merge_biases = |ids: [ParameterId; 2]| {
            Tensor::cat(&ids.map(|id| self.get_parameter(id).view([4, hidden_size])), 1).view(-1)
        };
        let weights = [
            merge_matrices([forward.input.weight, reverse.input.weight]),
            merge_matrices([forward.hidden.weight, reverse.hidden.weight]),
            merge_biases([forward.input.bias, reverse.input.bias]),
            merge_biases([forward.hidden.bias, reverse.hidden.bias]),
        ];
        // cuDNN requires them in one contiguous buffer.
        let sizes = weights.each_ref().map(|weight| weight.numel() as i64);
        let mut views = Tensor::cat(&weights, 0).split_with_sizes(sizes, 0);
        for matrix in &mut views[..2] {
            *matrix = matrix.view([8 * hidden_size, -1]);
        }
        views
    }
}

impl NetworkOps for TorchOps<'_> {
    type Sequence = Tensor;
    type Map = FeatureMap;
    type Logits = Tensor;

    // Here and in `add_bilstm` a matrix product replaces a gather, whose deterministic backward pass has to sort.
    fn embed_tokens(&mut self, table: ParameterId) -> Tensor {
        let tokens = &self.inputs.tokens;
        let one_hot = tokens.unsqueeze(2).eq_tensor(&Tensor::arange(TOKEN_COUNT as i64, (Kind::Int, tokens.device())));
        one_hot.to_kind(Kind::Float).matmul(self.get_parameter(table))
    }

    fn add_features(&mut self, x: Tensor, tables: &[ParameterId]) -> Tensor {
        let tables: Vec<&Tensor> = tables.iter().map(|&table| self.get_parameter(table)).collect();
        x + self.inputs.build_feature_channels().matmul(&Tensor::cat(&tables, 0))
    }

    fn add_bilstm(&mut self, x: Tensor, directions: [Lstm; 2]) -> Tensor {
        let (sequence_count, length, dim) = x.size3().expect("the input has three axes");
        let positions = Tensor::arange(length, (Kind::Int64, x.device()));
        let last_positions = self.inputs.is_base.sum_dim_intlist(1, false, Kind::Int64) - 1i64;
        // [B, L, L]: the permutation matrix that reverses each sequence without its padding.
        let reversal = (positions.unsqueeze(1) + &positions)
            .eq_tensor(&last_positions.view([sequence_count, 1, 1]))
            .to_kind(Kind::Float);
        let zero_state = Tensor::zeros([1, sequence_count, dim], (Kind::Float, x.device()));
        let weights = self.merge_lstm_weights(directions);
        let weights: Vec<&Tensor> = weights.iter().collect();
        let input = Tensor::cat(&[&x, &reversal.bmm(&x)], 2);
        let is_training = x.requires_grad();
        let (output, _, _) = input.lstm(&[&zero_state, &zero_state], &weights, true, 1, 0.0, is_training, false, true);
        let outputs = output.chunk(2, 2);
        x + Tensor::cat(&[&outputs[0], &reversal.bmm(&outputs[1])], 2)
    }

    fn apply_linear(&mut self, x: &Tensor, layer: Affine) -> Tensor {
        x.linear(self.get_parameter(layer.weight), Some(self.get_parameter(layer.bias)))
    }

    fn normalize_sequence(&mut self, x: &Tensor, norm: Affine) -> Tensor {
        let [weight, bias] = [norm.weight, norm.bias].map(|id| Some(self.get_parameter(id)));
        x.layer_norm([x.size()[2]], weight, bias, NORM_EPSILON.into(), false)
    }

    fn apply_attention(&mut self, query_key_value: Tensor) -> Tensor {
        let (sequence_count, length, _) = query_key_value.size3().expect("the input has three axes");
        let head_count = self.model.get_config().heads as i64;
        let by_head = query_key_value.view([sequence_count, length, 3, head_count, -1]).permute([2, 0, 3, 1, 4]);
        let [query, key, value] = &by_head.contiguous().unbind(0)[..] else { unreachable!("the axis has size 3") };
        let logits = (query / (query.size()[3] as f64).sqrt()).matmul(&key.transpose(2, 3));
        let is_padding = self.inputs.is_base.logical_not().view([sequence_count, 1, 1, length]);
        let logits = logits.masked_fill(&is_padding, MASKED_ATTENTION_LOGIT);
        let attention_weights = self.apply_dropout_masks(logits.softmax(3, Kind::Float));
        attention_weights.matmul(value).transpose(1, 2).reshape([sequence_count, length, -1])
    }

    fn apply_relu_dropout(&mut self, x: Tensor) -> Tensor {
        self.apply_dropout(x.relu())
    }

    fn add_residual(&mut self, x: Tensor, residual: Tensor) -> Tensor {
        x + self.apply_dropout(residual)
    }

    fn build_pair_map(&mut self, [row, column]: [Tensor; 2], priors: Option<([Tensor; 2], Affine)>) -> FeatureMap {
        let broadcast_along = |x: Tensor, axis| x.to_kind(self.map_kind).unsqueeze(axis);
        let mut cells = broadcast_along(row, 2) + broadcast_along(column, 1);
        if let Some(([left, right], layer)) = priors {
            let weight = self.cast_parameter(layer.weight);
            let cell_features = self.inputs.build_cell_features(self.map_kind);
            let weights = weight.split_with_sizes([cell_features.size()[3], SPAN_BIN_COUNT as i64], 1);
            let span_features = self.inputs.build_span_features(self.map_kind);
            let span_terms = span_features.linear(&weights[1], Some(self.cast_parameter(layer.bias)));
            cells = cells.addcmul(&broadcast_along(left, 2), &broadcast_along(right, 1))
                + cell_features.matmul(&weights[0].tr())
                + span_terms;
        }
        FeatureMap { cells: (cells * &self.padding_masks[0]).relu_(), level: 0 }
    }

    fn convolve_concatenated_pairs(&mut self, x: Tensor, down: Conv) -> FeatureMap {
        let length = x.size()[1];
        let x = x.to_kind(self.map_kind);
        let sides = [2, 1].map(|axis| x.unsqueeze(axis).expand([-1, length, length, -1], false));
        self.convolve_unmasked(&FeatureMap { cells: Tensor::cat(&sides, 3) * &self.padding_masks[0], level: 0 }, down)
    }

    fn convolve_map(&mut self, x: &FeatureMap, conv: Conv, epilogue: Epilogue<FeatureMap>) -> FeatureMap {
        let FeatureMap { cells, level } = self.convolve_unmasked(x, conv);
        let cells = match epilogue {
            Epilogue::None => cells,
            Epilogue::Relu => (cells * &self.padding_masks[level]).relu_(),
            Epilogue::Add(skip) => (cells + skip.cells) * &self.padding_masks[level],
        };
        FeatureMap { cells, level }
    }

    fn normalize_map(
        &mut self,
        x: &FeatureMap,
        norm: Affine,
        negative_slope: f32,
        skip: Option<FeatureMap>,
    ) -> FeatureMap {
        let [weight, bias] = [norm.weight, norm.bias].map(|id| Some(self.cast_parameter(id)));
        let cells = x.cells.layer_norm([x.cells.size()[3]], weight, bias, NORM_EPSILON.into(), false);
        let mut cells = cells * &self.padding_masks[x.level];
        let cells = match negative_slope {
            1.0 => cells,
            0.0 => cells.relu_(),
            // tch's `leaky_relu` has a fixed slope. Its backward operator takes a slope, and computes the same function
            // if the gradient argument is the input.
            _ => cells.detach().leaky_relu_backward(&cells, f64::from(negative_slope), false),
        };
        FeatureMap { cells: if let Some(skip) = skip { cells + skip.cells } else { cells }, level: x.level }
    }

    fn concatenate_maps(&mut self, first: FeatureMap, second: FeatureMap) -> FeatureMap {
        FeatureMap { cells: Tensor::cat(&[first.cells, second.cells], 3), level: first.level }
    }

    fn project_logits(&mut self, x: FeatureMap, head: Conv, output: Affine) -> Tensor {
        // The braces drop `x` at the end of this statement.
        let hidden = self.convolve_unmasked(&{ x }, head).cells.relu();
        symmetrize_logits(hidden.matmul(&self.cast_parameter(output.weight).tr())) + self.get_parameter(output.bias)
    }

    fn upsample_logits(&mut self, x: FeatureMap, up: Conv) -> Tensor {
        symmetrize_logits(self.convolve_unmasked(&x, up).cells)
    }
}

/// Converts [B, L, L, 1] to float32 [B, L, L], averaged with its transpose.
fn symmetrize_logits(cells: Tensor) -> Tensor {
    let logits = cells.squeeze_dim(3).to_kind(Kind::Float);
    (&logits + logits.transpose(1, 2)) * 0.5
}
