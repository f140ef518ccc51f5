"""What comparing one candidate costs, against one run of it and one of the reference, and how that grows with depth.

Compilation and the experiments that look for causes are left out. The limit is 4.
"""

import argparse
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from timing import median_milliseconds

import nnkit as nk
from nnkit.analysis.metrics import Tolerance
from nnkit.api.candidates import Runnable, with_fallback
from nnkit.api.lineup import Lineup

MODELS = Path(__file__).resolve().parents[2] / "shared" / "models"
LIMIT = 4


def cost(network: nk.Network, backend: str, rounds: int) -> tuple[float, float]:
    """Milliseconds to compare, and milliseconds for one run on each side."""
    progress = nk.Progress()
    reference, candidate = (Runnable(network, with_fallback(name)) for name in ("CpuRef", backend))
    with nk.Runtime() as runtime, ExitStack() as stack:
        lineup = Lineup(runtime, reference, {backend: candidate}, Tolerance(), stack, progress)
        runners = {
            "comparison": partial(lineup.examine, progress=progress, with_causes=False),
            "reference": runtime.load(network, reference.config).run,
            "candidate": runtime.load(network, candidate.config).run,
        }
        times = median_milliseconds(runners, nk.random_inputs(network), rounds, burst=1)
    return times["comparison"], times["reference"] + times["candidate"]


def chain(depth: int) -> nk.Network:
    rng, builder = np.random.default_rng(0), nk.Builder(f"{depth} convolutions")
    x = builder.input("x", (1, 16, 16, 16))
    for _ in range(depth):
        x = builder.conv2d(x, rng.normal(0, 1 / 12, (16, 3, 3, 16)).astype(np.float32), padding="same")
    network = builder.build(x)
    return nk.quantize(network, [nk.random_inputs(network)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["resnet8_int8", "resnet8_f32", "mobilenet_v2_224_int8"])
    parser.add_argument("--backends", nargs="+", default=["GpuAcc", "EthosnRef", "TosaRef", "LiteRT"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    ratios = []
    for name in arguments.models:
        for backend in arguments.backends:
            comparing, running = cost(nk.load(MODELS / f"{name}.tflite"), backend, arguments.rounds)
            ratios.append(comparing / running)
            print(f"{name}, {backend}: {comparing:.1f} ms against {running:.1f} ms, ratio {ratios[-1]:.2f}")
    for depth in (25, 100, 400):
        comparing, _ = cost(chain(depth), "EthosnRef", arguments.rounds)
        print(f"{depth} layers: {1e3 * comparing / depth:.0f} µs a layer")
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    raise SystemExit(main())
