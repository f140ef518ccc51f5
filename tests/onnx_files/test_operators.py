"""Small graphs against ONNX Runtime, for what the onnx package's node tests leave out."""

import itertools

import numpy as np
import pytest
from onnx_models import assert_matches_ort, make_model, ops_of


def normal(*shape):
    return np.random.default_rng(shape).normal(0, 0.5, shape)


def listed(values):
    return str([int(value) for value in values])


def single(node, shape, opset=19, outputs="float y", **constants):
    sizes = ",".join(map(str, shape))
    untyped = ", ".join(name.replace("float ", "float[] ") for name in outputs.split(", "))
    return make_model(f"(float[{sizes}] x) => ({untyped}) {{ {node} }}", opset, **constants)


def random_window(rng, rank, dilated=True):
    kernel = rng.integers(1, 4, rank)
    attributes = f"kernel_shape={listed(kernel)}, strides={listed(rng.integers(1, 4, rank))}"
    if rng.random() < 0.3:
        return kernel, f'{attributes}, auto_pad="{rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"'
    dilations = f", dilations={listed(rng.integers(1, 3, rank))}" * dilated
    return kernel, f"{attributes}, pads={listed(rng.integers(0, np.tile(kernel, 2)))}{dilations}"


@pytest.mark.parametrize("seed", range(40))
def test_convolutions(seed):
    rng = np.random.default_rng(seed)
    transposed = seed % 2
    rank, groups, ins, outs = rng.integers(1, [4 - transposed, 4, 3, 3])
    kernel, window = random_window(rng, rank)
    weights = (groups * ins, outs) if transposed else (groups * outs, ins)
    node = f"y = Conv{'Transpose' * transposed} <{window}, group={groups}> (x, w, b)"
    shape = (2, groups * ins, *rng.integers(6, 9, rank))
    assert_matches_ort(single(node, shape, w=normal(*weights, *kernel), b=normal(groups * outs)))


@pytest.mark.parametrize("seed", range(60))
def test_pooling(seed):
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, 4)
    _, window = random_window(rng, rank)
    kind = ["MaxPool <", "AveragePool <", "AveragePool <count_include_pad=1, "][seed % 3]
    node = f"y = {kind}{window}, ceil_mode={rng.integers(2)}> (x)"
    assert_matches_ort(single(node, (2, 3, *rng.integers(6, 9, rank)), opset=22))


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(
    "mode",
    [
        'mode="nearest"',
        'mode="nearest", nearest_mode="floor"',
        'mode="nearest", nearest_mode="ceil"',
        'mode="nearest", nearest_mode="round_prefer_ceil"',
        'mode="linear"',
        'mode="cubic"',
        'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1',
    ],
)
def test_resize(mode, coordinates):
    node = f'y = Resize <{mode}, coordinate_transformation_mode="{coordinates}">'
    for sizes in ((1, 2, 14, 18), (1, 2, 3, 20), (1, 2, 7, 1), (1, 2, 21, 6)):
        assert_matches_ort(single(f'{node} (x, "", "", sizes)', (1, 2, 7, 8), sizes=sizes))
    for scales in ((1, 1, 2.0, 3), (1, 1, 0.5, 1.5)):
        assert_matches_ort(single(f'{node} (x, "", scales)', (1, 2, 8, 6), scales=scales))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resizing(mode):
    shape, scales = (1, 2, 4, 5), [1.0, 1, 2, 3]
    assert_matches_ort(single(f'y = Upsample <mode="{mode}", scales=[1.0, 1.0, 2.0, 3.0]> (x)', shape, 7))
    assert_matches_ort(single(f'y = Upsample <mode="{mode}"> (x, s)', shape, 9, s=scales))
    assert_matches_ort(single(f'y = Resize <mode="{mode}"> (x, s)', shape, 10, s=scales))
    assert_matches_ort(single(f'y = Resize <mode="{mode}"> (x, s)', shape, 10, s=[1, 1, 0.75, 0.6]))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("cell", "gates", "attributes"),
    [
        ("LSTM", 4, ""),
        ("LSTM", 4, ", clip=0.4"),
        ("LSTM", 4, ", input_forget=1"),
        ("GRU", 3, ""),
        ("GRU", 3, ", linear_before_reset=1, clip=0.4"),
        ("RNN", 1, ""),
    ],
)
def test_recurrent_layers(cell, gates, attributes, direction):
    count, units = 1 + (direction == "bidirectional"), 4
    constants = {
        "w": normal(count, gates * units, 6),
        "r": normal(count, gates * units, units),
        "b": normal(count, 2 * gates * units),
        "lengths": np.array([5, 2, 3], np.int32),
        "h0": normal(count, 3, units),
    } | ({"c0": -normal(count, 3, units), "p": normal(count, 3 * units)} if cell == "LSTM" else {})
    outputs = ["y", "h", "c"][: 2 + (cell == "LSTM")]
    for inputs in (list(constants), ["w", "r"]):
        head = f'{", ".join(outputs)} = {cell} <hidden_size=4, direction="{direction}"{attributes}>'
        declared = ", ".join(f"float {name}" for name in outputs)
        assert_matches_ort(single(f"{head} (x, {', '.join(inputs)})", (5, 3, 6), 14, declared, **constants))


def test_recurrent_activations_take_their_parameters_in_turn():
    functions = 'activations=["HardSigmoid", "Tanh", "LeakyRelu"], activation_alpha=[0.3, 0.1], activation_beta=[0.4]'
    node = f"y = LSTM <hidden_size=2, {functions}> (x, w, r)"
    assert_matches_ort(single(node, (4, 2, 3), 14, w=normal(1, 8, 3), r=normal(1, 8, 2)))


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("y = Softmax (x)", 11),
        ("y = LogSoftmax <axis=2> (x)", 7),
        ("y = Hardmax (x)", 11),
        ("y = Clip <min=-0.2, max=0.3> (x)", 7),
        ("y = Slice <starts=[1, -3], ends=[9, -1], axes=[1, 3]> (x)", 9),
        ("y = Pad <pads=[0, 0, 1, -1, 0, 1, -2, 2], value=1.5> (x)", 7),
        ("u = Unsqueeze <axes=[0, 5]> (x) y = Squeeze <axes=[0]> (u)", 11),
        ("y, z = Split <axis=1, split=[1, 3]> (x)", 11),
        ("y, z = TopK <k=2, axis=2> (x)", 9),
        ("y = ReduceSum <axes=[-1, 1], keepdims=0> (x)", 11),
        ("y = MeanVarianceNormalization (x)", 9),
        ("y = InstanceNormalization (x, c, c)", 7),
        ("y = LRN <size=3> (x)", 7),
        ("y, z = Dropout (x)", 7),
        ('y = Einsum <equation="abij,abkj->baik"> (x, x)', 12),
        ('y = Einsum <equation="ab...,b,cb...->a...c"> (x, c, x)', 12),
        ("y = com.microsoft.FastGelu (x)", 17),
        ("y = com.microsoft.QuickGelu (x)", 17),
        ("y = com.microsoft.FusedMatMul <alpha=0.5, transB=1> (x, x)", 17),
        ('y = com.microsoft.FusedConv <activation="Clip", activation_params=[0.0, 0.5]> (x, w, c)', 17),
        ('y = com.microsoft.FusedConv <activation="LeakyRelu", activation_params=[0.2]> (x, w)', 17),
    ],
)
def test_older_and_fused_operators(node, opset):
    assert_matches_ort(single(node, (2, 4, 5, 6), opset, c=normal(4), w=normal(4, 4, 3, 3)))


def test_slices_at_every_bound():
    bounds = (-(2**63), -6, -5, -1, 0, 2, 5, 2**62)
    for start, end, step in itertools.product(bounds, bounds, (1, -1, -2)):
        constants = {"s": [start], "e": [end], "a": [0], "k": [step], "extra": [1.0]}
        assert_matches_ort(single("t = Slice (x, s, e, a, k) y = Concat <axis=0> (t, extra)", (5,), **constants))


def test_shape_arithmetic_folds_away():
    nodes = """s = Shape (x) n = Gather (s, zero) c = Gather (s, one) half = Div (c, two)
        shape = Concat <axis=0> (n, half, rest) y = Reshape (x, shape)"""
    network = assert_matches_ort(single(nodes, (2, 4, 3), zero=[0], one=[1], two=[2], rest=[-1]))
    assert ops_of(network) == ["Reshape"]


def test_if_on_a_constant_reads_one_branch():
    nodes = """s = Size (x) small = Less (s, ten)
        y = If (small) <then_branch = a () => (float[] t) { r = Relu (x) t = Neg (r) },
                        else_branch = b () => (float[] e) { e = Det (x) }>"""
    network = assert_matches_ort(single(nodes, (3, 3), ten=10))
    assert [layer.name for layer in network.layers] == ["r", "t"]


def test_a_loop_with_a_constant_count_is_unrolled():
    nodes = """y, steps = Loop (three, yes, x)
        <body = b (int64 i, bool go, float[2] h) => (bool on, float[2] k, float[2] s) {
        on = Identity (go) f = Cast <to=1> (i) s = Add (h, f) k = Tanh (s) }>"""
    assert_matches_ort(single(nodes, (2,), outputs="float y, float steps", three=3, yes=True))


def test_sequences_of_tensors():
    nodes = """parts = SplitToSequence <axis=1, keepdims=0> (x) last = SequenceAt (parts, end)
        more = SequenceInsert (parts, last, zero) y = ConcatFromSequence <axis=0, new_axis=1> (more)"""
    assert_matches_ort(single(nodes, (2, 3), end=-1, zero=0))


def test_the_models_own_functions():
    functions = """<domain: "acme", opset_import: ["": 17]>
        Leak <slope> (a) => (b) { t = LeakyRelu <alpha: float = @slope> (a) b = Add (t, a) }"""
    graph = "(float[4] x) => (float[4] y) { t = acme.Leak <slope=0.5> (x) y = acme.Leak (t) }"
    assert_matches_ort(make_model(graph, functions=functions))


@pytest.mark.parametrize("mask", ['""', "lengths", "flags"])
def test_fused_attention(mask):
    nodes = f"""a = com.microsoft.Attention <num_heads=2> (x, w, b, {mask})
        m = com.microsoft.MultiHeadAttention <num_heads=4, scale=0.7> (a, x, x, b, {mask}, extra)
        y = com.microsoft.SkipLayerNormalization (m, x, gain, gain)"""
    masks = {"lengths": np.int32([3, 2]), "flags": np.int32([[1, 0, 1], [1, 1, 0]])}
    weights = {"w": normal(8, 24), "b": normal(24), "extra": normal(2, 4, 3, 3), "gain": normal(8)}
    assert_matches_ort(single(nodes, (2, 3, 8), **masks, **weights))


def test_fused_embedding_and_quantized_attention():
    graph = """(int32[2,3] ids) => (float[] y) {
        e, lengths = com.microsoft.EmbedLayerNormalization (ids, ids, words, places, words, gain, gain, mask)
        q, scale, zero = DynamicQuantizeLinear (e)
        y = com.microsoft.QAttention <num_heads=2> (q, w, b, scale, step, lengths, zero) }"""
    tables = {"words": normal(2, 8), "places": normal(5, 8), "gain": normal(8), "mask": np.int32([[1, 1, 0], [1] * 3])}
    weights = {"w": (normal(8, 24) * 30).astype(np.int8), "b": normal(24), "step": 0.01}
    assert_matches_ort(make_model(graph, **tables, **weights), steps=0)
