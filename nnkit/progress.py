"""How long work says where it is, and how it is stopped."""

import html
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import accumulate
from typing import Any, TypeVar

from nnkit.errors import Cancelled, InputError, minding_resources

Item = TypeVar("Item")


QUIET_SECONDS = 2  # work that ends sooner shows no bar
SECONDS_BETWEEN_UPDATES = 0.2


class Progress:
    """Hears `(stage, done, total)` from long work; a total of 0 is unknown.

    `cancel()`, from any thread, stops the work at its next report.
    """

    def __init__(self, on_report: Callable[[str, int, int], None] | None = None) -> None:
        self._on_report = on_report
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        """Makes the next report raise `Cancelled`."""
        self._cancelled.set()

    @property
    def _is_cancelled(self) -> bool:
        return self._cancelled.is_set()

    def report(self, stage: str, done: int, total: int) -> None:
        """Long work calls this as it goes."""
        if self._on_report:
            self._on_report(stage, done, total)
        if self._is_cancelled:
            raise Cancelled(f"Cancelled at: {stage}, {done} of {total}")

    def track(self, stage: str, items: Collection[Item]) -> Iterator[Item]:
        """Yields the items, and reports around each."""
        for done, item in enumerate(items):
            self.report(stage, done, len(items))
            yield item
        self.report(stage, len(items), len(items))


def overall(progress: Progress, stages: Sequence[tuple[str, float]]) -> Progress:
    """Turns the reports of these stages, each with its share of the work, into one count to 100 that never goes back.

    A stage may be left out, and one that is not listed adds nothing.
    """
    ends = list(accumulate(100 * share / sum(share for _, share in stages) for _, share in stages))
    at, reached, last = -1, 0.0, ("", 0)

    def report(stage: str, done: int, total: int) -> None:
        nonlocal at, reached, last
        ahead = [place for place, (name, _) in enumerate(stages) if place > at and name == stage]
        if ahead and (stage != last[0] or done < last[1]):
            at = ahead[0]
        if at >= 0 and stages[at][0] == stage:
            start, last = ends[at - 1] if at else 0, (stage, done)
            reached = max(reached, start + (ends[at] - start) * (done / total if total else 0))
        progress.report(stage, round(reached), 100)

    return Progress(report)


def counted_by(progress: Progress, main_stage: str, expected: int) -> Progress:
    """One count for the whole work, which is that of its main stage. The others show by their names alone."""
    count = 0, expected

    def report(stage: str, done: int, total: int) -> None:
        nonlocal count
        count = (done, total) if stage == main_stage else count
        progress.report(stage, *count)

    return Progress(report)


_current: ContextVar[Progress | None] = ContextVar("progress", default=None)


def check_cancelled() -> None:
    """For a wait deep inside long work, which has nothing to report."""
    if (progress := _current.get()) and progress._is_cancelled:
        raise Cancelled("Cancelled while waiting for another process")


@contextmanager
def reporting(progress: Progress | None) -> Iterator[Progress]:
    """The caller's progress object or, without one, a bar that shows while long work lasts."""
    if progress is not None and not isinstance(progress, Progress):
        raise InputError(f"progress must be an nk.Progress or None, but is {progress!r}")
    bar, outer = _NotebookBar() if _is_in_notebook() else _TerminalBar(), _current.get()
    _current.set(progress or outer)
    try:
        with minding_resources():
            yield progress or Progress(bar.show)
    finally:
        _current.set(outer)
        bar.close()


def _is_in_notebook() -> bool:
    """One that someone sits at. nbval and nbconvert take no input, and there a bar would be an output by chance."""
    kernel = getattr(sys.modules["IPython"].get_ipython(), "kernel", None) if "IPython" in sys.modules else None
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))


class _NotebookBar:
    """Plain HTML that is emptied at the end. A widget would leave a dead reference in the saved notebook."""

    def __init__(self) -> None:
        self._due = time.monotonic() + QUIET_SECONDS
        self._output: Any = None
        self._since = 0.0, 0, 0  # when the present count was first shown, and how it stood

    def show(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() < self._due:
            return
        from IPython.display import display

        self._due = time.monotonic() + SECONDS_BETWEEN_UPDATES
        words = f"{stage}: {done:,} of {total:,}{self._time_left(done, total)}" if total else stage
        extent = f' value="{done}" max="{total}"' if total else ""
        bundle = {"text/plain": words, "text/html": f"<progress{extent}></progress> {html.escape(words)}"}
        if self._output:
            self._output.update(bundle, raw=True)
        else:
            self._output = display(bundle, raw=True, display_id=True)

    def _time_left(self, done: int, total: int) -> str:
        if total != self._since[2] or done < self._since[1]:
            self._since = time.monotonic(), done, total
        began, first, _ = self._since
        if not first < done < total:
            return ""
        minutes, seconds = divmod(round((time.monotonic() - began) * (total - done) / (done - first)), 60)
        return f", {minutes}:{seconds:02} left"

    def close(self) -> None:
        if self._output:
            self._output.update({"text/plain": "", "text/html": ""}, raw=True)


class _TerminalBar:
    def __init__(self) -> None:
        self._due = time.monotonic() + QUIET_SECONDS
        self._tqdm: Any = None

    def show(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() < self._due:
            return
        if self._tqdm is None:
            from tqdm import tqdm

            # It goes by the mean rate, and shows a new stage even while the count stands.
            self._tqdm = tqdm(
                total=total or None, initial=done, desc=stage, leave=False, disable=None, smoothing=0, miniters=0
            )
        self._tqdm.set_description_str(stage, refresh=False)
        if (total or None) != self._tqdm.total or done < self._tqdm.n:
            self._tqdm.total, self._tqdm.initial = total or None, 0
            self._tqdm.reset()
        self._tqdm.update(done - self._tqdm.n)

    def close(self) -> None:
        if self._tqdm is not None:
            self._tqdm.close()
