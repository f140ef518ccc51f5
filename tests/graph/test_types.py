"""Types that numpy lacks, quantization by blocks, and what an operator's traits bring it."""

from dataclasses import dataclass

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx.numpy_helper import from_array

import nnkit as nk
from nnkit import dtypes
from nnkit.judging.measures import measure
from nnkit.ops.real import on_reals


@pytest.mark.parametrize(
    ("name", "bits", "is_float", "largest"),
    [
        ("bfloat16", 16, True, 2.0**127 * 255 / 128),
        ("float8_e4m3fn", 8, True, 448),
        ("int4", 4, False, 7),
        ("uint4", 4, False, 15),
    ],
)
def test_narrow_types_are_known(name, bits, is_float, largest):
    info = nk.TensorInfo((2,), name)
    assert (info.bits, info.is_float, info.is_integer) == (bits, is_float, not is_float)
    assert float(dtypes.bounds(info.dtype).max) == largest


def test_bfloat16_is_measured_against_its_range_and_int4_in_steps():
    floats, integers = (np.array([[0, 2, 4], [0, 3, 4]], dtypes.named(name)) for name in ("bfloat16", "int4"))
    assert measure(*floats)[:2] == (0.25, "of range")
    assert measure(*integers)[:2] == (1, "steps")


def test_blocks_mean_what_they_do_in_onnx_runtime():
    rng = np.random.default_rng(0)
    scale, zero_point = rng.uniform(0.01, 0.1, (3, 3)).astype("f4"), rng.integers(-9, 9, (3, 3), "i1")
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]> g (float[3,10] x) => (int8[3,10] q, float[3,10] y) {
            q = QuantizeLinear<axis = 1, block_size = 4>(x, s, z)
            y = DequantizeLinear<axis = 1, block_size = 4>(q, s, z)
        }""")
    model.graph.initializer.extend([from_array(scale, "s"), from_array(zero_point, "z")])
    x = rng.normal(size=(3, 10)).astype("f4")
    stored, real = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})

    builder, blocks = nk.Builder(), nk.Quantization(scale, zero_point, axis=1, block_size=4)
    q = builder.apply(nk.ops.Quantize(ties="even"), builder.input("x", x.shape), dtype="int8", quantization=blocks)
    network = builder.build(q, builder.apply(nk.ops.Dequantize(), q))
    loaded = nk.Runtime().load(network, ["GpuAcc", "TosaRef", "LiteRT", "CpuRef"])
    np.testing.assert_equal(list(loaded.run(x).values()), [stored, real])
    assert set(loaded.placement.backend) == {"CpuRef"}


def test_blocks_must_fit_their_tensor():
    with pytest.raises(nk.NnkitError, match="6 scales for blocks of 4 along axis 1 do not fit"):
        nk.TensorInfo((3, 10), "int4", nk.Quantization(np.ones((3, 2)), axis=1, block_size=4))


def test_exporting_an_elementwise_operator_is_enough_for_check_backend(monkeypatch):
    @dataclass(frozen=True)
    class Hypotenuse(nk.ops.Operator):
        traits = nk.ops.Trait.ELEMENTWISE

        def infer(self, a, b):
            return a.info

        def compute(self, operands, a, b):
            return on_reals(np.hypot, operands, a, b)

    monkeypatch.setattr(nk.ops, "Hypotenuse", Hypotenuse, raising=False)
    monkeypatch.setattr(nk.ops, "__all__", [*nk.ops.__all__, "Hypotenuse"])
    report = nk.testing.check_backend("CpuRef", operators="Hypotenuse")
    assert sorted(report.cases.dtype) == ["float32", "int8", "uint8"]
    assert report.passed
