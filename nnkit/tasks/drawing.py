"""An answer drawn on the photo, or as bars."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch, Rectangle
from matplotlib.transforms import Bbox

from nnkit.display import style
from nnkit.display.colours import class_colour, ink_on
from nnkit.display.text import shorten
from nnkit.tasks.classes import TOP
from nnkit.tasks.side import Mark, Side

BAR, CHANGED = "#7A8CA3", "#FF1F1F"
LETTER, LINE = 0.021, 0.052  # a caption's size, in shares of a picture's longer side
STATES = {"missed": "dashed: missed", "new": "solid: new"}
_WHOLE = (0, 1, 1, 0)  # everything is placed in shares of the photo, from its top left corner


def backdrop(side: Side, photo: np.ndarray | None) -> np.ndarray | None:
    """The pixels that this answer is drawn on. None if it is no picture."""
    return photo if side.is_on_photo else side.image


def draw_picture(ax: Axes, side: Side, image: np.ndarray) -> None:
    aspect = image.shape[0] / image.shape[1]
    ax.imshow(image, extent=_WHOLE, aspect=aspect, interpolation="nearest" if len(image) < 64 else "bilinear")
    _draw_boxes(ax, side.boxes or (), aspect)
    if side.mask is not None:
        tint = np.zeros((*side.mask.shape, 4))
        for index in set(np.unique(side.mask).tolist()) - {0}:  # the background stays clear
            tint[side.mask == index] = (*to_rgb(class_colour(index)), 0.65)
        if side.changed is not None:
            tint[side.changed] = (*to_rgb(CHANGED), 0.9)
        ax.imshow(tint, extent=_WHOLE, aspect=aspect, interpolation="nearest")
    if side.points is not None:
        x, y, is_seen = side.points.T
        for ends in map(list, side.bones):
            if is_seen[ends].all():
                ax.plot(x[ends], y[ends], color=class_colour(0), linewidth=1.6, zorder=1)
        ax.scatter(x[is_seen > 0], y[is_seen > 0], 30, class_colour(3), edgecolors="black", linewidths=0.6, zorder=2)
        if side.changed is not None:
            ax.scatter(x[side.changed], y[side.changed], 140, "none", edgecolors=CHANGED, linewidths=1.6)
    ax.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)


def legend_of(side: Side) -> dict[str, str]:
    """A colour, or "none", for each caption."""
    entries = {caption: class_colour(index) if index else "none" for index, caption in side.legend.items()}
    entries |= {STATES[mark.state]: CHANGED for mark in side.boxes or () if mark.state}
    return entries | ({"differs": CHANGED} if side.changed is not None and side.changed.any() else {})


def draw_curves(ax: Axes, side: Side) -> None:
    """The reference's values lie behind, in grey."""
    colours = (CHANGED if side.is_changed else class_colour(1), BAR)
    for values, colour in reversed(list(zip(side.curves, colours, strict=False))):
        ax.plot(np.where(np.isfinite(values), values, np.nan), color=colour, lw=1, marker="." * (len(values) < 40))
    ax.set_xticks([])
    ax.tick_params(labelsize=7)
    ax.spines[["top", "right", "bottom"]].set_visible(False)


def draw_side(ax: Axes, side: Side, photo: np.ndarray | None) -> None:
    """With its title and legend, for a figure that stands alone."""
    if (image := backdrop(side, photo)) is not None:
        draw_picture(ax, side, image)
        if entries := legend_of(side):
            patches = [Patch(fc=colour, ec="#888888", label=style.label(name)) for name, colour in entries.items()]
            style.legend(ax, handles=patches, bbox_to_anchor=(0, 0), ncols=2)
    elif bars := side.bars[:TOP]:
        colours = [CHANGED if side.is_changed and not rank else BAR for rank in range(len(bars))]
        values = np.nan_to_num([bar.value for bar in bars], posinf=0, neginf=0)
        style.axes(ax, grid="x").barh(range(len(bars)), values, color=colours)
        ax.set_yticks(range(len(bars)), [style.label(bar.name or f"class {bar.label}", 20) for bar in bars])
        ax.set(ylim=(TOP - 0.5, -0.5), xlim=(None, 1 if np.all((values >= 0) & (values <= 1)) else None))
    elif side.curves:
        draw_curves(ax, side)
    else:
        ax.text(0, 0.9, style.plain(side.gist), wrap=True, va="top", fontsize=9)
        ax.set_axis_off()
    style.title(ax, style.label(side.title))


def _draw_boxes(ax: Axes, marks: Sequence[Mark], aspect: float) -> None:
    """Lines lie over captions. What differs is captioned first, and a caption that finds no free place is left out."""
    taken: list[Bbox] = []
    frames = [Bbox.from_extents(*np.clip(mark.corners, 0.004, 0.996)) for mark in marks]
    for mark, frame in zip(marks, frames, strict=True):
        colour = CHANGED if mark.state else class_colour(mark.label)
        line: dict[str, Any] = {"fill": False, "color": colour, "linewidth": 1.6, "zorder": 4 + bool(mark.state)}
        ax.add_patch(Rectangle(frame.p0, *frame.size, linestyle="--" if mark.state == "missed" else "-", **line))
        caption = f"{mark.state}: " * bool(mark.state) + f"{shorten(mark.name, 18)} {mark.score:.2f}"
        size = LETTER * len(caption) * max(aspect, 1), LINE * max(1 / aspect, 1)
        small = [one for one in frames if one.width * one.height < 4 * size[0] * size[1]]
        if place := next((one for one in _places(frame, *size) if not one.count_overlaps([*taken, *small])), None):
            taken.append(place)
            looks: dict[str, Any] = {"color": ink_on(colour), "fontsize": 7.5, "bbox": {"color": colour, "pad": 0.5}}
            ax.text(place.x0, place.y0 + size[1] / 2, style.plain(caption), va="center", clip_on=True, **looks)


def _places(frame: Bbox, width: float, height: float) -> list[Bbox]:
    """Above a box, below it, and inside it."""
    lefts = (max(min(left, 1 - width), 0) for left in (frame.x0, frame.x1 - width))
    tops = (frame.y0 - height - 0.002, frame.y1 + 0.002, frame.y0, frame.y1 - height)
    return [Bbox.from_bounds(left, top, width, height) for left in lefts for top in tops if 0 <= top <= 1 - height]
