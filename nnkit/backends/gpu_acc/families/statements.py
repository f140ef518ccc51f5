"""An elementwise layer as statements on vectors of floats. Integers are held as floats too, as the device stores them.

There is one statement for each step, so that the compiler rounds where CpuRef does.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc import formulas
from nnkit.backends.gpu_acc.families.shapes import are_plain
from nnkit.backends.gpu_acc.kernel import stored_zero_point
from nnkit.backends.gpu_acc.source import literal
from nnkit.graph import Layer
from nnkit.ops.fused import REAL_BOUNDS
from nnkit.tensor import Tensor

FLOATS = (np.float32, np.float16)
TRUNCATED = {"int32": "CONVERT(float, CONVERT(int, a))", "uint8": "CONVERT(float, CONVERT(int, a) & 255)"}


def has_statements(layer: Layer) -> bool:
    if all(tensor.dtype in FLOATS for tensor in (*layer.inputs, *layer.outputs)):
        return formulas.formula(layer, formulas.FLOAT) is not None
    if not (formulas.is_elementwise(layer) and layer.variable_inputs):
        return False
    x, y = layer.inputs[0], layer.outputs[0]
    real, whole = (x, y) if x.is_float else (y, x)
    if real.dtype != np.float32 or not whole.is_integer:
        return False
    if isinstance(layer.attributes, ops.Cast):
        return whole.dtype.name in TRUNCATED
    return isinstance(layer.attributes, ops.Quantize | ops.Dequantize) and are_plain(whole)


def statements(layer: Layer, read: Callable[[Tensor], str], sizes: dict[str, float]) -> Iterator[str]:
    """They leave the result in `value`. Most constants go into `sizes`, so that layers can share a build."""
    for name, x in zip("ab", layer.inputs, strict=False):
        yield f"{name} = {_constant(float(x.value.flat[0]), sizes) if x.value is not None and x.size == 1 else read(x)}"
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    if isinstance(operator, ops.Quantize) and y.quantization:
        scale, zero_point = _parameters(y, sizes)
        yield f"a = a != a ? (floats)0 : divide(a, {scale})"
        yield f"value = nearest_{operator.ties}(limit(a, -{zero_point}, 255 - {zero_point})) + {zero_point}"
    elif isinstance(operator, ops.Dequantize) and x.quantization:
        yield "value = (a - {1}) * {0}".format(*_parameters(x, sizes))
    else:
        yield f"value = {TRUNCATED.get(y.dtype.name) or formulas.formula(layer, formulas.FLOAT)}"
    if activation := getattr(operator, "activation", None):
        yield f"value = limit(value, {', '.join(map(literal, REAL_BOUNDS[activation]))})"


def inputs_in_memory(layers: Sequence[Layer]) -> list[Tensor]:
    """A single constant goes into the source or its sizes instead."""
    made = {layer.outputs[0].name for layer in layers}
    read = {tensor.name: tensor for layer in layers for tensor in layer.inputs if tensor.name not in made}
    return [tensor for tensor in read.values() if tensor.size > 1 or not tensor.is_constant]


def as_macro(lines: list[str]) -> str:
    return "".join(f"\\\n    {line}; " for line in lines)


def _constant(value: float, sizes: dict[str, float]) -> str:
    """The compiler should see a round one, such as an exponent."""
    if (2 * value).is_integer():
        return literal(value)
    sizes[name := f"CONSTANT_{len(sizes)}"] = value
    return name


def _parameters(tensor: Tensor, sizes: dict[str, float]) -> tuple[str, str]:
    scale, zero_point = f"SCALE_{len(sizes)}", f"ZERO_POINT_{len(sizes)}"
    sizes |= {scale: float(tensor.scale), zero_point: float(stored_zero_point(tensor))}
    return scale, zero_point
