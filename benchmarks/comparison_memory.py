"""The memory that a comparison adds to its process, against 3 times the weights and 1.5 times the tensors."""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import nnkit as nk

MIB = 2**20


def convolved(builder: nk.Builder, x: nk.Tensor, channels: int, kernel: int = 3, stride: int = 1) -> nk.Tensor:
    rng, shape = np.random.default_rng(x.size + channels), (channels, kernel, kernel, x.shape[-1])
    weights = rng.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape).astype(np.float32)
    bias = rng.normal(0, 0.1, channels).astype(np.float32)
    return builder.conv2d(x, weights, bias, stride=stride, padding="same", activation="relu")


def segmenter(side: int) -> nk.Network:
    """A U-Net. Its largest tensors are few, so that the room for one layer's work counts."""
    builder, skips = nk.Builder("segmenter"), []
    x = builder.input("x", (1, side, side, 3))
    for channels in (16, 32, 64):
        skips.append(x := convolved(builder, convolved(builder, x, channels, stride=1 + bool(skips)), channels))
    for skip in skips[-2::-1]:
        wider = builder.apply(
            nk.ops.Resize(size=skip.shape[1:3], method="nearest"), convolved(builder, x, skip.shape[-1], 1)
        )
        x = convolved(builder, convolved(builder, builder.add(wider, skip), skip.shape[-1]), skip.shape[-1])
    return builder.build(convolved(builder, x, 4, 1))


def deep(side: int, layers: int = 120) -> nk.Network:
    builder = nk.Builder("deep")
    x = builder.input("x", (1, side // 4, side // 4, 16))
    for _ in range(layers):
        x = convolved(builder, x, 16, 1)
    return builder.build(x)


def in_int8(network: nk.Network) -> nk.Network:
    return nk.quantize(network, [nk.random_inputs(network)], method="plain")


# Each gives a reference and a candidate.
CASES: dict[str, Callable[[int], tuple[nk.Network, object]]] = {
    "segmenter": lambda side: (segmenter(side), "LiteRT"),
    "deep": lambda side: (deep(side), "LiteRT"),
    "deep-int8": lambda side: (in_int8(deep(side, 70)), "EthosnRef"),
    "deep-form": lambda side: (network := deep(side, 24), in_int8(network)),
}


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure_here(case: str, side: int) -> tuple[int, int]:
    """The bytes added and allowed. A small comparison goes first, so that no import counts."""
    for size in (16, side):
        network, candidate = CASES[case](size)
        inputs = nk.random_inputs(network)
        Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
        before = resident("VmRSS")
        result = nk.compare(network, inputs, candidate)
        added = resident("VmHWM") - before
        assert (result.layers.verdict == "close").any(), "an exact candidate leaves nothing to keep"
    weights = sum(tensor.nbytes for layer in network.layers for tensor in layer.inputs if tensor.is_constant)
    return added, 3 * weights + 3 * sum(tensor.nbytes for tensor in network.activations) // 2


def measure(case: str, side: int) -> tuple[int, int]:
    command = [sys.executable, "-W", "ignore", __file__, "--here", "--cases", case, "--side", str(side)]
    added, allowed = map(int, subprocess.check_output(command).split())
    return added, allowed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments, is_short = parser.parse_args(), False
    if arguments.here:
        print(*measure_here(*arguments.cases, arguments.side))
        return 0
    for case in arguments.cases:
        added, allowed = measure(case, arguments.side)
        print(f"{case}: {added // MIB:,} MiB (at most {allowed // MIB:,})", flush=True)
        is_short |= added > allowed
    return int(is_short)


if __name__ == "__main__":
    raise SystemExit(main())
