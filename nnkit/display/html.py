"""Pieces of HTML for reprs, panels and reports.

Every function escapes a plain `str` and passes `Markup` through. Styles are inline and inherit the page's text colour,
so they suit light and dark themes, and survive JupyterLab's sanitizer. That of its HTML export drops all styles, and
prints most tags as text, so those go through `rich`.
"""

import base64
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from nnkit.display import text
from nnkit.display.colours import backend_colour, ink_on, verdict_colour
from nnkit.errors import printable

if TYPE_CHECKING:
    import pandas as pd

PHONE = 400  # pixels
DARK_PLOT = "filter:invert(.93) hue-rotate(180deg)"  # white becomes a dark page's grey, and a colour keeps its hue
_RULE = "1px solid rgba(128,128,128,.3)"
_CELL = "padding:3px 10px 3px 0;vertical-align:top;border:0;max-width:none"
_DATUM, _HEADER = '<td style="{}">{}</td>', '<td role="columnheader" style="{}"><b>{}</b></td>'
# The columns that hold shares, and those that do if their row's unit is the range.
SHARES = {"impact", "weight_impact", "activation_impact", "differing", "saturation"}
SHARES |= {"accuracy", "reference_accuracy", "agreement"}
ERRORS = {"isolated", "cumulative", "tolerance", "mean_error"}
_TONES = {"info": "#0072B2", "good": "#009E73", "warning": "#E69F00", "error": "#D55E00"}


def element(tag: str, style: str, *content: Any) -> Markup:
    return Markup('<{0} style="{1}">{2}</{0}>').format(tag, style, join(content))


def rich(*content: Any) -> Markup:
    """Left out of a sanitized export: Jupyter's style sheet hides this class, unless the inline style is there."""
    return Markup('<div class="jp-id-narrow" style="display:block">{}</div>').format(join(content))


def sheet(rules: str) -> Markup:
    return rich(Markup(f"<style>{rules}</style>"))


def join(parts: Iterable[Any], separator: str = "") -> Markup:
    return Markup.escape(separator).join(map(_as_text, parts))


def _as_text(part: Any) -> Any:
    """With escapes for control characters, which could hide or reorder what is around them."""
    if isinstance(part, Markup) or (shown := str(part)).isprintable():
        return part
    return re.sub(r"[^\n\t]+", lambda run: printable(run[0]), shown)


def card(title: Any, *body: Any, subtitle: Any = "") -> Markup:
    """The frame of a result's repr."""
    top = element(
        "div", "margin-bottom:6px", element("b", "font-size:14px;margin-right:6px", title), " ", muted(subtitle)
    )
    style = f"border:{_RULE};border-radius:6px;padding:10px 14px;font:13px/1.5 system-ui,sans-serif;max-width:960px"
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return Markup('<div class="mathjax_ignore tex2jax_ignore">{}</div>').format(element("div", style, top, *body))


def title(words: Any) -> Markup:
    template = Markup('<div role="heading" aria-level="3" style="font-size:1.25em;margin:24px 0 8px"><b>{}</b></div>')
    return template.format(_as_text(words))


def heading(title: Any) -> Markup:
    return element("div", "margin:10px 0 2px", element("b", "font-weight:600", title))


def paragraph(*content: Any) -> Markup:
    return element("div", "margin:4px 0;overflow-wrap:anywhere", *content)


def muted(*content: Any) -> Markup:
    return element("span", "opacity:.7", *content)


def note(*content: Any, tone: str = "info") -> Markup:
    """A message that stands out. `tone` is info, good, warning or error."""
    style = "margin:6px 0;padding:5px 10px;background:rgba(128,128,128,.1);white-space:pre-wrap;overflow-wrap:anywhere"
    return element("div", f"{style};border-left:4px solid {_TONES[tone]}", *content)


def code(source: str) -> Markup:
    style = "margin:4px 0;padding:8px;background:rgba(128,128,128,.1);font:12px/1.4 monospace;white-space:pre"
    return element("pre", f"{style};overflow:auto;max-height:360px", source)


def details(summary: Any, *body: Any, expanded: bool = False) -> Markup:
    template = Markup('<details style="margin:4px 0"{}><summary style="cursor:pointer">{}</summary>{}</details>')
    return rich(template.format(" open" if expanded else "", _as_text(summary), join(body)))


def name(full: str, width: int = 40, short: str = "") -> Markup:
    """A long name made short, and whole under the pointer."""
    if (short := short or text.shorten(full, width)) == full:
        return element("span", "white-space:nowrap", full)
    return Markup('<span style="white-space:nowrap" title="{}">{}</span>').format(printable(full), short)


def badge(label: str, colour: str) -> Markup:
    style = "padding:1px 7px;border-radius:9px;font-size:11px;font-weight:600;white-space:nowrap"
    return element("span", f"{style};background:{colour};color:{ink_on(colour)}", label)


def backend_badge(backend: str) -> Markup:
    return badge(backend, backend_colour(backend))


def verdict_badge(verdict: str) -> Markup:
    return badge(verdict, verdict_colour(verdict))


def bar(share: float, colour: str, width: int = 120) -> Markup:
    """A bar for a table cell, `share` of `width` pixels long."""
    length = width * min(max(share, 0), 1) if math.isfinite(share) else 0
    return element(
        "span", f"display:inline-block;height:9px;border-radius:2px;width:{length:.0f}px;background:{colour}"
    )


def image(content: bytes, description: str, width: int, css: str = "") -> Markup:
    """A PNG or JPEG file, embedded."""
    template = Markup('<img src="{}" alt="{}" width="{}" class="{}" style="max-width:100%;height:auto">')
    return rich(template.format(_address(content), printable(description), width, css))


def picture(figure: Any, description: str) -> Markup:
    """A `NotebookFigure`, embedded."""
    return image(figure.png(), description, figure.page_width, "nnkit-plot")


def adaptive_picture(figure: Any, description: str) -> Markup:
    """For a page: a `NotebookFigure`, and a second drawing of it for phones. The figure is left narrow."""
    wide, narrow = picture(figure, description), _address(figure.fit(PHONE).png())
    source = Markup('<picture><source media="(max-width:600px)" srcset="{}" width="{}">').format(narrow, PHONE)
    return wide.replace(Markup("<img"), source + Markup("<img")).replace(Markup("</div>"), Markup("</picture></div>"))


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]], *, limit: int | None = None) -> Markup:
    """Numbers are rounded and set right. The rows past `limit` are folded away."""
    listed = list(rows)
    sides = [
        "right" if any(isinstance(row[i], Real | _Share) for row in listed) else "left" for i in range(len(header))
    ]

    def line(template: str, cells: Sequence[Any], style: str) -> Markup:
        aligned = zip(cells, sides, strict=True)
        parts = (Markup(template).format(f"{_CELL};text-align:{side}", join([_cell(cell)])) for cell, side in aligned)
        return element("tr", f"background:none;{style}", *parts)

    def grid(part: Sequence[Sequence[Any]]) -> Markup:
        top = line(_HEADER, header, f"border-bottom:{_RULE}") if any(header) else ""
        style = "border-collapse:collapse;margin:0;font-size:12px;line-height:1.5;color:inherit;table-layout:auto"
        whole = element("table", style, top, *(line(_DATUM, row, "") for row in part))
        return element("div", "overflow-x:auto;margin:4px 0", whole)

    shown = listed[:limit]
    rest = listed[len(shown) :]
    return grid(shown) + (details(muted(text.count(len(rest), "more row")), grid(rest)) if rest else "")


def frame(data: "pd.DataFrame", *, limit: int | None = None, numbers: Mapping[str, int] | None = None) -> Markup:
    """A table in which the columns `layer`, `kernel`, `backend` and `verdict` have their usual look.

    `numbers` has each layer's place in its network, which then leads its row.
    """
    data, names = numbered(data, numbers), dict.fromkeys(("layer", "kernel", "first", "last", "unit"), name)
    looks = {**names, "backend": backend_badge, "verdict": verdict_badge}
    if "layer" in data:
        brief = text.brief_names(numbers or map(str, data.layer), 40)
        looks["layer"] = lambda layer: name(layer, short=brief.get(layer, ""))
    rows = (
        [looks[key](cell) if key in looks and isinstance(cell, str) and cell else cell for key, cell in row.items()]  # type: ignore[operator]
        for row in map(_with_shares, data.to_dict("records"))
    )
    return table([str(column).replace("_", " ") for column in data.columns], rows, limit=limit)


class _Share(str):
    """In per cent, as a sentence has it."""

    __slots__ = ()


def _with_shares(row: dict[Any, Any]) -> dict[Any, Any]:
    shares = SHARES | (ERRORS if row.get("unit") == "of range" else set())
    is_share = {key: key in shares and isinstance(cell, Real) and math.isfinite(cell) for key, cell in row.items()}
    return {key: _Share(text.percent(cell)) if is_share[key] else cell for key, cell in row.items()}


def numbered(data: "pd.DataFrame", numbers: Mapping[str, int] | None) -> "pd.DataFrame":
    if numbers is None:
        return data
    return data.assign(**{"#": [numbers.get(layer, "") for layer in data.layer]})[["#", *data.columns]]


def bars(data: "pd.DataFrame", column: str) -> "pd.Series":
    """A bar for each row, in its backend's colour if it has one."""
    import pandas as pd

    longest = max(data[column], default=0) or 1
    colours = map(backend_colour, data.backend) if "backend" in data else [_TONES["info"]] * len(data)
    return pd.Series([bar(v / longest, c, 80) for v, c in zip(data[column], colours, strict=True)], data.index, object)


def positions(names: Iterable[str]) -> dict[str, int]:
    """For `frame`'s numbers, from the names of all of a network's layers."""
    return {layer: number for number, layer in enumerate(dict.fromkeys(names))}


def facts(items: Mapping[str, Any]) -> Markup:
    """Labels and their values."""
    end = element("div", "display:none")  # of a line, where there are no styles
    keys = (element("b", "font-weight:inherit", muted(key), " ") for key in items)
    cells = (key + element("span", "", _cell(value)) + end for key, value in zip(keys, items.values(), strict=True))
    style = "display:grid;grid-template-columns:max-content minmax(0,1fr);gap:2px 14px;margin:4px 0;font-size:12px"
    return element("div", f"{style};overflow-wrap:anywhere", *cells)


def page(title: str, *body: Any) -> str:
    """A whole document that needs no other file."""
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">'
        '<meta name="color-scheme" content="light dark"><title>{}</title>'
    ).format(printable(title))
    sheet = f"<style>@media (prefers-color-scheme:dark){{.nnkit-plot{{{DARK_PLOT}}}}}</style>"
    style = "font:14px/1.5 system-ui,sans-serif;max-width:1000px;margin:24px auto;padding:0 12px"
    return f'<!doctype html><html lang="en"><head>{head}{sheet}</head>{element("body", style, *body)}</html>'


def _address(content: bytes) -> str:
    kind = "png" if content.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return "" if math.isnan(value) else text.figure(float(value))
    return "" if value is None else value
