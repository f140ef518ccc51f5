"""The one way to run a candidate as it is deployed, on the reference's inputs, and to judge its outputs."""

from contextlib import ExitStack
from functools import cached_property

import numpy as np

from nnkit.candidates.alignment import Alignment
from nnkit.candidates.candidate import Candidate
from nnkit.candidates.outputs import OutputFinding, judge_output
from nnkit.candidates.pairing import Pairing
from nnkit.graph import Network
from nnkit.judging.standard import Standard
from nnkit.judging.tolerance import Tolerance
from nnkit.progress import Progress
from nnkit.runtime import Runtime
from nnkit.tensor import Arrays

RAN_NOTHING = "it ran none of the layers"


def outputs_among(values: Arrays, network: Network) -> Arrays:
    """Where a size depends on the data, the room that is left over becomes zero, or it would be read as an answer."""
    known = {tensor.name: tensor for tensor in network.output_tensors if tensor.name in values or tensor.is_constant}
    outputs = {name: np.array(values.get(name, tensor.value)) for name, tensor in known.items()}
    for name, (axis, length) in network.extents:
        if name in outputs and length.name in values:
            outputs[name][*[slice(None)] * axis, int(values[length.name]) :] = known[name].zero_point
    return outputs


def state_after(network: Network, values: Arrays) -> Arrays:
    return {before.name: np.array(values.get(after.name, after.value)) for before, after in network.states}


def inputs_for(network: Network, pairing: Pairing, theirs: Arrays) -> Arrays:
    """The reference's inputs, as another form of it takes them."""
    ends = ((tensor, pairing[tensor.name]) for tensor in network.input_tensors)
    return {ours.name: end.for_ours(ours, theirs[end.tensor.name]) for ours, end in ends}


class Deployment:
    """A candidate that is loaded until `stack` closes. The two networks are aligned on the inputs in `probe`."""

    def __init__(
        self,
        candidate: Candidate,
        reference: Network,
        runtime: Runtime,
        stack: ExitStack,
        progress: Progress,
        tolerance: Tolerance = Tolerance(),  # noqa: B008 - immutable
        probe: Arrays | None = None,
    ) -> None:
        self._model = stack.enter_context(runtime.load(candidate.network, candidate.config, progress=progress))
        self.loaded = self._model.loaded
        self.network, self.backend = self.loaded.network, candidate.config.backends[0]
        self.standard = Standard(self.network, tolerance)
        self.alignment = Alignment(reference, self.network, probe)

    @property
    def unavailable(self) -> str:
        return self.loaded.unavailable.get(self.backend, "")

    @cached_property
    def device(self) -> str:
        return "" if self.unavailable else self.loaded.backends[self.backend].probe()

    @cached_property
    def why_untested(self) -> str:
        """Why its outputs would say nothing of the backend that was asked for, if so."""
        has_run = any(one.backend == self.backend or one.pinned for one in self.loaded.placements.values())
        return self.unavailable or ("" if has_run else RAN_NOTHING)

    def sources(self, theirs: Arrays, state: Arrays | None = None) -> Arrays:
        return inputs_for(self.network, self.alignment.ends, theirs) | (state or self.network.zero_state())

    def run(self, theirs: Arrays, state: Arrays | None = None) -> Arrays:
        """The outputs and the next state. A backend gets copies, since it may spoil them."""
        results = self.loaded.run({name: array.copy() for name, array in self.sources(theirs, state).items()})
        return results | outputs_among(results, self.network)

    def as_reference(self, results: Arrays, expected: Arrays) -> Arrays:
        """The outputs, if there are any, under the reference's names and in its order, layout and precision."""
        ends = ((t, self.alignment.ends.get(t.name)) for t in self.network.output_tensors if t.name in results)
        return results and expected | {end.tensor.name: end.from_ours(t, results[t.name]) for t, end in ends if end}

    def judge(self, results: Arrays, expected: Arrays) -> list[OutputFinding]:
        ends = ((t, self.alignment.ends.get(t.name)) for t in self.network.output_tensors if t.name in results)
        with np.errstate(all="ignore"):
            return [
                judge_output(self.network, t, end, results[t.name], expected[end.tensor.name], self.standard)
                for t, end in ends
                if end
            ]
