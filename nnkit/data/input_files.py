"""A network's inputs, from the files that people keep them in."""

import io
import os
from collections.abc import Mapping
from pathlib import PurePath

import numpy as np

from nnkit.data.array_files import SUFFIXES, Stored, decode_stored, read_stored
from nnkit.data.arrays import bind_inputs
from nnkit.data.device_arrays import in_file_layout, in_other_layout, typed
from nnkit.data.device_names import match_names
from nnkit.data.images import image_input
from nnkit.files import expanded, read_file
from nnkit.graph import Network
from nnkit.tensor import Arrays, Tensor


def read_inputs(network: Network, path: str | os.PathLike[str], scaling: str | None = None, **choices: str) -> Arrays:
    """From a file, or from a folder with a file for each input."""
    if expanded(path).is_dir():
        return named_inputs(network, read_stored(path))
    return decode_inputs(network, read_file(path), os.fspath(path), scaling, **choices)


def decode_inputs(
    network: Network, content: bytes, file_name: str, scaling: str | None = None, **choices: str
) -> Arrays:
    """From a file of arrays, or from a photo with `image_input`'s scaling and choices."""
    suffix = PurePath(file_name).suffix.lower()
    if suffix not in SUFFIXES:
        return bind_inputs(network, image_input(io.BytesIO(content), network, scaling, **choices))
    stored = decode_stored(content, file_name)
    if suffix == ".npz" and list(stored) != ["arr_0"]:
        return named_inputs(network, stored)
    (only,) = stored.values()
    return bind_inputs(network, as_input(network.input_tensors[0], only) if len(network.inputs) == 1 else only)


def named_inputs(network: Network, stored: Mapping[str, Stored]) -> Arrays:
    """Other tensors may lie beside the inputs, as in a dump."""
    inputs = {tensor.name: tensor for tensor in network.input_tensors}
    matches = match_names(stored, inputs).items()
    found = {name: as_input(inputs[name], stored[given]) for given, name in matches}
    return bind_inputs(network, found or stored)


def as_input(tensor: Tensor, stored: Stored) -> np.ndarray:
    """What fits no reading stays as it is, for `bind_inputs` to say what is wrong with it."""
    is_dequantized = tensor.quantization and np.issubdtype(np.asarray(stored).dtype, np.floating)
    array = typed(tensor, stored) if isinstance(stored, bytes) or is_dequantized else stored
    readings = in_file_layout(tensor, array), *(in_other_layout(tensor, array, first) for first in (False, True))
    return next((reading for reading in readings if reading is not None), array)
