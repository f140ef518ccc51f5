"""What each of nnkit's operators is as one of TFLite's, in the forms that TFLite has."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from numpy.typing import ArrayLike

from nnkit import dtypes, ops
from nnkit.errors import UnsupportedError
from nnkit.formats.tflite import vocabulary
from nnkit.graph import Layer
from nnkit.ops.windows import Window, same_padding
from nnkit.tensor import Quantization, Tensor


@dataclass(frozen=True)
class Handle:
    """The tensor that stands for a variable."""

    name: str


@dataclass(frozen=True)
class Written:
    """An operator as the file will have it. `fields` fills its table of options, and None is an input left out."""

    operator: str
    inputs: Sequence[Tensor | Handle | None]
    fields: dict[str, Any] = field(default_factory=dict)
    outputs: Sequence[Tensor | Handle] = ()
    intermediates: Sequence[Tensor] = ()
    custom_options: bytes | None = None


def _inverse(table: dict[Any, Any]) -> dict[Any, Any]:
    return {value: key for key, value in table.items()}


ACTIVATION_CODES = _inverse(vocabulary.LSTM_ACTIVATIONS)
NAMES = _inverse(vocabulary.PLAIN | vocabulary.ARITHMETIC | vocabulary.POOLS)
REDUCER_NAMES = _inverse(vocabulary.REDUCERS)
RESIZE_FLAGS = _inverse(vocabulary.BILINEAR_MODES) | _inverse(vocabulary.NEAREST_MODES)


def type_code(tensor: Tensor) -> int:
    if tensor.dtype.name not in vocabulary.TYPE_CODES:
        raise UnsupportedError(f"Tensor {tensor.name!r} is {tensor.dtype}, which TFLite lacks")
    return vocabulary.TYPE_CODES[tensor.dtype.name]


def integers(layer: Layer, role: str, values: ArrayLike) -> Tensor:
    return Tensor.constant(f"{layer.name}/{role}", np.array(values, np.int32))


def _taking(operator: str, layer: Layer, *attributes: str, **fields: Any) -> Written:
    """An operator that takes these attributes as further inputs."""
    constants = (integers(layer, name, getattr(layer.attributes, name)) for name in attributes)
    return Written(operator, (*layer.inputs, *constants), fields)


def plain_name(operator: ops.Operator) -> str | None:
    """The TFLite operator that is this function, whatever the attributes that the function ignores."""
    function: Any = getattr(operator, "function", None)
    if isinstance(operator, ops.Activation) and function != "elu":
        operator = ops.Activation(function=function)
    return NAMES.get(operator)


def _plain(layer: Layer, operator: Any) -> Written:
    if not (name := plain_name(operator)):
        raise UnsupportedError(f"TFLite has no {getattr(operator, 'function', layer.op)}")
    return Written(name, layer.inputs)


def _fused(attributes: Any) -> dict[str, int]:
    return {"fusedActivationFunction": ACTIVATION_CODES[attributes.activation]}


def _activation(layer: Layer, activation: ops.Activation) -> Written:
    if activation.function == "leaky_relu":
        return Written("LEAKY_RELU", layer.inputs, {"alpha": activation.alpha})
    if activation.function in ("gelu", "gelu_tanh"):
        return Written("GELU", layer.inputs, {"approximate": activation.function == "gelu_tanh"})
    return _plain(layer, activation)


def _arithmetic(layer: Layer, operator: Any) -> Written:
    general = {"potScaleInt16": False} if isinstance(operator, ops.Addition | ops.Subtraction) else {}
    return Written(NAMES[type(operator)], layer.inputs, _fused(operator) | general)


def _unary(layer: Layer, unary: ops.ElementwiseUnary) -> Written:
    is_complex = dtypes.is_complex(layer.inputs[0].dtype) and unary.function == "abs"
    return Written("COMPLEX_ABS", layer.inputs) if is_complex else _plain(layer, unary)


def padding_code(x: Tensor, window: Window) -> int | None:
    """VALID or SAME, if the window's padding is either."""
    if not np.any(window.padding):
        return schema.Padding.VALID
    is_same = window.padding == same_padding(x.shape[1:-1], window.kernel, window.stride, window.dilation)
    return schema.Padding.SAME if is_same else None


def _by_axis(template: str, values: Sequence[int]) -> dict[str, int]:
    return {template.format(axis): value for axis, value in zip("DHW"[-len(values) :], values, strict=True)}


def _window(layer: Layer, window: Window) -> dict[str, Any]:
    padding = padding_code(layer.inputs[0], window)
    return {"padding": padding, **_by_axis("stride{}", window.stride), **_fused(layer.attributes)}


def _bias(layer: Layer) -> Tensor:
    """LiteRT's convolutions insist on a bias, and check its scale."""
    x, weights, *given = layer.inputs
    quantization = Quantization(x.scale * weights.scale, 0, 0) if x.quantization else None
    if given:
        return dataclasses.replace(given[0], quantization=quantization)
    dtype = {"float32": "float32", "int16": "int64"}.get(x.dtype.name, "int32")
    return Tensor.constant(f"{layer.name}/bias", np.zeros(layer.outputs[0].shape[-1], dtype), quantization)


def _weights(layer: Layer, conv: Any) -> Tensor:
    """In dynamic range, LiteRT's convolutions read a scale for each channel even if the file has only one."""
    weights = layer.inputs[1]
    if not conv.is_hybrid(layer.operands):
        return weights
    scales = np.broadcast_to(weights.scale, weights.shape[conv.channel_axis])
    return dataclasses.replace(weights, quantization=Quantization(scales, 0, conv.channel_axis))


def _bias_type(layer: Layer) -> dict[str, int]:
    """int16 data has 64-bit sums unless it says otherwise, which older runtimes would refuse."""
    is_narrow = layer.inputs[0].dtype == np.int16 and _bias(layer).dtype == np.int32
    return {"quantizedBiasType": type_code(_bias(layer))} if is_narrow else {}


def _convolution(layer: Layer, conv: Any) -> Written:
    x, weights = layer.inputs[0], _weights(layer, conv)
    fields = _window(layer, conv.window(weights.shape)) | _by_axis("dilation{}Factor", conv.dilation)
    if isinstance(conv, ops.Convolution3d):
        if weights.value is None:
            raise UnsupportedError("its weights must be constant")
        moved = Tensor.constant(weights.name, np.moveaxis(weights.value, 0, -1))
        return Written("CONV_3D", (x, moved, _bias(layer)), fields)
    if isinstance(conv, ops.Convolution2d):
        return Written("CONV_2D", (x, weights, _bias(layer)), fields | _bias_type(layer))
    fields.update(depthMultiplier=weights.shape[-1] // x.shape[-1])
    return Written("DEPTHWISE_CONV_2D", (x, weights, _bias(layer)), fields)


def transposed_padding_code(layer: Layer, conv: ops.TransposeConvolution2d) -> int | None:
    """VALID or SAME, if under either a convolution of the output would have this padding and the input's size."""
    (x, weights, *_), output = layer.inputs, layer.outputs[0]
    window = conv.window(weights.shape)
    is_centred = all(after - before in (0, 1) for before, after in conv.padding)
    if not is_centred or any(sum(pad) and extra for pad, extra in zip(conv.padding, conv.output_padding, strict=True)):
        return None
    return padding_code(output, window) if window.output_sizes(output.shape) == x.shape[1:3] else None


def _transpose_convolution(layer: Layer, conv: ops.TransposeConvolution2d) -> Written:
    x, weights = layer.inputs[0], _weights(layer, conv)
    fields = {"padding": transposed_padding_code(layer, conv), **_by_axis("stride{}", conv.stride)}
    inputs = integers(layer, "shape", layer.outputs[0].shape), weights, x, _bias(layer)
    return Written("TRANSPOSE_CONV", inputs, fields | _fused(conv) | _bias_type(layer))


def _fully_connected(layer: Layer, dense: ops.FullyConnected) -> Written:
    fields = {"keepNumDims": dense.keep_dims, "asymmetricQuantizeInputs": dense.asymmetric_inputs}
    inputs = (*layer.inputs[:2], _bias(layer) if len(layer.inputs) > 2 else None)
    return Written("FULLY_CONNECTED", inputs, fields | _fused(dense) | _bias_type(layer))


def _pooling(layer: Layer, pool: ops.Pooling2d) -> Written:
    fields = {"filterHeight": pool.kernel[0], "filterWidth": pool.kernel[1], **_window(layer, pool.window)}
    return Written(NAMES[pool.kind], layer.inputs, fields)


def resize_flags(resize: ops.Resize) -> tuple[bool, bool] | None:
    """(alignCorners, halfPixelCenters), if TFLite has the mode."""
    return RESIZE_FLAGS.get((resize.coordinates, resize.nearest) if resize.method == "nearest" else resize.coordinates)


def _resize(layer: Layer, resize: ops.Resize) -> Written:
    corners, centres = resize_flags(resize) or (False, False)
    operator = "RESIZE_NEAREST_NEIGHBOR" if resize.method == "nearest" else "RESIZE_BILINEAR"
    return _taking(operator, layer, "size", alignCorners=corners, halfPixelCenters=centres)


def _strided_slice(layer: Layer, taken: ops.StridedSlice) -> Written:
    x = layer.inputs[0]
    begin, end, stride = zip(*map(_bounds, taken.ranges(x.shape), x.shape), strict=True)
    inputs = x, integers(layer, "begin", begin), integers(layer, "end", end), integers(layer, "stride", stride)
    return Written("STRIDED_SLICE", inputs, {"shrinkAxisMask": sum(1 << axis % x.rank for axis in taken.drop_axes)})


def _bounds(part: range, size: int) -> tuple[int, int, int]:
    """The begin, end and stride, within int32, that take these positions of an axis."""
    if not part:
        return 0, 0, 1
    end = part.stop if part.stop >= 0 else -size - 1  # -1 would be the last position, not the one before the first
    return part.start, end, max(-size, min(part.step, size))


def _pad(layer: Layer, pad: ops.Pad) -> Written:
    if pad.mode != "constant":
        return _taking("MIRROR_PAD", layer, "padding", mode=_inverse(vocabulary.MIRROR_MODES)[pad.mode])
    if not pad.value:
        return _taking("PAD", layer, "padding")
    output = layer.outputs[0]
    value = Tensor.constant(f"{layer.name}/value", output.quantize([pad.value]), output.quantization)
    return Written("PADV2", (layer.inputs[0], integers(layer, "padding", pad.padding), value))


def _one_hot(layer: Layer, hot: ops.OneHot) -> Written:
    indices, on, off = layer.inputs
    axis = hot.axis % (indices.rank + 1)
    return Written("ONE_HOT", (indices, integers(layer, "depth", hot.depth), on, off), {"axis": axis})


def _cast(layer: Layer, _: ops.Cast) -> Written:
    source, target = map(type_code, (*layer.inputs, *layer.outputs))
    return _taking("CAST", layer, inDataType=source, outDataType=target)


def _arg_min_max(layer: Layer, arg: ops.ArgMinMax) -> Written:
    output_type = type_code(layer.outputs[0])
    return _taking(f"ARG_{arg.function.upper()}", layer, "axis", outputType=output_type)


def _lstm(layer: Layer, lstm: ops.UnidirectionalSequenceLstm) -> Written:
    """The state after the run stands in for the state before it, since LiteRT updates one tensor in place."""
    given = dict(zip(lstm.parameters, layer.inputs[3:], strict=True))
    given.update(data=layer.inputs[0], hidden=layer.outputs[1], cell=layer.outputs[2])
    fields = {"cellClip": lstm.cell_clip, "projClip": lstm.projection_clip, "timeMajor": lstm.time_major}
    fields |= {"asymmetricQuantizeInputs": lstm.asymmetric_inputs, **_fused(lstm)}
    intermediates = [
        Tensor((0,), np.dtype(np.int16 if scale else np.float32), scale, name=f"{layer.name}/intermediate_{index}")
        for index, scale in enumerate(lstm.intermediates)
    ]
    inputs = [given.get(role) for role in vocabulary.LSTM_INPUTS]
    return Written("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, fields, layer.outputs[:1], intermediates)


def _svdf(layer: Layer, svdf: ops.Svdf) -> Written:
    x, _, features, times, *bias = layer.inputs
    if x.quantization and svdf.activation:
        raise UnsupportedError("LiteRT's integer kernel applies no activation")
    # That kernel insists on being told of a ReLU all the same.
    fields = {"fusedActivationFunction": ACTIVATION_CODES["relu" if x.quantization else svdf.activation]}
    fields |= {"rank": svdf.rank, "asymmetricQuantizeInputs": svdf.asymmetric_inputs}
    return Written("SVDF", (x, features, times, bias[0] if bias else None, layer.outputs[1]), fields, layer.outputs[:1])


def custom(layer: Layer, operator: ops.Operator, name: str | None = None) -> Written:
    """A custom operator, by default under its class's name, with its attributes as options."""
    try:
        options = bytes(flexbuffers.Dumps(dataclasses.asdict(operator)))
    except (TypeError, ValueError) as error:
        raise UnsupportedError(f"its attributes do not fit a FlexBuffer: {error}") from None
    return Written(name or layer.op, layer.inputs, custom_options=options)


def _taking_shape(operator: str, layer: Layer) -> Written:
    return Written(operator, (*layer.inputs, integers(layer, "shape", layer.outputs[0].shape)))


WRITERS: dict[type, Callable[[Layer, Any], Written]] = {
    **{type(operator): _plain for operator in vocabulary.PLAIN.values()},
    **dict.fromkeys(vocabulary.ARITHMETIC.values(), _arithmetic),
    **dict.fromkeys((ops.Convolution2d, ops.Convolution3d, ops.DepthwiseConvolution2d), _convolution),
    ops.Activation: _activation,
    ops.ArgMinMax: _arg_min_max,
    ops.BatchMatMul: lambda layer, op: _taking(
        "BATCH_MATMUL", layer, adjX=op.transpose_a, adjY=op.transpose_b, asymmetricQuantizeInputs=op.asymmetric_inputs
    ),
    ops.BatchToSpaceNd: lambda layer, _: _taking("BATCH_TO_SPACE_ND", layer, "block", "crops"),
    ops.BroadcastTo: lambda layer, _: _taking_shape("BROADCAST_TO", layer),
    ops.Cast: _cast,
    ops.Concat: lambda layer, op: _taking("CONCATENATION", layer, axis=op.axis),
    ops.CumSum: lambda layer, op: _taking("CUMSUM", layer, "axis", exclusive=op.exclusive, reverse=op.reverse),
    ops.DepthToSpace: lambda layer, op: _taking("DEPTH_TO_SPACE", layer, blockSize=op.block),
    ops.DetectionPostProcess: lambda layer, op: custom(layer, op, vocabulary.DETECTION),
    ops.ElementwiseUnary: _unary,
    ops.EmbeddingLookup: lambda layer, _: Written("EMBEDDING_LOOKUP", layer.inputs[::-1]),
    ops.FullyConnected: _fully_connected,
    ops.Gather: lambda layer, op: _taking("GATHER", layer, axis=op.axis, batchDims=op.batch_dims),
    ops.GatherNd: lambda layer, _: _taking("GATHER_ND", layer),
    ops.L2Normalization: lambda layer, _: _taking("L2_NORMALIZATION", layer),
    ops.LogSoftmax: lambda layer, _: _taking("LOG_SOFTMAX", layer),
    ops.Mean: lambda layer, op: _taking("MEAN", layer, "axes", keepDims=op.keep_dims),
    ops.Normalization: lambda layer, op: _taking(
        "LOCAL_RESPONSE_NORMALIZATION", layer, radius=op.size // 2, bias=op.bias, alpha=op.alpha, beta=op.beta
    ),
    ops.OneHot: _one_hot,
    ops.Pad: _pad,
    ops.Pooling2d: _pooling,
    ops.Quantize: lambda layer, _: _taking("QUANTIZE", layer),
    ops.Reduce: lambda layer, op: _taking(REDUCER_NAMES[op.function], layer, "axes", keepDims=op.keep_dims),
    ops.Reshape: lambda layer, _: _taking_shape("RESHAPE", layer),
    ops.Resize: _resize,
    ops.ReverseV2: lambda layer, _: _taking("REVERSE_V2", layer, "axes"),
    ops.Rfft2d: lambda layer, _: _taking("RFFT2D", layer, "length"),
    ops.ScatterUpdate: lambda layer, _: Written(
        "SCATTER_ND", (*layer.inputs[1:], integers(layer, "shape", layer.outputs[0].shape))
    ),
    ops.Softmax: lambda layer, op: _taking("SOFTMAX", layer, beta=op.beta),
    ops.SpaceToBatchNd: lambda layer, _: _taking("SPACE_TO_BATCH_ND", layer, "block", "padding"),
    ops.SpaceToDepth: lambda layer, op: _taking("SPACE_TO_DEPTH", layer, blockSize=op.block),
    ops.Splitter: lambda layer, op: _taking("SPLIT_V", layer, "sizes", "axis", numSplits=len(op.sizes)),
    ops.Stack: lambda layer, op: _taking("PACK", layer, valuesCount=len(layer.inputs), axis=op.axis),
    ops.StridedSlice: _strided_slice,
    ops.Svdf: _svdf,
    ops.Tile: lambda layer, _: _taking("TILE", layer, "multiples"),
    ops.TopK: lambda layer, _: _taking("TOPK_V2", layer, "k"),
    ops.Transpose: lambda layer, _: _taking("TRANSPOSE", layer, "permutation"),
    ops.TransposeConvolution2d: _transpose_convolution,
    ops.UnidirectionalSequenceLstm: _lstm,
    ops.Unstack: lambda layer, op: _taking("UNPACK", layer, num=len(layer.outputs), axis=op.axis),
}
