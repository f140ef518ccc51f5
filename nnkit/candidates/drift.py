"""How far rounding has taken a candidate by each layer, which a quantizer may have made up for in that layer's bias."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from nnkit.candidates.pairing import Pairing
from nnkit.candidates.regions import Region, Spread, Target
from nnkit.errors import NONSENSE, NnkitError
from nnkit.graph import Network, run_reference
from nnkit.judging.unrounded import real
from nnkit.ops import Trait
from nnkit.tensor import Arrays


class Drift:
    """`theirs` are the reference's values. The candidate runs as it is stored, if a region ever asks."""

    def __init__(self, candidate: Network, starts: Pairing, theirs: Arrays) -> None:
        self._candidate, self._starts, self._theirs = candidate, starts, theirs
        self._has_integers = any(t.quantization for layer in candidate.layers for t in layer.inputs)

    def noise_beside_shift(self, region: Region, target: Target, own: np.ndarray) -> Spread | None:
        """If, beyond that noise, it only shifts each channel, and by less than the error that reaches it."""
        layer = region.ours.layers[-1]
        if not (Trait.HAS_WEIGHTS in layer.attributes.traits and layer.inputs[2:] and self._has_integers):
            return None
        rest = target.distance(target.without_shifts(own))
        if rest.is_within(noise := region.allowance(self._theirs, target, own, rest)):
            with suppress(NnkitError, *NONSENSE):
                drifted = region.unrounded({t.name: real(t, self._stored[t.name]) for t in region.ours.entries})
                if target.distance(own).rms <= noise.rms + target.distance(drifted, own).rms:
                    return noise
        return None

    @cached_property
    def _stored(self) -> Arrays:
        paired = ((t, self._starts[t.name]) for t in self._candidate.sources if t.name in self._starts)
        given = self._candidate.zero_state()
        given |= {tensor.name: one.for_ours(tensor, self._theirs[one.tensor.name]) for tensor, one in paired}
        return given | run_reference(self._candidate.layers, given)
