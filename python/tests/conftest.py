"""Isolates the tests from the caller's settings, and starts the cluster that they share."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
import torch
from support import TOKENS

from stemloop._command import BINARY_VARIABLE, find_binary

for variable in [name for name in os.environ if name.startswith("STEMLOOP_")]:
    if variable not in (BINARY_VARIABLE, "STEMLOOP_TORCH"):
        del os.environ[variable]
os.environ |= {"STEMLOOP_DEVICE": "cpu", "STEMLOOP_THREADS": "1"}
torch.set_num_threads(1)
# A shell starts a background job with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def start_process(arguments: list[str], log_path: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log_path.open("w") as log, subprocess.Popen([find_binary(), *arguments], stderr=log) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="session")
def coordinator(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """Returns the address of a coordinator with one worker, which accepts `TOKENS`."""
    directory = tmp_path_factory.mktemp("cluster")
    (directory / "tokens").write_text("".join(f"{role} {role} {token}\n" for role, token in TOKENS.items()))
    (directory / "worker-token").write_text(TOKENS["worker"])
    log_path = directory / "coordinator.log"
    flags = ["--listen=127.0.0.1:0", f"--store={directory / 'store'}", f"--tokens={directory / 'tokens'}"]
    with start_process(["coordinator", *flags], log_path) as process:
        while not (match := re.search(r"listening on (\S+),", log_path.read_text())):
            assert process.poll() is None, log_path.read_text()
            time.sleep(0.05)
        flags = [f"--coordinator={match[1]}", f"--token-file={directory / 'worker-token'}"]
        with start_process(["worker", *flags], directory / "worker.log"):
            yield match[1]
