"""A plug-in that is a Python file."""

import itertools
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from nnkit.runtime.backend import Backend
from nnkit.runtime.plugins.entry_points import read_entry_points
from nnkit.runtime.plugins.neighbours import forget_edited

_serial = itertools.count()


class PythonPlugin:
    """Runs the source as a module of its own, and is the factory of its backend. It pickles as that source.

    The import system is bypassed, since its caches would serve old code after an edit.
    """

    def __init__(self, path: Path, source: bytes) -> None:
        self._path, self._source = path, source
        forget_edited(path)
        module = ModuleType(f"nnkit_plugin_{next(_serial)}_{path.name.partition('.')[0]}")
        module.__file__ = str(path)
        self._module_name = module.__name__
        sys.modules[self._module_name] = module  # dataclasses and pickle look for a class's module there
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
            self.backend_id, self._factory = read_entry_points(module)
        except BaseException:
            self.release()
            raise

    def __call__(self) -> Backend:
        return self._factory()

    def release(self) -> None:
        """Forgets the module. Its code goes on working for as long as a runtime holds it."""
        sys.modules.pop(self._module_name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._path, self._source)


def _restore(path: Path, source: bytes) -> PythonPlugin:
    plugin = PythonPlugin(path, source)
    plugin.release()
    return plugin
