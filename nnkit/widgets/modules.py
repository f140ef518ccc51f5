"""A PyTorch module as the reference. The workbench's Model is then its export, and the input must suit both."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from nnkit.candidates.modules import named_arrays
from nnkit.data.arrays import random_inputs
from nnkit.data.dataset import Dataset
from nnkit.data.input_files import decode_inputs
from nnkit.graph import Network
from nnkit.tensor import Arrays
from nnkit.widgets import code
from nnkit.widgets.fields import Choice
from nnkit.widgets.readings import RANDOM, Missing, Preparing, Reading, read_model


class Shared(NamedTuple):
    """An input as `nk.compare` takes it for the module, and as the export takes it, with that one's expression."""

    for_module: Any
    for_export: Arrays
    expression: str = "x"


class _File(NamedTuple):
    """Like a data set's sample, it is decoded for each side. An upload has no path to make a sample of."""

    inputs_for: Callable[[Network], Arrays]
    is_bgr: bool


def read_export(module: Any, chosen: Choice, shapes: str) -> tuple[Network, str]:
    if not chosen.path and chosen.given is None:
        raise Missing(f"Give as Model the .onnx or .tflite file that you made of {type(module).__name__}.")
    return read_model(chosen, shapes)


def read_shared(module: Any, model: Reading[Network], chosen: Choice, how: Preparing) -> tuple[Shared, str]:
    export = model.value
    if chosen.path:
        content = chosen.read()
        file = _File(lambda network: decode_inputs(network, content, chosen.path, **how.stated), bool(how.channels))
        data = code.call("nk.Dataset", repr([chosen.path]), *code.keywords(how.stated))
        return Shared(file, file.inputs_for(export)), f"x = {data}[0]{chosen.remark}"
    if chosen.given is None:
        return Shared(None, random_inputs(export)), RANDOM
    line = code.of_object("x", chosen.given, "the input")
    if hasattr(chosen.given, "inputs_for"):
        return Shared(chosen.given, chosen.given.inputs_for(export)), line
    arrays = named_arrays(module, chosen.given)
    by_keyword, is_several = isinstance(chosen.given, Mapping), isinstance(chosen.given, tuple | list)
    named = arrays if by_keyword else dict(zip(export.inputs, arrays.values(), strict=False))
    expression = f"nk.Dataset([{'dict(zip(net.inputs, x))' if is_several else 'x'}])[0]"
    copied = arrays if by_keyword else tuple(arrays.values())
    return Shared(copied, Dataset([named])[0].inputs_for(export), expression), line
