"""Custom operators: the two that published models commonly have, and the user's own."""

import dataclasses
import itertools
import struct
from collections.abc import Callable
from typing import Any

from flatbuffers import flexbuffers

from nnkit import ops
from nnkit.errors import InputError, ModelError, UnsupportedError
from nnkit.formats.tflite.node import Node, Read, Reading
from nnkit.formats.tflite.parsing import blaming
from nnkit.formats.tflite.read_operators import transposed_convolution
from nnkit.formats.tflite.vocabulary import DETECTION

MEDIAPIPE_SAME = 1  # of LiteRT's C enumeration, which differs from the schema's


def _options(node: Node) -> dict[str, Any]:
    with blaming(f"{node} has options that are not a FlexBuffer map"):
        return dict(flexbuffers.GetRoot(node.operation.options).AsMap.Value) if node.operation.options else {}


def from_options(make: Callable[..., ops.Operator], node: Node) -> Reading:
    if any(before < 0 <= after for before, after in itertools.pairwise(node.operation.inputs)):
        raise UnsupportedError(f"{node} leaves out an input before its last, which would shift the others")
    options = _options(node)
    try:
        operator = make(**options)
    except TypeError as error:
        raise InputError(f"{node} has the options {options}, which its definition does not take: {error}") from error
    if not isinstance(operator, ops.Operator):
        raise InputError(f"{node} was defined as {operator!r}, which is not an nk.ops.Operator")
    return operator, node.inputs


def _detection(node: Node) -> Reading:
    options = _options(node)
    fields = dataclasses.fields(ops.DetectionPostProcess)
    known = {field.name: field.type(options[field.name]) for field in fields if field.name in options}  # type: ignore[operator]
    return ops.DetectionPostProcess(**known), node.inputs


def _transpose_convolution_with_bias(node: Node) -> Reading:
    """MediaPipe's, from before TFLite's own took a bias. The options are a C struct."""
    padding, stride_w, stride_h = struct.unpack_from("<3i", node.operation.options)
    x, weights, stride = node[0], node[1], (stride_h, stride_w)
    if x.rank != 4 or weights.rank != 4:
        raise ModelError(f"{node} needs data and weights of rank 4, not {x.shape} and {weights.shape}")
    reach = stride if padding == MEDIAPIPE_SAME else weights.shape[1:3]
    sizes = tuple((size - 1) * step + taps for size, step, taps in zip(x.shape[1:3], stride, reach, strict=True))
    return transposed_convolution(x, weights, sizes, stride), node.inputs


READERS: dict[str, Read] = {DETECTION: _detection, "Convolution2DTransposeBias": _transpose_convolution_with_bias}
