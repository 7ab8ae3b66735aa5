"""`export_model`: its archives, its refusals, and the state that it must preserve."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from support import SEQUENCES, assert_scores_match, train_model
from torch import Tensor, nn

from stemloop.torch import ExportError, compute_pair_probabilities, encode_sequences, export_model, load_module


class Layer(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, vectors: Tensor) -> Tensor:
        return self.function(vectors)


class MinimalNetwork(nn.Module):
    def __init__(
        self, layer: nn.Module, output: Callable[[Tensor], Tensor] = lambda vectors: vectors @ vectors.mT
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(6, 4)
        self.layer = layer
        self.output = Layer(output)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.output(self.layer(self.embedding(tokens)))
        return logits


class RecurrentNetwork(nn.Module):
    """Uses a GRU, dropout, frozen BatchNorm, tied weights, a positional table and `pair_probabilities`."""

    positions: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(6, 4).requires_grad_(False)
        self.register_buffer("positions", torch.randn(64, 4))
        self.gru = nn.GRU(4, 4, batch_first=True)
        self.norm = nn.BatchNorm1d(4).eval()
        self.dropout = nn.Dropout(0.5)
        self.left = nn.Linear(4, 4)
        self.right = nn.Linear(4, 4)
        self.right.weight = self.left.weight

    def forward(self, tokens: Tensor, *, pair_probabilities: Tensor) -> Tensor:
        with torch.no_grad():
            positions = self.positions[: tokens.size(1)].sin()
        vectors = self.dropout(self.norm(self.gru(self.embedding(tokens) + positions)[0].mT).mT)
        logits: Tensor = self.left(vectors) @ self.right(vectors).mT + pair_probabilities
        return logits


class FeatureNetwork(nn.Module):
    """Does not replace missing values."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(1, 4)

    def forward(self, tokens: Tensor, features: Tensor) -> Tensor:
        vectors: Tensor = self.linear(features)
        return vectors @ vectors.mT


class MaskNetwork(nn.Module):
    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return tokens


REFUSALS = {
    "operator": (MinimalNetwork(Layer(lambda vectors: vectors.lgamma())), r"`layer` \(Layer\) uses .*aten.lgamma"),
    "length": (
        MinimalNetwork(Layer(lambda vectors: vectors + torch.ones(33, 4))),
        "length is pinned to 33 by .*`layer`",
    ),
    "batch_size": (MinimalNetwork(Layer(lambda vectors: vectors / len(vectors))), "batch size is pinned .*`layer`"),
    "branch": (MinimalNetwork(Layer(lambda vectors: vectors if vectors.sum() > 0 else -vectors)), "trace .*`layer`"),
    "shape": (MinimalNetwork(nn.Identity(), torch.relu), r"`output` \(Layer\) returns .*\[B, L, L\]"),
    "buffer": (
        MinimalNetwork(nn.Sequential(Layer(lambda vectors: vectors.mT), nn.BatchNorm1d(4), Layer(lambda x: x.mT))),
        r"`layer.1` \(BatchNorm1d\) modifies the buffer .*LayerNorm",
    ),
    "padding": (MinimalNetwork(nn.Softmax(1)), r"depend on its padding.*`layer` \(Softmax\)"),
    "batch": (MinimalNetwork(Layer(lambda vectors: vectors - vectors.mean(0) / 2)), "other sequences .*`layer`"),
    "features": (FeatureNetwork(), "missing values of `features` are NaN, and they reach the logits.*nan_to_num"),
    "signature": (MaskNetwork(), r"'mask'; define `forward\(tokens\)`"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_refusal_names_the_module_and_preserves_the_existing_file(name: str, tmp_path: Path) -> None:
    module, message = REFUSALS[name]
    path = tmp_path / "model.pt2"
    path.write_text("previous")
    with pytest.raises(ExportError, match=message):
        export_model(module, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "previous"


def test_invalid_path_is_rejected(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "pipe")
    for path in [tmp_path, tmp_path / "pipe", tmp_path / "missing/model.pt2"]:
        with pytest.raises(OSError, match="`path`"):
            export_model(MinimalNetwork(nn.Identity()), path)


def test_exported_network_round_trips_through_training(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    torch.manual_seed(0)
    original = RecurrentNetwork()
    original.dropout.eval()
    modes = [module.training for module in original.modules()]
    rng_state = torch.get_rng_state()
    with monkeypatch.context() as patch, torch.no_grad():
        patch.setenv("STEMLOOP_STORE", str(tmp_path / "unused"))
        export_model(original, tmp_path / "model.pt2")
    assert [module.training for module in original.modules()] == modes
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert [path.name for path in tmp_path.iterdir()] == ["model.pt2"]
    with zipfile.ZipFile(tmp_path / "model.pt2") as archive:
        for name in archive.namelist():
            contents = archive.read(name)
            assert b"data.pkl" not in contents and __file__.encode() not in contents, name

    store = train_model(tmp_path, model={"path": "model.pt2"})
    assert_scores_match("tiny", store, reads_probabilities=True)

    loaded = load_module("tiny", store=store)
    assert not loaded.get_parameter("embedding.weight").requires_grad
    assert not torch.equal(loaded.get_parameter("left.weight"), original.left.weight)
    assert not original.load_state_dict(loaded.state_dict(), strict=False).unexpected_keys
    tokens = encode_sequences(SEQUENCES)
    inputs = {"tokens": tokens, "pair_probabilities": compute_pair_probabilities(tokens, "turner2004")}
    torch.testing.assert_close(loaded(**inputs), original.eval()(**inputs))
    assert not torch.equal(loaded.train()(**inputs), loaded(**inputs))
    loaded(**inputs).sum().backward()
    assert loaded.get_parameter("gru.weight_ih_l0").grad is not None
    with pytest.raises(ValueError, match="at most 64 bases, got 65"):
        loaded(torch.ones(1, 65, dtype=torch.long), torch.zeros(1, 65, 65))
    export_model(loaded, tmp_path / "model.pt2")
