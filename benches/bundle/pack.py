"""Builds the GPU bundle's archive from compiled binaries. `make gpu-bundle` calls it."""

import argparse
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from measure import ROOT, STEMLOOP
from runners import read_records

from bundle.checks import list_tests


def find_gpu_test_binaries(cargo_messages: Path) -> dict[str, Path]:
    """Maps the name of each crate that has GPU tests to its test binary."""
    binaries = {}
    for message in map(json.loads, cargo_messages.read_text().splitlines()):
        is_test_binary = message.get("executable") and message["profile"]["test"] and "lib" in message["target"]["kind"]
        if is_test_binary and list_tests(Path(message["executable"]), ["--ignored"]):
            binaries[message["target"]["name"]] = Path(message["executable"])
    if not binaries:
        sys.exit(f"{cargo_messages} lists no test binary with GPU tests")
    return binaries


def populate_directory(directory: Path, data: Path, cargo_messages: Path) -> None:
    """Writes the bundle's files into the empty `directory`."""
    binaries = {f"tests/{name}": path for name, path in find_gpu_test_binaries(cargo_messages).items()}
    binaries |= {"bin/stemloop": Path(STEMLOOP), "bin/stemloop-worker": Path(f"{STEMLOOP}-worker")}
    for name, path in binaries.items():
        subprocess.run(["install", "-D", "--strip", path, directory / name], check=True)
    shutil.copy(ROOT / "packaging/gpu-bundle/run", directory)
    shutil.copytree(ROOT / "benches", directory / "benches", ignore=shutil.ignore_patterns("__pycache__", "*.rs"))
    shutil.copytree(
        ROOT / "python", directory / "python", ignore=shutil.ignore_patterns("__pycache__", "tests", "*.so")
    )
    shutil.copytree(ROOT / "configs", directory / "configs", ignore=shutil.ignore_patterns("data"))
    records = [record for record in read_records(data) if record.get("split") in (None, "train")]
    (directory / "records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    commit = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    manifest = {"commit": commit.stdout.strip(), "data": data.name, "record_count": len(records)}
    (directory / "manifest.json").write_text(json.dumps(manifest))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="labelled records; only training records are packed")
    parser.add_argument("--cargo-messages", type=Path, required=True, help="the JSON output of `cargo test --no-run`")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--max-bytes", type=int, help="fail if the archive is larger")
    args = parser.parse_args()
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "gpu-bundle")
        directory.mkdir()
        populate_directory(directory, args.data, args.cargo_messages)
        with tarfile.open(args.output, "w:gz", compresslevel=6) as archive:
            archive.add(directory, directory.name)
    byte_count = args.output.stat().st_size
    if args.max_bytes is not None and byte_count > args.max_bytes:
        sys.exit(f"{args.output} has {byte_count} bytes; the limit is {args.max_bytes}")
    print(f"{args.output}: {byte_count / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
