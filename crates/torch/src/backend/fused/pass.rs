//! The state of one pass, and the tape of its backward operations.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use stemloop_core::architecture::Precision;
use stemloop_core::optimizer::TrainableLayers;
use stemloop_model::dropout::DropoutRate;
use stemloop_model::model::Model;
use stemloop_model::network::{Affine, BLOCK_SIZE, ParameterId};
use tch::{Kind, Tensor};

use crate::backend::device_input::PaddedShape;
use crate::backend::gradient_sum::GradientSum;
use crate::backend::input_views::InputViews;
use crate::backend::pass::Weights;
use crate::kernels::{DropoutMask, Launcher, SourceFile, THREAD_COUNT, arguments};

/// The result of an operation: [tokens, channels] in float32, or a map of [cells, channels] in the model's precision.
pub struct Node {
    pub value: Tensor,
    /// The level of a map in the U-Net, where 0 is full resolution. `None` for one vector per token.
    pub level: Option<usize>,
    pub producer: Producer,
    /// The terms of the gradient that later operations have computed. A term's rows may be strided.
    gradients: RefCell<Vec<Tensor>>,
}

/// What the consumers of a node must know about the operation that produced it.
#[derive(Clone, Copy, PartialEq)]
pub enum Producer {
    /// Its backward pass takes one contiguous term, which is zero outside the sequences.
    Other,
    /// As `Other`, and the term must be zero where the value is.
    Relu,
    /// Its backward pass takes up to two terms, which need not be masked.
    Normalization,
    /// A convolution that leaves it to the following normalization to add this bias, and to mask the result.
    ConvolutionWithoutBias(ParameterId),
}

impl Node {
    pub fn new(value: Tensor, level: Option<usize>, producer: Producer) -> Rc<Self> {
        Rc::new(Self { value, level, producer, gradients: RefCell::default() })
    }

    pub fn count_channels(&self) -> usize {
        count_columns(&self.value)
    }

    pub fn push_gradient(&self, term: Tensor) {
        self.gradients.borrow_mut().push(term);
    }

    /// Removes one term of the gradient, which the caller adds to its own.
    pub fn pop_gradient(&self) -> Option<Tensor> {
        self.gradients.borrow_mut().pop()
    }

    /// Removes the complete gradient, which must be one term.
    pub fn take_gradient(&self) -> Tensor {
        let [gradient] = self.gradients.take().try_into().expect("each consumer adds the earlier term to its own");
        gradient
    }
}

/// Rows of partial sums of the gradient of a weight, and optionally of the bias that follows it in the layout.
pub struct Partials {
    pub rows: Tensor,
    pub weight: ParameterId,
    pub bias: Option<ParameterId>,
}

#[derive(Clone, Copy)]
pub struct Training<'a> {
    pub sum: &'a GradientSum,
    pub trainable_layers: TrainableLayers,
}

type BackwardOperation = Box<dyn FnOnce(&Pass)>;

pub struct Pass<'a> {
    pub launcher: &'a Launcher<'a>,
    pub model: &'a Model,
    pub weights: &'a Weights,
    pub shape: PaddedShape,
    pub buffer: &'a Tensor,
    pub inputs: InputViews,
    /// [B]: the number of bases of each sequence.
    pub lengths: Tensor,
    /// The data type of the maps.
    pub map_kind: Kind,
    /// Each convolution's kernel in the form that it reads, by the index of its parameter.
    pub convolution_kernels: HashMap<usize, Tensor>,
    pub training: Option<Training<'a>>,
    tape: RefCell<Vec<BackwardOperation>>,
    next_dropout_mask_index: Cell<usize>,
}

impl<'a> Pass<'a> {
    pub fn new(
        launcher: &'a Launcher,
        model: &'a Model,
        weights: &'a Weights,
        shape: PaddedShape,
        buffer: &'a Tensor,
        training: Option<Training<'a>>,
    ) -> Self {
        let mut pass = Self {
            launcher,
            model,
            weights,
            shape,
            buffer,
            inputs: InputViews::new(shape, buffer),
            lengths: launcher.allocate([shape.sequence_count], Kind::Int),
            map_kind: match model.precision {
                Precision::Float32 => Kind::Float,
                Precision::Bfloat16 => Kind::BFloat16,
            },
            convolution_kernels: HashMap::new(),
            training,
            tape: RefCell::default(),
            next_dropout_mask_index: Cell::new(0),
        };
        let kernel = SourceFile::Linear.get_kernel("count_bases").with_warps(1);
        launcher.launch(&kernel, [shape.sequence_count], arguments![&pass.inputs.tokens, shape.length, &pass.lengths]);
        pass.convolution_kernels = launcher.fork_stream(|| pass.prepare_convolution_kernels());
        pass
    }

    pub fn count_tokens(&self) -> usize {
        self.shape.sequence_count * self.shape.length
    }

    /// Returns the number of rows of one sequence's map at `level`.
    pub fn get_map_size(&self, level: usize) -> usize {
        self.shape.length.div_ceil(1 << level)
    }

    pub fn count_cells(&self, level: usize) -> usize {
        self.shape.sequence_count * self.get_map_size(level).pow(2)
    }

    pub fn allocate_map(&self, level: usize, channel_count: usize) -> Tensor {
        self.launcher.allocate([self.count_cells(level), channel_count], self.map_kind)
    }

    pub fn allocate_tokens(&self, channel_count: usize) -> Tensor {
        self.launcher.allocate([self.count_tokens(), channel_count], Kind::Float)
    }

    /// Returns the parameter's elements as a vector. It is followed by zeros up to the end of its block.
    pub fn get_parameter(&self, id: ParameterId) -> Tensor {
        let range = self.model.layout[id].get_range();
        self.weights.flat.narrow(0, range.start as i64, range.len() as i64)
    }

    /// Returns the weight and the bias.
    pub fn get_affine(&self, layer: Affine) -> [Tensor; 2] {
        [layer.weight, layer.bias].map(|id| self.get_parameter(id))
    }

    /// Returns the next dropout mask, and skips `count - 1` further ones.
    pub fn take_dropout_masks(&self, count: usize) -> DropoutMask {
        let Some([row_keys, column_keys]) = &self.inputs.dropout_keys else { return DropoutMask::default() };
        let index = self.next_dropout_mask_index.replace(self.next_dropout_mask_index.get() + count);
        let rate = DropoutRate(self.model.get_config().dropout);
        DropoutMask {
            row_keys: row_keys.data_ptr().addr(),
            column_keys: column_keys.get(index as i64).data_ptr().addr(),
            threshold: rate.get_threshold(),
            scale: rate.get_scale(),
        }
    }

    pub fn trains_all_layers(&self) -> bool {
        self.training.is_some_and(|training| training.trainable_layers == TrainableLayers::All)
    }

    /// Records the backward pass of an operation that precedes the output layer.
    pub fn record_backward(&self, operation: impl FnOnce(&Pass) + 'static) {
        if self.trains_all_layers() {
            self.record_head_backward(operation);
        }
    }

    /// Records the backward pass of an operation that [`TrainableLayers::Head`] also needs.
    pub fn record_head_backward(&self, operation: impl FnOnce(&Pass) + 'static) {
        if self.training.is_some() {
            self.tape.borrow_mut().push(Box::new(operation));
        }
    }

    pub fn run_backward(&self) {
        self.tape.take().into_iter().rev().for_each(|operation| operation(self));
    }

    pub fn allocate_partials(&self, row_count: usize, weight: ParameterId, bias: Option<ParameterId>) -> Partials {
        let [first, last] = [weight, bias.unwrap_or(weight)].map(|id| self.model.layout[id].get_padded_range());
        Partials { rows: self.launcher.allocate([row_count, last.end - first.start], Kind::Float), weight, bias }
    }

    /// Adds the sum of `partials` to the fixed-point gradient sum.
    pub fn accumulate_partials(&self, Partials { rows, weight, bias }: &Partials) {
        let sum = self.training.expect("only training has a backward pass").sum;
        let range = self.model.layout[*weight].get_range();
        let bias_count = bias.map_or(0, |bias| self.model.layout[bias].count_elements());
        let row_count = count_rows(rows);
        let slice_count = if row_count > 1 { 16 } else { 1 };
        let name = format!("accumulate_gradient<{}, {slice_count}>", get_type_name(rows));
        let first_block = (range.start / BLOCK_SIZE) as i64;
        let [scales, max_gradients] = [&sum.scales, &sum.max_gradients].map(|blocks| blocks.get(first_block));
        let sums = sum.values.get(range.start as i64);
        let stride = count_columns(rows);
        self.launcher.launch(
            &SourceFile::Optimizer.get_kernel(name),
            [stride.div_ceil(4 * THREAD_COUNT / slice_count)],
            arguments![
                rows,
                row_count,
                stride,
                range.len(),
                bias_count,
                &scales,
                &sums,
                &max_gradients,
                &sum.last_loss
            ],
        );
    }
}

pub fn count_rows(matrix: &Tensor) -> usize {
    matrix.size()[0] as usize
}

pub fn count_columns(matrix: &Tensor) -> usize {
    matrix.size()[1] as usize
}

/// Returns the distance between the rows of `matrix`, in elements.
pub fn get_row_stride(matrix: Option<&Tensor>) -> usize {
    matrix.map_or(0, |matrix| matrix.stride()[0] as usize)
}

/// Returns the kernels' name for the element type of `tensor`.
pub fn get_type_name(tensor: &Tensor) -> &'static str {
    if tensor.kind() == Kind::BFloat16 { "bf16" } else { "float" }
}
