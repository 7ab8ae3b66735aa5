"""Trains the same model with and without a SHAPE feature, and scores both beside RNAfold on measured reactivities.

    python benches/probing.py TRAINING_TABLE PROBING_DIRECTORY

TRAINING_TABLE has labelled `train` and `valid` rows, whose reactivities are simulated. PROBING_DIRECTORY has
structures.csv.gz, and the file ID.shape or ID.dms for each of its rows. It is used only to exclude near-duplicates from
training, and for the final scores. The script needs the ViennaRNA package. docs/features.md has the results.
"""

import argparse
import csv
import io
import json
import math
import random
import resource
import tempfile
from pathlib import Path
from typing import Any

import RNA
from accuracy_tables import Row, filter_by_split, read_table, run_stemloop, write_table

Json = dict[str, Any]

# The distributions of Sükösd et al. (2013). An unpaired base is exponential with this mean, and a paired base follows a
# generalized extreme value distribution with these values of shape, scale and location.
UNPAIRED_MEAN = 0.681
HELIX_END_DISTRIBUTION = (0.821, 0.114, 0.090)
STACKED_DISTRIBUTION = (0.763, 0.049, 0.040)
# Experiments differ in their normalization and noise, and primers hide the ends of a sequence.
LOG_SCALE_DEVIATION = 0.3
MAX_NOISE_DEVIATION = 0.15
MAX_MISSING_END_LENGTH = 8
MISSING_FRACTION = 0.02
# The pseudo-energy of Deigan et al. (2009), with ViennaRNA's default parameters, in kcal/mol.
DEIGAN_SLOPE = 1.8
DEIGAN_INTERCEPT = -0.6
MISSING_VALUE = -999.0
VALIDATION_RECORD_COUNT = 150
BOOTSTRAP_SAMPLE_COUNT = 10_000


def simulate_reactivities(length: int, pairs: list[list[int]], generator: random.Random) -> list[float | None]:
    """`pairs` count from 1."""
    partners = {i: j for pair in pairs for i, j in (pair, pair[::-1])}
    scale = generator.lognormvariate(0, LOG_SCALE_DEVIATION)
    noise_deviation = generator.uniform(0, MAX_NOISE_DEVIATION)
    first_position = 1 + generator.randint(0, MAX_MISSING_END_LENGTH)
    last_position = length - generator.randint(0, MAX_MISSING_END_LENGTH)
    values: list[float | None] = []
    for position in range(1, length + 1):
        exponential = generator.expovariate(1)
        if partner := partners.get(position):
            is_stacked = partners.get(position - 1) == partner + 1 and partners.get(position + 1) == partner - 1
            shape, width, location = STACKED_DISTRIBUTION if is_stacked else HELIX_END_DISTRIBUTION
            value = location + width * (math.pow(exponential, -shape) - 1) / shape
        else:
            value = UNPAIRED_MEAN * exponential
        is_present = first_position <= position <= last_position and generator.random() >= MISSING_FRACTION
        values.append(round(scale * value + generator.gauss(0, noise_deviation), 3) if is_present else None)
    return values


def write_training_records(arguments: argparse.Namespace, directory: Path) -> None:
    """Writes records.jsonl, without any near-duplicate of a probed sequence."""
    generator = random.Random(arguments.seed)
    rows = [row for row in read_table(arguments.table) if len(row["sequence"]) <= arguments.max_length]
    generator.shuffle(rows)
    rows = (
        filter_by_split(rows, "train")[: arguments.records] + filter_by_split(rows, "valid")[:VALIDATION_RECORD_COUNT]
    )
    candidates = write_table(directory / "candidates.csv", rows)
    flags = ["--against", arguments.probing / "structures.csv.gz", "--format", "jsonl"]
    with (directory / "records.jsonl").open("w") as file:
        for record in map(json.loads, run_stemloop("data", "dedup", candidates, *flags).splitlines()):
            record["shape"] = simulate_reactivities(len(record["sequence"]), record["pairs"], generator)
            print(json.dumps(record), file=file)


def train_model(name: str, features: list[str], arguments: argparse.Namespace, directory: Path) -> float:
    """Returns the F1 on the simulated validation records, on which stemloop selects the weights and the decoding."""
    data = {"sources": ["records.jsonl"], "features": features}
    pretrain = {"epochs": arguments.epochs, "batch": 8}
    experiment = directory / f"{name}.yaml"
    experiment.write_text(json.dumps({"seed": arguments.seed, "data": data, "model": "hybrid", "pretrain": pretrain}))
    flags = ["--store", str(directory / "store"), "--threads", str(arguments.threads), "--json"]
    return float(json.loads(run_stemloop("run", experiment, *flags))["stages"][-1]["metrics"]["valid"]["f1"])


def read_probed_records(directory: Path) -> list[Row]:
    """Returns the rows with their reactivities in the column `shape`, and with the reagent as their family."""
    output = run_stemloop("data", "convert", directory / "structures.csv.gz", "--features=shape,dms", "--format=csv")
    return [
        row | {"family": "SHAPE" if row["shape"] else "DMS", "shape": row["shape"] or row["dms"]}
        for row in csv.DictReader(io.StringIO(output))
    ]


def predict_rnafold(row: Row, uses_reactivities: bool) -> str:
    compound = RNA.fold_compound(row["sequence"])
    if uses_reactivities:
        # ViennaRNA counts from 1.
        values = [MISSING_VALUE if value is None else value for value in [None, *json.loads(row["shape"])]]
        compound.sc_add_SHAPE_deigan(values, DEIGAN_SLOPE, DEIGAN_INTERCEPT)
    return str(compound.mfe()[0])


def list_pairs(path: Path) -> dict[str, set[tuple[int, ...]]]:
    records = map(json.loads, run_stemloop("data", "convert", path, "--format=jsonl").splitlines())
    return {record["id"]: set(map(tuple, record["pairs"])) for record in records}


def score_predictors(rows: list[Row], directory: Path) -> dict[str, list[float]]:
    """Returns each predictor's F1 on each row. The models' inputs have no label."""
    inputs = write_table(directory / "inputs.csv", rows, ["id", "sequence", "shape"])
    sequences = write_table(directory / "sequences.csv", rows, ["id", "sequence"])
    outputs = {}
    for index, (name, uses_reactivities) in enumerate([("RNAfold", False), ("RNAfold with reactivities", True)]):
        predictions = (row | {"structure": predict_rnafold(row, uses_reactivities)} for row in rows)
        outputs[name] = write_table(directory / f"rnafold_{index}.csv", predictions)
    for name, model, path in [
        ("Without the feature", "baseline", sequences),
        ("With the feature", "probing", inputs),
        ("With the feature, given no reactivities", "probing", sequences),
    ]:
        outputs[name] = directory / f"{model}_{path.name}"
        flags = ["--model", model, "--store", str(directory / "store"), "--format=csv"]
        outputs[name].write_text(run_stemloop("predict", path, *flags))

    labels = list_pairs(write_table(directory / "labels.csv", rows))
    scores = {}
    for name, path in outputs.items():
        predicted = list_pairs(path)
        structures = [(predicted[row["id"]], labels[row["id"]]) for row in rows]
        scores[name] = [2 * len(actual & label) / (len(actual) + len(label)) for actual, label in structures]
    return scores


def format_difference(differences: list[float]) -> str:
    """Formats the mean, with its 95% bootstrap interval."""
    generator = random.Random(0)
    count = len(differences)
    means = sorted(sum(generator.choices(differences, k=count)) / count for _ in range(BOOTSTRAP_SAMPLE_COUNT))
    tail_count = BOOTSTRAP_SAMPLE_COUNT // 40
    return f"{sum(differences) / count:+.3f} ({means[tail_count]:+.3f} to {means[-tail_count - 1]:+.3f})"


def print_table(rows: list[Row], scores: dict[str, list[float]]) -> None:
    subsets = {
        name: [index for index, row in enumerate(rows) if name in (row["family"], "All")]
        for name in ("SHAPE", "DMS", "All")
    }
    subsets = {name: indices for name, indices in subsets.items() if indices}
    lines = [["Mean F1", *(f"{name} ({len(indices)})" for name, indices in subsets.items())]]
    lines.append(["---"] * len(lines[0]))
    for name, values in scores.items():
        lines.append([name, *(f"{sum(values[i] for i in indices) / len(indices):.3f}" for indices in subsets.values())])
    for baseline in ("Without the feature", "RNAfold with reactivities"):
        differences = [new - old for new, old in zip(scores["With the feature"], scores[baseline], strict=True)]
        cells = [format_difference([differences[index] for index in indices]) for indices in subsets.values()]
        lines.append([f"With the feature − {baseline}", *cells])
    print("".join(f"| {' | '.join(line)} |\n" for line in lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("probing", type=Path)
    parser.add_argument("--records", type=int, default=6_000, help="the maximum number of training records")
    parser.add_argument("--max-length", type=int, default=160, help="of a training record, in bases")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--directory", type=Path, help="keeps the data, the store and the predictions")
    parser.add_argument("--no-test", action="store_true", help="print only validation scores, to compare settings")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        write_training_records(arguments, directory)
        for name, features in [("baseline", []), ("probing", ["shape"])]:
            print(f"{name}: validation F1 {train_model(name, features, arguments, directory):.3f}", flush=True)
        if not arguments.no_test:
            rows = read_probed_records(arguments.probing)
            print_table(rows, score_predictors(rows, directory))
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"stemloop used {(usage.ru_utime + usage.ru_stime) / 60:.1f} CPU-minutes")


if __name__ == "__main__":
    main()
