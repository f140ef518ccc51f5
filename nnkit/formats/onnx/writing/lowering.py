"""What ONNX lacks, and which of the shared decompositions stands in for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit import dtypes, ops
from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.writing.channels_first import ChannelsFirst, between_transposes
from nnkit.formats.onnx.writing.operators import IMAGE_WRITERS, WRITERS
from nnkit.formats.onnx.writing.operators.products import has_integer_product
from nnkit.formats.onnx.writing.retyping import retype
from nnkit.graph import Layer
from nnkit.ops.activation import clamp_of
from nnkit.ops.pooling import Pooling
from nnkit.passes.legalize import Term, detection, dynamic_range, formulas, lstm, rearranging
from nnkit.passes.legalize import decompositions as by
from nnkit.passes.legalize.types import in_float

COMPLEX_PARTS = [ops.ElementwiseUnary(function=function) for function in ("abs", "real", "imag")]


def rewrite(layer: Layer, terms: Sequence[Term]) -> Any:
    operator = layer.attributes
    if isinstance(operator, ChannelsFirst | ops.Loop):
        return None
    _check_complex(layer)
    if results := retype(layer, terms):
        return results
    if decomposition := _on_any_values(layer, operator):
        return decomposition(layer, operator, *terms)
    if decomposition := _on_real_values(layer, operator):
        is_real = not any(tensor.quantization for tensor in (*layer.inputs, *layer.outputs))
        return decomposition(layer, operator, *terms) if is_real else in_float(layer, terms)
    if type(operator) in IMAGE_WRITERS:
        return between_transposes(layer, terms)
    if type(operator) in WRITERS:
        return None
    if (results := by.without_operator(layer, terms)) is None:
        raise UnsupportedError("nnkit knows no ONNX nodes for this operator")
    return results


def _check_complex(layer: Layer) -> None:
    operator = layer.attributes
    is_known = isinstance(operator, (ops.Rfft2d, ops.Reshape)) or operator in COMPLEX_PARTS
    if not is_known and any(dtypes.is_complex(tensor.dtype) for tensor in (*layer.inputs, *layer.outputs)):
        raise UnsupportedError("ONNX does not compute on complex numbers")


def _on_any_values(layer: Layer, operator: Any) -> by.Decomposition | None:
    """Decompositions that leave quantized values as they are stored."""
    x = layer.inputs[0]
    match operator:
        case ops.FullyConnected() if has_integer_product(layer) and x.shape[:-1] == layer.outputs[0].shape[:-1]:
            return None
        case ops.FullyConnected() if x.shape[1:] != layer.inputs[1].shape[1:]:
            return rearranging.dense_on_rows
        case ops.FullyConnected() | ops.BatchMatMul() if dynamic_range.is_dynamic_range(layer):
            return dynamic_range.rounding_data_first
        case ops.UnidirectionalSequenceLstm():
            return lstm.step_by_step
        case ops.SpaceToBatchNd():
            return rearranging.space_to_batch
        case ops.BatchToSpaceNd():
            return rearranging.batch_to_space
        case ops.Pad() if not (x.rank and _has_padding(x.shape, operator)):
            return by.padding_by_gathering
        case ops.Resize(method="nearest") if not _has_resize(x.shape, operator):
            return by.by_definition
        case ops.StridedSlice() | ops.Transpose() | ops.Tile() if not x.rank:
            return rearranging.reshaping
        case ops.ReverseV2(axes=()):
            return by.identity
        case ops.Stack():
            return rearranging.stacking_by_joining
        case ops.Unstack():
            return rearranging.unstacking_by_splitting
        case ops.Gather() if operator.batch_dims:
            return rearranging.gathering_by_coordinates
        case ops.OneHot():
            return by.counting_from_start if operator.from_end else rearranging.one_hot_by_comparing
    return None


def _on_real_values(layer: Layer, operator: Any) -> by.Decomposition | None:
    """Decompositions into arithmetic, for which quantized values become floats."""
    x, y = layer.inputs[0], layer.outputs[0]
    match operator:
        case Pooling() if not _has_pooling(operator):
            return by.by_definition
        case ops.Resize() if not _has_resize(x.shape, operator):
            return by.by_definition
        case ops.Activation() if x.is_integer and not x.quantization and clamp_of(operator):
            return formulas.clamping_integers
        case ops.Activation(function="swish"):
            return formulas.swish
        case ops.ElementwiseUnary(function="floor" | "ceil" | "round") if not (x.is_float or x.quantization):
            return by.identity
        case ops.ElementwiseBinary(function="squared_difference"):
            return by.binary_by_definition
        case ops.ElementwiseBinary(function="floor_div"):
            return formulas.floor_division
        case ops.ElementwiseBinary(function="floor_mod") if x.is_float or x.quantization:
            return formulas.floor_modulo
        case ops.ElementwiseBinary(function="atan2"):
            return formulas.angle
        case ops.ElementwiseBinary(function="shift_left" | "shift_right") if dtypes.is_signed_integer(x.dtype):
            return formulas.shifting_unsigned
        case ops.Prelu() if x.shape != y.shape:
            return by.broadcasting_first
        case ops.L2Normalization():
            return by.by_definition
        case ops.GridSample() if x.rank == 3 or (x.rank == 5 and operator.method == "cubic"):
            return by.by_definition
        case ops.Normalization() if operator.size % 2 == 0 or x.rank != 4 or min(operator.alpha, operator.beta) <= 0:
            return by.by_definition
        case ops.Reduce(function="l1" | "l2" | "sum_square" | "log_sum" | "log_sum_exp", axes=()):
            return by.reduction_by_definition
        case ops.DetectionPostProcess():
            return detection.best_first
    return None


def _has_pooling(pool: Pooling) -> bool:
    """ONNX Runtime wants less padding than kernel, and cannot optimize a quantized average that is dilated."""
    fits = all(max(sides) < taps for sides, taps in zip(pool.padding, pool.kernel, strict=True))
    if pool.kind != "average":
        return fits and pool.kind == "max"
    counts_all_or_none = pool.counted_padding == pool.padding or not np.any(pool.counted_padding or 0)
    return fits and counts_all_or_none and max(pool.dilation) == 1


def _has_padding(shape: Sequence[int], pad: ops.Pad) -> bool:
    fits = all(max(sides) < size for sides, size in zip(pad.padding, shape, strict=True))
    return pad.mode in ("constant", "edge") or (pad.mode == "reflect" and fits)


def _has_resize(shape: Sequence[int], resize: ops.Resize) -> bool:
    """Runtimes find a position in different ways. Only where all are exact do they find the same nearest pixel."""
    if len(shape) != 4 or resize.axes != (1, 2) or resize.coordinates == "tf_half_pixel_for_nn":
        return False
    ratios = np.divide(resize.size, shape[1:3])
    if resize.scales and not np.array_equal(ratios, resize.scales):
        return False
    return resize.method == "bilinear" or (resize.coordinates != "align_corners" and not (np.log2(ratios) % 1).any())
