"""Per-base features in the PyTorch presets and in exported modules match those of the `stemloop` command."""

import csv
import json
import math
import random
from pathlib import Path

import pytest
import torch
from support import MIN_SCORE, RELATIVE_TOLERANCE, TOLERANCE, assert_matches_command
from torch import Tensor, nn

from stemloop import load_model, read_records
from stemloop._command import CommandError, run_command
from stemloop.torch import compute_pair_probabilities, encode_features, encode_sequences, export_model, load_module

FEATURE_NAMES = ["shape", "dms"]
PRESET = {"preset": "compact", "dim": 6, "heads": 3, "ffn": 7, "channels": [5], "top": 7, "blocks": 0, "layers": 0}

Profile = list[float | None] | None


class ProbingNetwork(nn.Module):
    """Its arguments are not in the order of stemloop's inputs."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(6, 4)
        self.projection = nn.Linear(4, 4)

    def forward(self, tokens: Tensor, features: Tensor, pair_probabilities: Tensor) -> Tensor:
        channels = torch.cat([features.nan_to_num(), features.isnan().float()], 2)
        vectors: Tensor = self.embedding(tokens) + self.projection(channels)
        return vectors @ vectors.mT / 4 + pair_probabilities


def write_records(path: Path) -> tuple[list[str], list[list[Profile]]]:
    """Writes hairpins with missing values and missing profiles. Returns their sequences, and each feature's values."""
    generator = random.Random(0)
    stems = ["".join(generator.choices("ACGU", k=5 + index)) for index in range(6)]
    sequences = [f"{stem}GAAA{stem[::-1].translate(str.maketrans('ACGU', 'UGCA'))}" for stem in stems]
    features: list[list[Profile]] = [
        [
            None if index % 3 == column else [generator.choice([None, -0.2, 0.1, 0.7, 3.0]) for _ in sequence]
            for index, sequence in enumerate(sequences)
        ]
        for column in range(len(FEATURE_NAMES))
    ]
    rows = [
        {"id": index, "split": "train", "sequence": sequence, "structure": f"{'(' * len(stem)}....{')' * len(stem)}"}
        | {name: profiles[index] for name, profiles in zip(FEATURE_NAMES, features, strict=True)}
        for index, (stem, sequence) in enumerate(zip(stems, sequences, strict=True))
    ]
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return sequences, features


def train_model(directory: Path, model: object, feature_names: list[str] = FEATURE_NAMES) -> None:
    data = {"sources": ["records.jsonl"], "features": feature_names}
    pretrain = {"steps": 3, "batch": 4, "lr": 0.05, "schedule": "constant"}
    experiment = {"data": data, "model": model, "precision": "float32", "pretrain": pretrain}
    (directory / "tiny.yaml").write_text(json.dumps(experiment))
    run_command(["run", str(directory / "tiny.yaml"), f"--store={directory / 'store'}"])


def assert_module_matches_predict(directory: Path, inputs: dict[str, Tensor]) -> None:
    module = load_module("tiny", output="scores", store=directory / "store")
    actual = module(**inputs).detach()
    flags = ["--model=tiny", f"--store={directory / 'store'}", "--format=probabilities"]
    expected = torch.zeros_like(actual)
    for row in csv.DictReader(run_command(["predict", str(directory / "records.jsonl"), *flags]).splitlines()):
        expected[int(row["id"]), int(row["i"]) - 1, int(row["j"]) - 1] = float(row["probability"])
    is_reported = actual > MIN_SCORE + TOLERANCE
    torch.testing.assert_close(
        actual[is_reported], (expected + expected.mT)[is_reported], rtol=RELATIVE_TOLERANCE, atol=TOLERANCE
    )

    without_features = module(**{name: tensor for name, tensor in inputs.items() if name != "features"})
    assert (without_features - actual)[is_reported].abs().max() > 10 * TOLERANCE
    all_missing = encode_features(inputs["tokens"], *[[None] * len(actual)] * len(FEATURE_NAMES))
    torch.testing.assert_close(module(**inputs | {"features": all_missing}), without_features)


def test_preset_matches_predict_and_can_be_exported(tmp_path: Path) -> None:
    sequences, features = write_records(tmp_path / "records.jsonl")
    tokens = encode_sequences(sequences)
    train_model(tmp_path, PRESET)
    assert_module_matches_predict(tmp_path, {"tokens": tokens, "features": encode_features(tokens, *features)})
    export_model(load_module("tiny", store=tmp_path / "store"), tmp_path / "preset.pt2")


def test_exported_network_matches_predict(tmp_path: Path) -> None:
    torch.manual_seed(0)
    sequences, features = write_records(tmp_path / "records.jsonl")
    original = ProbingNetwork()
    export_model(original, tmp_path / "model.pt2", feature_count=2)
    with pytest.raises(CommandError, match=r"`data.features`: .* \[B, L, 2\], and this key has 1 names"):
        train_model(tmp_path, {"path": "model.pt2"}, ["shape"])
    train_model(tmp_path, {"path": "model.pt2"})

    tokens = encode_sequences(sequences)
    inputs = {"tokens": tokens, "features": encode_features(tokens, *features)}
    inputs["pair_probabilities"] = compute_pair_probabilities(tokens, "turner2004")
    assert_module_matches_predict(tmp_path, inputs)
    loaded = load_module("tiny", store=tmp_path / "store")
    original.load_state_dict(loaded.state_dict())
    torch.testing.assert_close(loaded(**inputs), original(**inputs))

    path = tmp_path / "records.jsonl"
    predictions = load_model("tiny", store=tmp_path / "store").predict(read_records(path))
    assert_matches_command(predictions, path, "--model=tiny", f"--store={tmp_path / 'store'}")


def test_features_are_encoded_with_missing_values_and_padding() -> None:
    tokens = encode_sequences(["ACG", "U"])
    expected = torch.tensor([[0.5, math.nan, math.nan], [math.nan, 0, 0]]).unsqueeze(2)
    torch.testing.assert_close(encode_features(tokens, [[0.5, None, -999], None]), expected, equal_nan=True)
    with pytest.raises(ValueError, match="2 values for the 1 bases of row 1"):
        encode_features(tokens, [None, [0.1, 0.2]])
