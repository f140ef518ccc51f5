"""What every tab has: a button that starts its job, the job's code, and a result that can go stale."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import ipywidgets as widgets
from markupsafe import Markup

from nnkit.display import html
from nnkit.errors import NnkitError
from nnkit.progress import Progress
from nnkit.widgets import code
from nnkit.widgets.attempt import Outcome
from nnkit.widgets.bench import Bench, Job
from nnkit.widgets.memory import marked
from nnkit.widgets.messages import explain, for_controls, report
from nnkit.widgets.parts import CopyButton, button, column, markup, reveal, row, still, watch
from nnkit.widgets.readings import Reported

STALE = "Stale: the controls, a file or a backend have changed since this result was made."
FORMER_CODE = "Stale: a backend has been edited, and this result is of its former code."
SUPERSEDED = "Stale: the last try failed, and the result below is from before."
RECALLED = "Stale: the result below is from before this cell was run again. Press {} for a new one."


class Page(widgets.VBox):
    """`job` made the result, and `planned` is what the controls describe now. All marks and messages follow."""

    title: ClassVar[str]
    action: ClassVar[str]
    hint: ClassVar[str]

    def __init__(
        self,
        bench: Bench,
        controls: Sequence[widgets.Widget],
        body: Sequence[widgets.Widget],
        above: Sequence[widgets.Widget] = (),
    ) -> None:
        self.bench = bench
        self.result: Any = None
        self.job: Job | None = None
        self.planned: Job | None = None
        self.is_pending = False
        self.controls = controls
        self._other: tuple[Outcome, Job] | None = None  # finished if the result on show is not, or the reverse
        self._shown = Outcome()
        self._failure: tuple[Job | None, Outcome] = None, Outcome()
        self.button = button(self.start, description=self.action, button_style="primary", icon="play")
        self.copy, self._banner, self._remarks = CopyButton(), markup(), markup()
        self._body, self.recalled = column(self._remarks, *body), markup(css="nnkit-stale")
        self.swap = button(self._swap)
        reveal(self.swap, False)
        self._code = markup(css="nnkit-grow nnkit-code")
        hide = button(lambda: setattr(self.copy, "expanded", False), icon="times", tooltip="Hide the code")
        self._code_box = row(self._code, hide)
        self.copy.observe(lambda _: self._show_code(), ["text", "expanded"])
        watch(controls, bench.refresh)
        toolbar = row(self.button, *controls, self.copy, css="nnkit-row nnkit-toolbar")
        parts = [
            *above,
            toolbar,
            bench.queue.status,
            self._code_box,
            self._banner,
            self.swap,
            self._body,
            self.recalled,
        ]
        super().__init__(parts, _dom_classes=["nnkit-page"])
        self._show_code()

    @property
    def is_stale(self) -> bool:
        return bool(self._staleness)

    @property
    def error(self) -> BaseException | None:
        """Why the last job failed, while the controls still describe it."""
        job, outcome = self._failure
        return outcome.error if job == self.planned else None

    @property
    def _staleness(self) -> str:
        if self.job is None:
            return ""
        if self.job != self.planned:
            return STALE
        has_failed = self.error and not self._failure[1].was_cancelled
        return SUPERSEDED if has_failed else FORMER_CODE * self.job.runs_former_code

    def plan(self) -> Job:
        """The job that the controls describe. Raises an `NnkitError` that says why, if there is none."""
        raise NotImplementedError

    def show(self, value: Any, job: Job) -> Any:
        """Draws what a job computed, off the main thread. Returns the part of it that is the result."""
        return value

    def static_html(self) -> Markup:
        """What is on show, without the controls."""
        if not (self.job or self.error or self.recalled.value):
            return Markup()
        result = still(self._body) if self.job else Markup(self.recalled.value)
        return html.title(self.title) + still(self._banner) + marked(self.title, result)

    def start(self) -> None:
        """A path that was typed just before the click is still being read, so the job waits for that."""
        self.bench.look_outside()
        with self.bench.lock:
            job, self._failure = None if self.bench.sources.busy else self._plan()[0], (None, Outcome())
            self.is_pending, self.bench.last_started = True, self
            self.bench.refresh()

        def work(progress: Progress) -> Any:
            nonlocal job
            if job is None:
                self.bench.sources.wait()
                job = self.plan()
            with self.bench.runtime() as runtime:
                return job.compute(runtime, progress)

        self.bench.queue.start(self.action, work, lambda outcome: self._finish(job and job.done(), outcome))

    def refresh(self) -> None:
        self.planned, obstacle = self._plan()
        self.button.disabled = self.is_pending
        self._present(obstacle)

    def on_view_change(self, controls: Iterable[widgets.Widget], redraw: Callable[[], None]) -> None:
        """For controls that only change what is shown. A callback's error would otherwise show nowhere."""

        def guarded() -> None:
            try:
                redraw()
            except Exception as error:
                self._banner.value = explain("Drawing", error)
            self.bench.on_show()

        watch(controls, guarded)

    def _plan(self) -> tuple[Job | None, str]:
        try:
            return self.plan(), ""
        except Reported:
            return None, "Something could not be read. The message at its field says why."
        except NnkitError as error:
            return None, for_controls(str(error))

    def _finish(self, job: Job | None, outcome: Outcome) -> None:
        """A result that was cut short waits beside a finished one, and never takes its place."""
        if job and not outcome.error:
            if _is_unfinished(outcome) and self.job and not _is_unfinished(self._shown):
                self._other = outcome, job
            else:
                self._other = self._other if _is_unfinished(outcome) else None
                self._take(outcome, job)
        with self.bench.lock:
            self.is_pending, self._failure = False, (job, outcome if outcome.error else Outcome())
            self.bench.refresh()

    def _take(self, outcome: Outcome, job: Job) -> None:
        try:
            self.result, self.job, self._shown = self.show(outcome.value, job), job, outcome
            self._remarks.value, self.recalled.value = report(self.action, outcome), ""
        except Exception as error:  # the page is now half of one result and half of another
            self.result, self.job, outcome.error = None, None, error

    def _swap(self) -> None:
        if self._other and self.job and not self.is_pending:
            other, self._other = self._other, (self._shown, self.job)
            self._take(*other)
            self.bench.refresh()

    def _failure_html(self) -> Markup:
        return report(self.action, self._failure[1]) if self.error and self.planned else Markup()

    def _present(self, obstacle: str) -> None:
        stale = self._staleness or RECALLED.format(self.action) * bool(self.recalled.value)
        notes = [self._failure_html(), html.note(stale, tone="warning") if stale else ""]
        if self._other and not _is_unfinished(self._shown):
            notes.append(html.note(f"{self.action} was cancelled. The last finished result stays."))
        self.swap.description = f"Show the {'finished' if _is_unfinished(self._shown) else 'unfinished'} result"
        reveal(self.swap, self._other)
        if obstacle or not (self.job or self.error or stale):
            notes.append(html.note(obstacle) if obstacle else html.paragraph(html.muted(self.hint)))
        self._banner.value = html.join(notes)
        self.copy.text = code.for_notebook(shown.code) if (shown := self.job or self.planned) else ""
        reveal(self._body, self.job)
        (self._body.add_class if self.is_stale else self._body.remove_class)("nnkit-stale")

    def _show_code(self) -> None:
        self._code.value = html.code(self.copy.text) if self.copy.expanded else ""
        reveal(self._code_box, self.copy.expanded and self.copy.text)


def _is_unfinished(outcome: Outcome) -> bool:
    return getattr(outcome.value[0] if isinstance(outcome.value, tuple) else outcome.value, "interrupted", False)
