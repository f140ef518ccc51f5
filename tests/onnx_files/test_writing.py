"""Saving as ONNX. ONNX Runtime is the oracle."""

from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest
from one_layer import BEYOND_TFLITE, KINDS, case
from oracles import assert_agrees, noise
from saved_onnx import checked, in_ort
from shared_files import all_models, load_shared, photo_for
from small_layers import apply_to

import nnkit as nk
from nnkit import Quantization, Tensor, dtypes, ops
from nnkit.errors import UnsupportedError
from nnkit.graph import Layer, Network, State
from nnkit.graph.network import Metadata
from nnkit.judging.measures import largest_error

# TFLite's own kernels for these are approximations, so the file is checked against the real function.
APPROXIMATE = {
    *((kind, "int16") for kind in ("tanh", "sigmoid", "gelu", "gelu_tanh", "exp", "log", "rsqrt")),
    *((kind, "int16") for kind in ("reduce_prod", "softmax", "inner_softmax")),
    *(("bilinear", dtype) for dtype in ("int8", "uint8", "int16")),
    *(("inner_l2", dtype) for dtype in ("int8", "uint8")),
}


def on_real_values(layer, *arrays):
    def real(tensor):
        return Tensor(tensor.shape, np.float32, name=tensor.name)

    floats = replace(layer, inputs=tuple(map(real, layer.inputs)), outputs=tuple(map(real, layer.outputs)))
    results = floats.reference(*(tensor.dequantize(array) for tensor, array in zip(layer.inputs, arrays, strict=True)))
    return [tensor.quantize(result) for tensor, result in zip(layer.outputs, results, strict=True)]


def as_pairs(array):
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def with_float_data(network):
    """What a saved file computes: its convolutions in dynamic range do not round their data."""

    def saved(layer):
        is_dynamic = "Convolution" in layer.op and layer.attributes.is_hybrid(layer.operands)
        return replace(layer, attributes=replace(layer.attributes, weight_only=True)) if is_dynamic else layer

    return replace(network, layers=tuple(map(saved, network.layers)))


def assert_saved_faithfully(runtime, network, inputs, expected=None):
    content, expected = checked(network), expected or runtime.load(with_float_data(network), "CpuRef").run(inputs)
    for optimized in (False, True):
        actual = in_ort(content, inputs, optimized)
        for name, array in expected.items():
            assert_agrees(actual[name], as_pairs(array), f"{network.layers[0]}, {optimized=}", steps=1)
    return content


def check_kind(runtime, kind, dtype, seed):
    made = case(kind, dtype, seed)
    network, inputs = made.network, made.inputs[0]
    if (kind, dtype) in APPROXIMATE:
        real = dict(zip(network.outputs, on_real_values(made.layer, *inputs.values()), strict=True))
        assert_saved_faithfully(runtime, network, inputs, real)
    elif (content := assert_saved_faithfully(runtime, network, inputs)) and kind != "rfft":
        back = nk.load(content)
        assert (back.inputs, back.outputs) == (network.inputs, network.outputs)
        for name, array in runtime.load(with_float_data(network), "CpuRef").run(inputs).items():
            assert_agrees(runtime.load(back, "CpuRef").run(inputs)[name], array, name, steps=1)


@pytest.mark.parametrize(("kind", "dtype"), [pair for pair in KINDS if pair[1] == "int8"])
def test_each_kind_of_int8_layer(runtime, kind, dtype):
    check_kind(runtime, kind, dtype, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "dtype"), [*KINDS, *BEYOND_TFLITE])
def test_each_kind_of_layer(runtime, kind, dtype):
    for seed in range(1, 4):
        check_kind(runtime, kind, dtype, seed)


@pytest.mark.slow
@pytest.mark.parametrize("name", all_models())
def test_published_models(runtime, name):
    network = load_shared(name)
    photos = {key: photo_for(info).astype(info.dtype) for key, info in network.inputs.items() if info.shape[3:] == (3,)}
    inputs, content = noise(network) | photos, checked(network)
    saved = in_ort(content, inputs)
    assert in_ort(content, inputs, optimized=True).keys() == saved.keys()

    # With every tensor an output, each layer is checked on ONNX Runtime's own values of its inputs.
    written = tuple(tensor for layer in network.layers for tensor in layer.outputs)
    opened = Network(network.layers, network.sources, written)
    values = inputs | network.zero_state()
    values |= in_ort(checked(opened), values)
    values |= {t.name: values[t.name].view(t.dtype)[..., 0] for t in written if dtypes.is_complex(t.dtype)}
    for layer in with_float_data(network).layers:
        arrays = [values[tensor.name] for tensor in layer.variable_inputs]
        is_approximate = layer.outputs[0].quantization and (
            layer.op == "Resize" or (layer.op == "Softmax" and layer.outputs[0].bits == 16)
        )
        expected = on_real_values(layer, *arrays) if is_approximate else layer.reference(*arrays)
        for tensor, array in zip(layer.outputs, expected, strict=True):
            assert largest_error(values[tensor.name], array) <= bound(array, layer), layer.name
    for output in network.outputs:
        assert largest_error(saved[output], values[output]) <= bound(saved[output])

    back = nk.load(content)
    assert (back.inputs, back.outputs, len(back.states)) == (network.inputs, network.outputs, len(network.states))
    expected = runtime.load(with_float_data(network), "CpuRef").run(inputs)
    for output, array in runtime.load(back, "CpuRef").run(inputs).items():
        assert largest_error(array, expected[output]) <= READ_BACK.get(name, bound(array) * (array.dtype.kind == "f"))


# Other roundings are read back: of a 64-bit bias, which is saved in 32 bits, and of a uint8 Concat that rescales.
READ_BACK = {"resnet8_int16x8.tflite": 8, "ssd_mobilenet_v1_uint8.tflite": 1e-2}


def bound(array, layer=None):
    if layer and layer.op == "UnidirectionalSequenceLstm" and array.dtype == np.int16:
        return 32  # its cell's state, which gathers the errors of TFLite's tables from step to step
    return {"float16": 5e-3, "float32": 1e-4, "complex64": 1e-4}.get(array.dtype.name, 1)


def narrow(shape, dtype, block=None):
    rng, bounds = np.random.default_rng(0), dtypes.bounds(dtypes.named(dtype))
    scales = (*shape[:-1], -(-shape[-1] // block)) if block else shape[0]
    zero_point = rng.integers(0, bounds.max, scales) if bounds.min == 0 else 0
    values = rng.integers(bounds.min + 1, bounds.max, shape, endpoint=True).astype(dtypes.named(dtype))
    axis = len(shape) - 1 if block else 0
    return Tensor.constant("w", values, Quantization(rng.uniform(0.01, 0.02, scales), zero_point, axis, block))


WEIGHT_ONLY = ops.FullyConnected(weight_only=True)


@pytest.mark.parametrize(
    ("operator", "shape", "weights"),
    [
        (WEIGHT_ONLY, (3, 256), narrow((64, 256), "int8")),
        (WEIGHT_ONLY, (2, 3, 255), narrow((63, 255), "int4")),
        (WEIGHT_ONLY, (3, 256), narrow((64, 256), "int4", 32)),
        (WEIGHT_ONLY, (3, 250), narrow((64, 250), "uint4", 32)),
        (WEIGHT_ONLY, (3, 256), narrow((64, 256), "int2")),
        (ops.Convolution2d(weight_only=True), (1, 5, 5, 64), narrow((32, 3, 3, 64), "int4")),
        (ops.Convolution2d(weight_only=True), (1, 5, 5, 64), narrow((32, 3, 3, 64), "int4", 32)),
        (ops.Convolution2d(), (1, 5, 5, 64), narrow((32, 3, 3, 64), "int8")),
        (ops.FullyConnected(), (3, 256), narrow((64, 256), "int8")),
        (ops.FullyConnected(asymmetric_inputs=True), (3, 256), narrow((64, 256), "int4", 32)),
    ],
    ids=str,
)
def test_narrow_weights_stay_narrow(runtime, operator, shape, weights):
    network, inputs = apply_to(operator, np.random.default_rng(1).normal(size=shape).astype(np.float32), weights)
    back = nk.load(content := assert_saved_faithfully(runtime, network, inputs))
    assert len(content) < 1.4 * weights.size * max(weights.bits, 4) / 8 + 4000
    assert_agrees(*(runtime.load(form, "CpuRef").run(inputs)["y"] for form in (back, with_float_data(network))))


def test_blocks_keep_their_scales_after_a_flattened_image(runtime):
    builder = nk.Builder()
    pooled = builder.apply(ops.Pooling2d(kind="max", kernel=(2, 2)), builder.input("x", (1, 5, 5, 8)))
    network = builder.build(builder.apply(WEIGHT_ONLY, builder.reshape(pooled, (1, 128)), narrow((4, 128), "int4", 32)))
    assert_saved_faithfully(runtime, network, noise(network))


def test_int8_and_int16_and_float_in_one_network(runtime):
    builder = nk.Builder()
    stored = builder.apply(ops.Quantize(), builder.input("x", (2, 6)), dtype="int8", quantization=Quantization(0.01, 3))
    moved = builder.apply(ops.Transpose(permutation=(1, 0)), builder.apply(ops.Dequantize(), stored))
    real = builder.apply(ops.ElementwiseUnary(function="exp"), moved)
    network = builder.build(builder.apply(ops.Quantize(), real, dtype="int16", quantization=Quantization(0.001)))
    assert_saved_faithfully(runtime, network, noise(network))


def test_a_float_layer_among_quantized_ones_stays_float(runtime):
    builder, weights = nk.Builder(), np.float32([[100, 0, 0, 0], [0.3, 0.2, -0.3, 0.1]])
    stored = builder.apply(ops.Quantize(), builder.input("x", (8, 4)), dtype="int8", quantization=Quantization(0.01))
    real = builder.apply(ops.FullyConnected(), builder.apply(ops.Dequantize(), stored), builder.constant(weights))
    stored = builder.apply(ops.Quantize(), real, dtype="int8", quantization=Quantization(0.01))
    network = builder.build(builder.apply(ops.Cast(dtype="int32"), stored))
    assert_saved_faithfully(runtime, network, noise(network))


def test_int8_data_meets_int4_weights(runtime):
    x, y = (Tensor(shape, np.int8, Quantization(0.02, 3), name=n) for n, shape in (("x", (3, 64)), ("y", (3, 8))))
    network = Network((Layer("y", ops.FullyConnected(), (x, narrow((8, 64), "int4")), (y,)),), (x,), (y,))
    assert_saved_faithfully(runtime, network, noise(network))


def test_layers_may_share_a_quantized_constant(runtime):
    builder, steps = nk.Builder(), Quantization(0.05, 3)
    x, three = builder.input("x", (4, 8), np.int8, steps), builder.constant(np.int8([63]), steps)
    for operator in (ops.Addition(), ops.Subtraction(), ops.Multiplication()):
        x = builder.apply(operator, x, three, quantization=steps)
    assert_saved_faithfully(runtime, network := builder.build(x), noise(network))


def test_a_table_in_blocks(runtime):
    network, inputs = apply_to(ops.EmbeddingLookup(), narrow((16, 64), "int4", 32), np.int32([[3, 15], [0, 3]]))
    assert_saved_faithfully(runtime, network, inputs)


def test_a_cnn_keeps_its_names_and_has_no_transpose_inside():
    network = nk.examples.network()
    nodes = onnx.load_from_string(checked(network)).graph.node
    assert {layer.name for layer in network.layers if layer.op != "Reshape"} <= {node.name for node in nodes}
    kinds = [node.op_type for node in nodes]
    first, last = kinds.index("Conv"), len(kinds) - kinds[::-1].index("Conv")
    assert "Transpose" not in kinds[first:last]


@pytest.mark.slow
def test_state_is_an_input_and_an_output_and_is_state_again_when_read(runtime):
    network = load_shared("mnist_lstm_f32")
    inputs, content = noise(network), checked(network)
    original, back = (runtime.load(net, "CpuRef") for net in (network, nk.load(content)))
    (output,), state = network.outputs, {}
    for _ in range(2):
        expected, results = original.run(inputs)[output], in_ort(content, inputs | state)
        state = {before.name: results[after.name] for before, after in network.states}
        assert_agrees(results[output], expected)
        assert_agrees(back.run(inputs)[output], expected)


def test_first_values_class_names_and_a_state_that_is_an_output_come_back(runtime):
    x, before, after = (Tensor((2,), np.float32, name=name) for name in ("x", "before", "after"))
    network = Network(
        (Layer("sum", ops.Addition(), (x, before), (after,)),),
        (x,),
        (after,),
        (State(before, after),),
        metadata=Metadata(class_names=("it's", "two")),
        initial_values=(Tensor.constant("before", np.float32([5, 7])),),
    )
    back = nk.load(checked(network))
    assert back.class_names == ("it's", "two")
    for backend in ("CpuRef", "OnnxRuntime"):
        model = runtime.load(back, backend)
        assert [model.run(np.float32([1, 2]))["after"].tolist() for _ in range(2)] == [[6, 9], [7, 11]]


@pytest.mark.parametrize(("name", "kind"), [("m.onnx", "onnx"), ("m.ONNX", "onnx"), ("m.tflite", "tflite")])
def test_the_suffix_picks_the_format(tmp_path, name, kind):
    nk.examples.network().save(tmp_path / name)
    assert nk.load(tmp_path / name).source_file.format == kind


@dataclass(frozen=True)
class Boost(ops.Operator):
    def infer(self, x):
        return x.info

    def compute(self, operands, x):
        return 2 * x


def test_an_unknown_operator_is_refused_by_its_layer_and_the_file_is_left_alone(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(b"earlier")
    with pytest.raises(UnsupportedError, match=r"Layer 'y' \(Boost\) cannot be saved as ONNX"):
        apply_to(Boost(), np.float32([1]))[0].save(path)
    assert path.read_bytes() == b"earlier"
