"""How long work says where it is, and how it is stopped."""

import threading
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from nnkit.errors import Cancelled

Item = TypeVar("Item")


class Progress:
    """Hears `(stage, done, total)` from long work. `cancel()`, from any thread, stops it at its next report."""

    def __init__(self, on_report: Callable[[str, int, int], None] | None = None) -> None:
        self._on_report = on_report
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def report(self, stage: str, done: int, total: int) -> None:
        if self._on_report:
            self._on_report(stage, done, total)
        if self._cancelled.is_set():
            raise Cancelled(f"Cancelled at: {stage}, {done} of {total}")

    def track(self, stage: str, items: Collection[Item]) -> Iterator[Item]:
        """Yields the items, and reports around each."""
        for done, item in enumerate(items):
            self.report(stage, done, len(items))
            yield item
        self.report(stage, len(items), len(items))
