"""Records and predictions, and the reader of data files."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from stemloop import _native

Location = str | os.PathLike[str]
SCORE_DTYPE = np.dtype([("i", np.uint32), ("j", np.uint32), ("probability", np.float32)])


@dataclass(frozen=True, eq=False)
class Record:
    """A sequence from a data file.

    Attributes:
        id: The identifier from the file, or a generated one.
        sequence: Uppercase, with T converted to U.
        structure: Dot-bracket notation. It is `None` without a label, or if the pairs need more than 30 bracket types.
        pairs: Zero-based `(i, j)` with `i < j`, sorted. It is `None` without a label.
        family: The family that the file or its path states.
        split: The split that the file or its path states.
        features: For each name, one float32 per base, with NaN for a missing value.
    """

    id: str
    sequence: str
    structure: str | None = None
    pairs: list[tuple[int, int]] | None = field(default=None, repr=False)
    family: str | None = None
    split: Literal["train", "valid", "test"] | None = None
    features: Mapping[str, NDArray[np.float32]] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, eq=False)
class Prediction:
    """A predicted structure.

    Attributes:
        id: The input's identifier, or else its index.
        sequence: The input, in uppercase and with T converted to U.
        structure: Dot-bracket notation, with further bracket types for pseudoknots.
        pairs: Zero-based `(i, j)` with `i < j`, sorted.
        family: The family of the fine-tuned model that made the prediction, or `None` for the pre-trained model.
        sparse_probabilities: A read-only structured array with the fields `i`, `j` and `probability`. It has each
            pair with `i < j` whose probability is at least 0.01.
    """

    id: str
    sequence: str
    structure: str
    pairs: list[tuple[int, int]] = field(repr=False)
    family: str | None
    sparse_probabilities: NDArray[np.void] = field(repr=False)

    @functools.cached_property
    def probabilities(self) -> NDArray[np.float32]:
        """The symmetric [L, L] matrix of `sparse_probabilities`. It is built on first use, and takes 4 L² bytes."""
        entries = self.sparse_probabilities
        matrix = np.zeros((len(self.sequence), len(self.sequence)), np.float32)
        matrix[entries["i"], entries["j"]] = entries["probability"]
        matrix[entries["j"], entries["i"]] = entries["probability"]
        return matrix


def read_records(
    locations: Location | Iterable[Location],
    *,
    family: str | None = None,
    features: Sequence[str] | None = None,
    skip_invalid: bool = False,
    unique_ids: bool = False,
    max_unpacked_mib: int | None = None,
) -> list[Record]:
    """Reads the records of any input that the `stemloop` command accepts. It detects the format.

    Args:
        locations: One or more files, directories, archives, or `s3://` or `https://` URLs.
        family: Replaces the family of every record.
        features: The names of the per-base features to read. By default, all that are detected.
        skip_invalid: Skips and logs each invalid record, instead of raising an exception.
        unique_ids: Treats a record as invalid if an earlier one in the same input has its ID.
        max_unpacked_mib: Rejects an input whose decompressed size is larger. The default is 2048.

    Raises:
        InvalidInputError: An input is missing or invalid. The message names the file and the line.
    """
    if isinstance(locations, str | os.PathLike):
        locations = [locations]
    paths = [os.fspath(location) for location in locations]
    rows = _native.read_records(paths, family, features, skip_invalid, unique_ids, max_unpacked_mib)
    return [Record(*row[:-1], features=decode_features(row[-1])) for row in rows]


def decode_features(features: Mapping[str, bytes]) -> dict[str, NDArray[np.float32]]:
    return {name: np.frombuffer(values, np.float32).copy() for name, values in features.items()}
