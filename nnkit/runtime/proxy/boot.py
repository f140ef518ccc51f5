"""What another machine's Python runs first. It unpacks nnkit, and becomes three processes.

The server does the work. The supervisor says that the machine is alive, and how the server ended. Once the supervisor
is gone, by whatever cause, the janitor kills the server and removes the folder. A backend can hold up neither of them.
This keeps to Python 3.8.
"""

from __future__ import annotations

import contextlib
import fcntl
import importlib.util
import io
import json
import os
import resource
import runpy
import select
import shutil
import signal
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

BEAT_SECONDS = 1
TRACEBACK_SECONDS = 1  # that the server gets, to say where it hangs
MOST_PRINTED = 200_000


def boot(archive_size: int) -> NoReturn:
    sys.dont_write_bytecode = True
    sys.path[:] = filter(None, sys.path)  # nothing in the login folder may stand in for a module
    archive = bytearray()
    while len(archive) < archive_size:
        archive += os.read(0, archive_size - len(archive)) or sys.exit(1)
    if not importlib.util.find_spec("numpy"):
        sys.exit(f"It needs numpy, which `{sys.executable} -m pip install numpy` installs.")
    folder = Path(tempfile.mkdtemp(prefix="nnkit-"))
    watched, lifeline = os.pipe()
    janitor = _fork(lambda: _clean_up(folder, watched), closing=[lifeline])
    try:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    except OSError as error:
        sys.exit(f"It cannot unpack nnkit in {folder.parent}: {error.strerror}.")
    frames = runpy.run_path(str(folder / "nnkit/runtime/proxy/frames.py"))
    headroom = runpy.run_path(str(folder / "nnkit/headroom.py"))
    log = os.open(folder / "log", os.O_RDWR | os.O_CREAT | os.O_APPEND)
    os.write(1, frames["GREETING"])
    server = _fork(lambda: _serve(folder, log), closing=[lifeline, watched])
    os.write(lifeline, str(server).encode())

    def say(*message: object) -> None:
        with contextlib.suppress(OSError):  # the server is in the middle of a message, or the link is gone
            fcntl.lockf(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                with open(1, "wb", closefd=False) as out:
                    out.writelines(frames["pack"](json.dumps(message).encode()))
            finally:
                fcntl.lockf(log, fcntl.LOCK_UN)

    status, shortage = _supervise(server, lambda: say("beat", None), headroom["memory_shortage"])
    shortage = shortage or headroom["disk_shortage"](folder)  # the log then lacks the last words
    say("ended", [status, f"{shortage}\n{os.pread(log, MOST_PRINTED, 0).decode(errors='replace')}"])
    os.close(lifeline)
    os.waitpid(janitor, 0)
    os._exit(0)


def _fork(work: Callable[[], object], closing: list[int]) -> int:
    if child := os.fork():
        return child
    try:
        os.setsid()
        for descriptor in closing:
            os.close(descriptor)
        work()
    except BaseException as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _serve(folder: Path, log: int) -> None:
    os.dup2(log, 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash must leave no file
    sys.path.insert(0, str(folder))
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
    os.environ.setdefault("XDG_CACHE_HOME", str(folder))  # where OpenCL drivers keep what they have built
    replies = os.dup(1)
    os.dup2(2, 1)
    import numpy

    shortcoming, numpy_version = "", numpy.lib.NumpyVersion(numpy.__version__)
    if sys.version_info < (3, 11) or numpy_version < "1.24.0":
        found = f"Python {sys.version.split()[0]} with numpy {numpy.__version__}"
        shortcoming = f"{found} runs only the backends that take a file, such as LiteRT and OnnxRuntime"
        runpy.run_path(str(folder / "nnkit/runtime/proxy/stock.py"))["install"](folder, shortcoming)
    elif numpy_version < "2.0.0":
        numpy._set_promotion_state("weak")  # numpy 2's rules for mixing types
    from nnkit.runtime.proxy.server import Server

    server = Server(replies, turns=log)
    server.say("ready", shortcoming)
    server.serve()


def _supervise(server: int, beat: Callable[[], None], shortage_of: Callable[[int], str]) -> tuple[int, str]:
    """The server's exit status, and what it was short of. It is ended when the host hangs up."""
    hang_up, due, last_beat, shortage = select.poll(), None, 0.0, ""
    hang_up.register(0, getattr(select, "POLLRDHUP", select.POLLHUP))
    while not (ended := os.waitpid(server, os.WNOHANG))[0]:
        shortage = shortage_of(server) or shortage
        if due:
            time.sleep(0.01)
            if time.monotonic() > due:
                os.kill(server, signal.SIGKILL)
        elif hang_up.poll(100):
            os.kill(server, signal.SIGTERM)
            due = time.monotonic() + TRACEBACK_SECONDS
        elif time.monotonic() > last_beat + BEAT_SECONDS:
            last_beat = time.monotonic()
            beat()
    return -os.WTERMSIG(ended[1]) if os.WIFSIGNALED(ended[1]) else os.WEXITSTATUS(ended[1]), shortage


def _clean_up(folder: Path, watched: int) -> None:
    os.close(0)
    with open(watched, "rb") as lifeline:
        server = lifeline.read()
    if server:
        with contextlib.suppress(OSError):
            os.killpg(int(server), signal.SIGKILL)  # with whatever a backend has started
    shutil.rmtree(folder, ignore_errors=True)
