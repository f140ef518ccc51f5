"""Tensors that were dumped on a device elsewhere, as a candidate.

The device cannot be fed the reference's inputs, so isolation works the other way: the reference is fed the device's.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnkit.analysis.causes.arithmetic import MODES
from nnkit.analysis.causes.case import CONFIRMED, Cause
from nnkit.analysis.comparison.baseline import Baseline
from nnkit.analysis.comparison.explanation import explain, verdict_of
from nnkit.analysis.comparison.findings import CLOSE, FAULT, MISSING, CandidateFindings, LayerFinding
from nnkit.analysis.metrics import Difference, centre_of, identical, measure, saturation, unit_of
from nnkit.errors import InputError, suggest, warn
from nnkit.formats.arrays import Arrays
from nnkit.graph.layer import Layer
from nnkit.graph.network import Network
from nnkit.graph.subgraph import Subgraph
from nnkit.progress import Progress
from nnkit.runtime.execution import run_step
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.tensor import Tensor


def bind_dump(network: Network, given: Mapping[str, Any]) -> Arrays:
    """Arrays under the file's names and in its layout, as the network's own. One of a wrong shape stays as it is."""
    tensors = {tensor.name: tensor for tensor in network.activations}
    constants = {tensor.name for layer in network.layers for tensor in layer.inputs if tensor.is_constant}
    unknown = [name for name in given if name not in tensors and name not in constants]
    hint = f" It has no {unknown[0]!r}. {suggest(unknown[0], tensors)}" if unknown else ""
    if not any(name in network.producers for name in given):
        raise InputError(f"The dump has no tensor that a layer of {network.name} writes.{hint}")
    if unknown:
        warn(f"{len(unknown)} of the dump's tensors are ignored, since they are not the network's.{hint}")
    return {name: _conformed(tensors[name], np.asarray(value)) for name, value in given.items() if name in tensors}


def _conformed(tensor: Tensor, array: np.ndarray) -> np.ndarray:
    both_float = array.dtype.kind == tensor.dtype.kind == "f"
    is_widened = array.dtype.kind in "iu" and array.dtype.itemsize > tensor.dtype.itemsize
    if not (array.dtype == tensor.dtype or both_float or (is_widened and (array.astype(tensor.dtype) == array).all())):
        raise InputError(f"The dump holds {tensor.name!r} as {array.dtype}, but it is a {tensor}. Dump it as stored.")
    if array.ndim == tensor.rank - 1 and tensor.shape[0] == 1:
        array = array[np.newaxis]
    if tensor.file_axes and array.ndim == tensor.rank:
        array = array.transpose(np.argsort(tensor.file_axes))
    return array.astype(tensor.dtype, order="C")


class DumpExamination:
    """`_fed` holds the device's tensors and, for those that it did not dump, what the reference makes of them."""

    def __init__(self, name: str, dump: Arrays, reference: LoadedNetwork, baseline: Baseline) -> None:
        self._name, self._dump, self._reference, self._baseline = name, dump, reference, baseline
        self._network = reference.network
        self._position = {layer: index for index, layer in enumerate(self._network.layers)}
        self._fed = baseline.sources(reference)
        for source, array in self._fed.items():
            if source in dump and not np.array_equal(dump[source], array, equal_nan=True):
                raise InputError(f"{name} was dumped with other values in {source!r} than this comparison's input")

    def run(self, progress: Progress) -> CandidateFindings:
        network = self._network
        findings = CandidateFindings(self._name, network, None, device="tensors dumped elsewhere")
        findings.layers = [self._examine(layer) for layer in progress.track(f"Comparing {self._name}", network.layers)]
        for finding in findings.layers:
            finding.counterpart = finding.layer.outputs[0].name
        findings.outputs = {name: self._dump[name] for name in network.outputs if name in self._dump}
        findings.output_findings = self._baseline.judge_outputs(network, findings.outputs)
        explain(findings, self._baseline, lambda _: None, progress)
        return findings

    def _examine(self, layer: Layer) -> LayerFinding:
        inputs = {tensor.name: self._fed[tensor.name] for tensor in layer.variable_inputs}
        expected = {name: array.copy() for name, array in run_step(self._reference.step_for(layer), inputs).items()}
        actual = {tensor.name: self._dump[tensor.name] for tensor in layer.outputs if tensor.name in self._dump}
        self._fed |= expected | {name: a for name, a in actual.items() if a.shape == expected[name].shape}
        if not actual:
            unknown = Difference(math.nan, unit_of(layer.outputs[0].dtype))
            return LayerFinding(layer, self._name, MISSING, unknown, unknown, cause=Cause(explanation="not dumped"))

        measured = [
            (t, measure(actual[t.name], expected[t.name], centre_of(t))) for t in layer.outputs if t.name in actual
        ]
        tensor, difference = max(measured, key=lambda pair: pair[1].error)
        array, tolerance = actual[tensor.name], self._baseline.tolerance_for(tensor)
        finding = LayerFinding(
            layer,
            backend=self._name,
            verdict=verdict_of(difference, tolerance),
            isolated=difference,
            cumulative=self._baseline.measure(tensor, array),
            tolerance=tolerance,
            saturation=saturation(array, tensor),
            inputs=inputs,
            expected=expected,
            actual=actual,
            tensor=tensor.name,
        )
        if array.shape != tensor.shape:
            finding.cause = Cause("wrong shape", CONFIRMED, f"has the shape {array.shape}, not {tensor.shape}")
            self._dump = {
                name: a for name, a in self._dump.items() if name != tensor.name or name in self._network.outputs
            }
        elif finding.differs and len(group := self._since_last_dump(layer)) > 1:
            self._explain_group(finding, group)
        return finding

    def _since_last_dump(self, layer: Layer) -> list[Layer]:
        group, waiting = {layer}, [layer]
        while waiting:
            undumped = (t.name for t in waiting.pop().variable_inputs if t.name not in self._dump)
            writers = {self._network.producers[name] for name in undumped if name in self._network.producers} - group
            group |= writers
            waiting += writers
        return sorted(group, key=self._position.__getitem__)

    def _explain_group(self, finding: LayerFinding, group: Sequence[Layer]) -> None:
        """Across a gap in the dump a step of rounding can grow to many, so only an exact match clears the device."""
        part = Subgraph.of(self._network, group)
        finding.group, finding.inputs = part.layers, {tensor.name: self._fed[tensor.name] for tensor in part.inputs}
        where = f"in the {len(group)} layers from {group[0].name} on"
        for mode, (cause, explanation) in MODES.items():
            values = dict(finding.inputs)
            for layer in group:
                results = layer.reference(*(values[tensor.name] for tensor in layer.variable_inputs), rounding=mode)
                values |= {tensor.name: array for tensor, array in zip(layer.outputs, results, strict=True)}
            if identical(values[finding.tensor], finding.actual[finding.tensor]):
                finding.verdict, finding.cause = CLOSE, Cause(cause, CONFIRMED, f"{explanation}, {where}")
                finding.tolerance_reason = "rounding adds up across layers that were not dumped"
                finding.tolerance = max(finding.tolerance, finding.isolated.error)
                return
        advice = "; dump the tensors between to narrow it down" if finding.verdict == FAULT else ""
        finding.cause = Cause("unknown", "", f"differs somewhere {where}{advice}")
