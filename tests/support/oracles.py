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


class LiteRT:
    """An interpreter that keeps its state from run to run. `model` is a file's bytes or a Network."""

    def __init__(self, model, kernels="BUILTIN_REF"):
        content = model if isinstance(model, bytes) else write_tflite(model)
        self._interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType[kernels])
        self._interpreter.allocate_tensors()

    def run(self, inputs):
        for detail in self._interpreter.get_input_details():
            self._interpreter.set_tensor(detail["index"], inputs[detail["name"]])
        self._interpreter.invoke()
        outputs = self._interpreter.get_output_details()
        return {detail["name"]: self._interpreter.get_tensor(detail["index"]) for detail in outputs}


def assert_all_agree(actual, expected, note="", steps=0):
    assert list(actual) == list(expected), note
    for name, array in expected.items():
        assert_agrees(actual[name], array, f"{note}: {name}", steps)


def noise(network, seed=0):
    """Inputs that span their type, or [-1, 1]."""
    rng = np.random.default_rng(seed)

    def fill(info):
        if info.dtype.kind == "f":
            return rng.uniform(-1, 1, info.shape).astype(info.dtype)
        return rng.integers(np.iinfo(info.dtype).min, np.iinfo(info.dtype).max, info.shape, info.dtype, endpoint=True)

    return {name: fill(info) for name, info in network.inputs.items()}
