"""Quantizes with NNCF and ai-edge-quantizer, for quantization.py, in the Python that has those.

The folder holds float.tflite, fitting.npy and unseen.npy. It gets their results, and seconds.json.
If it holds float.onnx instead, it gets NNCF.onnx.
"""

import json
import sys
import time
from pathlib import Path

import nncf
import numpy as np
import onnx
import openvino
from ai_edge_litert.interpreter import Interpreter


def with_nncf(folder: Path, name: str, *, fast_bias_correction: bool) -> float:
    """Its result is an OpenVINO model, so OpenVINO gives the outputs."""
    samples, model = np.load(folder / "fitting.npy"), openvino.Core().read_model(folder / "float.tflite")
    started = time.perf_counter()
    options = {"subset_size": len(samples), "fast_bias_correction": fast_bias_correction}
    quantized = nncf.quantize(model, nncf.Dataset(list(samples)), **options)
    seconds = time.perf_counter() - started
    compiled = openvino.compile_model(quantized, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.save(folder / f"{name}.npy", [compiled(x)[0] for x in np.load(folder / "unseen.npy")])
    return seconds


def with_ai_edge_quantizer(folder: Path, name: str) -> float:
    from ai_edge_quantizer import quantizer, recipe

    ((key, signature),) = Interpreter(str(folder / "float.tflite")).get_signature_list().items()
    samples = [{signature["inputs"][0]: x} for x in np.load(folder / "fitting.npy")]
    started = time.perf_counter()
    tool = quantizer.Quantizer(str(folder / "float.tflite"), recipe.static_wi8_ai8())
    content = tool.quantize(tool.calibrate({key: samples})).quantized_model
    seconds = time.perf_counter() - started
    (folder / f"{name}.tflite").write_bytes(content)
    return seconds


def onnx_with_nncf(folder: Path) -> float:
    model, started = onnx.load(folder / "float.onnx"), time.perf_counter()
    samples = [{model.graph.input[0].name: x} for x in np.load(folder / "fitting.npy")]
    options = {"subset_size": len(samples), "preset": nncf.QuantizationPreset.MIXED}
    onnx.save(nncf.quantize(model, nncf.Dataset(samples), **options), folder / "NNCF.onnx")
    return time.perf_counter() - started


def main(folder: Path) -> None:
    if (folder / "float.onnx").exists():
        (folder / "seconds.json").write_text(json.dumps({"NNCF": onnx_with_nncf(folder)}))
        return
    seconds = {
        "ai-edge-quantizer": with_ai_edge_quantizer(folder, "ai-edge-quantizer"),
        "NNCF": with_nncf(folder, "NNCF", fast_bias_correction=True),
        "NNCF, slow biases": with_nncf(folder, "NNCF, slow biases", fast_bias_correction=False),
    }
    (folder / "seconds.json").write_text(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
