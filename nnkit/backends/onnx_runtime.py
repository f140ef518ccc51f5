"""OnnxRuntime: Microsoft's ONNX Runtime, with any providers. A board runs this file, so it keeps to Python 3.8."""

from __future__ import annotations

import ctypes
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.errors import BackendError
from nnkit.runtime import FileBackend, Option

if TYPE_CHECKING:
    from nnkit.graph import Subgraph

CPU, ENDING = "CPUExecutionProvider", "ExecutionProvider"
LEVELS = {"All": "ENABLE_ALL", "Extended": "ENABLE_EXTENDED", "Basic": "ENABLE_BASIC", "Disabled": "DISABLE_ALL"}
VERBOSE, ERRORS, FATAL = 0, 3, 4  # log levels
BFLOAT16 = 16  # its number in ONNX
DYNAMIC_RANGE_TOLERANCE = 0.05  # of the range
DYNAMIC_RANGE_REASON = "dynamic range: CpuRef has a scale for each row of the data. ONNX has one for all, or none"
FLOAT16_TOLERANCE = 5e-3
FLOAT16_REASON = "ONNX Runtime stays in float32 from one float16 layer to the next"
SCRIPT = """import onnxruntime as ort

options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_{level}
options.intra_op_num_threads = {threads}
for key, value in {entries!r}.items():
    options.add_session_config_entry(key, value)
{choice}
outputs = session.run(None, {{entry.name: array for entry, array in zip(session.get_inputs(), inputs)}})"""
BUILT_IN_CHOICE = """names = {{name.lower(): name for name in ort.get_available_providers()}}
session = ort.InferenceSession(path, options, [(names[name], chosen) for name, chosen in {providers!r}])"""
PLUG_IN_CHOICE = """ort.register_execution_provider_library({name!r}, {library!r})
devices = [device for device in ort.get_ep_devices() if {name!r} in device.ep_name.lower()]
options.add_provider_for_devices(devices[:1], {options!r})
session = ort.InferenceSession(path, options)"""
_registered: set[str] = set()  # a process may register a library only once


class OnnxRuntime(FileBackend):
    format = "onnx"
    installed_as = ("onnxruntime", "onnxruntime", "'nnkit[onnxruntime]'")
    options = (
        Option(
            "Provider", "CPU", "Execution providers in order, as in 'TensorRT,CUDA'. The CPU's gets what they leave."
        ),
        Option(
            "ProviderOptions", "", "The first provider's options, as `key=value;key=value`. Another's are `CUDA.key`."
        ),
        Option("ProviderLibrary", "", "The library of a plug-in provider, which is then the first in Provider."),
        Option("OptimizationLevel", "All", "How far ONNX Runtime rewrites the graph.", choices=tuple(LEVELS)),
        Option("Threads", 1, "Threads for each subgraph.", range=(1, 256)),
        Option("SessionSettings", "", "Session configuration entries, such as `session.x64quantprecision=1`."),
    )

    def probe(self) -> str:
        import onnxruntime as ort

        self.vendor_options("SessionSettings")
        providers, level = " and ".join(self._providers(ort)), self.settings["OptimizationLevel"]
        return f"ONNX Runtime {ort.__version__} with its {providers}, at the optimization level {level}"

    def open(self, path: str) -> _Session:
        import onnxruntime as ort

        providers, options = self._providers(ort, path), ort.SessionOptions()
        others = [name for name in providers if name != CPU]
        is_recorded = hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")  # from 1.24 on
        level = LEVELS[self.settings["OptimizationLevel"]]
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}")
        options.intra_op_num_threads = self.settings["Threads"]
        options.log_severity_level = FATAL if not others else ERRORS if is_recorded else VERBOSE
        entries = {"session.record_ep_graph_assignment_info": "1"} if others and is_recorded else {}
        for key, value in {**entries, **self.vendor_options("SessionSettings", path)}.items():
            options.add_session_config_entry(key, value)
        for name, chosen in providers.items() if self.settings["ProviderLibrary"] else ():
            if devices := [device for device in ort.get_ep_devices() if device.ep_name == name]:
                options.add_provider_for_devices(devices[:1], chosen)
            else:
                options.add_provider(name, chosen)
        listed = None if self.settings["ProviderLibrary"] else list(providers.items())
        with _log_kept() as log:
            session = _Session(ort.InferenceSession(path, options, listed, enable_fallback=False))
        if absent := [name for name in others if name not in session.session.get_providers()]:
            raise BackendError(f"{absent[0]} did not start.")  # and what it printed follows
        if others:
            nodes = list(_recorded(session.session) if is_recorded else _logged(log))
            left = [(kind, name) for provider, kind, name in nodes if provider == CPU]
            session.division = " or ".join(others), len(left) < len(nodes), left
        return session

    def tolerance_for(self, subgraph: Subgraph) -> tuple[float, str]:
        from nnkit.formats.onnx.writing.operators.products import is_rounded_otherwise

        if any(map(is_rounded_otherwise, subgraph.layers)):
            return DYNAMIC_RANGE_TOLERANCE, DYNAMIC_RANGE_REASON
        is_lossy = any(tensor.dtype == np.float16 for layer in subgraph.layers[:-1] for tensor in layer.outputs)
        return (FLOAT16_TOLERANCE, FLOAT16_REASON) if is_lossy else (0, "")

    def script(self) -> str:
        chosen, library = self._chosen("part"), self.settings["ProviderLibrary"]
        providers = [(f"{name}{ENDING.lower()}", options) for name, options in chosen.items()]
        choice = BUILT_IN_CHOICE.format(providers=providers)
        if library:
            choice = PLUG_IN_CHOICE.format(name=next(iter(chosen)), library=library, options=providers[0][1])
        level, entries = LEVELS[self.settings["OptimizationLevel"]], self.vendor_options("SessionSettings", "part")
        return SCRIPT.format(level=level, threads=self.settings["Threads"], entries=entries, choice=choice)

    def _chosen(self, path: str) -> dict[str, dict[str, str]]:
        """Each provider's options, by its short name."""
        names = list(map(_short, filter(str.strip, re.split("[,;]", self.settings["Provider"])))) or ["cpu"]
        chosen: dict[str, dict[str, str]] = {name: {} for name in names}
        for key, value in self.vendor_options("ProviderOptions", path).items():
            owner, _, rest = key.partition(".")
            name, key = (_short(owner), rest) if rest and _short(owner) in chosen else (names[0], key)
            chosen[name][key] = value
        return chosen

    def _providers(self, ort: Any, path: str = "") -> dict[str, dict[str, str]]:
        """Likewise by their full names. ONNX Runtime itself would use the CPU for one that it lacks."""
        chosen, available = self._chosen(path), ort.get_available_providers()
        if library := self.settings["ProviderLibrary"]:
            if not hasattr(ort, "register_execution_provider_library"):
                raise BackendError(f"ONNX Runtime {ort.__version__} takes no plug-in providers")
            if library not in _registered:
                name = re.split(f"[,;]|{ENDING}", self.settings["Provider"])[0].strip() + ENDING
                ort.register_execution_provider_library(name, str(Path(library).expanduser().absolute()))
                _registered.add(library)
            plugged = [device.ep_name for device in ort.get_ep_devices() if device.ep_name != CPU]
            if not plugged:
                raise BackendError(f"{library} loads, but finds no device of its own here")
            available = [*available, *plugged]
        full = {_short(name): name for name in available}
        if lacking := [name for name in chosen if name not in full]:
            raise BackendError(f"this ONNX Runtime has no provider {lacking[0]!r}, only {', '.join(full.values())}")
        return {full[name]: options for name, options in chosen.items()}


class _Session:
    """numpy has no bfloat16, so that crosses as its bits."""

    division: tuple[str, bool, list[tuple[str, str]]] = "", True, []

    def __init__(self, session: Any) -> None:
        self.session, self._inputs = session, session.get_inputs()
        self._has_bits = any("bfloat16" in entry.type for entry in (*self._inputs, *session.get_outputs()))
        session.disable_fallback()

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        if not self._has_bits:
            return self.session.run(None, {entry.name: array for entry, array in zip(self._inputs, arrays)})
        feeds = {entry.name: _as_value(array, entry.type) for entry, array in zip(self._inputs, arrays)}
        return list(map(_as_array, self.session.run_with_ort_values(None, feeds)))


def _as_value(array: np.ndarray, kind: str) -> Any:
    from onnxruntime import OrtValue

    if "bfloat16" in kind:
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array, BFLOAT16)
    return OrtValue.ortvalue_from_numpy(array)


def _as_array(value: Any) -> np.ndarray:
    if "bfloat16" not in value.data_type():
        return value.numpy()
    content = ctypes.string_at(value.data_ptr(), 2 * int(np.prod(value.shape())))
    return np.frombuffer(content, np.uint16).reshape(value.shape())


def _short(provider: str) -> str:
    return re.sub(f"{ENDING.lower()}$", "", provider.strip().lower())


def _recorded(session: Any) -> Iterator[tuple[str, str, str]]:
    """Each node's provider, kind and name."""
    for part in session.get_provider_graph_assignment_info():
        yield from ((part.ep_name, node.op_type, node.name) for node in part.get_nodes())


def _logged(log: list[str]) -> Iterator[tuple[str, str, str]]:
    """Likewise from the verbose log, which lists no nodes if one provider has them all."""
    provider = ""
    for line in (line.partition("VerifyEachNodeIsAssignedToAnEp] ")[2] for line in log):
        if placed := re.match(r" (All nodes|Node\(s\)) placed on \[(\w+)\]", line):
            provider = placed[2]
            yield from [(provider, "", "")] * (placed[1] == "All nodes")
        elif node := re.match(r"  (\S+) \((.*)\)", line):
            yield provider, node[1], node[2]


@contextmanager
def _log_kept() -> Iterator[list[str]]:
    """Its lines, once the block has ended. Only warnings and errors are passed on."""
    lines: list[str] = []
    with tempfile.TemporaryFile() as file:
        before = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(before, 2)
            os.close(before)
            file.seek(0)
            lines += re.sub(r"\x1b\[[\d;]*m", "", file.read().decode(errors="replace")).splitlines()
            news = (re.sub(r"^.*? \[[WEF]:onnxruntime.*?\] ", "", line) for line in lines)
            print(*(line for line in news if not re.search(r"\[[VI]:onnxruntime", line)), sep="\n", file=sys.stderr)
