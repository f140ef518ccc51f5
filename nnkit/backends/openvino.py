"""OpenVINO: Intel's runtime, which reads both formats. A board runs this file, so it keeps to Python 3.8."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from nnkit.runtime import FileBackend, Option

PRECISIONS = {"Default": "", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}
SCRIPT = """import openvino

model = openvino.Core().compile_model(path, {device!r}, {properties!r})
outputs = list(model(inputs).to_tuple())"""


class OpenVINO(FileBackend):
    format = ("onnx", "tflite")
    installed_as = ("openvino", "openvino", "'nnkit[openvino]'")
    options = (
        Option("Device", "CPU", "Such as CPU, GPU, GPU.1 or NPU."),
        Option(
            "Precision",
            "Default",
            "What it computes floats in. By default the device chooses, and a recent CPU takes bfloat16.",
            choices=tuple(PRECISIONS),
        ),
        Option("Properties", "", "Other properties of the compiled model, as `key=value;key=value`."),
    )

    def probe(self) -> str:
        self._properties()
        openvino, device = _library(), self.settings["Device"].strip()
        is_virtual = device.startswith(("AUTO", "HETERO", "MULTI", "BATCH"))
        name = device if is_virtual else openvino.Core().get_property(device, "FULL_DEVICE_NAME").strip()
        return f"OpenVINO {openvino.get_version().partition('-')[0]} on {name}"

    def open(self, path: str) -> _Session:
        openvino = _library()
        core = openvino.Core()
        model = core.read_model(path)
        shapes = list(map(openvino.PartialShape, map(list, self.input_shapes)))
        if shapes != [port.get_partial_shape() for port in model.inputs]:
            model.reshape(dict(zip(model.inputs, shapes)))
        return _Session(core.compile_model(model, self.settings["Device"].strip(), self._properties(path)))

    def script(self) -> str:
        return SCRIPT.format(device=self.settings["Device"], properties=self._properties("part"))

    def _properties(self, path: str = "") -> dict[str, str]:
        precision = PRECISIONS[self.settings["Precision"]]
        hints = {"INFERENCE_PRECISION_HINT": precision} if precision else {}
        if precision == "f32":  # or it would still quantize the data that meets narrow weights
            hints["EXECUTION_MODE_HINT"] = "ACCURACY"
        return {**hints, **self.vendor_options("Properties", path)}


class _Session:
    def __init__(self, compiled: Any) -> None:
        self._compiled, self._request = compiled, compiled.create_infer_request()

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        for tensor, array in zip(self._request.input_tensors, arrays):
            tensor.data[...] = array.view(tensor.data.dtype)  # it shows bfloat16 as another type of that size
        self._request.infer()
        return [tensor.data for tensor in self._request.output_tensors]

    def notes(self) -> list[str]:
        if "INFERENCE_PRECISION_HINT" not in self._compiled.get_property("SUPPORTED_PROPERTIES"):
            return []
        used = self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        names = [name for name, short in PRECISIONS.items() if short == used != "f32"]
        return [f'it computes floats in {name}. Precision="float32" keeps them as the file has them' for name in names]


def _library() -> Any:
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # its converter sends telemetry
    import openvino

    return openvino
