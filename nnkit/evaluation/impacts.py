"""A layer's impact on one sample, and the parts that its weights and its activations have in that."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkit.candidates.twins import applied_bounds
from nnkit.comparison.baseline import Baseline
from nnkit.comparison.findings import CandidateFindings, Evidence, LayerFinding
from nnkit.comparison.impact import Probe
from nnkit.graph import Layer
from nnkit.judging.standard import FAULT
from nnkit.passes.dequantizing import in_float, is_rounded
from nnkit.progress import Progress
from nnkit.tensor import Arrays, Tensor

FEW_FAULTS = 2


def worth_probing(findings: CandidateFindings, number: int, impact_samples: int) -> list[LayerFinding]:
    """Each probe costs most of a run, so after the first samples only those at powers of two get them all.

    A few faults are probed on any sample, since they may be rare.
    """
    if not impact_samples:
        return []
    if number < impact_samples or number.bit_count() == 1:
        return [finding for finding in findings.layers if finding.differs]
    return faults if len(faults := findings.having(FAULT)) <= FEW_FAULTS else []


def split_impacts(probed: Sequence[LayerFinding], baseline: Baseline) -> dict[LayerFinding, Sequence[float]]:
    """The whole impact, that of the rounded constants alone, and that of all the rest."""
    parts, probe, impacts = {}, Probe(baseline), dict[Evidence, float]()
    with np.errstate(all="ignore"):
        for finding in probed:
            if (whole := finding.evidence).is_other_form and _has_real_constants(finding.layer):
                between = whole.actual | _with_only_constants_rounded(finding, baseline)
                parts[finding] = replace(whole, actual=between), replace(whole, expected=between)
        for group in ([finding.evidence for finding in probed], *zip(*parts.values(), strict=True)):
            impacts |= probe.impacts(group, Progress())
    wholes = {finding: impacts[finding.evidence] for finding in probed}
    split = {finding: [impacts[part] for part in pair] for finding, pair in parts.items()}
    return {finding: (whole, *split.get(finding, (0.0, whole))) for finding, whole in wholes.items()}


def _has_real_constants(layer: Layer) -> bool:
    return any(tensor.is_constant and (tensor.is_float or tensor.quantization) for tensor in layer.inputs)


def _with_only_constants_rounded(finding: LayerFinding, baseline: Baseline) -> Arrays:
    """The layer's outputs from its own constants and float arithmetic, in the form of the finding's arrays."""

    def real_input(tensor: Tensor) -> np.ndarray:
        counterpart = baseline.pairing.get(tensor.name)
        if (
            counterpart and counterpart.tensor.name in baseline.run.network.inputs
        ):  # its rounding counts as this layer's
            values = counterpart.as_ours(baseline.run.values[counterpart.tensor.name])
            return counterpart.tensor.dequantize(values) if is_rounded(counterpart.tensor) else values
        values = finding.evidence.inputs[tensor.name]
        return tensor.dequantize(values) if is_rounded(tensor) else values

    def comparable(tensor: Tensor, real: np.ndarray) -> np.ndarray:
        real = real.clip(*_bounds(tensor, baseline))
        return real if baseline.is_converted(tensor) else tensor.quantize(np.nan_to_num(real))

    layer = finding.layer
    results = in_float(layer).reference(*map(real_input, layer.variable_inputs))
    paired = ((t, real) for t, real in zip(layer.outputs, results, strict=True) if t in baseline)
    return {t.name: comparable(t, real) for t, real in paired if t.is_float or t.quantization}


def _bounds(tensor: Tensor, baseline: Baseline) -> tuple[float, float]:
    """Of the activation that a converter may have left to the tensor's range."""
    counterpart = baseline.pairing[tensor.name]
    writer = baseline.run.network.producers.get(counterpart.tensor.name)
    return counterpart.bounds or (writer and applied_bounds(writer)) or (-math.inf, math.inf)
