"""Predicts random sequences on two workers, kills one midway, and compares the output with that of a local `predict`.

It prints the client's peak memory for each input size. See docs/distributed-prediction.md.
"""

import argparse
import contextlib
import filecmp
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from measure import POLL_SECONDS, STEMLOOP, BenchmarkError, PeakMemoryTracker, find_free_port


def write_sequences(path: Path, count: int, min_length: int, max_length: int) -> None:
    generator = random.Random(count)
    with path.open("w") as file:
        for index in range(count):
            sequence = "".join(generator.choices("ACGU", k=generator.randint(min_length, max_length)))
            file.write(f">sequence_{index}\n{sequence}\n")


def measure_prediction(directory: Path, model_variable: dict[str, str]) -> str:
    """Predicts `input.fasta` into `distributed.dbn`, and returns a description of the run."""
    address = f"127.0.0.1:{find_free_port()}"
    environment = os.environ | model_variable | {"STEMLOOP_COORDINATOR": address}
    with contextlib.ExitStack() as stack:

        def start_stemloop(arguments: str) -> subprocess.Popen[bytes]:
            process = stack.enter_context(
                subprocess.Popen([STEMLOOP, *arguments.split()], cwd=directory, env=environment)
            )
            stack.callback(process.kill)
            return process

        def query_coordinator(command: str) -> subprocess.CompletedProcess[bytes]:
            return subprocess.run([STEMLOOP, command, "--json"], env=environment, capture_output=True, check=False)

        coordinator = start_stemloop(f"coordinator --listen {address} --store store")
        while query_coordinator("workers").returncode != 0 and coordinator.poll() is None:
            time.sleep(POLL_SECONDS)
        workers = [start_stemloop(f"worker --threads 1 --name {name}") for name in ("killed", "surviving")]
        start_time = time.monotonic()
        client = start_stemloop("predict input.fasta --distributed --output distributed.dbn")
        peaks = PeakMemoryTracker([client.pid])
        killed_at = None
        while client.poll() is None:
            peaks.update()
            if killed_at is None and (status := query_coordinator("status")).returncode == 0:
                stage = json.loads(status.stdout)["stages"][-1]
                if 2 * stage["steps"] >= stage["planned_steps"] and stage["state"] == "running":
                    workers[0].kill()
                    killed_at = stage["steps"]
            time.sleep(5 * POLL_SECONDS if killed_at is None else POLL_SECONDS)
        if client.returncode != 0 or killed_at is None:
            raise BenchmarkError(
                f"the client's exit code is {client.returncode}, and a worker was killed at {killed_at}"
            )
        seconds = time.monotonic() - start_time
        stage = json.loads(query_coordinator("status").stdout)["stages"][-1]
        return (
            f"{stage['sequences']} records in {seconds:.1f} s; one worker killed after {killed_at} of {stage['steps']} "
            f"shards; records by worker: {stage['workers']}; client's peak: {peaks.peak_kib[client.pid] / 1024:.1f} MiB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[20_000, 100_000], help="the sizes of the inputs")
    parser.add_argument("--lengths", type=int, nargs=2, default=[20, 40], help="the minimum and maximum length")
    parser.add_argument("--model", type=Path, help="an exported model set; by default, the built-in model")
    arguments = parser.parse_args()
    model_variable = {"STEMLOOP_MODEL": str(arguments.model.resolve()) if arguments.model else "builtin:general"}
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            write_sequences(directory / "input.fasta", count, *arguments.lengths)
            description = measure_prediction(directory, model_variable)
            start_time = time.monotonic()
            command = [STEMLOOP, "predict", "input.fasta", "--output", "local.dbn"]
            subprocess.run(command, cwd=directory, env=os.environ | model_variable, check=True)
            if not filecmp.cmp(directory / "local.dbn", directory / "distributed.dbn", shallow=False):
                raise BenchmarkError(f"the outputs for {count} records differ")
            print(f"{description}; identical to a local prediction, which took {time.monotonic() - start_time:.1f} s")


if __name__ == "__main__":
    main()
