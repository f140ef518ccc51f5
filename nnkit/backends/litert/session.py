"""Interpreters in a worker process. LiteRT aborts on some valid input, such as a softmax of 1,001 equal bytes."""

import itertools
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from nnkit.errors import BackendError
from nnkit.formats.arrays import random_inputs
from nnkit.formats.tflite import write_tflite
from nnkit.graph.network import Network
from nnkit.runtime.worker import Worker


class Interpreters(Worker):
    title = "LiteRT"
    script = Path(__file__).with_name("interpret.py")

    def __init__(self) -> None:
        super().__init__()
        self.keys = itertools.count()
        # Sent with the next request, since the garbage collector may end a session in the middle of one.
        self.ended: deque[int] = deque()

    def take_ended(self) -> list[int]:
        keys = []
        with suppress(IndexError):
            while True:
                keys.append(self.ended.pop())
        return keys

    @staticmethod
    def is_noise(line: str) -> bool:
        return line.startswith("INFO")


class Session:
    """One network's interpreter, which is made again if the worker has restarted."""

    def __init__(self, worker: Interpreters, network: Network, resolver: str, threads: int) -> None:
        self.flatbuffer = write_tflite(network)
        self._worker, self._key = worker, next(worker.keys)
        self._setup = (self.flatbuffer, resolver, threads)
        self._shapes = [tensor.shape for tensor in network.output_tensors]
        self._ask(self._setup, None)
        self._rehearse(network)

    def run(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        results = self._ask(None, arrays) or self._ask(self._setup, arrays)
        return tuple(map(np.reshape, results, self._shapes))

    def close(self) -> None:
        self._worker.ended.append(self._key)

    def _ask(self, setup: object, arrays: Sequence[np.ndarray] | None) -> list[np.ndarray]:
        return self._worker.ask((self._key, setup, arrays, self._worker.take_ended()))

    def _rehearse(self, network: Network) -> None:
        """Many kernels reject a type only when they run. Any other failure may be due to the data."""
        try:
            self.run(*random_inputs(network).values())
        except BackendError as error:
            if re.search(r"support|\btypes?\b", str(error), re.IGNORECASE):
                self.close()
                raise
