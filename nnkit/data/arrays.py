"""Checking the arrays that a user gives a network."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkit import dtypes, ops
from nnkit.errors import InputError, suggest
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.graph import Network
from nnkit.tensor import Arrays, Shape, Tensor


def bind_inputs(network: Network, given: Any) -> Arrays:
    """One array, or a mapping by name, as contiguous arrays of exactly the network's input shapes and types."""
    if hasattr(given, "inputs_for"):  # a data set's sample
        return given.inputs_for(network)
    names = [tensor.name for tensor in network.input_tensors]
    if not isinstance(given, Mapping):
        if len(names) != 1:
            raise InputError(f"This model has {len(names)} inputs, so pass a dict with the keys {names}")
        given = {names[0]: given}
    given = network.metadata.by_tensor_name(given)
    for name in given:
        if name not in names:
            raise InputError(f"The model has no input {name!r}. {suggest(name, names)}")
    if missing := [name for name in names if name not in given]:
        raise InputError(f"The model needs the inputs {names}, but {missing} did not come")
    return {tensor.name: _conform(tensor, given[tensor.name]) for tensor in network.input_tensors}


def random_inputs(network: NetworkLike, seed: int = 0) -> Arrays:
    """Floats in [-1, 1), quantized values over their whole range, indices over their table, and 0 or 1 for the rest."""
    network, rng = as_network(network), np.random.default_rng(seed)

    def draw(tensor: Tensor) -> np.ndarray:
        if tensor.is_float:
            return rng.uniform(-1, 1, tensor.shape)
        if rows := table_rows(network, tensor):
            return rng.integers(0, min(rows, dtypes.bounds(tensor.dtype).max + 1), tensor.shape)
        if tensor.quantization or tensor.dtype == np.uint8:
            return rng.integers(
                dtypes.bounds(tensor.dtype).min, dtypes.bounds(tensor.dtype).max, tensor.shape, endpoint=True
            )
        return rng.integers(0, 2, tensor.shape)

    return {tensor.name: np.asarray(draw(tensor), tensor.dtype) for tensor in network.input_tensors}


def table_rows(network: Network, indices: Tensor) -> int:
    """Of the smallest table that these integers are looked up in as they are, or 0 if there is none."""
    if not indices.is_integer or indices.quantization:
        return 0
    sizes = []
    for layer in network.consumers[indices.name]:
        op, is_first = layer.attributes, layer.inputs[0].name == indices.name
        if isinstance(op, ops.Gather | ops.EmbeddingLookup) and not is_first:
            sizes.append(layer.inputs[0].shape[getattr(op, "axis", 0)])
        elif isinstance(op, ops.OneHot):
            sizes.append(op.depth)
        elif isinstance(op, ops.Select) or (is_first and op.traits & (ops.Trait.REARRANGES | ops.Trait.CONVERTS)):
            sizes += (table_rows(network, output) for output in layer.outputs)
    return min(filter(None, sizes), default=0)


def _conform(tensor: Tensor, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Input {tensor.name!r} must be {tensor}, but what came is no array: {error}") from None
    if array.shape != tensor.shape:
        if (1, *array.shape) != tensor.shape:
            raise _mismatch(tensor, array, _shape_hint(tensor, array.shape))
        array = array[np.newaxis]
    if array.dtype != tensor.dtype:
        _check_convertible(tensor, array, is_untyped=isinstance(value, list | tuple | int))
    return np.asarray(array, tensor.dtype, order="C")


def _check_convertible(tensor: Tensor, array: np.ndarray, is_untyped: bool) -> None:
    """Allows the conversions that cannot change what the user meant. Python's own integers have no type to keep."""
    is_float, is_integer = dtypes.is_float(array.dtype), dtypes.is_integer(array.dtype)
    if tensor.is_float and (is_float or (is_untyped and is_integer)):
        return
    if is_float and tensor.quantization:
        raise _mismatch(tensor, array, f"For real values, pass net.inputs[{tensor.name!r}].quantize(x).")
    # uint8 for a quantized int8, or the reverse, is a mix-up of encodings even where the values fit.
    has_other_sign = dtypes.is_signed_integer(array.dtype) != dtypes.is_signed_integer(tensor.dtype)
    is_other_encoding = tensor.quantization and dtypes.bits(array.dtype) == 8 and has_other_sign
    if not (tensor.is_integer and is_integer) or is_other_encoding:
        raise _mismatch(tensor, array, "For a photo, use nk.image_input." if array.dtype == np.uint8 else "")
    if (array.astype(tensor.dtype) != array).any():
        raise _mismatch(tensor, array, f"Its values, {array.min()} to {array.max()}, do not fit.")


def _shape_hint(tensor: Tensor, shape: Shape) -> str:
    if len(shape) == tensor.rank > 1 and shape[1:] == tensor.shape[1:]:
        return f"For this batch size, load the model with shapes={{{tensor.name!r}: {shape}}}."
    if tensor.rank == 4 and sorted(shape[-3:]) == sorted(tensor.shape[1:]):
        return "Are the channels on the wrong side of the height and width?"
    return ""


def _mismatch(tensor: Tensor, array: np.ndarray, hint: str) -> InputError:
    return InputError(
        f"Input {tensor.name!r} must be {tensor}, but {array.dtype}{list(array.shape)} came. {hint}".strip()
    )
