"""Elementwise operators on narrow integers, as a table of the operator's definition at every input."""

import math

import numpy as np

from nnkit.backends.gpu_acc.generic.source import Source, broadcast_index
from nnkit.backends.gpu_acc.kernel import Kernel
from nnkit.graph import Layer
from nnkit.tensor import Tensor

MOST_ENTRIES = 2**16


def every_value(dtype: np.dtype) -> np.ndarray:
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


def _index_of(source: Source, tensor: Tensor, index: str) -> str:
    """Where a tensor's value is in `every_value`."""
    return f"({source.stored(tensor, index)} + {-np.iinfo(tensor.dtype).min})"


def fits_a_table(layer: Layer) -> bool:
    tensors = (*layer.inputs, *layer.outputs)
    is_per_tensor = all(not tensor.quantization or tensor.quantization.axis is None for tensor in tensors)
    entries = math.prod(2**tensor.bits for tensor in layer.inputs)
    return is_per_tensor and all(tensor.is_integer for tensor in layer.inputs) and entries <= MOST_ENTRIES


def look_up(layer: Layer) -> Kernel:
    y, source = layer.outputs[0], Source("look_up")
    grids = np.meshgrid(*(every_value(tensor.dtype) for tensor in layer.inputs), indexing="ij")
    with np.errstate(all="ignore"):
        table = Tensor.constant(f"{y.name}/<table>", layer.attributes.compute(layer.operands, *grids))
    entry = " * 256 + ".join(_index_of(source, x, broadcast_index(x.shape, y.shape)) for x in layer.inputs)
    raw = Tensor(y.shape, y.dtype, name=y.name)
    return source.kernel(y.size, source.store(raw, "i", source.stored(table, entry)))
