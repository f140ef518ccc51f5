"""An immutable graph of layers."""

import copy
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from nnkit.errors import InputError, ModelError, printable, suggest
from nnkit.graph.layer import Layer
from nnkit.tensor import Tensor, TensorInfo


class State(NamedTuple):
    """A recurrent tensor: each run but the first receives the last one's `after` as `before`."""

    before: Tensor
    after: Tensor


class Extent(NamedTuple):
    """Along this axis of a tensor only the first `length` entries, an int32 of the run, are real."""

    axis: int
    length: Tensor


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """What a file says of its model, beyond the layers. Its members are internal."""

    format: str = field(default="", repr=False, compare=False)  # which a changed copy is likeliest to be saved in
    signature: str = ""
    input_aliases: tuple[tuple[str, str], ...] = ()  # the signature's name for each input, with the tensor's
    output_aliases: tuple[tuple[str, str], ...] = ()
    class_names: tuple[str, ...] = ()
    # By input, the mean and the standard deviation that pixels from 0 to 255 are normalized with.
    normalization: tuple[tuple[str, tuple[float, ...], tuple[float, ...]], ...] = ()
    # TFLite's own table and the files that it names. They describe the inputs and outputs by position.
    table: bytes = field(default=b"", repr=False)
    files: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    # ONNX's `metadata_props`, and those fields of its model that describe it, such as `doc_string`.
    properties: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    description: tuple[tuple[str, str | int], ...] = field(default=(), repr=False)
    graph_doc_string: str = field(default="", repr=False)
    # The layers that `nk.quantize` left in float32, each with the reason. No file holds them.
    kept_float: tuple[tuple[str, str], ...] = field(default=(), repr=False, compare=False)
    # The path of the PyTorch module that each of the file's nodes came from, by the node's name.
    sources: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    def source_of(self, name: str) -> str:
        """Of a layer, which may be one of several that a node became."""
        while name and name not in self._sources:
            name = name.rpartition("/")[0]
        return self._sources.get(name, "")

    @cached_property
    def _sources(self) -> dict[str, str]:
        return dict(self.sources)

    def scaling_for(self, image: Tensor) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        """An input's mean and deviation. uint8 takes pixels as they are, whatever its float form was trained on."""
        holds_reals = image.dtype != np.uint8 and (image.is_float or image.quantization)
        return next(
            ((mean, spread) for name, mean, spread in self.normalization if name == image.name and holds_reals), None
        )

    def by_tensor_name(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The same entries, with the signature's names changed to the tensors'. Where they clash, a tensor's wins."""
        tensors = dict(self.input_aliases) | {name: name for _, name in self.input_aliases}
        named = {tensors.get(key, key): value for key, value in inputs.items()}
        if len(named) < len(inputs):
            raise InputError(f"An input came under both of its names, among {list(inputs)}")
        return named


class SourceFile(NamedTuple):
    """A model file as the user gave it. `folder` is where its external data would lie."""

    format: Literal["tflite", "onnx"]
    content: bytes
    folder: Path | None


Key = int | str  # how a file knows a tensor: TFLite by its index, ONNX by its name
ExternalData = Mapping[tuple[str, int], bytes]  # by the file that holds it, and the offset there


@dataclass(frozen=True, repr=False)
class Origin:
    """A file that computes a network, and where the network's tensors are in it.

    Args:
        places: For each tensor that the file has too, its key there, and any transposition into the file's layout.
        data: The external data, as it was at loading.
        graph: Which of a TFLite file's graphs was read.
        is_whole: False if the file's first graph has other outputs than the network.
    """

    file: SourceFile
    places: Mapping[str, tuple[Key, tuple[int, ...] | None]]
    data: ExternalData = field(default_factory=dict)
    graph: int = 0
    is_whole: bool = True


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Layers in execution order, with static shapes. A name identifies a layer, or a tensor, within it."""

    layers: tuple[Layer, ...]
    input_tensors: tuple[Tensor, ...]
    output_tensors: tuple[Tensor, ...]
    states: tuple[State, ...] = ()
    name: str = "network"
    metadata: Metadata = Metadata()
    extents: tuple[tuple[str, Extent], ...] = ()  # for each output whose size depends on the data, by its name
    initial_values: tuple[Tensor, ...] = ()  # for each state that does not start at zero, a constant of its name
    # Set only on what `nk.load` returns. They are no arguments, so that no changed copy can keep them.
    source_file: SourceFile | None = field(default=None, init=False)
    _origin: Origin | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        for name in ("layers", "input_tensors", "output_tensors", "states"):
            vars(self)[name] = tuple(getattr(self, name))
        self._check_names()
        self._check_order()

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        """Each input's shape, type and quantization, by name."""
        return {tensor.name: tensor.info for tensor in self.input_tensors}

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        """Each output's shape, type and quantization, by name."""
        return {tensor.name: tensor.info for tensor in self.output_tensors}

    @property
    def class_names(self) -> tuple[str, ...]:
        """The labels in the file's metadata. Empty if it has none."""
        return self.metadata.class_names

    @property
    def kept_float(self) -> dict[str, str]:
        """For each layer that `nk.quantize` left in float32, by its name, the reason."""
        return {name: reason for name, reason in self.metadata.kept_float if name in self._layers_by_name}

    @property
    def sources(self) -> tuple[Tensor, ...]:
        """What a run starts from: the inputs and the state."""
        return (*self.input_tensors, *(state.before for state in self.states))

    @property
    def sinks(self) -> tuple[Tensor, ...]:
        """What a run must deliver: the outputs, the next state, and the counts that outputs are cut to."""
        counts = {extent.length.name: extent.length for _, extent in self.extents}
        others = (count for name, count in counts.items() if all(name != t.name for t in self.output_tensors))
        return (*self.output_tensors, *(state.after for state in self.states), *others)

    @cached_property
    def sink_names(self) -> frozenset[str]:
        """The names of `sinks`."""
        return frozenset(tensor.name for tensor in self.sinks)

    @property
    def activations(self) -> tuple[Tensor, ...]:
        """Every tensor that is not constant, in the order that it comes to exist."""
        return (*self.sources, *(tensor for layer in self.layers for tensor in layer.outputs))

    @cached_property
    def producers(self) -> dict[str, Layer]:
        """The layer that writes each tensor, by the tensor's name."""
        return {tensor.name: layer for layer in self.layers for tensor in layer.outputs}

    @cached_property
    def consumers(self) -> dict[str, list[Layer]]:
        """The layers that read each tensor that is not constant, by the tensor's name."""
        consumers: dict[str, list[Layer]] = {tensor.name: [] for tensor in self.activations}
        for layer in self.layers:
            for name in {tensor.name for tensor in layer.variable_inputs}:
                consumers[name].append(layer)
        return consumers

    @cached_property
    def _layers_by_name(self) -> dict[str, Layer]:
        return {layer.name: layer for layer in self.layers}

    def layer(self, name: str) -> Layer:
        """The layer of this name."""
        if name not in self._layers_by_name:
            raise InputError(f"There is no layer {name!r}. {suggest(name, self._layers_by_name)}")
        return self._layers_by_name[name]

    def zero_state(self) -> dict[str, np.ndarray]:
        """What each recurrent tensor holds before the first run, by name."""
        zeros = {before.name: np.full(before.shape, before.zero_point, before.dtype) for before, _ in self.states}
        return zeros | {tensor.name: np.array(tensor.value) for tensor in self.initial_values if tensor.name in zeros}

    @property
    def origin(self) -> Origin | None:
        """Internal: the file that it was read from, unless it has been changed since."""
        return self._origin

    def named(self, name: str) -> "Network":
        """Internal: the same network, of the same file, under another name."""
        twin = copy.copy(self)
        vars(twin).update(name=name)
        return twin

    def save(self, path: str | os.PathLike[str], *, channels_last: bool = False) -> None:
        """Writes an ONNX file if the name ends in `.onnx`, and otherwise a TFLite file.

        With `channels_last`, the file takes its images as NHWC, which spares a TFLite file its first transpose.
        """
        from nnkit.formats.saving import save, with_channels_last

        save(with_channels_last(self) if channels_last else self, path)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{tensor.name}: {tensor.dtype}{list(tensor.shape)}" for tensor in tensors)
            for tensors in (self.input_tensors, self.output_tensors)
        )
        kept = f" ({len(self.kept_float)} in kept_float)" if self.kept_float else ""
        return printable(f"<Network {self.name!r}: {len(self.layers)} layers{kept}, {inputs} -> {outputs}>")

    def _repr_html_(self) -> str:
        from nnkit.graph.card import network_html

        return network_html(self)

    def _check_names(self) -> None:
        for kind, items in (("layers", self.layers), ("tensors", self.activations)):
            for name, count in Counter(item.name for item in items).items():
                if count > 1:
                    raise ModelError(f"{count} {kind} are named {name!r}")

    def _check_order(self) -> None:
        written = {tensor.name: tensor for tensor in self.sources}

        def check(reader: str, tensor: Tensor) -> None:
            if tensor.name not in written:
                raise ModelError(f"{reader} reads {tensor.name!r} before anything writes it: a cycle, or a lost layer")
            if tensor.info != written[tensor.name].info:
                raise ModelError(f"{reader} reads {tensor.name!r} as {tensor}, but it is {written[tensor.name]}")

        for layer in self.layers:
            for tensor in layer.variable_inputs:
                check(f"Layer {layer.name!r}", tensor)
            written.update((tensor.name, tensor) for tensor in layer.outputs)
        for tensor in self.sinks:
            if not tensor.is_constant:
                check("The network's output", tensor)
