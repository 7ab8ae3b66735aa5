"""Compares `stemloop predict` and its built-in model with RNAfold and LinearFold.

    benches/folding.py speed bprna_tr0_vl0_ts0.csv.gz [--step 1]
    benches/folding.py rrna bprna_1m.csv.gz [--counts 30 10]

It needs the packages of the `accuracy` dependency group. docs/folding.md gives the method and the results.
"""

import argparse
import csv
import gzip
import hashlib
import json
import multiprocessing
import os
import random
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from accuracy_baselines import BRACKETS, predict_linearfold, predict_rnafold
from measure import ROOT, STEMLOOP

Pairs = set[tuple[int, int]]

CORE_COUNT = len(os.sched_getaffinity(0))
TRNA = ROOT / "configs/sample/trna_phe.fasta"
COLD_START_COUNT = 21
# A pair is long-range if `j - i` exceeds this.
LONG_RANGE_SPAN = 448
# The lengths of the full-length records of the Comparative RNA Web, whose rows do not name their molecule.
RRNA_LENGTHS = {"16S": range(1400, 1701), "23S": range(2700, 3601)}


class Timing(NamedTuple):
    wall_seconds: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.wall_seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU time)"


def measure_time(action: Callable[[], object]) -> Timing:
    """The CPU time includes that of child processes that have exited."""

    def read_cpu_seconds() -> float:
        usages = map(resource.getrusage, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    start_time, start_cpu_seconds = time.monotonic(), read_cpu_seconds()
    action()
    return Timing(time.monotonic() - start_time, read_cpu_seconds() - start_cpu_seconds)


def read_rows(path: Path) -> list[dict[str, str]]:
    with gzip.open(path, "rt") as file:
        return list(csv.DictReader(file))


def run_stemloop(sequences: list[str], thread_count: int = CORE_COUNT) -> tuple[list[Pairs], int]:
    """Returns the predictions, and the peak resident memory of the command in MiB."""
    with tempfile.NamedTemporaryFile("w", suffix=".fasta") as fasta, tempfile.TemporaryFile("w+") as output:
        fasta.writelines(f">{index}\n{sequence}\n" for index, sequence in enumerate(sequences))
        fasta.flush()
        command = [STEMLOOP, "predict", fasta.name, "--format=jsonl", "--device=cpu", f"--threads={thread_count}"]
        process = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return [{(i - 1, j - 1) for i, j in json.loads(line)["pairs"]} for line in output], usage.ru_maxrss // 1024


def map_on_all_cores(predict: Callable[[str], str], sequences: list[str]) -> list[str]:
    with multiprocessing.get_context("fork").Pool(CORE_COUNT) as pool:
        structures = pool.map(predict, sequences, chunksize=1)
        pool.close()
        pool.join()
    return structures


def draw_sequence(length: int) -> str:
    return "".join(random.Random(length).choices("ACGU", k=length))


def compare_speed(arguments: argparse.Namespace) -> None:
    """Each side of a comparison runs on the same cores, and stemloop's time includes its startup."""
    command = [STEMLOOP, "predict", str(TRNA)]
    run_command = partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True)
    cold_starts = [measure_time(run_command).wall_seconds for _ in range(COLD_START_COUNT)]
    print(f"One tRNA in a new process: median {1000 * statistics.median(cold_starts):.0f} ms")

    # Linux counts the parent's memory in a child's peak, so this runs before the table is read.
    for length in arguments.lengths:
        start_time = time.monotonic()
        _, peak_mib = run_stemloop([draw_sequence(length)])
        print(f"{length} random bases: {time.monotonic() - start_time:.2f} s, {peak_mib} MiB")

    sequence = draw_sequence(3000)
    ours = measure_time(partial(run_stemloop, [sequence], 1))
    theirs = measure_time(partial(predict_linearfold, sequence))
    print(f"3000 random bases on one core: stemloop {ours}, LinearFold {theirs}")

    sequences = [row["sequence"] for row in read_rows(arguments.table) if row["split"] == "test"][:: arguments.step]
    ours = measure_time(partial(run_stemloop, sequences))
    theirs = measure_time(partial(map_on_all_cores, predict_rnafold, sorted(sequences, key=len, reverse=True)))
    print(f"{len(sequences)} test records on {CORE_COUNT} cores: stemloop {ours}, RNAfold {theirs}")
    wall_ratio, cpu_ratio = theirs.wall_seconds / ours.wall_seconds, theirs.cpu_seconds / ours.cpu_seconds
    print(f"Speedup over RNAfold: {wall_ratio:.2f} ({cpu_ratio:.2f} in CPU time)")


def parse_structure(structure: str) -> Pairs:
    pairs = set()
    for opening, closing in map(tuple, BRACKETS):
        stack = []
        for index, symbol in enumerate(structure):
            if symbol == opening:
                stack.append(index)
            elif symbol == closing:
                pairs.add((stack.pop(), index))
    return pairs


def select_rrna(rows: list[dict[str, str]], lengths: range, count: int, is_development: bool) -> list[dict[str, str]]:
    """Shuffles the distinct sequences of A, C, G and U. The first half is for development, and the second for tests."""
    records = {
        row["sequence"]: row
        for row in rows
        if row["family"] == "CRW" and len(row["sequence"]) in lengths and set(row["sequence"]) <= set("ACGU")
    }
    shuffled = random.Random(0).sample(list(records.values()), len(records))
    middle = len(shuffled) // 2
    return (shuffled[:middle] if is_development else shuffled[middle:])[:count]


def predict_rnafold_cached(cache_directory: Path, sequence: str) -> str:
    path = cache_directory / hashlib.sha256(sequence.encode()).hexdigest()
    if not path.exists():
        partial_path = path.with_suffix(".partial")
        partial_path.write_text(predict_rnafold(sequence))
        partial_path.rename(path)
    return path.read_text()


def compute_f1_scores(predictions: list[Pairs], labels: list[Pairs], min_span: int) -> list[float]:
    """Scores the pairs with `j - i >= min_span`, for each record whose label has one."""
    scores = []
    for prediction, label in zip(predictions, labels, strict=True):
        predicted, expected = ({(i, j) for i, j in pairs if j - i >= min_span} for pairs in (prediction, label))
        if expected:
            scores.append(2 * len(predicted & expected) / (len(predicted) + len(expected)))
    return scores


def compare_rrna(arguments: argparse.Namespace) -> None:
    rows = read_rows(arguments.table)
    arguments.cache.mkdir(parents=True, exist_ok=True)
    print("| rRNA | Pairs | Records | stemloop | RNAfold | Difference, with its standard error |")
    print("| --- " * 6 + "|")
    for (name, lengths), count in zip(RRNA_LENGTHS.items(), arguments.counts, strict=True):
        records = select_rrna(rows, lengths, count, arguments.development)
        sequences = [record["sequence"] for record in records]
        labels = [parse_structure(record["structure"]) for record in records]
        rnafold_structures = map_on_all_cores(partial(predict_rnafold_cached, arguments.cache), sequences)
        predictions = [run_stemloop(sequences)[0], list(map(parse_structure, rnafold_structures))]
        for title, min_span in [("All", 0), (f"Span over {LONG_RANGE_SPAN}", LONG_RANGE_SPAN + 1)]:
            ours, theirs = (compute_f1_scores(prediction, labels, min_span) for prediction in predictions)
            differences = [first - second for first, second in zip(ours, theirs, strict=True)]
            standard_error = statistics.stdev(differences) / len(differences) ** 0.5
            print(
                f"| {name} | {title} | {len(ours)} | {statistics.mean(ours):.3f} | {statistics.mean(theirs):.3f} "
                f"| {statistics.mean(differences):+.3f} ± {standard_error:.3f} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    speed = commands.add_parser("speed", help="time a cold start, long sequences and the table's test split")
    speed.add_argument("table", type=Path)
    speed.add_argument("--step", type=int, default=1, help="use every n-th test record")
    speed.add_argument("--lengths", type=int, nargs="*", default=[6000, 30000], help="the long sequences, in bases")
    speed.set_defaults(run=compare_speed)
    rrna = commands.add_parser("rrna", help="score full-length 16S and 23S rRNA")
    rrna.add_argument("table", type=Path)
    rrna.add_argument("--counts", type=int, nargs=2, default=[30, 10], metavar=("16S", "23S"), help="at least 2 each")
    rrna.add_argument("--development", action="store_true", help="use the records on which the settings were chosen")
    rrna.add_argument("--cache", type=Path, default=ROOT / "target/rnafold", help="stores RNAfold's predictions")
    rrna.set_defaults(run=compare_rrna)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
