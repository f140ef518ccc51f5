"""The command that starts the far side, and its streams. No read or write outwaits its deadline, or a Cancel."""

import contextlib
import io
import math
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.headroom import shortage
from nnkit.progress import check_cancelled
from nnkit.runtime.alignment import allocate_aligned
from nnkit.runtime.proxy import frames, plain
from nnkit.runtime.proxy.payloads import NO_MEMORY, kept, lay_out, shared_memory
from nnkit.runtime.proxy.printed import MOST_PRINTED

SILENCE_SECONDS = 15  # without a byte from a machine that sends a beat every second
START_SECONDS = 60  # long enough to type a password
PARTING_SECONDS = 3
POLL_SECONDS = 0.1
SLOWEST_BYTES_PER_SECOND = 50_000
CAN_WAIT = sys.platform != "win32"
MOST_HEADER, MOST_BANNER = 64 << 20, 1 << 20
PACKAGE = Path(__file__).parents[2]

# Has Python run the first line of its input, whether a shell reads this argument again, as with ssh and adb, or not.
# To Python it is a string, the call and a comment. A shell takes the quotes away, and leaves `0;exec(...)#`.
RUN_FIRST_LINE = '''""""0""";exec(open(0,'rb',0,closefd=False).readline())#"'''
CHECK_VERSION = "sys.version_info >= (3, 8) or sys.exit('It needs Python 3.8 or later, not ' + sys.version.split()[0])"
INSTALL_STOCK = (
    f"import pathlib, runpy; runpy.run_path({str(PACKAGE / 'runtime/proxy/stock.py')!a})['install']"
    f"(pathlib.Path({str(PACKAGE.parent)!a}), 'this worker only runs files'); "
)
SERVE_PARENT = "from nnkit.runtime.proxy.server import serve_parent; serve_parent()"


class Silent(Exception):
    """Nothing comes from the other machine."""


class Overdue(Exception):
    """The deadline has passed."""


class Process(ABC):
    """Raises EOFError once the other end is gone. Windows cannot wait on pipes, so it has no deadlines."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self.deadline, self.is_cancellable = math.inf, True
        self._silence = math.inf
        self._requests = self._replies = NO_MEMORY
        self._child: Any = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
        self._owned = [stream for stream in (self._child.stdin, self._child.stdout, self._child.stderr) if stream]
        for stream in self._owned if CAN_WAIT else ():
            os.set_blocking(stream.fileno(), False)

    @abstractmethod
    def meet(self) -> None:
        """Waits for the far side to start."""

    @abstractmethod
    def last_words(self) -> tuple[int, str]:
        """Ends the server, which then prints where it was. Returns its exit status, and what it has printed."""

    @abstractmethod
    def printed(self) -> str:
        """On the command's standard error."""

    def send(self, header: bytes, arrays: Sequence[np.ndarray]) -> None:
        for part in frames.pack(header, *lay_out(arrays, self._requests)):
            self._write(part)

    def receive(self, most_payload: int) -> tuple[str, Any, np.ndarray]:
        """A message's kind, its content and its payload."""
        header, payload = frames.unpack(self._read, self._replies, MOST_HEADER, most_payload)
        match plain.decode(header):
            case [str(kind), content]:
                return kind, content, kept(payload, self._replies)
        raise frames.Damaged("a message has no kind")

    def check_time(self) -> None:
        if self.is_cancellable:
            check_cancelled()
        if time.monotonic() > self.deadline:
            raise Overdue

    def interrupt(self) -> None:
        """From any thread: makes a call that is under way fail."""
        self._child.kill()

    def stop(self) -> None:
        self._child.kill()
        self._child.wait()
        self.disown()

    def disown(self) -> None:
        """Also after a fork, to let go of the parent's process."""
        for file in self._owned:
            file.close()
        self._child.returncode = self._child.returncode or 0

    def _status(self) -> int:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._child.wait(PARTING_SECONDS)
        self._child.kill()
        return self._child.wait()

    def _skip_banner(self, seen: bytearray) -> None:
        while not seen.endswith(frames.GREETING):
            if len(seen) > MOST_BANNER:
                raise frames.Damaged("the command prints without end")
            seen += self._read(1).tobytes()

    def _read(self, size: int) -> np.ndarray:
        block = allocate_aligned(size) if size > 4096 else np.empty(size, np.uint8)
        rest = block.data
        while rest:
            if (count := self._child.stdout.readinto(rest)) == 0:
                raise EOFError
            rest = rest[self._moved(count, self._child.stdout) :]
        return block

    def _write(self, content: Any) -> None:
        rest = memoryview(content)
        while rest:
            try:
                count = self._child.stdin.write(rest)
            except OSError:
                return  # the far side is gone. Reading will say how.
            rest = rest[self._moved(count, self._child.stdin) :]

    def _moved(self, count: int | None, stream: Any) -> int:
        """Waits, if the stream could move no bytes. The time that bytes may take is not the backend's."""
        if count is None:
            self._wait_for(stream)
            return 0
        self.deadline += count / SLOWEST_BYTES_PER_SECOND
        return count

    def _wait_for(self, stream: Any) -> None:
        ready, since = select.poll(), time.monotonic()
        ready.register(stream, select.POLLOUT if stream.writable() else select.POLLIN)
        self.check_time()
        while not ready.poll(POLL_SECONDS * 1000):
            self.check_time()
            if time.monotonic() > since + self._silence:
                raise Silent


class Child(Process):
    """This very Python, with this process's import path. On Linux it shares memory, and dies with this process.

    A bare one has `stock` in the place of nnkit, and so starts in a fifth of the time.
    """

    def __init__(self, label: str, is_bare: bool = False) -> None:
        paths = [*(path or str(PACKAGE.parent) for path in map(str, sys.path)), *[os.curdir] * ("" in sys.path)]
        code = f"import sys; sys.path[:] = sys.argv[5:]; {INSTALL_STOCK * is_bare}{SERVE_PARENT}"
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives until `stop`
        self._folder = tempfile.mkdtemp(prefix="nnkit-")  # for its temporary files, since it may be killed
        watched, held = os.pipe()
        lifeline = os.fdopen(held, "wb", buffering=0)
        with os.fdopen(watched, "rb"), tempfile.TemporaryFile(buffering=0) as file:
            shared, inherited = shared_memory(file.fileno()), [watched, file.fileno()]
            command = [sys.executable, "-P", "-u", "-c", code, label, *map(str, inherited), self._folder, *paths]
            super().__init__(command, stderr=self._log, pass_fds=inherited if sys.platform == "linux" else [])
        self._requests, self._replies = shared
        self._owned += [self._log, lifeline]

    def meet(self) -> None:
        self._skip_banner(bytearray())

    def stop(self) -> None:
        super().stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def last_words(self) -> tuple[int, str]:
        self._child.terminate()
        return self._status(), f"{shortage()}\n{self.printed()}"

    def printed(self) -> str:
        self._log.seek(0)
        return self._log.read(MOST_PRINTED).decode(errors="replace")


class Machine(Process):
    """Any command that starts Python. It is sent nnkit's own code."""

    def __init__(self, command: Sequence[str]) -> None:
        with _deaf_to_interrupts():
            super().__init__([*command, "-u", "-c", RUN_FIRST_LINE], stderr=subprocess.PIPE if CAN_WAIT else None)
        self._printed, self.shortcoming = bytearray(), ""

    def meet(self) -> None:
        source = f"{Path(__file__).with_name('boot.py').read_text('utf-8')}\nboot({len(_archive())})"
        self.deadline = time.monotonic() + START_SECONDS
        self._write(f"import sys; {CHECK_VERSION}; exec({source!a})\n".encode() + _archive())
        try:
            self._skip_banner(banner := bytearray())
        except EOFError:
            self._status()  # its complaint may still be on its way
            self._printed += banner  # adb's shell may complain on this stream
            raise
        self.printed()
        self._printed.clear()
        self._silence = SILENCE_SECONDS
        while (message := self.receive(0))[0] != "ready":  # a slow board's imports are no backend's hang
            self.check_time()
            if message[0] == "ended":
                self._printed += plain.typed(tuple[int, str], message[1])[1].encode(errors="replace")
                raise EOFError
        self.shortcoming = plain.typed(str, message[1])

    def last_words(self) -> tuple[int, str]:
        """Raises EOFError if the supervisor has none."""
        self._hang_up()
        with contextlib.suppress(Overdue, Silent):
            while (message := self.receive(0))[0] != "ended":
                self.check_time()
            return plain.typed(tuple[int, str], message[1])
        raise EOFError

    def printed(self) -> str:
        if self._child.stderr:
            self._printed = (self._printed + (self._child.stderr.read(MOST_PRINTED) or b""))[-MOST_PRINTED:]
        return self._printed.decode(errors="replace")

    def stop(self) -> None:
        """Waits for the far side to clean up, if it still hears."""
        self._hang_up()
        due = self.deadline
        try:
            with contextlib.suppress(EOFError, Overdue, Silent):
                while time.monotonic() < due:
                    self._read(4096)
        finally:
            super().stop()

    def _hang_up(self) -> None:
        self._child.stdin.close()
        self.deadline, self.is_cancellable = time.monotonic() + PARTING_SECONDS, False

    def _wait_for(self, stream: Any) -> None:
        self.printed()  # or a talkative command would fill that pipe, and stall
        super()._wait_for(stream)


@contextlib.contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """For starting a command. Jupyter interrupts its kernel's whole group, which would drop an idle link."""
    with contextlib.ExitStack() as stack:
        if CAN_WAIT:
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


@cache
def _archive() -> bytes:
    """The package without what only shows results. An OpenCL kernel's source is as needed as a module."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(PACKAGE.rglob("*")):
            name = path.relative_to(PACKAGE.parent)
            if path.is_file() and {"__pycache__", "cli", "tutorials", "widgets"}.isdisjoint(name.parts):
                archive.write(path, name)
    return content.getvalue()
