"""A user's operator, from a model file to a backend."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from onnx import TensorProto, helper
from toy_operators import Scale

import nnkit as nk

X = np.float32([[1, 2, 3]])


def tflite_model():
    tensors = [schema.TensorT(name=name, shape=[1, 3], type=schema.TensorType.FLOAT32) for name in "xy"]
    options = np.frombuffer(flexbuffers.Dumps({"factor": 2.5}), np.uint8)
    graph = schema.SubGraphT(
        tensors=tensors,
        inputs=[0],
        outputs=[1],
        operators=[schema.OperatorT(inputs=[0], outputs=[1], customOptions=options)],
    )
    custom = schema.BuiltinOperator.CUSTOM
    code = schema.OperatorCodeT(builtinCode=custom, deprecatedBuiltinCode=custom, customCode="AcmeScale")
    builder = flatbuffers.Builder()
    model = schema.ModelT(version=3, operatorCodes=[code], subgraphs=[graph], buffers=[schema.BufferT()])
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def onnx_model():
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 3]) for name in "xy")
    graph = helper.make_graph([helper.make_node("AcmeScale", ["x"], ["y"], domain="acme", factor=2.5)], "g", [x], [y])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("acme", 1)]
    return helper.make_model(graph, opset_imports=opsets).SerializeToString()


@pytest.mark.parametrize("make_model", [tflite_model, onnx_model])
def test_a_custom_operator_runs_on_cpu_ref_and_is_refused_elsewhere(runtime, make_model):
    with pytest.raises(nk.NnkitError, match="AcmeScale"):
        nk.load(make_model())
    net = nk.load(make_model(), operators={"AcmeScale": Scale})
    model = runtime.load(net, ["GpuAcc", "EthosnRef", "TosaRef", "LiteRT", "CpuRef"])
    assert model.placement[["op", "backend"]].values.tolist() == [["Scale", "CpuRef"]]
    assert model.run(X)["y"].tolist() == [[2.5, 5, 7.5]]
