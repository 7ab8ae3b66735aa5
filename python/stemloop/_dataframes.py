"""Converts records and predictions from and to DataFrames. pandas is optional, and is imported on first use."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

from stemloop._records import Location, Prediction, Record, read_records
from stemloop.errors import InvalidInputError

if TYPE_CHECKING:
    import pandas

PREDICTION_COLUMNS = ["id", "family", "sequence", "structure", "pairs"]
RECORD_COLUMNS = ["id", "family", "split", "sequence", "structure", "pairs"]


def to_dataframe(items: Iterable[Record] | Iterable[Prediction]) -> "pandas.DataFrame":
    """Returns one row per record or prediction, in order. It requires pandas.

    The columns are `id`, `family`, `sequence`, `structure` and `pairs`. Records also have `split`, and one column of
    arrays per feature, with `None` where a record lacks it.
    """
    try:
        import pandas
    except ImportError as error:
        raise ImportError("DataFrames require pandas; run `pip install pandas`", name="pandas") from error

    rows: list[Record | Prediction] = list(items)
    records = [row for row in rows if isinstance(row, Record)]
    if records and len(records) < len(rows):
        raise TypeError("`items` must be only records or only predictions")
    names = RECORD_COLUMNS if records else PREDICTION_COLUMNS
    columns: dict[str, Any] = {name: [getattr(row, name) for row in rows] for name in names}
    for name in sorted({name for record in records for name in record.features}):
        columns[name] = pandas.Series([record.features.get(name) for record in records], dtype=object)
    return pandas.DataFrame(columns)


def read_dataframe(
    locations: Location | Iterable[Location],
    *,
    family: str | None = None,
    features: Sequence[str] | None = None,
    skip_invalid: bool = False,
    unique_ids: bool = False,
    max_unpacked_mib: int | None = None,
) -> "pandas.DataFrame":
    """Returns `to_dataframe` of `read_records`, whose arguments it takes."""
    return to_dataframe(
        read_records(
            locations,
            family=family,
            features=features,
            skip_invalid=skip_invalid,
            unique_ids=unique_ids,
            max_unpacked_mib=max_unpacked_mib,
        )
    )


def is_dataframe(value: object) -> "TypeGuard[pandas.DataFrame]":
    """Returns whether `value` is a DataFrame, without importing pandas."""
    module = sys.modules.get("pandas")
    return module is not None and isinstance(value, module.DataFrame)


def convert_dataframe(frame: "pandas.DataFrame", feature_names: Sequence[str]) -> list[Record]:
    """Returns the columns `sequence`, `id`, `family` and `feature_names` as records. `id` defaults to the index."""
    if "sequence" not in frame.columns:
        raise InvalidInputError(f"the DataFrame needs a column `sequence`, and has {list(frame.columns)}")

    def get_column(name: str) -> list[Any]:
        if name not in frame.columns:
            return [None] * len(frame)
        return [
            None if is_missing else value for value, is_missing in zip(frame[name], frame[name].isna(), strict=True)
        ]

    ids = frame["id"] if "id" in frame.columns else frame.index
    feature_columns = {name: get_column(name) for name in feature_names}
    return [
        Record(
            str(record_id),
            sequence,
            family=None if family is None else str(family),
            features={name: column[index] for name, column in feature_columns.items() if column[index] is not None},
        )
        for index, (record_id, sequence, family) in enumerate(
            zip(ids, get_column("sequence"), get_column("family"), strict=True)
        )
    ]
