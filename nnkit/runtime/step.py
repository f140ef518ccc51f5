"""A workload, with the layers that it stands for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nnkit.errors import BackendError
from nnkit.extras import Run
from nnkit.graph import Layer
from nnkit.runtime.backend import Workload
from nnkit.runtime.blame import blame, blaming
from nnkit.runtime.config import AfterLayer
from nnkit.runtime.hooks import call_after_layer
from nnkit.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Step:
    """One layer's own workload, or a precompiled layer that replaces several."""

    backend: str
    layers: tuple[Layer, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    workload: Workload
    after_layer: AfterLayer | None = None  # only on a step of one layer

    @property
    def label(self) -> str:
        first, last = self.layers[0].name, self.layers[-1].name
        return f"layer {first!r}" if len(self.layers) == 1 else f"the {len(self.layers)} layers {first!r} to {last!r}"

    def __call__(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        try:
            results = self.checked(self.workload.run(*arrays))
        except (Exception, SystemExit) as error:
            blame(error, self.backend, f"to run {self.label}")
        return results if self.after_layer is None else call_after_layer(self.after_layer, self.layers[0], results)

    def run_into(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        if self.workload.run_into is None or self.after_layer is not None:
            for output, result in zip(outputs, self(*inputs), strict=True):
                output[...] = result
            return
        try:
            self.workload.run_into(inputs, outputs)
        except (Exception, SystemExit) as error:
            blame(error, self.backend, f"to run {self.label}")

    def close(self) -> None:
        if self.workload.close:
            with blaming(self.backend, f"to release {self.label}"):
                self.workload.close()

    def checked(self, results: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        if not isinstance(results, tuple | list):
            raise BackendError(f"it must return a tuple of {len(self.outputs)} arrays, not {type(results).__name__}")
        if len(results) != len(self.outputs):
            raise BackendError(f"it must return a tuple of {len(self.outputs)} arrays, but returned {len(results)}")
        arrays = tuple(map(np.asarray, results))
        for tensor, array in zip(self.outputs, arrays, strict=True):
            if array.shape != tensor.shape or array.dtype != tensor.dtype:
                raise BackendError(f"it returned {array.dtype}{list(array.shape)} for {tensor.name!r}, a {tensor}")
        return arrays


def poison(outputs: Iterable[np.ndarray]) -> None:
    """Fills them with rubbish, as memory that is used again may be. In a float, it is NaN."""
    for array in outputs:
        array.reshape(-1).view(np.uint8).fill(1 if array.dtype == np.bool_ else 0xFF)


def as_workload(run: Run) -> Workload:
    if not callable(run):
        raise BackendError(f"a workload must be callable, but is {run!r}")
    return run if isinstance(run, Workload) else Workload(run)
