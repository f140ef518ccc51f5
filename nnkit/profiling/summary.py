"""A profile in words."""

import pandas as pd

from nnkit.display import html, text
from nnkit.display.story import Section, Story, Table
from nnkit.profiling.recording import METHODS
from nnkit.profiling.result import Profile

SLOWEST = 10
PARTS_OF_A_RUN = ("layers", "transfers", "overhead")


def profile_story(profile: Profile, layers: int = SLOWEST) -> Story:
    backends = [(name, f"{share}. {profile.devices[name]}") for name, share in _backend_shares(profile).items()]
    numbers = html.positions(profile.layers.layer)
    slowest, unit = _slowest(profile.layers)
    slowest = slowest.assign(share=slowest.share.map("{:.0%}".format))[
        ["layer", unit, "share", "spread", "backend", "op"]
    ]
    sections: list[Section | Table] = [
        Section("", [*_phase_times(profile).items(), *backends]),
        Table("Slowest layers", slowest, layers, numbers=numbers, bar=unit),
        Table("The slowest kernels", _kernels(profile, numbers), SLOWEST, is_folded=True),
    ]
    return Story(f"{text.shorten(profile.network.name, 60)}: {_headline(profile)}.", sections, _notes(profile))


def _slowest(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """First, with their times in the unit that reads best."""
    unit, scale = text.time_unit(max(rows.ms, default=1))
    return rows.assign(**{unit: rows.ms * scale}, spread=rows.spread_ms * scale).sort_values(
        "ms", ascending=False
    ), unit


def _kernels(profile: Profile, numbers: dict[str, int]) -> pd.DataFrame:
    rows, unit = _slowest(profile.kernels)
    sizes = {
        size: [text.dimensions(one) if one else "" for one in rows[size]] for size in ("global_size", "local_size")
    }
    layers = [", ".join(str(numbers.get(layer, "?")) for layer in names) for names in rows.layers]
    return rows.assign(layers=layers, **sizes)[["layers", "kernel", unit, "spread", *sizes]]


def _headline(profile: Profile) -> str:
    source = ", on seeded random input" if profile.random_input else ""
    return f"{text.duration(profile.ms / 1e3)} a run, the median of {len(profile.run_ms)}{source}"


def _phase_times(profile: Profile) -> dict[str, str]:
    times = {}
    for phase, row in profile.phases.iterrows():
        median, spread, low, high = (text.duration(ms / 1e3) for ms in (row.ms, row.spread_ms, row.min_ms, row.max_ms))
        times[str(phase)] = f"{median} (spread {spread}, from {low} to {high})" if row.runs > 1 else median
    if not profile.phases.max_ms["transfers"]:
        times["transfers"] = "none that a backend reports"
    return {f"- {phase}" if phase in PARTS_OF_A_RUN else phase: time for phase, time in times.items()}


def _backend_shares(profile: Profile) -> dict[str, str]:
    return {
        str(backend): f"{text.count(len(rows), 'layer')}, {rows.share.sum():.0%} of the layers' time"
        for backend, rows in profile.layers.groupby("backend", sort=False)
    }


def _notes(profile: Profile) -> list[str]:
    """Says which times are shares of a measurement, and not measurements themselves."""
    shared = profile.layers.method[profile.layers.method.str.startswith("share")].value_counts()
    notes = [f"Estimated for {text.count(count, 'layer')}: {METHODS[str(method)]}." for method, count in shared.items()]
    if profile.kernels.empty and any("kernel" in method for method in profile.layers.method):
        notes.append("Set KernelProfilingEnabled to list the kernels.")
    return notes
