"""Text from a model cannot steer a terminal through a message, nor pass for a line of nnkit's own."""

import numpy as np
import onnx
import pytest
from onnx_models import load, make_model
from tflite_files import File

import nnkit as nk

NAME = "\x1b]0;title\x07\nforged"


def named_network():
    builder = nk.Builder(NAME)
    return builder.build(builder.softmax(builder.input(f"{NAME} in", (3,)), name=NAME))


def unknown_tflite_operator():
    file = File()
    file.add(NAME, file.input((3,)), outputs=[file.tensor(name=NAME)], custom=b"")
    nk.load(file.content())


def tflite_cycle():
    file = File()
    looped = file.tensor((3,), name=NAME)
    file.add("ADD", file.input((3,)), looped, outputs=[looped])
    nk.load(file.content())


def unknown_onnx_operator():
    model = make_model("(float[3] x) => (float[3] y) { y = Relu (x) }")
    model.graph.node[0].CopyFrom(onnx.helper.make_node(NAME, ["x"], ["y"], NAME))
    load(model)


def open_size():
    model = make_model("(float[1,n] x) => (float[] y) { y = Relu (x) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = NAME
    load(model)


def wrong_input():
    nk.Runtime().load(named_network()).run({"zzz": np.zeros(3)})


def no_backend():
    nk.Runtime().load(named_network(), "EthosnRef")


@pytest.mark.parametrize(
    "fail", [unknown_tflite_operator, tflite_cycle, unknown_onnx_operator, open_size, wrong_input, no_backend]
)
def test_an_error_shows_a_name_with_escapes(fail):
    with pytest.raises(nk.NnkitError) as caught:
        fail()
    assert repr(NAME)[1:-1] in str(caught.value)
    assert "\nforged" not in str(caught.value)


def test_any_message_keeps_its_lines_and_loses_its_control_characters():
    assert str(nk.NnkitError("名前\x1b[2J\n  next")) == "名前\\x1b[2J\n  next"


def test_a_networks_repr_is_one_plain_line():
    assert repr(named_network()).isprintable()
