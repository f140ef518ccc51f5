"""What quantizing and repairing keep of a model's answers, and what they cost. Every score is on unseen samples.

The peers need a Python of their own, with nncf, openvino and ai-edge-quantizer, which --peers names.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import onnx
import onnxruntime
import peers
from ai_edge_litert.interpreter import Interpreter
from onnxruntime.quantization import quantize_dynamic, quantize_static
from sentences import minilm

import nnkit as nk
from nnkit.tensor import Arrays

SHARED = Path(__file__).resolve().parents[2] / "shared"
MOST_RUNS_TO_REPAIR, MOST_RUNS_TO_EVALUATE = 20, 1.3

Result = TypeVar("Result")


def timed(function: Callable[..., Result], *arguments: Any, **options: Any) -> tuple[Result, float]:
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


def plain_runs(samples: Sequence[Any], *placed: tuple[nk.Network, Any]) -> None:
    with nk.Runtime() as runtime:
        models = [runtime.load(network, config) for network, config in placed]
        for sample in samples:
            for model in models:
                model.run(sample)


def in_litert(path: Path, samples: Sequence[Arrays]) -> np.ndarray:
    """The real values of the first output, from the reference kernels."""
    network = nk.load(path)
    stored = [{t.name: t.quantize(sample[t.name]) for t in network.input_tensors} for sample in samples]
    run, output = peers.reference(path, stored[0]), network.output_tensors[0]
    return np.array([output.dequantize(run(inputs)[output.name]) for inputs in stored])


def mobilenet(folder: Path, peers_python: str | None) -> Iterator[bool]:
    path, photos = SHARED / "models/mobilenet_v1_025_224_f32.tflite", SHARED / "data/imagenet"
    network = nk.load(path)
    files = nk.Dataset(photos, scaling="-1..1")
    samples, labels = [one.inputs_for(network) for one in files], np.delete(files.labels or [], np.s_[::5])
    fitting, unseen = samples[::5], [sample for index, sample in enumerate(samples) if index % 5]
    run = peers.reference(path, unseen[0])
    answers = np.array([run(sample)[network.output_tensors[0].name].argmax() for sample in unseen])
    print(f"MobileNetV1 0.25, all int8. In float its accuracy is {np.mean(answers == labels):.1%}.")

    def agreement(name: str, seconds: float) -> float:
        file = folder / f"{name}.tflite"
        outputs = in_litert(file, unseen) if file.exists() else np.load(folder / f"{name}.npy")
        theirs = outputs.reshape(len(unseen), -1).argmax(axis=1)
        size = f", {file.stat().st_size:,} bytes" if file.exists() else ""
        figures = f"agreement {np.mean(theirs == answers):.1%}, accuracy {np.mean(theirs == labels):.1%}"
        print(f"  {name}: {figures}, {seconds:.1f} s{size}", flush=True)
        return float(np.mean(theirs == answers))

    ours = {}
    for method in ("plain", "fitted"):
        quantized, seconds = timed(nk.quantize, network, fitting, method=method)
        quantized.save(folder / f"{method}.tflite")
        ours[method] = agreement(method, seconds)
    fix, seconds = timed(nk.repair, network, fitting, folder / "plain.tflite")
    fix.network.save(folder / "plain, repaired.tflite")
    yield min(agreement("plain, repaired", seconds), ours["fitted"]) >= 0.87
    ratio = seconds / timed(plain_runs, fitting, (network, "CpuRef"))[1]
    print(f"  Repairing takes {ratio:.1f} times as long as running the float model on those samples")
    yield ratio <= MOST_RUNS_TO_REPAIR
    fix, seconds = timed(nk.repair, network, fitting, (folder / "fitted.tflite", "LiteRT"), target=0.998)
    fix.network.save(file := folder / "fitted, repaired for LiteRT.tflite")
    agreement(file.stem, seconds)
    ratio, is_said = time_ratio(in_xnnpack(file), in_xnnpack(path), 500), "than float" in " ".join(repr(fix).split())
    print(f"  That takes {ratio:.2f} of float's time" + ", and says so" * is_said)
    yield ratio <= 1 or is_said
    if peers_python:
        network.save(folder / "float.tflite")  # with the signature that ai-edge-quantizer needs
        for name, part in (("fitting", fitting), ("unseen", unseen)):
            np.save(folder / f"{name}.npy", [sample[network.input_tensors[0].name] for sample in part])
        for name, seconds in run_peers(peers_python, folder).items():
            yield agreement(name, seconds) < ours["fitted"]


def run_peers(python: str, folder: Path) -> dict[str, float]:
    command = [python, str(Path(__file__).with_name("quantization_peers.py")), str(folder)]
    # OpenVINO sends no telemetry under CI.
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"CI": "true", "TQDM_DISABLE": "1"})
    return json.loads((folder / "seconds.json").read_text())


def time_ratio(run: Callable[[], object], other: Callable[[], object], rounds: int = 60) -> float:
    """The median, of runs that take turns."""
    return float(np.median([timed(run)[1] / timed(other)[1] for _ in range(rounds)]))


def in_xnnpack(path: Path) -> Callable[[], object]:
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    return interpreter.invoke


def detector(folder: Path, peers_python: str | None) -> Iterator[bool]:
    path = SHARED / "conversions/yolox_nano_decoded.onnx"
    network, preparation = nk.load(path), {"scaling": "0..255", "resize": "letterbox", "channels": "bgr"}
    fitting, unseen = (nk.Dataset(SHARED / "data/coco/data.yaml", split=s, **preparation) for s in ("train", "val"))
    network.save(floats := folder / "float.tflite")
    # The peers' files are spared the saturating kernels that some CPUs have.
    exact = nk.Config("OnnxRuntime", nk.BackendOptions("OnnxRuntime", OptimizationLevel="Disabled"))
    print("YOLOX-Nano, with boxes in pixels.")

    def scored(name: str, file: Path, seconds: float) -> tuple[float, float]:
        is_ours = file.suffix == ".tflite"
        candidate = (file, "LiteRT" if is_ours else exact)
        scores = nk.evaluate(network, unseen, candidate, reference="OnnxRuntime", layers=False).scores.iloc[0]
        ratio = time_ratio(in_xnnpack(file), in_xnnpack(floats)) if is_ours else np.nan
        figures = f"mAP {100 * scores.accuracy:.1f} of {100 * scores.reference_accuracy:.1f}"
        print(f"  {name}: {figures}, {seconds:.0f} s" + f", {ratio:.2f} of float's time" * is_ours, flush=True)
        return scores.accuracy, ratio

    quantized, seconds = timed(nk.quantize, network, fitting[:32])
    quantized.save(file := folder / "quantized.tflite")
    yield scored("nk.quantize", file, seconds)[0] >= 0.17
    unlabelled = [sample.inputs_for(network) for sample in fitting]
    fix, seconds = timed(nk.repair, network, unlabelled, (quantized, "LiteRT"), metric="agreement", target=0.85)
    fix.network.save(file := folder / "repaired.tflite")
    accuracy, ratio = scored("repaired for LiteRT", file, seconds)
    yield accuracy >= 0.31 and seconds < 300
    yield ratio <= 0.85
    onnx.save(onnx.version_converter.convert_version(onnx.load(path), 13), source := folder / "float.onnx")
    for name, kinds in (("ONNX Runtime", None), ("ONNX Runtime, convolutions only", ["Conv"])):
        reader = SimpleNamespace(get_next=partial(next, iter(unlabelled[:32]), None))
        options = {"per_channel": True, "op_types_to_quantize": kinds}
        scored(name, folder / "peer.onnx", timed(quantize_static, source, folder / "peer.onnx", reader, **options)[1])
    if peers_python:
        np.save(folder / "fitting.npy", [sample["images"] for sample in unlabelled[:32]])
        scored("NNCF", folder / "NNCF.onnx", run_peers(peers_python, folder)["NNCF"])


def dynamic_in_onnx_runtime(folder: Path, path: Path, network: nk.Network, samples: Sequence[Arrays]) -> bool:
    """Beside ONNX Runtime's own dynamic file, both in its default kernels. Padding is left out of the cosine."""
    options, unseen = onnxruntime.SessionOptions(), samples[32:]
    options.intra_op_num_threads = 1
    nk.quantize(network, samples[:32], activations="dynamic").save(ours := folder / "ours.onnx")
    quantize_dynamic(path, theirs := folder / "theirs.onnx")
    runs = {file: partial(onnxruntime.InferenceSession(file, options).run, None) for file in (path, ours, theirs)}

    def embeddings_of(file: Path) -> np.ndarray:
        outputs = np.array([runs[file](sample)[0] for sample in unseen])
        if "attention_mask" in unseen[0]:
            outputs = (outputs * np.array([sample["attention_mask"] for sample in unseen])[..., None]).sum(axis=2)
        vectors = outputs.reshape(len(unseen), -1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    figures = {}
    for name, file in (("ONNX Runtime's dynamic file", theirs), ("float", path), ("dynamic, as ONNX", ours)):
        cosine = (embeddings_of(file) * embeddings_of(path)).sum(axis=1).mean()
        figures[file] = cosine, time_ratio(partial(runs[file], unseen[0]), partial(runs[theirs], unseen[0]))
        print(f"  {name}: cosine {cosine:.4f}, {figures[file][1]:.2f} of the time of ONNX Runtime's", flush=True)
    return bool(figures[ours][0] >= 0.99 and figures[ours][1] <= 1.1)


def vision_transformer(folder: Path, path: Path) -> Iterator[bool]:
    network, photos = nk.load(path), nk.Dataset(SHARED / "data/imagenet", scaling="imagenet")[::10]
    print(f"{path.name}, by the embeddings of photos.")
    yield dynamic_in_onnx_runtime(folder, path, network, [photo.inputs_for(network) for photo in photos])


def keywords() -> Iterator[bool]:
    network, data = nk.load(SHARED / "models/dscnn_int8.tflite"), dict(np.load(SHARED / "data/keywords.npz"))
    samples, labels = (np.delete(data[name], np.s_[::10], axis=0) for name in ("samples", "labels"))
    biased = nk.Config(["EthosnRef", "CpuRef"], nk.BackendOptions("EthosnRef", AveragePooling="ArmNN"))
    fix, seconds = timed(nk.repair, network, data["samples"][::10], biased)
    before, evaluating = timed(nk.evaluate, network, samples, biased, labels=labels, layers=False)
    ratio = evaluating / timed(plain_runs, samples, (network, "CpuRef"), (network, biased))[1]
    after = nk.evaluate(network, samples, (fix.network, fix.config), labels=labels, layers=False).scores.iloc[0]
    print(f"dscnn_int8 with a biased average pooling. On CpuRef its accuracy is {after.reference_accuracy:.1%}.")
    for name, score in (("as given", before.scores.iloc[0]), (f"repaired in {seconds:.1f} s", after)):
        print(f"  {name}: agreement {score.agreement:.1%}, accuracy {score.accuracy:.1%}")
    print(f"  Evaluating with layers=False takes {ratio:.2f} times as long as the plain runs", flush=True)
    yield after.accuracy >= after.reference_accuracy - 0.003 and not fix.config.pin
    yield ratio <= MOST_RUNS_TO_EVALUATE


def embeddings(folder: Path) -> Iterator[bool]:
    path, network, samples = minilm(52)
    fitting, unseen, run = samples[:32], samples[32:], peers.reference(path, samples[0])
    masks = np.array([sample["attention_mask"] for sample in unseen])[..., np.newaxis]

    def pooled(tokens: np.ndarray) -> np.ndarray:
        sums = (tokens * masks).sum(axis=(1, 2))
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    expected = pooled(np.array([run(sample)["last_hidden_state"] for sample in unseen]))

    def suffices(name: str, quantized: nk.Network, seconds: float) -> bool:
        quantized.save(file := folder / "minilm.tflite")
        cosine = (pooled(in_litert(file, unseen)) * expected).sum(axis=1).mean()
        share = file.stat().st_size / path.stat().st_size
        print(f"  {name}: cosine {cosine:.4f}, {share:.1%} of the size, {seconds:.1f} s", flush=True)
        return bool(cosine >= 0.99 and share <= 0.35)

    print("all-MiniLM-L6-v2, by the embeddings of padded sentences.")
    yield dynamic_in_onnx_runtime(folder, path, network, samples)
    int8, seconds = timed(nk.quantize, network, fitting)
    suffices("int8", int8, seconds)
    yield suffices("dynamic", *timed(nk.quantize, network, fitting, activations="dynamic"))
    fix, seconds = timed(nk.repair, network, fitting, int8, target=0.99)
    yield suffices("int8, repaired to 0.99", fix.network, seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--vit", type=Path, metavar="FILE", help="a vision transformer as ONNX, to be measured too")
    models = ("mobilenet", "keywords", "minilm", "yolox")
    parser.add_argument("--models", nargs="*", choices=models, default=models[:2])
    arguments, held = parser.parse_args(), list[bool]()
    parts: dict[str, Callable[[Path], Iterator[bool]]] = {
        "mobilenet": partial(mobilenet, peers_python=arguments.peers),
        "keywords": lambda _: keywords(),
        "minilm": embeddings,
        "yolox": partial(detector, peers_python=arguments.peers),
        "vit": partial(vision_transformer, path=arguments.vit),
    }
    for model in (*arguments.models, *["vit"] * bool(arguments.vit)):
        with tempfile.TemporaryDirectory() as folder:
            held += parts[model](Path(folder))
    return int(not all(held))


if __name__ == "__main__":
    raise SystemExit(main())
