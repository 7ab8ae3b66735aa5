"""The installed package: its contents, its stubs, and what it imports."""

import inspect
import subprocess
import sys
from pathlib import Path

from support import ROOT

import stemloop
from stemloop import _native


def run_python(*arguments: str, directory: Path) -> None:
    process = subprocess.run([sys.executable, *arguments], cwd=directory, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stdout + process.stderr


def test_stub_matches_the_extension_module(tmp_path: Path) -> None:
    # A copy outside the package, so that mypy does not analyze torch and pandas.
    native_path = Path(_native.__file__)
    (tmp_path / "_native.pyi").write_text(native_path.with_name("_native.pyi").read_text())
    (tmp_path / native_path.name).symlink_to(native_path)
    run_python("-m", "mypy.stubtest", "_native", directory=tmp_path)


def test_prediction_loads_neither_torch_nor_pandas(tmp_path: Path) -> None:
    script = """
import sys, stemloop
sys.modules["pandas"] = None
predictions = stemloop.load_model().predict(["GGGGAAAACCCC"])
assert "torch" not in sys.modules and "libtorch" not in open("/proc/self/maps").read()
try:
    stemloop.to_dataframe(predictions)
except ImportError as error:
    sys.exit("pip install pandas" not in str(error))
sys.exit("`to_dataframe` did not raise")
"""
    run_python("-c", script, directory=tmp_path)
    assert not list(tmp_path.iterdir())


def test_every_public_name_is_documented() -> None:
    manual = (ROOT / "docs/python.md").read_text()
    for name in stemloop.__all__:
        assert inspect.getdoc(getattr(stemloop, name)), name
        assert name in manual, name
