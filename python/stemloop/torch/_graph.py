"""Runs the stored graph of an exported network as a module. crates/graph defines the format."""

import contextlib
import json
import math
import operator
import struct
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from stemloop import StemloopError
from stemloop.torch.inputs import build_missing_features

FORMAT_VERSION = 1
NAMESPACES = {"aten": torch.ops.aten, "_operator": operator, "math": math, "torch": torch}
MEMORY_FORMATS = {
    "contiguous": torch.contiguous_format,
    "preserve": torch.preserve_format,
    "channels_last": torch.channels_last,
    "channels_last3d": torch.channels_last_3d,
}
# A tensor's strides can differ from those at export time, and `reshape` returns a view whenever `view` would.
REPLACED_OPERATORS = {"aten.view.default": "aten.reshape.default", "aten.view_as.default": "aten.reshape_as.default"}
# The values of the arguments that disable dropout in evaluation mode.
EVALUATION_ARGUMENTS = {"train": False, "dropout_p": 0.0}


def build_graph_network(blobs: dict[str, Tensor]) -> nn.Module:
    """Returns the network of a stored graph's tensors, with uninitialized parameters.

    The graph must have been validated by the `stemloop` command, which restricts it to the operator allowlist.
    """
    definition = json.loads(blobs["graph"].numpy().tobytes())
    if definition["version"] != FORMAT_VERSION:
        raise StemloopError(
            f"the stored graph has version {definition['version']}, expected {FORMAT_VERSION}; "
            "install the Python package of the same release as the `stemloop` command"
        )
    reads_probabilities = definition["reads_pair_probabilities"]
    if definition.get("feature_count"):
        return (ThermodynamicFeatureGraphNetwork if reads_probabilities else FeatureGraphNetwork)(definition, blobs)
    return (ThermodynamicGraphNetwork if reads_probabilities else SequenceGraphNetwork)(definition, blobs)


class GraphNetwork(nn.Module):
    """Interprets a graph. Its own attributes have a prefix, since the original module chose the other names."""

    def __init__(self, definition: dict[str, Any], blobs: dict[str, Tensor]) -> None:
        super().__init__()
        self._graph_definition = definition
        self._graph_feature_count: int = definition.get("feature_count", 0)
        self._graph_tensor_names = []
        for parameter in definition["parameters"]:
            *module_names, attribute = parameter["name"].split(".")
            owner: nn.Module = self
            for name in module_names:
                if name not in owner._modules:
                    owner.add_module(name, nn.Module())
                owner = owner.get_submodule(name)
            value = torch.empty(parameter["shape"], dtype=torch.float32)
            owner.register_parameter(attribute, nn.Parameter(value, parameter["requires_grad"]))
            self._graph_tensor_names.append(parameter["name"])
        for index, constant in enumerate(definition["constants"]):
            value = torch.empty(constant["shape"], dtype=getattr(torch, constant["data_type"]))
            value.view(-1).view(torch.uint8).copy_(blobs[str(index)])
            self.register_buffer(f"_graph_constant_{index}", value, persistent=False)
            self._graph_tensor_names.append(f"_graph_constant_{index}")
        self._graph_freed_values = list_freed_values(definition)

    def _run_graph(self, tokens: Tensor, *pair_inputs: Tensor, features: Tensor | None = None) -> Tensor:
        definition = self._graph_definition
        if features is None and self._graph_feature_count:
            features = build_missing_features(tokens, self._graph_feature_count)
        length = tokens.size(1)
        if definition["max_length"] is not None and length > definition["max_length"]:
            raise ValueError(f"the network was exported for at most {definition['max_length']} bases, got {length}")
        if length < definition["min_length"]:
            padding = [0, definition["min_length"] - length]
            padded_inputs = [functional.pad(pair_input, 2 * padding) for pair_input in pair_inputs]
            features = None if features is None else functional.pad(features, [0, 0, *padding])
            logits = self._run_graph(functional.pad(tokens, padding), *padded_inputs, features=features)
            return logits[:, :length, :length]

        values: list[Any] = [tokens, *pair_inputs, *([] if features is None else [features])]
        values += [operator.attrgetter(name)(self) for name in self._graph_tensor_names]
        for node, freed_values in zip(definition["nodes"], self._graph_freed_values, strict=True):
            arguments = {name: decode_argument(argument, values, tokens.device) for name, argument in node["arguments"]}
            if not self.training:
                arguments |= {name: value for name, value in EVALUATION_ARGUMENTS.items() if name in arguments}
            with contextlib.nullcontext() if node["is_grad_enabled"] else torch.no_grad():
                result = call_operator(node["operator"], arguments)
            values += result if isinstance(result, list | tuple) else [result]
            for index in freed_values:
                values[index] = None
        output: Tensor = values[definition["output"]]
        return output


class SequenceGraphNetwork(GraphNetwork):
    """An exported network that reads only the tokens."""

    def forward(self, tokens: Tensor) -> Tensor:
        """Returns the output of the original module, [B, L, L]."""
        return self._run_graph(tokens)


class ThermodynamicGraphNetwork(GraphNetwork):
    """An exported network that also reads base-pair probabilities."""

    def forward(self, tokens: Tensor, pair_probabilities: Tensor) -> Tensor:
        """Returns the output of the original module, [B, L, L]."""
        return self._run_graph(tokens, pair_probabilities)


class FeatureGraphNetwork(GraphNetwork):
    """An exported network that also reads per-base features."""

    def forward(self, tokens: Tensor, features: Tensor | None = None) -> Tensor:
        """Returns the output of the original module, [B, L, L]. Without `features`, all of their values are missing."""
        return self._run_graph(tokens, features=features)


class ThermodynamicFeatureGraphNetwork(GraphNetwork):
    """An exported network that also reads base-pair probabilities and per-base features."""

    def forward(self, tokens: Tensor, pair_probabilities: Tensor, features: Tensor | None = None) -> Tensor:
        """Returns the output of the original module, [B, L, L]. Without `features`, all of their values are missing."""
        return self._run_graph(tokens, pair_probabilities, features=features)


def list_freed_values(definition: dict[str, Any]) -> list[list[int]]:
    """Returns, for each node, the indices of the values that no later node reads."""
    last_readers = {}
    for node_index, node in enumerate(definition["nodes"]):
        for _, argument in node["arguments"]:
            for element in argument.get("list", [argument]) if isinstance(argument, dict) else []:
                if isinstance(element, dict) and "value" in element:
                    last_readers[element["value"]] = node_index
    last_readers.pop(definition["output"], None)
    freed_values: list[list[int]] = [[] for _ in definition["nodes"]]
    for value_index, node_index in last_readers.items():
        freed_values[node_index].append(value_index)
    return freed_values


def decode_argument(argument: object, values: list[Any], device: torch.device) -> object:
    match argument:
        case {"value": index}:
            return values[index]
        case {"list": elements}:
            return [decode_argument(element, values, device) for element in elements]
        case {"int": literal} | {"bool": literal} | {"string": literal}:
            return literal
        case {"float": bits}:
            return struct.unpack("<d", struct.pack("<Q", bits))[0]
        case {"data_type": name}:
            return getattr(torch, name)
        case {"memory_format": name}:
            return MEMORY_FORMATS[name]
        case "none":
            return None
        case "strided_layout":
            return torch.strided
        case "device":
            return device
    raise StemloopError(f"the stored graph has the unknown argument {argument!r}")


def call_operator(name: str, arguments: dict[str, object]) -> object:
    """Calls the operator with `arguments`, which are keyed by their names in its schema."""
    namespace, _, attribute = REPLACED_OPERATORS.get(name, name).partition(".")
    function: Callable[..., Any] = operator.attrgetter(attribute)(NAMESPACES[namespace])
    if namespace != "aten" or name in REPLACED_OPERATORS:
        return function(*arguments.values())
    # Tracers expect the arguments that are not keyword-only to be positional.
    keyword_arguments = dict(arguments)
    positional_arguments = []
    for parameter in function._schema.arguments:  # type: ignore[attr-defined]
        if parameter.kwarg_only or parameter.name not in arguments:
            break
        positional_arguments.append(keyword_arguments.pop(parameter.name))
    return function(*positional_arguments, **keyword_arguments)
