"""What every widget that users make has: the style sheet, a static form that is saved, and an end."""

import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import ipywidgets as widgets
from IPython.core.getipython import get_ipython
from IPython.display import display, update_display

from nnkit.display import export, html
from nnkit.widgets.background import cancel_all
from nnkit.widgets.parts import STATIC, Frame, column, dispose, markup

_DARK = f'body[data-jp-theme-light="false"] .nnkit-plot{{{html.DARK_PLOT}}}'
# Under a new kernel, the output before the static form would say that its widget is gone, or show dead controls.
_NO_DEAD_WIDGET = (
    ".jp-OutputArea-child:not(:has(.nnkit:not(.jupyter-widgets-disconnected))):has(+ * > * > .nnkit-saved)"
    "{display:none}"
)
# Notebook 7 puts a long output in a low box, as soon as a result comes.
_FULL_HEIGHT = ".jp-Cell-outputArea:has(.nnkit-saved){max-height:none!important;height:auto!important}"


class Root(widgets.VBox):
    """Closes with `close()`, at the end of a `with` block, or when the cell that made it runs again."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._cell: str | None = None
        super().__init__(_dom_classes=["nnkit"])
        self._id, self._saving = f"nnkit-{uuid.uuid4().hex}", threading.Lock()
        self._saved: dict[str, Any] = {}
        self.add_class(f"{self._id}-live")
        self._frame = Frame(saved=self._id)
        alive = f"body:has(.{self._id}-live:not(.jupyter-widgets-disconnected))"
        live = f"{alive} :is(.jp-OutputArea-child:has(> * > .{self._id}),.{self._id}){{display:none}}"
        rules = (STATIC / "style.css").read_text(encoding="utf-8") + _DARK + live
        self._sheet = column(markup(f"<style>{rules}</style>", "nnkit-hidden"), self._frame)
        self._cleanup.callback(lambda: dispose(self._sheet, self.layout))
        if shell := get_ipython():
            for event, callback in (("pre_run_cell", self._before_cell), ("post_run_cell", self._after_cell)):
                shell.events.register(event, callback)
                self._cleanup.callback(shell.events.unregister, event, callback)

    @property
    def closed(self) -> bool:
        """Whether the widget has been closed."""
        return self.comm is None

    def close(self) -> None:
        """Stops its work, and releases its runtime and its controls. Its results stay readable."""
        try:
            self._cleanup.close()
        finally:
            super().close()
            self.__dict__.pop("_repr_mimebundle_", None)  # ipywidgets blanks it, but the static form still serves

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _static_html(self) -> str:
        raise NotImplementedError

    def _ipython_display_(self) -> None:
        """Two outputs. The second is the static form, which is kept up to date, and hidden while the first is alive.

        Updating the first would draw the widget anew, and lose its focus and its scrolling. A third has the static
        form's pictures, for an export.
        """
        if self.closed:
            display(self._repr_mimebundle_(), raw=True)
            return
        with self._saving:
            self._saved = self._static_bundle(str(self._static_html()))
            display(super()._repr_mimebundle_() | {"text/plain": "", "text/html": ""}, raw=True)
            self._publish(display)

    def _save(self) -> None:
        """Brings the static form up to date, wherever it was displayed."""
        with self._saving:
            if not self._saved or self.closed:
                return
            if self._saved != (now := self._static_bundle(str(self._static_html()))):
                self._saved = now
                self._frame.revision += 1
                self._publish(update_display)

    def _publish(self, show: Callable[..., object]) -> None:
        """Marked, so that the style sheet and the frame can find it."""
        marks = f'class="nnkit-saved nnkit-pictured {self._id}" data-revision="{self._frame.revision}"'
        static, sheet = self._saved["text/html"], html.sheet(_NO_DEAD_WIDGET + _FULL_HEIGHT + _DARK + export.HIDE_NEXT)
        show(self._saved | {"text/html": f"<div {marks}>{sheet}{static}</div>"}, raw=True, display_id=self._id)
        if export.can_be_exported():
            bundle, metadata = export.contact_sheet(static)
            show(bundle, metadata=metadata, raw=True, display_id=f"{self._id}-pictures")

    def _static_bundle(self, markup: str) -> dict[str, Any]:
        return {"text/plain": repr(self), "text/html": markup}

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """A front end with a kernel shows the widget. GitHub and nbconvert show the HTML."""
        live = {} if self.closed else super()._repr_mimebundle_(**options)
        return live | self._static_bundle(str(self._static_html()))

    def _is_made_by(self, info: Any) -> bool:
        return bool(self._cell) and self._cell == (info.cell_id or info.raw_cell)

    def _before_cell(self, info: Any) -> None:
        if self._cell is None:
            self._cell = ""  # made between cells, by a callback
        elif self._is_made_by(info):
            self.close()

    def _after_cell(self, result: Any) -> None:
        if result is not None and isinstance(result.error_in_exec, KeyboardInterrupt):
            cancel_all()
        if self._cell is None and result is not None:
            self._cell = result.info.cell_id or result.info.raw_cell
