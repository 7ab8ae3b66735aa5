"""The PyTorch definition of the built-in network matches the Rust one."""

import dataclasses
from pathlib import Path
from typing import Any

import pytest
import torch
from support import RELATIVE_TOLERANCE, SEQUENCES, assert_scores_match, predict_scores, train_model

from stemloop import StemloopError
from stemloop.torch import ModelConfig, encode_sequences, encode_structures, export_model, load_module

SMALL_CONFIG = ModelConfig(dim=6, heads=3, ffn=7, channels=(5, 3), top=7)
CONFIGS = {
    "no_priors": dataclasses.replace(SMALL_CONFIG, priors=False, blocks=2, layers=2, dropout=0.2),
    "no_top": dataclasses.replace(SMALL_CONFIG, priors=False, top=0, blocks=0, layers=0),
}


def build_model_section(config: ModelConfig) -> dict[str, Any]:
    return {"preset": "compact"} | dataclasses.asdict(config)


def test_builtin_model_matches_predict(tmp_path: Path) -> None:
    rng_state = torch.get_rng_state()
    assert_scores_match("builtin:general", tmp_path / "store", reads_probabilities=True)
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize("name", CONFIGS)
def test_custom_shape_matches_predict(name: str, tmp_path: Path) -> None:
    pretrain = {"steps": 2, "batch": 2, "loss": "weighted_logistic"}
    assert_scores_match("tiny", train_model(tmp_path, model=build_model_section(CONFIGS[name]), pretrain=pretrain))


def test_family_and_length_select_the_model(tmp_path: Path) -> None:
    pretrain = {"steps": 2, "batch": 2, "buckets": [22, 64]}
    finetune = {"families": ["first"], "steps": 2, "batch": 2, "lr": 0.02, "strategy": "full", "constraint": True}
    store = train_model(tmp_path, model=build_model_section(SMALL_CONFIG), pretrain=pretrain, finetune=finetune)
    assert_scores_match("tiny", store, "first", SEQUENCES[:1])
    assert_scores_match("tiny", store, None, SEQUENCES[1:])
    with pytest.raises(StemloopError, match=r"\[22, 64\] bases; pass `length`"):
        load_module("tiny", store=store)
    with pytest.raises(StemloopError, match="no model for family `second`; it has first"):
        load_module("tiny", "second", store=store)
    with pytest.raises(StemloopError, match="missing"):
        load_module("missing", store=store)


def test_exported_preset_matches_the_built_in_network(tmp_path: Path) -> None:
    store = train_model(tmp_path, model=build_model_section(dataclasses.replace(SMALL_CONFIG, layers=0, blocks=0)))
    expected = predict_scores("tiny", store, SEQUENCES, None)
    export_model(load_module("tiny", store=store), tmp_path / "preset.pt2", example_length=47)
    train_model(tmp_path, model={"path": "preset.pt2"}, pretrain={"steps": 1, "batch": 2, "lr": 1e-9})
    torch.testing.assert_close(
        predict_scores("tiny", store, SEQUENCES, None), expected, rtol=RELATIVE_TOLERANCE, atol=2e-4
    )
    assert_scores_match("tiny", store)


def test_sequences_and_structures_are_encoded() -> None:
    assert encode_sequences(["ACGU", "tN"]).tolist() == [[1, 2, 3, 4], [4, 5, 0, 0]]
    assert encode_structures([[(0, 2)], []], 3).nonzero().tolist() == [[0, 0, 2], [0, 2, 0]]
    with pytest.raises(TypeError, match="list of strings"):
        encode_sequences("ACGU")
    with pytest.raises(ValueError, match=r"`sequences\[1\]`"):
        encode_sequences(["ACGU", "AC GU"])
