"""Keeping a candidate from harming what others read. Native code ignores that an array is read-only."""

import ctypes

import numpy as np

from nnkit.graph import Layer, Network
from nnkit.runtime.blame import InputOverwritten
from nnkit.runtime.execution import run_step
from nnkit.runtime.step import Step
from nnkit.tensor import Arrays


class Harmless:
    """A function of nnkit's own that only sends its inputs to another process, and has no buffers."""


def is_harmless(step: Step) -> bool:
    return isinstance(step.workload.run, Harmless) and not step.after_layer


def run_guarded(step: Step, values: Arrays) -> Arrays:
    """Runs the step on copies of its inputs, and raises if it changes one."""
    if is_harmless(step):
        return run_step(step, values)
    copies = {tensor.name: values[tensor.name].copy() for tensor in step.inputs}
    outputs = run_step(step, copies)
    for name, copy in copies.items():
        if not has_same_bytes(copy, values[name]):
            raise InputOverwritten(name)
    return outputs


def has_same_bytes(a: np.ndarray, b: np.ndarray) -> bool:
    if a.nbytes < 2**16 or a.nbytes != b.nbytes:
        return a.tobytes() == b.tobytes()
    word = np.uint8 if a.nbytes % 8 else np.uint64
    return np.array_equal(a.ravel().view(word), b.ravel().view(word))  # without copying either


def restore(array: np.ndarray, original: np.ndarray) -> None:
    """Writes into a contiguous array, even a read-only one, as whatever spoilt it did."""
    ctypes.memmove(array.ctypes.data, original.tobytes(), array.nbytes)


class WeightGuard:
    """The reference, every candidate and the user share a network's constants, so this keeps a copy of them."""

    def __init__(self, *networks: Network) -> None:
        layers = dict.fromkeys(layer for network in networks for layer in network.layers)
        constants = ((layer, t.name, t.value) for layer in layers for t in layer.inputs if t.value is not None)
        # Only a contiguous array can be handed to native code as it is.
        self._constants = [entry for entry in constants if entry[2].flags.c_contiguous]
        self._copies = {id(value): value.copy() for _, _, value in self._constants}

    def repair(self) -> dict[Layer, str]:
        """Puts back what was overwritten, and names it for each layer that reads it."""
        spoilt = [entry for entry in self._constants if not has_same_bytes(entry[2], self._copies[id(entry[2])])]
        for _, _, value in spoilt:
            restore(value, self._copies[id(value)])
        return {layer: name for layer, name, _ in spoilt}
