"""Compares `Model.predict` with `stemloop predict`, per sequence, on the same records and threads.

Each time is the minimum of several repetitions. The command's startup, measured on a file of one short sequence, is
subtracted from its time, and `load_model` is not part of Python's. Python's time includes `read_records`.
"""

import argparse
import csv
import functools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import PACKAGE_ENVIRONMENT, ROOT, SAMPLE, STEMLOOP

sys.path.insert(0, str(ROOT / "python"))

import stemloop  # noqa: E402


def read_clocks() -> np.ndarray:
    """Returns the wall-clock seconds, and the CPU seconds of this process and of its running and finished children."""
    finished_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = time.process_time() + finished_usage.ru_utime + finished_usage.ru_stime
    for process_id in " ".join(path.read_text() for path in Path("/proc/self/task").glob("*/children")).split():
        fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
        cpu_seconds += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return np.array([time.perf_counter(), cpu_seconds])


def measure_seconds(function: Callable[[], object]) -> np.ndarray:
    start_clocks = read_clocks()
    function()
    return np.asarray(read_clocks() - start_clocks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=SAMPLE)
    parser.add_argument("--count", type=int, default=1000, help="the number of sequences")
    parser.add_argument("--max-length", type=int, default=200, help="longer sequences are omitted")
    parser.add_argument("--model", default="builtin:general", help="a reference in $STEMLOOP_STORE, or a file")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repetitions", type=int, default=3)
    args = parser.parse_args()
    os.environ |= PACKAGE_ENVIRONMENT
    sequences = [item.sequence for item in stemloop.read_records(args.data) if len(item.sequence) <= args.max_length]
    sequences = sequences[: args.count]
    model = stemloop.load_model(args.model, threads=args.threads)

    def run_command(path: Path) -> str:
        flags = [f"--model={args.model}", f"--threads={args.threads}", "--device=cpu", "--format=csv", "--log=error"]
        return subprocess.check_output([STEMLOOP, "predict", path, *flags], encoding="utf-8")

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "sequences.fasta")
        path.write_text("".join(f">{index}\n{sequence}\n" for index, sequence in enumerate(sequences)))
        startup_path = Path(directory, "startup.fasta")
        startup_path.write_text(">0\nGGGAAACCC\n")
        expected = [row["structure"] for row in csv.DictReader(run_command(path).splitlines())]
        if [prediction.structure for prediction in model.predict(sequences)] != expected:
            sys.exit("the structures from Python differ from the command's")
        cases: dict[str, Callable[[], object]] = {
            "command_startup": functools.partial(run_command, startup_path),
            "command": functools.partial(run_command, path),
            "python": lambda: model.predict(stemloop.read_records(path)),
            "python_one_per_call": lambda: [model.predict([sequence]) for sequence in sequences],
        }
        # The cases alternate, so that a change in the machine's load affects all of them.
        samples = [[measure_seconds(function) for function in cases.values()] for _ in range(args.repetitions)]
    seconds = dict(zip(cases, np.min(samples, axis=0), strict=True))
    startup_seconds = seconds.pop("command_startup")
    seconds["command"] = seconds["command"] - startup_seconds
    milliseconds = {name: (1000 * values / len(sequences)).round(3) for name, values in seconds.items()}
    report = {
        "sequence_count": len(sequences),
        "mean_length": round(sum(map(len, sequences)) / len(sequences)),
        "command_startup_ms": round(1000 * startup_seconds[0], 1),
        "ms_per_sequence": {name: {"wall": wall, "cpu": cpu} for name, (wall, cpu) in milliseconds.items()},
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
