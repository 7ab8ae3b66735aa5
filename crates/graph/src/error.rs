//! The reasons for which a network is refused.

use strum::Display;

use crate::node::Module;
use crate::tensor::DataType;

/// An archive or a stored graph is invalid, or its network cannot be trained reproducibly.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file is not a readable zip archive.
    #[error("not a `.pt2` archive; create it with `stemloop.torch.export_model`")]
    Zip(#[from] zip::result::ZipError),
    /// The archive lacks the entry with this name.
    #[error(
        "the archive has no entry `{0}`; create it with `stemloop.torch.export_model` or `torch.export.save` \
         (torch 2.11 to 2.16), not with `torch.save` or `torch.jit.save`"
    )]
    MissingEntry(String),
    /// A JSON document does not match its schema.
    #[error("cannot parse `{name}`")]
    Json {
        /// The name of the document.
        name: &'static str,
        /// The parser's error.
        source: serde_json::Error,
    },
    /// A stored graph is not a safetensors file.
    #[error("cannot parse the stored graph")]
    Safetensors(#[from] safetensors::SafeTensorError),
    /// The serialization format has another major version.
    #[error("the {format} has version {actual}, expected {expected}; export the module with torch 2.11 to 2.16")]
    UnsupportedVersion {
        /// The name of the format.
        format: &'static str,
        /// The version in the file.
        actual: u32,
        /// The version that this program reads.
        expected: u32,
    },
    /// The file is inconsistent in a way that no exporter produces.
    #[error("the graph is malformed: {0}")]
    Malformed(String),
    /// A size exceeds its limit.
    #[error("the {quantity} is {actual}, which exceeds the limit of {limit}; use a smaller network")]
    LimitExceeded {
        /// What is counted.
        quantity: &'static str,
        /// The count, or a lower bound of it.
        actual: u64,
        /// The maximum.
        limit: u64,
    },
    /// The tensor with this name is stored as a pickle.
    #[error("`{0}` is stored as a pickle, which is never loaded; replace it with a plain dense tensor")]
    PickledTensor(String),
    /// A parameter is not float32.
    #[error("the parameter `{name}` is {actual}, expected float32; call `.float()` on the module before the export")]
    ParameterType {
        /// The name of the parameter.
        name: String,
        /// Its data type.
        actual: DataType,
    },
    /// A parameter's name or shape cannot be used.
    #[error("the parameter `{name}` {problem}")]
    InvalidParameter {
        /// The name of the parameter.
        name: String,
        /// The problem and its fix.
        problem: &'static str,
    },
    /// An operator is not in the allowlist.
    #[error("{module} uses the operator `{operator}`, which is not supported; {fix}")]
    UnsupportedOperator {
        /// The module that calls the operator.
        module: Module,
        /// The name of the operator.
        operator: String,
        /// What to use instead.
        fix: &'static str,
    },
    /// An allowed operator is called with an argument that is not supported.
    #[error("{module} calls `{operator}` with an unsupported argument `{argument}`; {fix}")]
    UnsupportedArgument {
        /// The module that calls the operator.
        module: Module,
        /// The name of the operator.
        operator: String,
        /// The name of the argument.
        argument: String,
        /// What to change.
        fix: &'static str,
    },
    /// The graph is valid only for some batch sizes or lengths.
    #[error("the {dimension} is pinned to {sizes} by {module}; {fix}")]
    PinnedSize {
        /// The axis of `tokens`.
        dimension: Dimension,
        /// The sizes for which the graph is valid.
        sizes: String,
        /// The module that is likely to be the cause.
        module: Module,
        /// What to change.
        fix: &'static str,
    },
    /// The inputs are not those of a network.
    #[error(
        "{0}; define `forward(tokens)`, where `tokens` is int64 [B, L], optionally with `pair_probabilities` (float32 \
         [B, L, L]) and `features` (float32 [B, L, F])"
    )]
    Signature(String),
    /// The number of per-base features is dynamic or 0.
    #[error("the last axis of `features` must have a constant positive size; export it with `torch.export.Dim.STATIC`")]
    FeatureCount,
    /// The output is not one tensor of logits.
    #[error("{module} returns {actual}; return one floating-point tensor of logits with the shape [B, L, L]")]
    OutputShape {
        /// The module that computes the output.
        module: Module,
        /// A description of the output.
        actual: String,
    },
    /// A pass would modify a tensor that outlives it.
    #[error("{module} modifies the {kind} `{name}` in place; {}", kind.get_mutation_fix())]
    Mutation {
        /// The module that writes.
        module: Module,
        /// The kind of the tensor.
        kind: InputKind,
        /// The name of the tensor.
        name: String,
    },
    /// A pattern selects no parameter.
    #[error("the pattern `{pattern}` matches no parameter; {suggestion}")]
    UnmatchedPattern {
        /// The pattern.
        pattern: String,
        /// The closest name, or the choices.
        suggestion: String,
    },
    /// Every parameter of this part of the network is frozen or unused.
    #[error("the {0} has no trainable parameter; freeze fewer parameters, or set `requires_grad` before the export")]
    NoTrainableParameter(&'static str),
}

/// An axis of the input `tokens`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum Dimension {
    /// B.
    #[strum(serialize = "batch size")]
    Batch,
    /// L.
    #[strum(serialize = "sequence length")]
    Length,
}

/// The kind of a tensor that a graph reads but does not compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "snake_case")]
pub enum InputKind {
    /// An argument of `forward`.
    Input,
    /// A learned tensor.
    Parameter,
    /// A buffer or a constant.
    Buffer,
}

impl InputKind {
    fn get_mutation_fix(self) -> &'static str {
        match self {
            Self::Input | Self::Parameter => "use the out-of-place operator, or `clone()` the tensor first",
            Self::Buffer => {
                "its value would depend on the number of workers. Replace BatchNorm with LayerNorm or put it in \
                 `eval()` mode, and `clone()` other buffers before modifying them"
            }
        }
    }
}
