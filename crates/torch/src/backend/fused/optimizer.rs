//! The launches of `optimizer.cu` and `muon.cu`.

use std::sync::Arc;

use stemloop_core::optimizer::{OptimizerConfig, TrainableLayers};
use stemloop_model::network::{BLOCK_SIZE, ParameterLayout};
use stemloop_model::optimizer::uses_muon;
use tch::{Device, Kind, Tensor};

use crate::backend::optimizer::{COEFFICIENT_COUNT, FlatOptimizer};
use crate::kernels::{KernelLibrary, Launcher, SourceFile, THREAD_COUNT, arguments};
use crate::tensor::upload_values_async;

/// `SIDE` in `muon.cu`: the limit of a matrix's shorter side, and the size of the chunks of its longer side.
const MUON_SIDE: usize = 64;

pub struct FusedOptimizer {
    library: Arc<KernelLibrary>,
    /// [parameters] bytes: whether Muon updates the parameter.
    uses_muon: Tensor,
    /// The parameter index of each of Muon's matrices, in ascending order.
    matrix_indices: Vec<usize>,
    /// [matrices, 4]: the fields of `Matrix` in `muon.cu`.
    matrix_table: Tensor,
    max_chunk_count: usize,
}

impl FusedOptimizer {
    /// Returns `None` if both sides of one of Muon's matrices exceed [`MUON_SIDE`].
    pub fn new(
        library: Arc<KernelLibrary>,
        layout: &ParameterLayout,
        config: &OptimizerConfig,
        device: Device,
    ) -> Option<Self> {
        let parameters = layout.get_parameters();
        let flags: Vec<u8> = parameters.iter().map(|parameter| uses_muon(config, parameter).into()).collect();
        let matrix_indices: Vec<usize> = (0..parameters.len()).filter(|&index| flags[index] == 1).collect();
        let mut table = Vec::new();
        let mut max_chunk_count = 0;
        for &index in &matrix_indices {
            let (row_count, column_count) = parameters[index].get_matrix_shape();
            if row_count.min(column_count) > MUON_SIDE {
                return None;
            }
            max_chunk_count = max_chunk_count.max(row_count.max(column_count).div_ceil(MUON_SIDE));
            table.extend(
                [parameters[index].get_range().start, row_count, column_count, index].map(|value| value as i32),
            );
        }
        // An empty tensor cannot be pinned.
        table.resize(table.len().max(4), 0);
        Some(Self {
            library,
            uses_muon: upload_values_async(&flags, device),
            matrix_indices,
            matrix_table: upload_values_async(&table, device).view([-1, 4]),
            max_chunk_count,
        })
    }

    /// Like [`FlatOptimizer::apply_update`], on the moments of `state`.
    pub fn apply_update(
        &self,
        state: &FlatOptimizer,
        layout: &ParameterLayout,
        trainable_layers: TrainableLayers,
        coefficients: &Tensor,
        gradient_sum: &Tensor,
        weights: &Tensor,
    ) {
        let range = layout.get_trainable_range(trainable_layers);
        let first_index = layout.get_first_trainable_index(trainable_layers);
        let first_matrix = self.matrix_indices.partition_point(|&index| index < first_index);
        let matrix_count = self.matrix_indices.len() - first_matrix;
        self.library.run_work(format!("update {}", matrix_count > 0), weights.device(), |launcher| {
            let [adam_kernel, norm_kernel] =
                ["apply_adam", "sum_squared_gradient"].map(|name| SourceFile::Optimizer.get_kernel(name));
            let vector_count = range.len() / 4;
            let block_count = launcher.count_blocks(&adam_kernel, vector_count.div_ceil(THREAD_COUNT));
            // No state changes before the last allocation, which may fail.
            let partials = launcher.allocate([block_count], Kind::Float);
            let muon_buffers = (matrix_count > 0).then(|| MuonBuffers {
                momenta: launcher.allocate([range.end], Kind::Float),
                grams: launcher.allocate([matrix_count, self.max_chunk_count, MUON_SIDE, MUON_SIDE], Kind::Float),
                factors: launcher.allocate([matrix_count, MUON_SIDE, MUON_SIDE], Kind::Float),
            });

            let skip_frozen = |buffer: &Tensor| buffer.get(range.start as i64);
            let [sums, trainable_weights, first_moments, second_moments] =
                [gradient_sum, weights, &state.first_moment, &state.second_moment].map(skip_frozen);
            let momenta = muon_buffers.as_ref().map(|buffers| skip_frozen(&buffers.momenta));
            let parameter_indices = state.parameter_indices.get((range.start / BLOCK_SIZE) as i64);
            let common = arguments![&sums, &parameter_indices, coefficients, vector_count, &partials];
            launcher.launch(&norm_kernel, [block_count], common);
            let buffers =
                arguments![&self.uses_muon, &trainable_weights, &first_moments, &second_moments, momenta.as_ref()];
            let arguments = [&common[..], arguments![state.max_gradient_norm as f32], buffers].concat();
            launcher.launch(&adam_kernel, [block_count], &arguments);
            if let Some(buffers) = &muon_buffers {
                self.apply_muon(launcher, first_matrix, buffers, coefficients, weights);
            }
        });
    }

    fn apply_muon(
        &self,
        launcher: &Launcher,
        first_matrix: usize,
        buffers: &MuonBuffers,
        coefficients: &Tensor,
        weights: &Tensor,
    ) {
        let MuonBuffers { momenta, grams, factors } = buffers;
        let table = &self.matrix_table.get(first_matrix as i64);
        let grid @ [chunk_count, matrix_count] = [self.max_chunk_count, self.matrix_indices.len() - first_matrix];
        let get_kernel = |name| SourceFile::Muon.get_kernel(name);
        launcher.launch(&get_kernel("compute_gram_matrices"), grid, arguments![table, momenta, grams]);
        launcher.launch(
            &get_kernel("iterate_newton_schulz"),
            [matrix_count],
            arguments![table, grams, chunk_count, factors],
        );
        let arguments = arguments![table, momenta, factors, coefficients, COEFFICIENT_COUNT, weights];
        launcher.launch(&get_kernel("apply_muon"), grid, arguments);
    }
}

/// The temporaries of `muon.cu`.
struct MuonBuffers {
    momenta: Tensor,
    grams: Tensor,
    factors: Tensor,
}
