"""The types of the objects that `--json` prints, which `Client` and `Run` return as dictionaries."""

from typing import Any, Literal, NotRequired, TypedDict

RunState = Literal["waiting", "running", "done", "failed", "gate_failed", "cancelled", "interrupted"]


class Registration(TypedDict):
    """A registered version such as `rna@3`, the alias that it got, and otherwise why it did not get one."""

    version: str
    alias: str | None
    note: str | None
    former_alias: NotRequired[str]


class GateStatus(TypedDict):
    """The result of one check of a gate."""

    gate: str
    passed: bool
    detail: str
    margin: NotRequired[float]
    champion: NotRequired[str]


class _Attempt(TypedDict):
    run: str
    attempt: int
    state: RunState
    reason: str | None
    submitter: str
    priority: int
    submitted_at: int
    ended_at: int | None
    device_seconds: float
    tags: NotRequired[list[str]]


class RunSummary(_Attempt):
    """An element of `stemloop list --json`."""

    stages_done: int
    stages: int
    version: str | None
    valid_f1: NotRequired[float]
    test_f1: NotRequired[float]


# `class` is a keyword, so this key needs the functional syntax.
_DeviceClass = TypedDict("_DeviceClass", {"class": str | None})


class RunStatus(_Attempt, _DeviceClass):
    """The output of `stemloop status --json`. `model` is a reference for `load_model`, once the run has one."""

    model: str | None
    report: str | None
    code_version: str
    stages: list[dict[str, Any]]
    gates: list[GateStatus]
    trials: list[dict[str, Any]]
    registered: Registration | None
    remaining_seconds: NotRequired[float]


class LogEntry(TypedDict):
    """A line of `stemloop logs --json`. `micros` is a Unix timestamp in microseconds."""

    micros: int
    level: Literal["progress", "info", "warning"]
    stage: str | None
    worker: str | None
    message: str
    change: str | None
