//! Maps the network's operations to fused ones.

use std::rc::Rc;

use stemloop_model::network::{Affine, Conv, Epilogue, Lstm, NetworkOps, ParameterId};

use super::maps::Priors;
use super::pass::{Node, Pass};
use crate::backend::input_tensors::InputTensors;

/// One vector per base. A linear layer is deferred, since the operation that consumes it selects the kernel.
pub enum Sequence {
    Computed(Rc<Node>),
    /// `layer(input)`.
    Linear(Rc<Node>, Affine),
    /// `dropout(relu(layer(input)))`.
    Hidden(Rc<Node>, Affine),
    /// `second(dropout(relu(first(input))))`.
    FeedForward(Rc<Node>, [Affine; 2]),
}

impl Pass<'_> {
    fn compute_sequence(&self, sequence: &Sequence) -> Rc<Node> {
        match sequence {
            Sequence::Computed(node) => node.clone(),
            Sequence::Linear(input, layer) => self.project_tokens(input.clone(), *layer, None),
            Sequence::Hidden(..) | Sequence::FeedForward(..) => {
                unreachable!("a feed-forward network ends in a residual")
            }
        }
    }
}

impl NetworkOps for Pass<'_> {
    type Sequence = Sequence;
    type Map = Rc<Node>;
    type Logits = Rc<Node>;

    fn embed_tokens(&mut self, table: ParameterId) -> Sequence {
        Sequence::Computed(self.embed(table))
    }

    fn add_features(&mut self, x: Sequence, tables: &[ParameterId]) -> Sequence {
        let channels = InputTensors::decode(self.shape, self.buffer, &self.weights.tables).build_feature_channels();
        Sequence::Computed(self.add_feature_vectors(self.compute_sequence(&x), &channels, tables))
    }

    fn add_bilstm(&mut self, x: Sequence, directions: [Lstm; 2]) -> Sequence {
        Sequence::Computed(self.run_bilstm(self.compute_sequence(&x), directions))
    }

    fn apply_linear(&mut self, x: &Sequence, layer: Affine) -> Sequence {
        match x {
            Sequence::Hidden(input, first) => Sequence::FeedForward(input.clone(), [*first, layer]),
            _ => Sequence::Linear(self.compute_sequence(x), layer),
        }
    }

    fn normalize_sequence(&mut self, x: &Sequence, norm: Affine) -> Sequence {
        Sequence::Computed(self.normalize(self.compute_sequence(x), norm, 1.0, None))
    }

    fn apply_attention(&mut self, query_key_value: Sequence) -> Sequence {
        Sequence::Computed(self.attend(self.compute_sequence(&query_key_value)))
    }

    fn apply_relu_dropout(&mut self, x: Sequence) -> Sequence {
        let Sequence::Linear(input, layer) = x else { unreachable!("the activation follows a linear layer") };
        Sequence::Hidden(input, layer)
    }

    fn add_residual(&mut self, x: Sequence, residual: Sequence) -> Sequence {
        let x = self.compute_sequence(&x);
        Sequence::Computed(match residual {
            Sequence::Linear(input, layer) => self.project_tokens(input, layer, Some(x)),
            Sequence::FeedForward(input, layers) => self.add_feed_forward(x, input, layers),
            Sequence::Computed(_) | Sequence::Hidden(..) => unreachable!("a residual ends in a linear layer"),
        })
    }

    fn build_pair_map(&mut self, row_and_column: [Sequence; 2], priors: Option<([Sequence; 2], Affine)>) -> Rc<Node> {
        let row_and_column = row_and_column.map(|x| self.compute_sequence(&x));
        let priors = priors.map(|(factors, features)| {
            let [left, right] = factors.map(|x| self.compute_sequence(&x));
            Priors { left, right, features }
        });
        let pair_map = self.expand_pairs(row_and_column, priors, true);
        // The convolutions' kernels have been prepared on a side stream.
        self.launcher.join_streams();
        pair_map
    }

    fn convolve_concatenated_pairs(&mut self, x: Sequence, down: Conv) -> Rc<Node> {
        let pair_map = self.concatenate_pairs(self.compute_sequence(&x));
        self.launcher.join_streams();
        self.convolve(pair_map, down, Epilogue::None, false)
    }

    fn convolve_map(&mut self, x: &Rc<Node>, conv: Conv, epilogue: Epilogue<Rc<Node>>) -> Rc<Node> {
        self.convolve(x.clone(), conv, epilogue, false)
    }

    fn normalize_map(&mut self, x: &Rc<Node>, norm: Affine, negative_slope: f32, skip: Option<Rc<Node>>) -> Rc<Node> {
        self.normalize(x.clone(), norm, negative_slope, skip)
    }

    fn concatenate_maps(&mut self, first: Rc<Node>, second: Rc<Node>) -> Rc<Node> {
        self.concatenate_channels([first, second])
    }

    fn project_logits(&mut self, x: Rc<Node>, head: Conv, output: Affine) -> Rc<Node> {
        self.project_cells(self.convolve(x, head, Epilogue::Relu, false), output)
    }

    fn upsample_logits(&mut self, x: Rc<Node>, up: Conv) -> Rc<Node> {
        self.select_logits(self.convolve(x, up, Epilogue::None, true))
    }
}
