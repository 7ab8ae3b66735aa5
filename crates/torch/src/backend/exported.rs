//! The networks that users export from PyTorch.

use std::sync::Arc;

use stemloop_core::architecture::{OutputActivation, Precision};
use stemloop_graph::{Graph, GraphMemory};
use stemloop_model::Error;
use stemloop_model::dropout::Dropout;
use stemloop_model::error::ArgumentError;
use stemloop_model::network::{CompiledGraph, ExportedNetwork};
use tch::{Device, Kind, Tensor};

use super::input_tensors::InputTensors;
use crate::interpreter::{PassInputs, Program, measure_memory};

/// Compiles `graph` for `device`. Its memory is measured on the CPU in float32, for training only if `is_training`.
pub fn compile_graph(
    graph: &Arc<Graph>,
    device: Device,
    precision: Precision,
    is_training: bool,
) -> Result<CompiledGraph, Error> {
    let cpu_program = Program::compile(graph, Device::Cpu, Precision::Float32)?;
    let inference = measure_memory(&cpu_program, false)?;
    let training = if is_training { measure_memory(&cpu_program, true)? } else { inference };
    let program = Program::compile(graph, device, precision)?;
    Ok(CompiledGraph { program: Box::new(program), memory: GraphMemory { training, inference } })
}

/// Returns the symmetric logits, [B, L, L]. `parameters` are in the order of the layout. `dropout` is set in training.
pub fn compute_logits(
    network: &ExportedNetwork,
    activation: OutputActivation,
    parameters: &[Tensor],
    inputs: &InputTensors,
    dropout: Option<Dropout>,
) -> Result<Tensor, Error> {
    let program: &Program = network.compiled.program.downcast_ref().ok_or(ArgumentError::DeviceMismatch)?;
    // A channels-last kernel would select convolutions of oneDNN that have out-of-bounds accesses for unusual shapes.
    let restore_axes = |tensor: &Tensor| {
        if tensor.dim() == 4 { tensor.permute([0, 3, 1, 2]).contiguous() } else { tensor.shallow_clone() }
    };
    let output = program.run_pass(PassInputs {
        tokens: inputs.tokens.to_kind(Kind::Int64),
        pair_probabilities: inputs.probabilities.as_ref().map(Tensor::shallow_clone),
        features: inputs.features.as_ref().map(Tensor::shallow_clone),
        parameters: network.parameter_ids.iter().map(|id| restore_axes(&parameters[id.0])).collect(),
        dropout_key: dropout.map(|dropout| dropout.key),
    })?;
    // The losses multiply the other cells by zero, which would not remove infinity or NaN.
    let is_used = match activation {
        OutputActivation::Sigmoid => inputs.is_allowed.shallow_clone(),
        OutputActivation::PartnerSoftmax => inputs.is_allowed.logical_or(&inputs.is_base.diag_embed(0, 1, 2)),
    };
    let logits = output.where_scalarother(&is_used, 0.0);
    Ok((&logits + logits.transpose(1, 2)) * 0.5)
}
