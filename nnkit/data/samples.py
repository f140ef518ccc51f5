"""One sample, which becomes a network's inputs only where it is used."""

import hashlib
import io
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnkit import dtypes
from nnkit.data.array_files import SUFFIXES, decode_stored
from nnkit.data.arrays import bind_inputs
from nnkit.data.images import Frame, Scaling, Unreadable, geometry_of, photo_input, upright_size
from nnkit.data.input_files import as_input, named_inputs
from nnkit.errors import InputError, raise_if_exhausted
from nnkit.files import read_file
from nnkit.graph import Network
from nnkit.tensor import Arrays, Tensor

PHOTOS = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm"}
PHOTOS |= {".avif", ".heic", ".heif"}
LABEL_KEYS = ("labels", "label", "y", "targets", "arr_1")  # in a .npz file
MOST_CLIPPED = 0.1  # of a sample's real values: outliers saturate, as on a device, but more mean another scaling


@dataclass(frozen=True)
class Preparation:
    scaling: Scaling = None
    resize: str = "stretch"
    channels: str = "rgb"
    preprocess: Callable[[Any], Any] | None = None

    def __str__(self) -> str:
        if self.preprocess:
            return f"preprocess={getattr(self.preprocess, '__name__', self.preprocess)}, resize={self.resize!r}"
        return f"scaling={self.scaling!r}, resize={self.resize!r}, channels={self.channels!r}"

    def __reduce__(self) -> tuple:
        """A process pool's own pickle cannot send a function from a notebook."""
        import cloudpickle

        return _unpickled, (cloudpickle.dumps(vars(self)),)


def _unpickled(fields: bytes) -> Preparation:
    return Preparation(**pickle.loads(fields))


class Loaded(NamedTuple):
    inputs: Arrays
    frame: Frame
    digest: bytes  # of its file or its values, and of its label


@dataclass(frozen=True, eq=False)
class Sample:
    """One of a data set, which serves wherever an input does. Its members are internal."""

    name: str
    content: Any = field(repr=False)  # a path, or what stands for the inputs
    preparation: Preparation | None = field(default=None, repr=False)  # without one, nothing is converted
    label: Any = field(default=None, repr=False)

    @property
    def is_photo(self) -> bool:
        """Whether nnkit itself scales it."""
        is_image = isinstance(self.content, Path) and self.content.suffix.lower() not in SUFFIXES
        return is_image and self.preparation is not None and not self.preparation.preprocess

    @property
    def is_bgr(self) -> bool:
        return self.preparation is not None and self.preparation.channels == "bgr"

    def inputs_for(self, network: Network) -> Arrays:
        return self.load(network).inputs

    def load(self, network: Network) -> Loaded:
        try:
            return self._load(network)
        except InputError as error:
            raise type(error)(f"{self.name}: {error}") from error.__cause__

    def _load(self, network: Network) -> Loaded:
        how, given, content = self.preparation, self.content, b""
        geometry = next(filter(None, (geometry_of(tensor.shape) for tensor in network.input_tensors)), None)
        frame = Frame(geometry[:2]) if geometry else Frame()
        if how and isinstance(given, Path):
            content = _or_unreadable(read_file, given)
            if self.is_photo:
                given, frame = photo_input(io.BytesIO(content), network, how.scaling, how.resize, how.channels)
            elif not how.preprocess:
                stored = _or_unreadable(decode_stored, content, given.name)
                given = stored if len(stored) > 1 else next(iter(stored.values()), stored)
            elif geometry and given.suffix.lower() in PHOTOS:
                frame = Frame.of(upright_size(io.BytesIO(content)), geometry[:2], how.resize)
        if how and how.preprocess:
            given = _or_unreadable(how.preprocess, given)
        inputs = _converted(network, given) if how and not self.is_photo else bind_inputs(network, given)
        content = content or _as_bytes(tuple(inputs.values()))
        return Loaded(inputs, frame, hashlib.sha256(content + _as_bytes(self.label)).digest())


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, tuple):
        return b"".join(map(_as_bytes, value))
    if isinstance(value, Path):
        return _or_unreadable(read_file, value)
    return value.tobytes() if isinstance(value, np.ndarray) else str(value).encode(errors="replace")


def _or_unreadable(read: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return read(*arguments)
    except InputError as error:
        raise Unreadable(str(error)) from None
    except Exception as error:  # a user's function raises what it likes at a damaged file
        raise_if_exhausted(error, "Cannot read a sample")
        raise Unreadable(f"preprocess raised {error!r}") from error


def _converted(network: Network, given: Any) -> Arrays:
    """As arrays are kept in files: with their channels on either side, or as real values for a quantized input."""
    if isinstance(given, Mapping):
        tensors = {tensor.name: tensor for tensor in network.input_tensors}
        named = network.metadata.by_tensor_name(given)
        others = [name for name in named if name not in LABEL_KEYS]
        if len(tensors) > 1 or tensors.keys() & named or not (len(others) == 1 or "samples" in others):
            return named_inputs(network, {name: _saturated(tensors.get(name), value) for name, value in named.items()})
        given = named.get("samples", named[others[0]])
    tensor = network.input_tensors[0]
    return bind_inputs(network, as_input(tensor, _saturated(tensor, given)) if len(network.inputs) == 1 else given)


def _saturated(tensor: Tensor | None, given: Any) -> Any:
    values = given if isinstance(given, bytes) else np.asarray(given)
    if isinstance(values, bytes) or not (tensor and tensor.quantization and dtypes.is_float(values.dtype)):
        return values
    limits = dtypes.bounds(tensor.dtype)
    low, high = ((float(end) - tensor.zero_point) * tensor.scale for end in (limits.min, limits.max))
    is_beyond = (values < low - tensor.scale) | (values > high + tensor.scale)
    return values.clip(low, high) if is_beyond.mean() <= MOST_CLIPPED else values
