"""A worker's process: answers requests until its standard input closes.

It is started as a script, and imports nothing of nnkit.
"""

import os
import pickle
import runpy
import signal
import sys
from pathlib import Path
from typing import Any


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal interrupts the whole group; the parent decides
    script, lifeline, shared_file = sys.argv[1:]
    if sys.platform == "linux":
        _die_when_closed(int(lifeline))
    incoming, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print from C
    answer = runpy.run_path(script)["answer"]
    shared = runpy.run_path(str(Path(__file__).with_name("shared_arrays.py")))["SharedArrays"]
    inputs, outputs = (shared(int(shared_file), part) for part in range(2))
    while incoming.peek(1):
        request, parcels = pickle.load(incoming)
        try:
            result = answer(request) if parcels is None else _compute(answer, request, inputs.views(parcels), outputs)
            reply: tuple[object, str | None] = result, None
        except Exception as error:
            reply = None, str(error) or type(error).__name__
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _compute(answer: Any, requests: Any, arrays: list[Any], outputs: Any) -> list[Any]:
    outputs.clear()
    parcels = []
    for request, reads in requests:
        if not (made := list(map(outputs.put, answer(request, [arrays[place] for place in reads])))):
            return []
        parcels += made
        arrays += outputs.views(made)
    return parcels


def _die_when_closed(pipe: int) -> None:
    """By SIGIO. A library may hold the GIL, so no thread could notice the parent's death during a run."""
    import fcntl

    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    serve()
