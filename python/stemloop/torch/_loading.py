"""Loads a trained model as a module."""

import json
import os
from typing import Literal

import torch
from torch import nn

from stemloop.errors import InvalidInputError
from stemloop.torch._graph import build_graph_network
from stemloop.torch.presets import ModelConfig, build_network
from stemloop.torch.scoring import ConstraintLayer, ScoringModule

CONSTRAINT_PREFIX = "constraint."


def load_module(
    reference: str | os.PathLike[str],
    family: str | None = None,
    *,
    length: int | None = None,
    output: Literal["logits", "scores"] = "logits",
    store: str | os.PathLike[str] | None = None,
    coordinator: str | None = None,
    token: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
    ca: str | os.PathLike[str] | None = None,
) -> nn.Module:
    """Returns a trained model as a module on the CPU, in evaluation mode. No pickle is loaded.

    The module has `forward(tokens)`, or `forward(tokens, pair_probabilities)` if the network reads them, as `hybrid`
    does. A model with `data.features` also takes `features`. It returns float [B, L, L].

    Args:
        reference: Any value of `stemloop predict --model`, such as `rna@production`, `builtin:general` or a file.
        family: Selects the model that was fine-tuned for this family, instead of the pre-trained one.
        length: Selects the length bucket that serves sequences of this length. Required if there are several.
        output: With `logits`, the module is the network alone, and its parameters have their original names. With
            `scores`, it returns the values of `stemloop predict --format probabilities`.
        store: A directory or `s3://` URL. The default is that of the `stemloop` command.
        coordinator: `HOST:PORT` or `https://HOST:PORT`. `token`, `token_file` and `ca` are those of `stemloop.Client`.

    Raises:
        InvalidInputError: The reference cannot be resolved, or `family` and `length` do not select exactly one model.
    """
    # Imported here, so that the presets work in an environment that has only torch.
    import safetensors.torch

    from stemloop import _native

    if output not in ("logits", "scores"):
        raise InvalidInputError(f"`output` must be 'logits' or 'scores', got {output!r}")
    if length is not None and length < 1:
        raise InvalidInputError(f"`length` must be at least 1, got {length}")
    source = _native.Source(None if store is None else os.fspath(store), coordinator, token, token_file, ca)
    # This also verifies the checksums, migrates older formats and validates the graph.
    model_json, weight_bytes, graph_bytes = _native.load_weights(os.fspath(reference), source, family, length)
    model = json.loads(model_json)
    architecture = model["architecture"]
    if graph_bytes is not None:
        network = build_graph_network(safetensors.torch.load(graph_bytes))
    else:
        shape = architecture["shape"]
        config = ModelConfig(**shape | {"channels": tuple(shape["channels"])})
        # The random initialization is overwritten, and must not advance the caller's generator.
        with torch.random.fork_rng(devices=[]):
            network = build_network(config, len(architecture.get("features", [])))

    weights = safetensors.torch.load(weight_bytes)
    constraint_names = [name for name in weights if name.startswith(CONSTRAINT_PREFIX)]
    constraint_weights = {name.removeprefix(CONSTRAINT_PREFIX): weights.pop(name) for name in constraint_names}
    network.load_state_dict(weights)
    if output == "logits":
        return network.eval()
    constraint = None
    if architecture["constraint"]:
        constraint = ConstraintLayer()
        constraint.load_state_dict(constraint_weights)
    return ScoringModule(network, architecture["scoring"], constraint, model.get("blend", 0.0)).eval()
