//! The layers that have one vector per base.

use std::rc::Rc;

use stemloop_model::features::CHANNELS_PER_FEATURE;
use stemloop_model::network::pair_features::TOKEN_COUNT;
use stemloop_model::network::{Affine, Lstm, ParameterId};
use tch::{Kind, Tensor};

use super::pass::{Node, Pass, Producer, count_columns};
use crate::kernels::{Argument, DropoutMask, Kernel, SourceFile, THREAD_COUNT, arguments};

/// The tokens per row of partial sums, for a linear layer and for a feed-forward network.
const LINEAR_CHUNK_SIZE: usize = 64;
const FEED_FORWARD_CHUNK_SIZE: usize = 128;
/// The values that the LSTM saves per hidden unit and step.
const LSTM_SAVED_COUNT: usize = 6;

impl Pass<'_> {
    pub fn embed(&self, table: ParameterId) -> Rc<Node> {
        let (token_count, dim) = (self.count_tokens(), self.model.get_config().dim);
        let output = create_node(self.allocate_tokens(dim));
        let one_hot = self.allocate_tokens(TOKEN_COUNT);
        self.launcher.launch(
            &SourceFile::Linear.get_kernel("embed_tokens"),
            [(token_count * dim.max(TOKEN_COUNT)).div_ceil(THREAD_COUNT)],
            arguments![&self.inputs.tokens, &self.get_parameter(table), token_count, dim, &output.value, &one_hot],
        );
        let node = output.clone();
        self.record_backward(move |pass| pass.accumulate_table_gradient(table, &one_hot, &node.take_gradient()));
        output
    }

    /// `channels` is [B, L, channels of all features].
    pub fn add_feature_vectors(&self, input: Rc<Node>, channels: &Tensor, tables: &[ParameterId]) -> Rc<Node> {
        let channels = channels.flatten(0, 1).split(CHANNELS_PER_FEATURE as i64, 1);
        tables.iter().zip(channels).fold(input, |input, (&table, channels)| {
            let channels = channels.contiguous();
            let output = create_node(self.multiply_transposed(&channels, table, Some(&input.value), None));
            let node = output.clone();
            self.record_backward(move |pass| {
                let gradient = node.take_gradient();
                pass.accumulate_table_gradient(table, &channels, &gradient);
                input.push_gradient(gradient);
            });
            output
        })
    }

    /// Returns `input` plus the hidden states of both directions.
    pub fn run_bilstm(&self, input: Rc<Node>, directions: [Lstm; 2]) -> Rc<Node> {
        let (token_count, hidden_size) = (self.count_tokens(), input.count_channels() / 2);
        let allocate_both =
            move |pass: &Pass, count: usize| pass.launcher.allocate([2, token_count, count * hidden_size], Kind::Float);
        let [gates, previous_states, saved] = [4, 1, LSTM_SAVED_COUNT].map(|count| allocate_both(self, count));
        for (direction, gates) in directions.iter().zip(gates.unbind(0)) {
            self.launch_linear(&input.value, direction.input, None, DropoutMask::default(), &gates);
        }
        let output = create_node(self.allocate_tokens(2 * hidden_size));
        let [[forward_weight, forward_bias], [reverse_weight, reverse_bias]] =
            directions.map(|direction| self.get_affine(direction.hidden));
        let (grid, length) = ([self.shape.sequence_count, 2], self.shape.length);
        let arguments = [
            &arguments![&input.value, &gates, &forward_weight, &forward_bias, &reverse_weight, &reverse_bias][..],
            arguments![&self.lengths, length, &output.value, &previous_states, &saved],
        ]
        .concat();
        let kernel = SourceFile::Lstm.get_kernel(format!("run_lstm<{hidden_size}>")).with_warps(1);
        self.launcher.launch(&kernel, grid, &arguments);

        let node = output.clone();
        self.record_backward(move |pass| {
            let gradient = node.take_gradient();
            let gate_gradients = allocate_both(pass, 4);
            pass.launcher.launch(
                &SourceFile::Lstm.get_kernel(format!("run_lstm_backward<{hidden_size}>")).with_warps(1),
                grid,
                arguments![&gradient, &saved, &forward_weight, &reverse_weight, &pass.lengths, length, &gate_gradients],
            );
            input.push_gradient(gradient);
            let gate_gradients = gate_gradients.unbind(0);
            for ((direction, gradient), states) in directions.iter().zip(&gate_gradients).zip(previous_states.unbind(0))
            {
                let Affine { weight, bias } = direction.hidden;
                pass.accumulate_linear_gradient(weight, Some(bias), &states, gradient, DropoutMask::default());
                pass.backpropagate_linear(&input, direction.input, gradient, DropoutMask::default());
            }
        });
        output
    }

    /// Returns `layer(input)`, or with a `residual`, `residual + dropout(layer(input))`.
    pub fn project_tokens(&self, input: Rc<Node>, layer: Affine, residual: Option<Rc<Node>>) -> Rc<Node> {
        let mask = if residual.is_some() { self.take_dropout_masks(1) } else { DropoutMask::default() };
        let output = create_node(self.allocate_tokens(self.model.layout[layer.bias].count_elements()));
        self.launch_linear(&input.value, layer, residual.as_ref().map(|node| &node.value), mask, &output.value);
        let node = output.clone();
        self.record_backward(move |pass| {
            let gradient = node.take_gradient();
            pass.backpropagate_linear(&input, layer, &gradient, mask);
            if let Some(residual) = residual {
                residual.push_gradient(gradient);
            }
        });
        output
    }

    pub fn attend(&self, query_key_value: Rc<Node>) -> Rc<Node> {
        let (dim, head_count) = (query_key_value.count_channels() / 3, self.model.get_config().heads);
        let mask = self.take_dropout_masks(head_count);
        let output = create_node(self.allocate_tokens(dim));
        let log_totals = self.allocate_tokens(head_count);
        let (input, node) = (query_key_value.clone(), output.clone());
        let launch_attention = move |pass: &Pass, name: &str, role_count: usize, gradients: &[Argument]| {
            let length = pass.shape.length;
            let key_stride = pass.shape.dropout_shape.map_or(0, |[_, column_count]| column_count);
            let common = arguments![&input.value, &pass.lengths, length, mask, key_stride, &node.value, &log_totals];
            pass.launcher.launch(
                &SourceFile::Attention.get_kernel(format!("{name}<{}>", dim / head_count)),
                [pass.shape.sequence_count * length.div_ceil(32), head_count, role_count],
                &[common, gradients].concat(),
            );
        };
        launch_attention(self, "apply_attention", 1, &[]);
        let node = output.clone();
        self.record_backward(move |pass| {
            let input_gradient = pass.allocate_tokens(3 * dim);
            launch_attention(pass, "apply_attention_backward", 2, arguments![&node.take_gradient(), &input_gradient]);
            query_key_value.push_gradient(input_gradient);
        });
        output
    }

    /// Returns `residual + dropout(second(dropout(relu(first(input)))))`.
    pub fn add_feed_forward(&self, residual: Rc<Node>, input: Rc<Node>, [first, second]: [Affine; 2]) -> Rc<Node> {
        let (token_count, dim, hidden_count) =
            (self.count_tokens(), input.count_channels(), self.model.get_config().ffn);
        let [hidden_mask, output_mask] = [(); 2].map(|()| self.take_dropout_masks(1));
        let [[first_weight, first_bias], [second_weight, second_bias]] =
            [first, second].map(|layer| self.get_affine(layer));
        let tokens = input.value.shallow_clone();
        let launch_kernel = move |pass: &Pass, kernel: &Kernel, grid: [usize; 2], last_arguments: &[Argument]| {
            let tensors = arguments![&tokens, &first_weight, &first_bias, &second_weight];
            let scalars = arguments![hidden_mask, output_mask, token_count, hidden_count];
            pass.launcher.launch(kernel, grid, &[tensors, scalars, last_arguments].concat());
        };
        // With wide vectors, 16 warps would run out of registers.
        let warp_count = if dim <= 16 { 16 } else { 8 };
        let [forward_kernel, backward_kernel] = [false, true].map(|is_backward| {
            let name = format!("apply_feed_forward<{dim}, {warp_count}, {is_backward}>");
            SourceFile::Linear.get_kernel(name).with_warps(warp_count)
        });
        let grid = [token_count.div_ceil(32), 1];
        let output = create_node(self.allocate_tokens(dim));
        launch_kernel(self, &forward_kernel, grid, arguments![&second_bias, &residual.value, &output.value]);

        let node = output.clone();
        self.record_backward(move |pass| {
            let gradient = node.take_gradient();
            pass.launcher.fork_stream(|| {
                let row_count = token_count.div_ceil(FEED_FORWARD_CHUNK_SIZE);
                let partials =
                    [first, second].map(|layer| pass.allocate_partials(row_count, layer.weight, Some(layer.bias)));
                launch_kernel(
                    pass,
                    &SourceFile::Linear.get_kernel(format!("compute_feed_forward_gradient<{dim}>")).with_warps(4),
                    [row_count, hidden_count.div_ceil(128)],
                    arguments![&gradient, FEED_FORWARD_CHUNK_SIZE, &partials[0].rows, &partials[1].rows],
                );
                partials.iter().for_each(|partials| pass.accumulate_partials(partials));
            });
            let input_gradient = pass.allocate_tokens(dim);
            launch_kernel(pass, &backward_kernel, grid, arguments![&second_bias, &gradient, &input_gradient]);
            input.push_gradient(input_gradient);
            residual.push_gradient(gradient);
        });
        output
    }

    fn launch_linear(
        &self,
        input: &Tensor,
        layer: Affine,
        addend: Option<&Tensor>,
        mask: DropoutMask,
        output: &Tensor,
    ) {
        let [weight, bias] = self.get_affine(layer);
        self.launch_product(false, [Some(input), Some(&weight), Some(&bias), addend], mask, output);
    }

    /// Returns `dropout(input) · weight + addend`.
    fn multiply_transposed(
        &self,
        input: &Tensor,
        weight: ParameterId,
        addend: Option<&Tensor>,
        mask: Option<DropoutMask>,
    ) -> Tensor {
        let output = self.allocate_tokens(self.model.layout[weight].shape[1]);
        let operands = [Some(input), Some(&self.get_parameter(weight)), None, addend];
        self.launch_product(true, operands, mask.unwrap_or_default(), &output);
        output
    }

    /// `operands` are the first four arguments of `apply_linear`.
    fn launch_product(&self, is_backward: bool, operands: [Option<&Tensor>; 4], mask: DropoutMask, output: &Tensor) {
        let [input, weight, bias, addend] = operands;
        let (input_count, output_count) = (input.map_or(0, count_columns), count_columns(output));
        let kernel = SourceFile::Linear.get_kernel(format!("apply_linear<{input_count}, {is_backward}>"));
        self.launcher.launch(
            &kernel.with_shared_bytes(4 * (36 + 33) * input_count),
            [self.count_tokens().div_ceil(32), output_count.div_ceil(32)],
            arguments![input, weight, bias, addend, mask, self.count_tokens(), output_count, output],
        );
    }

    /// The backward pass of `dropout(layer(input))`, whose result has `gradient`.
    fn backpropagate_linear(&self, input: &Node, layer: Affine, gradient: &Tensor, mask: DropoutMask) {
        self.accumulate_linear_gradient(layer.weight, Some(layer.bias), &input.value, gradient, mask);
        let addend = input.pop_gradient();
        input.push_gradient(self.multiply_transposed(gradient, layer.weight, addend.as_ref(), Some(mask)));
    }

    /// Accumulates the gradient of `table` in the product `factors · table`, whose result has `gradient`.
    fn accumulate_table_gradient(&self, table: ParameterId, factors: &Tensor, gradient: &Tensor) {
        self.accumulate_linear_gradient(table, None, gradient, factors, DropoutMask::default());
    }

    fn accumulate_linear_gradient(
        &self,
        weight: ParameterId,
        bias: Option<ParameterId>,
        input: &Tensor,
        gradient: &Tensor,
        mask: DropoutMask,
    ) {
        let [input_count, output_count] = [input, gradient].map(count_columns);
        let bias_count = if bias.is_some() { output_count } else { 0 };
        let row_count = self.count_tokens().div_ceil(LINEAR_CHUNK_SIZE);
        self.launcher.fork_stream(|| {
            let partials = self.allocate_partials(row_count, weight, bias);
            let sizes = arguments![self.count_tokens(), LINEAR_CHUNK_SIZE, input_count, output_count, bias_count];
            self.launcher.launch(
                &SourceFile::Linear.get_kernel("compute_linear_gradient"),
                [row_count, (input_count * output_count).div_ceil(THREAD_COUNT)],
                &[&arguments![input, gradient, mask][..], sizes, arguments![&partials.rows]].concat(),
            );
            self.accumulate_partials(&partials);
        });
    }
}

fn create_node(tokens: Tensor) -> Rc<Node> {
    Node::new(tokens, None, Producer::Other)
}
