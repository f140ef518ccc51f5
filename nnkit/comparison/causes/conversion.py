"""What a converter changed in a region. A difference is its cause if undoing it gives the reference's values."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from nnkit.candidates.modules import module_of
from nnkit.candidates.regions import Part, Region, Spread, awaits_bias, is_arithmetic, is_product
from nnkit.comparison.causes.cause import CONFIRMED, NOISE, WRONG_WEIGHTS, Blame, Cause
from nnkit.comparison.causes.changes import (
    EXTRA_OPERATOR,
    MISSING_OPERATOR,
    WRONG_BIAS,
    Change,
    blind_changes,
    changes_between,
    run_with,
)
from nnkit.comparison.causes.equalized import equalized_changes
from nnkit.comparison.causes.modules import module_changes, submodules_of
from nnkit.comparison.causes.spelling import simplest
from nnkit.display.text import listed
from nnkit.errors import NONSENSE, NnkitError
from nnkit.graph import Layer, Network
from nnkit.judging.unrounded import real, stored
from nnkit.ops import Trait
from nnkit.tensor import Arrays, Tensor

MOST_LAYERS = 64  # of a region, beyond which no experiments are made
FEW_LAYERS = 4
FAR_STEPS = 4
COARSE_WEIGHTS = Cause(NOISE, CONFIRMED, "has the right weights, but in steps that lose much of its result")


def culprit(region: Region, theirs: Arrays) -> Blame:
    """Of a region that does not compute what the reference's does on these values."""
    with suppress(NnkitError, *NONSENSE):
        if len(region.ours.layers) <= MOST_LAYERS:
            ours = simplest(region.ours, region.tensor)
            changes = _changes(ours, region)
            rounded = [change for change in changes if _only_rounds(change, region)]
            if needed := _needed([c for c in changes if all(c is not one for one in rounded)], ours, region, theirs):
                return _confirmed(needed, region)
            if needed := _needed(rounded, ours, region, theirs):
                return Blame(_stored_form(needed[0], region), COARSE_WEIGHTS)
    layers, module = region.ours.layers, module_of(region.theirs.form.network)
    working = [layer for layer in layers if is_arithmetic(layer)] or layers
    chief = max(reversed(working), key=lambda layer: layer.attributes.count_operations(layer.operands))
    where = f", somewhere in the {len(layers)} layers from {layers[0].name} to {layers[-1].name}" * (len(layers) > 1)
    if module:
        chain, nearby = submodules_of(region, module)
        if sum(map(is_product, layers)) > 1:
            paths, source = nearby, posixpath.commonpath([p.replace(".", "/") for p in nearby]).replace("/", ".")
        else:
            weighted = (path for path in chain if path and any(True for _ in module.at(path).parameters()))
            paths, source = chain, next(weighted, chain[0])
        return Blame(chief, Cause("unknown", "", f"differs from {listed(map(module.described, paths))}{where}"), source)
    kinds = listed(dict.fromkeys(layer.op for layer in region.theirs.layers if is_arithmetic(layer)))
    return Blame(chief, Cause("unknown", "", f"differs from the reference's {kinds or 'values'}{where}"))


def plain_mistake(region: Region, theirs: Arrays) -> Blame | None:
    """A constant that was scaled, lost or reordered, though the region's values pass.

    The rest of a region may make up for that, as after folding. It does not if undoing it does no harm.
    """
    layers = region.ours.layers
    working = (layer for layer in layers if is_arithmetic(layer) or layer.op == "Gather")
    with_constants = sum(any(t.is_constant and t.size > 1 for t in layer.inputs) for layer in working)
    is_bias_to_come = awaits_bias(region.ours.form, region.tensor)
    if not 0 < with_constants <= FEW_LAYERS or len(layers) > MOST_LAYERS:
        return None
    with suppress(NnkitError, *NONSENSE):
        ours = simplest(region.ours, region.tensor)
        for change in (change for change in _changes(ours, region) if change.is_no_rounding):
            if is_bias_to_come and change.cause == WRONG_BIAS:
                continue
            inputs, target = region.inputs(theirs), region.target(theirs)
            before, after = (run_with(ours, inputs, undone).reshape(target.values.shape) for undone in ([], [change]))
            if target.distance(after).rms <= 0.9 * target.distance(before).rms + target.float_noise.rms:
                return _confirmed([change], region)
    return None


def _changes(ours: Network, region: Region) -> list[Change]:
    if module := module_of(region.theirs.form.network):
        return list(module_changes(ours.layers, region, module))
    theirs = simplest(region.theirs, region.counterpart.tensor)
    return [*changes_between(ours.layers, theirs.layers), *blind_changes(ours.layers), *equalized_changes(ours, theirs)]


def _stored_form(change: Change, region: Region) -> Layer:
    return next(layer for layer in region.ours.layers if layer.name == change.layer.name)


def _only_rounds(change: Change, region: Region) -> bool:
    """Whether the weights are as near to the reference's as their steps allow, however they have been scaled since."""
    layer, right = _stored_form(change, region), (change.undo.constants or {}).get(1)
    if change.cause != WRONG_WEIGHTS or change.is_no_rounding or right is None or not (weights := _weights(layer)):
        return False
    steps = np.broadcast_to(region.ours.form.steps_of(layer, weights), weights.shape)
    own, values = np.asarray(change.layer.inputs[1].value), real(weights, np.asarray(weights.value))
    gap, size, stored_size, step = (np.linalg.norm(side.astype(float)) for side in (own - right, own, values, steps))
    return bool(size and gap * stored_size <= step * size / 2)


def _confirmed(changes: Sequence[Change], region: Region) -> Blame:
    first, module = changes[0], module_of(region.theirs.form.network)
    words = ", and ".join(c.words if c.layer is first.layer else f"{c.layer.name} {c.words}" for c in changes)
    words += f", in {module.described(first.source)}" if module else ""
    source = first.source or region.theirs.form.network.metadata.source_of(first.lacked)
    return Blame(_stored_form(first, region), Cause(first.cause, CONFIRMED, words), source)


def telling_values(region: Region, theirs: Arrays) -> Arrays | None:
    """The reference's on random data, if the region's one layer of weights has others than the reference's has."""
    weighted = [[layer for layer in part.layers if _weights(layer)] for part in (region.ours, region.theirs)]
    if not (len(region.ours.entries) == len(region.entries) == len(region.theirs.entries) == 1):
        return None
    if [len(layers) for layers in weighted] != [1, 1] or not _are_far_apart(region, *weighted[0], *weighted[1]):
        return None
    (source,), (entry,), form = region.theirs.entries, region.entries.values(), region.theirs.form
    between = Part.between(form, source, entry.tensor)
    if not (source.is_float or source.quantization) or between.entries != (source,):
        return None
    seen = real(source, theirs[source.name])
    data = np.random.default_rng(0).normal(0, Spread.of(seen).rms or 1, source.shape)
    layers = dict.fromkeys((*between.layers, *region.theirs.layers))
    with suppress(NnkitError, *NONSENSE):
        given = stored(source, np.abs(data) if seen.min() >= 0 else data).astype(source.dtype)
        made = form.run(layers, {source.name: real(source, given)}, saturating=True)
        tensors = {t.name: t for layer in layers for t in layer.outputs}
        return {name: stored(tensor, made[name]) for name, tensor in tensors.items()} | {source.name: given}
    return None


def _weights(layer: Layer) -> Tensor | None:
    has_weights = Trait.HAS_WEIGHTS in layer.attributes.traits and layer.inputs[1].is_constant
    return layer.inputs[1] if has_weights else None


def _are_far_apart(region: Region, ours: Layer, theirs: Layer) -> bool:
    a, b = ours.inputs[1], theirs.inputs[1]
    if a.shape != b.shape or a is b:
        return False
    x, y = (real(tensor, np.asarray(tensor.value)) for tensor in (a, b))
    steps = region.ours.form.steps_of(ours, a) + region.theirs.form.steps_of(theirs, b)
    return bool((np.abs(x - y) > FAR_STEPS * steps + 1e-4 * np.abs(y)).any())


def _needed(changes: list[Change], ours: Network, region: Region, theirs: Arrays) -> list[Change]:
    """The one change that is enough or, failing that, those that are all needed."""
    inputs, target = region.inputs(theirs), region.target(theirs)
    before = region.unrounded(inputs)
    error = target.distance(before)
    allowed = region.whole_allowance(theirs, target, before)

    def miss(undone: Sequence[Change]) -> float:
        with suppress(NnkitError, *NONSENSE):
            distance = target.distance(run_with(ours, inputs, undone).reshape(before.shape))
            if distance.is_within(allowed) and (distance.rms < error.rms / 2 or distance.peak < error.peak / 2):
                return distance.rms
        return np.inf

    if miss([]) < np.inf:  # simplifying it has changed it
        return []
    misses = [miss([change]) for change in changes]
    if min(misses, default=np.inf) < np.inf:
        return [changes[int(np.argmin(misses))]]
    if miss(changes := min(_sets_of(changes), key=miss)) == np.inf:
        return []
    for change in reversed(changes):
        if miss(others := [other for other in changes if other is not change]) < np.inf:
            changes = others
    return changes


def _sets_of(changes: Sequence[Change]) -> Iterator[list[Change]]:
    """Those that may be wrong together: of one layer, of the constants, and all."""
    of_layers: dict[tuple[Layer, bool], list[Change]] = defaultdict(list)
    for change in (change for change in changes if not (change.undo.before or change.undo.after)):
        of_layers[change.layer, change.is_alternative].append(change)
    # An activation in the place of another is both extra and missing.
    extra, missing = ([c for c in changes if c.cause == cause] for cause in (EXTRA_OPERATOR, MISSING_OPERATOR))
    yield from ([one, other] for one in extra for other in missing if one.layer is other.layer)
    yield from (some for some in of_layers.values() if len(some) > 1)
    plain = [change for change in changes if not change.is_alternative]
    yield [change for change in plain if change.undo.constants]
    yield plain
