"""`nk.FileBackend`. A board runs this file, so it keeps to Python 3.8."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnkit.errors import BackendError
from nnkit.runtime.backend import Backend

if TYPE_CHECKING:
    from nnkit.graph import Layer, Subgraph

# How vendors name the options of a compile cache, and those of them that say where it is.
CACHE = re.compile(r"cache|ep\.context_|serialization_dir|model_token", re.IGNORECASE)
CACHE_PLACE = re.compile(r"(path|dir|directory|file|folder|token|key)$", re.IGNORECASE)
CACHE_FOLDER = re.compile(r"(dir|directory|folder|cache_path)$", re.IGNORECASE)


class FileBackend(Backend):
    """Subclass this, with `format` and `open`, for a runtime that takes a model file.

    nnkit gives it the user's own file, and parts that it cuts out of that file. `open` and `probe` are called in a
    worker process, or on another machine, and may use `settings`.
    """

    format: str | Sequence[str] = ""  # "tflite" or "onnx". Of several, a network with no file is saved in the first.
    is_part: bool = False  # whether the file that is being opened is only some of a model
    input_shapes: Sequence[tuple[int, ...]] = ()  # those that it will be called with, where the file leaves any open

    def open(self, path: str) -> Callable[..., Any]:
        """A function from the file's inputs to its outputs, both in the file's order. Raises if the runtime refuses."""
        raise NotImplementedError("it does not define open")

    def is_layer_supported(self, layer: Layer) -> Any:
        """Every layer is, until `open` refuses its part."""
        return True

    def vendor_options(self, name: str, path: str = "") -> dict[str, str]:
        """The option of this name, as `key=value;key=value`, with any compile cache made that file's alone.

        Some vendors load their cache whatever the model. So a part gets none, and a whole file gets one named after it.
        """
        options = {}
        for item in filter(None, map(str.strip, self.settings[name].split(";"))):
            if not (match := re.fullmatch(r"([^:=]+?)\s*[:=]\s*(.*)", item)):
                raise BackendError(f"{name} takes key=value pairs with semicolons between them, not {item!r}")
            key, value = match.groups()
            if not (path and CACHE.search(key)):
                options[key] = value
            elif not self.is_part:
                options[key] = _own_cache(key, value, Path(path).stem) if value and CACHE_PLACE.search(key) else value
        return options

    def tolerance_for(self, subgraph: Subgraph) -> tuple[float, str]:
        """Internal: what a lossy mode may lose in these layers, and why."""
        return 0, ""

    def script(self) -> str:
        """Internal: lines of Python that use only the runtime, and make `outputs` of `path` and `inputs`."""
        return ""


def _own_cache(key: str, value: str, name: str) -> str:
    place = Path(value)
    if not (CACHE_FOLDER.search(key) and not place.suffix) and not place.is_dir():
        return str(place.with_name(f"{place.stem}-{name}{place.suffix}"))
    (place / name).mkdir(parents=True, exist_ok=True)
    return str(place / name)
