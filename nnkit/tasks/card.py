"""Answers in HTML."""

import io
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from nnkit.display import html
from nnkit.display.text import listed
from nnkit.tasks.drawing import BAR, CHANGED, backdrop, draw_curves, draw_picture, legend_of
from nnkit.tasks.side import Row, Side

SIZE, THUMBNAIL = 320, 130  # pixels of a picture's longer side


def answers_html(rows: Sequence[Row]) -> Markup:
    """The sides of a row wrap on a narrow page. A photo shows once by itself if nothing is drawn on it."""
    parts, shown = [], {row.sample for row in rows if row.sides[0].is_on_photo}
    has_one_output = len({row[0] for row in rows}) == 1
    for output, sides, photo, sample in rows:
        blocks = [_block(side, photo, sample) for side in sides]
        if photo is not None and sample not in shown:
            blocks.insert(0, html.element("div", "margin-top:8px", thumbnail(photo, sample)))
            shown.add(sample)
        which = (f"{sample}, output " if sample else "Output ", html.name(output))
        title = html.paragraph(html.muted(sample) if sample and has_one_output else html.muted(*which))
        parts.append(title + html.element("div", "display:flex;flex-wrap:wrap;gap:4px 20px", *blocks))
    return html.join(parts)


def thumbnail(photo: np.ndarray, sample: str) -> Markup:
    return _picture(Side(""), photo, THUMBNAIL, sample or "The input")


def _block(side: Side, photo: np.ndarray | None, sample: str) -> Markup:
    description = ": ".join(filter(None, [sample, side.title, side.gist]))
    parts = [html.heading(html.name(side.title))] if side.title else []
    if (image := backdrop(side, photo)) is not None:
        parts += [_picture(side, image, SIZE, description), _legend(legend_of(side))]
    elif len(side.curves) > 1:
        parts.append(
            _drawn(lambda figure: draw_curves(figure.add_axes((0.15, 0.05, 0.84, 0.9)), side), SIZE, 110, description)
        )
    if side.bars:
        parts.append(_ranking(side))
    elif image is None or side.boxes is not None:
        parts.append(html.paragraph(side.gist))
    if side.boxes:
        rows = [(mark.state, html.name(mark.name), *np.round([mark.score, *mark.corners], 2)) for mark in side.boxes]
        table = html.table(["", "class", "score", "left", "top", "right", "bottom"], rows)
        parts.append(html.details(html.muted("Every box"), table))
    if side.points is not None:
        parts.append(_points(side.points, side))
    parts += [html.paragraph(html.muted(side.extent))] if side.extent else []
    parts += [html.note(remark, tone="warning") for remark in side.remarks]
    parts += [html.note(side.difference, tone="error" if side.is_changed else "info")] if side.difference else []
    narrowest = 230 if side.bars else 190
    return html.element("div", f"flex:1 1 {narrowest}px;max-width:{SIZE}px;min-width:0", *parts)


def _picture(side: Side, image: np.ndarray, size: int, description: str) -> Markup:
    height, width = (max(size * length / max(image.shape[:2]), 8) for length in image.shape[:2])
    return _drawn(lambda figure: draw_picture(figure.add_axes((0, 0, 1, 1)), side, image), width, height, description)


def _drawn(draw: Callable[[Figure], None], width: float, height: float, description: str) -> Markup:
    draw(figure := Figure(figsize=(width / 96, height / 96)))
    content = io.BytesIO()
    figure.savefig(content, format="jpeg", dpi=144, pil_kwargs={"quality": 88, "subsampling": 0})
    return html.image(content.getvalue(), description, round(width))


def _legend(entries: Mapping[str, str]) -> Markup:
    swatch = "display:inline-block;width:10px;height:10px;margin-right:4px;border:1px solid #888;background:"
    items = (html.element("span", "", html.element("span", swatch + fill), name, " ") for name, fill in entries.items())
    return html.element("div", "display:flex;flex-wrap:wrap;gap:0 12px", *items)


def _points(points: np.ndarray, side: Side) -> Markup:
    changed = [] if side.changed is None else [side.point_names[at] for at in np.flatnonzero(side.changed)]
    rows = [
        (name, x, y, bool(is_seen)) for name, (x, y, is_seen) in zip(side.point_names, points.round(2), strict=True)
    ]
    table = html.details(html.muted("Every point"), html.table(["point", "x", "y", "seen"], rows))
    return html.paragraph(f"Ringed: {listed(changed, 6)}.") + table if changed else table


def _ranking(side: Side) -> Markup:
    """A negative score has no bar."""
    rows = [
        (
            *(bar.label, html.name(bar.name.partition(", ")[0], 24), bar.value),
            html.bar(bar.share, CHANGED if side.is_changed and not rank else BAR, 70),
        )
        for rank, bar in enumerate(side.bars)
    ]
    return html.table(["index", "class" if any(bar.name for bar in side.bars) else "", "value", ""], rows)
