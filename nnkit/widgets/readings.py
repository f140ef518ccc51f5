"""What the data controls describe, once it is read: each part with the line of Python that makes it."""

import ast
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from markupsafe import Markup

from nnkit import dtypes, examples
from nnkit.data.array_files import SUFFIXES, decode_arrays
from nnkit.data.arrays import bind_inputs, random_inputs
from nnkit.data.images import SCALINGS
from nnkit.data.input_files import decode_inputs
from nnkit.data.labels import class_names_of, decode_labels
from nnkit.data.noting import Noted, noting
from nnkit.errors import InputError, NnkitError, collecting_warnings, warn
from nnkit.files import real_path
from nnkit.formats.loading import load
from nnkit.graph import Network
from nnkit.tensor import Arrays, Tensor
from nnkit.widgets import code
from nnkit.widgets.fields import Choice
from nnkit.widgets.messages import explain, warning_notes

T = TypeVar("T")
DEVICE_SUFFIXES = set(SUFFIXES) - {".npy", ".npz"}
RANDOM = "x = nk.random_inputs(net)"
EXAMPLE = "net = nk.examples.network()"


class Preparing(NamedTuple):
    """How a photo becomes an input, as `nk.Dataset` takes it. What is empty is left to the default."""

    scaling: str = ""
    resize: str = ""
    channels: str = ""

    @property
    def stated(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value}


class Missing(InputError):
    """Something is not given. That is no fault until a job needs it."""


class Reported(InputError):
    """Something could not be read, which is told at its own control."""


@dataclass(frozen=True)
class Reading(Generic[T]):
    """`key` holds all that it was read from, so two with equal keys have the same value."""

    key: Hashable
    code: str = field(default="", compare=False)
    notes: Markup = field(default=Markup(), compare=False)
    error: Exception | None = field(default=None, compare=False)
    _value: Any = field(default=None, compare=False, repr=False)
    places: Noted = field(default_factory=dict, compare=False, repr=False)  # that a data set's own files led to

    @property
    def value(self) -> T:
        if self.error:
            raise (Missing if isinstance(self.error, Missing) else Reported)(str(self.error))
        return self._value

    def following(self, key: Hashable, what: str, read: Callable[[], tuple[T, str]]) -> "Reading[T]":
        """This one, if it is of that key. Otherwise `read` gives a value and its code."""
        if key == self.key:
            return self
        with collecting_warnings() as warnings, noting() as places:
            try:
                value, line = read()
            except (Missing, Reported) as error:
                return Reading(key, error=error)
            except Exception as error:  # on a thread, it would show nowhere
                notes = warning_notes(warnings) + explain(f"Reading {what}", error)
                return Reading(key, "", notes, error, places=places)
        return Reading(key, line, warning_notes(warnings), None, value, places)


def read_model(chosen: Choice, shapes_text: str, variable: str = "net") -> tuple[Network, str]:
    if isinstance(chosen.given, Network) and not chosen.path:
        return chosen.given, code.of_object(variable, chosen.given, "the network")
    if not chosen.path and chosen.given is None:
        return examples.network(), EXAMPLE
    shapes = _parse_shapes(shapes_text)
    if not chosen.path:
        network = load(chosen.given, shapes=shapes)
        return network, code.of_object(variable, network, "the network")
    network = load(chosen.path if chosen.upload is None else chosen.upload, shapes=shapes)
    call = code.call("nk.load", repr(chosen.path), *([f"shapes={shapes!r}"] if shapes else []))
    return network.named(PurePath(chosen.path).stem), f"{variable} = {call}{chosen.remark}"


def read_inputs(
    model: Reading[Network], chosen: Choice, how: Preparing, is_real: bool, is_first_model: bool
) -> tuple[Arrays, str]:
    """The input passed in must suit the model passed with it. Another model gets it only if it happens to fit."""
    network = model.value
    if is_photo(chosen.path) or PurePath(chosen.path).suffix.lower() in DEVICE_SUFFIXES:
        inputs = decode_inputs(network, chosen.read(), chosen.path, **how.stated)
        warn_of_clipping(network.input_tensors[0], how.scaling)
        if is_photo(chosen.path) and not how.channels:  # a sample knows its colours' order, for the pictures
            call = code.call("nk.image_input", repr(chosen.path), "net", *code.keywords(how.stated))
        else:
            call = f"{code.call('nk.Dataset', repr([chosen.path]), *code.keywords(how.stated))}[0]"
        return inputs, f"x = {call}{chosen.remark}"
    if chosen.path:
        return _bound(network, *_arrays(chosen), is_real)
    if chosen.given is not None:
        try:
            return _bound(network, chosen.given, code.of_object("x", chosen.given, "the input"), is_real)
        except NnkitError:
            if is_first_model:
                raise
    if model.code == EXAMPLE:
        return bind_inputs(network, examples.sample()), "x = nk.examples.sample()"
    return random_inputs(network), RANDOM


def read_labels(model: Reading[Network], chosen: Choice) -> tuple[dict[int, str], str]:
    if chosen.path:
        return decode_labels(chosen.read()), f"names = {chosen.path!r}{chosen.remark}"
    if chosen.given is not None:
        return class_names_of(chosen.given), code.of_object("names", chosen.given, "the class names")
    own = {} if model.error else class_names_of(None, model.value)
    return own, "names = net.class_names" * bool(own)


def is_photo(path: str) -> bool:
    return bool(path) and PurePath(path).suffix.lower() not in SUFFIXES


def warn_of_clipping(tensor: Tensor, scaling: str) -> None:
    if scaling and tensor.quantization:
        mean, deviation = map(np.mean, SCALINGS[scaling])
        bounds = dtypes.bounds(tensor.dtype)
        held = tensor.dequantize(np.array([bounds.min, bounds.max], tensor.dtype))
        if np.ptp(np.clip(held * deviation + mean, 0, 255)) < 0.75 * 255:
            warn(f"The input holds {held[0]:.3g} to {held[1]:.3g}, so the Scaling {scaling} clips the photo.")


def _arrays(chosen: Choice) -> tuple[Any, str]:
    arrays = decode_arrays(chosen.read(), chosen.path)
    loaded = f"np.load({str(real_path(chosen.path)) if chosen.path.startswith('~') else chosen.path!r})"
    if isinstance(arrays, dict):
        arrays, loaded = (
            (arrays["arr_0"], f"{loaded}['arr_0']") if [*arrays] == ["arr_0"] else (arrays, f"dict({loaded})")
        )
    return arrays, f"x = {loaded}{chosen.remark}"


def _bound(network: Network, given: Any, line: str, is_real: bool) -> tuple[Arrays, str]:
    """Copies, or a later cell could change the input behind a result."""
    as_real = line.replace("x = ", "real = ", 1)
    if is_real and isinstance(given, Mapping):
        given = {name: network.inputs[name].quantize(v) if name in network.inputs else v for name, v in given.items()}
        line = f"{as_real}\nx = {{name: net.inputs[name].quantize(one) for name, one in real.items()}}"
    elif is_real:
        given = network.input_tensors[0].quantize(np.asarray(given))
        line = f"{as_real}\nx = net.inputs[{network.input_tensors[0].name!r}].quantize(real)"
    return {name: array.copy() for name, array in bind_inputs(network, given).items()}, line


def _parse_shapes(text: str) -> dict[str, Sequence[int]]:
    try:
        return {
            name: tuple(shape)
            for name, shape in dict(ast.literal_eval(text.strip().removeprefix("shapes=") or "{}")).items()
        }
    except (ValueError, TypeError, SyntaxError):
        raise InputError(f'Write the shapes like {{"x": (1, 3, 48, 192)}}, not like {text}') from None
