"""Running steps in order."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nnkit.runtime.step import Step
from nnkit.tensor import Tensor

Arrays = dict[str, np.ndarray]


class Schedule:
    """Steps in order, and the tensors to deliver. Every other tensor is dropped after its last use."""

    def __init__(self, steps: Sequence[Step], wanted: Iterable[Tensor]) -> None:
        self.steps = steps
        self._wanted = tuple(wanted)
        last_use = {tensor.name: step for step in steps for tensor in (*step.outputs, *step.inputs)}
        for tensor in self._wanted:
            last_use.pop(tensor.name, None)
        self._dead_after: dict[Step, list[str]] = {step: [] for step in steps}
        for name, step in last_use.items():
            self._dead_after[step].append(name)

    def run(self, sources: Mapping[str, np.ndarray]) -> Arrays:
        values = dict(sources)
        for step in self.steps:
            values.update(run_step(step, values))
            for name in self._dead_after[step]:
                del values[name]
        # Copies, since a workload may return a view of its input or a buffer that it uses again.
        return {t.name: np.array(values[t.name] if t.value is None else t.value, order="C") for t in self._wanted}


def run_step(step: Step, values: Mapping[str, np.ndarray]) -> Arrays:
    """Calls the step on read-only views, so that no workload can change a tensor that others read."""
    arrays = [values[tensor.name].view() for tensor in step.inputs]
    for array in arrays:
        array.flags.writeable = False
    return {tensor.name: array for tensor, array in zip(step.outputs, step(*arrays), strict=True)}
