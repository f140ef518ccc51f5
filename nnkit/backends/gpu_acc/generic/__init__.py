"""Plain kernels, one work item for each output, for the layers that have no tiled one."""

from collections.abc import Callable

from nnkit import ops
from nnkit.backends.gpu_acc import formulas
from nnkit.backends.gpu_acc.generic import along_axes, products, recurrent, windows
from nnkit.backends.gpu_acc.generic.elementwise import elementwise
from nnkit.backends.gpu_acc.generic.indexing import gather
from nnkit.backends.gpu_acc.generic.source import Refusal, need
from nnkit.backends.gpu_acc.kernel import Kernel
from nnkit.graph import Layer

# A family takes the operator and its layer, and makes one kernel or several.
FAMILIES: dict[Callable[..., Kernel | list[Kernel]], tuple[type[ops.Operator], ...]] = {
    gather: (ops.Gather, ops.GatherNd, ops.EmbeddingLookup),
    along_axes.reduction: (ops.Reduce, ops.Mean),
    along_axes.arg_min_max: (ops.ArgMinMax,),
    along_axes.normalization: (ops.Softmax, ops.LogSoftmax, ops.L2Normalization),
    along_axes.local_response: (ops.Normalization,),
    products.convolution: (
        ops.Convolution2d,
        ops.Convolution3d,
        ops.DepthwiseConvolution2d,
        ops.TransposeConvolution2d,
    ),
    products.fully_connected: (ops.FullyConnected,),
    products.matrix_product: (ops.BatchMatMul,),
    recurrent.tflite_lstm: (ops.UnidirectionalSequenceLstm,),
    recurrent.onnx_lstm: (ops.Lstm,),
    windows.pooling: (ops.Pooling2d, ops.Pooling3d),
    windows.resize: (ops.Resize,),
}
KERNELS = {operator: family for family, operators in FAMILIES.items() for operator in operators}


def kernels(layer: Layer) -> list[Kernel]:
    family = elementwise if formulas.is_elementwise(layer) else KERNELS.get(type(layer.attributes))
    if family is None:
        raise Refusal(f"no kernel for {layer.op}")
    sizes = [tensor.size for tensor in (*layer.inputs, *layer.outputs)]
    need(min(sizes) > 0 and sum(sizes) < 2**31, "a tensor is empty, or they have 2**31 values or more")
    made = family(layer.attributes, layer)
    return made if isinstance(made, list) else [made]
