"""The vector kernel for floats: every formula, and every way to broadcast."""

import contextlib
import itertools

import numpy as np
import pytest
from devices import AS_GPU, posing_as
from kernel_cases import check_schedules

import nnkit as nk
from nnkit import ops
from nnkit.backends.gpu_acc import formulas

AWKWARD = [0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, -3, 6, 7.25, -20, 20, np.inf, -np.inf, np.nan]


def operators():
    for name in formulas.FLOAT:
        if name[0].isupper():
            if name not in ("Cast", "Dequantize", "Select"):
                yield getattr(ops, name)(), 2
            continue
        yield ops.Activation(function=name, alpha=0.25, beta=0.75), 1
        yield ops.ElementwiseUnary(function=name), 1
        yield ops.ElementwiseBinary(function=name), 2


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-3)])
def test_every_formula_at_awkward_values(runtime, dtype, tolerance):
    build, outputs = nk.Builder(), []
    arrays = dict(zip("ab", np.array(np.meshgrid(AWKWARD, AWKWARD), dtype), strict=True))
    inputs = [build.input(name, array.shape, dtype) for name, array in arrays.items()]
    for operator, count in operators():
        with contextlib.suppress(nk.NnkitError):  # the function is another family's
            name = getattr(operator, "function", type(operator).__name__)
            outputs.append(build.apply(operator, *inputs[:count], name=name))
    assert len(outputs) >= 48
    net = build.build(*outputs)
    model, expected = runtime.load(net, "GpuAcc"), runtime.load(net, "CpuRef").run(arrays)
    assert all("STATEMENTS" in source for source in model.kernel_sources.values())
    for name, actual in model.run(arrays).items():
        np.testing.assert_allclose(actual, expected[name], rtol=tolerance, atol=1e-6, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("traits", [{}, AS_GPU], ids=["as it is", "as a GPU"])
def test_every_way_to_broadcast(traits):
    build, shape = nk.Builder(), (2, 3, 17, 4)
    whole = build.input("whole", shape)
    parts = [build.input("part", sizes) for sizes in itertools.product(*((1, size) for size in shape))]
    outputs = [build.apply(ops.Subtraction(), part, whole) for part in parts]
    outputs += [build.apply(ops.Subtraction(), a, b) for a, b in zip(parts, reversed(parts), strict=True)]
    assert check_schedules(posing_as(**traits), [build.build(*outputs)], level=0) == 32


@pytest.mark.parametrize("fast_math", [False, True])
def test_exponentials_and_sigmoids_keep_their_digits(runtime, fast_math):
    reach = 70 if fast_math else 86  # fast math flushes the last digits of smaller results
    values, build = np.linspace(-reach, reach, 200_001, dtype=np.float32), nk.Builder()
    x = build.input("x", values.shape)
    curves = ops.ElementwiseUnary(function="exp"), ops.Activation(function="sigmoid")
    net = build.build(*(build.apply(curve, x) for curve in curves))
    config = nk.Config(["GpuAcc"], options=[nk.BackendOptions("GpuAcc", FastMathEnabled=fast_math)])
    exact = np.exp(values.astype(np.float64))
    for actual, expected in zip(
        runtime.load(net, config).run(values).values(), (exact, exact / (1 + exact)), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-5 if fast_math else 6e-7)


def test_a_nan_anywhere_reaches_a_maximum(runtime):
    values, build = np.zeros((37, 1, 37, 1), np.float32), nk.Builder()
    values[np.arange(1, 37), 0, np.arange(1, 37)] = np.nan
    x = build.input("x", values.shape)
    extremes = (build.apply(ops.Reduce(function=function, axes=(1, 2, 3)), x) for function in ("max", "min"))
    for result in runtime.load(build.build(build.pool2d(x, "max", (1, 37)), *extremes), "GpuAcc").run(values).values():
        assert list(np.isnan(result).ravel()) == [False] + [True] * 36
