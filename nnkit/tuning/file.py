"""What tuning found, and the file that holds it, which other processes may be writing too."""

import codecs
import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from nnkit.errors import InputError
from nnkit.files import real_path, replace_file, writing

FORMAT, VERSION = "nnkit-tuning", 1
TOP_LEVEL = 3
# Its optional header, or a row of a kernel's id and three work-group sizes.
COMPUTE_LIBRARY = re.compile(rb"lws\b|[^{;\n]+(;\d+){3}")

MAX_BYTES = 64 * 2**20
LOCK_SECONDS = 60


class ForeignContent(InputError):
    """A file's content is damaged, or is not ours. The message completes the sentence "The file ..."."""


class Key(NamedTuple):
    device: str
    driver: str
    kernel: str  # a digest of the source and the sizes
    shape: str


@dataclass(frozen=True)
class Entry:
    """The schedule that won a search at this level. Its values are only ever compared with a kernel's candidates."""

    key: Key
    level: int
    schedule: dict[str, Any]
    default_ms: float
    tuned_ms: float


def merged(entries: Iterable[Entry]) -> dict[Key, Entry]:
    """For each key, the entry of the highest level and, among those, the last."""
    return {entry.key: entry for entry in sorted(entries, key=lambda entry: entry.level)}


def encode(entries: Iterable[Entry]) -> bytes:
    """Sorted, an entry to a line, so that the file compares well under version control."""

    def line(entry: Entry) -> str:
        fields = dataclasses.asdict(entry)
        return f"\n  {json.dumps(fields.pop('key')._asdict() | fields)}"

    lines = ",".join(map(line, sorted(entries, key=lambda entry: entry.key)))
    return f'{{"format": "{FORMAT}", "version": {VERSION}, "entries": [{lines}\n]}}\n'.encode()


def decode(content: bytes) -> dict[Key, Entry]:
    if not (text := content.removeprefix(codecs.BOM_UTF8).strip()):
        return {}
    if COMPUTE_LIBRARY.match(text):
        raise ForeignContent("is Compute Library's, and names only that library's kernels")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ForeignContent(f"is damaged, or is not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ForeignContent(f'is JSON of another kind, without "format": "{FORMAT}"')
    if _is_count(version := document.get("version")) and version > VERSION:
        raise ForeignContent(f"has version {version}, from a newer nnkit than this one, which reads version {VERSION}")
    _check("it", document, _DOCUMENT_FIELDS)
    return merged(_entry(number, fields) for number, fields in enumerate(document["entries"], 1))


def _entry(number: int, fields: Any) -> Entry:
    _check(f"entry {number}", fields, _ENTRY_FIELDS)
    return Entry(Key(*(fields.pop(name) for name in Key._fields)), **fields)


def _check(what: str, fields: Any, rules: dict[str, Callable[[Any], bool]]) -> None:
    if not isinstance(fields, dict) or fields.keys() != rules.keys():
        raise ForeignContent(f"is damaged: {what} must have exactly the fields {', '.join(rules)}")
    for name, is_valid in rules.items():
        if not is_valid(fields[name]):
            raise ForeignContent(f"is damaged: {what} has an invalid {name}")


def _is_count(value: Any) -> TypeGuard[int]:
    return type(value) is int and 0 <= value < 2**20


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < 1e12


def is_setting(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_count, value))
    is_word = isinstance(value, str) and bool(re.fullmatch(r"\w{0,32}", value, re.ASCII))
    return is_word or _is_count(value) or isinstance(value, bool | None)


_DOCUMENT_FIELDS: dict[str, Callable[[Any], bool]] = {
    "format": lambda value: value == FORMAT,
    "version": lambda value: _is_count(value) and value == VERSION,
    "entries": lambda value: isinstance(value, list),
}
_ENTRY_FIELDS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(Key._fields, lambda value: isinstance(value, str)),
    "level": lambda value: _is_count(value) and 1 <= value <= TOP_LEVEL,
    "schedule": lambda value: isinstance(value, dict) and all(map(is_setting, value.values())),
    "default_ms": _is_time,
    "tuned_ms": _is_time,
}


class TuningFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = real_path(path)

    def read(self) -> dict[Key, Entry]:
        """A missing file has no entries. It takes no lock, since writers replace the file whole."""
        try:
            if not self.path.exists():
                return {}
            if not self.path.is_file():
                raise InputError(f"The tuning file {self.path} is a folder or a device, not a file")
            if self.path.stat().st_size > MAX_BYTES:
                raise ForeignContent(f"is larger than {MAX_BYTES >> 20} MiB")
            return decode(self.path.read_bytes())
        except ForeignContent as cause:
            raise ForeignContent(f"The tuning file {self.path} {cause}. It is left as it is") from None
        except OSError as error:
            raise InputError(f"Cannot read the tuning file {self.path}: {error.strerror}") from error

    def add(self, entries: Iterable[Entry]) -> None:
        """Merges these with what the file holds now. Raises `ForeignContent` rather than overwrite any."""
        import filelock  # here, since another machine tunes without it

        self.read()  # refuses before a lock file is left beside something that is not ours
        if not self.path.parent.is_dir():
            raise InputError(f"Cannot write {self.path}: there is no folder {self.path.parent}")
        lock = Path(f"{self.path}.lock")
        with writing(self.path):
            lock.touch()  # fails at once where no file can be made, which filelock may take for a busy lock
            with filelock.FileLock(lock, timeout=LOCK_SECONDS):
                replace_file(self.path, encode(merged([*self.read().values(), *entries]).values()))
