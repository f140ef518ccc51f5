"""How the layers of two forms differ, and how to undo each difference."""

import dataclasses
import difflib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnkit.candidates.regions import is_arithmetic
from nnkit.comparison.causes.cause import WRONG_WEIGHTS
from nnkit.comparison.causes.constants import has_other_rows, how_constants_differ
from nnkit.display.text import listed
from nnkit.graph import Layer, Network, run_reference
from nnkit.ops import Trait
from nnkit.tensor import Arrays, Tensor

WRONG_BIAS, WRONG_CONSTANT, WRONG_ATTRIBUTE = "wrong bias", "wrong constant", "wrong attribute"
WRONG_OPERATOR, MISSING_OPERATOR, EXTRA_OPERATOR = "wrong operator", "missing operator", "extra operator"
SWAPPED = "swapped operands"
MOST_REORDERED = 4

Step = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


class Edit(NamedTuple):
    """How to make one layer more like the reference's."""

    attributes: dict[str, Any] | None = None
    constants: dict[int, np.ndarray] | None = None
    instead: Step | None = None
    before: Step | None = None
    after: Step | None = None


class Change(NamedTuple):
    layer: Layer
    cause: str
    words: str
    undo: Edit
    is_no_rounding: bool = False  # whatever its effect
    source: str = ""  # the path of the module that it differs from
    lacked: str = ""  # the reference's layer that is missing
    is_alternative: bool = False  # to the plain differences, and so not to be undone along with those


def changes_between(ours: Sequence[Layer], theirs: Sequence[Layer]) -> Iterator[Change]:
    ours, theirs = ([layer for layer in side if layer.op != "Reshape"] for side in (ours, theirs))
    matcher = difflib.SequenceMatcher(a=[one.op for one in ours], b=[one.op for one in theirs], autojunk=False)
    for kind, start, end, their_start, their_end in matcher.get_opcodes():
        own, other = ours[start:end], theirs[their_start:their_end]
        if kind == "equal":
            for pair in zip(own, other, strict=True):
                yield from _attribute_changes(*pair)
                yield from _constant_changes(*pair)
        elif len(own) == len(other):
            for a, b in zip(own, other, strict=True):
                yield Change(
                    a, WRONG_OPERATOR, f"is {kind_of(a)} where the reference has {kind_of(b)}", Edit(instead=_as([b]))
                )
        else:
            for layer in filter(is_arithmetic, own):
                words = f"is {kind_of(layer)} that the reference does not have"
                yield Change(layer, EXTRA_OPERATOR, words, Edit(instead=lambda arrays: arrays[:1]))
            lacking = list(filter(is_arithmetic, other if ours else ()))
            for layers in [[layer] for layer in lacking] + [other] * (len(lacking) > 1):
                side, undo = ("after", Edit(after=_as(layers))) if start else ("before", Edit(before=_as(layers)))
                kinds, name = listed(map(kind_of, filter(is_arithmetic, layers))), layers[-1].name
                words = f"lacks {kinds} that the reference has {side} it, {name}"
                yield Change(ours[max(start - 1, 0)], MISSING_OPERATOR, words, undo, lacked=name)


def blind_changes(layers: Sequence[Layer]) -> Iterator[Change]:
    """Those that only an experiment can show, since the reference's layer may have another layout, or be unknown."""
    for layer in layers:
        tensor, count = layer.outputs[0], len(layer.variable_inputs)
        axis = vars(layer.attributes)["axis"] % tensor.rank if _has_axis(layer) else None
        for right in (one for one, size in enumerate(tensor.shape) if axis not in (None, one) and size > 1):
            found, wanted = (_in_file(tensor, one) for one in (axis or 0, right))
            words = f"works along axis {found}, where the reference works along axis {wanted}"
            yield Change(layer, WRONG_ATTRIBUTE, words, Edit({"axis": right}), is_alternative=True)
        if layer.op == "BatchMatMul" and count == 2 and tensor.shape[-1] == tensor.shape[-2]:
            words = "has its operands swapped, or the two layers that make them have each other's weights"
            undo = Edit(after=lambda arrays: [arrays[0].swapaxes(-1, -2)])
            yield Change(layer, SWAPPED, words, undo, is_alternative=True)
        elif layer.op in ("Concat", "Subtraction", "Division") and count == len(layer.inputs) <= MOST_REORDERED:
            for order in itertools.islice(itertools.permutations(range(count)), 1, None):
                words = "has its operands " + ("swapped" if count == 2 else f"in another order than {list(order)}")
                undo = Edit(instead=functools.partial(_reordered, layer, order))
                yield Change(layer, SWAPPED, words, undo, is_alternative=True)


def _reordered(layer: Layer, order: Sequence[int], arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    return replace(layer, inputs=tuple(layer.inputs[index] for index in order)).reference(*(arrays[i] for i in order))


def _has_axis(layer: Layer) -> bool:
    return Trait.ALONG_AXIS in layer.attributes.traits and layer.op != "Concat"


def _attribute_changes(ours: Layer, theirs: Layer) -> Iterator[Change]:
    names = [field.name for field in dataclasses.fields(ours.attributes)]
    own, other = ({name: getattr(layer.attributes, name) for name in names} for layer in (ours, theirs))
    if _has_axis(ours):
        del own["axis"]
    for name in (name for name in own if own[name] != other[name]):
        undo = Edit({name: other[name]})
        if name == "activation" and not own[name]:
            yield Change(ours, MISSING_OPERATOR, f"lacks the reference's {other[name]} after it", undo)
        elif name == "activation" and not other[name]:
            yield Change(ours, EXTRA_OPERATOR, f"ends in a {own[name]} that the reference does not have", undo)
        else:
            cause = WRONG_OPERATOR if name in ("function", "kind", "activation") else WRONG_ATTRIBUTE
            values = (f"{value:.6g}" if isinstance(value, float) else value for value in (own[name], other[name]))
            yield Change(ours, cause, "has {} {} where the reference has {}".format(name, *values), undo)


def _constant_changes(ours: Layer, theirs: Layer) -> Iterator[Change]:
    has_weights = Trait.HAS_WEIGHTS in ours.attributes.traits
    if has_weights:
        own, other = ({index: t.value for index, t in _with_bias(layer)} for layer in (ours, theirs))
    else:  # the operands of a sum or a product may come in either order
        own = {index: t.value for index, t in enumerate(ours.inputs) if t.is_constant}
        other = dict(zip(own, (t.value for t in theirs.inputs if t.is_constant), strict=False))
    for index in own.keys() & other.keys():
        a, b = np.asarray(own[index]), np.asarray(other[index])
        if a.size != b.size or np.array_equal(a, b := b.reshape(a.shape).astype(a.dtype)):
            continue
        is_vector = 1 < a.size == max(a.shape) or (len(ours.outputs) > 1 and a.ndim > 0 and a.size <= 2 * a.shape[-1])
        is_bias = index == 2 if has_weights else is_vector and (ours.op == "Addition" or len(ours.outputs) > 1)
        is_weights = a.size > 1 and (has_weights or ours.op in ("BatchMatMul", "Gather") or len(ours.outputs) > 1)
        cause = WRONG_BIAS if is_bias else WRONG_WEIGHTS if is_weights and a.dtype.kind == "f" else WRONG_CONSTANT
        noun = {WRONG_BIAS: "bias", WRONG_WEIGHTS: "weights"}.get(cause, "constant")
        axis = getattr(ours.attributes, "channel_axis", 0) if cause == WRONG_WEIGHTS else a.ndim - 1
        axis = int(np.argmax(a.shape)) if 1 < a.size == max(a.shape) and cause != WRONG_WEIGHTS else axis
        words, is_exact = how_constants_differ(noun, a, b, axis)
        is_exact = is_exact or (ours.op == "Gather" and cause == WRONG_WEIGHTS and has_other_rows(a, b))
        yield Change(ours, cause, words, Edit(constants={index: b}), is_exact)


def _with_bias(layer: Layer) -> Iterator[tuple[int, Tensor]]:
    none = Tensor.constant("no bias", np.zeros(layer.outputs[0].shape[-1], np.float32))
    return ((index, t) for index, t in enumerate((*layer.inputs, none)[:3]) if t.is_constant)


def _in_file(tensor: Tensor, axis: int) -> int:
    return tensor.file_axes.index(axis) if tensor.file_axes else axis


def kind_of(layer: Layer) -> str:
    name = getattr(layer.attributes, "function", layer.op)
    return f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}"


def _as(layers: Sequence[Layer]) -> Step:
    """The reference's layers, on the first of our arrays."""
    made = {tensor.name for layer in layers for tensor in layer.outputs}
    entries = list({t.name: t for layer in layers for t in layer.variable_inputs if t.name not in made}.values())

    def run(arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        given = {t.name: array.reshape(t.shape) for t, array in zip(entries, arrays[: len(entries)], strict=True)}
        values = run_reference(layers, given)
        return [values[tensor.name] for tensor in layers[-1].outputs]

    return run


def run_with(network: Network, inputs: Arrays, undone: Sequence[Change]) -> np.ndarray:
    values = dict(inputs)
    for layer in network.layers:
        edits = [change.undo for change in undone if change.layer is layer]
        arrays: Sequence[np.ndarray] = [values[tensor.name] for tensor in layer.variable_inputs]
        for before in (edit.before for edit in edits if edit.before):
            arrays = [before(arrays)[0].reshape(arrays[0].shape), *arrays[1:]]
        instead = next((edit.instead for edit in edits if edit.instead), None)
        arrays = instead(arrays) if instead else _edited(layer, edits).reference(*arrays)
        for after in (edit.after for edit in edits if edit.after):
            arrays = after(arrays)
        values |= {t.name: array.reshape(t.shape) for t, array in zip(layer.outputs, arrays, strict=True)}
    return values[network.output_tensors[0].name]


def _edited(layer: Layer, edits: Sequence[Edit]) -> Layer:
    attributes, inputs = layer.attributes, dict(enumerate(layer.inputs))
    for edit in edits:
        inputs |= {index: Tensor.constant(f"undone {index}", a) for index, a in (edit.constants or {}).items()}
    if changed := {name: value for edit in edits for name, value in (edit.attributes or {}).items()}:
        attributes = replace(attributes, **changed)
    return replace(layer, attributes=attributes, inputs=tuple(inputs.values())) if edits else layer
