//! The layers from the last map to the logits, computed on the output cells alone.

use stemloop_kernels::conv::{Cell, Direction, Epilogue, Window};
use stemloop_kernels::elementwise::{relu_backward, sum_rows};
use stemloop_kernels::pair_map::STRIDE2_KERNEL_SIZE;
use stemloop_kernels::{Activations, DataType, MapLayout};

use super::CpuOps;
use super::convolution::Convolution;
use crate::cpu::tape::{Node, Variable};
use crate::network::{Affine, Conv};

/// Applies `head` and `output_layer` to the output cells, which are about 3/8 of all cells.
pub fn project_logits(ops: &mut CpuOps, x: Variable, head: Conv, output_layer: Affine) -> Variable {
    let context = ops.context;
    let layout = &context.map_layouts[0];
    if let Some(weights) = context.get_quantized_weights(head.weight) {
        let [bias, projection, output_bias] =
            [head.bias, output_layer.weight, output_layer.bias].map(|id| context.get_values(id));
        let dense_logits = weights.convolve_and_project(context.cpu, &{ x }.value, layout, bias, projection);
        let mut logits = Activations::zeros(DataType::Float32, 1, context.output_cells.len());
        for (logit, cell) in logits.row_mut(0).iter_mut().zip(&context.output_cells) {
            *logit = dense_logits[cell.get_row_index(layout)] + output_bias[0];
        }
        return Node::new(logits, 0);
    }
    let window = Window::Sparse(layout, &context.output_cells);
    let head = Convolution { weight: head.weight, bias: Some(head.bias), window, direction: Direction::Forward };
    let hidden = Node::new(head.forward(context, &x.value, Epilogue::Relu), 0);
    let y = hidden.clone();
    ops.tape.record_backward(move |sink| {
        let mut d_y = y.take_gradient();
        relu_backward(context.cpu, &mut d_y, &y.value);
        head.backpropagate_to_parameters(context, &x.value, &d_y, sink);
        // A sparse window cannot be transposed, so the gradient of the input comes from a dense map.
        let row_indices = context.output_cells.iter().map(|cell| cell.get_row_index(layout));
        let dense_d_y = d_y.scatter_rows(layout.cell_count(), row_indices);
        Convolution { window: Window::Stride1(layout), ..head }.backpropagate_to_input(context, &x, &dense_d_y);
    });
    apply_output_layer(ops, hidden, Convolution::from_linear(output_layer, context.output_cells.len()))
}

/// Applies the transposed convolution `up`. It has one output channel, so it is a linear layer with one channel per
/// tap, after which each output cell sums up to four of those values.
pub fn upsample_logits(ops: &mut CpuOps, x: Variable, up: Conv) -> Variable {
    let context = ops.context;
    let input_layout = &context.map_layouts[1];
    let window = Window::Pointwise(x.value.row_count());
    let tap_layer = Convolution { weight: up.weight, bias: None, window, direction: Direction::Transposed };
    let taps = apply_output_layer(ops, x, tap_layer);
    let bias = context.get_values(up.bias)[0];
    let mut logits = Activations::zeros(DataType::Float32, context.output_cells.len(), 1);
    for (row, &cell) in context.output_cells.iter().enumerate() {
        let mut logit = bias;
        for_each_tap(input_layout, cell, |input_row, tap| logit += taps.value.get(input_row, tap));
        logits.set(row, 0, logit);
    }
    let output = Node::new(logits, 0);
    let y = output.clone();
    ops.tape.record_head_backward(move |sink| {
        let d_y = y.take_gradient();
        let mut d_taps = taps.value.zeros_like();
        for (row, &cell) in context.output_cells.iter().enumerate() {
            for_each_tap(input_layout, cell, |input_row, tap| d_taps.set(input_row, tap, d_y.get(row, 0)));
        }
        sink.add_gradient(up.bias, &sum_rows(context.cpu, &d_y));
        taps.set_gradient(d_taps);
    });
    output
}

/// Calls `visit` with the row and the tap of each input cell that contributes to the upsampled `cell`.
fn for_each_tap(input_layout: &MapLayout, cell: Cell, mut visit: impl FnMut(usize, usize)) {
    let (first_row, size) = input_layout.maps()[cell.map_index as usize];
    // Along one axis: the two input coordinates, which may lie outside the map, each with its tap.
    let list_inputs = |coordinate: u32| {
        let nearest = coordinate.div_ceil(2) as usize;
        let tap = (coordinate as usize + 1) % 2;
        [(nearest, tap), (nearest.wrapping_sub(1), tap + 2)]
    };
    for (i, tap_i) in list_inputs(cell.i) {
        for (j, tap_j) in list_inputs(cell.j) {
            if i < size && j < size {
                visit(first_row + i * size + j, tap_i * STRIDE2_KERNEL_SIZE + tap_j);
            }
        }
    }
}

/// Applies the layer that is trainable in every strategy.
fn apply_output_layer<'a>(ops: &mut CpuOps<'a>, x: Variable, layer: Convolution<'a>) -> Variable {
    let context = ops.context;
    let needs_input_gradient = ops.tape.trains_all_layers();
    let output = Node::new(layer.forward(context, &x.value, Epilogue::Store), 0);
    let y = output.clone();
    ops.tape.record_head_backward(move |sink| {
        let d_y = y.take_gradient();
        layer.backpropagate_to_parameters(context, &x.value, &d_y, sink);
        if needs_input_gradient {
            layer.backpropagate_to_input(context, &x, &d_y);
        }
    });
    output
}
