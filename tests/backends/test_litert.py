"""The backend that hands subgraphs to LiteRT."""

import dataclasses
import re

import numpy as np
import psutil
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from shared_files import model_path

import nnkit as nk
from nnkit.testing import check_backend

NET, IMAGE = nk.examples.network(), nk.examples.sample()

# Its reference kernels shift past 31 bits in 8-bit division, drop the last channel of a normalization's window, and
# abort on a wide softmax of equal values.
LITERTS_FAULTS = r"Division, u?int8|Normalization|Softmax, u?int8: 1001 classes"


def on(kernels, *fallback):
    return nk.Config(["LiteRT", *fallback], nk.BackendOptions("LiteRT", Kernels=kernels))


def test_each_choice_of_kernels_gives_what_litert_gives_for_the_file(runtime):
    path = model_path("resnet8_int8")
    net, answers = nk.load(path), []
    images = [next(iter(nk.random_inputs(net, seed).values())) for seed in range(8)]
    for kernels, resolver in (("XNNPACK", OpResolverType.BUILTIN), ("reference", OpResolverType.BUILTIN_REF)):
        interpreter, model = (
            Interpreter(str(path), experimental_op_resolver_type=resolver),
            runtime.load(net, on(kernels)),
        )
        interpreter.allocate_tensors()
        answers.append([next(iter(model.run(image).values())).tolist() for image in images])
        for image, answer in zip(images, answers[-1], strict=True):
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
            interpreter.invoke()
            assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist() == answer
    assert answers[0] != answers[1]


def test_a_whole_unchanged_network_runs_as_the_users_own_file(runtime):
    path = model_path("resnet8_f32")
    net = nk.load(path)

    def flatbuffer(network, **config):
        with runtime.load(network, nk.Config(["LiteRT", "CpuRef"], **config)) as model:
            return model.loaded.steps[0].workload.artifacts["tflite"]

    assert flatbuffer(net) == path.read_bytes()
    assert flatbuffer(dataclasses.replace(net)) != path.read_bytes()
    assert flatbuffer(net, pin={net.layers[-1].name: "CpuRef"}) != path.read_bytes()


@pytest.mark.slow
def test_a_file_that_litert_refuses_does_not_agree_and_the_offered_copy_does(runtime, tmp_path):
    network = nk.load(model_path("person_detect_int8"))
    with pytest.raises(
        nk.NnkitError, match=r"DEPTHWISE_CONV_2D in 14 layers.*quantized_dimension.*copy that nnkit saves"
    ):
        runtime.load(network, ["LiteRT", "CpuRef"])
    result = nk.compare(network, None, "LiteRT", runtime=runtime)
    assert not result.agrees
    assert set(result.layers.query("verdict == 'fault'").op) == {"DepthwiseConvolution2d"}
    network.save(tmp_path / "copy.tflite")
    assert nk.compare(nk.load(tmp_path / "copy.tflite"), None, "LiteRT", runtime=runtime).agrees


@pytest.mark.slow
def test_the_reference_kernels_equal_cpu_ref_on_generated_layers(runtime):
    report = check_backend("LiteRT", options=on("Reference").options, steps=0, runtime=runtime)
    assert [case for case in report.cases.query("verdict == 'fault'").case if not re.match(LITERTS_FAULTS, case)] == []
    assert (report.cases.verdict == "refused").mean() < 0.02


def test_an_abort_is_an_error_and_other_models_go_on():
    builder = nk.Builder()
    logits = builder.input("x", (1, 1001), np.int8, nk.Quantization(0.1))
    softmax = builder.build(builder.softmax(logits, quantization=nk.Quantization(1 / 256, -128)))
    children = set(psutil.Process().children())
    with nk.Runtime() as runtime:
        other = runtime.load(NET, on("Reference"))
        with pytest.raises(nk.NnkitError, match="LiteRT died"):
            runtime.load(softmax, on("Reference")).run(np.zeros(logits.shape, np.int8))
        np.testing.assert_equal(other.run(IMAGE), runtime.load(NET).run(IMAGE))
    assert set(psutil.Process().children()) <= children


def test_a_layer_that_litert_rejects_falls_back_alone(runtime):
    builder = nk.Builder()
    x = builder.input("x", (4,), np.int16, nk.Quantization(0.1))
    spread = builder.apply(nk.ops.DepthToSpace(block=2), builder.reshape(x, (1, 1, 1, 4)))
    placement = runtime.load(builder.build(spread), on("Reference", "CpuRef")).placement
    assert list(placement.backend) == ["LiteRT", "CpuRef"]
    assert placement.reason[1].startswith("LiteRT: ")


def test_a_stride_that_tflite_cannot_hold_falls_back():
    builder = nk.Builder("stride")
    network = builder.build(builder.conv2d(builder.input("x", (1, 2, 2, 1)), np.ones((1, 1, 1, 1)), stride=2**40))
    with nk.Runtime() as runtime:
        assert list(runtime.load(network, ["LiteRT", "CpuRef"]).placement.backend) == ["CpuRef"]
