"""Where a region computes the right function, and its types or ranges still lose the result."""

from collections.abc import Mapping

import numpy as np

from nnkit import dtypes
from nnkit.candidates.regions import Region, Spread, Target, is_relabelling, origin_of
from nnkit.comparison.causes.cause import CLIPPING, CONFIRMED, NOT_FINITE, OVERFLOW, Blame, Cause
from nnkit.display.text import short
from nnkit.graph import Network, run_reference
from nnkit.judging.measures import span_of
from nnkit.judging.unrounded import activated, held_bounds, real
from nnkit.tensor import Arrays, Tensor

SHARED_SCALE, COARSE_STEPS = "swallowed by a shared scale", "coarse steps"
CAUSES = (SHARED_SCALE, COARSE_STEPS, CLIPPING, OVERFLOW, NOT_FINITE)
JOINS = ("Concat", "Select", "Addition", "Subtraction")
FEW_STEPS = 8  # that the whole of a small operand spans, if it is swallowed
ALONE_SHARE = 0.02  # of a sum's places, where the large operand is zero, as a mask's is
TELLING_SIZE = 64


def not_finite(region: Region, fed: Arrays, inputs: Arrays) -> Blame:
    """`fed` are the region's inputs as stored, and `inputs` as the reference has them."""
    layers, wide = region.ours.layers, region.ours.form.run(region.ours.layers, inputs)
    made = run_reference(layers, fed)
    for layer in layers:
        for tensor in (t for t in layer.outputs if t.is_float and not np.isfinite(real(t, made[t.name])).all()):
            values, largest = wide[tensor.name], float(dtypes.bounds(tensor.dtype).max)
            needed = np.abs(values[np.isfinite(values)]).max(initial=0)
            if np.isfinite(values).all() and (needed > largest or np.isinf(real(tensor, made[tensor.name])).any()):
                why = f"this input needs {needed:.3g}" if needed > largest else "a sum or an input on the way is larger"
                words = f"is in {tensor.dtype}, which ends at {largest:.5g}, but {why}"
                return Blame(layer, Cause(OVERFLOW, CONFIRMED, words))
    return Blame(layers[-1], Cause(NOT_FINITE, CONFIRMED, "gives NaN or infinity in this precision"))


def clipping(region: Region, inputs: Arrays, target: Target, actual: np.ndarray, loss: Spread) -> Blame | None:
    """If saturating, with no rounding at all, gives most of the loss."""
    form, layers = region.ours.form, region.ours.layers
    if not any(tensor.quantization for layer in layers for tensor in (*layer.variable_inputs, *layer.outputs)):
        return None
    values = form.run(layers, inputs, saturating=True)
    if target.distance(actual, values[region.tensor.name].clip(*held_bounds(region.tensor))).rms > loss.rms / 2:
        return None
    values[region.tensor.name] = target.values

    def clipped_share(tensor: Tensor) -> float:
        low, high = held_bounds(tensor)
        needed = (
            values[tensor.name]
            if tensor in (region.tensor, *region.ours.entries)
            else activated(tensor, values[tensor.name])
        )
        return Spread.of(needed - needed.clip(low, high)).rms / (Spread.of(needed).rms or 1)

    tensors = (*region.ours.entries, *(tensor for layer in layers for tensor in layer.outputs))
    worst = max((tensor for tensor in tensors if tensor.quantization), key=clipped_share, default=None)
    if worst is None or not clipped_share(worst):
        return None
    worst = next(t for t in tensors if t.quantization and clipped_share(t) >= clipped_share(worst) / 4)
    (low, high), needed = held_bounds(worst), values[worst.name]
    holds, needs = f"holds {low:.3g} to {high:.3g}", f"needs {needed.min():.3g} to {needed.max():.3g}"
    if worst in region.ours.entries:
        return Blame(
            layers[0], Cause(CLIPPING, CONFIRMED, f"reads the network's input, which {holds}, but this one {needs}")
        )
    return Blame(form.network.producers[worst.name], Cause(CLIPPING, CONFIRMED, f"{holds}, but this input {needs}"))


def coarse_steps(region: Region, expected: np.ndarray) -> Blame | None:
    """Scores from 0 to 1 may well be all next to nothing."""
    tensor, layer = region.tensor, region.ours.layers[-1]
    if not tensor.quantization or tensor.size < TELLING_SIZE or np.abs(held_bounds(tensor)).max() < 1.5:
        return None
    if not 0 < np.ptp(expected) < 2 * np.min(tensor.scale) or _comes_so(region):
        return None
    wanted = f"{expected.min():.3g} to {expected.max():.3g}"
    return Blame(
        layer, Cause(COARSE_STEPS, CONFIRMED, f"has steps of {np.min(tensor.scale):.3g} for values from {wanted}")
    )


def _comes_so(region: Region) -> bool:
    """Whether it only passes on another tensor's steps, or is about to join one whose steps it has."""
    network, tensor = region.ours.form.network, region.tensor
    if any(entry.quantization == tensor.quantization for entry in region.ours.entries):
        return True
    while len(readers := network.consumers[tensor.name]) == 1 and is_relabelling(readers[0]):
        tensor = readers[0].outputs[0]
    return any(reader.op == "Concat" for reader in readers)


def swallowing(region: Region, regions: Mapping[str, Region], theirs: Arrays) -> Blame | None:
    """Small values that are joined with large ones on one scale, as scores are with boxes, or attention with a mask."""
    form = region.ours.form
    for storing in (layer for layer in region.ours.layers if layer.outputs[0].quantization):
        is_from_float = storing.op == "Quantize" and storing.inputs[0].is_float
        joined = origin_of(form, storing.inputs[0]) if is_from_float else storing.outputs[0]
        layer, home = form.network.producers.get(joined.name), regions.get(joined.name, region)
        if not (layer and layer.op in JOINS and layer in home.ours.layers) or (is_from_float and joined.quantization):
            continue
        step = float(np.max(storing.outputs[0].scale))
        values = form.run(home.ours.layers[: home.ours.layers.index(layer)], home.inputs(theirs))
        operands = {
            t: values[t.name] if t.value is None else real(t, t.value) for t in layer.inputs if t.dtype != np.bool_
        }
        for small in (t for t in layer.variable_inputs if t in operands and t.size > 1 and np.ptp(operands[t])):
            others = [array for tensor, array in operands.items() if tensor != small]
            is_sum = layer.op in ("Addition", "Subtraction")
            if not others or (is_sum and np.mean(others[0] == 0) < ALONE_SHARE):
                continue
            if (span := _own_span(form.network, small, operands[small], step)) < FEW_STEPS * step:
                words = f"puts {short(small.name)}, which spans {span:.3g}, on one scale with far larger values"
                return Blame(storing, Cause(SHARED_SCALE, CONFIRMED, f"{words}, in steps of {step:.3g}"))
    return None


def _own_span(network: Network, tensor: Tensor, values: np.ndarray, step: float) -> float:
    """What it was calibrated for before it took the shared scale, since one input may leave it small by chance."""
    while True:
        if tensor.quantization and np.max(tensor.scale) < step / 2:
            return max(float(np.ptp(held_bounds(tensor))), span_of(values))
        layer = network.producers.get(tensor.name)
        if not (layer and is_relabelling(layer)):
            is_share = layer and (layer.op == "Softmax" or getattr(layer.attributes, "function", "") == "sigmoid")
            return 1.0 if is_share else span_of(values)
        tensor = layer.inputs[0]
