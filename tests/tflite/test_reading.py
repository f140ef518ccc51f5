"""What converters write and nnkit's own writer does not."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from oracles import LiteRT, assert_all_agree, noise
from tflite_files import File
from toy_operators import Scale

import nnkit as nk
from nnkit.errors import InputError, UnsupportedError
from nnkit.formats.tflite import write_tflite

F32, I32 = np.float32, np.int32
RNG = np.random.default_rng(0)
TABLE = RNG.integers(-127, 128, (6, 4)).astype(np.int8)


def agrees(runtime, file, inputs=None):
    network = nk.load(file.content())
    inputs = inputs or noise(network)
    expected = LiteRT(file.content()).run(inputs)
    assert_all_agree(runtime.load(network, "CpuRef").run(inputs), expected)
    assert_all_agree(LiteRT(network).run(inputs), expected)
    return network


def sized_by_shape(file, x):
    shape = file.add("SHAPE", x, dtype="int32", outType=schema.TensorType.INT32)
    batch = file.add("STRIDED_SLICE", shape, [0], [1], [1], dtype="int32", shrinkAxisMask=1)
    return file.add("RESHAPE", x, file.add("PACK", batch, I32(-1), dtype="int32", valuesCount=2))


# Each is given the file and a float input of (2, 1, 5, 4). With it goes the number of layers left after folding.
GRAPHS = {
    "slice": (lambda f, x: f.add("SLICE", x, [1, 0, 2, 1], [1, -1, -1, 2]), 1),
    "squeeze all": (lambda f, x: f.add("SQUEEZE", x, squeezeDims=[]), 1),
    "squeeze one": (lambda f, x: f.add("SQUEEZE", x, squeezeDims=[-3]), 1),
    "expand dims": (lambda f, x: f.add("EXPAND_DIMS", x, I32(-2)), 1),
    "reshape by options": (lambda f, x: f.add("RESHAPE", x, newShape=[-1, 10]), 1),
    "reshape by shape": (sized_by_shape, 1),
    "split": (lambda f, x: f.add("SPLIT", I32(-1), x, outputs=[f.tensor(), f.tensor()], numSplits=2), 1),
    "split the rest": (
        lambda f, x: f.add("SPLIT_V", x, [-1, 2], I32(2), outputs=[f.tensor(), f.tensor()], numSplits=2),
        1,
    ),
    "negative transpose": (lambda f, x: f.add("TRANSPOSE", x, [-1, 0, 2, -3]), 1),
    "select rows": (lambda f, x: f.add("SELECT", np.array([True, False]), x, f.add("ZEROS_LIKE", x)), 1),
    "fill": (lambda f, x: f.add("ADD", x, f.add("FILL", [5, 4], F32(2.5)), fusedActivationFunction=0), 1),
    "fill with data": (lambda f, x: f.add("FILL", [3, 2], f.add("SUM", x, [0, 1, 2, 3], keepDims=False)), 2),
    "range": (lambda f, x: f.add("MUL", x, f.add("RANGE", F32(1), F32(-0.1), F32(-0.3)), fusedActivationFunction=0), 1),
    "range of rank": (
        lambda f, x: f.add(
            "SUM", x, f.add("RANGE", I32(1), f.add("RANK", x, dtype="int32"), I32(1), dtype="int32"), keepDims=True
        ),
        1,
    ),
    "broadcast args": (
        lambda f, x: f.add(
            "BROADCAST_TO", x, f.add("BROADCAST_ARGS", [2, 1, 5, 4], [3, 1, 1], dtype="int32"), version=2
        ),
        1,
    ),
    "float16 weights": (
        lambda f, x: f.add(
            "FULLY_CONNECTED", x, f.add("DEQUANTIZE", (TABLE / 9).astype(np.float16)), -1, keepNumDims=True
        ),
        1,
    ),
    "old dynamic range": (
        lambda f, x: f.add("FULLY_CONNECTED", x, f.constant(TABLE.view(np.uint8), scale=0.1), -1, keepNumDims=False),
        1,
    ),
    "4-bit weights": (
        lambda f, x: f.add(
            "FULLY_CONNECTED",
            x,
            f.add("DEQUANTIZE", f.constant(TABLE, (12, 4), "int4", scale=0.1)),
            -1,
            keepNumDims=True,
        ),
        1,
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_equals_litert(runtime, name):
    file, (build, layers) = File(), GRAPHS[name]
    build(file, file.input((2, 1, 5, 4)))
    assert len(agrees(runtime, file).layers) == layers


@pytest.mark.parametrize(
    ("begin", "end", "stride", "masks"),
    [
        ([1, -3], [9, -1], [1, 1], {}),
        ([0, 0, 4], [0, 2, 0], [-1, 1, -2], {"beginMask": 1, "endMask": 5}),
        ([-1, 2], [0, 3], [1, 1], {"shrinkAxisMask": 3}),
        ([0, 1], [0, 4], [1, 2], {"ellipsisMask": 1}),
        ([1, 0, 0, 2], [2, 0, 0, 3], [1, 1, 1, 1], {"shrinkAxisMask": 9, "newAxisMask": 2, "ellipsisMask": 4}),
        ([1, 1, 2], [2, 2, 2], [1, 1, 1], {"offset": True}),
    ],
)
def test_strided_slice_masks(runtime, begin, end, stride, masks):
    file = File()
    file.add("STRIDED_SLICE", file.input((3, 4, 5)), begin, end, stride, **{"offset": False, **masks})
    agrees(runtime, file)


@pytest.mark.parametrize(
    "table",
    [{"value": TABLE.astype(F32)}, {"value": TABLE, "scale": 0.3}, {"value": TABLE, "scale": np.arange(1, 7) / 9}],
)
def test_embedding_lookup(runtime, table):
    file = File()
    file.add("EMBEDDING_LOOKUP", file.input((3,), "int32", name="ids"), file.constant(**table))
    network = agrees(runtime, file, {"ids": I32([5, 0, 2])})
    for index in (6, -1):
        with pytest.raises(InputError, match=f"'ids' holds the index {index}, for an axis of 6"):
            runtime.load(network, "CpuRef").run(I32([0, index, 1]))


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_weights_are_made_dense(runtime, block):
    blocks = RNG.normal(size=(5, 3, block)).astype(F32) * (kept := RNG.random((5, 3)) < 0.5)[..., None]
    compressed = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT([0, *kept.sum(1).cumsum().tolist()]),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT(kept.nonzero()[1].tolist()),
    )
    levels = [schema.DimensionMetadataT(denseSize=5), compressed, schema.DimensionMetadataT(denseSize=block)]
    sparsity = (
        schema.SparsityParametersT([0, 1, 2], [1], levels)
        if block > 1
        else schema.SparsityParametersT([0, 1], None, levels[:2])
    )
    file = File()
    weights = file.add("DENSIFY", file.constant(blocks[kept], (5, 3 * block), sparsity=sparsity))
    file.add("FULLY_CONNECTED", file.input((2, 3 * block)), weights, -1, keepNumDims=False)
    np.testing.assert_array_equal(agrees(runtime, file).layers[0].inputs[1].value, blocks.reshape(5, -1))


@pytest.mark.parametrize("operator", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_pooling_takes_stored_values_whatever_the_outputs_scale(runtime, operator):
    file, window = File(), {"strideH": 1, "strideW": 1, "filterHeight": 2, "filterWidth": 2}
    file.add(operator, file.input((1, 4, 4, 2), "int8", 0.1, 3), outputs=[file.tensor((), "int8", 0.2, -9)], **window)
    agrees(runtime, file)


def test_a_counted_loop_is_unrolled(runtime):
    file = File()
    counter, result = file.tensor(dtype="int32"), file.tensor((3,))
    file.add("WHILE", I32(0), file.input((3,)), outputs=[counter, result], condSubgraphIndex=1, bodySubgraphIndex=2)
    file.graph.outputs = [result]
    file.new_graph()
    counter, _ = file.input(dtype="int32"), file.input((3,))
    file.add("LESS", counter, I32(4), dtype="bool")
    file.new_graph()
    counter, x = file.input(dtype="int32"), file.input((3,))
    file.graph.outputs = [file.add("ADD", counter, I32(1), dtype="int32", potScaleInt16=False), file.add("COS", x)]
    assert [layer.op for layer in agrees(runtime, file).layers].count("ElementwiseUnary") == 4


@pytest.mark.parametrize("condition", [True, False, None])
def test_a_called_graph_is_inlined(runtime, condition):
    file = File()
    x, y = file.input((3,)), file.tensor((3,))
    if condition is None:
        file.add(
            "STABLEHLO_COMPOSITE", x, outputs=[y], name="sine", decompositionSubgraphIndex=1, compositeAttributes=[0]
        )
    else:
        file.add("IF", np.array([condition]), x, outputs=[y], thenSubgraphIndex=1, elseSubgraphIndex=2)
    for operator in ("SIN", "COS"):
        file.new_graph()
        file.add(operator, file.input((3,)))
    agrees(runtime, file)


def test_operators_may_be_out_of_order_and_names_may_repeat(runtime):
    file = File()
    x = file.input((3,), name="x")
    middle = file.add("NEG", x, outputs=[file.tensor(name="same")])
    file.add("EXP", middle, outputs=[file.tensor(name="same")])
    file.graph.operators.reverse()
    network = nk.load(file.content())
    assert [layer.name for layer in network.layers] == ["same_1", "same"]
    np.testing.assert_allclose(runtime.load(network, "CpuRef").run(F32([0, 1, 2]))["same"], np.exp([0, -1, -2]), 1e-6)


def test_open_sizes_must_be_given():
    file = File()
    sized_by_shape(file, file.input((1, 1, 3), name="x", shapeSignature=[-1, -1, 3]))
    with pytest.raises(InputError, match=r"shapes=\{'x': \(1, \?, 3\)\}"):
        nk.load(file.content())
    assert [info.shape for info in nk.load(file.content(), shapes={"x": (4, 5, 3)}).outputs.values()] == [(4, 15)]
    with pytest.raises(InputError, match="wrong rank"):
        nk.load(file.content(), shapes={"x": (5, 3)})


def test_unknown_operators_are_listed_together_and_custom_ones_can_be_defined(runtime):
    file = File()
    scaled = file.add(
        "Scale", file.input((2,)), outputs=[file.tensor(name="y")], custom=flexbuffers.Dumps({"factor": 1.5})
    )
    network = nk.load(file.content(), operators={"Scale": Scale})
    for copy in (network, nk.load(write_tflite(network), operators={"Scale": Scale})):
        assert runtime.load(copy, "CpuRef").run(F32([2, 4]))["y"].tolist() == [3, 6]
    with pytest.raises(InputError, match="factor"):
        nk.load(file.content(), operators={"Scale": lambda: Scale(1)})
    for name in "ab":
        file.add("UNIQUE", scaled, outputs=[file.tensor(name=name)])
    with pytest.raises(UnsupportedError, match=r"Scale \(custom\): y\n  UNIQUE: a, b"):
        nk.load(file.content())
