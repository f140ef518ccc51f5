"""The plug-ins in examples/, built as their README says."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
from plugin_files import EXAMPLES
from small_layers import weighted

import nnkit as nk
from nnkit.testing import check_backend

NET = nk.examples.network()


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    folder = shutil.copytree(EXAMPLES, tmp_path_factory.mktemp("examples") / "plugins")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    subprocess.run(["make", "-B", "-C", folder], check=True, env=os.environ | {"PATH": path})
    with nk.Runtime(dynamic_backends_path=folder) as runtime:
        yield runtime


@pytest.mark.parametrize("backend", ["DynamicRef", "NativeAdder", "NarrowAccumulator"])
def test_each_passes_the_check(runtime, backend):
    check_backend(backend, runtime=runtime, operators=["Addition", "Convolution2d", "FullyConnected"]).assert_passed()


def test_the_reference_equals_cpu_ref_and_counts_its_networks(runtime):
    image = nk.examples.sample()
    with runtime.load(NET, "DynamicRef") as model, runtime.load(NET, "DynamicRef"):
        np.testing.assert_equal(model.run(image), runtime.load(NET).run(image))
        assert model.devices["DynamicRef"].endswith("loaded: 2")


def test_the_narrow_accumulator_leaves_a_1_d_convolution_alone(runtime):
    net = weighted(nk.ops.Convolution2d(stride=(1,), padding=((0, 0),), dilation=(1,)), (1, 5, 2), (3, 2, 2))
    assert list(runtime.load(net, ["NarrowAccumulator", "CpuRef"]).placement.backend) == ["CpuRef"]


def test_narrow_accumulators_cost_accuracy(runtime):
    images, labels = (part[::50] for part in nk.examples.samples())

    def accuracy(bits):
        options = nk.BackendOptions("NarrowAccumulator", AccumulatorBits=bits)
        model = runtime.load(NET, nk.Config(["NarrowAccumulator", "NativeAdder", "CpuRef"], options))
        return np.mean([next(iter(model.run(image).values())).argmax() for image in images] == labels)

    assert accuracy(20) >= 0.9
    assert accuracy(10) <= 0.5


PROGRAM = """
import sys
import numpy as np
from ai_edge_litert.interpreter import Interpreter

model, folder, *files = sys.argv[1:]
lite = Interpreter(model)
lite.allocate_tensors()
for detail, file in zip(lite.get_input_details(), files):
    lite.set_tensor(detail["index"], np.fromfile(file, detail["dtype"]).reshape(detail["shape"]))
lite.invoke()
for index, detail in enumerate(lite.get_output_details()):
    lite.get_tensor(detail["index"]).tofile(f"{folder}/output_{index}.raw")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("program", "told"), [(PROGRAM, "Program agrees"), ("exit('no device')", "no device")])
def test_a_program_that_takes_raw_files(runtime, program, told):
    options = nk.BackendOptions("Program", Command=shlex.join([sys.executable, "-c", program]))
    network = nk.Network(NET.layers[:2], NET.input_tensors, NET.layers[1].outputs)
    assert told in str(nk.compare(network, None, {"Program": nk.Config("Program", options)}, runtime=runtime))
