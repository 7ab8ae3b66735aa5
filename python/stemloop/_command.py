"""Finds and runs the `stemloop` command, for the operations that require libtorch."""

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Collection, Sequence

from stemloop.errors import StemloopError

BINARY_VARIABLE = "STEMLOOP_BINARY"


class CommandError(StemloopError):
    """The command failed. The message is its standard error."""

    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message, exit_code)
        self.exit_code = exit_code

    def __str__(self) -> str:
        return str(self.args[0])


def find_binary() -> str:
    """Returns `$STEMLOOP_BINARY`, or else the command in this Python environment, or else the one on the `PATH`."""
    if configured_path := os.environ.get(BINARY_VARIABLE):
        if binary := shutil.which(configured_path):
            return binary
        raise StemloopError(f"{BINARY_VARIABLE} is {configured_path!r}, which is not an executable file")
    if binary := shutil.which("stemloop", path=sysconfig.get_path("scripts")) or shutil.which("stemloop"):
        return binary
    raise StemloopError(f"the `stemloop` command is not on the PATH; install the wheel, or set {BINARY_VARIABLE}")


def run_command(arguments: Sequence[str], unset_variables: Collection[str] = ()) -> str:
    """Runs `stemloop` with `arguments`, without the environment's `unset_variables`. Returns its standard output."""
    environment = {name: value for name, value in os.environ.items() if name not in unset_variables}
    environment |= {"STEMLOOP_LOG": "error", "STEMLOOP_LOG_FORMAT": "text"}
    process = subprocess.run(
        [find_binary(), *arguments], env=environment, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
    )
    if process.returncode != 0:
        message = process.stderr.strip().removeprefix("error: ")
        raise CommandError(message or f"`stemloop {arguments[0]}` exited with {process.returncode}", process.returncode)
    return process.stdout
