"""The scripts and experiments of examples/networks."""

import runpy
import sys
from pathlib import Path

import pytest
from support import ROOT, assert_scores_match

from stemloop._command import run_command

EXAMPLE_DIRECTORY = ROOT / "examples/networks"


def run_script(monkeypatch: pytest.MonkeyPatch, name: str, *arguments: str | Path) -> None:
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLE_DIRECTORY / name), run_name="__main__")


@pytest.mark.parametrize("name", ["triangle", "transformer"])
def test_example_trains_and_loads(name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    archive = tmp_path / "model.pt2"
    store = tmp_path / "store"
    run_script(monkeypatch, f"{name}.py", "--output", archive)
    overrides = [f"model.path={archive}", "pretrain.steps=2", "data.length.max=74", "precision=float32"]
    flags = [f"--set={override}" for override in overrides]
    run_command(["run", str(EXAMPLE_DIRECTORY / f"{name}.yaml"), f"--store={store}", *flags])
    assert_scores_match(name, store)
    if name == "transformer":
        monkeypatch.setenv("STEMLOOP_STORE", str(store))
        run_script(monkeypatch, "export_onnx.py", name, tmp_path / "model.onnx")
