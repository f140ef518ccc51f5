"""Turning whatever a backend raises into an error that names it."""

from collections.abc import Iterator
from contextlib import contextmanager

from nnkit.errors import BackendError, Cancelled, InputError, NnkitError, NnkitWarning

# These are about the user's own request, and pass through as they are.
NOT_THE_BACKENDS = (Cancelled, InputError, NnkitWarning)


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, NnkitError) else f"{type(error).__name__}: {error}"


@contextmanager
def blaming(backend_id: str, task: str) -> Iterator[None]:
    try:
        yield
    except NOT_THE_BACKENDS:
        raise
    except (Exception, SystemExit) as error:
        raise BackendError(f"{backend_id} failed {task}: {describe(error)}") from error
