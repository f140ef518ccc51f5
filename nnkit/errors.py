"""What nnkit raises and warns."""

from __future__ import annotations

import difflib
import errno
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# What Python and numpy raise at values that make no sense.
NONSENSE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


_EXHAUSTED = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
# Native libraries pass these on as text.
_EXHAUSTED_TEXT = re.compile(
    "bad_alloc|Cannot allocate memory|Failed to allocate memory|OUT_OF_HOST_MEMORY|No space left on device"
    "|File too large|Too many open files|can't start new thread|MemoryError|failed to map segment"
    "|The machine is nearly out of"
)


class NnkitError(Exception):
    """The base of every error that nnkit raises on purpose."""

    def __str__(self) -> str:
        return _printable_lines(super().__str__())


class ModelError(NnkitError):
    """A model file or a graph is invalid."""


class UnsupportedError(NnkitError):
    """A valid model needs something that nnkit, or the chosen backends, cannot do."""


class InputError(NnkitError):
    """An array, a name or an option is not what was expected."""


class BackendError(NnkitError):
    """A backend is unavailable, failed, or broke its contract."""


class LinkLost(NnkitError):
    """Another machine cannot be reached, or cannot understand a request."""


class ResourceError(NnkitError):
    """The machine ran out of memory, disk space or file handles. That says nothing of a model or a backend."""


class Cancelled(NnkitError):
    """Long work was stopped through its `Progress`."""


class NnkitWarning(UserWarning):
    """The base of every warning that nnkit gives."""


_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def printable(text: str) -> str:
    """One line, with escapes for what could steer a terminal. For text from a model that is shown without quotes."""
    return "".join(
        character if character.isprintable() or _is_space(character) else repr(character)[1:-1] for character in text
    )


def _is_space(character: str) -> bool:
    return unicodedata.category(character) == "Zs"


def _printable_lines(message: str) -> str:
    return "\n".join(map(printable, message.expandtabs().split("\n")))


def warn(message: str) -> None:
    message = _printable_lines(message)
    if (messages := _collected.get()) is None:
        warnings.warn(message, NnkitWarning, stacklevel=3)
    else:
        messages.append(message)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Gathers this thread's warnings in a list instead of giving them. `catch_warnings` would take every thread's."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and then each that led to it. Such a chain can be a circle."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def exhaustion_in(error: BaseException) -> str:
    """What ran out, if that is what led to this error."""
    for cause in causes_of(error):
        if isinstance(cause, MemoryError):
            return f"MemoryError: there is not enough memory. {cause}".strip()
        is_told = isinstance(cause, ResourceError) or (isinstance(cause, OSError) and cause.errno in _EXHAUSTED)
        if is_told or _EXHAUSTED_TEXT.search(str(cause)):
            return getattr(cause, "strerror", None) or str(cause)
    return ""


def raise_if_exhausted(error: BaseException, what: str) -> None:
    if isinstance(error, ResourceError):
        raise error
    if why := exhaustion_in(error):
        raise ResourceError(f"{what}: {why}") from error


@contextmanager
def minding_resources() -> Iterator[None]:
    try:
        yield
    except (MemoryError, OSError) as error:
        raise_if_exhausted(error, "nnkit cannot go on")
        raise


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that helps with a misspelt name: the nearest one, or else the first few."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(str(name).casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    names = list(by_folded.values())
    if not names:
        return "There are none."
    return f"Choose from {printable(', '.join(names[:10]))}{', ...' if len(names) > 10 else '.'}"
