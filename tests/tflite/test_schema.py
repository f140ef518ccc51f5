"""Fields of the schema that are easy to overlook, in files that are read and files that are written."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from shared_files import model_path
from tflite_files import File, unpack

import nnkit as nk
from nnkit.formats.tflite import write_tflite
from nnkit.formats.tflite.vocabulary import OPERATOR_NAMES

RELU = schema.ActivationFunctionType.RELU


def versions(content):
    """The highest version of each operator."""
    codes = sorted(unpack(content).operatorCodes, key=lambda code: code.version)
    return {OPERATOR_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]: code.version for code in codes}


@pytest.mark.parametrize("name", ["dscnn_int8", "micro_speech_int8", "mnist_lstm_int8", "resnet8_f32"])
def test_versions_are_those_that_the_converter_chose(name):
    path = model_path(name)
    assert versions(write_tflite(nk.load(path))).items() >= versions(path.read_bytes()).items()


def test_an_option_raises_the_version():
    file, options = File(), {"strideH": 1, "strideW": 1, "dilationHFactor": 2}
    file.add("DEPTHWISE_CONV_2D", file.input((1, 5, 5, 2)), np.ones((1, 2, 2, 2), np.float32), **options)
    assert versions(write_tflite(nk.load(file.content()))) == {"DEPTHWISE_CONV_2D": 2}


def test_a_cast_states_its_types():
    file = File()
    file.add("CAST", file.input((2,), "bool"), dtype="int32")
    options = unpack(write_tflite(nk.load(file.content()))).subgraphs[0].operators[0].builtinOptions
    assert (options.inDataType, options.outDataType) == (schema.TensorType.BOOL, schema.TensorType.INT32)


def test_custom_options_after_the_flatbuffer():
    file, options = File(), bytes(flexbuffers.Dumps({"beta": 2.0}))
    file.add("Sharpen", file.input((2,)), custom=b"")
    entry = file.graph.operators[0]
    entry.largeCustomOptionsOffset, entry.largeCustomOptionsSize = 1024, len(options)
    network = nk.load(file.content().ljust(1024, b"\0") + options, operators={"Sharpen": nk.ops.Softmax})
    assert network.layers[0].attributes.beta == 2


def test_variables_in_different_containers_are_apart():
    file = File()
    x = file.input((2,))
    for container, name in (("a", "bc"), ("ab", "c")):
        handle = file.add("VAR_HANDLE", dtype="resource", container=container, sharedName=name)
        previous = file.add("READ_VARIABLE", handle, outputs=[file.tensor((2,))])
        file.add("ASSIGN_VARIABLE", handle, x)
        file.graph.operators[-1].outputs = []
        x = file.add("ADD", x, previous)
    assert len(nk.load(file.content()).states) == 2


def quantized_join(file, _):
    x = file.input((2,), "int8", 0.5)
    file.add("CONCATENATION", x, x, outputs=[file.tensor((4,), "int8", 0.5)], fusedActivationFunction=RELU)


def plain_by_quantized(file, _):
    file.add("BATCH_MATMUL", file.input((2, 2), "int8"), file.input((2, 2), "int8", 0.5), dtype="int8")


def next_schema(file, x):
    file.add("RELU", x)
    file.model.version = 4


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda file, x: file.add("L2_NORMALIZATION", x, fusedActivationFunction=RELU), "fused activation"),
        (quantized_join, "fused activation"),
        (lambda file, x: file.add("SLICE", x, [2], [-2]), "cannot take"),
        (lambda file, x: file.add("Sum", x, -1, x, custom=b""), "leaves out an input"),
        (lambda file, _: file.add("SOFTMAX", file.input((2,), "int8"), dtype="int8", beta=1), "float or quantized"),
        (lambda file, _: file.add("LESS", *[file.input((2,), "int8", [1, 2])] * 2, dtype="bool"), "per tensor"),
        (plain_by_quantized, "plain int8 by quantized"),
        (next_schema, "schema version 4"),
    ],
)
def test_refusals(build, message):
    file = File()
    build(file, file.input((4,)))
    with pytest.raises(nk.NnkitError, match=message):
        nk.load(file.content(), operators={"Sum": nk.ops.Addition})
