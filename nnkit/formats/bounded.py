"""Reading layers whose sizes depend on the data, into a network whose shapes are static.

Such a tensor has room for the most that it can hold, and an `Extent` that says how much of one axis is real. Each
layer that reads one passes the extent on, or has the spare entries masked first, or is refused.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnkit import ops
from nnkit.formats.bounded_axes import neutral, output_axis, refuse_to_follow, reshaped_axis
from nnkit.graph import Emitter, Layer, Names, Network
from nnkit.graph.emitter import Declare
from nnkit.graph.network import Extent
from nnkit.limits import limits
from nnkit.ops import Trait
from nnkit.passes.rewriting import names_in, rewire
from nnkit.tensor import Shape, Tensor, TensorInfo

Extents = list[Extent | None]  # one for each input
ENDLESS = 2**63 - 1  # turns of a loop
LESS = ops.Comparison(function="less")
# In a shape that is followed at load, this plus n stands for the nth size that only a run knows.
UNKNOWN_SIZE = -(2**31)


class Size(NamedTuple):
    """A size that only a run knows."""

    most: int
    length: Tensor


class BoundedEmitter(Emitter):
    def __init__(self, names: Names | None = None) -> None:
        super().__init__(names)
        self.extents: dict[str, Extent] = {}  # by tensor
        self._shapes: dict[str, Tensor] = {}  # the tensors that hold sizes, as constants with UNKNOWN_SIZE in them
        self._unknown_sizes: list[Size] = []
        # Two tensors are known to be equally long only if one tensor holds both lengths, so each is made once.
        self._capped: dict[tuple[str, int], Tensor] = {}
        self._complements: dict[str, str] = {}  # for a length that is a constant less another length, that other
        self._found: dict[str, Tensor] = {}  # `non_zero` of each tensor, so that a mask used twice has one count

    def emit(
        self, origin: str, operator: ops.Operator, inputs: Sequence[Tensor], declare: Declare
    ) -> tuple[Tensor, ...]:
        if not self.extents:
            return super().emit(origin, operator, inputs, declare)
        extents = [self.extents.get(tensor.name) for tensor in inputs]
        if not any(extents):
            outputs = super().emit(origin, operator, inputs, declare)
            self._follow_arithmetic(origin, operator, inputs, outputs[0])
            return self._follow_sizes(operator, inputs, outputs)
        if isinstance(operator, ops.Mean) and extents[0] and extents[0].axis in operator.sorted_axes(inputs[0].rank):
            return self._mean(origin, operator, inputs[0], declare)
        if isinstance(operator, ops.Concat) and any(e and e.axis == operator.axis % inputs[0].rank for e in extents):
            return self._join(origin, operator.axis % inputs[0].rank, inputs, declare)
        inputs = self._prepared(origin, operator, list(inputs), extents)
        outputs = super().emit(origin, operator, inputs, declare)
        extent = self._passed_on(origin, Layer(origin, operator, tuple(inputs), outputs), extents)
        self.extents.update((tensor.name, extent) for tensor in outputs if extent)
        return outputs

    def bounded(self, origin: str, x: Tensor, axis: int, length: Tensor) -> Tensor:
        """A copy of `x`, of which only `length` entries along the axis count."""
        result = x.info.named(self.names.claim(f"{origin}/bounded"))
        self.keep(Layer(result.name, ops.Reshape(shape=x.shape), (x,), (result,)))  # a constant must not stay one
        length = length if length.shape == () else self._plain(origin, ops.Reshape(shape=()), length)
        length = length if length.dtype == np.int32 else self._plain(origin, ops.Cast(dtype="int32"), length)
        self.extents[result.name] = Extent(axis, length)
        return result

    def counted(self, origin: str, operator: ops.Operator, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The outputs of an operator whose last one counts the rows of the others."""
        *outputs, count = self.at_static_sizes(origin, operator, *inputs)
        if count.value is not None:
            return tuple(self.constant(t.name, np.asarray(t.value)[: count.value.item()]) for t in outputs)
        self.extents.update((tensor.name, Extent(0, count)) for tensor in outputs)
        return tuple(outputs)

    def non_zero(self, origin: str, x: Tensor) -> Tensor:
        if x.is_constant or x.name not in self._found:
            self._found[x.name] = self.counted(origin, ops.NonZero(), self.masked(origin, x, 0))[0]
        return self._found[x.name]

    def masked(self, origin: str, x: Tensor, fill: Any) -> Tensor:
        """With `fill` in its spare entries, and no extent."""
        if not (extent := self.extents.get(x.name)):
            return x
        filler = self.constant(f"{origin}/fill", x.quantize(fill), x.quantization)
        return self._plain(origin, ops.Select(), self._is_real(origin, x.shape, extent), x, filler)

    def first(self, origin: str, x: Tensor, axis: int, end: Tensor) -> Tensor:
        """`x[:end]` along an axis, for an end that only a run knows."""
        extent = self.extents.get(x.name)
        refuse_to_follow(extent and extent.axis != axis, origin, "a second axis of unknown size")
        if end.value is not None and end.value.item() >= 0 and extent:
            most, length = self._at_most(origin, Size(x.shape[axis], extent.length), end.value.item())
            return self.bounded(origin, self._with_room(origin, x, axis, most), axis, length)
        known = self._size_in(end)
        fits = known and (known.length is extent.length if extent else known.most <= x.shape[axis])
        if known and fits and known.length.name not in self._complements:  # a difference may be negative
            return self.bounded(origin, self._with_room(origin, x, axis, known.most), axis, known.length)
        size = extent.length if extent else self._integer(origin, x.shape[axis])
        end = self._plain(origin, ops.Minimum(), end, self.constant(origin, np.array(x.shape[axis], end.dtype)))
        end = self._from_start(origin, self._plain(origin, ops.Cast(dtype="int32"), end), size)
        end = self._plain(
            origin, ops.Maximum(), self._plain(origin, ops.Minimum(), end, size), self._integer(origin, 0)
        )
        return self.bounded(origin, x, axis, end)

    def filled_up(self, origin: str, x: Tensor, axis: int, total: int, spare: Tensor, fill: Any) -> Tensor:
        """Pads by `spare`, which must be `total` less the length. So the result has a static shape again."""
        extent = self.extents.get(x.name)
        is_known = extent and (extent.axis, extent.length.name) == (axis, self._complements.get(spare.name))
        refuse_to_follow(not is_known, origin, "padding, except up to a fixed size")
        x = self._with_room(origin, self.masked(origin, x, fill), axis, min(total, x.shape[axis]))
        padding = tuple((0, (total - size) * (other == axis)) for other, size in enumerate(x.shape))
        return self._plain(origin, ops.Pad(padding=padding, value=fill), x)

    def top_k(self, origin: str, operator: ops.TopK, x: Tensor, k: Extent | None) -> tuple[Tensor, ...]:
        """`k` is how many of the operator's own `k` count, if only a run knows that."""
        extent, axis = self.extents.get(x.name), operator.axis % x.rank
        if extent and extent.axis == axis:
            x = self.masked(origin, x, neutral(origin, "max" if operator.largest else "min", x))
        elif k:
            refuse_to_follow(extent, origin, "a second axis of unknown size")
        results = self.apply(origin, replace(operator, k=min(operator.k, x.shape[axis])) if k else operator, [x])
        return tuple(self.bounded(origin, result, axis, k.length) if k else result for result in results)

    def extents_of(self, outputs: Iterable[Tensor]) -> tuple[tuple[str, Extent], ...]:
        return tuple((tensor.name, self.extents[tensor.name]) for tensor in outputs if tensor.name in self.extents)

    def shape_of(self, origin: str, x: Tensor, dtype: Any) -> Tensor:
        """The shape that a run finds."""
        sizes = np.array(x.shape, dtype)
        if not (extent := self.extents.get(x.name)):
            return self.constant(f"{origin}/constant", sizes)
        length = self._plain(origin, ops.Cast(dtype=sizes.dtype.name), extent.length)
        is_open = self.constant(f"{origin}/axis", np.arange(x.rank) == extent.axis)
        result = self._plain(origin, ops.Select(), is_open, length, self.constant(f"{origin}/sizes", sizes.copy()))
        sizes[extent.axis] = self._mark(Size(x.shape[extent.axis], extent.length))
        self._shapes[result.name] = Tensor.constant(result.name, sizes)
        return result

    def sizes_in(self, shape: Tensor) -> tuple[Tensor, Extent | None]:
        """For a tensor that came from `shape_of`, a constant with the most of its unknown size, and that size."""
        if shape.name not in self._shapes:
            return shape, None
        sizes = np.array(self._shapes[shape.name].value).ravel()
        axis, *others = np.flatnonzero(sizes < UNKNOWN_SIZE // 2).tolist()
        refuse_to_follow(others, shape.name, "a second axis of unknown size")
        sizes[axis], length = self._unknown_sizes[sizes[axis] - UNKNOWN_SIZE]
        return Tensor.constant(shape.name, sizes), Extent(axis, length)

    def known_entries(self, sizes: Tensor) -> list[int | None]:
        """Of a list of sizes that is put together in a run, the entries that are known at load."""
        maker = next((layer for layer in reversed(self.layers) if layer.outputs[0].name == sizes.name), None)
        parts = maker.inputs if maker and isinstance(maker.attributes, ops.Stack | ops.Concat) else [sizes]
        return [entry for t in parts for entry in ([None] * t.size if t.value is None else t.value.ravel().tolist())]

    def loop(self, origin: str, starts: Sequence[Tensor], trace: Callable[..., Sequence[Tensor]]) -> tuple[Tensor, ...]:
        """One layer for a loop. `starts` are the most turns, the condition and the carried values."""
        infos = (TensorInfo((), np.dtype(np.int64)), *(tensor.info for tensor in starts[1:]))
        places = [info.named(self.names.claim(f"{origin}/turn")) for info in infos]
        mark, found, capped = len(self.layers), dict(self._found), dict(self._capped)
        results = tuple(trace(*places))
        body, self._found, self._capped = tuple(self.layers[mark:]), found, capped
        del self.layers[mark:]
        carried = len(starts) - 2
        pairs = zip(starts[2:], results[1 : 1 + carried], strict=True)
        changes = any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in pairs)
        refuse_to_follow(
            changes or any(t.name in self.extents for t in (*starts, *results)), origin, "values that change size"
        )
        own = {tensor.name for tensor in (*places, *(made for layer in body for made in layer.outputs))}
        read = (*(tensor for layer in body for tensor in layer.inputs), *results)
        outer = tuple({t.name: t for t in read if not t.is_constant and t.name not in own}.values())
        most = limits.loop_turns if starts[0].value is None else starts[0].value.item()
        operator = ops.Loop(
            body=body,
            body_inputs=(*places, *outer),
            body_outputs=results,
            carried=carried,
            capacity=max(min(most, limits.loop_turns), 0),
        )
        *outputs, turns = self.at_static_sizes(origin, operator, *starts, *outer)
        self.extents.update((tensor.name, Extent(0, turns)) for tensor in outputs[carried:])
        return tuple(outputs)

    def at_static_sizes(self, origin: str, operator: ops.Operator, *inputs: Tensor) -> tuple[Tensor, ...]:
        """A layer that takes its inputs at their static sizes."""
        name = f"{origin}/{type(operator).__name__.lower()}"
        return super().emit(origin, operator, inputs, lambda made: [i.named(self.names.claim(name)) for i in made])

    def _plain(self, origin: str, operator: ops.Operator, *inputs: Tensor) -> Tensor:
        return self.at_static_sizes(origin, operator, *inputs)[0]

    def _integer(self, origin: str, value: Any) -> Tensor:
        return self.constant(f"{origin}/constant", np.asarray(value, np.int32))

    def _is_real(self, origin: str, shape: Shape, extent: Extent) -> Tensor:
        limits.check(
            "memory_bytes", 4 * shape[extent.axis], f"The size in bytes of the positions that {origin!r} masks"
        )
        places = np.arange(shape[extent.axis], dtype=np.int32).reshape(-1, *(1,) * (len(shape) - extent.axis - 1))
        return self._plain(origin, LESS, self._integer(origin, places), extent.length)

    def _from_start(self, origin: str, indices: Tensor, size: Tensor) -> Tensor:
        size = self._plain(origin, ops.Cast(dtype=indices.dtype.name), size)
        is_negative = self._plain(origin, LESS, indices, self.constant(origin, np.zeros((), indices.dtype)))
        return self._plain(
            origin, ops.Select(), is_negative, self._plain(origin, ops.Addition(), indices, size), indices
        )

    def _with_room(self, origin: str, x: Tensor, axis: int, room: int) -> Tensor:
        ends = tuple(room if other == axis else None for other in range(x.rank))
        return x if room == x.shape[axis] else self._plain(origin, ops.StridedSlice(begin=(0,) * x.rank, end=ends), x)

    def _mark(self, size: Size) -> int:
        self._unknown_sizes.append(size)
        return UNKNOWN_SIZE + len(self._unknown_sizes) - 1

    def _size_in(self, tensor: Tensor) -> Size | None:
        marked = self._shapes.get(tensor.name) if tensor.size == 1 else None
        return self._unknown_sizes[np.asarray(marked.value).item() - UNKNOWN_SIZE] if marked else None

    def _at_most(self, origin: str, size: Size, cap: int) -> Size:
        if cap >= size.most:
            return size
        if (key := (size.length.name, cap)) not in self._capped:
            self._capped[key] = self._plain(origin, ops.Minimum(), size.length, self._integer(origin, cap))
        return Size(cap, self._capped[key])

    def _follow_arithmetic(self, origin: str, operator: ops.Operator, inputs: Sequence[Tensor], output: Tensor) -> None:
        """`min(n, 100)` and `100 - n` are sizes too."""
        size = next(filter(None, map(self._size_in, inputs)), None)
        fixed = next((t.value.item() for t in inputs if t.value is not None and t.size == 1 and t.is_integer), -1)
        if not size or fixed < 0:
            return
        if operator == ops.Minimum():
            size = self._at_most(origin, size, fixed)
        elif operator == ops.Subtraction() and inputs[0].is_constant and fixed < -UNKNOWN_SIZE:
            taken = self._at_most(origin, size, fixed).length
            rest = self._plain(origin, operator, self._integer(origin, fixed), taken)
            self._complements[rest.name], size = size.length.name, Size(fixed, rest)
        else:
            return
        self._shapes[output.name] = Tensor.constant(output.name, np.full(output.shape, self._mark(size), output.dtype))

    def _mean(self, origin: str, mean: ops.Mean, x: Tensor, declare: Declare) -> tuple[Tensor, ...]:
        refuse_to_follow(not x.is_float, origin, "a mean of integers along them")
        axis, length = self.extents[x.name]
        others = math.prod(x.shape[other] for other in mean.sorted_axes(x.rank) if other != axis)
        (total,) = self.apply(origin, ops.Reduce(function="sum", axes=mean.axes, keep_dims=mean.keep_dims), [x])
        count = self._plain(origin, ops.Multiplication(), length, self._integer(origin, others))
        return self.emit(
            origin, ops.Division(), [total, self._plain(origin, ops.Cast(dtype=x.dtype.name), count)], declare
        )

    def _follow_sizes(
        self, operator: ops.Operator, inputs: Sequence[Tensor], outputs: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        """Shapes are taken apart and put together before they are used. The sizes that are known become constants."""
        known = tuple(self._shapes.get(tensor.name, tensor) for tensor in inputs)
        keeps_values = Trait.MOVES_VALUES in operator.traits or operator in (
            ops.Cast(dtype="int32"),
            ops.Cast(dtype="int64"),
        )
        if outputs[0].is_constant or not (keeps_values and all(tensor.is_constant for tensor in known)):
            return outputs
        if isinstance(operator, ops.Gather | ops.GatherNd | ops.OneHot) and not inputs[1].is_constant:
            return outputs
        values = self.fold(Layer(outputs[0].name, operator, known, outputs))
        self._shapes.update((t.name, t) for t in values if np.any(np.asarray(t.value) < UNKNOWN_SIZE // 2))
        return tuple(made if made.name in self._shapes else value for made, value in zip(outputs, values, strict=True))

    def _join(self, origin: str, axis: int, parts: Sequence[Tensor], declare: Declare) -> tuple[Tensor, ...]:
        """The parts with their spare entries, and then those that are real moved up."""
        flags = []
        for part in parts:
            extent = self.extents.get(part.name, Extent(axis, self._integer(origin, part.shape[axis])))
            refuse_to_follow(extent.axis != axis, origin, "a second axis of unknown size")
            flags.append(self._is_real(origin, (part.shape[axis],), extent._replace(axis=0)))
        rows = self.non_zero(origin, self._plain(origin, ops.Concat(axis=0), *flags))
        (places,) = self.apply(origin, ops.Reshape(shape=(-1,)), [rows])
        return self.emit(
            origin, ops.Gather(axis=axis), [self._plain(origin, ops.Concat(axis=axis), *parts), places], declare
        )

    def _prepared(self, origin: str, operator: Any, inputs: list[Tensor], extents: Extents) -> list[Tensor]:
        """The inputs, with nothing in their spare entries that could fail or count."""
        x, extent = inputs[0], extents[0]
        if isinstance(operator, ops.Gather | ops.GatherNd | ops.RoiAlign):
            inputs[-1] = self.masked(origin, inputs[-1], 0)
        if isinstance(operator, ops.Gather) and extent and extent.axis == operator.axis % x.rank:
            refuse_to_follow(inputs[1].is_constant, origin, "a fixed index along an axis of unknown size")
            inputs[1] = self._from_start(origin, inputs[1], extent.length)
        if isinstance(operator, ops.Reduce) and extent and extent.axis in operator.sorted_axes(x.rank):
            inputs[0] = self.masked(origin, x, neutral(origin, operator.function, x))
        return inputs

    def _passed_on(self, origin: str, layer: Layer, extents: Extents) -> Extent | None:
        operator, x, output = layer.attributes, layer.inputs[0], layer.outputs[0]
        if isinstance(operator, ops.Reshape) and extents[0]:
            axis, factor = reshaped_axis(origin, x.shape, extents[0].axis, output.shape)
            if factor == 1:
                return extents[0]._replace(axis=axis)
            return Extent(
                axis, self._plain(origin, ops.Multiplication(), extents[0].length, self._integer(origin, factor))
            )
        found = {
            (moved, extent.length.name): Extent(moved, extent.length)
            for index, extent in enumerate(extents)
            if extent and (moved := output_axis(origin, layer, index, extent.axis)) is not None
        }
        refuse_to_follow(len(found) > 1, origin, "inputs whose sizes are found apart")
        result = next(iter(found.values()), None)
        if result and (Trait.ELEMENTWISE in operator.traits or isinstance(operator, ops.Concat | ops.Stack)):
            behind = result.axis - output.rank
            for tensor in (tensor for tensor, extent in zip(layer.inputs, extents, strict=True) if not extent):
                broadcasts = Trait.ELEMENTWISE in operator.traits and tensor.shape[behind:][:1] == (1,)
                refuse_to_follow(
                    not (broadcasts or tensor.rank < -behind) or isinstance(operator, ops.Stack),
                    origin,
                    "a fixed size beside an unknown one",
                )
        return result


def with_blank_spares(network: Network) -> Network:
    """With zeros in its outputs' spare entries, so that a runtime which gives only the real ones can equal it."""
    if not network.extents:
        return network
    emitter, extents = BoundedEmitter(names_in(network)), dict(network.extents)
    outputs = [tensor for tensor in network.output_tensors if tensor.name in extents.keys() & network.producers]
    unmasked = {t.name: replace(t, name=emitter.names.claim(f"{t.name}/unmasked")) for t in outputs}
    for layer in network.layers:
        emitter.keep(replace(rewire(layer, unmasked), outputs=tuple(unmasked.get(t.name, t) for t in layer.outputs)))
    for output in outputs:
        emitter.extents[unmasked[output.name].name] = extents[output.name]
        emitter.masked(output.name, unmasked[output.name], 0)
        emitter.keep(replace(emitter.layers.pop(), outputs=(output,)))
    return replace(network, layers=tuple(emitter.layers))
