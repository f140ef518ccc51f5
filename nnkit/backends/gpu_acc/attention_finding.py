"""Recognizing attention among layers, with the scalings and the moves of its heads that exporters put around it."""

import math

import numpy as np

from nnkit import ops
from nnkit.backends.gpu_acc.families.attention import MOST_DEPTH, Attention, Matrices
from nnkit.backends.gpu_acc.fusion import Fuser
from nnkit.backends.gpu_acc.moves import moved, positions_in
from nnkit.graph import Layer
from nnkit.tensor import Tensor

REORDERING = (ops.Reshape, ops.Transpose)
SELECTING = (*REORDERING, ops.StridedSlice, ops.BroadcastTo, ops.Tile)
SAFE_SCALES = (2.0**-30, 2.0**30)  # which may be applied in another order


def find_attention(softmax: Layer, fuser: Fuser) -> Attention | None:
    """The attention around this layer, if it is its softmax."""
    operator = softmax.attributes
    if not (isinstance(operator, ops.Softmax) and operator.beta == 1 and _is_float32(softmax)):
        return None
    scores = softmax.inputs[0]
    if operator.axis % scores.rank != scores.rank - 1:
        return None
    before, mask = _scoring(scores, fuser)
    guard = _guard_against_nan(softmax.outputs[0], fuser)
    weights = (guard or [softmax])[-1].outputs[0]
    if not (before and (mixing := fuser.only_reader(weights)) and _is_product(mixing)):
        return None
    scoring, (left, values) = before[0], mixing.inputs
    if left.name != weights.name or values.name == weights.name or vars(mixing.attributes)["transpose_a"]:
        return None

    q, to_q = _operand(scoring.inputs[0], vars(scoring.attributes)["transpose_a"], fuser, may_scale=True)
    k, to_k = _operand(scoring.inputs[1], not vars(scoring.attributes)["transpose_b"], fuser, may_scale=True)
    v, to_v = _operand(values, vars(mixing.attributes)["transpose_b"], fuser, may_scale=False)
    y, to_y = _result(mixing.outputs[0], fuser)
    scale = math.prod(_factor(layer) or 1.0 for layer in (*to_q, *to_k, *before))
    if max(k.shape[-1], v.shape[-1]) > MOST_DEPTH or not SAFE_SCALES[0] < abs(scale) < SAFE_SCALES[1]:
        return None
    layers = dict.fromkeys((*to_q, *to_k, *to_v, *before, softmax, *guard, mixing, *to_y))
    masks = Matrices.at(mask, np.atleast_2d(positions_in(mask))) if mask else None
    return Attention(tuple(layers), q, k, v, masks, y, scale, bool(guard))


def _is_float32(layer: Layer) -> bool:
    return all(tensor.dtype == np.float32 for tensor in (*layer.inputs, *layer.outputs))


def _is_product(layer: Layer) -> bool:
    return isinstance(layer.attributes, ops.BatchMatMul) and _is_float32(layer)


def _factor(layer: Layer) -> float | None:
    """What the layer multiplies by, if that is all that it does."""
    operator = layer.attributes
    if not isinstance(operator, ops.Multiplication | ops.Division) or operator.activation or not _is_float32(layer):
        return None
    x = next(iter(layer.variable_inputs), None)
    constant = layer.inputs[int(x is layer.inputs[0])]
    if not x or constant.value is None or constant.size > 1 or x.shape != layer.outputs[0].shape:
        return None
    if not (value := float(constant.value.flat[0])):
        return None
    return value if isinstance(operator, ops.Multiplication) else 1 / value if x is layer.inputs[0] else None


def _scoring(scores: Tensor, fuser: Fuser) -> tuple[list[Layer], Tensor | None]:
    """The layers from the first product to the scores, or none, and the mask that the last of them adds."""

    def scaled_product(tensor: Tensor) -> list[Layer]:
        layers: list[Layer] = []
        while (layer := fuser.private_producer(tensor)) and _factor(layer):
            layers, tensor = [layer, *layers], layer.variable_inputs[0]
        return [layer, *layers] if layer and _is_product(layer) and tensor.shape == scores.shape else []

    last = fuser.private_producer(scores)
    if last and isinstance(last.attributes, ops.Addition) and not last.attributes.activation and _is_float32(last):
        for product, mask in (last.inputs, last.inputs[::-1]):
            if product.name != mask.name and (layers := scaled_product(product)):
                return [*layers, last], mask
    return scaled_product(scores), None


def _guard_against_nan(weights: Tensor, fuser: Fuser) -> list[Layer]:
    """PyTorch exports `where(isnan(weights), 0, weights)`."""
    readers = fuser.readers(weights)
    if len(readers) != 2 or getattr(readers[0].attributes, "function", "") != "is_nan":
        return []
    test, choice = readers
    if not (isinstance(choice.attributes, ops.Select) and fuser.only_reader(test.outputs[0]) is choice):
        return []
    _, instead, otherwise = choice.inputs
    is_zero = instead.value is not None and not instead.value.any()
    return readers if is_zero and otherwise.name == weights.name and choice.outputs[0].shape == weights.shape else []


def _operand(tensor: Tensor, is_transposed: bool, fuser: Fuser, may_scale: bool) -> tuple[Matrices, list[Layer]]:
    """The matrices in the earliest tensor that has them evenly spaced, and the layers that this spares."""
    layers: list[Layer] = []
    while (layer := fuser.private_producer(tensor)) and layer.variable_inputs:
        if not (isinstance(layer.attributes, SELECTING) or (may_scale and _factor(layer))):
            break
        layers, tensor = [layer, *layers], layer.variable_inputs[0]
    while True:
        positions = positions_in(tensor)
        for layer in layers:
            positions = positions if _factor(layer) else moved(layer, positions)[0]
        if matrices := Matrices.at(tensor, positions.swapaxes(-1, -2) if is_transposed else positions):
            return matrices, layers
        tensor = layers.pop(0).outputs[0]


def _result(tensor: Tensor, fuser: Fuser) -> tuple[Matrices, list[Layer]]:
    """The matrices in the latest tensor that has them evenly spaced, and the layers that this spares."""
    origins, layers, shape = positions_in(tensor), list[Layer](), tensor.shape
    matrices = Matrices.at(tensor, origins)
    assert matrices
    while (layer := fuser.only_reader(matrices.tensor)) and isinstance(layer.attributes, REORDERING):
        (origins,) = moved(layer, origins)
        if not (later := Matrices.at(layer.outputs[0], np.argsort(origins, axis=None).reshape(shape))):
            break
        matrices, layers = later, [*layers, layer]
    return matrices, layers
