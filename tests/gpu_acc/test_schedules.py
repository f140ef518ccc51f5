"""Every kernel family and schedule against the operators' definitions: natively, emulated, and under Oclgrind."""

import os
import re
import shutil
import subprocess
import sys

import kernel_cases
import numpy as np
import pytest
from kernel_cases import DTYPES, FAMILIES, Sketch, check_schedules, network, posing_as

from nnkit.backends.gpu_acc.device import Device

AS_GPU = {"is_cpu": False, "can_chain": False, "instructions": None}
# What the AVX-512 instructions do, from Intel's manual, for CPUs that lack them.
EMULATION = """
static int byte_products(int a, int b) {
    const int4 products = convert_int4(as_uchar4(a)) * convert_int4(as_char4(b));
    return products.x + products.y + products.z + products.w;
}
static int word_products(int a, int b) { return as_short2(a).x * as_short2(b).x + as_short2(a).y * as_short2(b).y; }
#define vpdpbusd byte_products
#define vpdpwssd word_products
#define vpmaddwd word_products
#define EMULATE(products, sums, a, b) for (int i = 0; i < sizeof(sums) / 4; i++) sums[i] += products((a)[i], (b)[i]);
"""
# The same for the GPUs' extensions, from their specifications.
EXTENSIONS = """
static int sum_of_lanes(int4 lanes) { return lanes.x + lanes.y + lanes.z + lanes.w; }
#define dot_4x8packed_us_int(a, b) sum_of_lanes(convert_int4(as_uchar4(a)) * convert_int4(as_char4(b)))
static int signed_dot(char4 a, char4 b) { return sum_of_lanes(convert_int4(a) * convert_int4(b)); }
#define arm_dot signed_dot
"""
ASSEMBLY = re.compile(r'__asm__\("(vp\w+) [^"]*"\s*: "\+v"\((\w+)\)[^:]*: "v"\((.*?)\), "v"\((.*)\)\);')


def networks(dtypes):
    return [network(make, dtype) for make in FAMILIES.values() for dtype in dtypes]


def test_the_default_schedules_are_exact():
    assert check_schedules(posing_as(), networks(["int8"]), level=0)


@pytest.mark.slow
@pytest.mark.parametrize("instructions", ["avx512_vnni", "avx512bw", "avx2", "khr_dot", "arm_dot", "nvidia_dp4a"])
def test_each_instruction_set_that_the_device_has(instructions):
    if instructions not in posing_as().offered_instructions() or not posing_as().can_use(instructions):
        pytest.skip(f"the device has no {instructions}")
    assert check_schedules(posing_as(instructions=instructions), networks(DTYPES), level=0)


@pytest.mark.slow
@pytest.mark.parametrize("traits", [{"instructions": None}, AS_GPU], ids=["portable", "portable, as a GPU"])
def test_the_portable_twins(traits):
    assert check_schedules(posing_as(**traits), networks(DTYPES), level=0)


@pytest.mark.slow
@pytest.mark.parametrize(("instructions", "dtypes"), [("avx512_vnni", DTYPES), ("avx512bw", ["uint8"])])
def test_avx512_kernels_with_their_instructions_emulated(instructions, dtypes):
    if posing_as().instructions != "avx2":
        pytest.skip("only a CPU with AVX2 alone needs this")
    device = posing_as(instructions=instructions)
    device.build = lambda source, options: Device.build(
        device, EMULATION + ASSEMBLY.sub(r"EMULATE(\1, \2, \3, \4)", source), options
    )
    assert check_schedules(device, networks(dtypes), level=0)


@pytest.mark.slow
@pytest.mark.parametrize("instructions", ["khr_dot", "arm_dot"])
def test_gpu_dot_products_with_their_functions_emulated(instructions):
    device = posing_as(**AS_GPU | {"instructions": instructions})
    device.build = lambda source, options=(): Device.build(device, EXTENSIONS + source, options)
    assert device.can_use(instructions)
    nets = [network(FAMILIES[name], dtype) for name in ("first_layer", "dense") for dtype in ("int8", "uint8")]
    assert check_schedules(device, nets, level=0)


@pytest.mark.slow
def test_more_work_groups_along_one_dimension_than_16_bits_can_count():
    sketch = Sketch("uint8")
    net = sketch.build(sketch.depthwise(sketch.conv(sketch.data(1, 70_000, 300, 1), 1), (1, 3)))
    assert check_schedules(posing_as(), [net], level=0) == 2


@pytest.mark.slow
def test_every_candidate_schedule():
    nets = [network(FAMILIES[name], "uint8") for name in ("first_layer", "depthwise")]
    assert check_schedules(posing_as(), nets, level=3) > 30


def random_convolution(dtype, seed):
    sketch, draw = Sketch(dtype), np.random.default_rng(seed).integers
    kernel, stride, dilation = (tuple(draw(1, top, 2).tolist()) for top in (5, 4, 3))
    window = {"stride": stride, "dilation": dilation, "padding": draw(0, 5, (2, 2))}
    x = sketch.data(draw(1, 3), draw(7, 12), draw(7, 40), draw(1, 40))
    if seed % 4 == 0:
        return sketch.build(sketch.depthwise(x, padding=window["padding"]))
    channels = draw(1, 150)
    return sketch.build(sketch.conv(x, channels) if seed % 4 == 1 else sketch.conv(x, channels, kernel, **window))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_random_convolutions(dtype):
    assert check_schedules(posing_as(), [random_convolution(dtype, seed) for seed in range(40)], level=0) == 40


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize(("dtype", "level"), [("uint8", 3), ("float32", 1)])
def test_oclgrind_finds_no_invalid_access_or_race(kind, dtype, level, tmp_path):
    if not shutil.which("oclgrind"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Oclgrind is not installed")
    log = tmp_path / "log"
    checks = ["oclgrind", "--data-races", "--uniform-writes", "--log", log]
    command = [*checks, sys.executable, kernel_cases.__file__, kind, str(level), dtype]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.startswith("Oclgrind")
    assert log.read_text()[:3000] == ""
