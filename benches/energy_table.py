"""Selects the records that the learned energies were fitted to. docs/model.md describes its two input tables.

python benches/energy_table.py
"""

import csv
import hashlib
import re
from collections import Counter

from accuracy_tables import DATA, Row, filter_by_split, read_table, write_table

MAX_LENGTH = 350
MAX_FAMILY_SIZE = 8
# A label with fewer paired bases probably omits pairs.
MIN_PAIRED_FRACTION = 0.45
# A precursor is a single hairpin, and the labels of C/D box snoRNAs have few pairs.
EXCLUDED_TYPES = re.compile("miRNA|CD-box")


def is_usable(row: Row) -> bool:
    length = len(row["sequence"])
    return length <= MAX_LENGTH and 1 - row["structure"].count(".") / length >= MIN_PAIRED_FRACTION


def hash_row(row: Row) -> bytes:
    return hashlib.sha256(row["sequence"].encode()).digest()[:8]


def main() -> None:
    with (DATA / "rfam_15_1_families.tsv").open(newline="") as file:
        rows = csv.DictReader(file, delimiter="\t")
        families = {row["family"] for row in rows if not EXCLUDED_TYPES.search(row["type"])}
    family_sizes = Counter[str]()
    selected = []
    for row in sorted(filter_by_split(read_table(DATA / "general.csv.gz"), "train"), key=hash_row):
        if row["family"] in families and is_usable(row) and family_sizes[row["family"]] < MAX_FAMILY_SIZE:
            family_sizes[row["family"]] += 1
            selected.append(row)
    write_table(DATA / "energies.csv", selected)


if __name__ == "__main__":
    main()
