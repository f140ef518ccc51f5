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
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import peers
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
    if peers_python:
        network.save(folder / "float.tflite")  # with the signature that ai-edge-quantizer needs
        for name, part in (("fitting", fitting), ("unseen", unseen)):
            np.save(folder / f"{name}.npy", [sample[network.input_tensors[0].name] for sample in part])
        command = [peers_python, str(Path(__file__).with_name("quantization_peers.py")), str(folder)]
        # OpenVINO sends no telemetry under CI.
        subprocess.run(
            command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"CI": "true", "TQDM_DISABLE": "1"}
        )
        for name, seconds in json.loads((folder / "seconds.json").read_text()).items():
            yield agreement(name, seconds) < ours["fitted"]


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
    int8, seconds = timed(nk.quantize, network, fitting)
    suffices("int8", int8, seconds)
    yield suffices("dynamic", *timed(nk.quantize, network, fitting, activations="dynamic"))
    fix, seconds = timed(nk.repair, network, fitting, int8, target=0.99)
    yield suffices("int8, repaired to 0.99", fix.network, seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument(
        "--models", nargs="+", choices=("mobilenet", "keywords", "minilm"), default=("mobilenet", "keywords")
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        parts = {"mobilenet": mobilenet(folder, arguments.peers), "keywords": keywords(), "minilm": embeddings(folder)}
        held = [holds for model in arguments.models for holds in parts[model]]
    return int(not all(held))


if __name__ == "__main__":
    raise SystemExit(main())
