"""Checks that time and memory grow linearly, at ten times the layers, the batch, the pixels and the samples."""

import argparse
import gc
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import nnkit as nk
from nnkit.formats.tflite import write_tflite

BACKENDS = ["CpuRef", "EthosnRef", "TosaRef", "LiteRT", "GpuAcc"]
FACTOR = 10
MOST_GROWTH = 20  # between linear growth, which gives 10, and quadratic, which gives 100

Jobs = Iterator[tuple[str, Callable[[], object]]]


def residual_network(layers: int, batch: int = 1, side: int = 4) -> nk.Network:
    rng, builder, quantization = np.random.default_rng(0), nk.Builder(), nk.Quantization(2**-5)
    x = builder.input("x", (batch, side, side, 8), np.int8, quantization)
    for _ in range(layers // 2):
        weights = builder.constant(rng.integers(-99, 99, (8, 1, 1, 8), np.int8), nk.Quantization(2**-9))
        x = builder.add(x, builder.conv2d(x, weights, quantization=quantization), quantization=quantization)
    return builder.build(x)


def residual_onnx(layers: int) -> bytes:
    nodes, weights = [], []
    for n in range(layers // 2):
        weights.append(numpy_helper.from_array(np.ones((8, 8, 1, 1), np.float32), f"w{n}"))
        nodes.append(helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"c{n}"]))
        nodes.append(helper.make_node("Add", [f"x{n}", f"c{n}"], [f"x{n + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, (1, 8, 4, 4)) for n in (0, layers // 2))
    return helper.make_model(helper.make_graph(nodes, "residual", [x], [y], weights)).SerializeToString()


def by_layers(runtime: nk.Runtime, backends: list[str], layers: int) -> Jobs:
    network = residual_network(layers)
    yield "write TFLite", partial(write_tflite, network)
    yield "read TFLite", partial(nk.load, write_tflite(network))
    yield "read ONNX", partial(nk.load, residual_onnx(layers))
    yield "estimate", partial(nk.estimate, network)
    yield "profile", partial(runtime.load(network).profile, runs=2)
    for backend in backends:
        yield f"load on {backend}", partial(runtime.load, network, [backend, "CpuRef"])
    yield from _runs(runtime, backends, network)


def by_batch(runtime: nk.Runtime, backends: list[str], batch: int) -> Jobs:
    return _runs(runtime, backends, residual_network(6, batch, side=32))


def by_pixels(runtime: nk.Runtime, backends: list[str], pixels: int) -> Jobs:
    return _runs(runtime, backends, residual_network(6, side=round(pixels**0.5)))


def by_samples(runtime: nk.Runtime, backends: list[str], samples: int) -> Jobs:
    network = residual_network(6)

    def evaluate() -> object:
        stream = (nk.random_inputs(network, seed) for seed in range(samples))
        return nk.evaluate(network, stream, backends, runtime=runtime, progress=nk.Progress())

    yield "evaluate", evaluate


def _runs(runtime: nk.Runtime, backends: list[str], network: nk.Network) -> Jobs:
    inputs = nk.random_inputs(network)
    for backend in backends:
        yield f"run on {backend}", partial(runtime.load(network, [backend, "CpuRef"]).run, inputs)
        yield f"compare {backend}", partial(nk.compare, network, inputs, backend, runtime=runtime)


def cost(job: Callable[[], object]) -> tuple[float, int]:
    """The best time of three, and the most bytes that Python and numpy hold at once in this process."""
    seconds = []
    for _ in range(3):
        gc.collect()
        started = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - started)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak


DIMENSIONS = {
    "layers": (by_layers, 50),
    "batch": (by_batch, 2),
    "pixels": (by_pixels, 4096),
    "samples": (by_samples, 20),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=BACKENDS)
    parser.add_argument("--of", nargs="+", choices=DIMENSIONS, default=list(DIMENSIONS))
    arguments, worst = parser.parse_args(), 0.0
    print("| Ten times the | Work | Time, ms | Growth | Memory, KiB | Growth |\n|---|---|--:|--:|--:|--:|")
    with nk.Runtime() as runtime:
        for what in arguments.of:
            (jobs, size), backends = DIMENSIONS[what], arguments.backends
            pairs = zip(jobs(runtime, backends, size), jobs(runtime, backends, size * FACTOR), strict=True)
            for (work, small), (_, large) in pairs:
                (seconds, nbytes), (more_seconds, more_bytes) = cost(small), cost(large)
                worst = max(worst, more_seconds / seconds, more_bytes / nbytes)
                print(
                    f"| {what} ({size * FACTOR:,}) | {work} | {more_seconds * 1e3:.1f} | {more_seconds / seconds:.1f} "
                    f"| {more_bytes // 1024:,} | {more_bytes / nbytes:.1f} |",
                    flush=True,
                )
    print(f"\nThe largest growth is {worst:.1f}; the target is {MOST_GROWTH} or less.")
    return 0 if worst <= MOST_GROWTH else 1


if __name__ == "__main__":
    raise SystemExit(main())
