"""Users' paths, and the one rule for writing to them.

Nothing is replaced that the same command read, nor a file of another kind, and no file is ever left half written.
"""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import Enum
from itertools import chain, count
from pathlib import Path

from nnkit.errors import InputError, raise_if_exhausted

PathLike = str | os.PathLike[str]
HEAD_BYTES = 512


class Kind(Enum):
    """What a file holds: its name in a message, how it starts, and its usual suffixes. The first that fits counts."""

    TFLITE = "a TFLite model", rb".{4}TFL3", ".tflite"
    ONNX = "an ONNX model", rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", ".onnx"
    TOSA = "a TOSA file", rb".{4}TOSA", ".tosa"
    HTML_REPORT = "an HTML report", rb'<!doctype html><html lang="en"><head><meta charset.*"color-scheme"', ".html .htm"
    JSON_REPORT = "a JSON report", rb'\s*\{\s*("format": *"nnkit-(?!tuning)|"version": *1,\s*"variant")', ".json"
    CSV_REPORT = "a table of layers", rb"layer,op,[^\n]*accepted,[^\n]*cycles", ".csv"
    PLOT = "a plot", rb"\x89PNG.*tEXtSoftware\0nnkit", ".png"
    TRACE = "a trace", rb'\s*\{\s*"traceEvents"', ".json"
    CAPTURE = "a capture", rb'\[\{[^\n]*"nnkit_capture"', ".json"
    REPRODUCER = "a reproducer", rb'"""[^\n]*Written by nnkit', ""
    # JSON, markup, several lines of text, or bytes that are no text at all.
    OTHER = "another kind of file", rb"(\xef\xbb\xbf)?\s*[\[{<]|.*([\r\n]\S|[\0-\x08\x80-\xff])", ""

    def __init__(self, noun: str, start: bytes, suffixes: str) -> None:
        self.noun, self.start, self.suffixes = noun, re.compile(start, re.DOTALL), suffixes.split()


# While a command runs: why each file must be kept, by its device and inode, which links share.
_protected: ContextVar[dict[tuple[int, int], str] | None] = ContextVar("protected", default=None)


def expanded(path: PathLike) -> Path:
    """With `~` expanded. That of an unknown user stays as it is, where pathlib would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def real_path(path: PathLike) -> Path:
    """Absolute, with `~` expanded and links followed."""
    try:
        return Path(os.path.realpath(expanded(path)))
    except (TypeError, ValueError) as error:
        raise InputError(f"{path!r} is not a path: {error}") from None


def unused_name(path: PathLike) -> str:
    """The path or, if that is taken, the first of `name-2.suffix` and so on that is not."""
    stem, suffix = os.path.splitext(path)  # noqa: PTH122
    names = chain([os.fspath(path)], (f"{stem}-{number}{suffix}" for number in count(2)))
    return next(name for name in names if not os.path.lexists(expanded(name)))


def file_version(path: PathLike) -> Hashable:
    """Differs whenever the file has been written. None if nothing is there."""
    try:
        state = expanded(path).stat()
    except (OSError, ValueError):
        return None
    return state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns


def read_file(path: PathLike) -> bytes:
    protect(path)
    try:
        return expanded(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}") from None


@contextmanager
def one_command() -> Iterator[None]:
    """Until it ends, no file that has been read is replaced."""
    token = _protected.set({})
    try:
        yield
    finally:
        _protected.reset(token)


def protect(path: PathLike, why: str = "it is one of the inputs") -> None:
    if (protected := _protected.get()) is not None:
        with suppress(OSError, ValueError):
            protected[_identity(expanded(path))] = why


def check_writable(path: PathLike, kind: Kind) -> None:
    """Call this before long work too, once the inputs have been read."""
    target = real_path(path)
    with writing(target):
        if not target.parent.exists() and not any(folder.is_file() for folder in target.parents):
            raise InputError(f"Cannot write {path}: there is no such folder")
        if target.is_file() and (why := _why_protected(target) or _why_foreign(target, kind)):
            raise InputError(f"{path} would be overwritten with {kind.noun}, but {why}. Choose another name.")


def write_file(path: PathLike, content: bytes, kind: Kind) -> None:
    if not _holds(real_path(path), content):
        check_writable(path, kind)
        replace_file(path, content)


def write_folder(path: PathLike, files: Mapping[str, bytes], kind: Kind) -> Path:
    """The first file tells the kind of them all. The others are replaced only where it is there too."""
    folder = real_path(path)
    first, *others = (folder / name for name in files)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for target in [first] if first.exists() else others:
        check_writable(target, kind)
    for name, content in files.items():
        replace_file(folder / name, content)
    return folder


def replace_file(path: PathLike, content: bytes) -> None:
    """For a file that is known to be nnkit's own. It then holds either what it held before or all of the content."""
    target = real_path(path)
    with writing(target):
        if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
            target.write_bytes(content)
            return
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with temporary.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full or read-only disk, or a missing folder, into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise_if_exhausted(error, f"Cannot write {path}")
        raise InputError(f"Cannot write {path}: {error.strerror or error}") from error


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _holds(target: Path, content: bytes) -> bool:
    with writing(target):
        return target.is_file() and target.stat().st_size == len(content) and target.read_bytes() == content


def _why_protected(target: Path) -> str:
    return (_protected.get() or {}).get(_identity(target), "")


def _why_foreign(target: Path, kind: Kind) -> str:
    """A mere line of text, such as a placeholder, goes by its name."""
    with target.open("rb") as file:
        head = file.read(HEAD_BYTES)
    found = next((known for known in Kind if known.start.match(head)), None)
    if not head or found is kind or (found is None and target.suffix.lower() in kind.suffixes):
        return ""
    return f"it is {(found or Kind.OTHER).noun}"
