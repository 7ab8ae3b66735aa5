"""Writes a module as an archive for `model.path`."""

import contextlib
import inspect
import itertools
import json
import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import DimConstraints

from stemloop._command import CommandError, run_command
from stemloop.errors import StemloopError
from stemloop.torch._graph import GraphNetwork
from stemloop.torch._recurrent import OpaqueRecurrenceMode, restore_recurrent_operator
from stemloop.torch.presets import Network

EXAMPLE_BATCH_SIZE = 3
# It stays odd when a stride of 2 halves it, so the exporter assumes no divisibility.
DEFAULT_EXAMPLE_LENGTH = 33
ARCHIVE_NAME = "exported_module.pt2"
INVALID_INPUT_EXIT_CODE = 2
SIGNATURE_FIX = "define `forward(tokens)`, optionally with the arguments `pair_probabilities` and `features`"


class ExportError(StemloopError):
    """stemloop cannot train the module. The message names the submodule and the fix."""


def export_model(
    module: nn.Module,
    path: str | os.PathLike[str],
    *,
    example_length: int = DEFAULT_EXAMPLE_LENGTH,
    feature_count: int | None = None,
) -> None:
    """Writes `module` and its current weights to `path`, for `model: {path: ...}` in an experiment.

    Dropout is exported as in training mode. Normalization layers with running statistics keep their current mode. The
    module and the random number generators are not changed, and `path` is replaced atomically, only on success.

    Args:
        module: Has `forward(tokens: int64[B, L]) -> float[B, L, L]`. If `forward` has an argument named
            `pair_probabilities`, it receives float32 [B, L, L]. If it has one named `features`, it receives float32
            [B, L, F], with NaN for a missing value and 0 in the padding.
        path: The archive to write, by convention with the extension `.pt2`.
        example_length: The sequence length at which `forward` is traced. The archive is valid for other lengths.
        feature_count: F, the number of names in the experiment's `data.features`; 0 omits an optional `features`. By
            default it is 1 if `forward` has that argument. A preset or a loaded model has its own.

    Raises:
        ExportError: The module cannot be traced, or `stemloop plan` refuses it.
        OSError: `path` cannot be written.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"`module` must be an instance of `torch.nn.Module`, got {module!r}")
    if example_length < 2:
        raise ValueError(f"`example_length` must be at least 2, got {example_length}")
    if feature_count is None:
        feature_count = get_default_feature_count(module)
    if feature_count < 0:
        raise ValueError(f"`feature_count` must be at least 0, got {feature_count}")
    destination = Path(path).resolve()
    if destination.exists() and not destination.is_file():
        raise OSError(f"`path` must be a regular file, got {os.fspath(path)!r}")
    if not destination.parent.is_dir():
        raise FileNotFoundError(f"the directory of `path` does not exist: {os.fspath(path)!r}")
    program = trace_module(module, example_length, feature_count)
    # A rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".stemloop-", dir=destination.parent) as directory:
        archive = Path(directory, ARCHIVE_NAME)
        torch.export.save(program, archive)
        check_archive(archive, feature_count)
        archive.replace(destination)


def get_default_feature_count(module: nn.Module) -> int:
    if isinstance(module, Network):
        return len(module.encoder.features)
    if isinstance(module, GraphNetwork):
        return module._graph_feature_count
    return int("features" in inspect.signature(module.forward).parameters)


def trace_module(module: nn.Module, example_length: int, feature_count: int = 0) -> torch.export.ExportedProgram:
    """Returns the graph of `module` in training mode, with dynamic sizes and without example inputs."""
    tokens, keyword_inputs = build_example_inputs(module, example_length, feature_count)
    dynamic_shapes = [[torch.export.Dim.AUTO] * tensor.ndim for tensor in (tokens, *keyword_inputs.values())]
    shapes = f"`tokens` of shape {list(tokens.shape)}"
    if feature_count:
        dynamic_shapes[1 + list(keyword_inputs).index("features")][2] = torch.export.Dim.STATIC
        shapes += f" and `feature_count={feature_count}`"
    tracker = ModuleTracker(module)
    with (
        torch.random.fork_rng(devices=[tokens.device] if tokens.is_cuda else []),
        torch.enable_grad(),
        enable_training_mode(module),
        tracker.install_hooks(),
        warnings.catch_warnings(),
        ignore_unsolvable_guards(),
        OpaqueRecurrenceMode(),
    ):
        # Recurrent layers cache their parameters in a list, which the exporter reports and then restores.
        warnings.filterwarnings("ignore", message=r"The tensor attributes? .*_flat_weights")
        try:
            program = torch.export.export(
                module, (tokens,), keyword_inputs, dynamic_shapes=dynamic_shapes, strict=False
            )
        except ExportError:
            raise
        except Exception as error:
            summary = str(error).strip().partition("\n")[0]
            raise ExportError(
                f"cannot trace {tracker.describe_current_module()} with {shapes}: "
                f"{type(error).__name__}: {summary}. `forward` must accept any batch size and length, and must use "
                "masks or `torch.where` instead of branching on a tensor's values"
            ) from error
    for graph_module in program.graph_module.modules():
        if isinstance(graph_module, torch.fx.GraphModule):
            for node in graph_module.graph.nodes:
                restore_recurrent_operator(node)
                # Stack traces contain local paths and source code.
                node.meta.pop("stack_trace", None)
    # They would be stored as a pickle.
    program.example_inputs = None
    return program


def build_example_inputs(module: nn.Module, length: int, feature_count: int) -> tuple[Tensor, dict[str, Tensor]]:
    """Returns the first argument and the keyword arguments with which `module` is traced."""
    class_name = type(module).__name__
    signature = inspect.signature(module.forward)
    device = next((tensor.device for tensor in itertools.chain(module.parameters(), module.buffers())), None)
    tokens = torch.ones(EXAMPLE_BATCH_SIZE, length, dtype=torch.long, device=device)
    keyword_inputs = {}
    if "pair_probabilities" in signature.parameters:
        keyword_inputs["pair_probabilities"] = tokens.new_zeros(*tokens.shape, length, dtype=torch.float32)
    if feature_count:
        keyword_inputs["features"] = tokens.new_zeros(*tokens.shape, feature_count, dtype=torch.float32)
    try:
        signature.bind(tokens, **keyword_inputs)
    except TypeError as error:
        raise ExportError(f"cannot call `{class_name}.forward`: {error}; {SIGNATURE_FIX}") from None
    # The exporter matches a list of dynamic shapes with the arguments in the order of the signature.
    positions = {name: index for index, name in enumerate(signature.parameters)}
    return tokens, dict(sorted(keyword_inputs.items(), key=lambda item: positions.get(item[0], len(positions))))


@contextlib.contextmanager
def enable_training_mode(module: nn.Module) -> Iterator[None]:
    """Temporarily sets `training` in each submodule, except those whose running statistics it would update."""
    original_modes = [(submodule, submodule.training) for submodule in module.modules()]
    try:
        for submodule, _ in original_modes:
            if not getattr(submodule, "track_running_stats", False):
                submodule.training = True
        yield
    finally:
        for submodule, mode in original_modes:
            submodule.training = mode


def ignore_unsolvable_guards() -> contextlib.AbstractContextManager[object]:
    """Suppresses an internal assertion of the exporter, which fails on U-Nets at some example lengths.

    Stride comparisons leave guards such as `(L - 1) // 4 == 2 * ((L - 1) // 8) + 1`, which the solver expects to have
    one solution. The graph does not depend on them, and `check_archive` runs it at other lengths.
    """
    solve = DimConstraints.solve

    def solve_if_possible(constraints: DimConstraints) -> None:
        with contextlib.suppress(AssertionError):
            solve(constraints)

    return mock.patch.object(DimConstraints, "solve", solve_if_possible)


class ModuleTracker:
    """Tracks which submodule is being traced. An archive records that a size is pinned, but not by which module."""

    def __init__(self, root: nn.Module) -> None:
        self.root = root
        self.call_stack: list[str] = []
        self.sizes: dict[str, int | torch.SymInt] = {}

    @contextlib.contextmanager
    def install_hooks(self) -> Iterator[None]:
        """Tracks the calls of all submodules within the context."""
        with contextlib.ExitStack() as hooks:
            for name, module in self.root.named_modules():
                if isinstance(module, torch.jit.ScriptModule):
                    raise ExportError(f"the module `{name}` is compiled with TorchScript; export the original module")
                description = f"the module `{name}` ({type(module).__name__})" if name else "the top-level module"
                hooks.enter_context(
                    module.register_forward_pre_hook(
                        lambda _, inputs, text=description: self.enter_module(text, inputs)
                    )
                )
                hooks.enter_context(module.register_forward_hook(lambda *_: self.exit_module()))
            yield

    def describe_current_module(self) -> str:
        return self.call_stack[-1] if self.call_stack else "the top-level module"

    def enter_module(self, description: str, inputs: tuple[Any, ...]) -> None:
        if not self.call_stack:
            self.sizes = dict(zip(["batch size", "sequence length"], inputs[0].shape, strict=True))
        self.check_sizes()
        self.call_stack.append(description)

    def exit_module(self) -> None:
        self.check_sizes()
        self.call_stack.pop()

    def check_sizes(self) -> None:
        for axis, size in self.sizes.items():
            if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
                raise ExportError(
                    f"the {axis} is pinned to {size} by {self.describe_current_module()}; do not loop over that size, "
                    "convert it with `int()` or `len()`, or combine it with a tensor of a fixed size"
                )


def check_archive(archive: Path, feature_count: int) -> None:
    """Plans a minimal experiment in the directory of `archive`, which runs the same checks as any later experiment."""
    records = archive.with_name("records.csv")
    names = [f"feature_{index}" for index in range(feature_count)]
    records.write_text(
        f"{','.join(['id,sequence,structure,split', *names])}\n"
        f"1,GGGGAAAACCCC,((((....)))),train{',0 0 0 0 1 1 1 1 0 0 0 0' * feature_count}\n"
        "2,CUCUGAAAAGAG,((((....)))),valid\n"
        "3,ACGCUUCGGCGU,((((....)))),test\n"
    )
    experiment = archive.with_name("check.yaml")
    data = {"sources": [records.name], "features": names}
    experiment.write_text(json.dumps({"data": data, "model": {"path": archive.name}}))
    arguments = ["plan", str(experiment), "--device=cpu", f"--store={archive.with_name('store')}"]
    try:
        run_command(arguments, unset_variables=["STEMLOOP_STORE", "STEMLOOP_COORDINATOR"])
    except CommandError as error:
        # The location in the temporary experiment precedes the reason.
        _, separator, reason = str(error).partition(f"{archive.name}: ")
        if error.exit_code == INVALID_INPUT_EXIT_CODE and separator:
            raise ExportError(reason) from None
        raise
