"""Making small ONNX models, and checking any against ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from oracles import assert_agrees

import nnkit as nk
from nnkit.data.arrays import random_inputs


def make_model(text, opset=17, functions="", **constants):
    """A model from a graph in ONNX's text syntax, less its name. The keywords are its initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "acme": 1]>'
    model = onnx.parser.parse_model(f"{header}\ngraph {text}\n{functions}")
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def load(model, **options):
    return nk.load(model.SerializeToString(), **options)


def ort_tensors(model, inputs):
    """Every tensor that a node writes, from ONNX Runtime with its graph optimizations off."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    declared = {output.name for output in model.graph.output}
    written = (name for node in model.graph.node for name in node.output if name)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in written if name not in declared)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def nnkit_tensors(network, inputs, backends="CpuRef"):
    with nk.Runtime() as runtime:
        constants = {tensor.name: tensor.value for tensor in network.output_tensors if tensor.is_constant}
        return runtime.load(network, backends).tensors(inputs) | constants


def isolated_tensors(network, inputs, expected):
    """Every tensor, with each layer reading the expected values of its inputs, so that no error is passed on."""
    values, results = dict(inputs), {}
    for layer in network.layers:
        arrays = layer.reference(*(values[tensor.name] for tensor in layer.variable_inputs))
        for tensor, array in zip(layer.outputs, arrays, strict=True):
            axes = tensor.file_axes or tuple(range(tensor.rank))
            results[tensor.name] = array.transpose(axes)
            values[tensor.name] = expected.get(tensor.name, results[tensor.name]).transpose(np.argsort(axes))
    return results


def assert_matches_ort(model, inputs=None, *, steps=None, **options):
    """Checks every tensor that the network shares with the file; each layer alone if `steps` may differ."""
    network = load(model, **options)
    inputs = inputs or random_inputs(network)
    expected = ort_tensors(model, inputs)
    actual = nnkit_tensors(network, inputs) if steps is None else isolated_tensors(network, inputs, expected)
    assert list(network.outputs) == [output.name for output in model.graph.output]
    for name in {*network.outputs, *(actual.keys() & expected.keys())}:
        assert_agrees(actual[name], expected[name], name, steps or 0)
    return network


def ops_of(network):
    return [layer.op for layer in network.layers]


CONSTANTS = {
    **{name: np.int64([value]) for name, value in {"zero": 0, "one": 1, "two": 2, "three": 3, "rest": -1}.items()},
    "nought": np.float32(0),
    "w": np.arange(12.0).reshape(4, 3),
}
# `kept` has the rows of x whose sum is positive, and `rows` their numbers.
MASKING = """
    sums = ReduceSum <keepdims=0> (x, one)
    mask = Greater (sums, nought)
    found = NonZero (mask)
    rows = Squeeze (found, zero)
    kept = Gather (x, rows)
"""


def masking(nodes, dtype="float"):
    return make_model(f"(float[7, 4] x) => ({dtype}[] y) {{ {MASKING} {nodes} }}", 18, **CONSTANTS)


def growing(most='""'):
    """Grows x by a weight from outside until it passes 20, and stacks each turn's value."""
    body = """b (int64 i, bool go, float[1] h) => (bool on, float[1] next, float[1] seen) {
        next = Add (h, step) seen = Neg (next) small = Less (next, bound) on = Squeeze (small) }"""
    nodes = f"size = Abs (x) step = Add (size, size) y, all = Loop ({most}, yes, x) <body = {body}>"
    return make_model(
        f"(float[1] x) => (float[1] y, float[] all) {{ {nodes} }}", yes=True, bound=[20.0], few=np.int64(25)
    )
