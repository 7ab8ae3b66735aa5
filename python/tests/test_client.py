"""`Client` and `Run`, against a real coordinator and worker."""

import json
import pickle
import socket
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import SEQUENCES, TINY_NETWORK, TOKENS, expect_interruption, write_hairpins

import stemloop
from stemloop import Client, LogEntry, RunStatus, RunSummary


@pytest.fixture
def client(coordinator: str) -> Client:
    return Client(coordinator, TOKENS["admin"])


@pytest.fixture
def experiment(tmp_path: Path) -> dict[str, Any]:
    write_hairpins(tmp_path / "records.csv")
    data = {"sources": [tmp_path / "records.csv"], "dedup": False}
    return {"data": data, "model": TINY_NETWORK, "pretrain": {"steps": 2, "batch": 2}}


def assert_has_declared_keys(value: Any, declared_type: Any) -> None:  # noqa: ANN401
    assert declared_type.__required_keys__ <= value.keys() <= declared_type.__annotations__.keys()


def test_run_is_submitted_watched_and_promoted(
    client: Client, coordinator: str, experiment: dict[str, Any], tmp_path: Path
) -> None:
    path = tmp_path / "first.yaml"
    path.write_text(json.dumps(experiment | {"data": {"sources": ["records.csv"], "dedup": False}}))
    run = client.submit(path, {"pretrain.steps": np.int64(3), "pretrain.lr": 1e-5})
    statuses = list(run.watch(timeout=300))
    status = statuses[-1]
    assert [item["state"] in ("waiting", "running") for item in statuses] == [True] * (len(statuses) - 1) + [False]
    assert status["state"] == "done" and status["stages"][-1]["steps"] == 3
    assert status["stages"][0]["notes"] and not status["stages"][0]["cached"]
    assert run.wait() == status == run.get_status()
    assert client.get_run("first").wait(timeout=0)["model"] == status["model"]
    assert_has_declared_keys(status, RunStatus)
    assert_has_declared_keys(next(item for item in client.list_runs() if item["run"] == run.id), RunSummary)
    assert_has_declared_keys(run.get_log()[0], LogEntry)

    second_run = client.submit(experiment | {"name": "second"})
    second_run.wait(timeout=300)
    assert client.promote(run, "rna@production") == {"version": "rna@1", "alias": "rna@production", "note": None}
    with pytest.raises(stemloop.ConflictError):
        client.promote(second_run, "rna@production", expected_version=0)
    assert client.promote("second", "rna@production", expected_version=1)["version"] == "rna@2"
    assert client.roll_back("rna@production")["version"] == "rna@1"

    def predict_probabilities(reference: str, device: str = "cpu") -> np.ndarray:
        model = stemloop.load_model(reference, coordinator=coordinator, token=TOKENS["viewer"], device=device)
        return model.predict(SEQUENCES)[0].probabilities

    expected = predict_probabilities(run.name)
    assert np.array_equal(predict_probabilities("rna@production"), expected)
    assert np.array_equal(predict_probabilities(str(status["model"]), "auto"), expected)
    assert not np.array_equal(predict_probabilities("rna@2"), expected)


def test_failed_gate_raises_with_the_status(client: Client, experiment: dict[str, Any]) -> None:
    run = client.submit(experiment | {"name": "gated", "gates": [{"metric": "f1", "min": 0.9999, "min_records": 1}]})
    with pytest.raises(stemloop.GateFailedError, match=run.name) as raised:
        run.wait(timeout=300)
    assert [gate["passed"] for gate in raised.value.status["gates"]] == [False]
    assert pickle.loads(pickle.dumps(raised.value)).status == run.wait(check=False)


def test_waiting_ends_by_timeout_interruption_or_cancellation(client: Client, experiment: dict[str, Any]) -> None:
    run = client.submit(experiment, {"name": "blocked", "seed": 1, "resources.pool": "empty"})
    with pytest.raises(TimeoutError, match=run.name):
        run.wait(timeout=0.1)
    with expect_interruption():
        run.wait(timeout=60)
    assert run.get_status()["state"] == "waiting"
    run.cancel()
    with pytest.raises(stemloop.RunCancelledError):
        run.wait(timeout=60)


def test_errors_have_their_own_classes(client: Client, coordinator: str, experiment: dict[str, Any]) -> None:
    with pytest.raises(stemloop.InvalidInputError, match="pretrain.stepz"):
        client.submit(experiment, {"pretrain.stepz": 1})
    with pytest.raises(stemloop.InvalidInputError, match="cannot read missing.yaml"):
        client.submit("missing.yaml")
    with pytest.raises(stemloop.InvalidInputError, match="`target`"):
        client.promote("first", "not a name")
    with pytest.raises(stemloop.NotFoundError, match="missing"):
        client.get_run("missing")
    with pytest.raises(stemloop.AccessDeniedError):
        Client(coordinator, TOKENS["viewer"]).submit(experiment)
    with pytest.raises(stemloop.AccessDeniedError):
        Client(coordinator).list_runs()
    # The port is reserved, and refuses connections.
    with socket.socket() as reserved_socket, pytest.raises(stemloop.UnavailableError):
        reserved_socket.bind(("127.0.0.1", 0))
        Client(f"127.0.0.1:{reserved_socket.getsockname()[1]}").list_runs()


def test_settings_default_to_the_environment(coordinator: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "token").write_text(TOKENS["viewer"])
    monkeypatch.setenv("STEMLOOP_COORDINATOR", coordinator)
    monkeypatch.setenv("STEMLOOP_TOKEN_FILE", str(tmp_path / "token"))
    assert repr(Client()) == f"Client({coordinator!r})"
    assert Client().list_runs() == Client(coordinator, TOKENS["admin"]).list_runs()
    with pytest.raises(stemloop.AccessDeniedError):
        Client(token="an-unknown-token-that-takes-precedence").list_runs()
