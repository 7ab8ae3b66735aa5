"""Distributed, bit-reproducible training of RNA secondary-structure models.

`load_model` predicts structures, `read_records` reads data files, and `Client` runs experiments on a cluster.
`stemloop.torch` exports and loads PyTorch modules.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from stemloop.errors import (
    AccessDeniedError,
    ConflictError,
    GateFailedError,
    InvalidInputError,
    NotFoundError,
    NotPromotedError,
    RunCancelledError,
    RunError,
    RunFailedError,
    StemloopError,
    UnavailableError,
)
from stemloop.status import LogEntry, Registration, RunStatus, RunSummary

# The gRPC stubs that protoc generates from proto/ are in a package of the same name, in another directory.
__path__ = pkgutil.extend_path(__path__, __name__)

if TYPE_CHECKING:
    from stemloop._client import Client, Run
    from stemloop._dataframes import read_dataframe, to_dataframe
    from stemloop._model import Model, load_model
    from stemloop._records import Prediction, Record, read_records
else:
    # These are imported on first use, so that `stemloop.torch.presets` works from source, without the extension module.
    _MODULE_NAMES = {
        "Client": "_client",
        "Run": "_client",
        "read_dataframe": "_dataframes",
        "to_dataframe": "_dataframes",
        "Model": "_model",
        "load_model": "_model",
        "Prediction": "_records",
        "Record": "_records",
        "read_records": "_records",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULE_NAMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_NAMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULE_NAMES]


__all__ = [
    "AccessDeniedError",
    "Client",
    "ConflictError",
    "GateFailedError",
    "InvalidInputError",
    "LogEntry",
    "Model",
    "NotFoundError",
    "NotPromotedError",
    "Prediction",
    "Record",
    "Registration",
    "Run",
    "RunCancelledError",
    "RunError",
    "RunFailedError",
    "RunStatus",
    "RunSummary",
    "StemloopError",
    "UnavailableError",
    "load_model",
    "read_dataframe",
    "read_records",
    "to_dataframe",
]
