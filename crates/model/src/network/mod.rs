//! The layers of the built-in network, and the order in which a pass runs them. The backends implement the operations.
//! An [`ExportedNetwork`] takes its place for a graph that a user has exported.

mod build;
mod exported;
mod forward;
mod layout;
pub mod pair_features;

pub use exported::{CompiledGraph, ExportedNetwork};
pub use forward::{Epilogue, NetworkOps};
pub use layout::{BLOCK_SIZE, Initializer, Parameter, ParameterId, ParameterLayout};

/// Added to the variance in every layer normalization.
pub const NORM_EPSILON: f32 = 1e-5;

/// The name and initial value of each learned scalar of the constraint layer.
pub const CONSTRAINT_SCALARS: [(&str, f32); 7] = [
    ("b", 0.5),
    ("w", 1.0),
    ("alpha", 0.005),
    ("beta", 0.05),
    ("alpha_decay", 0.99),
    ("beta_decay", 0.99),
    ("eta", 1.0),
];

/// A sequence encoder, followed by a U-Net over the map of all pairs of bases.
pub struct Network {
    encoder: Encoder,
    pub(crate) unet: UNetLevel,
    pub(crate) full_resolution: Option<FullResolutionStage>,
}

/// An embedding, a bidirectional LSTM and a Transformer.
struct Encoder {
    embedding: ParameterId,
    /// For each per-base feature, the vector of each of its channels.
    feature_tables: Vec<ParameterId>,
    /// The forward direction, then the reverse one.
    lstm: [Lstm; 2],
    layers: Vec<TransformerLayer>,
    norm: Affine,
}

/// One direction of an LSTM. Its gates are in PyTorch's order: input, forget, cell, output.
#[derive(Clone, Copy)]
pub struct Lstm {
    /// Maps the input to the gates.
    pub input: Affine,
    /// Maps the previous hidden state to the gates.
    pub hidden: Affine,
}

/// A pre-norm Transformer layer.
struct TransformerLayer {
    attention_norm: Affine,
    query_key_value: Affine,
    attention_out: Affine,
    ffn_norm: Affine,
    ffn_in: Affine,
    ffn_out: Affine,
}

/// One level of the U-Net, which downsamples, runs the inner levels, and upsamples.
pub(crate) struct UNetLevel {
    pub down: Conv,
    down_norm: Affine,
    down_blocks: Vec<ResidualBlock>,
    /// The next level, with the normalization of its output.
    pub inner: Option<(Box<UNetLevel>, Affine)>,
    up_blocks: Vec<ResidualBlock>,
    pub up: Conv,
}

struct ResidualBlock {
    norm: Affine,
    first: Conv,
    second: Conv,
}

/// The layers before and after the U-Net that have one vector per pair of bases. `model.top` is their width.
pub(crate) struct FullResolutionStage {
    row: Affine,
    column: Affine,
    priors: Option<PriorLayers>,
    head: Conv,
    pub output: Affine,
}

struct PriorLayers {
    left: Affine,
    right: Affine,
    /// Reads a cell's [features](pair_features), followed by its span bins.
    features: Affine,
}

/// The parameters of a linear layer or a layer normalization.
#[derive(Clone, Copy)]
pub struct Affine {
    /// `[outputs, inputs]` for a linear layer, and `[channels]` for a normalization.
    pub weight: ParameterId,
    /// One value per output channel.
    pub bias: ParameterId,
}

/// A two-dimensional convolution with a padding of 1.
#[derive(Clone, Copy)]
pub struct Conv {
    /// The kernel.
    pub weight: ParameterId,
    /// One value per output channel.
    pub bias: ParameterId,
    /// The kernel size and stride.
    pub kind: ConvKind,
}

/// The geometry of a convolution.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConvKind {
    /// 3 × 3 with stride 1, which keeps the size of the map.
    Stride1,
    /// 4 × 4 with stride 2, which halves the size and rounds up.
    Downsample,
    /// The transpose of `Downsample`.
    Upsample,
}
