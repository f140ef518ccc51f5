"""Running one case on a backend, and giving the verdict."""

from dataclasses import dataclass

import numpy as np

from nnkit.analysis.metrics import largest_error, unit_of
from nnkit.errors import BackendError, InputError
from nnkit.progress import Progress
from nnkit.runtime.config import Config
from nnkit.runtime.host import Host
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.tensor import Tensor
from nnkit.testing.cases import Case
from nnkit.testing.report import VERDICTS, Outcome


@dataclass(frozen=True)
class Tolerance:
    steps: float
    of_range: float

    def of(self, tensor: Tensor) -> float:
        """Indices, counts and flags must be exact."""
        return self.of_range if tensor.dtype.kind in "fc" else self.steps if tensor.quantization else 0


def judge(case: Case, host: Host, config: Config, tolerance: Tolerance) -> Outcome:
    """`config` has the backend, and then CpuRef to catch what it refuses."""
    try:
        loaded = host.load(case.network, config, Progress())
        try:
            if refusal := loaded.placements[case.layer.name].refusals.get(config.backends[0]):
                return Outcome(case, "refused", refusal)
            return _run(case, loaded, tolerance)
        finally:
            host.unload(loaded)
    except (BackendError, InputError) as error:
        return Outcome(case, "fault", str(error))


def _run(case: Case, loaded: LoadedNetwork, tolerance: Tolerance) -> Outcome:
    layer, declared = case.layer, loaded.steps[0].workload.artifacts
    results = [loaded.run(inputs) for inputs in case.inputs]
    references = [layer.reference(*(inputs[tensor.name] for tensor in layer.variable_inputs)) for inputs in case.inputs]
    outcomes = []
    for index, tensor in enumerate(layer.outputs):
        # Together, so that a float's error is relative to the range of all the runs: one alone may have none.
        actual = np.stack([result[tensor.name] for result in results])
        expected = np.stack([reference[index] for reference in references])
        error, unit = largest_error(actual, expected), unit_of(tensor.dtype)
        allowed = max(tolerance.of(tensor), declared.get("tolerance", 0))
        if error <= allowed:
            excuse = declared.get("tolerance_reason", "") if error > tolerance.of(tensor) else ""
            outcomes.append(Outcome(case, "close" if error else "exact", excuse, error, unit))
        else:
            detail = f"Off by {error:.4g} {unit}, where {allowed:g} is allowed. {_worst(tensor, actual, expected)}"
            outcomes.append(Outcome(case, "fault", detail, error, unit))
    return max(outcomes, key=lambda outcome: (VERDICTS.index(outcome.verdict), outcome.error))


def _worst(tensor: Tensor, actual: np.ndarray, expected: np.ndarray) -> str:
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        distances = np.where(differs, np.abs(actual.astype(np.result_type(actual, np.float64)) - expected), 0)
    where = np.unravel_index(distances.argmax(), distances.shape)
    run, *position = map(int, where)
    return (
        f"{differs.sum()} of {differs.size} values differ. On inputs[{run}], {tensor.name}{position} "
        f"is {actual[where]!s} and should be {expected[where]!s}."
    )
