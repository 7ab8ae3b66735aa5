"""The extension module, from crates/python. A `str` that stands for a status is JSON."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Self, TypeAlias, final

__all__ = ["Client", "Model", "Run", "Source", "Watcher", "compute_pair_probabilities", "load_weights", "read_records"]

_Path: TypeAlias = str | os.PathLike[str]
_Pairs: TypeAlias = list[tuple[int, int]]
_Split: TypeAlias = Literal["train", "valid", "test"]

@final
class Source:
    def __new__(
        cls, store: str | None, coordinator: str | None, token: str | None, token_file: _Path | None, ca: _Path | None
    ) -> Self: ...

@final
class Model:
    def __new__(
        cls,
        reference: str,
        source: Source,
        pretrained: bool,
        device: str,
        threads: int | None,
        find_binary: Callable[[], str],
    ) -> Self: ...
    def list_families(self) -> list[str]: ...
    def list_features(self) -> list[str]: ...
    def predict(
        self,
        inputs: Sequence[tuple[str, str, str | None, Mapping[str, bytes]]],
        constraints: Sequence[str | None],
        family: str | None,
        threshold: float | None,
    ) -> list[tuple[str, str, str, _Pairs, str | None, bytes]]: ...

@final
class Client:
    def __new__(cls, source: Source) -> Self: ...
    def get_address(self) -> str: ...
    def submit(self, path: _Path, text: str | None, overrides: Sequence[str], git_commit: str | None) -> Run: ...
    def find_run(self, name: str) -> Run: ...
    def list_runs(self) -> str: ...
    def cancel(self, name: str) -> None: ...
    def promote(self, reference: str, target: str, expected_version: int | None) -> str: ...
    def roll_back(self, alias: str, expected_version: int | None) -> str: ...

@final
class Run:
    def get_attempt(self) -> tuple[str, int]: ...
    def get_status(self) -> str: ...
    def get_log(self) -> str: ...
    def create_watcher(self, reconnect_timeout: float) -> Watcher: ...

@final
class Watcher:
    def wait_for_status(self, timeout: float | None) -> tuple[str, bool, tuple[str, str] | None] | None: ...

def compute_pair_probabilities(sequence: str, energies: str) -> bytes: ...
def load_weights(
    reference: str, source: Source, family: str | None, length: int | None
) -> tuple[str, bytes, bytes | None]: ...
def read_records(
    locations: Sequence[str],
    family: str | None,
    features: Sequence[str] | None,
    skip_invalid: bool,
    unique_ids: bool,
    max_unpacked_mib: int | None,
) -> list[tuple[str, str, str | None, _Pairs | None, str | None, _Split | None, dict[str, bytes]]]: ...
