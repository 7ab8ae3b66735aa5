//! A validated graph, and its stored form.

use std::ops::Range;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use stemloop_core::Digest;

use crate::definition::{Definition, Parameter};
use crate::error::Error;
use crate::limits::{MAX_JSON_BYTES, check_limit};
use crate::node::{Node, ValueId, find_producer};
use crate::operators::{OperatorKind, find_operator_kind};
use crate::tensor::{Constant, count_elements};
use crate::validation::validate_definition;

/// The name of the stored tensor that holds the JSON document.
const DOCUMENT_NAME: &str = "graph";

/// The operator calls of a network in order, with its buffers and constants but without its weights. It is valid by
/// construction.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph(Definition);

impl Graph {
    pub(crate) fn new(definition: Definition) -> Result<Self, Error> {
        validate_definition(&definition)?;
        Ok(Self(definition))
    }

    /// Parses and validates the result of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let file = SafeTensors::deserialize(bytes)?;
        let document = file.tensor(DOCUMENT_NAME)?.data();
        check_limit("size of the stored graph in bytes", document.len(), MAX_JSON_BYTES)?;
        let mut definition: Definition =
            serde_json::from_slice(document).map_err(|source| Error::Json { name: DOCUMENT_NAME, source })?;
        for (index, constant) in definition.constants.iter_mut().enumerate() {
            constant.data = file.tensor(&index.to_string())?.data().to_vec();
        }
        Self::new(definition)
    }

    /// Returns the canonical stored form: a safetensors file with the JSON document and the bytes of each constant.
    pub fn to_bytes(&self) -> Vec<u8> {
        let document = serde_json::to_vec(&self.0).expect("a definition has no maps");
        let constants =
            self.0.constants.iter().enumerate().map(|(index, constant)| (index.to_string(), &constant.data));
        let tensors = constants.chain([(DOCUMENT_NAME.to_owned(), &document)]).map(|(name, bytes)| {
            (name, TensorView::new(Dtype::U8, vec![bytes.len()], bytes).expect("the shape is the length"))
        });
        safetensors::serialize(tensors, None).expect("the tensors are well formed")
    }

    /// Returns the digest of [`Self::to_bytes`]. It does not depend on weights, stack traces, file paths, the sizes of
    /// the sample inputs or the archive's metadata.
    pub fn compute_digest(&self) -> Digest {
        Digest::from_content(&self.to_bytes())
    }

    /// Whether the network's inputs include base-pair probabilities.
    pub fn reads_pair_probabilities(&self) -> bool {
        self.0.reads_pair_probabilities
    }

    /// Returns the number of per-base features that the network takes.
    pub fn get_feature_count(&self) -> usize {
        self.0.feature_count
    }

    /// Returns the length to which shorter sequences must be padded.
    pub fn get_min_length(&self) -> usize {
        self.0.min_length
    }

    /// Returns the maximum sequence length, if the export recorded one, such as the size of a positional table.
    pub fn get_max_length(&self) -> Option<usize> {
        self.0.max_length
    }

    /// Returns the parameters in the order of their values.
    pub fn get_parameters(&self) -> &[Parameter] {
        &self.0.parameters
    }

    /// Returns the number of elements in all parameters.
    pub fn count_parameters(&self) -> usize {
        self.0.parameters.iter().map(|parameter| count_elements(&parameter.shape)).sum()
    }

    /// Returns the buffers and constants in the order of their values.
    pub fn get_constants(&self) -> &[Constant] {
        &self.0.constants
    }

    /// Returns the operator calls in the order of execution.
    pub fn get_nodes(&self) -> &[Node] {
        &self.0.nodes
    }

    /// Returns the value that holds the logits.
    pub fn get_output(&self) -> ValueId {
        self.0.output
    }

    /// Returns the value of the parameter with `index`.
    pub fn get_parameter_value(&self, index: usize) -> ValueId {
        ValueId(self.0.iter_arguments().count() + index)
    }

    /// Returns, for each node, the indices of the values that it computes.
    pub fn list_node_outputs(&self) -> Vec<Range<usize>> {
        let mut end = self.0.iter_inputs().count();
        let allocate_outputs = |node: &Node| {
            end += node.output_count;
            end - node.output_count..end
        };
        self.0.nodes.iter().map(allocate_outputs).collect()
    }

    /// Returns the node that computes the value `id`, unless it is an input, a parameter or a constant.
    pub fn find_producer(&self, id: ValueId) -> Option<&Node> {
        find_producer(&self.0.nodes, self.0.iter_inputs().count(), id)
    }

    /// Returns the number of values in a pass.
    pub fn count_values(&self) -> usize {
        self.0.iter_inputs().count() + self.0.nodes.iter().map(|node| node.output_count).sum::<usize>()
    }

    /// Returns, for each value, whether a node may write to it, directly or through a view of it.
    pub fn mark_modified_values(&self) -> Vec<bool> {
        let mut is_modified = vec![false; self.count_values()];
        let nodes = self.0.nodes.iter().zip(self.list_node_outputs());
        for (node, outputs) in nodes.rev() {
            if find_operator_kind(&node.operator) == Some(OperatorKind::Write) || is_modified[outputs].contains(&true) {
                node.iter_aliased_inputs().for_each(|input| is_modified[input.0] = true);
            }
        }
        is_modified
    }
}
