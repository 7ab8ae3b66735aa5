"""Exports PyTorch modules for training in stemloop, and loads stemloop's models as PyTorch modules.

A network is a module with `forward(tokens: int64[B, L]) -> float[B, L, L]`, which returns pair logits. It may also take
`pair_probabilities: float32[B, L, L]` and `features: float32[B, L, F]`. The submodules `presets`, `scoring` and
`losses` define the built-in method.
"""

from stemloop.torch._export import ExportError, export_model
from stemloop.torch._loading import load_module
from stemloop.torch.inputs import (
    TOKEN_COUNT,
    compute_pair_probabilities,
    encode_features,
    encode_sequences,
    encode_structures,
)
from stemloop.torch.presets import PRESETS, ModelConfig, build_network, get_energies

__all__ = [
    "PRESETS",
    "TOKEN_COUNT",
    "ExportError",
    "ModelConfig",
    "build_network",
    "compute_pair_probabilities",
    "encode_features",
    "encode_sequences",
    "encode_structures",
    "export_model",
    "get_energies",
    "load_module",
]
