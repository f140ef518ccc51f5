"""The worker process: runs graphs on the reference model until its standard input closes.

It is started as a script, and imports nothing of nnkit.
"""

import os
import pickle
import signal
import sys


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal interrupts the whole group; the parent decides
    if sys.platform == "linux":
        _die_when_closed(int(sys.argv[1]))
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the reference model prints from C
    from tosa_tools import tosa_reference_model

    while requests.peek(1):
        flatbuffer, inputs = pickle.load(requests)
        try:
            outputs, status = tosa_reference_model.run(flatbuffer, inputs, tosa_level="EIGHTK")
            reply = outputs, None if status == tosa_reference_model.GraphStatus.TOSA_VALID else status.name
        except Exception as error:
            reply = None, str(error)
        pickle.dump(reply, replies)
        replies.flush()


def _die_when_closed(pipe: int) -> None:
    """By SIGIO. The reference model holds the GIL, so no thread could notice the parent's death during a run."""
    import fcntl

    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    serve()
