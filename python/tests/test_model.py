"""`load_model` and `Model.predict`, compared with `stemloop predict`."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pytest
from support import SEQUENCES, TINY_NETWORK, assert_matches_command, expect_interruption, train_model

import stemloop
from stemloop import InvalidInputError, Model, NotFoundError, Prediction, StemloopError, load_model
from stemloop._command import run_command


@pytest.fixture(scope="module")
def builtin_model() -> Model:
    return load_model("builtin:general", threads=2)


@pytest.fixture(scope="module")
def store(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Has the model set `tiny`, which reads `shape`, and is fine-tuned for the family `first`."""
    data = {"sources": ["records.csv"], "dedup": False, "features": ["shape"]}
    finetune = {"families": ["first"], "steps": 2, "batch": 2, "lr": 0.02, "strategy": "full"}
    pretrain = {"steps": 4, "batch": 2, "lr": 0.02}
    directory = tmp_path_factory.mktemp("model")
    return train_model(directory, data=data, model=TINY_NETWORK, pretrain=pretrain, finetune=finetune)


def list_results(predictions: list[Prediction]) -> list[tuple[str, bytes]]:
    return [(prediction.structure, prediction.sparse_probabilities.tobytes()) for prediction in predictions]


def list_child_processes() -> set[int]:
    return {int(pid) for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()}


def test_builtin_model_matches_the_command(builtin_model: Model, tmp_path: Path) -> None:
    path = tmp_path / "input.fasta"
    path.write_text("".join(f">{index}\n{sequence}\n" for index, sequence in enumerate(SEQUENCES)))
    assert_matches_command(builtin_model.predict(SEQUENCES), path)
    assert_matches_command(builtin_model.predict(SEQUENCES, threshold=0.9), path, "--threshold=0.9")

    (prediction,) = builtin_model.predict(["tggggcgaaagcccca"])
    assert (prediction.sequence, prediction.structure[2:-2]) == ("UGGGGCGAAAGCCCCA", "((((....))))")
    assert (3, 12) in prediction.pairs
    assert prediction.probabilities.dtype == np.float32 and prediction.probabilities[12, 3] > 0.5
    constrained, free = builtin_model.predict([prediction.sequence] * 2, constraints=["...x............", None])
    assert constrained.structure[3] == "." and free.structure == prediction.structure
    assert builtin_model.predict([]) == []


def test_records_select_their_family_and_features(store: Path) -> None:
    path = store.with_name("records.csv")
    flags = ["--model=tiny", f"--store={store}"]
    model = load_model("tiny", store=store)
    assert (model.families, model.features) == (("first",), ("shape",))
    records = stemloop.read_records(path)
    predictions = model.predict(records)
    assert [prediction.family for prediction in predictions[:2]] == ["first", None]
    assert_matches_command(predictions, path, *flags)
    assert_matches_command(model.predict(records, "first"), path, *flags, "--family=first")
    pretrained_model = load_model("tiny", store=store, pretrained=True)
    assert_matches_command(pretrained_model.predict(records), path, *flags, "--pretrained")
    with pytest.raises(InvalidInputError, match="pretrained=True"):
        pretrained_model.predict(records, "first")

    frame = stemloop.read_dataframe(path)
    assert list_results(model.predict(frame)) == list_results(predictions)
    with_features = list_results(model.predict(frame["sequence"], "first", features={"shape": frame["shape"]}))
    assert with_features == list_results(model.predict(records, "first"))
    assert with_features != list_results(model.predict(frame["sequence"], "first"))
    with_missing_values = model.predict(["GGGAAAACCC"] * 2, features={"shape": [[1] * 9 + [-999], [1] * 9 + [np.nan]]})
    assert len(set(list_results(with_missing_values))) == 1
    assert list(stemloop.to_dataframe(predictions)["structure"]) == [item.structure for item in predictions]


def test_ids_come_from_the_input(builtin_model: Model) -> None:
    inputs: list[Any] = [{"a": "GAAAC", "b": "GAAAC"}, pandas.DataFrame({"sequence": ["GAAAC"] * 2}, index=["a", "b"])]
    for sequences in inputs:
        assert [prediction.id for prediction in builtin_model.predict(sequences)] == ["a", "b"]


@pytest.mark.parametrize(
    ("sequences", "arguments", "message"),
    [
        (["GAAAC", "GA%C"], {}, r"`sequences\[1\]`.*'%' at position 3"),
        ([""], {}, r"`sequences\[0\]`.*is empty"),
        (["GA-AC"], {}, "position 3 of the sequence is an alignment gap"),
        (["A" * 1_000_001], {}, "longer than the limit"),
        (pandas.DataFrame({"bases": ["GAAAC"]}), {}, "needs a column `sequence`"),
        (["GAAAC"], {"family": "second"}, "no model for family `second`; it has first"),
        (["GAAAC"], {"constraints": []}, "0 elements for 1 sequences"),
        (["GAAAC"], {"constraints": ["(...."]}, r"`sequences\[0\]`.*position 1"),
        (["GAAAC"], {"threshold": 2}, "`threshold` must be from 0.01 to 1, got 2"),
        (["GAAAC"], {"threshold": np.nan}, "`threshold` must be from 0.01 to 1, got NaN"),
        (["GAAAC"], {"features": {"dms": [None]}}, r"'dms', and the model reads \['shape'\]"),
        (["GAAAC"], {"features": {"shape": [0] * 5}}, "5 elements for 1 sequences"),
        (["GAAAC"], {"features": {"shape": [[0] * 4]}}, "4 values for 5 bases"),
        (["GAAAC"], {"features": {"shape": [[[0] * 5]]}}, r"the shape \(1, 5\)"),
        (["GAAAC"], {"features": {"shape": [[0, np.inf, 0, 0, 0]]}}, "infinite at index 1"),
    ],
)
def test_invalid_input_is_rejected(store: Path, sequences: list[str], arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(InvalidInputError, match=message):
        load_model("tiny", store=store).predict(sequences, **arguments)


def test_wrong_types_are_rejected(builtin_model: Model) -> None:
    with pytest.raises(TypeError, match="expected a list of strings"):
        builtin_model.predict("GAAAC")
    with pytest.raises(TypeError, match=r"`sequences\[1\]` must be a string"):
        builtin_model.predict(pandas.DataFrame({"sequence": ["GAAAC", None]}))


def test_references_are_resolved(store: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    expected = list_results(load_model("tiny", store=store).predict(SEQUENCES))
    run_command(["export", "tiny", f"--store={store}", f"--output={tmp_path / 'tiny.safetensors'}"])
    assert list_results(load_model(tmp_path / "tiny.safetensors").predict(SEQUENCES)) == expected
    monkeypatch.setenv("STEMLOOP_STORE", str(store))
    assert list_results(load_model("tiny").predict(SEQUENCES)) == expected
    with pytest.raises(NotFoundError, match="missing"):
        load_model("missing")
    with pytest.raises(StemloopError, match="expected auto, cpu"):
        load_model("tiny", device="tpu")


def test_threads_and_forks_get_the_same_results(builtin_model: Model) -> None:
    expected = list_results(builtin_model.predict(SEQUENCES))
    with ThreadPoolExecutor(4) as executor:
        assert list(map(list_results, executor.map(builtin_model.predict, [SEQUENCES] * 4))) == [expected] * 4

    def compare_results() -> None:
        assert list_results(builtin_model.predict(SEQUENCES)) == expected

    process = multiprocessing.get_context("fork").Process(target=compare_results, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0


def test_prediction_releases_the_gil_and_is_interruptible(builtin_model: Model) -> None:
    with expect_interruption():
        builtin_model.predict(SEQUENCES[:1] * 20_000)
    assert len(builtin_model.predict(SEQUENCES)) == len(SEQUENCES)


def test_predictor_process_is_restarted_and_stopped(store: Path) -> None:
    other_processes = list_child_processes()
    model = load_model("tiny", store=store, device="cpu-libtorch")
    records = stemloop.read_records(store.with_name("records.csv"))[:2]
    expected = model.predict(records)
    for actual, native in zip(expected, load_model("tiny", store=store).predict(records), strict=True):
        np.testing.assert_allclose(actual.probabilities, native.probabilities, atol=0.02)
    with pytest.raises(InvalidInputError, match="`threshold`"):
        model.predict(records, threshold=2)

    (process_id,) = list_child_processes() - other_processes
    os.kill(process_id, signal.SIGKILL)
    with pytest.raises(StemloopError, match="SIGKILL"):
        model.predict(records)
    assert list_results(model.predict(records)) == list_results(expected)
    del model
    assert list_child_processes() <= other_processes
