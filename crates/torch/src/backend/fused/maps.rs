//! The operations on maps, apart from convolutions.

use std::rc::Rc;

use stemloop_model::network::pair_features::SPAN_BIN_COUNT;
use stemloop_model::network::{Affine, ParameterId};
use tch::{Kind, Tensor};

use super::pass::{Node, Pass, Producer, count_columns, count_rows, get_row_stride, get_type_name};
use crate::kernels::{Argument, Kernel, SourceFile, THREAD_COUNT, arguments};

/// The least number of elements per block of a kernel that writes partial sums.
const MIN_BLOCK_ELEMENTS: usize = 8192;

/// The element-wise operations after a convolution: `relu?(x + bias + addend)`, set to zero where `gate` is not
/// positive, and outside the sequences.
#[derive(Clone, Copy, Default)]
pub struct MapEpilogue<'a> {
    pub bias: Option<&'a Tensor>,
    pub addend: Option<&'a Tensor>,
    pub gate: Option<&'a Tensor>,
    pub has_relu: bool,
}

/// The terms of the pair map that only a network with priors has.
pub struct Priors {
    pub left: Rc<Node>,
    pub right: Rc<Node>,
    pub features: Affine,
}

impl Pass<'_> {
    /// Normalizes a map or one vector per token, multiplies negative values by `negative_slope`, and adds `skip`.
    pub fn normalize(&self, input: Rc<Node>, norm: Affine, negative_slope: f32, skip: Option<Rc<Node>>) -> Rc<Node> {
        let input_bias_id = match input.producer {
            Producer::ConvolutionWithoutBias(id) => Some(id),
            _ => None,
        };
        let input_bias = input_bias_id.map(|id| self.get_parameter(id));
        let [weight, bias] = self.get_affine(norm);
        let source = input.clone();
        let launch_kernel = move |pass: &Pass, kernel: &Kernel, block_count: usize, last_arguments: &[Argument]| {
            let level = source.level.unwrap_or(0);
            let lengths = source.level.map(|_| &pass.lengths);
            let tensors = arguments![&source.value, input_bias.as_ref(), &weight, &bias];
            let others =
                arguments![negative_slope, count_rows(&source.value), lengths, level, pass.get_map_size(level)];
            pass.launcher.launch(kernel, [block_count], &[tensors, &others[..], last_arguments].concat());
        };
        let output = Node::new(self.allocate_like(&input.value), input.level, Producer::Normalization);
        let kernel = get_row_kernel(SourceFile::Normalization, "normalize", &input.value);
        let block_count = self.launcher.count_blocks(&kernel, input.value.numel().div_ceil(2 * THREAD_COUNT));
        launch_kernel(self, &kernel, block_count, arguments![skip.as_ref().map(|node| &node.value), &output.value]);

        let node = output.clone();
        self.record_backward(move |pass| {
            let terms = [node.pop_gradient(), node.pop_gradient(), input.pop_gradient()];
            let input_gradient = pass.allocate_like(&input.value);
            let kernel = get_row_kernel(SourceFile::Normalization, "normalize_backward", &input.value);
            let block_count = pass.launcher.count_blocks(&kernel, input.value.numel().div_ceil(8 * THREAD_COUNT));
            let partials = pass.allocate_partials(block_count, norm.weight, Some(norm.bias));
            let bias_partials = input_bias_id.map(|id| pass.allocate_partials(block_count, id, None));
            let mut arguments: Vec<Argument> =
                terms.iter().flat_map(|term| [term.as_ref().into(), get_row_stride(term.as_ref()).into()]).collect();
            arguments.extend(arguments![
                &input_gradient,
                &partials.rows,
                bias_partials.as_ref().map(|bias| &bias.rows)
            ]);
            launch_kernel(pass, &kernel, block_count, &arguments);
            pass.launcher.fork_stream(|| {
                [&partials].into_iter().chain(&bias_partials).for_each(|partials| pass.accumulate_partials(partials));
            });
            input.push_gradient(input_gradient);
            if let Some(skip) = skip {
                terms.into_iter().take(2).flatten().for_each(|term| skip.push_gradient(term));
            }
        });
        output
    }

    /// Returns the map of `row[i] + column[j]` and the terms of `priors`, with ReLU if `has_relu`.
    pub fn expand_pairs(&self, [row, column]: [Rc<Node>; 2], priors: Option<Priors>, has_relu: bool) -> Rc<Node> {
        let (size, channel_count, cell_count) = (self.shape.length, row.count_channels(), self.count_cells(0));
        let count_features = |priors: &Priors| self.model.layout[priors.features.weight].shape[1] - SPAN_BIN_COUNT;
        let feature_count = priors.as_ref().map_or(0, count_features);
        let producer = if has_relu { Producer::Relu } else { Producer::Other };
        let output = Node::new(self.allocate_map(0, channel_count), Some(0), producer);
        let parameters = format!("{}, {channel_count}, {feature_count}", get_type_name(&output.value));
        let (left, right) = priors.as_ref().map(|priors| (&priors.left.value, &priors.right.value)).unzip();
        let (weight, bias) = priors.as_ref().map(|priors| self.get_affine(priors.features).into()).unzip();
        let arguments = [
            &arguments![&row.value, &column.value, left, right, weight.as_ref(), bias.as_ref()][..],
            arguments![&self.inputs.tokens, self.inputs.probabilities.as_ref(), &self.lengths],
            arguments![size, cell_count, has_relu, &output.value],
        ]
        .concat();
        let kernel = SourceFile::PairMap.get_kernel(format!("build_pair_map<{parameters}>"));
        self.launcher.launch(&kernel, [cell_count.div_ceil(THREAD_COUNT)], &arguments);

        let node = output.clone();
        self.record_backward(move |pass| {
            let gradient = node.take_gradient();
            if let Some(Priors { features, .. }) = &priors {
                pass.accumulate_feature_gradient(*features, &parameters, &gradient);
            }
            let token_count = pass.count_tokens();
            let [sums, products] =
                [(); 2].map(|()| pass.launcher.allocate([2, token_count, channel_count], Kind::Float));
            let (left, right) = priors.as_ref().map(|priors| (&priors.left.value, &priors.right.value)).unzip();
            pass.launcher.launch(
                &get_row_kernel(SourceFile::PairMap, "reduce_pair_map", &gradient),
                [token_count.div_ceil(THREAD_COUNT / 32), 2],
                arguments![&gradient, left, right, size, token_count, &sums, &products],
            );
            let inputs =
                [row, column].into_iter().chain(priors.into_iter().flat_map(|priors| [priors.left, priors.right]));
            let gradients = sums.unbind(0).into_iter().chain(products.unbind(0));
            inputs.zip(gradients).for_each(|(input, gradient)| input.push_gradient(gradient));
        });
        output
    }

    /// Returns the map whose cell (i, j) is `input[i]`, `input[j]`, and zeros up to a multiple of 16 channels.
    pub fn concatenate_pairs(&self, input: Rc<Node>) -> Rc<Node> {
        let dim = input.count_channels() as i64;
        let channel_count = (2 * input.count_channels()).next_multiple_of(16) as i64;
        let sides = [0, dim].map(|offset| {
            Node::new(input.value.constant_pad_nd([offset, channel_count - dim - offset]), None, Producer::Other)
        });
        let [row, column] = sides.clone();
        self.record_backward(move |_| {
            input.push_gradient(row.take_gradient().narrow(1, 0, dim) + column.take_gradient().narrow(1, dim, dim));
        });
        self.expand_pairs(sides, None, false)
    }

    /// Concatenates the channels of two normalized maps of equal width.
    pub fn concatenate_channels(&self, halves: [Rc<Node>; 2]) -> Rc<Node> {
        let level = halves[0].level.expect("the input is a map");
        let cells = self.allocate_map(level, 2 * halves[0].count_channels());
        for (half, destination) in halves.iter().zip(cells.chunk(2, 1)) {
            self.apply_epilogue(&half.value, level, MapEpilogue::default(), &destination);
        }
        let output = Node::new(cells, Some(level), Producer::Normalization);
        let node = output.clone();
        self.record_backward(move |_| {
            halves.iter().zip(node.take_gradient().chunk(2, 1)).for_each(|(half, term)| half.push_gradient(term));
        });
        output
    }

    /// Writes the result of `epilogue` to `output`, whose rows may be strided.
    pub fn apply_epilogue(&self, input: &Tensor, level: usize, epilogue: MapEpilogue, output: &Tensor) {
        let arguments = [
            &arguments![input, count_rows(input), count_columns(input)][..],
            &self.list_epilogue_arguments(level, epilogue),
            arguments![output, get_row_stride(Some(output))],
        ]
        .concat();
        let kernel = SourceFile::Normalization.get_kernel(format!("apply_epilogue<{}>", get_type_name(input)));
        self.launcher.launch(&kernel, [input.numel().div_ceil(8 * THREAD_COUNT)], &arguments);
    }

    /// Returns the arguments from `bias` to `size` of the kernels that have an epilogue.
    pub fn list_epilogue_arguments<'t>(&'t self, level: usize, epilogue: MapEpilogue<'t>) -> [Argument<'t>; 8] {
        let MapEpilogue { bias, addend, gate, has_relu } = epilogue;
        *arguments![
            bias,
            addend,
            get_row_stride(addend),
            gate,
            has_relu,
            &self.lengths,
            level,
            self.get_map_size(level)
        ]
    }

    /// Accumulates the sum of each channel of `gradient`, on the current stream.
    pub fn accumulate_bias_gradient(&self, bias: ParameterId, gradient: &Tensor) {
        let kernel = get_row_kernel(SourceFile::Normalization, "sum_rows", gradient);
        let block_count = self.count_reduction_blocks(&kernel, gradient);
        let partials = self.allocate_partials(block_count, bias, None);
        self.launcher.launch(&kernel, [block_count], arguments![gradient, count_rows(gradient), &partials.rows]);
        self.accumulate_partials(&partials);
    }

    /// Applies `layer`, which has one output, to a map that is the result of a ReLU. Returns symmetric logits.
    pub fn project_cells(&self, input: Rc<Node>, layer: Affine) -> Rc<Node> {
        let cell_count = self.count_cells(0);
        let [weight, bias] = self.get_affine(layer);
        let logits = self.launcher.allocate([cell_count], Kind::Float);
        self.launcher.launch(
            &get_row_kernel(SourceFile::PairMap, "project_cells", &input.value),
            [cell_count.div_ceil(THREAD_COUNT)],
            arguments![&input.value, &weight, &bias, cell_count, &logits],
        );
        let output = Node::new(self.symmetrize(&logits), Some(0), Producer::Other);
        let node = output.clone();
        self.record_head_backward(move |pass| {
            let gradient = pass.symmetrize(&node.take_gradient());
            let input_gradient = pass.allocate_like(&input.value);
            let kernel = get_row_kernel(SourceFile::PairMap, "project_cells_backward", &input.value);
            let block_count = pass.count_reduction_blocks(&kernel, &input.value);
            let partials = pass.allocate_partials(block_count, layer.weight, Some(layer.bias));
            let arguments = arguments![&input.value, &weight, &gradient, cell_count, &input_gradient, &partials.rows];
            pass.launcher.launch(&kernel, [block_count], arguments);
            pass.launcher.fork_stream(|| pass.accumulate_partials(&partials));
            input.push_gradient(input_gradient);
        });
        output
    }

    /// Returns symmetric logits from the first channel of `input`. Its other channels are padding.
    pub fn select_logits(&self, input: Rc<Node>) -> Rc<Node> {
        let logits = input.value.select(1, 0).to_kind(Kind::Float).contiguous();
        let output = Node::new(self.symmetrize(&logits), Some(0), Producer::Other);
        let node = output.clone();
        self.record_head_backward(move |pass| {
            let gradient = pass.symmetrize(&node.take_gradient());
            let cells = pass.allocate_like(&input.value);
            pass.launcher.launch(
                &get_row_kernel(SourceFile::PairMap, "expand_first_channel", &cells),
                [cells.numel().div_ceil(8 * THREAD_COUNT)],
                arguments![&gradient, count_rows(&cells), &cells],
            );
            input.push_gradient(cells);
        });
        output
    }

    /// Returns [B, L, L]: the mean of each matrix and its transpose.
    fn symmetrize(&self, matrices: &Tensor) -> Tensor {
        let (sequence_count, size) = (self.shape.sequence_count, self.shape.length);
        let output = self.launcher.allocate([sequence_count, size, size], Kind::Float);
        let kernel = SourceFile::PairMap.get_kernel("symmetrize");
        self.launcher.launch(&kernel, [sequence_count * size.div_ceil(16).pow(2)], arguments![matrices, size, &output]);
        output
    }

    /// `parameters` are the template arguments of `build_pair_map`.
    fn accumulate_feature_gradient(&self, layer: Affine, parameters: &str, gradient: &Tensor) {
        let kernel = SourceFile::PairMap.get_kernel(format!("compute_feature_gradient<{parameters}>"));
        let block_count = self.count_reduction_blocks(&kernel, gradient);
        self.launcher.fork_stream(|| {
            let partials = self.allocate_partials(block_count, layer.weight, Some(layer.bias));
            let (tokens, probabilities) = (&self.inputs.tokens, self.inputs.probabilities.as_ref());
            let arguments =
                arguments![gradient, tokens, probabilities, self.shape.length, count_rows(gradient), &partials.rows];
            self.launcher.launch(&kernel, [block_count], arguments);
            self.accumulate_partials(&partials);
        });
    }

    fn count_reduction_blocks(&self, kernel: &Kernel, input: &Tensor) -> usize {
        self.launcher.count_blocks(kernel, input.numel().div_ceil(MIN_BLOCK_ELEMENTS))
    }

    pub fn allocate_like(&self, matrix: &Tensor) -> Tensor {
        self.launcher.allocate([count_rows(matrix), count_columns(matrix)], matrix.kind())
    }
}

/// Returns the kernel `name` for the element type and the channel count of `rows`.
fn get_row_kernel(file: SourceFile, name: &str, rows: &Tensor) -> Kernel {
    file.get_kernel(format!("{name}<{}, {}>", get_type_name(rows), count_columns(rows)))
}
