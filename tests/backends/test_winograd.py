import numpy as np
import pytest

import nnkit as nk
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
