"""Names and quantities, made short enough to read."""

import math
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from nnkit.errors import printable

NAME_WIDTH = 48  # in a sentence
COMMON = 0.75  # of the names. A converter adds a few layers outside the model's own scope.


def excerpt(message: str, width: int = 400) -> str:
    """A long message without its middle: it starts with what failed, and ends with why."""
    return message if len(message) <= width else f"{message[: width // 2]} … {message[-(width // 2) :]}"


def shorten(name: str, width: int = 32) -> str:
    """Keeps what tells a converter's long names apart: the part from the last numbered scope on, or else the end.

    It cuts between words, unless one is itself too long.
    """
    name = printable(name)
    if len(name) <= width:
        return name
    # TFLite's converter appends the names of all that it fused or shared.
    if len(name := name.partition(";")[0] or name) <= width:
        return name
    scopes = name.split("/")
    numbered = [index for index, scope in enumerate(scopes[:-1]) if re.search(r"[_.]\d", scope)]
    if numbered and len(rest := "/".join(scopes[numbered[-1] :])) >= width:
        return f"{rest[: max((at for at in _joints(rest) if width // 2 < at < width), default=width - 1)]}…"
    start = len(name) - width + 1
    if numbered and (whole := len(name) - len(rest)) >= start:
        start = min(at + 1 for at in range(start - 1, whole) if name[at] == "/")
    else:
        start = min((at + 1 for at in _joints(name) if start <= at + 1 < start + width // 2), default=start)
    return f"…{name[start:]}"


def _joints(name: str) -> list[int]:
    return [found.start() for found in re.finditer(r"[\W_]", name)]


def brief_names(names: Iterable[str], width: int = NAME_WIDTH) -> dict[str, str]:
    """Each of a network's names, short, and without the scopes that most start with, or what a converter appended."""
    brief = {name: name for name in names}
    while len(brief) > 1:
        scopes = Counter(found[0] for name in brief.values() if (found := re.match(r"/?[^/;]+/(?=.)", name)))
        scope, number = scopes.most_common(1)[0] if scopes else ("", 0)
        shorter = {name: rest.removeprefix(scope) or rest for name, rest in brief.items()}
        if number < max(COMMON * len(brief), 2) or len(set(shorter.values())) < len(brief):
            break
        brief = shorter
    return {name: shorten(rest.partition(";")[0] or rest, width) for name, rest in brief.items()}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def figure(value: float) -> str:
    """Three significant digits, with no exponent for large values."""
    return f"{value:,.0f}" if math.isfinite(value) and abs(value) >= 999.5 else f"{value:.3g}"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{figure(seconds * scale)} {unit}"


def size(size_in_bytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size_in_bytes >= scale:
            return f"{figure(size_in_bytes / scale)} {unit}"
    return f"{size_in_bytes:.0f} B"


def dimensions(shape: tuple[int, ...]) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, shape)) or "scalar"


def time_unit(longest_ms: float) -> tuple[str, float]:
    """The unit in which times up to this one read best, and how many of it make a millisecond."""
    return ("µs", 1e3) if longest_ms < 1 else ("ms", 1)


def short(name: str) -> str:
    return shorten(name, NAME_WIDTH)


def percent(share: float) -> str:
    """Only all is 100%."""
    if 0 < abs(share) < 1e-6:
        return f"{100 * share:.2g}%"
    digits = 3 if abs(share) >= 0.1 else 2
    if 0.9995 <= share < 1:
        digits = 2 - math.floor(math.log10(100 * (1 - share)))
    return f"{np.format_float_positional(100 * share, digits, fractional=False, trim='-')}%"


def listed(items: Iterable[str], most: int = 4) -> str:
    names = list(items)
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)
