"""Trains tiny models with the `stemloop` command, and compares modules with its predictions."""

import contextlib
import csv
import json
import random
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
import torch
from torch import Tensor

from stemloop import Prediction
from stemloop._command import run_command
from stemloop.torch import compute_pair_probabilities, encode_sequences, get_energies, load_module

ROOT = Path(__file__).parents[2]
SEQUENCES = ["GCGGAUUUAGCUCAGUUGGGAGAGCGCCAGACUGAAGAU", "GGGCUNAAAGCCCAUGCAUU", "GAAAC"]
# `predict` omits lower scores, and prints four decimals.
MIN_SCORE = 0.01
TOLERANCE = 2e-4
# On a CPU, `predict` computes the convolutions of the presets with 16-bit products.
RELATIVE_TOLERANCE = 1e-2
TOKENS = {role: f"{role}-token-for-the-tests" for role in ["admin", "viewer", "worker"]}
TINY_NETWORK = {"preset": "compact", "dim": 6, "heads": 3, "ffn": 7, "channels": [5], "top": 7}


def write_hairpins(path: Path) -> None:
    """Writes 36 hairpins of 14 to 30 bases in the families `first` and `second`. `shape` is 1 in their loops."""
    generator = random.Random(0)
    rows = ["id,family,split,sequence,structure,shape"]
    for index in range(36):
        stem = "".join(generator.choices("ACGU", k=5 + index % 9))
        sequence = f"{stem}GAAA{stem[::-1].translate(str.maketrans('ACGU', 'UGCA'))}"
        split = ["train", "train", "valid", "test"][index // 9]
        structure = f"{'(' * len(stem)}....{')' * len(stem)}"
        shape = " ".join("1" if symbol == "." else "0" for symbol in structure)
        rows.append(f"{index},{['first', 'second'][index % 2]},{split},{sequence},{structure},{shape}")
    path.write_text("\n".join(rows) + "\n")


def train_model(directory: Path, **experiment: object) -> Path:
    """Trains an experiment named `tiny` on the records of `write_hairpins`. Returns the store."""
    write_hairpins(directory / "records.csv")
    data = {"sources": ["records.csv"], "dedup": False}
    defaults: dict[str, object] = {"data": data, "precision": "float32", "pretrain": {"steps": 2, "batch": 2}}
    (directory / "tiny.yaml").write_text(json.dumps(defaults | experiment))
    run_command(["run", str(directory / "tiny.yaml"), f"--store={directory / 'store'}"])
    return directory / "store"


def predict_scores(reference: str, store: Path, sequences: list[str], family: str | None) -> Tensor:
    """Returns the output of `predict --format probabilities` as symmetric matrices."""
    path = store.with_name("sequences.fasta")
    path.write_text("".join(f">{index}\n{sequence}\n" for index, sequence in enumerate(sequences)))
    flags = [f"--model={reference}", f"--store={store}", *([f"--family={family}"] if family else [])]
    length = max(map(len, sequences))
    scores = torch.zeros(len(sequences), length, length)
    for row in csv.DictReader(run_command(["predict", str(path), "--format=probabilities", *flags]).splitlines()):
        scores[int(row["id"]), int(row["i"]) - 1, int(row["j"]) - 1] = float(row["probability"])
    return scores + scores.mT


def assert_scores_match(
    reference: str,
    store: Path,
    family: str | None = None,
    sequences: list[str] = SEQUENCES,
    reads_probabilities: bool = False,
) -> None:
    tokens = encode_sequences(sequences)
    module = load_module(reference, family, length=tokens.size(1), output="scores", store=store)
    probabilities = compute_pair_probabilities(tokens, get_energies(module)) if reads_probabilities else None
    actual = module(tokens, probabilities).detach()
    expected = predict_scores(reference, store, sequences, family)
    # `predict` drops each term of a blend that is below MIN_SCORE.
    is_exact = actual > MIN_SCORE + TOLERANCE
    if probabilities is not None and isinstance(module.blend, float) and module.blend > 0:
        network_scores = (actual - module.blend * probabilities) / (1 - module.blend)
        is_exact &= torch.minimum(network_scores, probabilities) > MIN_SCORE + TOLERANCE
    assert is_exact.sum() >= 10
    torch.testing.assert_close(actual[is_exact], expected[is_exact], rtol=RELATIVE_TOLERANCE, atol=TOLERANCE)
    torch.testing.assert_close(actual, expected, rtol=0, atol=2 * MIN_SCORE)


@contextlib.contextmanager
def expect_interruption() -> Iterator[None]:
    """Sends SIGINT from another thread, which can run only if the body releases the GIL, and expects the exception."""
    has_started = threading.Event()

    def send_signal() -> None:
        has_started.wait()
        time.sleep(0.2)
        signal.raise_signal(signal.SIGINT)

    thread = threading.Thread(target=send_signal)
    thread.start()
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(3600)
    try:
        with pytest.raises(KeyboardInterrupt):
            has_started.set()
            yield
    finally:
        sys.setswitchinterval(switch_interval)
        thread.join()


def assert_matches_command(predictions: list[Prediction], path: Path, *flags: str) -> None:
    """Compares the IDs, structures and probabilities with those of `stemloop predict` for the file `path`."""
    rows = list(csv.DictReader(run_command(["predict", str(path), "--format=csv", *flags]).splitlines()))
    assert [(item.id, item.structure) for item in predictions] == [(row["id"], row["structure"]) for row in rows]
    rows = list(csv.DictReader(run_command(["predict", str(path), "--format=probabilities", *flags]).splitlines()))
    assert len(rows) == sum(len(item.sparse_probabilities) for item in predictions) > 0
    matrices = {item.id: item.probabilities for item in predictions}
    for row in rows:
        assert f"{matrices[row['id']][int(row['j']) - 1, int(row['i']) - 1]:.4f}" == row["probability"]
