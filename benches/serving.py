"""Measures `stemloop serve` on loopback: throughput beside `predict`, idle latency, and memory under overload.

The load generator shares the machine's cores with the server, which lowers the server's figures.
"""

import argparse
import collections
import contextlib
import http.client
import json
import os
import re
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from measure import ROOT, SAMPLE, STEMLOOP, BenchmarkError

TRNA_PATH = ROOT / "configs/sample/trna_phe.fasta"
INFER_PATH = "/v2/models/stemloop/infer"
REQUEST_SIZES = [1, 16]
OVERLOAD_CONNECTIONS = 64
OVERLOAD_QUEUE_BASES = 20_000


class Server(NamedTuple):
    pid: int
    address: str


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float


@contextlib.contextmanager
def start_server(arguments: list[str]) -> Iterator[Server]:
    command = [STEMLOOP, "serve", "--listen=127.0.0.1:0", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            log = ""
            while not (match := re.search(r"listening on (\S+)", log)):
                if not (line := process.stderr.readline()):
                    raise BenchmarkError(f"the server exited:\n{log}")
                log += line
            yield Server(process.pid, match[1])
        finally:
            process.terminate()


def run_stemloop(*arguments: str) -> str:
    return subprocess.run([STEMLOOP, *arguments], check=True, capture_output=True, text=True).stdout


def read_sequences(path: Path) -> list[str]:
    return run_stemloop("data", "convert", str(path), "--format=fasta").splitlines()[1::2]


def encode_request(sequences: list[str]) -> bytes:
    tensor = {"name": "sequence", "shape": [len(sequences)], "datatype": "BYTES", "data": sequences}
    return json.dumps({"inputs": [tensor]}).encode()


def send_request(connection: http.client.HTTPConnection, body: bytes) -> tuple[int, bytes]:
    connection.request("POST", INFER_PATH, body)
    response = connection.getresponse()
    return response.status, response.read()


def read_cpu_seconds(server: Server) -> float:
    user_ticks, system_ticks = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def read_resident_mib(server: Server) -> int:
    resident_pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[1])
    return resident_pages * resource.getpagesize() >> 20


def time_predict(path: Path, arguments: list[str]) -> tuple[Timing, list[str]]:
    """Returns the time of the whole command, and its structures."""
    start_time, start_usage = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    output = run_stemloop("predict", str(path), *arguments)
    seconds, usage = time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = usage.ru_utime + usage.ru_stime - start_usage.ru_utime - start_usage.ru_stime
    return Timing(seconds, cpu_seconds), output.splitlines()[2::3]


def time_requests(
    server: Server, sequences: list[str], request_size: int, connection_count: int
) -> tuple[Timing, list[str]]:
    """Sends each sequence once, with one unfinished request per connection. Returns the time and the structures."""
    bodies = [
        encode_request(sequences[start : start + request_size]) for start in range(0, len(sequences), request_size)
    ]
    pending_requests, responses = enumerate(bodies), {}

    def send_pending_requests(_: int) -> None:
        with contextlib.closing(http.client.HTTPConnection(server.address)) as connection:
            for index, body in pending_requests:
                status, responses[index] = send_request(connection, body)
                if status != 200:
                    raise BenchmarkError(f"status {status}: {responses[index]!r}")

    start_time, start_cpu_seconds = time.perf_counter(), read_cpu_seconds(server)
    with ThreadPoolExecutor(connection_count) as pool:
        list(pool.map(send_pending_requests, range(connection_count)))
    timing = Timing(time.perf_counter() - start_time, read_cpu_seconds(server) - start_cpu_seconds)
    outputs = [json.loads(responses[index])["outputs"][0]["data"] for index in range(len(bodies))]
    return timing, [structure for output in outputs for structure in output]


def report_throughput(sequences: list[str], arguments: list[str], connection_count: int, repeat_count: int) -> None:
    timings: dict[str, list[Timing]] = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "input.fasta")
        path.write_text("".join(f">{index}\n{sequence}\n" for index, sequence in enumerate(sequences)))
        for _ in range(repeat_count):
            timing, expected_structures = time_predict(path, arguments)
            timings["predict"].append(timing)
            for request_size in REQUEST_SIZES:
                # A new server has no cached results of the previous measurement.
                with start_server(arguments) as server:
                    timing, structures = time_requests(server, sequences, request_size, connection_count)
                if structures != expected_structures:
                    raise BenchmarkError("the structures of serve differ from those of predict")
                timings[f"serve, {request_size} per request"].append(timing)
    mean_length = statistics.mean(map(len, sequences))
    print(f"{len(sequences)} sequences of {mean_length:.0f} bases on average, {connection_count} connections:")
    for name, repeats in timings.items():
        best = min(repeats)
        print(
            f"  {name}: {len(sequences) / best.seconds:.0f} sequences/s, "
            f"{min(timings['predict']).seconds / best.seconds:.0%} of predict, {best.cpu_seconds:.2f} CPU seconds"
        )


def report_latency(arguments: list[str]) -> None:
    cold_starts = [time_predict(TRNA_PATH, arguments)[0] for _ in range(21)]
    seconds, cpu_seconds = (statistics.median(values) for values in zip(*cold_starts, strict=True))
    print(f"predict, one tRNA from a cold start: median {seconds * 1e3:.1f} ms, {cpu_seconds * 1e3:.1f} ms of CPU")
    [trna] = read_sequences(TRNA_PATH)
    # Distinct sequences, so that none is in the cache of base-pair probabilities.
    variants = [trna[:-4] + "".join("ACGU"[number >> shift & 3] for shift in (0, 2, 4, 6)) for number in range(200)]
    latencies = []
    with (
        start_server(arguments) as server,
        contextlib.closing(http.client.HTTPConnection(server.address)) as connection,
    ):
        start_cpu_seconds = read_cpu_seconds(server)
        for variant in variants:
            time.sleep(0.01)
            start_time = time.perf_counter()
            status, body = send_request(connection, encode_request([variant]))
            latencies.append((time.perf_counter() - start_time) * 1e3)
            if status != 200:
                raise BenchmarkError(f"status {status}: {body!r}")
        cpu_milliseconds = (read_cpu_seconds(server) - start_cpu_seconds) * 1e3 / len(variants)
    percentiles = statistics.quantiles(latencies, n=100)
    print(
        f"serve, one tRNA when idle: median {percentiles[49]:.1f} ms, 99th percentile {percentiles[98]:.1f} ms, "
        f"{cpu_milliseconds:.1f} ms of CPU"
    )


def report_overload(sequences: list[str], arguments: list[str], duration_seconds: float) -> None:
    body = encode_request(sequences[:16])
    with start_server([*arguments, f"--max-queue-bases={OVERLOAD_QUEUE_BASES}"]) as server:
        deadline = time.monotonic() + duration_seconds

        def send_until_deadline() -> list[int]:
            statuses = []
            with contextlib.closing(http.client.HTTPConnection(server.address)) as connection:
                while time.monotonic() < deadline:
                    statuses.append(send_request(connection, body)[0])
            return statuses

        with ThreadPoolExecutor(OVERLOAD_CONNECTIONS) as pool:
            futures = [pool.submit(send_until_deadline) for _ in range(OVERLOAD_CONNECTIONS)]
            resident_mib = []
            for _ in range(5):
                time.sleep(duration_seconds / 5)
                resident_mib.append(read_resident_mib(server))
            status_counts = collections.Counter(status for future in futures for status in future.result())
    print(f"serve, overloaded by {OVERLOAD_CONNECTIONS} connections for {duration_seconds:g} s:")
    print(
        f"  responses by status: {dict(sorted(status_counts.items()))}; resident MiB after each fifth: {resident_mib}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SAMPLE, help="a file of sequences")
    parser.add_argument("--sequences", type=int, default=1000, help="how many of its distinct sequences to use")
    parser.add_argument("--model", default="builtin:general")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repeats", type=int, default=2, help="the fastest repetition is reported")
    parser.add_argument("--overload-seconds", type=float, default=10)
    options = parser.parse_args()
    arguments = [f"--model={options.model}", f"--threads={options.threads}", "--device=cpu"]
    sequences = list(dict.fromkeys(read_sequences(options.data)))[: options.sequences]
    report_throughput(sequences, arguments, 4 * options.threads, options.repeats)
    report_latency(arguments)
    report_overload(sequences, arguments, options.overload_seconds)


if __name__ == "__main__":
    main()
