"""Two forms of a model, aligned by their values."""

import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

import nnkit as nk
from nnkit import ops
from nnkit.candidates.alignment import Alignment
from nnkit.formats.tflite.sources import module_path

FLOAT, X = nk.examples.network("float32"), nk.examples.sample("float32")
INT8 = nk.examples.network()
RNG = np.random.default_rng(0)
W = {name: RNG.normal(size=(16, 16)).astype(np.float32) / 4 for name in "uvw"}
ROWS = RNG.normal(size=(24, 8, 16)).astype(np.float32)


def onnx_file(text, **constants):
    file = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> g ' + text)
    file.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    return file.SerializeToString()


def model(body, ends="(float[8,16] x) => (float[8,16] y)", **constants):
    constants = {name: value for name, value in (W | constants).items() if re.search(rf"[ (]{name}[,)]", body)}
    return nk.load(onnx_file(f"{ends} {{ {body} }}", **constants))


def faults(result):
    return result.layers.query("verdict == 'fault'").set_index("layer")


def edited(network, name, index, change):
    layer = network.layer(name)
    inputs = [*layer.inputs]
    inputs[index] = replace(inputs[index], value=np.ascontiguousarray(change(inputs[index].value)))
    return replace(network, layers=[replace(layer, inputs=inputs) if one is layer else one for one in network.layers])


def as_is(network):
    return network


def in_int8(network):
    return nk.quantize(network, ROWS)


def in_float16(network):
    return nk.Candidate(network, nk.Config("CpuRef", reduce_fp32_to_fp16=True))


PRECISIONS = pytest.mark.parametrize("precision", [as_is, in_int8, in_float16])
CHAIN = "a = MatMul(x, u)  b = Relu(a)  c = MatMul(b, v)  d = Relu(c)  y = MatMul(d, w)"


@PRECISIONS
def test_equalized_and_permuted_channels_raise_no_alarm(precision):
    gains, order = RNG.uniform(0.5, 2, 16).astype(np.float32), RNG.permutation(16)
    other = model(CHAIN, u=W["u"] * gains, v=(W["v"] / gains[:, None])[:, order], w=W["w"][order])
    result = nk.compare(model(CHAIN), ROWS[0], precision(other))
    assert faults(result).empty
    assert "exact" not in set(result.layers.query("layer == 'a'").verdict) or precision is as_is


@PRECISIONS
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (np.transpose, "transposed"),
        (lambda weights: weights[:, ::-1], "output channels permuted"),
        (lambda weights: weights / 2, "times 0.5"),
        (np.zeros_like, "of zeros"),
    ],
)
def test_wrong_weights_are_described(precision, change, words):
    other = model(CHAIN, v=np.ascontiguousarray(change(W["v"])))
    fault, *others = faults(nk.compare(model(CHAIN), ROWS[0], precision(other))).itertuples()
    assert not others or change is np.zeros_like  # which leaves nothing to calibrate later ranges on
    assert (fault.Index, fault.cause, fault.confidence) == ("c", "wrong weights", "confirmed")
    assert words in fault.explanation


@PRECISIONS
def test_after_a_fault_the_next_is_found(precision):
    other = model(CHAIN, u=W["u"].T.copy(), w=W["w"].T.copy())
    assert list(faults(nk.compare(model(CHAIN), ROWS[0], precision(other))).index) == ["a", "y"]


@PRECISIONS
@pytest.mark.parametrize(
    ("right", "wrong", "cause", "words"),
    [
        ("Gelu(a)", "Elu(a)", "wrong operator", "elu where the reference has gelu"),
        (
            "Softmax<axis = 1>(a)",
            "Softmax<axis = 0>(a)",
            "wrong attribute",
            "axis 0, where the reference works along axis 1",
        ),
        (
            "LeakyRelu<alpha = 0.1>(a)",
            "LeakyRelu<alpha = 0.2>(a)",
            "wrong attribute",
            "0.2 where the reference has 0.1",
        ),
        ("Tanh(a)", "Identity(a)", "missing operator", "tanh"),
        ("Identity(a)", "Tanh(a)", "extra operator", "tanh"),
    ],
)
def test_what_differs_is_said_in_the_models_terms(precision, right, wrong, cause, words):
    source, other = (model(f"a = MatMul(x, u)  b = {op}  y = MatMul(b, v)") for op in (right, wrong))
    (fault,) = faults(nk.compare(source, ROWS[0], precision(other))).itertuples()
    assert fault.Index != "y"
    assert (fault.cause, fault.confidence) == (cause, "confirmed")
    assert words in fault.explanation


@pytest.mark.parametrize(("root", "is_right"), [(2**0.5, True), (2, False)])
def test_a_spelt_out_operator_is_one_region(root, is_right):
    numbers = {"root": np.float32(root), "one": np.float32(1), "half": np.float32(0.5)}
    spelt = "d = Div(a, root)  e = Erf(d)  p = Add(e, one)  m = Mul(a, p)  g = Mul(m, half)"
    source, other = (model(f"a = MatMul(x, u)  {ops}  y = MatMul(g, v)", **numbers) for ops in ("g = Gelu(a)", spelt))
    layers = nk.compare(source, ROWS[0], other).layers.set_index("layer")
    assert layers.verdict["y"] == "exact"
    assert ("fault" not in set(layers.verdict)) == is_right
    assert is_right or set(layers.verdict[list("depmg")]) == {"missing", "fault"}


def test_wrong_weights_are_a_fault_where_the_input_hides_them():
    swapped = edited(INT8, "dense", 1, lambda weights: weights[[0, 1, 2, 8, 4, 5, 6, 7, 3, 9]])
    for image in nk.examples.samples("float32")[0][:4]:
        (fault,) = faults(nk.compare(FLOAT, image, swapped)).itertuples()
        assert (fault.Index, fault.cause) == ("dense", "wrong weights")
    blind = W["u"].copy()
    blind[0] = 1
    x = ROWS[0] * (np.arange(16) > 0)
    assert list(faults(nk.compare(model(CHAIN), x, model(CHAIN, u=blind))).cause) == ["wrong weights"]


def test_a_blank_input_misleads_no_later_sample():
    samples = [np.zeros((8, 16), np.float32), *ROWS[:3]]
    assert nk.evaluate(model(CHAIN), samples, in_int8(model(CHAIN))).scores.samples_with_faults[0] == 0


def test_a_lone_logit_near_zero_is_close():
    source = model("a = MatMul(x, u)  y = MatMul(a, s)", "(float[1,16] x) => (float[1,1] y)", s=W["v"][:, :1].copy())
    rows = ROWS.reshape(-1, 1, 16)
    result = nk.evaluate(source, rows[:40], nk.quantize(source, rows))
    assert result.scores.samples_with_faults[0] == 0


ATTENTION = "s = MatMul(x, u)  m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, v)"


def masked(depth):
    return model(ATTENTION, mask=np.triu(np.full((8, 16), depth, np.float32), 4))


def test_a_float16_mask_is_close():
    assert nk.compare(masked(-1e9), ROWS[0], in_float16(masked(-1e9))).agrees
    assert nk.compare(masked(-3e38), ROWS[0], in_float16(masked(-1e4))).agrees


def test_small_values_on_one_scale_with_large_ones_are_a_fault():
    builder = nk.Builder()
    x = builder.input("x", (8, 16))
    scores = builder.apply(ops.Activation(function="sigmoid"), x)
    source = builder.build(
        builder.apply(ops.Concat(axis=1), builder.apply(ops.ElementwiseUnary(function="exp"), x), scores)
    )
    join = source.layers[-1]
    coarse = nk.TensorInfo((8, 32), np.int8, nk.Quantization(0.5, -128)).named("coarse")
    other = nk.Network([*source.layers, nk.Layer("store", ops.Quantize(), join.outputs, [coarse])], [x], [coarse])
    assert list(faults(nk.compare(source, ROWS[0], other)).cause) == ["swallowed by a shared scale"]


def test_inputs_and_outputs_are_matched_and_their_order_is_told():
    body = "{p} = MatMul({a}, u)  t = MatMul({b}, v)  {q} = Sub({p}, t)"
    ends = "(float[8,16] {}, float[8,16] {}) => (float[8,16] {}, float[8,16] {})"
    source = model(body.format(a="a", b="b", p="p", q="q"), ends.format("a", "b", "p", "q"))
    other = model(body.format(a="i1", b="i0", p="o1", q="o0"), ends.format("i0", "i1", "o0", "o1"))
    result = nk.compare(source, {"a": ROWS[0], "b": ROWS[1]}, other)
    text = " ".join(str(result).split())
    assert result.agrees
    assert "input 0 (i0) is the reference's 1 (b)" in text
    assert "output 0 (o0) is the reference's 1 (q)" in text


def test_too_many_inputs_that_nothing_tells_apart_are_refused():
    def summing(prefix):
        names = [f"{prefix}{number}" for number in range(5)]
        return model(f"y = Sum({', '.join(names)})", f"({', '.join(f'float[4] {n}' for n in names)}) => (float[4] y)")

    with pytest.raises(nk.NnkitError, match="Export it with the input names"):
        nk.compare(summing("a"), None, summing("b"))


def test_the_work_of_aligning_is_linear_in_depth(monkeypatch):
    def chain(depth):
        builder, rng = nk.Builder(), np.random.default_rng(0)
        x = builder.input("x", (8, 16))
        for _ in range(depth):
            x = builder.apply(
                ops.Activation(function="relu"), builder.dense(x, rng.normal(size=(16, 16)) / 3, np.ones(16))
            )
        return builder.build(x)

    calls, compute = [], nk.Layer.reference
    monkeypatch.setattr(
        nk.Layer, "reference", lambda layer, *arrays, **kw: calls.append(layer) or compute(layer, *arrays)
    )
    source = chain(100)
    fused = nk.optimize(source)
    assert len(Alignment(source, fused).regions) == 100
    assert len(calls) == len(source.layers) + len(fused.layers)


def test_layers_have_the_source_that_their_file_records():
    file = onnx.load_from_string(
        onnx_file("(float[8,16] x) => (float[8,16] y) { a = MatMul(x, u)  y = Tanh(a) }", u=W["u"])
    )
    file.graph.node[0].name = "/encoder/encoder.0/dense/MatMul"
    file.graph.node[1].name = "node_tanh"
    file.graph.node[1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'pool', 'pool.act', 'tanh']")
    source = nk.load(file.SerializeToString())
    assert list(nk.compare(source, None, "CpuRef").layers.source) == ["encoder.0.dense", "pool.act"]
    bare = model("a = MatMul(x, u)  y = Tanh(a)")
    assert list(nk.compare(source, None, bare).layers.source) == ["encoder.0.dense", "pool.act"]


@pytest.mark.parametrize(("network", "x"), [(FLOAT, X), (INT8, nk.examples.sample())], ids=["float", "int8"])
def test_a_dump_with_other_names_goes_by_its_values(network, x, runtime):
    tensors = runtime.load(network).tensors(x)
    dump = {f"blob{number}": tensors[layer.outputs[0].name] for number, layer in enumerate(network.layers)}
    assert nk.compare(network, x, {"device": dump}).agrees
    slightly = dump | {"blob2": dump["blob2"].copy()}
    slightly["blob2"][0, 0, 0, 0] += 20 if network is INT8 else 0.1
    assert faults(nk.compare(network, x, {"device": slightly})).index[0] == network.layers[2].name
    result = nk.compare(network, x, {"device": dump | {"blob2": dump["blob2"][:, ::-1, ::-1, ::-1].copy()}})
    assert not result.agrees
    assert "blob2" in str(result)


@pytest.mark.parametrize("name", [layer.name for layer in FLOAT.layers[1:] if len(layer.inputs) == 3])
def test_a_gross_fault_in_a_dump_with_other_names_is_put_on_its_layer(name, runtime):
    tensors = runtime.load(edited(FLOAT, name, 1, np.negative)).tensors(X)
    dump = {f"blob{number}": tensors[layer.outputs[0].name] for number, layer in enumerate(FLOAT.layers[::-1])}
    assert list(faults(nk.compare(FLOAT, X, {"device": dump})).index) == [name]


def test_a_factor_is_told_from_noise_of_its_size():
    source = model("a = MatMul(x, u)  y = MatMul(a, v)", "(float[192,16] x) => (float[192,16] y)")
    other, x = edited(source, "a", 1, lambda weights: weights * np.float32(1.06)), ROWS.reshape(192, 16)
    (fault,) = faults(nk.compare(source, x, nk.quantize(other, [x]))).itertuples()
    assert "times 1.06" in fault.explanation


def test_the_scale_of_zeros_excuses_nothing():
    source = model("a = MatMul(x, u)  b = Tanh(a)  y = Add(b, c)", c=np.full(16, 0.2, np.float32))
    *before, last = in_int8(source).layers
    zeros = nk.Tensor.constant("zeros", np.zeros(16, np.int8), nk.Quantization(1.0))
    last = replace(last, inputs=(last.variable_inputs[0], zeros))
    other = nk.Network([*before, last], before[0].variable_inputs, last.outputs)
    assert list(faults(nk.compare(source, ROWS[0], other)).cause) == ["wrong bias"]


@pytest.mark.parametrize("scores", ["MatMul(q, t)", "MatMul(q, t)  z = Mul(s, half)"])
def test_swapped_queries_and_keys_are_not_put_on_the_softmax(scores):
    body = f"q = MatMul(x, u)  k = MatMul(x, v)  t = Transpose(k)  s = {scores}"
    body += f"  p = Softmax({'z' if 'half' in scores else 's'})  y = MatMul(p, x)"
    right, wrong = (model(body, half=np.float32(0.5), **swap) for swap in ({}, {"u": W["v"], "v": W["u"]}))
    assert faults(nk.compare(right, ROWS[0], wrong)).cause.to_dict() == {"s": "swapped operands"}


@pytest.mark.parametrize("operator", ["Sub", "Concat<axis = 1>"])
def test_swapped_operands_are_named(operator):
    ends = f"(float[8,16] x) => (float[8,{16 if operator == 'Sub' else 32}] y)"
    right, wrong = (model(f"a = MatMul(x, u)  b = Tanh(x)  y = {operator}({two})", ends) for two in ("a, b", "b, a"))
    assert faults(nk.compare(right, ROWS[0], wrong)).cause.to_dict() == {"y": "swapped operands"}


@pytest.mark.parametrize("precision", [as_is, in_int8])
@pytest.mark.parametrize(("name", "layer"), [("u", "a"), ("v", "c"), ("w", "y")])
def test_a_fault_in_an_equalized_chain_is_put_on_its_own_layer(precision, name, layer):
    first, second = np.random.default_rng(1).uniform(0.3, 3, (2, 16)).astype(np.float32)
    w = W | {name: W[name].T}
    other = model(CHAIN, u=w["u"] * first, v=w["v"] / first[:, None] * second, w=w["w"] / second[:, None])
    assert faults(nk.compare(model(CHAIN), ROWS[0], precision(other))).cause.to_dict() == {layer: "wrong weights"}


def dynamic(weights, bias):
    """As ONNX Runtime's quantizer writes it."""
    step = np.abs(weights).max() / 127
    body = "q, s, z = DynamicQuantizeLinear(x)  a = MatMulInteger(q, i, z)  f = Cast<to = 1>(a)  t = Mul(s, step)"
    whole = np.rint(weights / step).astype(np.int8)
    return model(f"{body}  m = Mul(f, t)  y = Add(m, c)", i=whole, step=step, c=bias)


def test_dynamic_quantization_hides_no_wrong_constant():
    bias = np.linspace(0.04, 0.06, 16, dtype=np.float32)
    source = model("m = MatMul(x, u)  y = Add(m, c)", c=bias)
    assert nk.compare(source, ROWS[0], dynamic(W["u"], bias)).agrees
    for other, words in (
        (dynamic(W["u"], np.where(np.arange(16) == 3, -bias, bias)), "in channel 3"),
        (dynamic(W["u"] * np.float32(1.25), bias), "times 1.25"),
    ):
        (fault,) = faults(nk.compare(source, ROWS[0], other)).itertuples()
        assert words in fault.explanation


def test_weights_that_are_rounded_on_coarse_steps_are_not_called_wrong():
    weights, x = W["u"].copy(), ROWS[0] * (np.arange(16) > 0)
    weights[0, 0] = 127  # which the input does not bring out
    body, step = "q = QuantizeLinear(x, t)  r = DequantizeLinear(q, t)  k = DequantizeLinear(i, s)", np.float32(1)
    other = model(f"{body}  y = MatMul(r, k)", i=np.rint(weights).astype(np.int8), s=step, t=step / 64)
    assert faults(nk.compare(model("y = MatMul(x, u)", u=weights), np.abs(x), other)).empty


def test_a_vector_that_was_stored_in_int8_is_rounded_and_not_wrong():
    gain = RNG.uniform(0.5, 1.5, 16).astype(np.float32)
    step = gain.max() / 127
    other = model("g = DequantizeLinear(i, s)  y = Mul(x, g)", i=np.rint(gain / step).astype(np.int8), s=step)
    assert faults(nk.compare(model("y = Mul(x, g)", g=gain), ROWS[0], other)).empty
    assert not faults(nk.compare(model("y = Mul(x, g)", g=gain[::-1].copy()), ROWS[0], other)).empty


def test_a_normalization_whose_vectors_were_stored_in_int8_is_no_fault():
    g, b, m, d = np.random.default_rng(2).uniform(0.5, 1.5, (4, 16)).astype(np.float32)
    norm, step = "n = BatchNormalization({}, g, b, m, d)  y = MatMul(n, u)", g.max() / 127
    body = "q = QuantizeLinear(x, t, z)  r = DequantizeLinear(q, t, z)  g = DequantizeLinear(i, s)  " + norm.format("r")
    other = model(body, i=np.rint(g / step).astype(np.int8), s=step, t=np.float32(0.04), z=np.int8(0), b=b, m=m, d=d)
    assert faults(nk.compare(model(norm.format("x"), g=g, b=b, m=m, d=d), ROWS[0], other)).empty


def test_a_bias_that_was_lost_before_a_spelt_out_activation_is_put_on_its_layer():
    bias, rest = np.linspace(-1, 1, 16, dtype=np.float32), "  y = MatMul(h, v)"
    source = model("a = MatMul(x, u)  b = Add(a, c)  h = HardSigmoid<alpha = 0.2>(b)" + rest, c=bias)
    ends = dict(zip(("fifth", "half", "low", "high"), np.float32([0.2, 0.5, 0, 1]), strict=True))
    body = "a = MatMul(x, u)  m = Mul(a, fifth)  s = Add(m, half)  t = Max(s, low)  h = Min(t, high)"
    other = model(body + rest, **ends)
    assert faults(nk.compare(source, ROWS[0], other)).cause.to_dict() == {"a": "wrong bias"}


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("b = LeakyRelu<alpha = 0.1>(a)", "b = LeakyRelu<alpha = 0.01>(a)", "wrong attribute"),
        ("b = LeakyRelu<alpha = 0.1>(a)", "b = Relu(a)", "extra operator"),
        ("s = Sigmoid(a)  b = Mul(a, s)", "b = Relu(a)", "missing operator"),
    ],
)
def test_a_range_that_was_calibrated_on_a_wrong_activation_does_not_hide_it(right, wrong, cause):
    source, other = (model(f"a = MatMul(x, u)  {body}  y = MatMul(b, v)") for body in (right, wrong))
    assert faults(nk.compare(source, ROWS[0], in_int8(other)))[["cause", "confidence"]].values.tolist() == [
        [cause, "confirmed"]
    ]


@pytest.mark.parametrize("rows", [np.zeros((8, 16), np.float32), W["v"][:8]], ids=["lost", "other"])
def test_wrong_rows_of_a_table_are_a_fault_though_no_token_looks_them_up(rows):
    def embedding(table):
        return model("e = Gather(u, x)  y = Tanh(e)", "(int64[4] x) => (float[4,16] y)", u=table)

    result = nk.compare(embedding(W["u"]), np.arange(4), embedding(np.concatenate([W["u"][:8], rows])))
    assert faults(result).cause.to_dict() == {"e": "wrong weights"}


@pytest.mark.parametrize("activations", ["int8", {"a": "dynamic"}], ids=["int8", "dynamic"])
def test_a_bias_that_makes_up_for_earlier_rounding_is_no_fault(activations):
    """The steps of the input lose its small values, and always in the same way."""
    bias, rows = np.linspace(-2, 2, 16, dtype=np.float32), np.full_like(ROWS, 0.3) + ROWS / 100
    rows[:, :, 0] = 200
    source = model("t = Tanh(x)  a = Gemm(t, u, c)  y = Tanh(a)", c=bias)
    fitted = nk.quantize(source, rows, activations=activations)
    shifted = fitted.layer("a").inputs[2]
    assert np.abs(shifted.dequantize(shifted.value) - bias).max() > 0.2
    assert "wrong bias" not in set(nk.compare(source, rows[1], fitted).layers.cause)
    assert faults(nk.compare(source, rows[1], edited(fitted, "a", 2, np.flip))).cause["a"] == "wrong bias"


def test_litert_torch_names_its_modules():
    def scope(*inner):
        return "/".join(["timm.models.resnet.ResNet", "torch.nn.modules.container.Sequential_layer1", *inner])

    fused = f"{scope('torch.nn.modules.activation.ReLU_act_1')};;{scope('torch.nn.modules.conv.Conv2d_conv_1')};1"
    assert module_path(replace(FLOAT.layer("conv_2"), name=fused)) == "layer1.conv_1"
    assert module_path(replace(FLOAT.layers[-1], name=fused)) == "layer1.act_1"
    assert module_path(replace(FLOAT.layers[-1], name="model/conv/Relu6;model/conv/Conv2D;1")) == ""


def test_a_range_that_was_calibrated_after_a_fault_is_no_second_one():
    assert list(faults(nk.compare(model(CHAIN), ROWS[0], in_int8(model(CHAIN, u=W["u"] / 4)))).index) == ["a"]


def test_an_input_that_nothing_reads_may_be_dropped():
    source = model("y = MatMul(x, u)", "(float[8,16] unused, float[8,16] x) => (float[8,16] y)")
    assert nk.compare(source, {"unused": ROWS[1], "x": ROWS[0]}, model("y = MatMul(x, u)")).agrees


@pytest.mark.parametrize("x", [X, np.ones_like(X)], ids=["digit", "blank"])
def test_transposed_kernels_are_one_fault_on_any_input(x):
    other = edited(FLOAT, "conv_2", 1, lambda weights: weights.transpose(0, 2, 1, 3))
    assert faults(nk.compare(FLOAT, x, other)).cause.to_dict() == {"conv_2": "wrong weights"}


def test_a_file_of_dynamic_shapes_takes_the_references_by_position(tmp_path):
    (tmp_path / "m.onnx").write_bytes(onnx_file("(float[a,b] data) => (float[a,b] y) { y = Tanh(data) }"))
    assert nk.compare(model("y = Tanh(x)"), ROWS[0], tmp_path / "m.onnx").agrees


@pytest.mark.parametrize("precision", [as_is, in_float16])
def test_boxes_excuse_no_error_in_the_scores_beside_them(precision):
    def head(scores):
        body = f"a = MatMul(x, u)  boxes = Mul(a, far)  s = Sigmoid(x)  t = {scores}  y = Concat<axis = 1>(boxes, t)"
        return model(body, "(float[8,16] x) => (float[8,32] y)", far=np.float32(250), near=np.float32(0.95))

    assert nk.compare(head("Identity(s)"), ROWS[0], precision(head("Identity(s)"))).agrees
    assert list(faults(nk.compare(head("Identity(s)"), ROWS[0], precision(head("Mul(s, near)")))).index) == ["t"]
