"""A summary that reads the same as text and as HTML."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from markupsafe import Markup

from nnkit.display import html, text
from nnkit.errors import printable

if TYPE_CHECKING:
    import pandas as pd

WIDTH = 100
MOST_ROWS = 300
NEXT = "Next"  # the label of what to do, which has calls between backticks

Fact = tuple[str, str]


class Section(NamedTuple):
    """`tone` is one of `html.note`'s. `details` are folded away in HTML, and text has them only if asked."""

    title: str
    facts: Sequence[Fact]
    tone: str = "info"
    details: Sequence[Fact] = ()

    def as_text(self, margin: int) -> str:
        lines = (_wrapped(fact, f"  {label}".ljust(margin)) for label, fact in (*self.facts, *self.details))
        return "\n".join([_wrapped(self.title), *lines] if self.title else lines)

    def as_html(self) -> Markup:
        width = max([76, *(7 * len(label) for label, _ in (*self.facts, *self.details))])

        def row(label: str, fact: str) -> Markup:
            key = html.element("b", f"flex:0 0 {width}px;opacity:.7;font-weight:inherit", label, " ")
            value = html.element("span", "flex:1 1 240px;min-width:0", _with_calls(fact) if label == NEXT else fact)
            return html.element("div", "display:flex;flex-wrap:wrap;gap:0 8px", key, value)

        folded = html.details(html.muted("Details"), *(row(*fact) for fact in self.details)) if self.details else ""
        facts = (row(*fact) for fact in self.facts)
        return html.note(html.element("b", "", self.title), *facts, folded, tone=self.tone)


class Table(NamedTuple):
    """Text has the first `limit` rows, unless it `is_folded`. HTML folds the others away.

    `numbers` has each layer's place in its network, and `bar` names the column that is also drawn.
    """

    title: str
    rows: "pd.DataFrame"
    limit: int = MOST_ROWS
    is_folded: bool = False
    numbers: Mapping[str, int] | None = None
    bar: str = ""

    def as_text(self, margin: int = 0) -> str:
        shown, rest = html.numbered(self.rows, self.numbers).head(self.limit), len(self.rows) - self.limit
        columns = [_column(str(name), list(shown[name])) for name in shown]
        lines = [f"  {'  '.join(cells)}".rstrip() for cells in zip(*columns, strict=True)]
        return "\n".join([f"{self.title}:", *lines, *[f"  and {rest:,} more"] * (rest > 0)])

    def as_html(self) -> Markup:
        rows = self.rows.assign(**{" ": html.bars(self.rows, self.bar)}) if self.bar else self.rows
        table = html.frame(rows, limit=self.limit, numbers=self.numbers)
        return html.details(self.title, table) if self.is_folded else html.heading(self.title) + table


@dataclass(frozen=True)
class Story:
    """`key` says how to read it. It is folded away in HTML, and left out of text."""

    headline: str
    sections: Sequence[Section | Table]
    footnotes: Sequence[str] = ()
    key: str = ""

    def without_details(self) -> "Story":
        sections = [part._replace(details=()) if isinstance(part, Section) else part for part in self.sections]
        return replace(self, sections=sections)

    def as_text(self, *, unfolded: bool = False) -> str:
        labels = (
            label for part in self.sections if isinstance(part, Section) for label, _ in (*part.facts, *part.details)
        )
        margin = max(map(len, labels), default=0) + 4
        parts = (part for part in self._filled if unfolded or not (isinstance(part, Table) and part.is_folded))
        blocks = (part.as_text(margin) for part in parts)
        return "\n\n".join([_wrapped(self.headline), *blocks, *map(_wrapped, self.footnotes)])

    def as_html(self) -> Markup:
        footnotes = (html.paragraph(html.muted(note)) for note in self.footnotes)
        key = html.details(html.muted("How to read this"), html.paragraph(self.key)) if self.key else ""
        return html.card(self.headline, *(part.as_html() for part in self._filled), *footnotes, key)

    @property
    def _filled(self) -> list[Section | Table]:
        return [
            part for part in self.sections if len(part.rows if isinstance(part, Table) else part.title or part.facts)
        ]


def _with_calls(step: str) -> Markup:
    return html.join(html.element("code", "", part) if at % 2 else part for at, part in enumerate(step.split("`")))


def _wrapped(sentence: str, start: str = "") -> str:
    indents = {"initial_indent": start, "subsequent_indent": " " * len(start)}
    return textwrap.fill(printable(sentence), WIDTH, break_on_hyphens=False, **indents)  # type: ignore[arg-type]


def _column(name: str, values: Sequence[Any]) -> list[str]:
    def cell(value: Any) -> str:
        if isinstance(value, Real):
            return (
                f"{value:,}" if isinstance(value, Integral) else "" if math.isnan(value) else text.figure(float(value))
            )
        return text.shorten(value, 44) if name in ("layer", "kernel", "first", "last") else printable(str(value))

    cells = [name.replace("_", " "), *map(cell, values)]
    align = str.rjust if any(isinstance(value, Real) for value in values) else str.ljust
    return [align(one, max(map(len, cells))) for one in cells]
