//! The parts of a micro-batch's [input buffer](super::device_input), as views that cost no kernel.

use tch::{Kind, Tensor};

use super::device_input::PaddedShape;

pub struct InputViews {
    /// [B, L].
    pub tokens: Tensor,
    /// [pair capacity, 2]: the row among all B · L, and the column, of each labelled pair.
    pub labelled_pairs: Tensor,
    /// [B, L, L].
    pub probabilities: Option<Tensor>,
    /// [B, L, F]: the per-base features, with NaN for a missing value and 0 in the padding.
    pub features: Option<Tensor>,
    /// The row keys, [B, L], and the column keys, [masks, columns].
    pub dropout_keys: Option<[Tensor; 2]>,
}

impl InputViews {
    pub fn new(shape: PaddedShape, buffer: &Tensor) -> Self {
        let PaddedShape { sequence_count, length, feature_count, .. } = shape;
        let mut offset = 0;
        let mut take_view = |sizes: &[usize]| {
            let sizes: Vec<i64> = sizes.iter().map(|&size| size as i64).collect();
            let count = sizes.iter().product();
            offset += count;
            buffer.narrow(0, offset - count, count).view(sizes.as_slice())
        };
        Self {
            tokens: take_view(&[sequence_count, length]),
            labelled_pairs: take_view(&[shape.pair_capacity, 2]),
            probabilities: (shape.has_probabilities)
                .then(|| take_view(&[sequence_count, length, length]).view_dtype(Kind::Float)),
            features: (feature_count > 0)
                .then(|| take_view(&[sequence_count, length, feature_count]).view_dtype(Kind::Float)),
            dropout_keys: shape.dropout_shape.map(|sizes| [take_view(&[sequence_count, length]), take_view(&sizes)]),
        }
    }
}
