"""Loads a trained model, and predicts structures."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from stemloop import _native
from stemloop._command import find_binary
from stemloop._dataframes import convert_dataframe, is_dataframe
from stemloop._records import SCORE_DTYPE, Location, Prediction, Record
from stemloop.errors import InvalidInputError

if TYPE_CHECKING:
    import pandas


def load_model(
    reference: Location = "builtin:general",
    *,
    store: Location | None = None,
    coordinator: str | None = None,
    token: str | None = None,
    token_file: Location | None = None,
    ca: Location | None = None,
    pretrained: bool = False,
    device: str = "cpu",
    threads: int | None = None,
) -> "Model":
    """Loads a model set with all its weights, so that predictions do not access the store.

    Args:
        reference: Any value of `stemloop predict --model`, such as `rna@production`, a run or an exported file.
        store: A directory or `s3://` URL. Without `store` and `coordinator`, the default is that of the command.
        coordinator: `HOST:PORT` or `https://HOST:PORT`. `token`, `token_file` and `ca` are those of `Client`.
        pretrained: Loads only the pre-trained models, and uses them whatever the family of an input.
        device: A value of `--device`, such as `cuda`.
        threads: The number of compute threads. The default is the number of cores. No result depends on it.

    Raises:
        NotFoundError: `reference` does not resolve.
        UnavailableError: The coordinator or the store is unreachable.
    """
    if threads is not None and threads < 1:
        raise InvalidInputError(f"`threads` must be at least 1, got {threads}")
    reference = os.fspath(reference)
    source = _native.Source(None if store is None else os.fspath(store), coordinator, token, token_file, ca)
    return Model(reference, _native.Model(reference, source, pretrained, device, threads, find_binary), pretrained)


class Model:
    """A model set from `load_model`. Several threads, and forked processes, can use it concurrently.

    Attributes:
        reference: The reference that it was loaded from.
        families: The families that have a fine-tuned model, sorted.
        features: The names of the per-base features that it reads.
    """

    def __init__(self, reference: str, handle: _native.Model, is_pretrained_only: bool) -> None:
        self.reference = reference
        self.families = () if is_pretrained_only else tuple(handle.list_families())
        self.features = tuple(handle.list_features())
        self._handle = handle
        self._is_pretrained_only = is_pretrained_only

    def __repr__(self) -> str:
        return f"Model({self.reference!r}, families={self.families}, features={self.features})"

    def predict(
        self,
        sequences: "Iterable[str | Record] | Mapping[str, str] | pandas.DataFrame",
        family: str | None = None,
        *,
        features: Mapping[str, Iterable[ArrayLike | None]] | None = None,
        constraints: Iterable[str | None] | None = None,
        threshold: float | None = None,
    ) -> list[Prediction]:
        """Returns one prediction per sequence, in order, equal to that of `stemloop predict`. It releases the GIL.

        Args:
            sequences: Strings; records; a mapping from IDs to strings; or a DataFrame with the column `sequence`, and
                optionally `id`, `family` and the model's features. Structures are not read.
            family: Uses this family's fine-tuned model for every sequence. By default the model is selected for each
                sequence, as the command does.
            features: For a feature's name, one element per sequence: an array with a value per base, or `None`. NaN and
                -999 are missing values. It replaces that feature of the records.
            constraints: One hard constraint per sequence, in the notation of `stemloop predict -C`, or `None`.
            threshold: The lowest probability of a predicted pair. The default is the one selected on validation.

        Raises:
            InvalidInputError: A sequence, a feature, a constraint, `family` or `threshold` is invalid.
        """
        if family is not None and self._is_pretrained_only:
            raise InvalidInputError(f"`family` is {family!r}, but the model was loaded with `pretrained=True`")
        records = self._convert_sequences(sequences)
        columns = {name: list(column) for name, column in (features or {}).items()}
        for name, column in columns.items():
            if name not in self.features:
                raise InvalidInputError(f"`features` has {name!r}, and the model reads {list(self.features)}")
            if len(column) != len(records):
                raise InvalidInputError(f"`features[{name!r}]` has {len(column)} elements for {len(records)} sequences")
        notations = [None] * len(records) if constraints is None else list(constraints)
        if len(notations) != len(records):
            raise InvalidInputError(f"`constraints` has {len(notations)} elements for {len(records)} sequences")
        inputs = []
        for index, record in enumerate(records):
            if not isinstance(record.sequence, str):
                raise TypeError(f"`sequences[{index}]` must be a string or a `Record`, got {record.sequence!r:.80}")
            encoded_features = {}
            for name in self.features:
                values = columns[name][index] if name in columns else record.features.get(name)
                if values is not None:
                    encoded_features[name] = encode_feature(values, name, index)
            inputs.append((record.id, record.sequence, record.family, encoded_features))
        rows = self._handle.predict(inputs, notations, family, threshold)
        return [Prediction(*row[:-1], sparse_probabilities=np.frombuffer(row[-1], SCORE_DTYPE)) for row in rows]

    def _convert_sequences(
        self, sequences: "Iterable[str | Record] | Mapping[str, str] | pandas.DataFrame"
    ) -> list[Record]:
        if isinstance(sequences, str | bytes):
            raise TypeError("`sequences` is a string, expected a list of strings")
        if is_dataframe(sequences):
            return convert_dataframe(sequences, self.features)
        if isinstance(sequences, Mapping):
            return [Record(str(record_id), sequence) for record_id, sequence in sequences.items()]
        items = enumerate(cast(Iterable[str | Record], sequences))
        return [item if isinstance(item, Record) else Record(str(index), item) for index, item in items]


def encode_feature(values: ArrayLike, name: str, index: int) -> bytes:
    message = f"`sequences[{index}]`: the feature `{name}` must be an array with one number per base"
    try:
        array = np.ma.asarray(values, np.float32).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"{message}: {error}") from error
    if array.ndim != 1:
        raise InvalidInputError(f"{message}, got the shape {array.shape}")
    return bytes(array.tobytes())
