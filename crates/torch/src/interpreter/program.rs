//! A graph that is compiled for one device.

use std::sync::{Arc, Mutex, PoisonError};

use stemloop_core::architecture::Precision;
use stemloop_graph::{Constant, Graph, Module, Node, ValueId};
use stemloop_model::Error;
use stemloop_model::random::RngKey;
use tch::{Device, Kind, Tensor};

use super::dispatch::{convert_data_type, set_autocast};
use super::step::Operation;
use super::values::{Arguments, Value, Values};
use crate::catch_exception::catch_exception;

/// The inputs of one pass.
pub struct PassInputs {
    /// [B, L], int64.
    pub tokens: Tensor,
    /// [B, L, L]. It is set if the graph reads it.
    pub pair_probabilities: Option<Tensor>,
    /// [B, L, F], with NaN for a missing value and 0 in the padding. It is set if the graph reads it.
    pub features: Option<Tensor>,
    /// In the order of the graph, with PyTorch's shapes.
    pub parameters: Vec<Tensor>,
    /// Determines all dropout masks. `None` turns dropout off.
    pub dropout_key: Option<RngKey>,
}

/// Any number of threads may run passes of one program at the same time.
pub struct Program {
    graph: Arc<Graph>,
    /// One per node.
    steps: Vec<Step>,
    /// The mutex only makes the tensors `Sync`.
    constants: Mutex<Vec<Tensor>>,
    device: Device,
    precision: Precision,
}

struct Step {
    operation: Operation,
    /// The values that no later step reads.
    freed_values: Vec<usize>,
}

#[derive(Debug, thiserror::Error)]
#[error("`{operator}` failed in {module}")]
struct NodeError {
    operator: String,
    module: Module,
    source: Error,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the network was exported for at most {max_length} bases, and a sequence has {length}; exclude longer sequences, \
     or enlarge the table or remove the condition that limits the length"
)]
struct LengthError {
    length: usize,
    max_length: usize,
}

impl Program {
    /// Resolves the operators and their constant arguments, and uploads the graph's constants.
    pub fn compile(graph: &Arc<Graph>, device: Device, precision: Precision) -> Result<Self, Error> {
        let is_modified = graph.mark_modified_values();
        let mut last_uses = vec![None; graph.count_values()];
        let mut steps = Vec::new();
        for (index, (node, outputs)) in graph.get_nodes().iter().zip(graph.list_node_outputs()).enumerate() {
            let operation = Operation::compile(node, is_modified[outputs.clone()].contains(&true), device);
            steps.push(Step {
                operation: operation.map_err(|error| attribute_error(error, node))?,
                freed_values: Vec::new(),
            });
            node.iter_inputs().map(|input| input.0).chain(outputs).for_each(|value| last_uses[value] = Some(index));
        }
        last_uses[graph.get_output().0] = None;
        for (value, last_use) in last_uses.into_iter().enumerate() {
            if let Some(index) = last_use {
                steps[index].freed_values.push(value);
            }
        }
        let upload_constant = |Constant { data_type, shape, data, .. }: &Constant| {
            let shape: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
            Tensor::from_data_size(data, &shape, convert_data_type(*data_type).0).to_device(device)
        };
        let constants = catch_exception(|| Ok(graph.get_constants().iter().map(upload_constant).collect()))?;
        Ok(Self { graph: graph.clone(), steps, constants: Mutex::new(constants), device, precision })
    }

    pub fn get_graph(&self) -> &Graph {
        &self.graph
    }

    /// Returns the network's output as float32, [B, L, L].
    pub fn run_pass(&self, inputs: PassInputs) -> Result<Tensor, Error> {
        self.trace_pass(inputs, &mut |_, _| {})
    }

    /// Like [`Self::run_pass`], and calls `observe` with each tensor that a node returns.
    pub fn trace_pass(&self, inputs: PassInputs, observe: &mut dyn FnMut(ValueId, &Tensor)) -> Result<Tensor, Error> {
        let PassInputs { tokens, pair_probabilities, features, parameters, dropout_key } = inputs;
        let (sequence_count, length) = tokens.size2().expect("the tokens are a matrix");
        if let Some(max_length) = self.graph.get_max_length().filter(|&max_length| length as usize > max_length) {
            return Err(Error::Backend(Arc::new(LengthError { length: length as usize, max_length })));
        }
        let requires_grad = parameters.iter().any(Tensor::requires_grad);
        let constants: Vec<Tensor> =
            self.constants.lock().unwrap_or_else(PoisonError::into_inner).iter().map(Tensor::shallow_clone).collect();
        let tensors = [tokens].into_iter().chain(pair_probabilities).chain(features).chain(parameters).chain(constants);
        let mut values = Values(tensors.map(|tensor| Some(Value::Tensor(tensor))).collect());

        let _no_grad = (!requires_grad).then(tch::no_grad_guard);
        self.set_autocast(true)?;
        let result = self.run_steps(&mut values, dropout_key, observe);
        self.set_autocast(false)?;
        result?;

        let Value::Tensor(output) = values.get_value(self.graph.get_output()) else {
            unreachable!("the output of a valid graph is a tensor")
        };
        if output.size() != [sequence_count, length, length] || !output.is_floating_point() {
            let module = self.graph.find_producer(self.graph.get_output()).map(|node| node.module.clone());
            let actual = format!("{:?} for {sequence_count} sequences of {length} bases", output.size());
            let error = stemloop_graph::Error::OutputShape { module: module.unwrap_or_default(), actual };
            return Err(Error::Backend(Arc::new(error)));
        }
        Ok(output.to_kind(Kind::Float))
    }

    fn run_steps(
        &self,
        values: &mut Values,
        dropout_key: Option<RngKey>,
        observe: &mut dyn FnMut(ValueId, &Tensor),
    ) -> Result<(), Error> {
        for (index, (node, step)) in self.graph.get_nodes().iter().zip(&self.steps).enumerate() {
            let _no_grad = (!node.is_grad_enabled).then(tch::no_grad_guard);
            let seed = dropout_key.map(|key| key.draw_u64(index as u64));
            let execute = || catch_exception(|| step.operation.execute(Arguments { node, values }, seed));
            let results = if let Operation::Recurrent = step.operation {
                self.set_autocast(false)?;
                let results = execute();
                self.set_autocast(true)?;
                results
            } else {
                execute()
            };
            for result in results.map_err(|error| attribute_error(error, node))? {
                if let Value::Tensor(tensor) = &result {
                    observe(ValueId(values.0.len()), tensor);
                }
                values.0.push(Some(result));
            }
            step.freed_values.iter().for_each(|&value| values.0[value] = None);
        }
        Ok(())
    }

    /// Does nothing in float32.
    fn set_autocast(&self, is_enabled: bool) -> Result<(), Error> {
        match self.precision {
            Precision::Float32 => Ok(()),
            Precision::Bfloat16 => Ok(set_autocast(self.device, is_enabled)?),
        }
    }
}

/// Adds the operator and the module of `node`. A failed allocation keeps its variant, by which a worker recovers.
fn attribute_error(error: Error, node: &Node) -> Error {
    match error {
        Error::OutOfMemory { .. } => error,
        source => {
            Error::Backend(Arc::new(NodeError { operator: node.operator.clone(), module: node.module.clone(), source }))
        }
    }
}
