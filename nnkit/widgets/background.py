"""Long work, off the kernel's main thread: a click on Cancel would not arrive while that is busy."""

import asyncio
import signal
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ipywidgets as widgets

from nnkit.display import html
from nnkit.progress import SECONDS_BETWEEN_UPDATES, Progress, reporting
from nnkit.widgets.attempt import Outcome, attempt
from nnkit.widgets.messages import prints
from nnkit.widgets.parts import button, column, markup, reveal, row

_queues: "weakref.WeakSet[JobQueue]" = weakref.WeakSet()


class JobQueue:
    """Does one job at a time, in the order asked. `status` shows its progress, and what it has printed so far."""

    def __init__(self) -> None:
        self._jobs: dict[Progress, tuple[threading.Event, threading.Thread]] = {}
        self._last_update = 0.0, ""
        self._bar, self._stage, self._printed = widgets.FloatProgress(max=1), markup(css="nnkit-stage"), markup()
        self._cancel = button(self.cancel, description="Cancel", icon="stop")
        self.status = column(row(self._cancel, self._bar, self._stage, css="nnkit-status"), self._printed)
        reveal(self.status, False)
        _queues.add(self)
        _hear_stop_button()

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def start(self, title: str, work: Callable[[Progress], Any], finish: Callable[[Outcome], None]) -> None:
        """`work` can be cancelled. `finish` is called in any case, before the next job starts."""
        progress, ended, earlier = Progress(self._report), threading.Event(), list(self._jobs.values())

        def perform() -> Any:
            with reporting(progress):  # so that a wait for another process hears Cancel too
                progress.report(title, 0, 0)
                return work(progress)

        def should_stop(so_far: Outcome) -> bool:
            self._printed.value = prints(so_far.printed)
            return progress._is_cancelled

        def job() -> None:
            for before, _ in earlier:
                before.wait()
            try:
                self._cancel.disabled, self._cancel.description = False, "Cancel"
                reveal(self.status, True)
                outcome = attempt(perform, should_stop)
                self._printed.value = ""
                self._report("Drawing", 0, 0)
                finish(outcome)
            finally:
                try:
                    reveal(self.status, len(self._jobs) > 1)
                finally:
                    del self._jobs[progress]
                    ended.set()

        thread = threading.Thread(target=job, name=f"nnkit {title}", daemon=True)
        self._jobs[progress] = ended, thread
        thread.start()

    def cancel(self) -> None:
        """Stops the running job, and those that wait."""
        for progress in list(self._jobs):
            self._cancel.disabled, self._cancel.description = True, "Stopping…"
            progress.cancel()

    def wait(self) -> None:
        """Not by `join` alone. If that is interrupted, the thread passes for dead, and a kernel closes its socket."""
        try:
            while jobs := list(self._jobs.values()):
                ended, thread = jobs[-1]
                ended.wait()
                thread.join()
        except KeyboardInterrupt:
            self.cancel()
            raise

    def _report(self, stage: str, done: int, total: int) -> None:
        when, shown = self._last_update
        if stage != shown or time.monotonic() - when > SECONDS_BETWEEN_UPDATES:
            self._last_update = time.monotonic(), stage
            self._bar.value = done / total if total else 0
            self._stage.value = html.join([stage, html.muted(f"{done:,} of {total:,}") if total else "…"], " ")


def cancel_all() -> None:
    for queue in list(_queues):
        queue.cancel()


def _hear_stop_button() -> None:
    """Between cells a kernel ignores SIGINT. It puts back at a cell's end what it found, so this waits for that."""

    def listen() -> None:
        if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
            signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(cancel_all))

    with suppress(RuntimeError):  # no event loop, so no kernel
        loop = asyncio.get_running_loop()
        if threading.current_thread() is threading.main_thread():
            loop.call_soon(listen)
