"""A stand-in for an array, which turns the numpy that is done to it into layers, and the rewriting that uses it.

An operator that a target lacks is rewritten by running its own definition on these. A target's choice of rewrites
applies again and again, until it has every layer.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nnkit import ops
from nnkit.errors import UnsupportedError
from nnkit.graph import Emitter, Layer, Names
from nnkit.tensor import Quantization, Shape, Tensor, TensorInfo


class Term(NDArrayOperatorsMixin):
    def __init__(self, emitter: "Legalizer", tensor: Tensor) -> None:
        self.emitter, self.tensor = emitter, tensor
        self.shape, self.ndim, self.dtype = tensor.shape, tensor.rank, tensor.dtype

    def lift(self, value: Any, dtype: Any = None) -> "Term":
        """A number or an array as a constant, by default of this term's type."""
        if isinstance(value, Term):
            return value
        return self.constant(np.asarray(value, dtype or self.dtype))

    def constant(self, value: np.ndarray, quantization: Quantization | None = None, role: str = "constant") -> "Term":
        return Term(self.emitter, self.emitter.constant(f"{self.emitter.origin}/{role}", value, quantization))

    def apply_all(self, operator: ops.Operator, *others: Any, like: Sequence[TensorInfo] = ()) -> list["Term"]:
        inputs = [self.tensor, *(self.lift(other).tensor for other in others)]
        return [Term(self.emitter, t) for t in self.emitter.apply(self.emitter.origin, operator, inputs, like)]

    def apply(self, operator: ops.Operator, *others: Any, like: TensorInfo | None = None) -> "Term":
        return self.apply_all(operator, *others, like=[like] if like else ())[0]

    def reshape(self, shape: Shape) -> "Term":
        return self if shape == self.shape else self.apply(ops.Reshape(shape=shape))

    def astype(self, dtype: Any) -> "Term":
        return self if self.dtype == dtype else self.apply(ops.Cast(dtype=np.dtype(dtype).name))

    def swapaxes(self, first: int, second: int) -> "Term":
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self if order == sorted(order) else self.apply(ops.Transpose(permutation=tuple(order)))

    @property
    def T(self) -> "Term":
        return self.swapaxes(0, 1)

    def take(self, indices: np.ndarray, axis: int) -> "Term":
        if np.array_equal(indices, np.arange(self.shape[axis])):
            return self
        return self.apply(ops.Gather(axis=axis, from_end=False), self.lift(indices, np.int32))

    def clip(self: Any, low: float, high: float) -> Any:
        return np.minimum(np.maximum(self, low), high)

    def sum(self, axes: int | tuple[int, ...], keepdims: bool = False) -> "Term":
        return self.apply(ops.Reduce(function="sum", axes=tuple(np.ravel(axes).tolist()), keep_dims=keepdims))

    def __getitem__(self, index: Any) -> "Term":
        items = list(index) if isinstance(index, tuple) else [index]
        gap = items.index(...) if ... in items else len(items)
        items[gap : gap + 1] = [slice(None)] * (self.ndim - len(items) + (... in items))
        slices = [item if isinstance(item, slice) else slice(item, item + 1) for item in items]
        operator = ops.StridedSlice(
            begin=tuple(part.start for part in slices),
            end=tuple(part.stop for part in slices),
            stride=tuple(part.step or 1 for part in slices),
            drop_axes=tuple(axis for axis, item in enumerate(items) if not isinstance(item, slice)),
        )
        return self.apply(operator)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc not in UFUNCS:
            raise UnsupportedError(f"there is no operator for {ufunc.__name__}")
        first, *others = map(self.lift, inputs)
        meaning = UFUNCS[ufunc]
        return first.apply(meaning, *others) if isinstance(meaning, ops.Operator) else meaning(first, *others)

    def __array_function__(self, function: Callable[..., Any], _: Any, arguments: Any, options: Any) -> Any:
        if function not in FUNCTIONS:
            raise UnsupportedError(f"there is no operator for {function.__name__}")
        return FUNCTIONS[function](*arguments, **options)


def erf(x: Any) -> Any:
    """From GELU, which has it inside."""
    z = x.clip(-6, 6) * math.sqrt(2)
    return np.where(z == 0, z, 2 * z.apply(ops.Activation(function="gelu")) / z - 1)


def _where(condition: Any, a: Any, b: Any) -> Term:
    known = a if isinstance(a, Term) else b
    return known.lift(condition, bool).apply(ops.Select(), known.lift(a), known.lift(b))


def _split(x: Term, parts: int, axis: int = 0) -> list[Term]:
    return x.apply_all(ops.Splitter(axis=axis, sizes=(x.shape[axis] // parts,) * parts))


def _take_rows(x: Term, indices: Term, axis: int) -> Term:
    """`numpy.take_along_axis`, for indices [batch, n, 1] into [batch, rows, channels]."""
    return x.apply(ops.Gather(axis=axis, batch_dims=axis, from_end=False), indices.reshape(indices.shape[:-1]))


def _matmul(a: Term, b: Term) -> Term:
    if a.ndim == b.ndim == 2 and b.tensor.is_constant:
        return a.apply(ops.FullyConnected(), b.T)
    return a.apply(ops.BatchMatMul(), b)


UFUNCS: dict[np.ufunc, ops.Operator | Callable[..., Any]] = {
    np.add: ops.Addition(),
    np.subtract: ops.Subtraction(),
    np.multiply: ops.Multiplication(),
    np.divide: ops.Division(),
    np.maximum: ops.Maximum(),
    np.minimum: ops.Minimum(),
    np.matmul: _matmul,
    np.tanh: ops.Activation(function="tanh"),
    np.power: ops.ElementwiseBinary(function="power"),
    np.mod: ops.ElementwiseBinary(function="floor_mod"),
    np.arctan2: ops.ElementwiseBinary(function="atan2"),
    np.negative: ops.ElementwiseUnary(function="neg"),
    np.rint: ops.ElementwiseUnary(function="round"),
    **{
        getattr(np, name): ops.ElementwiseUnary(function=name)
        for name in ["abs", "cos", "exp", "floor", "log", "sin", "sqrt", "square"]
    },
    **{getattr(np, name): ops.Comparison(function=name) for name in ["equal", "not_equal", "greater", "less"]},
    np.expm1: lambda x: np.exp(x) - 1,
    np.logaddexp: lambda a, b: np.maximum(a, b) + np.log(1 + np.exp(-abs(a - b))),
    np.fmod: lambda a, b: np.where(a < 0, -(-a % np.maximum(b, -b)), a % np.maximum(b, -b)),
    np.tan: lambda x: np.sin(x) / np.cos(x),
    np.arcsin: lambda x: np.arctan2(x, np.sqrt((1 - x) * (1 + x))),
    np.arccos: lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x),
    np.arctan: lambda x: np.arctan2(x, np.ones(x.shape)),
    np.sinh: lambda x: np.tanh(x) * np.cosh(x),
    np.cosh: lambda x: (np.exp(x) + np.exp(-x)) / 2,
    np.arcsinh: lambda x: np.log(abs(x) + np.sqrt(x * x + 1)) * x.apply(ops.ElementwiseUnary(function="sign")),
    np.arccosh: lambda x: np.log(x + np.sqrt((x - 1) * (x + 1))),
    np.arctanh: lambda x: np.log((1 + x) / (1 - x)) / 2,
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == np.inf,
    np.invert: lambda x: x.apply(ops.ElementwiseBinary(function="bitwise_xor"), ~np.zeros((), x.dtype)),
}

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.clip: Term.clip,
    np.hsplit: lambda x, parts: _split(x, parts, axis=1),
    np.isneginf: lambda x: x == -np.inf,
    np.isposinf: lambda x: x == np.inf,
    np.ones_like: lambda x: np.ones(x.shape, x.dtype),
    np.pad: lambda x, padding, constant_values=0: x.apply(ops.Pad(padding=tuple(padding), value=constant_values)),
    np.split: _split,
    np.stack: lambda parts: parts[0].apply(ops.Stack(axis=0), *parts[1:]),
    np.take_along_axis: _take_rows,
    np.where: _where,
}


# From a layer and a term for each input to a term for each output, or to None if the layer will do as it is.
Rewrite = Callable[[Layer, Sequence[Term]], Term | Sequence[Term] | None]


def legalize(layer: Layer, rewrite: Rewrite, names: Names | None = None, origin: str = "") -> list[Layer]:
    """Layers that `rewrite` leaves alone, and that write this one's outputs. New names start with `origin`."""
    own = (tensor.name for tensor in (*layer.inputs, *layer.outputs))
    legalizer = Legalizer(rewrite, names or Names(own), origin or layer.name)
    legalizer.keep(layer)
    return [legalizer.with_final_names(part) for part in legalizer.layers]


class Legalizer(Emitter):
    def __init__(self, rewrite: Rewrite, names: Names, origin: str) -> None:
        super().__init__(names)
        self.origin, self._rewrite = origin, rewrite
        self._unclaimed: set[str] = set()  # new tensors, which may yet turn out to be a layer's output
        self._renamed: dict[str, Tensor] = {}

    def keep(self, layer: Layer) -> None:
        if (results := self._rewrite(layer, [Term(self, tensor) for tensor in layer.inputs])) is None:
            self.layers.append(layer)
        else:
            for result, output in zip([results] if isinstance(results, Term) else results, layer.outputs, strict=True):
                self._deliver(result.tensor, output)
        self._unclaimed.update(tensor.name for tensor in layer.outputs)

    def with_final_names(self, layer: Layer) -> Layer:
        def final(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
            return tuple(final([self._renamed[t.name]])[0] if t.name in self._renamed else t for t in tensors)

        return replace(layer, inputs=final(layer.inputs), outputs=final(layer.outputs)) if self._renamed else layer

    def _deliver(self, result: Tensor, output: Tensor) -> None:
        if result.name in self._unclaimed and result.info == output.info:
            self._unclaimed.remove(result.name)
            self._renamed[result.name] = output
        else:
            self.layers.append(Layer(output.name, ops.Reshape(shape=output.shape), (result,), (output,)))
