"""The built-in backends, under the check that users run on theirs."""

import pytest

import nnkit as nk
from nnkit.testing import check_backend


@pytest.mark.parametrize("winograd", [False, True])
def test_ethosn_ref(runtime, winograd):
    options = nk.BackendOptions("EthosnRef", EnableWinograd=winograd)
    check_backend("EthosnRef", options=options, runtime=runtime).assert_passed()


@pytest.mark.slow
def test_tosa_ref(runtime):
    check_backend("TosaRef", runtime=runtime).assert_passed()


@pytest.mark.slow
def test_gpu_acc(runtime):
    check_backend("GpuAcc", cases=1, steps=0, runtime=runtime).assert_passed()
