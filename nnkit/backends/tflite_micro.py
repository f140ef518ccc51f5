"""TFLiteMicro: the interpreter for microcontrollers. A board runs this file, so it keeps to Python 3.8."""

from __future__ import annotations

import math
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from nnkit.errors import BackendError
from nnkit.runtime import FileBackend, Option

ARENA_ALIGNMENT = 16
# Where the resolver's method is not simply the operator's words with capitals.
SPELLINGS = {"2d": "2D", "Cumsum": "CumSum", "Padv2": "PadV2", "Matmul": "MatMul", "Lstm": "LSTM", "Tflite": ""}
SCRIPT = """from tflite_micro.python.tflite_micro import runtime

interpreter = runtime.Interpreter.from_file(path, arena_size=2**28)
for index, array in enumerate(inputs):
    interpreter.set_input(array, index)
interpreter.invoke()
outputs = [interpreter.get_output(index) for index in range(len(expected))]"""


class TFLiteMicro(FileBackend):
    format = "tflite"
    installed_as = ("tflite_micro", "tflite-micro", "'nnkit[tflite-micro]'")
    options = (Option("ArenaSize", 0, "The bytes that the model must fit in. 0 sets no limit.", range=(0, 2**31)),)

    def probe(self) -> str:
        import tflite_micro

        return f"TFLite Micro {tflite_micro.__version__}, with its reference kernels"

    def open(self, path: str) -> _Session:
        session = _Session(Path(path).read_bytes(), 0 if self.is_part else self.settings["ArenaSize"])
        if session.room and not session.fits(session.room):
            raise BackendError(f"it needs an arena of {session.arena:,} bytes, and ArenaSize is {session.room:,}.")
        return session

    def script(self) -> str:
        return SCRIPT


class _Session:
    def __init__(self, content: bytes, room: int) -> None:
        from tflite_micro.python.tflite_micro import runtime

        self._runtime, self._content, self.room = runtime, content, room
        self._model = model = runtime.schema_fb.Model.GetRootAs(content)
        self._graphs = list(map(model.Subgraphs, range(model.SubgraphsLength())))
        tensors = (graph.Tensors(index) for graph in self._graphs for index in range(graph.TensorsLength()))
        self._ample = 2**20 + sum(1024 + 8 * math.prod(map(t.Shape, range(t.ShapeLength()))) for t in tensors)
        self._interpreter = runtime.Interpreter.from_bytes(content, arena_size=self._ample)

    def __call__(self, *arrays: Any) -> list[Any]:
        for index, array in enumerate(arrays):
            self._interpreter.set_input(array, index)
        self._interpreter.invoke()
        return [self._interpreter.get_output(index) for index in range(self._graphs[0].OutputsLength())]

    def notes(self) -> list[str]:
        fit = f", which fits in {self.room:,}" if self.room else ""
        methods = sorted(set(self._methods()))
        return [
            f"it needs an arena of {self.arena:,} bytes{fit}. A 32-bit device, or other kernels, will differ a little",
            f"register {len(methods)} operators: {', '.join(methods)}",
        ]

    @cached_property
    def arena(self) -> int:
        """The least that it allocates the model in, by bisection."""
        low, high = 0, self._ample // ARENA_ALIGNMENT
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self.fits(middle * ARENA_ALIGNMENT) else (middle, high)
        return high * ARENA_ALIGNMENT

    def fits(self, size: int) -> bool:
        """In a process of its own, since it may crash where the arena runs out."""
        if child := os.fork():
            return os.waitpid(child, 0)[1] == 0
        try:
            os.closerange(1, 3)
            self._runtime.Interpreter.from_bytes(self._content, arena_size=size)
            os._exit(0)
        finally:
            os._exit(1)

    def _methods(self) -> Any:
        """Of `MicroMutableOpResolver`, for each operator that is used."""
        model, names = self._model, {n: name for name, n in vars(self._runtime.schema_fb.BuiltinOperator).items()}
        for graph in self._graphs:
            for operator in map(graph.Operators, range(graph.OperatorsLength())):
                code = model.OperatorCodes(operator.OpcodeIndex())
                name = (code.CustomCode() or b"").decode() or names[
                    max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
                ]
                yield "Add" + "".join(SPELLINGS.get(word, word) for word in map(str.capitalize, name.split("_")))
