"""What the worker process runs. It imports nothing of nnkit."""

from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType

_sessions: dict[int, tuple[Any, list[int], list[int]]] = {}


def answer(request: tuple[int, Any, Any, list[int]]) -> list[Any]:
    """The outputs. There are none without inputs, or if this process has yet to be sent the session's setup."""
    key, setup, arrays, ended = request
    for old in ended:
        _sessions.pop(old, None)
    if setup:
        _sessions[key] = _open(*setup)
    if arrays is None or key not in _sessions:
        return []
    interpreter, inputs, outputs = _sessions[key]
    for index, array in zip(inputs, arrays, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(index) for index in outputs]


def _open(flatbuffer: bytes, resolver: str, threads: int) -> tuple[Any, list[int], list[int]]:
    interpreter = Interpreter(
        model_content=flatbuffer, experimental_op_resolver_type=OpResolverType[resolver], num_threads=threads
    )
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    return interpreter, [detail["index"] for detail in inputs], [detail["index"] for detail in outputs]
