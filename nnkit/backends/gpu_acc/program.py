"""A subgraph on the device: its buffers, and its kernels with their arguments set."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit.backends.gpu_acc.device import Device, cl
from nnkit.backends.gpu_acc.kernel import Kernel
from nnkit.graph.subgraph import Subgraph
from nnkit.tensor import Tensor

SLACK = 64  # bytes after each buffer, for a vector load that starts at its last value


class Program:
    """Tensors stay on the device from the subgraph's inputs to its outputs."""

    def __init__(self, subgraph: Subgraph, device: Device, build: Callable[[str], Any]) -> None:
        self._subgraph = subgraph
        self._context = device.context
        self._build = build
        self._queue = cl.CommandQueue(device.context)
        self._lock = threading.Lock()
        self._buffers: dict[str, Any] = {}
        self._launches: list[tuple[Any, Kernel, list[Any]]] = []

    def alias(self, tensor: Tensor, original: Tensor) -> None:
        self._buffers[tensor.name] = self._buffer(original)

    def append(self, kernel: Kernel) -> None:
        handle = cl.Kernel(self._build(kernel.source), kernel.name)
        buffers = [self._buffer(arg) if isinstance(arg, Tensor) else self._upload(arg) for arg in kernel.arguments]
        handle.set_args(*buffers)
        self._launches.append((handle, kernel, buffers))

    def __call__(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        results = [np.empty(tensor.shape, tensor.dtype) for tensor in self._subgraph.outputs]
        with self._lock:
            for tensor, array in zip(self._subgraph.inputs, arrays, strict=True):
                cl.enqueue_copy(self._queue, self._buffers[tensor.name], np.ascontiguousarray(_flip_sign(array)))
            for handle, kernel, _ in self._launches:
                cl.enqueue_nd_range_kernel(self._queue, handle, kernel.global_size, kernel.local_size)
            for tensor, result in zip(self._subgraph.outputs, results, strict=True):
                cl.enqueue_copy(self._queue, result, self._buffers[tensor.name])
        return tuple(map(_flip_sign, results))

    def close(self) -> None:
        self._launches.clear()
        self._buffers.clear()

    def _buffer(self, tensor: Tensor) -> Any:
        if tensor.name not in self._buffers:
            content = np.zeros(tensor.shape, tensor.dtype) if tensor.value is None else _flip_sign(tensor.value)
            self._buffers[tensor.name] = self._upload(content)
        return self._buffers[tensor.name]

    def _upload(self, array: np.ndarray) -> Any:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self._context, flags, hostbuf=array.tobytes() + bytes(SLACK))


def _flip_sign(array: np.ndarray) -> np.ndarray:
    """Between int8 and the device's unsigned storage of it, in either direction."""
    return array ^ np.int8(-128) if array.dtype == np.int8 else array
