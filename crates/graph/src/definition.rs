//! The contents of a graph, before validation.

use serde::{Deserialize, Serialize};

use crate::error::InputKind;
use crate::node::{Node, ValueId};
use crate::tensor::Constant;

/// The version of the stored form.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// A learned float32 tensor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    /// The key in PyTorch's `state_dict`. Tied parameters have the first of their keys.
    pub name: String,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// False if the parameter was frozen in PyTorch.
    pub requires_grad: bool,
}

/// The contents of a graph, before validation. The field names are part of the stored form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Definition {
    pub version: u32,
    pub reads_pair_probabilities: bool,
    /// F in the input `features`, [B, L, F]; 0 if the graph has no such input.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub feature_count: usize,
    pub min_length: usize,
    pub max_length: Option<usize>,
    pub parameters: Vec<Parameter>,
    pub constants: Vec<Constant>,
    pub nodes: Vec<Node>,
    pub output: ValueId,
}

impl Definition {
    /// Returns the names of the arguments of `forward`, in the order of their values.
    pub fn iter_arguments<'a>(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let is_present = [true, self.reads_pair_probabilities, self.feature_count > 0];
        ["tokens", "pair_probabilities", "features"]
            .into_iter()
            .zip(is_present)
            .filter_map(|(name, is_present)| is_present.then_some(name))
    }

    /// Returns the kind and name of each value that precedes the results of the nodes.
    pub fn iter_inputs(&self) -> impl Iterator<Item = (InputKind, &str)> {
        let parameters = self.parameters.iter().map(|parameter| (InputKind::Parameter, &*parameter.name));
        let constants = self.constants.iter().map(|constant| (InputKind::Buffer, &*constant.name));
        self.iter_arguments().map(|name| (InputKind::Input, name)).chain(parameters).chain(constants)
    }
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}
