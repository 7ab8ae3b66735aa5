//! The embedding of per-base input features.

use std::iter::zip;

use super::CpuOps;
use crate::cpu::tape::Variable;
use crate::features::{CHANNELS_PER_FEATURE, encode_value};
use crate::network::ParameterId;

/// See [`NetworkOps::add_features`](crate::network::NetworkOps::add_features).
pub fn add_features(ops: &mut CpuOps, x: Variable, tables: &[ParameterId]) -> Variable {
    let context = ops.context;
    let dim = x.value.channel_count();
    let tables = tables.to_vec();
    let encoded: Vec<_> = context.features.iter().copied().map(encode_value).collect();
    let mut output = x.value.clone();
    for (row, base_features) in encoded.chunks(tables.len()).enumerate() {
        for (channels, &table) in zip(base_features, &tables) {
            for (&channel, weights) in zip(channels, context.get_values(table).chunks(dim)) {
                add_scaled(output.row_mut(row), channel, weights);
            }
        }
    }
    ops.tape.record_operation(output, 0, move |d_y, sink| {
        for (feature_index, &table) in tables.iter().enumerate() {
            let mut d_table = vec![0.0; CHANNELS_PER_FEATURE * dim];
            for (row, base_features) in encoded.chunks(tables.len()).enumerate() {
                for (channel, d_weights) in zip(base_features[feature_index], d_table.chunks_mut(dim)) {
                    add_scaled(d_weights, channel, d_y.row(row));
                }
            }
            sink.add_gradient(table, &d_table);
        }
        x.set_gradient(d_y);
    })
}

fn add_scaled(totals: &mut [f32], scale: f32, values: &[f32]) {
    zip(totals, values).for_each(|(total, value)| *total += scale * value);
}
