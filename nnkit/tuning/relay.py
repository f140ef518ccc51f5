"""Tuning in another process. The results, and the file that holds them, stay in this one."""

from collections.abc import Callable
from dataclasses import replace

from nnkit.errors import warn
from nnkit.runtime import Backend, Workload
from nnkit.tuning.file import Entry, ForeignContent, Key, decode, encode, merged
from nnkit.tuning.tuner import Tuner


class Relay(Tuner):
    """This side: sends what the file and the runtime know, and keeps each result as it arrives."""

    def __init__(self, proxy: Backend) -> None:
        super().__init__(proxy, device="")
        self._setting = proxy.settings["TuningFile"]

    def opening(self) -> tuple[Callable[..., None], bytes]:
        if self._level:
            self._write_file([])  # finds an unwritable path before any time is spent
        return announce_results, encode(merged([*self._memory.values(), *self._stored.values()]).values())

    def hear(self, text: str) -> None:
        try:
            entries = decode(text.encode(errors="replace"))
        except ForeignContent as error:
            return warn(f"A tuning result is ignored, since it {error}")
        self._memory.update(entries)
        if self._level and (unsaved := [entry for key, entry in entries.items() if self._stored.get(key) != entry]):
            self._write_file(unsaved)
        return None

    def localized(self, workload: Workload) -> Workload:
        """To the far side, all that it was sent is the runtime's."""
        if not (report := workload.tuning):
            return workload
        from_file = {key for key, entry in self._stored.items() if self._memory.get(key) == entry}
        kernels = [
            replace(k, origin="file") if k.origin == "runtime" and k.key in from_file else k for k in report.kernels
        ]
        return replace(workload, tuning=replace(report, kernels=kernels, file=self._setting))


def announce_results(backend: Backend, announce: Callable[[str], None], known: bytes) -> None:
    backend._remembered = Announcing(known, announce)


class Announcing(dict[Key, Entry]):
    """The far side's memory of results. It announces each one that a tuner finds or uses."""

    def __init__(self, known: bytes, announce: Callable[[str], None]) -> None:
        super().__init__(decode(known))
        self._announce = announce

    def __setitem__(self, key: Key, entry: Entry) -> None:
        super().__setitem__(key, entry)
        self._announce(encode([entry]).decode())
