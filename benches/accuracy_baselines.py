"""The predictors that stemloop's models are compared with. Each turns a sequence into dot-bracket."""

import re
import string
from collections.abc import Callable, Iterable, Sequence

import pylinearfold
import RNA

BRACKETS = ["()", "[]", "{}", "<>", *(letter + letter.lower() for letter in string.ascii_uppercase)]


def predict_rnafold(sequence: str) -> str:
    return str(RNA.fold(sequence)[0])


def compute_ensemble(sequence: str) -> RNA.fold_compound:
    """Returns a `fold_compound` with its partition function."""
    compound = RNA.fold_compound(sequence)
    compound.exp_params_rescale(compound.mfe()[1])
    compound.pf()
    return compound


def predict_centroid(sequence: str) -> str:
    return str(compute_ensemble(sequence).centroid()[0])


def predict_linearfold(sequence: str) -> str:
    return str(pylinearfold.fold(re.sub("[^ACGU]", "N", sequence))["structure"])


def predict_probknot(sequence: str) -> str:
    """The rule of ProbKnot (Bellaousov and Mathews, 2010), on ViennaRNA's probabilities.

    Two bases pair if each is the other's likeliest partner. Helices of under three pairs, across bulges of one base,
    are dropped.
    """
    upper, bases = compute_ensemble(sequence).bpp(), range(len(sequence))
    best = [max(bases, key=lambda j: upper[min(i, j) + 1][max(i, j) + 1]) for i in bases]
    helices: list[list[tuple[int, int]]] = []
    for i, j in enumerate(best):
        if i < j and best[j] == i and upper[i + 1][j + 1] > 0:
            if not helices or (i - helices[-1][-1][0], helices[-1][-1][1] - j) not in [(1, 1), (1, 2), (2, 1)]:
                helices.append([])
            helices[-1].append((i, j))
    return format_dot_bracket(len(sequence), (pair for helix in helices if len(helix) >= 3 for pair in helix))


def format_dot_bracket(length: int, pairs: Iterable[Sequence[int]]) -> str:
    """`pairs` are sorted, and count from 0."""
    symbols, ends = ["."] * length, {kind: list[int]() for kind in BRACKETS}
    for i, j in pairs:
        kind = next(kind for kind in BRACKETS if not any(i < end < j for end in ends[kind]))
        ends[kind].append(j)
        symbols[i], symbols[j] = kind[0], kind[1]
    return "".join(symbols)


BASELINES: dict[str, Callable[[str], str]] = {"RNAfold": predict_rnafold, "LinearFold": predict_linearfold}
