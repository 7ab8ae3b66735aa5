"""Runs the experiments of docs/results.md, and prints its tables. What is already in the store is not trained again.

    python benches/accuracy.py [PART ...]

Every score is that of `stemloop evaluate` on a predictor's output. The outputs stay in configs/data/predictions.
"""

import argparse
import json
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import accuracy_plots as plots
from accuracy_baselines import BASELINES, format_dot_bracket, predict_centroid, predict_probknot, predict_rnafold
from accuracy_tables import DATA, Row, filter_by_split, read_table, run_stemloop, write_table
from measure import ROOT

Json = dict[str, Any]
OUTPUTS = DATA / "predictions"
TEST_TABLES = {
    "bpRNA-new": "bprna_new.csv.gz",
    "PDB": "pdb_test.csv.gz",
    "ArchiveII": "archiveii.csv.gz",
    "TS0": "bprna_tr0_vl0_ts0.csv.gz",
}
PAPER = ["data.sources=" + str(DATA / "rfam.csv"), "data.length.max=90", "pretrain.epochs=5", "finetune=false"]


def run_experiment(experiment: str, *settings: str) -> Json:
    flags = [f"--set={setting}" for setting in settings]
    status: Json = json.loads(run_stemloop("run", ROOT / f"configs/{experiment}.yaml", "--json", *flags))
    return status


def select_stages(status: Json, kind: str, trial: str | None = None) -> list[Json]:
    names = next((item["stages"] for item in status.get("trials", []) if item["trial"] == trial), None)
    return [stage for stage in status["stages"] if stage["kind"] == kind and (not names or stage["name"] in names)]


def load_test_records(stage: Json) -> list[Row]:
    """Returns the test records that the experiment's filter and split assigned to `stage`."""
    path = Path(stage["model"])
    blob = path.parent.parent / "blobs" / json.loads(path.read_text())["body"]["data"]["blob"]
    records = [record for record in json.loads(blob.read_text())["records"] if record["split"] == "test"]
    return [record | {"structure": format_dot_bracket(len(record["sequence"]), record["pairs"])} for record in records]


def load_test_set(name: str) -> list[Row]:
    rows = read_table(DATA / TEST_TABLES[name])
    if name == "PDB":
        # TS-hard repeats records of the other three PDB sets.
        return [row for row in rows if row["family"] != "TS-hard"]
    return rows if name == "bpRNA-new" else filter_by_split(rows, "test")


def score_predictor(name: str, labels: list[Row], predictor: str | Callable[[str], str]) -> Json:
    """`predictor` is a model's reference, or folds one sequence."""
    write_table(OUTPUTS / f"{name}.labels.csv", labels)
    output = OUTPUTS / f"{name}.csv"
    if isinstance(predictor, str):
        sequences = write_table(OUTPUTS / "sequences.csv", labels, ["id", "sequence"])
        output.write_text(run_stemloop("predict", sequences, "--model", predictor, "--format", "csv"))
    else:
        write_table(output, (row | {"structure": predictor(row["sequence"])} for row in labels))
    return score_output(name)


def score_output(name: str, *flags: str) -> Json:
    """Scores the files that `score_predictor` has written."""
    labels, output = OUTPUTS / f"{name}.labels.csv", OUTPUTS / f"{name}.csv"
    scores: Json = json.loads(run_stemloop("evaluate", labels, "--predictions", output, "--json", *flags))
    return scores


def format_interval(scores: Json) -> str:
    return "{:.3f} ({:.3f} to {:.3f})".format(scores["f1"], *scores["interval"]["f1"])


def print_table(header: list[str], rows: Iterable[Iterable[object]]) -> None:
    lines = [
        header,
        ["---"] * len(header),
        *([f"{x:.3f}" if isinstance(x, float) else str(x) for x in row] for row in rows),
    ]
    print("".join(f"| {' | '.join(line)} |\n" for line in lines), flush=True)


def append_mean(rows: list[list[Any]]) -> list[list[Any]]:
    columns = list(zip(*rows, strict=True))[1:]
    return [*rows, ["Mean", *(statistics.mean(column) if isinstance(column[0], float) else "" for column in columns)]]


def evaluate_families() -> None:
    status = run_experiment("families")
    rows: list[list[Any]] = []
    for stage in select_stages(status, "finetune"):
        if labels := load_test_records(stage):
            predictors = {
                "stemloop": stage["model"],
                "pretrained": select_stages(status, "pretrain")[0]["model"],
            } | BASELINES
            f1 = [
                score_predictor(f"families-{stage['family']}-{name}", labels, item)["f1"]
                for name, item in predictors.items()
            ]
            rows.append([stage["family"], stage["train_records"], len(labels), *f1])
    print_table(["Family", "Train", "Test", "Fine-tuned", "Pre-trained", *BASELINES], append_mean(rows))
    plots.plot_bars("families", {row[0]: {"stemloop": row[3], "RNAfold": row[5]} for row in rows})


def evaluate_transfer() -> None:
    status, rows = run_experiment("transfer"), []
    for pair in zip(
        select_stages(status, "finetune", "trial-1"), select_stages(status, "finetune", "trial-2"), strict=True
    ):
        # Near-duplicates of the pre-training data leave the first trial's test records, so both are scored on those.
        family, labels = pair[0]["family"], load_test_records(pair[0])
        f1 = [
            score_predictor(f"transfer-{family}-{index}", labels, stage["model"])["f1"]
            for index, stage in enumerate(pair)
        ]
        rows.append([family, pair[0]["steps"], len(labels), *f1])
    print_table(["Family", "Steps", "Test", "Transfer", "From scratch"], append_mean(rows))


def evaluate_losses() -> None:
    status, rows = run_experiment("losses"), []
    for trial in sorted(status["trials"], key=lambda trial: str(trial["trial"])):
        loss = trial["settings"]["pretrain"]["loss"]
        for kind, phase in ("pretrain", "before"), ("finetune", "after"):
            [stage] = select_stages(status, kind, trial["trial"])
            scores = score_predictor(f"losses-{loss}-{phase}", load_test_records(stage), stage["model"])
            rows.append([f"`{loss}`", phase, format_interval(scores), scores["precision"], scores["recall"]])
    print_table(["Pre-training loss", "Constraint layer", "F1", "Precision", "Recall"], rows)
    probes = sorted((stage["pw"], stage["metrics"]["valid"]["f1"]) for stage in select_stages(status, "probe"))
    print_table(["`pw`", *(f"{pw:g}" for pw, _ in probes)], [["Validation F1", *(f1 for _, f1 in probes)]])
    plots.plot_pw_curve(probes)


def evaluate_pseudoknots() -> None:
    status, rows = run_experiment("pseudoknots"), []
    [before], [after] = select_stages(status, "pretrain"), select_stages(status, "finetune")
    labels = load_test_records(after)
    for name, item in (
        {"Fine-tuned": after["model"], "Pre-trained": before["model"], "ProbKnot": predict_probknot} | BASELINES
    ).items():
        scores = score_predictor(f"pseudoknots-{name}", labels, item)
        rows.append([name, format_interval(scores), format_interval(scores["pseudoknots"])])
    print_table([f"{len(labels)} records", "All pairs", "Crossing pairs"], rows)


def evaluate_benchmarks() -> None:
    kinds = {"families": "pretrain", "general": "pretrain", "tr0": "pretrain", "archiveii": "finetune"}
    runs = {name: run_experiment(name) for name in kinds}
    trained = {name: select_stages(runs[name], kind)[0] for name, kind in kinds.items()}
    rows = []
    for name, model in ("TS0", runs["tr0"]["model"]), ("ArchiveII", trained["archiveii"]["model"]):
        labels = load_test_set(name)
        scores = score_predictor(f"{name}-trained", labels, model)
        baselines = [score_predictor(f"{name}-{key}", labels, fold)["f1"] for key, fold in BASELINES.items()]
        rows.append([name, format_interval(scores), scores["precision"], scores["recall"], *baselines])
    print_table(["Test", "F1", "Precision", "Recall", *BASELINES], rows)
    plots.plot_learning_curves("learning", trained)


def evaluate_builtin() -> None:
    baselines = {"RNAfold": predict_rnafold, "Centroid": predict_centroid}
    rows = []
    for name in TEST_TABLES:
        labels = load_test_set(name)
        scores = score_predictor(f"{name}-builtin", labels, "builtin:general")
        tolerant_f1 = score_output(f"{name}-builtin", "--tolerance=1", "--canonical-only")["f1"]
        rows.append([name, len(labels), format_interval(scores), scores["precision"], scores["recall"], tolerant_f1])
        rows[-1] += [score_predictor(f"{name}-{key}", labels, fold)["f1"] for key, fold in baselines.items()]
    print_table(["Test", "Records", "F1", "Precision", "Recall", "Tolerant F1", *baselines], rows)


def evaluate_paper() -> None:
    [stage] = select_stages(run_experiment("paper", *PAPER), "pretrain")
    steps, scores = zip(*((item["step"], item["scores"]) for item in stage["validations"]), strict=True)
    print_table(
        ["Step", *map(str, steps)],
        [[f"Validation {key.replace('f1', 'F1')}", *(item[key] for item in scores)] for key in ("loss", "f1")],
    )
    plots.plot_learning_curves("paper", {"paper": stage})


PARTS = {
    part.__name__.removeprefix("evaluate_"): part
    for part in (
        evaluate_families,
        evaluate_transfer,
        evaluate_losses,
        evaluate_pseudoknots,
        evaluate_benchmarks,
        evaluate_builtin,
        evaluate_paper,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    OUTPUTS.mkdir(exist_ok=True)
    for part in parts:
        PARTS[part]()


if __name__ == "__main__":
    main()
