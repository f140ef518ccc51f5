"""What the worker process runs. It imports nothing of nnkit."""

from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType

_sessions: dict[int, tuple[Any, list[int], list[tuple[int, Any]]]] = {}


def answer(request: tuple[int, Any, list[int], bool], arrays: list[Any]) -> list[Any]:
    """The outputs. There are none unless it is to run, or if this process has yet to be sent the session's setup."""
    key, setup, ended, is_to_run = request
    for old in ended:
        _sessions.pop(old, None)
    if setup:
        _sessions[key] = _open(*setup)
    if not is_to_run or key not in _sessions:
        return []
    interpreter, inputs, outputs = _sessions[key]
    for index, array in zip(inputs, arrays, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.tensor(index)().reshape(shape) for index, shape in outputs]


def _open(flatbuffer: bytes, resolver: str, threads: int, shapes: Any) -> tuple[Any, list[int], list[tuple[int, Any]]]:
    interpreter = Interpreter(
        model_content=flatbuffer, experimental_op_resolver_type=OpResolverType[resolver], num_threads=threads
    )
    interpreter.allocate_tensors()
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]
    return interpreter, inputs, list(zip(outputs, shapes, strict=True))
