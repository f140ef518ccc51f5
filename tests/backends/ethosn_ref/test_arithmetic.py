import numpy as np
import pytest
from shared_files import model_path
from small_layers import on_quantized, steps_apart, weighted

import nnkit as nk
from nnkit import ops
from nnkit.backends.tosa_ref.backend import run_graph
from nnkit.backends.tosa_ref.flatbuffer import serialize
from nnkit.backends.tosa_ref.graph import Value
from nnkit.backends.tosa_ref.sequences.fixed_point import Scale, rescale
from nnkit.data.arrays import random_inputs

PADDED = {"padding": ((1, 1), (0, 2))}
CONVOLUTIONS = {
    "ordinary": (ops.Convolution2d(stride=(2, 1), dilation=(1, 2), **PADDED), (8, 3, 3, 4)),
    "depthwise": (ops.DepthwiseConvolution2d(**PADDED), (1, 3, 3, 8)),
    "transposed": (ops.TransposeConvolution2d(stride=(2, 2), **PADDED), (8, 3, 3, 4)),
}


def run(runtime, net, backend="EthosnRef"):
    return runtime.load(net, backend).run(random_inputs(net))["y"]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_direct_mode_equals_a_tosa_rescale_with_a_16_bit_multiplier(runtime, name, dtype):
    conv, weights = CONVOLUTIONS[name]
    net = weighted(conv, (2, 40, 40, 4), weights, dtype=dtype, per_channel=dtype != "uint8")
    (layer,), (x,) = net.layers, random_inputs(net).values()
    (data, w, bias), output = layer.inputs, layer.outputs[0]
    sums = conv.accumulate(x.astype(np.int64) - data.zero_point, w.value.astype(np.int64) - np.max(w.zero_point))
    fraction, exponent = np.frexp(np.float32(data.scale) * np.float32(w.scale) / np.float32(output.scale))
    multiplier = np.floor(fraction.astype(np.float64) * 65536 + 0.5)
    scale = Scale(multiplier * 2**14, 16 - exponent + 14)  # the same ratio: RESCALE bounds its values by the shift

    accumulators = Value(sums.shape, np.dtype(np.int32))
    graph = serialize({accumulators: "sums"}, {rescale(accumulators, np.int32, scale): "steps"})
    (steps,) = run_graph(graph, [(sums + bias.value).astype(np.int32)])
    expected = (steps.view(np.int32) + output.zero_point).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_array_equal(run(runtime, net), expected.reshape(sums.shape))
    assert steps_apart(run(runtime, net), run(runtime, net, "CpuRef")) <= np.dtype(dtype).itemsize


@pytest.mark.parametrize(("dtype", "stored", "average"), [("int8", -7, -6), ("uint8", 7, 7), ("int16", -7000, -6999)])
def test_an_average_is_the_firmwares_unless_arm_nns_truncation_is_chosen(runtime, dtype, stored, average):
    net = on_quantized(ops.Pooling2d(kind="average", kernel=(3, 3)), (1, 3, 3, 1), dtype=dtype)
    x, arm_nn = np.full((1, 3, 3, 1), stored, dtype), nk.BackendOptions("EthosnRef", AveragePooling="ArmNN")
    assert runtime.load(net, "EthosnRef").run(x)["y"].item() == stored
    assert runtime.load(net, nk.Config("EthosnRef", arm_nn)).run(x)["y"].item() == average


@pytest.mark.parametrize(
    ("net", "reason"),
    [
        (on_quantized(ops.Pooling2d(kind="max", kernel=(2, 2)), (1, 4, 4, 1)), "only convolutions and average"),
        (on_quantized(ops.Pooling2d(kind="average", kernel=(2, 2)), (1, 4, 4, 1), dtype="float32"), "not float32"),
        (on_quantized(ops.Pooling2d(kind="average", kernel=(2, 2)), (1, 4, 4, 1), output=(0.1, 0)), "cannot rescale"),
        (weighted(ops.Convolution2d(groups=2), (1, 4, 4, 4), (2, 1, 1, 2)), "grouped"),
        (weighted(ops.Convolution2d(), (1, 4, 4, 4), (2, 1, 1, 4), scale=7e4), "below 65536"),
    ],
)
def test_a_refusal_has_its_reason(runtime, net, reason):
    assert reason in runtime.load(net, ["EthosnRef", "CpuRef"]).placement.reason[0]


@pytest.mark.parametrize("name", ["resnet8_int8", "resnet8_int16x8", "dscnn_int8", "mnist_qdq.onnx"])
def test_no_layer_passes_its_declared_tolerance(runtime, name):
    net = nk.load(model_path(name))
    winograd = nk.Config(["EthosnRef", "CpuRef"], nk.BackendOptions("EthosnRef", EnableWinograd=True))
    layers = nk.compare(net, random_inputs(net), {"direct": "EthosnRef", "winograd": winograd}, runtime=runtime).layers
    assert set(layers[layers.op.str.contains("Convolution")].backend) == {"EthosnRef"}
    assert "fault" not in set(layers.verdict)


@pytest.mark.parametrize("gain", [1, 30])
def test_winograds_tolerance_follows_its_noise(runtime, gain):
    net = weighted(ops.Convolution2d(), (1, 20, 20, 32), (16, 3, 3, 32), scale=gain / 2500)
    model = runtime.load(net, nk.Config("EthosnRef", nk.BackendOptions("EthosnRef", EnableWinograd=True)))
    error = steps_apart(model.run(random_inputs(net))["y"], run(runtime, net, "CpuRef"))
    assert error <= model.loaded.steps[0].workload.tolerance <= 4 * error
