"""Independent runtimes to test against."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nnkit.formats.tflite import write_tflite


def litert_tensors(model, inputs):
    """Every named tensor from LiteRT's reference kernels. `model` is a path or a Network; `inputs` go by name."""
    content = model.read_bytes() if hasattr(model, "read_bytes") else write_tflite(model)
    interpreter = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], inputs[detail["name"]])
    interpreter.invoke()
    named = (detail for detail in interpreter.get_tensor_details() if detail["name"] and np.prod(detail["shape"]))
    return {detail["name"]: interpreter.get_tensor(detail["index"]) for detail in named}


def assert_agrees(actual, expected, name="", steps=0):
    """Integers within `steps`; floats within 1e-4 of the tensor's range."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    if expected.dtype.kind == "c":
        assert_agrees(np.stack([actual.real, actual.imag]), np.stack([expected.real, expected.imag]), name)
    elif expected.dtype.kind == "f":
        span = max(np.max(expected), 0) - min(np.min(expected), 0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * span, err_msg=name)
    else:
        np.testing.assert_allclose(actual.astype(np.int64), expected, rtol=0, atol=steps, err_msg=name)
