"""Submits and follows runs on a coordinator, and changes its registry."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any, cast

from stemloop import _native, errors
from stemloop.status import LogEntry, Registration, RunStatus, RunSummary

# The file name that errors show for an experiment that is a mapping. Its stem is the experiment's default name.
MAPPING_FILE_NAME = "experiment.yaml"
DEFAULT_RECONNECT_TIMEOUT = 900.0
# A status arrives within this many seconds from a healthy coordinator, so that even `timeout=0` sees a finished run.
FIRST_STATUS_TIMEOUT = 5.0


class Client:
    """A client of one coordinator. It connects for each call, releases the GIL, and is interrupted by Ctrl-C.

    Every method can raise `UnavailableError` and `AccessDeniedError`.

    Args:
        address: `HOST:PORT`, or `https://HOST:PORT` for TLS. The default is `$STEMLOOP_COORDINATOR`, or else
            `127.0.0.1:7470`.
        token: The bearer token. The default is the content of `$STEMLOOP_TOKEN_FILE`, or else `$STEMLOOP_TOKEN`.
        token_file: A file with the token, which is read for each request.
        ca: A PEM file of root certificates, which implies TLS. The default is `$STEMLOOP_CA`.
    """

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        *,
        token_file: str | os.PathLike[str] | None = None,
        ca: str | os.PathLike[str] | None = None,
    ) -> None:
        self._handle = _native.Client(_native.Source(None, address, token, token_file, ca))

    def __repr__(self) -> str:
        return f"Client({self._handle.get_address()!r})"

    def submit(
        self,
        experiment: str | os.PathLike[str] | Mapping[str, Any],
        overrides: Mapping[str, Any] | None = None,
        *,
        git_commit: str | None = None,
    ) -> "Run":
        """Prepares the data in this process, submits the experiment, and returns without waiting for it.

        Args:
            experiment: A YAML file, or its content as a mapping, whose paths are relative to the working directory.
            overrides: Values by dotted key, as for `--set`: `{"pretrain.lr": 4e-3}`. `None` removes a key.
            git_commit: The commit to record in the lineage. The default is that of the file's repository.

        Raises:
            InvalidInputError: The experiment or its data is invalid.
        """
        arguments = [f"{key}={encode_value(value)}" for key, value in (overrides or {}).items()]
        if isinstance(experiment, Mapping):
            return Run(
                self._handle, self._handle.submit(MAPPING_FILE_NAME, encode_value(experiment), arguments, git_commit)
            )
        return Run(self._handle, self._handle.submit(experiment, None, arguments, git_commit))

    def get_run(self, name: str) -> "Run":
        """Returns `RUN.ATTEMPT`, or the latest attempt of a run or an experiment. Raises `NotFoundError` otherwise."""
        return Run(self._handle, self._handle.find_run(name))

    def list_runs(self) -> list[RunSummary]:
        """Returns every attempt, newest first."""
        return cast(list[RunSummary], json.loads(self._handle.list_runs()))

    def cancel(self, name: str) -> None:
        """Cancels a run, `RUN.ATTEMPT`, or the only active run of an experiment. Returns when that is durable."""
        self._handle.cancel(name)

    def promote(self, model: "str | Run", target: str, *, expected_version: int | None = None) -> Registration:
        """Registers a model, as `stemloop promote` does.

        Args:
            model: A run, an experiment's name, or a version such as `rna@3`.
            target: `MODEL@ALIAS`, or `MODEL` to register it without an alias.
            expected_version: Raises `ConflictError` unless the alias is at this version. 0 requires that it has none.
        """
        reference = model.name if isinstance(model, Run) else model
        return cast(Registration, json.loads(self._handle.promote(reference, target, expected_version)))

    def roll_back(self, alias: str, *, expected_version: int | None = None) -> Registration:
        """Reverts the last promotion of `MODEL@ALIAS`. `expected_version` is that of `promote`."""
        return cast(Registration, json.loads(self._handle.roll_back(alias, expected_version)))


class Run:
    """One attempt of a run, from `Client.submit` or `Client.get_run`."""

    def __init__(self, client: _native.Client, handle: _native.Run) -> None:
        self._client = client
        self._handle = handle
        self._final_status: RunStatus | None = None
        # The name of an exception class and its message, if the final status is not a success.
        self._failure: tuple[str, str] | None = None

    def __repr__(self) -> str:
        return f"Run({self.name!r})"

    @property
    def id(self) -> str:
        """The run's ID, which depends only on the experiment and its data."""
        return self._handle.get_attempt()[0]

    @property
    def attempt(self) -> int:
        """The number of this attempt within the run."""
        return self._handle.get_attempt()[1]

    @property
    def name(self) -> str:
        """`RUN.ATTEMPT`, which every command accepts. Once the run is done, it is also a model reference."""
        return f"{self.id}.{self.attempt}"

    def get_status(self) -> RunStatus:
        """Returns the current status."""
        return cast(RunStatus, json.loads(self._handle.get_status()))

    def get_log(self) -> list[LogEntry]:
        """Returns the log so far, oldest first."""
        return cast(list[LogEntry], json.loads(self._handle.get_log()))

    def cancel(self) -> None:
        """Cancels this attempt. Returns when that is durable."""
        self._client.cancel(self.name)

    def watch(
        self, timeout: float | None = None, *, reconnect_timeout: float = DEFAULT_RECONNECT_TIMEOUT
    ) -> Iterator[RunStatus]:
        """Yields the current status and then each newer one. The last is the final status, even if the run failed.

        If a restarted coordinator has lost an attempt from `Client.submit`, this submits it again, which resumes it.

        Args:
            timeout: Raises `TimeoutError` if the run has not ended after this many seconds. The run continues.
            reconnect_timeout: Raises `UnavailableError` if the coordinator is unreachable for this many seconds.
        """
        if timeout is not None and not timeout >= 0:
            raise errors.InvalidInputError(f"`timeout` must be at least 0, got {timeout}")
        if self._final_status is not None:
            yield self._final_status
            return
        watcher = self._handle.create_watcher(reconnect_timeout)
        deadline = None if timeout is None else time.monotonic() + timeout
        min_timeout = FIRST_STATUS_TIMEOUT
        while self._final_status is None:
            update = watcher.wait_for_status(
                None if deadline is None else max(deadline - time.monotonic(), min_timeout)
            )
            if update is None:
                break
            min_timeout = 0.0
            text, is_terminal, failure = update
            status = cast(RunStatus, json.loads(text))
            if status["attempt"] != self.attempt:
                self._handle = self._client.find_run(f"{self.id}.{status['attempt']}")
            if is_terminal:
                self._failure = failure
                self._final_status = status
            yield status
            if deadline is not None and time.monotonic() >= deadline:
                break
        if self._final_status is None:
            raise TimeoutError(f"run {self.name} has not ended after {timeout} s")

    def wait(
        self, timeout: float | None = None, *, check: bool = True, reconnect_timeout: float = DEFAULT_RECONNECT_TIMEOUT
    ) -> RunStatus:
        """Returns the final status. The timeouts are those of `watch`. After Ctrl-C, the run continues.

        Raises:
            RunError: `check` is true, and `stemloop submit --wait` would fail. The subclass gives the cause.
        """
        for _ in self.watch(timeout, reconnect_timeout=reconnect_timeout):
            pass
        assert self._final_status is not None
        if check and self._failure is not None:
            class_name, message = self._failure
            raise getattr(errors, class_name)(f"run {self.name}: {message}", self._final_status)
        return self._final_status


def encode_value(value: object) -> str:
    """Returns `value` as JSON, which is valid YAML. It also accepts paths, mappings, and NumPy scalars and arrays."""

    def convert_value(item: object) -> object:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if isinstance(item, Mapping):
            return dict(item)
        if hasattr(item, "tolist"):
            return item.tolist()
        raise TypeError(f"an experiment cannot contain {item!r}")

    # YAML has no surrogate pairs, with which JSON would escape some characters.
    return json.dumps(value, default=convert_value, ensure_ascii=False, allow_nan=False)
