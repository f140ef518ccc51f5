"""Cutting layers out of the file that they came from, as that file's own operators.

A reader says which of a network's tensors the file has too. The file's operators between two sets of such tensors are
then what the layers between them stand for, whatever nnkit made of those operators.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from nnkit import dtypes, ops
from nnkit.formats.cutting import Cut, FileOperator, Listing
from nnkit.graph import Key, Layer, Network, Origin, Subgraph, Unit
from nnkit.tensor import Shape, Tensor, TensorInfo

CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")  # in a QDQ file they only frame the operator that does the work


class Move(NamedTuple):
    """A transposition or, without `axes`, a change of shape."""

    before: Shape
    after: Shape
    axes: tuple[int, ...] | None = None

    def __call__(self, array: np.ndarray) -> np.ndarray:
        return array.transpose(self.axes) if self.axes else array.reshape(self.after)

    def reversed(self) -> "Move":
        return Move(self.after, self.before, self.axes and tuple(np.argsort(self.axes).tolist()))


@dataclass(frozen=True)
class End:
    """How a tensor of the network becomes one of the file, and back.

    `stored` is the file's tensor, after the `moves`. If `is_real`, a part has it in float, behind a conversion.
    Along `open_axis` the file gives only the entries that count. A tensor that `is_count` is their number.
    """

    tensor: Tensor
    key: Key
    stored: TensorInfo
    moves: tuple[Move, ...] = ()
    is_real: bool = False
    is_paired: bool = False  # ONNX has complex numbers as pairs
    open_axis: int | None = None
    is_count: bool = False

    @cached_property
    def info(self) -> TensorInfo:
        """Of the array that a runtime takes or gives."""
        if self.is_paired:
            return TensorInfo((*self.stored.shape, 2), np.finfo(self.stored.dtype).dtype)
        return TensorInfo(self.stored.shape, np.dtype(np.float32)) if self.is_real else self.stored

    def blank(self) -> np.ndarray:
        return np.zeros(self.info.shape, self.info.dtype)

    def to_file(self, array: np.ndarray) -> np.ndarray:
        for move in self.moves:
            array = move(array)
        if self.is_paired:
            return np.stack([array.real, array.imag], -1)
        return self.stored.dequantize(array) if self.is_real else array

    def from_file(self, array: np.ndarray) -> np.ndarray:
        if self.open_axis is not None:
            if self.is_count:
                return np.array(array.shape[self.open_axis], self.tensor.dtype)
            real, array = array, np.full(self.stored.shape, self.stored.zero_point, self.stored.dtype)
            array[*map(slice, real.shape)] = real
        if self.is_paired:
            array = np.ascontiguousarray(array).view(self.stored.dtype)[..., 0]
        array = self.stored.quantize(array) if self.is_real else array
        for move in reversed(self.moves):
            array = move.reversed()(array)
        return np.asarray(array, order="C")


@dataclass(frozen=True, eq=False)
class Part:
    """A file for some layers. There is none if they only move the axes of a tensor that the file has.

    `inputs` and `outputs` are the file's, in its order. An input that is not `fed` only gives its shape, and None is
    an output that nothing needs. `results` are the tensors that it gives the network.
    """

    file: Cut | None
    inputs: Sequence[End]
    outputs: Sequence[End | None]
    fed: Sequence[End]
    results: Sequence[End]
    positions: Sequence[int]  # where each of its operators is in the whole file


class _Walk(NamedTuple):
    """The operators that give the `results`, those of them that are no mere preparation, and what they read."""

    positions: list[int]
    working: list[int]
    inputs: list[Key]
    results: list[End]


def saved(network: Network, format: str) -> Origin:
    if format == "onnx":
        from nnkit.formats.onnx.writing.writer import saved_as_onnx

        return saved_as_onnx(network)
    from nnkit.formats.tflite.writer import saved_as_tflite

    return saved_as_tflite(network)


class Parts:
    """Of a network and a file for it: its own, or one that nnkit saved."""

    def __init__(self, network: Network, origin: Origin) -> None:
        self.network, self.origin, self.is_own = network, origin, origin is network.origin
        self._listing = listing = _listing_of(origin)
        self._writers = {key: position for position, one in enumerate(listing.operators) for key in one.writes}
        self._ends = {end.tensor.name: end for end in self._placed()}
        if self.is_own:
            self._add_views()
        for before, after in network.states:  # one that is updated in place has two keys
            if before.name not in self._ends and isinstance(key := self._key_of(after), int):
                self._ends[before.name] = End(before, ~key, before.info)
        self._by_key = {end.key: end for end in reversed(self._ends.values())}
        self._variables = {*listing.inputs, *listing.hidden, *(self._key_of(tensor) for tensor in network.sources)}
        self._unread = {self._key_of(tensor) for tensor in network.sources if not network.consumers[tensor.name]}

    def whole(self) -> Part | None:
        """The file as it is, without any state that the runtime keeps to itself."""
        if not self.origin.is_whole:
            return None
        inputs = [self._by_key[key] for key in self._listing.inputs]
        given = {*self._listing.inputs, *self._listing.outputs}
        made = {tensor.name: tensor for tensor in self.network.sinks if tensor.name in self.network.producers}
        found = (self._ends[name] if self._key_of(t) in given else self._count(t) for name, t in made.items())
        results = list(filter(None, found))
        wanted = {end.key: self._by_key[end.key] for end in results}
        # nnkit has folded these, but the runtime works them out for itself. Only ONNX's keys are names.
        folded = (t for t in self.network.output_tensors if t.is_constant and is_passable(t) and self.is_own)
        wanted |= {t.name: End(t, t.name, t.info) for t in folded if not dtypes.is_complex(t.dtype)}
        outputs = [wanted.get(key) for key in self._listing.outputs]
        positions = range(len(self._listing.operators))
        return Part(Cut(self.origin.file.content, self.origin.data), inputs, outputs, inputs, results, positions)

    def cut(self, subgraph: Subgraph) -> Part | None:
        """None if its ends are not the file's."""
        if not (walk := self._walk(subgraph)):
            return None
        fed = [self._ends[tensor.name] for tensor in subgraph.inputs]
        passed_on = {end.key for end in fed}
        keys = dict.fromkeys(end.key for end in walk.results if end.key not in passed_on)
        inputs, outputs = ([self._by_key[key] for key in side] for side in (walk.inputs, keys))
        file = self._listing.cut(walk.positions, inputs, outputs) if outputs else None
        return Part(file, inputs, outputs, fed, walk.results, walk.positions)

    def operators_of(self, subgraph: Subgraph) -> dict[int, FileOperator]:
        """Those that do its work, by their positions in the file."""
        walk, operators = self._walk(subgraph), self._listing.operators
        working = {position: operators[position] for position in (walk.working if walk else range(len(operators)))}
        return {position: one for position, one in working.items() if one.kind not in CONVERSIONS} or working

    def outputs_of(self, subgraph: Subgraph) -> tuple[Tensor, ...]:
        """A file need not have a tensor that nothing reads. Only a lone layer of no unit must show them all."""
        if len(subgraph.layers) == 1 and not self.is_own:
            return subgraph.outputs
        return tuple(t for t in subgraph.outputs if t.name in self.network.sink_names or self.network.consumers[t.name])

    @cached_property
    def units(self) -> list[Unit]:
        """They cover the layers in order. A file that nnkit saved has none, since any layer can be saved alone."""
        found: list[Subgraph] = []
        for layers in self._runs() if self.is_own else ():
            part = Subgraph.of(self.network, layers)
            while found and not self._walk(part):
                part = part.part((*found.pop().layers, *part.layers))
            found.append(part)
        return list(map(self._unit, found))

    @cached_property
    def unit_of(self) -> dict[Layer, Unit]:
        return {layer: unit for unit in self.units for layer in unit.layers}

    def _placed(self) -> Iterator[End]:
        extents, is_onnx = dict(self.network.extents), self.origin.file.format == "onnx"
        for tensor in self.network.activations:
            if tensor.name not in self.origin.places:
                continue
            is_inner = not (tensor in self.network.sources or tensor.name in self.network.sink_names)
            is_complex = dtypes.is_complex(tensor.dtype) and not is_onnx  # OpenVINO has those only within a model
            if is_inner and (is_complex or not is_passable(tensor)):
                continue
            key, axes = self.origin.places[tensor.name]
            key, shape = (
                self._listing.aliases.get(key, key),
                tuple(np.take(tensor.shape, axes).tolist()) if axes else (),
            )
            yield End(
                tensor,
                key,
                tensor.with_shape(shape or tensor.shape),
                (Move(tensor.shape, shape, axes),) if axes else (),
                is_real=self._listing.is_framed(key) and tensor.dtype == np.int8 and bool(tensor.quantization),
                is_paired=is_onnx and dtypes.is_complex(tensor.dtype),
                open_axis=extents[tensor.name].axis if tensor.name in extents else None,
            )

    def _add_views(self) -> None:
        """A tensor that is only another's values in another order can stand for that one."""
        moves = [(layer.inputs[0], layer.outputs[0], move) for layer in self.network.layers if (move := _move(layer))]
        forwards = [(x, y, move.reversed()) for x, y, move in moves]
        for known, view, move in (*forwards, *((y, x, move) for x, y, move in reversed(moves))):
            if view.name not in self._ends and (end := self._ends.get(known.name)) and end.open_axis is None:
                self._ends[view.name] = replace(end, tensor=view, moves=(move, *end.moves))

    def _key_of(self, tensor: Tensor) -> Key | None:
        return self._ends[tensor.name].key if tensor.name in self._ends else None

    def _count(self, tensor: Tensor) -> End | None:
        counted = (name for name, extent in self.network.extents if extent.length.name == tensor.name)
        return next((replace(self._ends[name], tensor=tensor, is_count=True) for name in counted), None)

    def _runs(self) -> Iterator[Sequence[Layer]]:
        """The layers, divided wherever only tensors of the file pass from those before to those after."""
        layers = self.network.layers
        births = {tensor.name: place for place, layer in enumerate(layers) for tensor in layer.outputs}
        changes = [0] * len(layers)
        for place, layer in enumerate(layers):
            for tensor in layer.variable_inputs:
                if tensor.name not in self._ends:
                    changes[births.get(tensor.name, 0)] += 1
                    changes[place] -= 1
        ends = [place + 1 for place, passing in enumerate(accumulate(changes)) if not passing]
        return (layers[start:end] for start, end in zip([0, *ends], ends, strict=False))

    def _walk(self, subgraph: Subgraph) -> _Walk | None:
        """Back from its outputs. None if the file needs values that do not enter the subgraph."""
        operators, outputs = self._listing.operators, self.outputs_of(subgraph)
        results = [end for tensor in outputs if (end := self._ends.get(tensor.name) or self._count(tensor))]
        given = {self._key_of(tensor) for tensor in subgraph.inputs}
        if None in given or len(results) < len(outputs):
            return None
        for_values, read = self._back([end.key for end in results], given)
        if not read.keys() - given <= self._unread:
            return None
        measured = [key for position in for_values for key in operators[position].measures]
        for_shapes, also_read = self._back(measured, self._by_key, for_shapes=True)
        positions = sorted({*for_values, *for_shapes})
        made = {key for position in positions for key in operators[position].writes}
        varying, working = set(read), []
        for position in sorted(for_values):
            if not varying.isdisjoint(operators[position].reads):
                varying.update(operators[position].writes)
                working.append(position)
        inputs = [key for key in read | also_read if key not in made]
        return _Walk(positions, working, inputs, results) if all(key in self._by_key for key in inputs) else None

    def _back(
        self, keys: Sequence[Key], stops: Container[Key | None], *, for_shapes: bool = False
    ) -> tuple[set[int], dict[Key, None]]:
        """The operators that these tensors come from, and the variable tensors at which that ends."""
        positions: set[int] = set()
        reached: dict[Key, None] = {}
        waiting = list(reversed(keys))
        while waiting:
            key = waiting.pop()
            if key in stops or key in self._variables:
                reached[key] = None
            elif (position := self._writers.get(key)) is not None and position not in positions:
                positions.add(position)
                one = self._listing.operators[position]
                waiting += reversed([*one.reads, *(one.measures if for_shapes else ())])
        return positions, reached

    def _unit(self, part: Subgraph) -> Unit:
        operators = self.operators_of(part).values()
        names = {one.name for one in operators}

        def importance(layer: Layer) -> tuple[bool, int]:
            return layer.name in names, layer.attributes.count_operations(layer.operands)

        kinds, chief = tuple(one.kind for one in operators), max(reversed(part.layers), key=importance)
        return Unit(self.network, part.layers, part.inputs, self.outputs_of(part), kinds, chief)


def is_passable(tensor: Tensor) -> bool:
    """Whether a runtime can be handed it. Those that have bfloat16 take its bits."""
    return not dtypes.is_narrow(tensor.dtype) or tensor.dtype.name == "bfloat16"


def carrier(dtype: np.dtype) -> np.dtype:
    """The type of those bits, since a board has no ml_dtypes."""
    return np.dtype(f"u{dtype.itemsize}") if dtypes.is_narrow(dtype) else dtype


def _move(layer: Layer) -> Move | None:
    """For a layer that leaves the stored values as they are."""
    operator, x, y = layer.attributes, layer.inputs[0], layer.outputs[0]
    if isinstance(operator, ops.Transpose):
        return Move(x.shape, y.shape, operator.permutation)
    is_relabelling = isinstance(operator, ops.Cast) and x.dtype == y.dtype
    return Move(x.shape, y.shape) if isinstance(operator, ops.Reshape) or is_relabelling else None


def _listing_of(origin: Origin) -> Listing:
    if origin.file.format == "onnx":
        from nnkit.formats.onnx.listing import OnnxListing

        return OnnxListing(origin)
    from nnkit.formats.tflite.listing import TfliteListing

    return TfliteListing(origin)
