"""What the worker process does with a request. It imports nothing of nnkit."""

from typing import Any

from tosa_tools import tosa_reference_model


def answer(flatbuffer: bytes, arrays: list[Any]) -> list[Any]:
    """The reference model takes an input as bytes, whatever its type and shape, so outputs can be passed on."""
    outputs, status = tosa_reference_model.run(flatbuffer, arrays, tosa_level="EIGHTK")
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise ValueError(f"{status.name}.")
    return outputs
