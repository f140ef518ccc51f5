"""What stands in for nnkit on a board whose Python or numpy is too old for it. File backends need no more.

It is `nnkit` itself there, and each module that would import the rest. What it imports keeps to Python 3.8.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple


class Backend:
    options: Any = ()
    settings: Mapping[str, Any] = {}

    def probe(self) -> str:
        return ""


class Option(NamedTuple):
    """The host checks it."""

    name: str
    default: Any
    help: str = ""
    range: Any = None
    choices: Any = ()


def install(folder: Path, why: str) -> None:
    """`why` says what nnkit's other backends lack here."""
    stand_ins = {name: ModuleType(name) for name in ("nnkit", "nnkit.runtime")}
    for name, package in stand_ins.items():
        package.__path__ = [str(folder.joinpath(*name.split(".")))]
    sys.modules.update(stand_ins)
    for name in ("nnkit.runtime.backend", "nnkit.runtime.proxy.service"):
        sys.modules[name] = module = ModuleType(name)
        vars(module).update(Backend=Backend, built_in=built_in, plugin=plugin, declare=declare)
    from nnkit import errors
    from nnkit.runtime.file_backend import FileBackend

    def lacking(name: str) -> Any:
        if name[0].isupper() or name in ("load", "ops"):
            raise errors.BackendError(f"it uses nk.{name}, and {why}")
        raise AttributeError(name)

    for package in stand_ins.values():
        vars(package).update({name: kind for name, kind in vars(errors).items() if name.endswith("Error")})
        vars(package).update(FileBackend=FileBackend, Option=Option, __getattr__=lacking)


def built_in(location: str, needs: object = ()) -> Any:
    module, _, name = location.partition(":")
    return getattr(importlib.import_module(module), name)


@functools.lru_cache(maxsize=None)
def plugin(path: str, content: bytes, name: str) -> Any:
    module = sys.modules[f"nnkit_plugin_{name}"] = ModuleType(f"nnkit_plugin_{name}")
    module.__file__ = path
    exec(compile(content, path, "exec", dont_inherit=True), vars(module))
    factory: Any = functools.partial(module.backend_factory)
    factory.backend_id, factory.version = module.get_backend_id(), module.get_version()
    return factory


def declare(factory: Callable[[], Any]) -> dict[str, Any]:
    backend = factory()
    return {**vars(factory), "options": backend.options, "format": backend.format}
