"""The one way for a result to become text, HTML and a file."""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from nnkit.display import html
from nnkit.display.story import Section, Story
from nnkit.errors import InputError
from nnkit.files import Kind, PathLike, check_writable, write_file

if TYPE_CHECKING:
    import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # to a spreadsheet


class Result:
    """Its text and its HTML both come from `_story`. `print` leaves out the details, and `repr` has them."""

    def _story(self) -> Story:
        raise NotImplementedError

    def __str__(self) -> str:
        return self._story().without_details().as_text()

    def __repr__(self) -> str:
        return self._story().as_text()

    def _repr_html_(self) -> str:
        return self._story().as_html()


class Record(NamedTuple):
    """What makes a report evidence: the verdict, what it was held to, why it failed, and what it was made of."""

    passed: bool
    provenance: Mapping[str, str]
    minimums: Mapping[str, float] = {}
    shortfalls: Sequence[str] = ()


class Report(Result):
    """A result that can be saved. `_FORMAT` has the name and the version of its JSON."""

    _FORMAT: ClassVar[tuple[str, int]]
    _KINDS: ClassVar[tuple[Kind, ...]] = (Kind.HTML_REPORT, Kind.JSON_REPORT)
    _invocation: Mapping[str, str] = {}  # the command that made it, and that command's files

    def _record(self) -> Record | None:
        return None

    def _fields(self) -> Mapping[str, Any]:
        """For JSON. A table becomes its rows."""
        raise NotImplementedError

    def _exhibits(self) -> Iterable[Any]:
        """What a page shows below the summary."""
        raise NotImplementedError

    def save(self, path: PathLike) -> None:
        """Writes a report: `.html`, which needs no other file, or `.json`."""
        kind = check_report_path(type(self), path)
        write_file(path, self._content(kind), kind)

    def _content(self, kind: Kind) -> bytes:
        if record := self._record():
            record = record._replace(provenance={**self._invocation, **record.provenance})
        if kind is Kind.HTML_REPORT:
            story = self._story()
            top, bottom = _record_html(record) if record else ("", "")
            return html.page(f"nnkit: {story.headline}", top, story.as_html(), *self._exhibits(), bottom).encode()
        document = {"format": self._FORMAT[0], "version": self._FORMAT[1], "summary": repr(self)}
        document |= {**(record._asdict() if record else {}), **self._fields()}
        return f"{json.dumps(_plain(document), indent=1, allow_nan=False)}\n".encode()


def _record_html(record: Record) -> tuple[str, str]:
    facts = [("Minimum", f"{what} {least:g}") for what, least in record.minimums.items()]
    facts += [("Why", shortfall) for shortfall in record.shortfalls]
    verdict = Section("Passed", facts, "good") if record.passed else Section("Failed", facts, "error")
    return verdict.as_html(), html.title("What was compared") + html.facts(record.provenance)


def check_report_path(report: type[Report], path: PathLike) -> Kind:
    suffix = PurePath(path).suffix.lower() if isinstance(path, str | os.PathLike) else ""
    if not (kind := next((kind for kind in report._KINDS if suffix in kind.suffixes), None)):
        *others, last = (kind.suffixes[0] for kind in report._KINDS)
        raise InputError(f"A report needs a path that ends in {', '.join(others)} or {last}, not {path!r}")
    check_writable(path, kind)
    return kind


def as_csv(table: "pd.DataFrame") -> bytes:
    """An apostrophe keeps a name from being taken for a formula."""
    safe = table.map(
        lambda cell: f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell
    )
    return safe.to_csv(index=False).encode()


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity. A user's own kind of value becomes text."""
    if hasattr(value, "columns"):
        value = value.to_dict("records")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)
