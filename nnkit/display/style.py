"""The look that every plot shares. Nothing here touches pyplot or `rcParams`."""

import io
import math
import textwrap
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from nnkit.display.colours import backend_colour
from nnkit.display.text import shorten
from nnkit.errors import InputError

WIDTH, HEIGHT = 9.0, 3.4
MOST_NAMED_TICKS = 40
NARROW = 7.5  # inches below which a legend beside the plot leaves too little for it
_DOTS_PER_INCH, _SHARPNESS = 96, 1.5
_rendering = threading.Lock()  # figures share matplotlib's parser of formulas


class NotebookFigure(Figure):
    """A figure that pyplot does not know, and that shows itself once in a notebook.

    Its background is opaque, so it reads the same on a light page and on a dark one.
    """

    def png(self) -> bytes:
        content = io.BytesIO()
        background = self.get_facecolor()[:3]
        dpi, mark = _DOTS_PER_INCH * _SHARPNESS, {"Software": "nnkit"}  # by which a later plot may replace it
        with _rendering:
            self.savefig(content, format="png", dpi=dpi, facecolor=background, transparent=False, metadata=mark)
        return content.getvalue()

    def fit(self, pixels: int) -> "NotebookFigure":
        """Lays it out again for a narrower page. Scaling the picture down would make its text too small to read."""
        inches = min(pixels / _DOTS_PER_INCH, self.get_figwidth())
        self.set_figwidth(inches)
        if inches < NARROW:
            _stack_panels(self)
            for ax in self.axes:
                _make_room(ax, self)
            _wrap_title(self)
        return self

    @property
    def page_width(self) -> int:
        """The width to show it at, in CSS pixels."""
        return round(self.get_figwidth() * _DOTS_PER_INCH)

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"image/png": self.png()}, {"image/png": {"width": self.page_width}}

    def _repr_png_(self) -> bytes:
        return self.png()


def _stack_panels(figure: Figure) -> None:
    """Panels that stand side by side go one below the other."""
    places = {ax: place for ax in figure.axes if (place := ax.get_subplotspec())}
    if len(places) > 1 and all(place.get_gridspec().nrows == 1 for place in places.values()):
        grid = figure.add_gridspec(len(places), 1)
        for row, ax in enumerate(places):
            ax.set_subplotspec(grid[row])
        figure.set_figheight(0.65 * figure.get_figheight() * len(places))


def _make_room(ax: Axes, figure: Figure) -> None:
    """The legend goes below, and slanted labels stand upright."""
    if (beside := ax.get_legend()) and beside.legend_handles:
        names = [entry.get_text() for entry in beside.get_texts()]
        longest = max(len(line) for name in names for line in name.split("\n"))
        columns = max(int(figure.get_figwidth() / (0.6 + 0.07 * longest)), 1)
        looks: dict[str, Any] = {"ncols": columns, "frameon": False, "fontsize": 9, "title_fontsize": 9}
        handles = filter(None, beside.legend_handles)
        figure.legend([*handles], names, loc="outside lower left", title=beside.get_title().get_text(), **looks)
        figure.set_figheight(figure.get_figheight() + 0.25 * math.ceil(len(names) / columns))
        beside.remove()
    for tick in ax.get_xticklabels():
        if tick.get_rotation():
            tick.set(rotation=90, va="center")


def _wrap_title(figure: Figure) -> None:
    """Over the whole figure, since long labels may leave the axes little of it."""
    if heading := figure.get_suptitle() or "".join(ax.get_title("left") for ax in figure.axes[:1]):
        figure.axes[0].set_title("", loc="left")
        wrapped = textwrap.fill(heading, int(10 * figure.get_figwidth()))
        figure.suptitle(wrapped, x=0.01, ha="left", fontsize=11, fontweight="bold")


def new_figure(width: float = WIDTH, height: float = HEIGHT) -> NotebookFigure:
    return NotebookFigure(figsize=(width, height), layout=ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.1))


def axes(ax: Axes | None = None, *, width: float = WIDTH, height: float = HEIGHT, grid: str = "y") -> Axes:
    """The caller's `ax`, or one on a new figure, in the common style. `grid` is "x", "y", "both" or ""."""
    if ax is None:
        ax = new_figure(width, height).subplots()
    elif not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, not {type(ax).__name__}")
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    ax.set_axisbelow(True)
    if grid:
        ax.grid(axis=grid, color="#888888", alpha=0.2, linewidth=0.8)  # type: ignore[arg-type]
    return ax


def plain(text: str) -> str:
    """Text that matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


def label(name: str, width: int = 32) -> str:
    """A name from a user or a model file, fit for a title, a tick or a legend."""
    text = plain(shorten(name, width))
    return f" {text}" if text.startswith("_") else text  # a legend drops labels that start with an underscore


def title(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize=11, fontweight="bold")


def legend(ax: Axes, **options: Any) -> None:
    """Beside the plot, where it hides no data."""
    ax.legend(**{"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False, "fontsize": 9, **options})


def backend_legend(ax: Axes, backends: Iterable[str]) -> None:
    legend(ax, handles=[Patch(color=backend_colour(name), label=label(name)) for name in dict.fromkeys(backends)])


def layer_axis(axis: Axis, names: Sequence[str], numbers: Sequence[int] | None = None) -> None:
    """Labels positions 0, 1, 2 and so on with the layers' numbers and, unless there are too many, their names.

    `numbers` are the layers' places in their network, for an axis that does not have every layer.
    """
    numbered = dict(enumerate(range(len(names)) if numbers is None else numbers))
    if len(names) > MOST_NAMED_TICKS:
        axis.set_major_locator(MaxNLocator(integer=True))
        axis.set_major_formatter(lambda position, _: str(numbered.get(round(position), "")))
        axis.set_label_text("Layer, in execution order")
        return
    slant: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if axis is axis.axes.xaxis else {}
    )
    ticks = [f"{numbered[position]} {label(name, 22)}" for position, name in enumerate(names)]
    axis.set_ticks(range(len(names)), ticks, fontsize=8, **slant)
