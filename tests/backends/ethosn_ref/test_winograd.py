import numpy as np
import pytest
from small_layers import weighted

import nnkit as nk
from nnkit import ops
from nnkit.ops.winograd import winograd_sums


@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (7, 3), (2, 3), (1, 3), (5, 1), (1, 7)])
def test_without_mantissa_rounding_winograd_equals_direct(kernel):
    rng = np.random.default_rng(0)
    x, weights = rng.integers(-255, 256, (2, 9, 8, 5)), rng.integers(-255, 256, (4, *kernel, 5))
    padding = ((1, 0), (2, 1))
    direct = nk.ops.Convolution2d(padding=padding).accumulate(x, weights)
    np.testing.assert_array_equal(winograd_sums(x, weights, padding, lossy=False), direct)
    assert (winograd_sums(x, weights, padding) != direct).any()


def conv_2(runtime, **options):
    config = nk.Config(["EthosnRef", "CpuRef"], [nk.BackendOptions("EthosnRef", **options)])
    return runtime.load(nk.examples.network(), config).tensors(nk.examples.sample())["conv_2"]


def test_the_options_switch_winograd(runtime):
    direct = conv_2(runtime)
    assert (conv_2(runtime, EnableWinograd=True) != direct).any()
    assert (conv_2(runtime, EnableWinograd=True, BlockConfigs="16x16, 8X8") != direct).any()
    assert (conv_2(runtime, EnableWinograd=True, BlockConfigs="16x16,32x8") == direct).all()


def test_two_runtimes_keep_their_own_options(runtime):
    with nk.Runtime(nk.BackendOptions("EthosnRef", EnableWinograd=True)) as lossy, nk.Runtime() as exact:
        results = [conv_2(each) for each in (lossy, exact, lossy)]
    assert (results[0] == results[2]).all()
    assert (results[1] == conv_2(runtime)).all()
    assert (results[0] != results[1]).any()


@pytest.mark.parametrize(
    ("conv", "kernel", "dtype", "blocks", "algorithm", "reason"),
    [
        (ops.Convolution2d(), (3, 3), "int8", "", "winograd", "16 multiplications a tile, and direct takes 36"),
        (ops.Convolution2d(), (7, 7), "uint8", " 8 X 16 ,", "winograd", "2-D"),
        (ops.Convolution2d(), (2, 3), "int8", "", "winograd", "2-D"),
        (ops.Convolution2d(), (1, 5), "int8", "16x16", "winograd", "1-D"),
        (ops.Convolution2d(), (3, 3), "int8", "16x16,32x8", "direct", "16x8, 8x16, 8x8"),
        (ops.Convolution2d(), (2, 2), "int8", "", "direct", "16 multiplications a tile, and direct takes 16"),
        (ops.Convolution2d(), (2, 1), "int8", "", "direct", "direct takes 4"),
        (ops.Convolution2d(), (1, 1), "int8", "", "direct", "1x1"),
        (ops.Convolution2d(), (3, 3), "int16", "", "direct", "8-bit"),
        (ops.Convolution2d(stride=(1, 2)), (3, 3), "int8", "", "direct", "stride"),
        (ops.Convolution2d(dilation=(2, 2)), (3, 3), "int8", "", "direct", "dilation"),
        (ops.TransposeConvolution2d(), (3, 3), "int8", "", "direct", "ordinary"),
    ],
)
def test_each_layer_shows_its_algorithm_and_why(runtime, conv, kernel, dtype, blocks, algorithm, reason):
    config = nk.Config("EthosnRef", nk.BackendOptions("EthosnRef", EnableWinograd=True, BlockConfigs=blocks))
    (row,) = runtime.load(weighted(conv, (1, 8, 8, 2), (2, *kernel, 2), dtype=dtype), config).algorithms.itertuples()
    assert (row.layer, row.algorithm) == ("y", algorithm)
    assert reason in row.reason


@pytest.mark.parametrize("backends", [["EthosnRef", "CpuRef"], ["CpuRef", "EthosnRef"]])
def test_a_typo_in_the_blocks_warns_once_even_if_no_layer_uses_them(runtime, backends):
    config = nk.Config(backends, nk.BackendOptions("EthosnRef", BlockConfigs="8x8, 8x9"))
    with pytest.warns(nk.NnkitWarning, match="'8x9'.*16x16, 32x8, 8x32, 16x8, 8x16, 8x8") as caught:
        runtime.load(nk.examples.network("float32"), config)
    assert len(caught) == 1
