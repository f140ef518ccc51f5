"""One model in LiteRT's interpreter, in this process."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnkit.backends.litert.delegate import left_to_the_cpu, load_delegate
from nnkit.data.arrays import random_inputs
from nnkit.errors import BackendError
from nnkit.graph import Network, Subgraph
from nnkit.tensor import Tensor

RESOLVERS = {
    "XNNPACK": "BUILTIN",
    "Optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "Reference": "BUILTIN_REF",
}


class Session:
    """Runs `part`. The flatbuffer has the inputs and outputs of `network`, in order, but maybe in other shapes."""

    def __init__(self, flatbuffer: bytes, network: Network, part: Subgraph, settings: Mapping[str, Any]) -> None:
        self.flatbuffer = flatbuffer
        with _quoting_litert():
            self._interpreter = interpreter = _open(flatbuffer, settings)
            inputs = _indices(interpreter.get_input_details(), network.input_tensors)
            outputs = _indices(interpreter.get_output_details(), network.output_tensors)
            for tensor, detail in zip(network.input_tensors, interpreter.get_input_details(), strict=False):
                if tuple(detail["shape"]) != tensor.shape:
                    interpreter.resize_tensor_input(detail["index"], tensor.shape)
            interpreter.allocate_tensors()
        self._inputs = [inputs[tensor.name] for tensor in part.inputs]
        self._outputs = [(outputs[tensor.name], tensor) for tensor in part.outputs]
        # The operators that run on LiteRT's own kernels, though there is a delegate.
        self.undelegated, self.is_delegated = left_to_the_cpu(interpreter) if settings["Delegate"] else ([], False)
        self._rehearse(part)

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return [_shaped(array, tensor) for array, (_, tensor) in zip(self._invoke(arrays), self._outputs, strict=True)]

    def _invoke(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        with _quoting_litert():
            for index, array in zip(self._inputs, arrays, strict=True):
                self._interpreter.set_tensor(index, array)
            self._interpreter.invoke()
            return [self._interpreter.get_tensor(index) for index, _ in self._outputs]

    def _rehearse(self, part: Subgraph) -> None:
        """Many kernels reject a type only when they run. Any other failure may be due to the data."""
        try:
            self(*random_inputs(Network((), part.inputs, ())).values())
        except BackendError as error:
            if re.search(r"support|\btypes?\b|in place of", str(error), re.IGNORECASE):
                raise


def _open(flatbuffer: bytes, settings: Mapping[str, Any]) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    delegates = [load_delegate(settings)] if settings["Delegate"] else []
    # XNNPACK is a delegate too, and what it took would pass for the other's.
    kernels = "Optimized" if delegates and settings["Kernels"] == "XNNPACK" else settings["Kernels"]
    return Interpreter(
        model_content=flatbuffer,
        experimental_delegates=delegates,
        experimental_op_resolver_type=OpResolverType[RESOLVERS[kernels]],
        num_threads=settings["Threads"],
    )


def _indices(details: Sequence[dict[str, Any]], tensors: Sequence[Tensor]) -> dict[str, int]:
    """Each tensor's index in the interpreter. A file may list an output twice."""
    distinct = {detail["index"]: detail for detail in details}.values()
    if [np.dtype(detail["dtype"]) for detail in distinct] != [tensor.dtype for tensor in tensors]:
        raise BackendError("the file's inputs and outputs are not those of the network")
    return {tensor.name: detail["index"] for tensor, detail in zip(tensors, distinct, strict=True)}


def _shaped(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    """LiteRT gives some scalars an axis."""
    if array.size != tensor.size:
        raise BackendError(f"LiteRT gives {tensor.name!r} the shape {array.shape} in place of {tensor.shape}")
    return array.reshape(tensor.shape)


@contextmanager
def _quoting_litert() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise BackendError(f"LiteRT says: {' '.join(str(error).split())}") from None
