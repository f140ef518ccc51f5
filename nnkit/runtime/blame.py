"""Turning whatever a backend raises into an error that names it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from nnkit.errors import (
    BackendError,
    Cancelled,
    InputError,
    LinkLost,
    NnkitError,
    NnkitWarning,
    ResourceError,
    raise_if_exhausted,
)


class InputOverwritten(BackendError):
    """Native code ignores that an array is read-only."""

    def __init__(self, name: str) -> None:
        super().__init__(f"writes into its input {name!r}, which other layers may still need")


# These are about the user's own request, network or machine, and pass through as they are.
NOT_THE_BACKENDS = (Cancelled, InputError, LinkLost, ResourceError, NnkitWarning, KeyboardInterrupt)


def describe(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it called sys.exit({'' if error.code is None else repr(error.code)}), which raises SystemExit"
    return str(error) if isinstance(error, NnkitError) else f"{type(error).__name__}: {error}"


def blame(error: BaseException, backend_id: str, task: str) -> NoReturn:
    if isinstance(error, (*NOT_THE_BACKENDS, InputOverwritten)):
        raise error
    raise_if_exhausted(error, f"{backend_id} failed {task}")
    raise BackendError(f"{backend_id} failed {task}: {describe(error)}") from error


@contextmanager
def blaming(backend_id: str, task: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        blame(error, backend_id, task)
