"""The modules that a Python plug-in imports from its own folder. They are part of its code."""

import ast
import importlib.util
import sys
import time
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path

from nnkit.files import file_version

_last_run: dict[Path, dict[Path, Hashable]] = {}  # each plug-in's neighbours
_STARTED = time.time()


def neighbours(plugin: Path) -> dict[Path, Hashable]:
    """With their versions. They are found in the source, which may import them late, fail, or run elsewhere."""
    found: dict[Path, Hashable] = {}
    unread = [plugin := plugin.resolve()] if file_version(plugin) and plugin.suffix.lower() == ".py" else []
    while unread:
        with suppress(OSError, SyntaxError, ValueError):  # running it will tell
            for file in _imported_by(unread.pop(), plugin.parent):
                if file not in found and (version := file_version(file)):
                    found[file] = version
                    unread.append(file)
    return found


def forget_edited(plugin: Path) -> None:
    """After an edit of one, all are imported anew, since they hold parts of each other."""
    before, now = _last_run.get(plugin), neighbours(plugin)
    _last_run[plugin] = now
    if any(map(_may_be_edited, now)) if before is None else now != before:
        for file in now:
            name = ".".join(file.relative_to(plugin.resolve().parent).with_suffix("").parts).removesuffix(".__init__")
            if Path(getattr(sys.modules.get(name), "__file__", None) or "").resolve() == file.resolve():
                del sys.modules[name]
            with suppress(OSError):  # it goes by the size and by whole seconds, so it misses a quick edit
                _bytecode(file).unlink()
        importlib.invalidate_caches()


def _may_be_edited(file: Path) -> bool:
    """Since someone else imported it."""
    return file.stat().st_mtime > (cached.stat().st_mtime if (cached := _bytecode(file)).exists() else _STARTED)


def _bytecode(file: Path) -> Path:
    return Path(importlib.util.cache_from_source(str(file)))


def _imported_by(file: Path, folder: Path) -> Iterator[Path]:
    """Every file that its imports could mean."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                place = Path(*file.parts[:-level]) if level else folder
                for part in f"{package}.{alias.name}".strip(".").split("."):
                    if (place := place / part) == Path(__file__).parents[2] or not place.is_relative_to(folder):
                        break  # nnkit itself is never imported anew
                    yield from (place.with_suffix(".py"), place / "__init__.py")
