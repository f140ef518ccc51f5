"""Arm's reference model in a process of its own, because it aborts on some errors."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from nnkit.runtime.worker import Worker


class ReferenceModel(Worker):
    title = "The TOSA reference model"
    script = Path(__file__).with_name("answer.py")
    environment: ClassVar[dict[str, str]] = {"TOSA_MODEL_NO_BACKTRACE": "1"}  # or an abort would start gdb

    @staticmethod
    def is_noise(line: str) -> bool:
        return line.startswith("WARNING")  # about the version of every 1.0 graph, and after every error

    def run(self, flatbuffer: bytes, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The graph's outputs, as bytes."""
        return self.ask((flatbuffer, [np.asarray(array, order="C") for array in inputs]))
