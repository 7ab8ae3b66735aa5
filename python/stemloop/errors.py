"""The exceptions of this package."""

from stemloop.status import RunStatus


class StemloopError(Exception):
    """The base class of this package's exceptions."""


class InvalidInputError(StemloopError, ValueError):
    """An argument, an experiment or a data file is invalid. The message names the argument, key or line."""


class NotFoundError(InvalidInputError, LookupError):
    """A run, a model or a version does not exist."""


class ConflictError(StemloopError):
    """A concurrent change, such as another promotion of the alias, invalidated the request."""


class AccessDeniedError(StemloopError):
    """The token is missing or unknown, its role does not permit the request, or the store refused it."""


class UnavailableError(StemloopError):
    """The coordinator or the store is unreachable. A retry may succeed."""


class RunError(StemloopError):
    """A run ended without success. `status` is its final status."""

    def __init__(self, message: str, status: RunStatus) -> None:
        super().__init__(message, status)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])


class RunFailedError(RunError):
    """The run ended with an error, or the process that executed it stopped."""


class RunCancelledError(RunError):
    """A user cancelled the run."""


class GateFailedError(RunError):
    """Training completed, but a gate did not pass."""


class NotPromotedError(RunError):
    """The run passed its gates and was registered, but did not get the alias that it requested."""
