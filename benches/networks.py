"""Compares the networks of examples/networks in stemloop and in eager PyTorch, in float32 on this machine's cores.

    python benches/networks.py speed --data configs/data/bprna_tr0_vl0_ts0.csv.gz
    python benches/networks.py accuracy --data configs/data/bprna_tr0_vl0_ts0.csv.gz

speed     Sequences per second in training. PyTorch runs DDP with one rank per core, at its fastest micro-batch size,
          after an untimed pass. Every step of stemloop is timed. Each figure is the best of --rounds alternating runs.
accuracy  The best epoch's validation F1 on the records of up to --max-length bases, with the same initial weights,
          loss, optimizer and schedule. The order of records and the dropout masks differ.
"""

import argparse
import json
import re
import statistics
import sys
from pathlib import Path

import measure
from measure import PACKAGE_ENVIRONMENT, ROOT, SAMPLE
from runners import BATCH, CORES, BaselineSetting, Case, Job, Record, read_records, sample_batches, select_records

EXAMPLES = ["triangle", "transformer"]
# The range of lengths, and the micro-batch sizes that PyTorch tries.
LENGTH_RANGES = {"short": (1, 128, [2, 4, 8]), "long": (256, 512, [1, 2])}
# The candidates of stemloop's validation, from 0.02 to 0.95.
THRESHOLDS = [0.02, *(index / 20 for index in range(1, 20))]
LEARNING_RATE = 4e-3
ACCURACY_BATCH_SIZE = 16


class ExampleJob(Job):
    """Trains the network of one example."""

    def __init__(self, example: str, case: Case, train: list[Record], valid: list[Record]) -> None:
        super().__init__(case, train, valid, "cpu")
        script = ROOT / "examples/networks" / f"{example}.py"
        archive = self.directory / f"{example}.pt2"
        measure.run_commands([([sys.executable, str(script), f"--output={archive}"], PACKAGE_ENVIRONMENT)])
        self.model = {"path": str(archive)}
        self.pytorch_flags = [f"--example={script}", "--float32"]


def build_case(min_length: int, max_length: int) -> Case:
    """`--example` replaces the preset, which must have its default value."""
    return Case("compact", False, min_length, max_length)


def compare_speed(records: list[Record], args: argparse.Namespace) -> None:
    print("| Network | Lengths | stemloop | PyTorch | Ratio | PyTorch's micro-batch |\n" + "| --- " * 6 + "|")
    for example in args.examples:
        for range_name in args.lengths:
            min_length, max_length, micro_batch_sizes = LENGTH_RANGES[range_name]
            case = build_case(min_length, max_length)
            step_count = args.short_steps if range_name == "short" else args.long_steps
            job = ExampleJob(example, case, sample_batches(records, case, step_count), [])

            def time_pytorch(micro_batch_size: int, job: ExampleJob = job) -> float:
                setting = BaselineSetting(CORES, micro_batch_size, pad_to=1)
                return job.time_pytorch(setting, *job.pytorch_flags).sequences_per_second

            pytorch_rate, best_size = max((time_pytorch(size), size) for size in micro_batch_sizes)
            stemloop_rate = job.time_stemloop(args.epochs).sequences_per_second
            for _ in range(args.rounds - 1):
                pytorch_rate = max(pytorch_rate, time_pytorch(best_size))
                stemloop_rate = max(stemloop_rate, job.time_stemloop(args.epochs).sequences_per_second)
            print(
                f"| {example} | {min_length}-{max_length} | {stemloop_rate:.1f} | {pytorch_rate:.1f} "
                f"| {stemloop_rate / pytorch_rate:.2f} | {best_size} |",
                flush=True,
            )


def select_split(records: list[Record], split: str, limit: int | None) -> list[Record]:
    """Returns at most `limit` evenly spaced records of `split`."""
    selected = [record for record in records if record.get("split") == split]
    if len(selected) < ACCURACY_BATCH_SIZE:
        sys.exit(f"--data has {len(selected)} records with the split `{split}`, expected {ACCURACY_BATCH_SIZE} or more")
    count = min(limit or len(selected), len(selected))
    return [selected[index * len(selected) // count] for index in range(count)]


def compare_accuracy(records: list[Record], args: argparse.Namespace) -> None:
    case = build_case(1, args.max_length)
    records = select_records(records, case)
    train = select_split(records, "train", args.limit)
    valid = select_split(records, "valid", args.limit)
    job = ExampleJob(args.example, case, train, valid)
    print(f"{args.example}: {len(train)} training and {len(valid)} validation records, {args.epochs} epochs")
    training = {"batch": ACCURACY_BATCH_SIZE, "epochs": args.epochs, "lr": LEARNING_RATE, "schedule": "linear"}
    flags = [f"--valid={job.files[1]}", f"--epochs={args.epochs}", f"--batch={ACCURACY_BATCH_SIZE}"]
    flags += [f"--learning-rate={LEARNING_RATE}", "--thresholds", *map(str, THRESHOLDS), *job.pytorch_flags]
    differences = []
    for seed in range(args.seeds):
        stemloop_run = measure.run_commands(job.build_stemloop_commands("run", training, f"--set=seed={seed}"))
        stemloop_f1 = json.loads(stemloop_run.stdout)["stages"][-1]["metrics"]["valid"]["f1"]
        commands = job.build_pytorch_commands(BaselineSetting(CORES, 4, pad_to=1), *flags, f"--seed={seed}")
        pytorch_run = measure.run_commands(commands)
        pytorch_f1 = max(map(float, re.findall(r"validation F1 ([\d.]+)", pytorch_run.stderr)))
        differences.append(stemloop_f1 - pytorch_f1)
        print(
            f"seed {seed}: stemloop {stemloop_f1:.3f} in {stemloop_run.seconds:.0f} s, "
            f"PyTorch {pytorch_f1:.3f} in {pytorch_run.seconds:.0f} s",
            flush=True,
        )
    print(f"mean difference in validation F1: {statistics.mean(differences):+.3f}")


def parse_positive_integer(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    speed = commands.add_parser("speed")
    speed.set_defaults(compare=compare_speed)
    speed.add_argument("--data", type=Path, default=SAMPLE)
    speed.add_argument("--examples", nargs="+", choices=EXAMPLES, default=EXAMPLES)
    speed.add_argument("--lengths", nargs="+", choices=LENGTH_RANGES, default=list(LENGTH_RANGES))
    speed.add_argument("--short-steps", type=parse_positive_integer, default=6, help=f"batches of {BATCH} per epoch")
    speed.add_argument("--long-steps", type=parse_positive_integer, default=1, help=f"batches of {BATCH} per epoch")
    speed.add_argument("--epochs", type=parse_positive_integer, default=2, help="stemloop's epochs")
    speed.add_argument("--rounds", type=parse_positive_integer, default=2)
    accuracy = commands.add_parser("accuracy")
    accuracy.set_defaults(compare=compare_accuracy)
    accuracy.add_argument("--data", type=Path, required=True, help="records with a `split` column")
    accuracy.add_argument("--example", choices=EXAMPLES, default="transformer")
    accuracy.add_argument("--max-length", type=parse_positive_integer, default=128)
    accuracy.add_argument("--epochs", type=parse_positive_integer, default=2)
    accuracy.add_argument("--seeds", type=parse_positive_integer, default=1, help="the number of seeds")
    accuracy.add_argument("--limit", type=parse_positive_integer, help="the maximum number of records per split")
    args = parser.parse_args()
    args.compare(read_records(args.data), args)


if __name__ == "__main__":
    main()
