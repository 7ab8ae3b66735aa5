"""Compares automatic family routing with the true family and with the pre-trained model. See docs/routing.md.

The tables have the columns id, family, split, sequence and structure. No test record is part of the experiment.
"""

import argparse
import csv
import gzip
import hashlib
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from measure import STEMLOOP

ARCHIVEII_FAMILIES = ["5s", "tRNA", "srp", "RNaseP", "tmRNA"]
RFAM_FAMILIES = ["RF01695", "RF01725", "RF02924", "RF03064", "RF03169"]
MAX_VALID_RECORDS = 16
MAX_TEST_RECORDS = 80
COLUMNS = ["id", "family", "split", "sequence", "structure"]

Row = dict[str, str]


def read_table(path: Path) -> list[Row]:
    """Returns the rows in the order of their sequences' hashes, so that any prefix is a random sample."""
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        return sorted(csv.DictReader(file), key=hash_sequence)


def hash_sequence(row: Row) -> int:
    return int.from_bytes(hashlib.sha256(row["sequence"].encode()).digest()[:8])


def write_table(path: Path, rows: list[Row], columns: list[str] = COLUMNS) -> None:
    with path.open("w") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


def run_stemloop(directory: Path, arguments: str) -> str:
    command = [STEMLOOP, *arguments.split()]
    return subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, text=True, check=True).stdout


def select_rows(rows: list[Row], split: str, max_count: int | None = None) -> list[Row]:
    """Returns at most `max_count` rows of each family."""
    by_family = [
        [row for row in rows if (row["family"], row["split"]) == (family, split)] for family in list_families()
    ]
    return [row for family_rows in by_family for row in family_rows[:max_count]]


def list_families() -> list[str]:
    return ARCHIVEII_FAMILIES + RFAM_FAMILIES


def remove_near_duplicates(directory: Path, rows: list[Row], references: list[Row]) -> list[Row]:
    write_table(directory / "candidates.csv", rows)
    write_table(directory / "references.csv", references)
    run_stemloop(directory, "data dedup candidates.csv --against references.csv --format csv --output kept.csv")
    return read_table(directory / "kept.csv")


def train_model_set(directory: Path, rows: list[Row], steps: int) -> list[Row]:
    """Fine-tunes each family, and returns the test rows that have no near-duplicate among the other rows."""
    write_table(directory / "all.csv", [row for row in rows if row["family"] in list_families()])
    run_stemloop(directory, "data dedup all.csv --format csv --output distinct.csv")
    rows = read_table(directory / "distinct.csv")
    train_rows = select_rows(rows, "train")
    valid_rows = select_rows(rows, "valid", MAX_VALID_RECORDS)
    write_table(directory / "records.csv", train_rows + valid_rows)
    experiment = {
        "name": "routing",
        "data": {"sources": ["records.csv"]},
        "pretrain": {"from": "builtin:general@1"},
        "finetune": {"families": list_families(), "strategy": "full", "batch": 4, "steps": steps},
    }
    (directory / "routing.yaml").write_text(json.dumps(experiment))
    run_stemloop(directory, "run routing.yaml --workers 1")
    test_rows = remove_near_duplicates(directory, select_rows(rows, "test"), train_rows + valid_rows)
    return select_rows(test_rows, "test", MAX_TEST_RECORDS)


def score_rows(directory: Path, rows: list[Row], columns: list[str], flags: str = "") -> tuple[Any, list[str | None]]:
    """Predicts from `columns` of `rows`. Returns the report of `evaluate`, and the family of each row's model."""
    write_table(directory / "labels.csv", rows)
    write_table(directory / "input.csv", rows, columns)
    run_stemloop(directory, f"predict input.csv --model routing --format jsonl --output predictions.jsonl {flags}")
    report = json.loads(run_stemloop(directory, "evaluate labels.csv --predictions predictions.jsonl --json"))
    lines = (directory / "predictions.jsonl").read_text().splitlines()
    return report, [json.loads(line).get("family") for line in lines]


def print_known_families(directory: Path, rows: list[Row]) -> None:
    pretrained, _ = score_rows(directory, rows, ["id", "sequence"], "--pretrained")
    true_family, _ = score_rows(directory, rows, ["id", "family", "sequence"])
    automatic, selections = score_rows(directory, rows, ["id", "sequence"])
    print("| Family | Records | To its own model | To another family's | Pre-trained | True family | Automatic |")
    print("| --- " * 7 + "|")
    for family in [*list_families(), None]:
        pairs = [
            (row["family"], selection)
            for row, selection in zip(rows, selections, strict=True)
            if family in (row["family"], None)
        ]
        own_count = sum(actual == selection for actual, selection in pairs)
        other_count = sum(selection not in (actual, None) for actual, selection in pairs)
        scores = [report["families"][family] if family else report for report in (pretrained, true_family, automatic)]
        cells = [family or "All", len(pairs), own_count, other_count, *(f"{score['f1']:.4f}" for score in scores)]
        print("| " + " | ".join(map(str, cells)) + " |")


def print_unknown_families(directory: Path, rows: list[Row]) -> None:
    pretrained, _ = score_rows(directory, rows, ["id", "sequence"], "--pretrained")
    automatic, selections = score_rows(directory, rows, ["id", "sequence"])
    routed = [f"{row['family']} to {selection}" for row, selection in zip(rows, selections, strict=True) if selection]
    print(f"\n{len(rows)} records of {len({row['family'] for row in rows})} families without a model")
    print(f"F1: pre-trained {pretrained['f1']:.5f}, automatic {automatic['f1']:.5f}")
    print(f"{len(routed)} got a fine-tuned model: {', '.join(sorted(routed))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--archiveii", type=Path, required=True, help="ArchiveII, with the splits of one fold")
    parser.add_argument("--rfam", type=Path, required=True, help="Rfam's seed sequences")
    parser.add_argument("--unknown", type=Path, required=True, help="records of other families, such as bpRNA-new")
    parser.add_argument("--unknown-count", type=int, help="the size of a sample of those records; by default, all")
    parser.add_argument("--steps", type=int, default=40, help="the fine-tuning steps of each family")
    parser.add_argument("--directory", type=Path, help="keeps the store, so that a repeated run trains nothing")
    arguments = parser.parse_args()

    splits = ["train"] * 6 + ["valid"] + ["test"] * 3
    rfam_rows = [row | {"split": splits[hash_sequence(row) % len(splits)]} for row in read_table(arguments.rfam)]
    unknown_rows = [row for row in read_table(arguments.unknown) if row["family"] not in RFAM_FAMILIES]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        directory.mkdir(exist_ok=True)
        test_rows = train_model_set(directory, read_table(arguments.archiveii) + rfam_rows, arguments.steps)
        print_known_families(directory, test_rows)
        print_unknown_families(directory, unknown_rows[: arguments.unknown_count])


if __name__ == "__main__":
    main()
