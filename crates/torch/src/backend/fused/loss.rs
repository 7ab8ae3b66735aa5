//! The loss of a pass, and its gradient with respect to the logits.

use stemloop_core::loss::Loss;
use stemloop_model::network::BLOCK_SIZE;
use tch::{Kind, Tensor};

use super::pass::{Partials, Pass, count_rows};
use crate::backend::input_tensors::InputTensors;
use crate::backend::loss::compute_losses;
use crate::backend::output::NetworkOutput;
use crate::kernels::{Argument, SourceFile, THREAD_COUNT, arguments};
use crate::tensor::compute_gradients;

impl Pass<'_> {
    /// Stores the sum of the sequences' losses, and returns the gradient of `logits`.
    pub fn compute_loss(&self, logits: &Tensor) -> Tensor {
        match self.model.loss.expect("a model in training has a loss") {
            Loss::PartnerSoftmax => self.run_loss_kernel("compute_partner_softmax", logits, arguments![&self.lengths]),
            Loss::WeightedLogistic { pw } => {
                let allowed_counts = self.allocate_tokens(1);
                let arguments =
                    arguments![&self.inputs.tokens, self.shape.length, self.count_tokens(), &allowed_counts];
                self.launch_row_kernel("count_allowed_cells", arguments);
                self.run_loss_kernel("compute_weighted_logistic", logits, arguments![&allowed_counts, pw as f32])
            }
            loss => self.differentiate_loss(loss, logits),
        }
    }

    /// `parameters` are the arguments between the kernel's `tokens` and its `size`.
    fn run_loss_kernel(&self, name: &str, logits: &Tensor, parameters: &[Argument]) -> Tensor {
        let (size, pairs) = (self.shape.length, &self.inputs.labelled_pairs);
        let targets = Tensor::zeros(logits.size(), (Kind::Uint8, logits.device()));
        self.launcher.launch(
            &SourceFile::Loss.get_kernel("mark_targets"),
            [count_rows(pairs).div_ceil(THREAD_COUNT)],
            arguments![pairs, count_rows(pairs), size, &targets],
        );
        let (row_losses, gradient) = (self.allocate_tokens(1), self.allocate_tokens(size));
        let inputs = arguments![logits, &targets, &self.inputs.tokens];
        let outputs = arguments![size, self.count_tokens(), &row_losses, &gradient];
        self.launch_row_kernel(name, &[inputs, parameters, outputs].concat());
        self.store_loss(&row_losses);
        gradient
    }

    /// Launches a kernel that has one warp per row of the logits.
    fn launch_row_kernel(&self, name: &str, arguments: &[Argument]) {
        let block_count = self.count_tokens().div_ceil(THREAD_COUNT / 32);
        self.launcher.launch(&SourceFile::Loss.get_kernel(name), [block_count], arguments);
    }

    /// Computes a loss that reads the scores with libtorch's autograd, and accumulates the constraint layer's gradient.
    fn differentiate_loss(&self, loss: Loss, logits: &Tensor) -> Tensor {
        let scalar_ids = self.model.constraint_scalars.iter().flatten();
        let mut parameters: Vec<Tensor> = self.weights.view_parameters(self.model).collect();
        let mut leaves = vec![logits.detach().set_requires_grad(true)];
        for id in scalar_ids.clone() {
            parameters[id.0] = parameters[id.0].detach().set_requires_grad(true);
            leaves.push(parameters[id.0].shallow_clone());
        }
        let inputs = InputTensors::decode(self.shape, self.buffer, &self.weights.tables);
        let logits = leaves[0].shallow_clone();
        let output = NetworkOutput { model: self.model, parameters: &parameters, inputs: &inputs, logits };
        let total_loss = compute_losses(loss, &output, || output.compute_scores()).sum(Kind::Float);
        let gradients = compute_gradients(&total_loss, &leaves);
        self.store_loss(&total_loss.detach());
        for (&weight, gradient) in scalar_ids.zip(&gradients[1..]) {
            let rows = gradient.view([1, 1]).constant_pad_nd([0, BLOCK_SIZE as i64 - 1]);
            self.accumulate_partials(&Partials { rows, weight, bias: None });
        }
        gradients[0].contiguous()
    }

    /// Sets `last_loss` to the sum of `losses`. It must precede [`Self::accumulate_partials`], which may set it to NaN.
    fn store_loss(&self, losses: &Tensor) {
        let last_loss = &self.training.expect("only training has a loss").sum.last_loss;
        self.launcher.launch(
            &SourceFile::Loss.get_kernel("sum_losses"),
            [1],
            arguments![losses, losses.numel(), last_loss],
        );
    }
}
