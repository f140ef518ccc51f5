"""A layer's impact on one sample, and the parts that its weights and its activations have in that."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkit.comparison.baseline import Baseline
from nnkit.comparison.findings import CandidateFindings, Evidence, LayerFinding
from nnkit.comparison.impact import Probe
from nnkit.graph import Layer
from nnkit.judging.standard import FAULT
from nnkit.progress import Progress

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
            if (whole := finding.evidence).unrounded and any(map(_has_real_constants, whole.group)):
                between = whole.actual | whole.unrounded
                parts[finding] = replace(whole, actual=between), replace(whole, expected=between)
        for group in ([finding.evidence for finding in probed], *zip(*parts.values(), strict=True)):
            impacts |= probe.impacts(group, Progress())
    wholes = {finding: impacts[finding.evidence] for finding in probed}
    split = {finding: [impacts[part] for part in pair] for finding, pair in parts.items()}
    return {finding: (whole, *split.get(finding, (0.0, whole))) for finding, whole in wholes.items()}


def _has_real_constants(layer: Layer) -> bool:
    return any(tensor.is_constant and (tensor.is_float or tensor.quantization) for tensor in layer.inputs)
