"""A control for a file: a path to type, or an upload."""

import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import ipywidgets as widgets
import traitlets
from anywidget import AnyWidget

from nnkit.files import file_version, read_file
from nnkit.widgets.parts import STATIC, reveal, watch


@dataclass(frozen=True)
class Choice:
    """What a field names at one moment. While `path` is empty, `given` serves: what the user passed in Python."""

    path: str
    version: Hashable
    upload: bytes | None = field(compare=False, repr=False)
    given: Any = field(compare=False, repr=False)

    @property
    def identity(self) -> Hashable:
        """None for a path that leads nowhere. A file that is written again stays itself, but an upload does not."""
        return None if self.version is None else (self.path, self.upload and self.version)

    @property
    def remark(self) -> str:
        """For the line of code that reads it."""
        return "" if self.upload is None else "  # uploaded: put the file beside this code"

    def read(self) -> bytes:
        return read_file(self.path) if self.upload is None else self.upload


class Upload(AnyWidget):
    """Takes a file in pieces. Jupyter's server drops the connection at a message of more than 10 MB."""

    _esm = (STATIC / "upload.js").read_text(encoding="utf-8")
    accept = traitlets.Unicode().tag(sync=True)
    title = traitlets.Unicode().tag(sync=True)

    def __init__(self, on_file: Callable[[str, bytes], None], **looks: str) -> None:
        super().__init__(**looks)
        self._on_file, self._content = on_file, bytearray()
        self.on_msg(lambda _, piece, buffers: self.receive(piece, buffers[0] if buffers else b""))

    def receive(self, piece: dict[str, Any], content: bytes) -> None:
        self._content[piece["start"] :] = content
        self.send({"received": len(self._content)})
        if len(self._content) == piece["size"]:
            whole, self._content = bytes(self._content), bytearray()
            self._on_file(piece["name"], whole)


class FileField(widgets.HBox):
    """`version` tells a file, or a folder, from what was at its path before."""

    def __init__(
        self,
        title: str,
        given: Any,
        accept: str,
        on_change: Callable[[], None],
        version: Callable[[str], Hashable] = file_version,
    ) -> None:
        self._version = version
        is_path = isinstance(given, str | os.PathLike)
        self._given = None if is_path else given
        self.text = widgets.Text(os.fspath(given) if is_path else "", description=title, continuous_update=False)
        self.upload = Upload(self._receive, accept=accept, title=f"Upload the {title.lower()}")
        self._uploaded: dict[str, bytes] = {}
        self._on_change = on_change
        reveal(self.upload, accept)
        watch([self.text], on_change)
        super().__init__([self.text, self.upload], _dom_classes=["nnkit-file"])

    @property
    def value(self) -> Choice:
        """Looks at the disk. Assign one to go back to it, or None to empty the field of what was given too."""
        if (upload := self._uploaded.get(self.text.value)) is not None:
            return Choice(self.text.value, hash(upload), upload, self._given)
        path = self.text.value.strip().strip("\"'")  # file managers copy a path with quotes
        return Choice(path, self._version(path) if path else id(self._given), None, self._given)

    @value.setter
    def value(self, choice: Choice | None) -> None:
        self._given = choice and choice.given
        self._uploaded = {choice.path: choice.upload} if choice and choice.upload is not None else {}
        self.text.value = choice.path if choice else ""

    def _receive(self, name: str, content: bytes) -> None:
        self.value = Choice(name, None, content, self._given)
        self._on_change()
