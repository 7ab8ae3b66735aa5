"""The JSON report, which is rewritten after every result, and its summary table."""

import contextlib
import json
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from measure import BenchmarkError

Result = dict[str, Any]


class Report:
    def __init__(self, path: Path, header: Result) -> None:
        self.path = path
        self.header = header
        self.parts: dict[str, Result] = {}
        self.write_file()

    def write_file(self) -> None:
        """Replaces the file atomically, so that a kill leaves valid JSON."""
        content = self.header | {"comparison": self.compare_throughput(), "parts": self.parts}
        temporary_path = self.path.with_name(f"{self.path.name}.tmp")
        temporary_path.write_text(json.dumps(content, indent=1) + "\n")
        temporary_path.replace(self.path)

    def get_results(self, part_name: str) -> dict[str, Result]:
        return dict(self.parts.get(part_name, {}).get("results", {}))

    def list_errors(self) -> list[tuple[str, str]]:
        """The name and the error message of each failed item."""
        return [
            (f"{part_name} {name}", result["error"])
            for part_name in self.parts
            for name, result in self.get_results(part_name).items()
            if "error" in result
        ]

    def get_baseline_rates(self, case_name: str) -> dict[str, float]:
        """Sequences per second of each baseline mode that succeeded."""
        return {
            result["mode"]: result["sequences_per_second"]
            for name, result in self.get_results("baseline").items()
            if name.startswith(f"{case_name}/") and "sequences_per_second" in result
        }

    def compare_throughput(self) -> dict[str, dict[str, float]]:
        """Sequences per second by case. `ratio` is stemloop's steady state over the fastest measured baseline mode."""
        rows = {}
        for case_name in self.header["cases"]:
            baseline_rates = self.get_baseline_rates(case_name)
            row = dict(self.get_results("throughput").get(case_name, {}).get("sequences_per_second", {}))
            if row and baseline_rates:
                row["ratio"] = row["steady_state"] / max(baseline_rates.values())
            rows[case_name] = row | baseline_rates
        return rows

    def print_summary(self) -> None:
        for name, error in self.list_errors():
            reason, _, output = error.partition("\n")
            print(f"FAILED {name}: {reason[:200]}", " ".join(output.split())[-300:])
        for name, part in self.parts.items():
            passed_count = sum("error" not in result for result in part["results"].values())
            print(f"{name}: {passed_count} of {len(part['results'])} passed in {part['seconds']:.0f} s")
        columns = ["all_steps", "steady_state", "eager", "graphs", "compiled", "ratio"]
        rows = self.compare_throughput()
        print(f"{'sequences/s':14}" + "".join(f"{column:>13}" for column in columns))
        for name, row in rows.items():
            cells = [f"{row[column]:.{2 if column == 'ratio' else 0}f}" if column in row else "-" for column in columns]
            print(f"{name:14}" + "".join(f"{cell:>13}" for cell in cells))
        if ratios := [row["ratio"] for row in rows.values() if "ratio" in row]:
            print(f"geometric mean of {len(ratios)} ratios: {statistics.geometric_mean(ratios):.2f}")
        print(f"report: {self.path}")


class Part:
    """Runs the items of one part, and records each item's result or error in the report."""

    def __init__(self, report: Report, name: str, deadline: float, timeout_factor: float = 1) -> None:
        self.report = report
        self.name = name
        self.timeout_factor = timeout_factor
        self.deadline = deadline
        self.start_time = time.monotonic()
        report.parts[name] = {"seconds": 0.0, "results": {}}

    def run_item(self, name: str, timeout_seconds: float, function: Callable[[float], Result]) -> Result:
        """Calls `function` with the item's deadline. An exception becomes the result's `error`."""
        start_time = time.monotonic()
        try:
            if start_time >= self.deadline:
                raise BenchmarkError("not started: the deadline has passed")
            result = function(min(start_time + self.timeout_factor * timeout_seconds, self.deadline))
        except Exception as error:
            result = {"error": format_error(error)}
        self.record_result(name, result, start_time)
        return result

    @contextlib.contextmanager
    def record_failure(self) -> Iterator[None]:
        """Records an exception that is raised outside any item, so that the following parts still run."""
        try:
            yield
        except Exception as error:
            self.record_result("aborted", {"error": format_error(error)}, self.start_time)

    def record_result(self, name: str, result: Result, start_time: float) -> None:
        result["seconds"] = round(time.monotonic() - start_time, 2)
        self.report.parts[self.name]["results"][name] = result
        self.report.parts[self.name]["seconds"] = round(time.monotonic() - self.start_time, 2)
        self.report.write_file()
        print(f"{self.name} {name}: {'FAILED' if 'error' in result else 'ok'}, {result['seconds']} s", flush=True)


def format_error(error: Exception) -> str:
    """The message of an expected failure, or the traceback of any other exception."""
    return (
        str(error)
        if isinstance(error, BenchmarkError)
        else "".join([f"{error!r}\n", *traceback.format_exception(error)])
    )
