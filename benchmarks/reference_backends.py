"""Times EthosnRef beside CpuRef, and TosaRef beside Arm's reference model alone on the exported file."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from speed import FOLDER
from timing import median_milliseconds
from tosa_tools import tosa_reference_model

import nnkit as nk
from nnkit.data.arrays import random_inputs
from nnkit.tensor import Arrays


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, default=FOLDER / "models/mobilenet_v2_224_uint8.tflite")
    network = nk.load(parser.parse_args().model)
    inputs = random_inputs(network)
    with nk.Runtime() as runtime, tempfile.TemporaryDirectory() as folder:
        cpu, ethosn, tosa = (runtime.load(network, ids) for ids in ("CpuRef", ["EthosnRef", "CpuRef"], "TosaRef"))
        (file,) = tosa.export_tosa(Path(folder) / "model.tosa").files
        content = file.path.read_bytes()

        def reference_model(arrays: Arrays) -> Arrays:
            given = [arrays[tensor.name] for tensor in file.inputs.values()]
            outputs, _ = tosa_reference_model.run(content, given, tosa_level="EIGHTK")
            return {
                t.name: raw.view(t.dtype).reshape(t.shape)
                for t, raw in zip(file.outputs.values(), outputs, strict=True)
            }

        np.testing.assert_equal(tosa.run(inputs), reference_model(inputs))
        within_targets = True
        for backend, model, peer_name, peer, target in (
            ("EthosnRef", ethosn, "CpuRef", cpu.run, 2.0),
            ("TosaRef", tosa, "the reference model", reference_model, 1.2),
        ):
            ours, theirs = median_milliseconds(
                {backend: model.run, peer_name: peer}, inputs, rounds=5, burst=2
            ).values()
            print(f"{backend} {ours:.0f} ms, {peer_name} {theirs:.0f} ms: ratio {ours / theirs:.2f} (target {target})")
            within_targets &= ours <= target * theirs
    return 0 if within_targets else 1


if __name__ == "__main__":
    raise SystemExit(main())
