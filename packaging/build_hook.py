"""The Hatch build hook that adds the extension module and both binaries to the wheel.

It builds them with Cargo, unless STEMLOOP_ARTIFACT_DIRECTORY names a directory such as `target/debug` that has them.
STEMLOOP_PLATFORM_TAG replaces the wheel's platform tag, for a build in a manylinux container.
"""

import importlib.util
import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BINARY_NAMES = ["stemloop", "stemloop-worker"]
LIBRARY_NAME = "libstemloop_python.so"
MODULE_PATH = "stemloop/_native.abi3.so"
# The Python version is that of pyo3's feature `abi3-py311` in Cargo.toml.
INTERPRETER_AND_ABI_TAG = "cp311-abi3"


class NativeBuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            sys.exit("stemloop's worker builds only on Linux for x86-64; `cargo install` gives the client alone")
        prebuilt_directory = os.environ.get("STEMLOOP_ARTIFACT_DIRECTORY")
        artifact_directory = Path(prebuilt_directory) if prebuilt_directory else build_artifacts(Path(self.root))
        self.staging_directory = tempfile.TemporaryDirectory()
        for name in [*BINARY_NAMES, LIBRARY_NAME]:
            stripped_path = str(Path(self.staging_directory.name, name))
            subprocess.run(["strip", "-o", stripped_path, "--", artifact_directory / name], check=True)
            if name == LIBRARY_NAME:
                build_data["force_include"][stripped_path] = MODULE_PATH
            else:
                build_data["shared_scripts"][stripped_path] = name
        build_data["pure_python"] = False
        build_data["tag"] = f"{INTERPRETER_AND_ABI_TAG}-{os.environ.get('STEMLOOP_PLATFORM_TAG') or 'linux_x86_64'}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staging_directory.cleanup()


def build_artifacts(root: Path) -> Path:
    """Builds against the libtorch of this environment, which is not copied. Returns the directory of the artifacts."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        sys.exit("building without isolation needs what pyproject.toml lists under build-system.requires")
    packages = ["--workspace", "--features=worker"]
    process = subprocess.run(
        ["cargo", "build", "--release", "--locked", *packages, "--message-format=json-render-diagnostics"],
        cwd=root,
        env=os.environ | {"LIBTORCH": os.path.dirname(torch.origin), "STEMLOOP_RELOCATABLE": "1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    messages = map(json.loads, process.stdout.splitlines())
    return next(Path(message["executable"]).parent for message in messages if message.get("executable"))
