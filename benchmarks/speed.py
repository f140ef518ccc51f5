"""Times nnkit beside its peers: interleaved, on the same cores, from numpy in to numpy out."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import nnkit as nk
from nnkit.formats.arrays import Arrays, random_inputs

MODELS = Path(__file__).resolve().parents[2] / "shared" / "models"
Runner = Callable[[Arrays], Arrays]


def litert(path: Path, resolver: OpResolverType) -> Runner:
    interpreter = Interpreter(str(path), num_threads=os.cpu_count(), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run(arrays: Arrays) -> Arrays:
        for detail in inputs:
            interpreter.set_tensor(detail["index"], arrays[detail["name"]])
        interpreter.invoke()
        return {detail["name"]: interpreter.get_tensor(detail["index"]) for detail in outputs}

    return run


def median_milliseconds(runners: list[Runner], inputs: Arrays, rounds: int, burst: int) -> list[float]:
    """Takes turns in bursts. The pause lets one side's threads stop spinning before the other is timed."""
    times: list[list[float]] = [[] for _ in runners]
    for _ in range(rounds):
        for runner, own in zip(runners, times, strict=True):
            time.sleep(0.1)
            runner(inputs)
            for _ in range(burst):
                start = time.perf_counter()
                runner(inputs)
                own.append(time.perf_counter() - start)
    return [1000 * statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, default=MODELS / "mobilenet_v2_224_int8.tflite")
    path = parser.parse_args().model
    network = nk.load(path)
    inputs = random_inputs(network)
    reference, xnnpack = litert(path, OpResolverType.BUILTIN_REF), litert(path, OpResolverType.AUTO)
    with nk.Runtime() as runtime:
        for backend, peer_name, peer, burst in (
            ("GpuAcc", "XNNPACK", xnnpack, 20),
            ("CpuRef", "reference", reference, 2),
        ):
            model = runtime.load(network, backend)
            for name, expected in reference(inputs).items():
                np.testing.assert_allclose(model.run(inputs)[name], expected, atol=1e-4)
            ours, theirs = median_milliseconds([model.run, peer], inputs, rounds=7, burst=burst)
            print(f"{backend} {ours:.2f} ms, LiteRT {peer_name} {theirs:.2f} ms: ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
