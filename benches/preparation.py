"""Measures how data preparation and a worker's memory scale with the number of records.

    python benches/preparation.py configs/data/rfam_15_1.csv.gz

The table is repeated, each time with another permutation of the four letters and other family names, so that no copy
resembles another. Random training records are added, each with a test record that differs in a fifth of its bases.
"""

import argparse
import itertools
import json
import random
import re
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from accuracy_tables import Row, read_table, run_stemloop, write_table
from measure import POLL_SECONDS, STEMLOOP, PeakMemoryTracker

BASES = "ACGU"
PLANTED_PAIR_COUNT = 1000


def repeat_rows(rows: list[Row], is_single_family: bool) -> Iterator[Row]:
    for index, letters in enumerate(itertools.permutations(BASES)):
        permutation = str.maketrans(BASES, "".join(letters))
        for row in rows:
            family = "all" if is_single_family else f"{row['family']}-{index}"
            sequence = row["sequence"].translate(permutation)
            yield row | {"id": f"{row['id']}-{index}", "family": family, "split": "", "sequence": sequence}


def plant_near_duplicates() -> Iterator[Row]:
    generator = random.Random(0)
    for index in range(PLANTED_PAIR_COUNT):
        length = generator.randrange(40, 300)
        original = generator.choices(BASES, k=length)
        mutant = original.copy()
        for position in generator.sample(range(length), length // 5):
            mutant[position] = generator.choice(BASES.replace(original[position], ""))
        for split, bases in ("train", original), ("test", mutant):
            row = {"id": f"planted-{split}-{index}", "family": "planted", "split": split}
            yield row | {"sequence": "".join(bases), "structure": "." * length}


def measure_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_preparation(experiment: Path) -> tuple[float, int]:
    """Returns the CPU seconds of `plan`, and the number of planted test records that the leak check found."""
    start_seconds = measure_child_cpu_seconds()
    output = run_stemloop("plan", experiment, "--store", experiment.with_name("store"))
    match = re.search(rf"(\d+) of {PLANTED_PAIR_COUNT} test records have a near-duplicate", output)
    return measure_child_cpu_seconds() - start_seconds, int(match[1]) if match else 0


def measure_worker_memory(experiment: Path) -> int:
    """Returns the worker's peak resident MiB in a short run that trains on nearly all records."""
    settings = ["data.dedup=false", "data.split={train: 0.9998, valid: 0.0001, test: 0.0001}"]
    store = experiment.with_name("store")
    command = [STEMLOOP, "run", str(experiment), f"--store={store}", *(f"--set={setting}" for setting in settings)]
    with subprocess.Popen([*command, "--log=warn"], stdout=subprocess.DEVNULL) as process:
        peaks = PeakMemoryTracker([process.pid])
        while process.poll() is None:
            peaks.update()
            time.sleep(POLL_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return max(kib for pid, kib in peaks.peak_kib.items() if pid != process.pid) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--single-family", action="store_true", help="deduplicate all records together")
    parser.add_argument("--no-worker", action="store_true", help="do not measure the worker's memory")
    args = parser.parse_args()
    rows = read_table(args.table)
    print("| Records | CPU seconds | Planted leaks found | Worker MiB |\n" + "| --- " * 4 + "|")
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as directory:
            experiment = Path(directory, "experiment.yaml")
            repeated_rows = itertools.islice(repeat_rows(rows, args.single_family), size - 2 * PLANTED_PAIR_COUNT)
            write_table(experiment.with_name("records.csv"), itertools.chain(repeated_rows, plant_near_duplicates()))
            model = {"preset": "compact", "dim": 16, "channels": [16], "blocks": 0}
            experiment.write_text(
                json.dumps({"data": {"sources": "records.csv"}, "model": model, "pretrain": {"steps": 20}})
            )
            seconds, found_count = measure_preparation(experiment)
            worker_mib = "" if args.no_worker else measure_worker_memory(experiment)
            print(f"| {size} | {seconds:.1f} | {found_count} | {worker_mib} |", flush=True)


if __name__ == "__main__":
    main()
