"""Reading what a runtime wrote to its capture file."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from nnkit.display import text
from nnkit.display.results import Result
from nnkit.display.story import Section, Story
from nnkit.errors import InputError
from nnkit.files import real_path
from nnkit.runtime.capture import HEADER, VERSION

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

EVENT_COLUMNS = ["kind", "model", "network", "seconds", "ms", "thread", "error"]
LONGEST_HEADER = 1024  # characters


@dataclass(frozen=True, eq=False, repr=False)
class Capture(Result):
    """A program's record, from `nk.read_capture`. `seconds` count from `started`, when its runtime was made.

    `events` has a row for each load, run and unload, and `counters` one for each period. `is_complete` is false if
    the runtime is still open, or its process was killed.
    """

    events: pd.DataFrame
    counters: pd.DataFrame
    started: pd.Timestamp
    is_complete: bool

    @property
    def runs(self) -> pd.DataFrame:
        """The events that are runs, and did not fail."""
        return self.events[(self.events.kind == "run") & (self.events.error == "")]

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Each model's latency over time, with the temperature or else the clock rate, if that changed."""
        from nnkit.profiling.plots import plot_latency

        return plot_latency(self, ax)

    def _story(self) -> Story:
        facts = []
        for (model, network), runs in self.runs.groupby(["model", "network"]):
            median, tail = (text.duration(ms / 1e3) for ms in runs.ms.quantile([0.5, 0.99]))
            facts.append(
                (f"{model}.", f"{network}: {text.count(len(runs), 'run')}, median {median}, 99% within {tail}")
            )
        ending = "" if self.is_complete else ", not closed"
        return Story(f"A capture from {self.started:%Y-%m-%d %H:%M:%S} UTC{ending}", [Section("", facts)])


def read_capture(path: str | os.PathLike[str]) -> Capture:
    """Reads the `capture_file` of a runtime, which may be open, closed or killed."""
    file = real_path(path)
    try:
        with file.open(encoding="utf-8-sig") as lines:
            started = _start_in(lines.readline(LONGEST_HEADER))
            return _capture_of(_events_in(lines), started)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror or error}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is not a capture that this nnkit can read: {error}") from None


def _start_in(line: str) -> pd.Timestamp:
    if HEADER not in line:
        raise ValueError("it does not start as a runtime's capture_file does")
    about = json.loads(line.removeprefix("["))["args"]
    if about["version"] != VERSION:
        raise ValueError(f"it has version {about['version']}, not {VERSION}")
    return pd.Timestamp(about["started"])


def _events_in(lines: Iterable[str]) -> Iterator[dict[str, Any] | None]:
    """None stands for the closing bracket."""
    numbered = enumerate(lines, 2)
    for number, line in numbered:
        try:
            yield None if line.strip() == "]" else json.loads(line.removeprefix(","))
        except json.JSONDecodeError:
            if any(rest.strip() for _, rest in numbered):  # a full disk or a loss of power can cut the last line
                raise ValueError(f"line {number} is damaged") from None


def _capture_of(events: Iterable[dict[str, Any] | None], started: pd.Timestamp) -> Capture:
    spans, is_complete = [], False
    counters: dict[float, dict[str, float]] = {}
    for event in events:
        if event is None:
            is_complete = True
        elif event["ph"] == "C":
            counters.setdefault(event["ts"], {"seconds": event["ts"] / 1e6})[event["name"]] = event["args"]["value"]
        else:
            about, when = event["args"], (event["ts"] / 1e6, event["dur"] / 1e3)
            spans.append((event["cat"], about["model"], about["network"], *when, event["tid"], about.get("error", "")))
    table = pd.DataFrame(spans, columns=EVENT_COLUMNS).sort_values("seconds", ignore_index=True)
    return Capture(table, pd.DataFrame(counters.values()), started, is_complete)
