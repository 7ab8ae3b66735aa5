"""Converts sequences and structures to the tensors that networks and losses read."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import torch
from torch import Tensor

BASES = "ACGU"
PADDING_TOKEN = 0
UNKNOWN_TOKEN = 5
TOKEN_COUNT = 6
"""The size of the vocabulary: padding, the four bases, and any other letter."""
MIN_PAIR_SPAN = 4
"""The minimum of `j - i` in a predicted pair."""
MISSING_VALUE_THRESHOLD = -500
"""A feature value below this is missing, as is the -999 of a SHAPE file."""

Energies = Literal["turner2004", "learned1"]
"""The values of `model.energies`."""


def encode_sequences(sequences: Sequence[str]) -> Tensor:
    """Returns int64 [B, L]: 1 to 4 for A, C, G and U or T in either case, 5 for other letters, and 0 for padding."""
    if isinstance(sequences, str):
        raise TypeError("`sequences` is a string, expected a list of strings")
    tokens = torch.full((len(sequences), max(map(len, sequences), default=0)), PADDING_TOKEN)
    for index, sequence in enumerate(sequences):
        if not (sequence.isascii() and sequence.isalpha()):
            raise ValueError(f"`sequences[{index}]` must consist of one or more letters, got {sequence[:80]!r}")
        bases = sequence.upper().replace("T", "U")
        tokens[index, : len(bases)] = torch.tensor([BASES.find(base) + 1 or UNKNOWN_TOKEN for base in bases])
    return tokens


def encode_structures(structures: Sequence[Iterable[Sequence[int]]], length: int) -> Tensor:
    """Returns symmetric float32 [B, length, length], with 1 at each zero-based pair `(i, j)` of each structure."""
    targets = torch.zeros(len(structures), length, length)
    for matrix, pairs in zip(targets, structures, strict=True):
        rows, columns = torch.tensor(list(pairs), dtype=torch.long).reshape(-1, 2).T
        matrix[rows, columns] = 1
        matrix[columns, rows] = 1
    return targets


def encode_features(tokens: Tensor, *features: Sequence[Iterable[float | None] | None]) -> Tensor:
    """Returns the input `features` for `tokens`: float32 [B, L, F], with NaN for a missing value and 0 in the padding.

    Args:
        tokens: The result of `encode_sequences`.
        features: One argument per feature, in the model's order. It has, for each sequence, one value per base or
            `None`. A missing value is `None`, NaN or -999.
    """
    encoded = build_missing_features(tokens, len(features))
    lengths = (tokens != PADDING_TOKEN).sum(1).tolist()
    for column, profiles in enumerate(features):
        if len(profiles) != len(lengths):
            raise ValueError(f"feature {column} has {len(profiles)} lists of values for {len(lengths)} sequences")
        for index, (profile, length) in enumerate(zip(profiles, lengths, strict=True)):
            if profile is None:
                continue
            values = [math.nan if value is None else float(value) for value in profile]
            if len(values) != length:
                raise ValueError(f"feature {column} has {len(values)} values for the {length} bases of row {index}")
            encoded[index, :length, column] = torch.tensor(values)
    return encoded.masked_fill(encoded < MISSING_VALUE_THRESHOLD, math.nan)


def build_missing_features(tokens: Tensor, feature_count: int) -> Tensor:
    """Returns the input `features` in which every value is missing."""
    return torch.where(tokens == PADDING_TOKEN, 0.0, math.nan).unsqueeze(2).repeat(1, 1, feature_count)


def compute_pair_probabilities(tokens: Tensor, energies: Energies) -> Tensor:
    """Returns the input `pair_probabilities` for `tokens`, as a worker computes it in training.

    The result is symmetric float32 [B, L, L]: McCaskill base-pair probabilities, with each base's probability of being
    unpaired on the diagonal, and zero in the padding. `energies` must be those that the network was trained with,
    which `get_energies` returns.
    """
    # Imported here, so that the presets work in an environment that has only torch.
    from stemloop import _native

    probabilities = torch.zeros(*tokens.shape, tokens.size(1))
    for matrix, row in zip(probabilities, tokens.tolist(), strict=True):
        sequence = "".join(f"{BASES}N"[token - 1] for token in row if token != PADDING_TOKEN)
        values = bytearray(_native.compute_pair_probabilities(sequence, energies))
        length = len(sequence)
        matrix[:length, :length] = torch.frombuffer(values, dtype=torch.float32).view(length, length)
    return probabilities.to(tokens.device)


def build_strength_table() -> Tensor:
    """Returns float32 [TOKEN_COUNT, TOKEN_COUNT]: 1 for GU, 2 for AU, 3 for GC, and 0 for bases that cannot pair."""
    table = torch.zeros(TOKEN_COUNT, TOKEN_COUNT)
    for strength, (first, second) in enumerate([("G", "U"), ("A", "U"), ("G", "C")], 1):
        table[1 + BASES.index(first), 1 + BASES.index(second)] = strength
    return table + table.T


def compute_spans(tokens: Tensor) -> Tensor:
    """Returns int64 [L, L] with `|i - j|`."""
    positions = torch.arange(tokens.size(1), device=tokens.device)
    return (positions.unsqueeze(1) - positions).abs()


def compute_pair_strengths(tokens: Tensor, strength_table: Tensor) -> Tensor:
    """Returns [B, L, L]: each allowed pair's entry of `strength_table`, and 0 elsewhere."""
    return strength_table[tokens.unsqueeze(2), tokens.unsqueeze(1)] * (compute_spans(tokens) >= MIN_PAIR_SPAN)


def compute_allowed_pairs(tokens: Tensor) -> Tensor:
    """Returns bool [B, L, L]: whether a pair is AU, GC or GU, with `|i - j| >= 4`."""
    return compute_pair_strengths(tokens, build_strength_table().to(tokens.device)) > 0
