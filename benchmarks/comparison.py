"""What users wait for, with warm caches, against the last release in the same run; and a layer's cost by depth."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nnkit as nk

CHECKOUT = Path(__file__).resolve().parents[1]
SHARED = CHECKOUT.parent / "shared"
RELEASE = "7eac364"
# Each with the scaling of its photos.
MODELS = {
    "classifier": ("models/mobilenet_v1_025_224_f32.tflite", "-1..1"),
    "detector": ("models/ultraface_f32.onnx", "-1..1"),
    "transformer": ("exports/vit.onnx", "-1..1"),
}
LIMITS = {"run": 0.55, "compare": 0.5, "quantize": 0.6, "evaluate": 0.35}


def timed(work: Callable[[], object], tries: int = 1) -> tuple[float, Any]:
    """The best time, and a result."""
    seconds = []
    for _ in range(tries):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def waits(model: str, works: Sequence[str], count: int) -> dict[str, float]:
    """Only by what both versions offer. Each result is checked, so that no failure passes for speed."""
    path, scaling = MODELS[model]
    network, backend = nk.load(SHARED / path), "LiteRT" if path.endswith(".tflite") else "OnnxRuntime"
    photos = sorted(file for file in (SHARED / "data/imagenet").rglob("*") if file.suffix != ".csv" and file.is_file())
    samples, seconds = [nk.image_input(photo, network, scaling) for photo in photos[:count]], {}
    nk.compare(network, samples[0], backend).assert_close()
    seconds["quantize"], small = timed(lambda: nk.quantize(network, samples[: 32 if "quantize" in works else 2]))
    if "run" in works:
        with nk.Runtime() as runtime:
            loaded, x = runtime.load(small, "CpuRef"), nk.random_inputs(small)
            seconds["run"], _ = timed(lambda: loaded.run(x), tries=20)
    if "compare" in works:
        seconds["compare"], comparison = timed(lambda: nk.compare(network, samples[0], [backend, small]), tries=2)
        assert comparison.layers.impact.max() > 0
    if "evaluate" in works:
        seconds["evaluate"], evaluation = timed(lambda: nk.evaluate(network, samples, backend))
        assert evaluation.scores.largest_error.iloc[0] < 1e-3
    return seconds


def waits_with(source: Path, model: str, works: Sequence[str], count: int) -> dict[str, float]:
    command = [sys.executable, "-W", "ignore", __file__, "--time", model, "--samples", str(count), "--works", *works]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(source)}))


def chain(depth: int) -> nk.Network:
    rng, builder = np.random.default_rng(0), nk.Builder(f"{depth} convolutions")
    x = builder.input("x", (1, 16, 16, 16))
    for _ in range(depth):
        x = builder.conv2d(x, rng.normal(0, 1 / 12, (16, 3, 3, 16)).astype(np.float32), padding="same")
    network = builder.build(x)
    with warnings.catch_warnings(action="ignore"):  # so many random layers lose their answer in int8
        return nk.quantize(network, [nk.random_inputs(network)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--works", nargs="+", choices=LIMITS, default=list(LIMITS))
    parser.add_argument("--depths", nargs="*", type=int, default=[25, 100, 400])
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--time", metavar="MODEL", help=argparse.SUPPRESS)
    arguments, is_short = parser.parse_args(), False
    if arguments.time:
        print(json.dumps(waits(arguments.time, arguments.works, arguments.samples)))
        return 0
    with tempfile.TemporaryDirectory() as released:
        archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", RELEASE, "nnkit"])
        subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
        for model in arguments.models:
            ours, theirs = (
                waits_with(source, model, arguments.works, arguments.samples) for source in (CHECKOUT, Path(released))
            )
            for work in arguments.works:
                ratio, limit = ours[work] / theirs[work], LIMITS[work]
                print(f"{model}, {work}: {ours[work]:.3g} s, ratio {ratio:.2f} (at most {limit})", flush=True)
                is_short |= ratio > limit
    for depth in arguments.depths:
        seconds, _ = timed(partial(nk.compare, chain(depth), None, "EthosnRef"))
        print(f"{depth} layers: {1e3 * seconds / depth:.1f} ms a layer")
    return int(is_short)


if __name__ == "__main__":
    raise SystemExit(main())
