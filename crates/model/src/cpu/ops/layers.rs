//! Convolution, normalization and concatenation, which both the encoder and the U-Net use.

use std::rc::Rc;

use stemloop_kernels::Activations;
use stemloop_kernels::conv::{self, Direction, Window};
use stemloop_kernels::elementwise::relu_backward;
use stemloop_kernels::norm::LayerNorm;

use super::CpuOps;
use super::convolution::Convolution;
use crate::cpu::tape::{Node, Variable};
use crate::network::{Affine, Conv, ConvKind, Epilogue, NORM_EPSILON};

pub fn convolve_map(ops: &mut CpuOps, x: &Variable, conv: Conv, epilogue: Epilogue<Variable>) -> Variable {
    let layouts = &ops.context.map_layouts;
    let get_stride2_window = |level: usize| Window::Stride2 { input: &layouts[level], output: &layouts[level + 1] };
    let (window, direction, output_level) = match conv.kind {
        ConvKind::Stride1 => (Window::Stride1(&layouts[x.level]), Direction::Forward, x.level),
        ConvKind::Downsample => (get_stride2_window(x.level), Direction::Forward, x.level + 1),
        ConvKind::Upsample => (get_stride2_window(x.level - 1), Direction::Transposed, x.level - 1),
    };
    if let Some(weights) = ops.context.get_quantized_weights(conv.weight) {
        let epilogue = match epilogue {
            Epilogue::None => conv::Epilogue::Store,
            Epilogue::Relu => conv::Epilogue::Relu,
            Epilogue::Add(skip) => conv::Epilogue::Accumulate(
                Rc::try_unwrap(skip).map_or_else(|skip| skip.value.clone(), |skip| skip.value),
            ),
        };
        let bias = ops.context.get_values(conv.bias);
        return Node::new(weights.convolve(ops.context.cpu, &x.value, window, bias, epilogue), output_level);
    }
    let convolution = Convolution { weight: conv.weight, bias: Some(conv.bias), window, direction };
    apply_convolution(ops, x, convolution, epilogue, output_level)
}

pub fn apply_convolution<'a>(
    ops: &mut CpuOps<'a>,
    x: &Variable,
    convolution: Convolution<'a>,
    epilogue: Epilogue<Variable>,
    output_level: usize,
) -> Variable {
    let context = ops.context;
    let kernel_epilogue = match &epilogue {
        Epilogue::None => conv::Epilogue::Store,
        Epilogue::Relu => conv::Epilogue::Relu,
        Epilogue::Add(skip) => conv::Epilogue::Add(&skip.value),
    };
    let output = Node::new(convolution.forward(context, &x.value, kernel_epilogue), output_level);
    let x = x.clone();
    let y = output.clone();
    ops.tape.record_backward(move |sink| {
        let mut d_y = y.take_gradient();
        if let Epilogue::Relu = epilogue {
            relu_backward(context.cpu, &mut d_y, &y.value);
        }
        // The output is freed before the gradient of the input is allocated.
        drop(y);
        convolution.backpropagate_to_parameters(context, &x.value, &d_y, sink);
        convolution.backpropagate_to_input(context, &x, &d_y);
        if let Epilogue::Add(skip) = epilogue {
            skip.set_gradient(d_y);
        }
    });
    output
}

/// Normalizes each row, multiplies negative values by `negative_slope`, and adds `skip`.
pub fn apply_layer_norm(
    ops: &mut CpuOps,
    x: &Variable,
    layer: Affine,
    negative_slope: f32,
    skip: Option<Variable>,
) -> Variable {
    let context = ops.context;
    let norm = LayerNorm {
        weight: context.get_values(layer.weight),
        bias: context.get_values(layer.bias),
        epsilon: NORM_EPSILON,
        negative_slope,
    };
    let (output, statistics) = norm.forward(context.cpu, &x.value, skip.as_ref().map(|skip| &skip.value));
    let x = x.clone();
    ops.tape.record_operation(output, x.level, move |d_y, sink| {
        x.accumulate_gradient(|partial_gradient| {
            let gradients = norm.backward(context.cpu, &x.value, &statistics, &d_y, partial_gradient);
            sink.add_gradient(layer.weight, &gradients.weight);
            sink.add_gradient(layer.bias, &gradients.bias);
            gradients.input
        });
        if let Some(skip) = skip {
            skip.set_gradient(d_y);
        }
    })
}

pub fn concatenate_channels(ops: &mut CpuOps, first: Variable, second: Variable) -> Variable {
    let first_count = first.value.channel_count();
    let second_count = second.value.channel_count();
    let output = Activations::concat_channels(&[(&first.value, 0..first_count), (&second.value, 0..second_count)]);
    ops.tape.record_operation(output, first.level, move |d_y, _| {
        first.set_gradient(Activations::concat_channels(&[(&d_y, 0..first_count)]));
        second.set_gradient(Activations::concat_channels(&[(&d_y, first_count..first_count + second_count)]));
    })
}
