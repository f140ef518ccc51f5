"""What nnkit raises and warns."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# What Python and numpy raise at values that make no sense.
NONSENSE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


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


class Cancelled(NnkitError):
    """Long work was stopped through its `Progress`."""


class NnkitWarning(UserWarning):
    """The base of every warning that nnkit gives."""


_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def printable(text: str) -> str:
    """One line, with escapes for what could steer a terminal. For text from a model that is shown without quotes."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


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


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that helps with a misspelt name: the nearest one, or else the first few."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(str(name).casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    names = list(by_folded.values())
    if not names:
        return "There are none."
    return f"Choose from {printable(', '.join(names[:10]))}{', ...' if len(names) > 10 else '.'}"
