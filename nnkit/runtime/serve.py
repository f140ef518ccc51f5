"""A worker's process: answers requests until its standard input closes.

It is started as a script, and imports nothing of nnkit.
"""

import os
import pickle
import runpy
import signal
import sys


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal interrupts the whole group; the parent decides
    if sys.platform == "linux":
        _die_when_closed(int(sys.argv[1]))
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print from C
    answer = runpy.run_path(sys.argv[2])["answer"]
    while requests.peek(1):
        request = pickle.load(requests)
        try:
            reply: tuple[object, str | None] = answer(request), None
        except Exception as error:
            reply = None, str(error) or type(error).__name__
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _die_when_closed(pipe: int) -> None:
    """By SIGIO. A library may hold the GIL, so no thread could notice the parent's death during a run."""
    import fcntl

    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    serve()
