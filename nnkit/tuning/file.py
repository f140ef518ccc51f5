"""A tuning file on disk, which other processes may be writing too."""

import os
from collections.abc import Iterable
from pathlib import Path

from nnkit.errors import InputError
from nnkit.files import real_path, replace_file, writing
from nnkit.tuning.entries import Entry, ForeignContent, Key, decode, encode, merged

MAX_BYTES = 64 * 2**20
LOCK_SECONDS = 60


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
