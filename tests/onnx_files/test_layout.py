"""Operators between two convolutions stay channels-last, and every tensor is still reported as the file has it."""

import numpy as np
import pytest
from onnx_models import assert_matches_ort, make_model, ops_of

RNG = np.random.default_rng(0)
CONSTANTS = {
    "w": RNG.normal(size=(4, 4, 1, 1)),
    "channel": RNG.uniform(1, 2, 4),
    "plane": RNG.normal(size=(4, 1, 1)),
    "row": RNG.normal(size=6),
    "dense": RNG.normal(size=(4, 4)),
    "pads": [0, 0, 1, 2, 0, 0, 3, 0],
    "order": [3, 1, 0, 2],
    "ones": [1, 1],
    "ends": [4, 5],
    "spatial": [2, 3],
    "twice": [1.0, 1, 2, 2],
    "repeats": [1, 1, 2, 3],
    "column": [2, 4, 1, 1],
}


@pytest.mark.parametrize(
    "middle",
    [
        "b = PRelu (a, plane)",
        "b = Mul (row, a)",
        "b = BatchNormalization (a, channel, channel, channel, channel)",
        "b = InstanceNormalization (a, channel, channel)",
        "b = GroupNormalization <num_groups=2> (a, channel, channel)",
        "b = Softmax <axis=1> (a)",
        "b = Pad (a, pads)",
        "b = Gather <axis=1> (a, order)",
        "b = Slice (a, ones, ends, spatial)",
        "b = Tile (a, repeats)",
        'b = Resize (a, "", twice)',
        "p, q = Split <axis=1, num_outputs=2> (a) b = Concat <axis=-3> (q, p)",
        "m = ReduceMax (a, spatial) g = Greater (a, plane) b = Where (g, a, m)",
        "s = Concat <axis=1> (a, a, a, a) b = DepthToSpace <blocksize=2> (s)",
        "m = GlobalAveragePool (a) f = Flatten (m) d = Gemm (f, dense) e = Reshape (d, column) b = Mul (a, e)",
        "n = Transpose <perm=[0, 2, 3, 1]> (a) d = MatMul (n, dense) b = Transpose <perm=[0, 3, 1, 2]> (d)",
    ],
)
def test_transposes_only_at_the_ends(middle):
    graph = f"(float[2,4,5,6] x) => (float[] y) {{ a = Conv (x, w) {middle} y = Conv (b, w) }}"
    network = assert_matches_ort(make_model(graph, 21, **CONSTANTS))
    assert [index for index, op in enumerate(ops_of(network)) if op == "Transpose"] == [0, len(network.layers) - 1]


@pytest.mark.parametrize(
    "middle",
    [
        "y = ReduceSum <keepdims=0> (a, ends)",
        "i = ArgMax <axis=2, keepdims=0> (a) y = Cast <to=1> (i)",
        "y = Add (a, x)",
        "r = ReduceMean <axes=[0], keepdims=0> (x) y = Sub (r, a)",
        "y = MatMul (a, row)",
        "y = Flatten (a)",
        "y = Transpose <perm=[0, 2, 3, 1]> (a)",
        "y = Identity (a)",
    ],
)
def test_a_tensor_that_is_needed_in_both_layouts(middle):
    graph = f"(float[2,4,5,6] x) => (float[] y, float[] a, float[] z) {{ a = Conv (x, w) {middle} z = Conv (a, w) }}"
    assert_matches_ort(make_model(graph, **CONSTANTS | {"ends": [3]}))


def test_a_model_exported_from_channels_last_has_no_transposes():
    graph = """(float[2,5,6,4] x) => (float[] y) {
        t = Transpose <perm=[0, 3, 1, 2]> (x) p = Pad (t, pads) a = Conv (p, w) r = Relu (a)
        y = Transpose <perm=[0, 2, 3, 1]> (r) }"""
    assert "Transpose" not in ops_of(assert_matches_ort(make_model(graph, **CONSTANTS)))


def test_a_dense_layer_takes_the_image_in_stored_order():
    graph = "(float[2,4,5,6] x) => (float[] y) { a = Conv (x, w) f = Flatten (a) y = Gemm <transB=1> (f, m) }"
    network = assert_matches_ort(make_model(graph, w=CONSTANTS["w"], m=RNG.normal(size=(3, 120))))
    assert ops_of(network) == ["Transpose", "Convolution2d", "Reshape", "FullyConnected"]
    assert network.layer("a").outputs[0].file_axes == (0, 3, 1, 2)


STEPS = [
    "{y} = Conv ({a}, w)",
    "{y} = MaxPool <kernel_shape=[3, 3], pads=[1, 1, 1, 1]> ({a})",
    "{y} = AveragePool <kernel_shape=[3, 3], pads=[1, 1, 1, 1]> ({a})",
    "{y} = Relu ({a})",
    "{y} = Identity ({a})",
    "{y} = Add ({a}, {b})",
    "{y} = Mul ({a}, plane)",
    "{y} = Softmax <axis={axis}> ({a})",
    "{y} = Transpose <perm={order}> ({a})",
    "{y} = Gather <axis={axis}> ({a}, order)",
    "{y}m = ReduceMean <axes=[{axis}], keepdims={flag}> ({a}) {y} = Add ({b}, {y}m)",
    "{y}j = Concat <axis={axis}> ({a}, {b}) {y}, {y}n = Split <axis={axis}> ({y}j)",
    "{y}f = Flatten <axis={axis}> ({a}) {y}s = Shape ({b}) {y} = Reshape ({y}f, {y}s)",
    "{y}f = Flatten ({a}) {y}g = Gemm ({y}f, wide) {y} = Add ({y}g, {b})",
]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    """Every size is 4, so that any wrong transpose runs, and shows in the values. Odd seeds quantize most tensors."""
    rng, names, nodes = np.random.default_rng(seed), ["x"], []
    for index in range(12):
        choices = {"a": rng.choice(names[-2:]), "b": rng.choice(names), "axis": rng.integers(4), "flag": seed // 2 % 2}
        nodes.append(rng.choice(STEPS).format(y=f"t{index}", order=rng.permutation(4).tolist(), **choices))
        names.append(f"t{index}")
        if seed % 2 and rng.random() < 0.8:
            steps = f"{rng.choice(['fine', 'coarse'])}, zero"
            nodes.append(
                f"q{index} = QuantizeLinear (t{index}, {steps}) d{index} = DequantizeLinear (q{index}, {steps})"
            )
            names[-1] = f"d{index}"
    outputs = ", ".join(f"float[] {name}" for name in dict.fromkeys([names[-1], *rng.choice(names[1:], 2)]))
    graph = f"(float[4,4,4,4] x) => ({outputs}) {{ w = DequantizeLinear (stored, fine) {' '.join(nodes)} }}"
    constants = {name: CONSTANTS[name] for name in ("plane", "order")} | {"wide": rng.normal(0, 0.1, (64, 4))}
    quantization = {"stored": rng.integers(-40, 40, (4, 4, 1, 1), np.int8), "fine": 0.0131, "coarse": 0.0203}
    assert_matches_ort(make_model(graph, zero=np.int8(-7), **constants, **quantization), steps=seed % 2 or None)
