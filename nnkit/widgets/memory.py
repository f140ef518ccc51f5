"""What a cell's workbench had when it was last on show, so that running the cell again loses nothing."""

import os
import re
import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import nbformat.sign
from markupsafe import Markup

from nnkit.errors import NONSENSE, NnkitError
from nnkit.files import read_file

SETTINGS = "application/vnd.nnkit.settings.v1+json"
MODEL = ("Model", "Passed in")
_PAGE = re.compile(r"<!--nnkit (\w+)-->(.*?)<!--/nnkit-->", re.DOTALL)

Settings = Mapping[str, Any]


class Memory(NamedTuple):
    """`given` is how the cell's code set the controls, and `changed` what was set by hand. `pages` are by title.

    `repaired` is what the Repair tab offered to save. Only the same kernel has it.
    """

    given: Settings
    changed: Settings
    pages: Mapping[str, Markup]
    repaired: Any = None

    @classmethod
    def of(cls, bundle: Mapping[str, Any]) -> "Memory":
        pages = {title: Markup(page) for title, page in _PAGE.findall("".join(bundle["text/html"]))}
        return cls(dict(bundle[SETTINGS]["given"]), dict(bundle[SETTINGS]["changed"]), pages)

    def without_trust(self) -> "Memory":
        """A stranger's HTML could hold a script, and a backend's option may name a library to load."""
        changed = dict(self.changed)
        if "Backends" in changed:
            changed["Backends"] = [(name, {}) for name, _ in changed["Backends"]]
        return Memory(self.given, changed, {})


def marked(title: str, page: Markup) -> Markup:
    return Markup("<!--nnkit {}-->{}<!--/nnkit-->").format(title, page)


def is_worth(changed: Settings, html: str) -> bool:
    return bool(changed or _PAGE.search(html))


def leave(cell: str, bundle: Mapping[str, Any], repaired: Any) -> None:
    if SETTINGS in bundle:
        by_cell().setdefault(cell, []).append(Memory.of(bundle)._replace(repaired=repaired))


def take(cell: str, given: Settings) -> Memory | None:
    """The first that is of the same model."""
    memories = by_cell().get(cell, [])
    if found := next((one for one in memories if all(one.given.get(key) == given[key] for key in MODEL)), None):
        memories.remove(found)
    return found


@cache
def by_cell() -> dict[str, list[Memory]]:
    """At first, the saved notebook's. Jupyter tells a kernel its path, and signs it if its user made the outputs."""
    found: dict[str, list[Memory]] = {}
    with suppress(NnkitError, OSError, sqlite3.Error, *NONSENSE):
        notebook = nbformat.reader.reads(read_file(os.environ["JPY_SESSION_NAME"]))
        is_trusted = nbformat.sign.NotebookNotary().check_signature(notebook)
        for cell in notebook.cells:
            memories = (Memory.of(one.data) for one in cell.get("outputs", ()) if SETTINGS in one.get("data", ()))
            found[cell.id] = [memory if is_trusted else memory.without_trust() for memory in memories]
    return found
