"""LiteRT: Google's interpreter, alone or with a delegate. A board runs this file, so it keeps to Python 3.8."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

from nnkit.errors import BackendError
from nnkit.runtime import FileBackend, Option

if TYPE_CHECKING:
    from nnkit.graph import Subgraph

PACKAGES = ("ai_edge_litert", "tflite_runtime")
RESOLVERS = {"XNNPACK": "BUILTIN", "Optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "Reference": "BUILTIN_REF"}
DYNAMIC_RANGE_TOLERANCE = 0.05  # of the range: twice the most that the published models show
DYNAMIC_RANGE_REASON = "dynamic range: XNNPACK puts the data on other 8-bit steps than the reference kernels do"
SCRIPT = """try:
    from ai_edge_litert import interpreter as lite
except ImportError:
    from tflite_runtime import interpreter as lite

interpreter = lite.Interpreter(
    path,
    experimental_delegates=[{delegate}],
    experimental_op_resolver_type=lite.OpResolverType.{resolver},
    num_threads={threads},
)
interpreter.allocate_tensors()
for detail, array in zip(interpreter.get_input_details(), inputs):
    interpreter.set_tensor(detail["index"], array)
interpreter.invoke()
outputs = [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]"""


class LiteRT(FileBackend):
    format = "tflite"
    installed_as = ("ai_edge_litert", "ai-edge-litert", "ai-edge-litert")
    options = (
        Option(
            "Kernels",
            "XNNPACK",
            "XNNPACK is what LiteRT deploys by default, and leaves what it lacks to the Optimized kernels.",
            choices=tuple(RESOLVERS),
        ),
        Option("Threads", 1, "Threads for each subgraph.", range=(1, 256)),
        Option("Delegate", "", "An external delegate's library, such as libarmnnDelegate.so."),
        Option("DelegateOptions", "", "The delegate's options, as in 'backends:GpuAcc,CpuAcc;logging-severity:info'."),
    )

    def probe(self) -> str:
        package, delegate = _package(), self.settings["Delegate"]
        if self.settings["DelegateOptions"] and not delegate:
            raise BackendError("it has DelegateOptions, but no Delegate")
        self.is_part = True  # so that a delegate which is only tried touches no cache
        self._delegates("probe")
        computing = f"the delegate {delegate}" if delegate else f"its {self.settings['Kernels']} kernels"
        return f"LiteRT {importlib.import_module(package).__version__} ({package}) with {computing}"

    def open(self, path: str) -> _Session:
        lite, delegates = _interpreter(), self._delegates(path)
        interpreter = lite.Interpreter(
            path,
            experimental_delegates=delegates,
            experimental_op_resolver_type=lite.OpResolverType[RESOLVERS[self.settings["Kernels"]]],
            num_threads=self.settings["Threads"],
        )
        session = _Session(interpreter)
        if delegates:  # now, since XNNPACK is a delegate too, and takes its share at the allocation
            session.division = _division(interpreter)
        for detail, shape in zip(interpreter.get_input_details(), self.input_shapes):
            if tuple(detail["shape"]) != shape:
                interpreter.resize_tensor_input(detail["index"], shape)
        interpreter.allocate_tensors()
        return session

    def tolerance_for(self, subgraph: Subgraph) -> tuple[float, str]:
        from nnkit.ops.weighted import WeightedSum

        layer, *others = subgraph.layers
        is_hybrid = isinstance(layer.attributes, WeightedSum) and layer.attributes.is_hybrid(layer.operands)
        is_lossy = is_hybrid and not others and self.settings["Kernels"] == "XNNPACK"
        return (DYNAMIC_RANGE_TOLERANCE, DYNAMIC_RANGE_REASON) if is_lossy else (0, "")

    def script(self) -> str:
        library, options = self.settings["Delegate"], self.vendor_options("DelegateOptions", "part")
        delegate = f"lite.load_delegate({library!r}, {options!r})" if library else ""
        resolver = RESOLVERS[self.settings["Kernels"]]
        return SCRIPT.format(delegate=delegate, resolver=resolver, threads=self.settings["Threads"])

    def _delegates(self, path: str) -> list[Any]:
        library = os.path.expanduser(self.settings["Delegate"].strip())  # noqa: PTH111 - a Path would drop a "./"
        if os.path.isfile(library):  # noqa: PTH113
            library = os.path.abspath(library)  # noqa: PTH100 - the loader seeks a bare name only in the system's folders
        try:
            options = self.vendor_options("DelegateOptions", path)
            return [_interpreter().load_delegate(library, options)] if library else []
        except (AttributeError, OSError, ValueError) as error:
            raise BackendError(f"the delegate {self.settings['Delegate']} does not load: {error}") from None


class _Session:
    division: tuple[str, bool, list[tuple[str, int]]] = "", True, []

    def __init__(self, interpreter: Any) -> None:
        self._interpreter = interpreter
        self._inputs = [detail["index"] for detail in interpreter.get_input_details()]
        self._outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def __call__(self, *arrays: Any) -> list[Any]:
        for index, array in zip(self._inputs, arrays):
            self._interpreter.set_tensor(index, array)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs]


def _package() -> str:
    if not (found := next(filter(importlib.util.find_spec, PACKAGES), None)):
        wanted = "ai-edge-litert" if sys.version_info[1] > 8 else "tflite-runtime"
        raise BackendError(f"it has neither {' nor '.join(PACKAGES)}: `{sys.executable} -m pip install {wanted}`")
    return found


def _interpreter() -> Any:
    return importlib.import_module(f"{_package()}.interpreter")


def _division(interpreter: Any) -> tuple[str, bool, list[tuple[str, int]]]:
    """The interpreter lists the nodes that were replaced too, and then those that stand for them."""
    writers = {index: node for node in interpreter._get_ops_details() for index in node["outputs"]}
    needed, waiting = {}, [detail["index"] for detail in interpreter.get_output_details()]
    while waiting:
        if (node := writers.get(waiting.pop())) and node["index"] not in needed:
            needed[node["index"]] = node["op_name"]
            waiting.extend(node["inputs"])
    left = [(kind, int(position)) for position, kind in sorted(needed.items()) if kind != "DELEGATE"]
    return "its delegate", "DELEGATE" in needed.values(), left
