"""Tests, times and profiles stemloop on one GPU, and writes one JSON report. By default it runs every part:

tests       each GPU test, in its own process
weights     equal weights from one worker, two workers, and two workers of which one is killed
throughput  sequences per second through `stemloop run`, with all steps counted and in steady state
profile     microseconds and launches per step of each of stemloop's kernels
baseline    sequences per second of PyTorch's eager, graphs and compiled modes, and a profile of the fastest
"""

import argparse
import functools
import importlib.metadata
import json
import math
import os
import signal
import sys
import time
from pathlib import Path

from measure import ROOT, STEMLOOP
from runners import CORES

from bundle.baselines import Baselines
from bundle.checks import compare_weights, run_tests
from bundle.process import run_command, suspend_processes
from bundle.report import Part, Report, Result
from bundle.throughput import profile_stemloop, time_stemloop
from bundle.workload import CASES, SIZES, Workload

# In execution order. `baseline` is last, so that its compilation overlaps the untimed parts.
PART_TIMEOUT_SECONDS = {"tests": 130, "weights": 100, "throughput": 120, "profile": 70, "baseline": math.inf}
# The timeouts divide a GPU's time among the parts. A shared CPU can be several times slower.
CPU_TIMEOUT_FACTOR = 4
# Leaves 20 s of 8 minutes for stopping processes.
DEFAULT_TIMEOUT_SECONDS = 460


def describe_device(device: str, deadline: float) -> Result:
    return dict(json.loads(run_command(([STEMLOOP, "device", f"--device={device}"], {}), deadline)))


def run_part(part: Part, workload: Workload, baselines: Baselines) -> None:
    match part.name:
        case "tests":
            run_tests(part, workload)
        case "weights":
            compare_weights(part, workload)
        case "throughput":
            with suspend_processes(baselines.processes.values()):
                time_stemloop(part, workload)
        case "profile":
            with suspend_processes(baselines.processes.values()):
                profile_stemloop(part, workload)
        case "baseline":
            baselines.run_part(part)


def run_parts(part_names: list[str], workload: Workload, report: Report, deadline: float) -> None:
    with Baselines(workload) as baselines:
        setup = Part(report, "setup", deadline)
        # The other modes start later, so that fewer processes autotune and allocate GPU memory at once.
        if "baseline" in part_names:
            with setup.record_failure():
                baselines.start_mode("compiled")
        setup.run_item("device", 30, functools.partial(describe_device, workload.device))
        for name in part_names:
            factor = CPU_TIMEOUT_FACTOR if workload.device == "cpu" else 1
            part = Part(report, name, min(deadline, time.monotonic() + factor * PART_TIMEOUT_SECONDS[name]), factor)
            with part.record_failure():
                run_part(part, workload, baselines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PART_TIMEOUT_SECONDS), metavar="PART")
    parser.add_argument("--device", choices=SIZES, default="cuda", help="cpu checks this script at tiny sizes")
    parser.add_argument("--kernels", choices=["fused", "libtorch"], default="fused", help="default: %(default)s")
    parser.add_argument("--case", choices=CASES, action="append", help="only this case; may repeat")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="passed to `stemloop run`")
    parser.add_argument("--output", type=Path, default=Path("gpu-bundle.json"), help="default: %(default)s")
    parser.add_argument("--timeout", type=float, default=DEFAULT_TIMEOUT_SECONDS, help="seconds; default: %(default)s")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PART_TIMEOUT_SECONDS):
        parser.error(f"unknown part {', '.join(sorted(unknown))}; the parts are {', '.join(PART_TIMEOUT_SECONDS)}")
    if not args.output.parent.is_dir() or (args.output.exists() and not args.output.is_file()):
        parser.error(f"--output must be a regular file in an existing directory, got {args.output}")
    return args


def main() -> None:
    args = parse_arguments()
    deadline = time.monotonic() + args.timeout
    os.environ["STEMLOOP_GPU_KERNELS"] = args.kernels
    # SystemExit unwinds the contexts that kill the child processes.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    records = [json.loads(line) for line in (ROOT / "records.jsonl").read_text().splitlines()]
    cases = {name: CASES[name] for name in args.case or SIZES[args.device].default_cases}
    workload = Workload(records, args.device, cases, args.set)
    part_names = [name for name in PART_TIMEOUT_SECONDS if name in args.parts]
    header = json.loads((ROOT / "manifest.json").read_text()) | {
        "torch": importlib.metadata.version("torch"),
        "core_count": CORES,
        "device": args.device,
        "kernels": args.kernels,
        "batch_size": workload.sizes.batch_size,
        "compile_backend": workload.sizes.compile_backend,
        "overrides": args.set,
        "cases": list(cases),
        "selected_parts": part_names,
    }
    report = Report(args.output.resolve(), header)
    try:
        run_parts(part_names, workload, report, deadline)
    finally:
        report.print_summary()
    sys.exit(1 if report.list_errors() else 0)
