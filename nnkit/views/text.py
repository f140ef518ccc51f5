"""Names and quantities, made short enough to read."""

import math


def shorten(name: str, width: int = 32) -> str:
    """Keeps mostly the end, since converters' long names share their start."""
    name = "".join(character if character.isprintable() else " " for character in name)
    if len(name) <= width:
        return name
    if first := name.partition(";")[0].strip() if ";" in name else "":
        return f"{shorten(first, width - 1)}…"  # TFLite's converter appends the names of all that it fused or shared
    head = (width - 1) // 4 if width > 32 else 0
    return f"{name[:head]}…{name[head + 1 - width :]}"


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
