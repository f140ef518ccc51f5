"""Holding numpy's matrix products to one thread, while samples are what is spread over the cores.

With their own threads, two processes on two cores are several times slower than one. The last bit of a float product
also depends on the number of threads, so this makes a sample's result the same wherever it is worked on.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock, _holders, _limit = threading.Lock(), set[object](), ExitStack()


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int:
    """How many it would use, which heeds the process's affinity and `OMP_NUM_THREADS`."""
    return min((library["num_threads"] for library in _libraries().info()), default=os.cpu_count() or 1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so it lasts until the last thread has left."""
    with _lock:
        if not _holders:
            _limit.enter_context(_libraries().limit(limits=1))
        _holders.add(holder := object())
    try:
        yield
    finally:
        with _lock:
            _holders.discard(holder)
            if not _holders:
                _limit.close()


if sys.platform != "win32":
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
