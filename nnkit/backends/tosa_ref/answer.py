"""What the worker process does with a request. It imports nothing of nnkit."""

from typing import Any

from tosa_tools import tosa_reference_model


def answer(request: tuple[bytes, list[Any]]) -> list[Any]:
    outputs, status = tosa_reference_model.run(*request, tosa_level="EIGHTK")
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise ValueError(f"{status.name}.")
    return outputs
