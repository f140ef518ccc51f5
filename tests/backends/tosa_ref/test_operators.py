"""What `check_backend`'s cases leave out: special values, TOSA's own traps, refusals and the Rounding option."""

import numpy as np
import one_layer
import pytest
from small_layers import apply_to, on_quantized, steps_apart, weighted

import nnkit as nk
from nnkit import ops
from nnkit.data.arrays import random_inputs
from nnkit.ops import activation, arithmetic, unary

RNG = np.random.default_rng(0)
MAGNITUDES = [0, 1e-6, 0.004, 0.49999997, 0.5, 1, 1.5, 2.5, 3, 7, 41, 80, 1e4, np.inf]
SPECIAL = np.array([*MAGNITUDES, *np.negative(MAGNITUDES[1:]), np.nan], np.float32)
INTEGERS = np.array([0, 1, -1, 2, -2, 5, 7, -7, 31, 33, 127, -128], np.int32)


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def constant(value):
    return nk.Tensor.constant("c", np.asarray(value))


def both(runtime, net, inputs=None, **options):
    inputs = random_inputs(net) if inputs is None else inputs
    configs = nk.Config("TosaRef", nk.BackendOptions("TosaRef", **options)), "CpuRef"
    return [list(runtime.load(net, config).run(inputs).values()) for config in configs]


def assert_agrees(runtime, net, inputs=None, atol=1e-6):
    for actual, expected in zip(*both(runtime, net, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-5 * (expected.dtype.kind == "f"), atol=atol)


@pytest.mark.parametrize("function", sorted(unary.FUNCTIONS.keys() - {"real", "imag", "bitwise_not"}))
def test_functions_of_special_values(runtime, function):
    assert_agrees(runtime, *apply_to(ops.ElementwiseUnary(function=function), SPECIAL), atol=1e-9)


@pytest.mark.parametrize("function", activation.FUNCTIONS)
def test_activations_of_special_values(runtime, function):
    assert_agrees(runtime, *apply_to(ops.Activation(function=function, alpha=0.7, beta=1.2), SPECIAL))


@pytest.mark.parametrize("function", ["power", "floor_div", "floor_mod", "truncate_mod", "atan2"])
def test_float_functions_of_every_pair(runtime, function):
    values = SPECIAL[np.isfinite(SPECIAL)]
    assert_agrees(runtime, *apply_to(ops.ElementwiseBinary(function=function), values[:, None], values), atol=1e-30)


@pytest.mark.parametrize("dtype", ["int32", "int8", "uint8"])
@pytest.mark.parametrize("function", sorted(arithmetic.FUNCTIONS.keys() - {"power", "atan2"}))
def test_integer_functions_of_every_pair(runtime, function, dtype):
    values = INTEGERS.astype(dtype)
    assert_agrees(runtime, *apply_to(ops.ElementwiseBinary(function=function), values[:, None], values))


def recurrent(cell, lengths, *extra):
    width = 3 * cell.gate_count
    states = [floats(2, 3) for _ in range(cell.state_count)]
    return apply_to(
        cell, floats(4, 2, width), constant(floats(width, 3)), constant(floats(width)), lengths, *states, *extra
    )


POINTS = np.array([[0, 1], [2, -1], [0, 1], [-3, 1]])
CASES = {
    "rnn": lambda: recurrent(ops.Rnn(reverse=True), np.array([4, 2])),
    "gru": lambda: recurrent(ops.Gru(clip=0.5), constant([4, 4])),
    "gru as PyTorch's": lambda: recurrent(ops.Gru(linear_before_reset=True), constant([0, 3])),
    "lstm with peepholes": lambda: recurrent(ops.Lstm(), np.array([1, 4], np.int32), constant(floats(9))),
    "lstm with coupled gates": lambda: recurrent(ops.Lstm(input_forget=True), constant([4, 4])),
    **{
        f"scatter, {name}": lambda name=name: apply_to(
            ops.ScatterUpdate(reduction=name), floats(3, 4, 2), POINTS, floats(4, 2)
        )
        for name in ("none", "add", "mul", "max", "min")
    },
    "scatter to constant places": lambda: apply_to(ops.ScatterUpdate(), floats(3, 4), constant(POINTS[:2]), floats(2)),
    "gather of booleans": lambda: apply_to(ops.Gather(axis=1), floats(2, 3) > 0, POINTS),
    "top k with ties and NaN": lambda: apply_to(ops.TopK(k=5), np.array([1, np.nan, -np.inf, 1, 3], np.float32)),
    "argmin of int32": lambda: apply_to(ops.ArgMinMax(function="min", axis=0, last=True), INTEGERS % 3),
    "matmul of int32": lambda: apply_to(ops.BatchMatMul(), INTEGERS.reshape(2, 2, 3), INTEGERS.reshape(3, 4)),
    "more than 64 parts": lambda: apply_to(ops.Concat(axis=0), *(floats(1, 2) for _ in range(70))),
    "scalars": lambda: apply_to(ops.Addition(), np.array(1, np.float32), np.array(2, np.float32)),
    "fourier transform": lambda: apply_to(ops.Rfft2d(length=(2, 8)), floats(2, 3, 5)),
    "magnitudes": lambda: apply_to(ops.ElementwiseUnary(function="abs"), floats(2, 6).view(np.complex64)),
    "1-D convolution": lambda: apply_to(
        ops.Convolution2d(stride=(2,), padding=((1, 2),), dilation=(2,)), floats(2, 9, 3), floats(4, 3, 3)
    ),
    "transposed, dilated and cropped past the kernel": lambda: (
        weighted(
            ops.TransposeConvolution2d(stride=(3, 2), dilation=(1, 2), padding=((3, 2), (0, 4))),
            (1, 5, 6, 3),
            (4, 2, 2, 3),
        ),
    ),
    "a zero point for each channel": lambda: (
        weighted(
            ops.Convolution2d(padding=((1, 1), (1, 1))),
            (1, 5, 5, 3),
            (3, 3, 3, 3),
            per_channel=True,
            weight_zero_point=[3, -9, 0],
        ),
    ),
    "a huge scale": lambda: (weighted(ops.Convolution2d(), (1, 4, 4, 64), (2, 3, 3, 64), scale=3e4),),
    "groups of 16-bit data": lambda: (
        weighted(ops.Convolution2d(groups=2), (1, 5, 5, 4), (6, 3, 3, 2), dtype="int16"),
    ),
    "ties of a dense layer": lambda: (weighted(ops.FullyConnected(), (200, 1), (20, 1), scale=2**-7),),
    "16-bit bilinear": lambda: (
        on_quantized(ops.Resize(size=(8, 14), coordinates="half_pixel"), (1, 4, 5, 8), dtype="int16"),
    ),
    "a resize past level 8K's scale": lambda: (
        on_quantized(ops.Resize(size=(2, 600), method="nearest"), (1, 2, 2, 1)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_lowering_equals_the_definition(runtime, name):
    assert_agrees(runtime, *CASES[name](), atol=1e-5)


@pytest.mark.parametrize(
    ("operator", "indices"),
    [(ops.Gather(axis=1), [[bad]]) for bad in (4, -5, 2**32)]
    + [(ops.Gather(from_end=False), [-1]), (ops.GatherNd(), [[0, 4]]), (ops.GatherNd(), [[1, -5]])],
)
@pytest.mark.parametrize("given_as", [np.array, constant])
def test_an_index_out_of_range_is_an_error(runtime, operator, indices, given_as):
    net, inputs = apply_to(operator, floats(3, 4), given_as(indices))
    with pytest.raises(nk.NnkitError, match=r"(?i)index"):
        runtime.load(net, "TosaRef").run(inputs)


@pytest.mark.parametrize(
    ("operator", "inputs", "reason"),
    [
        (ops.Addition(), [np.zeros((1,) * 7, np.float32)] * 2, "level 8K allows a rank of at most 6, not 7"),
        (ops.Pooling2d(kind="max", kernel=(1, 8193)), [floats(1, 1, 8193, 1)], "kernel side.* 8192, not 8193"),
        (ops.Convolution2d(stride=(1, 9000)), [floats(1, 1, 2, 1), floats(1, 1, 1, 1)], "stride .* 8192, not 9000"),
        (ops.Tile(multiples=(2**29,)), [floats(1)], "size in bytes"),
        (ops.Multiplication(), [np.zeros(2, np.int64)] * 2, "no int64"),
        (ops.Addition(), [np.zeros(2, np.float64)] * 2, "no float64"),
        (ops.Reshape(shape=(0,)), [floats(0, 3)], "no empty tensors"),
        (ops.Rfft2d(length=(1, 6)), [floats(1, 6)], "powers of two"),
    ],
)
def test_what_tosa_cannot_express_is_refused_with_the_reason(runtime, operator, inputs, reason):
    with pytest.raises(nk.NnkitError, match=f"(?s)No backend.*TosaRef: .*{reason}"):
        runtime.load(apply_to(operator, *inputs)[0], "TosaRef")


@pytest.mark.parametrize(
    "net",
    [weighted(ops.Convolution2d(), (1, 16, 16, 2), (16, 1, 1, 2)), weighted(ops.FullyConnected(), (256, 2), (16, 2))],
    ids=["convolution", "dense"],
)
def test_the_rounding_option_forces_one_rounding_or_two(runtime, net):
    (x,) = random_inputs(net).values()
    results = {name: both(runtime, net, Rounding=name)[0][0] for name in ("double", "SINGLE", "LiteRT")}
    for name in ("double", "SINGLE"):
        np.testing.assert_array_equal(results[name], net.layers[0].reference(x, rounding=name.lower())[0])
    assert steps_apart(results["double"], results["SINGLE"]) == 1
    np.testing.assert_array_equal(results["LiteRT"], net.layers[0].reference(x)[0])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "dtype"), one_layer.KINDS + one_layer.BEYOND_TFLITE)
def test_random_layers_stay_within_their_bounds(runtime, kind, dtype):
    case = one_layer.case(kind, dtype, 3)
    result = nk.compare(case.network, case.inputs[0], "TosaRef", runtime=runtime)
    assert "fault" not in set(result.layers.verdict)
    assert set(result.layers.backend) == {"TosaRef"} or kind in ("detection", "reduce_prod", "cast")
