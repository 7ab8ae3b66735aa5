"""Derives the tables that the experiments in configs/ read from the public tables that docs/results.md describes.

python benches/accuracy_tables.py
"""

import csv
import gzip
import io
import subprocess
from collections.abc import Iterable
from pathlib import Path

from measure import ROOT, STEMLOOP

DATA = ROOT / "configs/data"
COLUMNS = ["id", "family", "split", "sequence", "structure"]
# bpRNA numbers Rfam's records in the order of their families, so those above this are the newest families.
LAST_OLD_RECORD = 40_500

Row = dict[str, str]


def read_table(path: Path) -> list[Row]:
    with gzip.open(path, "rt", newline="") if path.suffix == ".gz" else path.open(newline="") as file:
        return list(csv.DictReader(file))


def write_table(path: Path, rows: Iterable[Row], columns: list[str] = COLUMNS) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def run_stemloop(*arguments: str | Path) -> str:
    return subprocess.run([STEMLOOP, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def filter_by_split(rows: list[Row], split: str) -> list[Row]:
    return [row for row in rows if row["split"] == split]


def is_new_family(row: Row) -> bool:
    return row["family"] == "RFAM" and int(row["id"].rpartition("_")[2]) > LAST_OLD_RECORD


def remove_near_duplicates(rows: list[Row], others: list[Row]) -> list[Row]:
    paths = write_table(DATA / "candidates.csv", rows), write_table(DATA / "others.csv", others)
    output = run_stemloop("data", "dedup", paths[0], "--against", paths[1], "--format", "csv")
    for path in paths:
        path.unlink()
    kept = {row["id"] for row in csv.DictReader(io.StringIO(output))}
    return [row for row in rows if row["id"] in kept]


def main() -> None:
    names = "bprna_1m", "bprna_tr0_vl0_ts0", "bprna_new", "archiveii"
    bprna, published, bprna_new, archive = (read_table(DATA / f"{name}.csv.gz") for name in names)
    tr0, vl0, ts0 = (filter_by_split(published, split) for split in ("train", "valid", "test"))
    new_families = [row | {"split": "valid"} for row in tr0 + vl0 if is_new_family(row)]
    held_out = ts0 + bprna_new + filter_by_split(archive, "test") + new_families
    training = remove_near_duplicates([row for row in tr0 if not is_new_family(row)], held_out)

    write_table(DATA / "ts0.csv", ts0)
    write_table(
        DATA / "rfam.csv", (row for row in training + vl0 if row["family"] == "RFAM" and not is_new_family(row))
    )
    write_table(DATA / "general.csv", training + new_families + [row for row in vl0 if row["family"] != "RFAM"])
    # These two have no split, so that each experiment filters and splits them by its own rules.
    families = [row for row in bprna if row["family"] not in ("RFAM", "PDB")]
    families += [row | {"family": f"archive-{row['family']}"} for row in archive]
    write_table(DATA / "families.csv", (row | {"split": ""} for row in families))
    knotted = (row for row in bprna if set(row["structure"]) - set("(.)"))
    write_table(DATA / "knotted.csv", (row | {"family": "knotted", "split": ""} for row in knotted))


if __name__ == "__main__":
    main()
