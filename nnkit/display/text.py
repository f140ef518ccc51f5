"""Names and quantities, made short enough to read."""

import math
import re
from collections.abc import Iterable

import numpy as np

from nnkit.errors import printable

NAME_WIDTH = 48  # in a sentence


def excerpt(message: str, width: int = 400) -> str:
    """A long message without its middle: it starts with what failed, and ends with why."""
    return message if len(message) <= width else f"{message[: width // 2]} … {message[-(width // 2) :]}"


def shorten(name: str, width: int = 32) -> str:
    """Keeps what tells a converter's long names apart: the part from the last numbered scope on, or else the end."""
    name = printable(name)
    if len(name) <= width:
        return name
    # TFLite's converter appends the names of all that it fused or shared.
    name = name.partition(";")[0] or name
    scopes = name.split("/")
    numbered = [index for index, scope in enumerate(scopes[:-1]) if re.search(r"[_.]\d", scope)]
    if numbered and len(rest := "/".join(scopes[numbered[-1] :])) >= width:
        return f"{rest[: width - 1]}…"
    return name if len(name) <= width else f"…{name[1 - width :]}"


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
    digits = 3 if share >= 0.1 else 2
    return f"{np.format_float_positional(100 * share, digits, fractional=False, trim='-')}%"


def listed(items: Iterable[str], most: int = 4) -> str:
    names = list(items)
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)
