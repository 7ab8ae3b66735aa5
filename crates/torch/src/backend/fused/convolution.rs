//! Convolutions and their gradients. Narrow bfloat16 ones run on this crate's kernels, and the others on libtorch's.

use std::collections::HashMap;
use std::rc::Rc;

use stemloop_model::network::{Conv, ConvKind, Epilogue, ParameterId};
use tch::{Kind, Tensor};

use super::maps::MapEpilogue;
use super::pass::{Node, Pass, Producer};

/// The sizes of a kernel, which is [outer channels, size, size, inner channels] in a flat buffer.
#[derive(Clone, Copy)]
pub struct KernelShape {
    pub outer_count: usize,
    pub inner_count: usize,
    /// 1 for 3 × 3, and 2 for 4 × 4.
    pub stride: usize,
}

impl KernelShape {
    pub fn count_taps(self) -> usize {
        (self.stride + 2).pow(2)
    }

    /// Returns the channel count of the inner map. Only the first and the last convolution can have padding.
    pub fn count_padded_inner(self) -> usize {
        self.inner_count.next_multiple_of(16)
    }
}

/// One direction of a convolution. The transposed one maps outer to inner channels.
#[derive(Clone, Copy)]
pub struct Convolution {
    pub weight: ParameterId,
    pub shape: KernelShape,
    pub is_transposed: bool,
    /// The level of the inner map.
    pub inner_level: usize,
}

impl Convolution {
    pub fn get_outer_level(self) -> usize {
        self.inner_level + self.shape.stride - 1
    }

    /// Returns the level and the channel count of the result.
    pub fn get_output(self) -> (usize, usize) {
        if self.is_transposed {
            (self.inner_level, self.shape.count_padded_inner())
        } else {
            (self.get_outer_level(), self.shape.outer_count)
        }
    }

    /// Returns the convolution that computes this one's input gradient.
    pub fn transpose(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }
}

impl Pass<'_> {
    /// Converts every convolution's kernel to the form that it is read in.
    pub fn prepare_convolution_kernels(&self) -> HashMap<usize, Tensor> {
        let parameters = self.model.layout.get_parameters().iter().enumerate();
        let prepare_kernel = |(index, _)| {
            let (weight, shape) = (self.get_parameter(ParameterId(index)), self.get_kernel_shape(ParameterId(index)));
            let uses_tensor_cores = self.has_tensor_core_kernels(shape);
            (index, if uses_tensor_cores { self.pack_kernel(&weight, shape) } else { self.cast_kernel(&weight, shape) })
        };
        parameters.filter(|(_, parameter)| parameter.shape.len() == 4).map(prepare_kernel).collect()
    }

    /// `is_head` is set for the output layer. `Epilogue::None` leaves the bias to the normalization unless `is_head`.
    pub fn convolve(&self, input: Rc<Node>, conv: Conv, epilogue: Epilogue<Rc<Node>>, is_head: bool) -> Rc<Node> {
        let is_transposed = conv.kind == ConvKind::Upsample;
        let convolution = Convolution {
            weight: conv.weight,
            shape: self.get_kernel_shape(conv.weight),
            is_transposed,
            inner_level: input.level.expect("the input is a map") - usize::from(is_transposed),
        };
        let (producer, skip) = match epilogue {
            Epilogue::None if is_head => (Producer::Other, None),
            Epilogue::None => (Producer::ConvolutionWithoutBias(conv.bias), None),
            Epilogue::Relu => (Producer::Relu, None),
            Epilogue::Add(skip) => (Producer::Other, Some(skip)),
        };
        let bias_id = (producer != Producer::ConvolutionWithoutBias(conv.bias)).then_some(conv.bias);
        let bias = bias_id.map(|id| self.get_parameter(id));
        let epilogue = bias.as_ref().map(|bias| MapEpilogue {
            bias: Some(bias),
            addend: skip.as_ref().map(|skip| &skip.value),
            gate: None,
            has_relu: producer == Producer::Relu,
        });
        let cells = self.run_convolution(&input.value, convolution, epilogue);
        let output = Node::new(cells, Some(convolution.get_output().0), producer);

        let node = output.clone();
        let backpropagate = move |pass: &Pass| {
            let gradient = node.take_gradient();
            pass.launcher.fork_stream(|| pass.accumulate_parameter_gradients(convolution, bias_id, &input, &gradient));
            if pass.trains_all_layers() {
                pass.backpropagate_convolution(convolution, &input, &gradient);
            }
            if let Some(skip) = skip {
                skip.push_gradient(gradient);
            }
        };
        if is_head {
            self.record_head_backward(backpropagate);
        } else {
            self.record_backward(backpropagate);
        }
        output
    }

    fn get_kernel_shape(&self, weight: ParameterId) -> KernelShape {
        let shape = &self.model.layout[weight].shape;
        KernelShape { outer_count: shape[0], inner_count: shape[1], stride: shape[2] - 2 }
    }

    fn has_tensor_core_kernels(&self, shape: KernelShape) -> bool {
        self.map_kind == Kind::BFloat16 && shape.fits_tensor_core_kernels(self.launcher.get_max_shared_bytes())
    }

    /// Without an `epilogue`, the result may be unmasked.
    fn run_convolution(&self, input: &Tensor, convolution: Convolution, epilogue: Option<MapEpilogue>) -> Tensor {
        if self.has_tensor_core_kernels(convolution.shape) {
            return self.convolve_on_tensor_cores(input, convolution, epilogue.unwrap_or_default());
        }
        let cells = self.convolve_with_library(input, convolution);
        let Some(epilogue) = epilogue else { return cells };
        let output = self.allocate_like(&cells);
        self.apply_epilogue(&cells, convolution.get_output().0, epilogue, &output);
        output
    }

    fn backpropagate_convolution(&self, convolution: Convolution, input: &Node, gradient: &Tensor) {
        if input.producer == Producer::Normalization && !self.has_tensor_core_kernels(convolution.shape) {
            // The normalization adds and masks the terms, which saves a pass over the map.
            return input.push_gradient(self.run_convolution(gradient, convolution.transpose(), None));
        }
        let addend = input.pop_gradient();
        let gate = (input.producer == Producer::Relu).then_some(&input.value);
        let epilogue = MapEpilogue { addend: addend.as_ref(), gate, ..MapEpilogue::default() };
        input.push_gradient(self.run_convolution(gradient, convolution.transpose(), Some(epilogue)));
    }

    fn accumulate_parameter_gradients(
        &self,
        convolution: Convolution,
        mut bias: Option<ParameterId>,
        input: &Node,
        gradient: &Tensor,
    ) {
        let maps = if convolution.is_transposed { [&input.value, gradient] } else { [gradient, &input.value] };
        self.accumulate_partials(&if self.has_tensor_core_kernels(convolution.shape) {
            // The kernel for stride 1 also sums the bias's gradient.
            self.compute_kernel_gradient_on_tensor_cores(
                convolution,
                maps,
                bias.take_if(|_| convolution.shape.stride == 1),
            )
        } else {
            self.compute_kernel_gradient_with_library(convolution, maps)
        });
        if let Some(bias) = bias {
            self.accumulate_bias_gradient(bias, gradient);
        }
    }
}
