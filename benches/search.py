"""Compares the TPE of `sweep.search` with Optuna's, at the same batch size, and with random search.

The objectives are three standard test functions, and a real sweep: `--data` trains a grid of settings once with
stemloop, and every search then looks its scores up, so that many seeds cost no more training.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import optuna
from measure import ROOT, STEMLOOP

Point = Sequence[float]

HARTMANN_WEIGHTS = (1.0, 1.2, 3.0, 3.2)
HARTMANN_SCALES = (
    (10, 3, 17, 3.5, 1.7, 8),
    (0.05, 10, 17, 0.1, 8, 14),
    (3, 3.5, 1.7, 10, 17, 8),
    (17, 8, 0.05, 10, 0.1, 14),
)
HARTMANN_CENTERS = (
    (0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886),
    (0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991),
    (0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650),
    (0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381),
)
TRAINING_GRID: dict[str, list[float]] = {
    "pretrain.lr": [2.5e-4, 1e-3, 2e-3, 4e-3, 8e-3, 1.6e-2, 3.2e-2, 0.128],
    "pretrain.weight_decay": [0, 0.1, 0.5, 2, 8],
    "pretrain.mutate": [0, 0.15, 0.3, 0.6, 1],
}


@dataclass(frozen=True)
class Objective:
    """A loss to minimize within `bounds`, which are inclusive."""

    name: str
    bounds: list[tuple[float, float]]
    compute_loss: Callable[[Point], float]
    is_integer: bool = False


def compute_branin(point: Point) -> float:
    x, y = point
    return (
        (y - 5.1 / (4 * math.pi**2) * x**2 + 5 / math.pi * x - 6) ** 2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10
    )


def compute_hartmann(point: Point) -> float:
    return -sum(
        weight * math.exp(-sum(a * (x - p) ** 2 for a, x, p in zip(scales, point, centers, strict=True)))
        for weight, scales, centers in zip(HARTMANN_WEIGHTS, HARTMANN_SCALES, HARTMANN_CENTERS, strict=True)
    )


def compute_ackley(point: Point) -> float:
    radius = math.sqrt(statistics.fmean(x * x for x in point))
    ripple = statistics.fmean(math.cos(math.tau * x) for x in point)
    return -20 * math.exp(-0.2 * radius) - math.exp(ripple) + 20 + math.e


def train_grid(data: Path, store: Path) -> Objective:
    """Trains every point of `TRAINING_GRID`. The loss is the negated validation F1, and a point has indices."""
    experiment = {
        "data": {"sources": [str(data.resolve())], "length": {"max": 50}, "dedup": False},
        "model": {"preset": "compact", "dim": 16, "ffn": 16, "channels": [16, 16], "blocks": 0},
        "pretrain": {"steps": 20, "batch": 4},
        "sweep": {"grid": TRAINING_GRID},
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "grid.yaml")
        path.write_text(json.dumps(experiment))
        command = [STEMLOOP, "run", str(path), "--json", "--store", str(store)]
        trials = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)["trials"]
    losses = {
        tuple(values.index(trial["settings"][key]) for key, values in TRAINING_GRID.items()): -(trial["score"] or 0.0)
        for trial in trials
    }
    bounds = [(0.0, len(values) - 1.0) for values in TRAINING_GRID.values()]
    name = f"training, negated F1 (best {min(losses.values()):.4f})"
    return Objective(name, bounds, lambda point: losses[tuple(map(int, point))], is_integer=True)


def search_with_stemloop(objective: Objective, seed: int, args: argparse.Namespace) -> float:
    ranges = [
        {"low": low, "high": high, "is_logarithmic": False, "is_integer": objective.is_integer}
        for low, high in objective.bounds
    ]
    axes = [
        {"key": str(index), "domain": {"substituted": {"range": bounds, "fields": []}}}
        for index, bounds in enumerate(ranges)
    ]
    search = {"trial_count": args.trials, "batch_size": args.batch, "seed": seed, "axes": axes}
    points: list[Point] = []
    while len(points) < args.trials:
        request = json.dumps([search, points, [-objective.compute_loss(point) for point in points]])
        points += json.loads(subprocess.check_output([args.suggester], input=request, text=True))
    return min(map(objective.compute_loss, points))


def search_with_optuna(objective: Objective, seed: int, args: argparse.Namespace, **options: bool) -> float:
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, **options))
    distributions = {
        str(index): optuna.distributions.IntDistribution(int(low), int(high))
        if objective.is_integer
        else optuna.distributions.FloatDistribution(low, high)
        for index, (low, high) in enumerate(objective.bounds)
    }
    for start in range(0, args.trials, args.batch):
        for trial in [study.ask(distributions) for _ in range(min(args.batch, args.trials - start))]:
            study.tell(trial, objective.compute_loss([trial.params[name] for name in distributions]))
    return float(study.best_value)


def search_at_random(objective: Objective, seed: int, args: argparse.Namespace) -> float:
    generator = random.Random(seed)

    def sample_value(low: float, high: float) -> float:
        return generator.randint(int(low), int(high)) if objective.is_integer else generator.uniform(low, high)

    points = ([sample_value(*bounds) for bounds in objective.bounds] for _ in range(args.trials))
    return min(map(objective.compute_loss, points))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the records of the real sweep, which is skipped without them")
    parser.add_argument("--store", type=Path, default=ROOT / "target/search-store", help="caches the real sweep")
    parser.add_argument("--suggester", type=Path, default=ROOT / "target/release/examples/suggest_trials")
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=21)
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    objectives = [
        Objective("Branin (best 0.3979)", [(-5, 10), (0, 15)], compute_branin),
        Objective("Hartmann, 6 dimensions (best -3.3224)", [(0, 1)] * 6, compute_hartmann),
        Objective("Ackley, 4 dimensions (best 0)", [(-5, 10)] * 4, compute_ackley),
    ]
    if args.data:
        objectives.append(train_grid(args.data, args.store))
    methods: dict[str, Callable[[Objective, int, argparse.Namespace], float]] = {
        "stemloop": search_with_stemloop,
        "Optuna": search_with_optuna,
        "Optuna, independent": lambda objective, seed, args: search_with_optuna(
            objective, seed, args, multivariate=False
        ),
        "random": search_at_random,
    }
    print(f"The median over {args.seeds} seeds of the lowest loss in {args.trials} trials; Optuna {optuna.__version__}")
    for objective in objectives:
        print(objective.name)
        for name, search in methods.items():
            losses = [search(objective, seed, args) for seed in range(args.seeds)]
            print(f"  {name:20} {statistics.median(losses):8.4f} (mean {statistics.fmean(losses):.4f})", flush=True)


if __name__ == "__main__":
    main()
