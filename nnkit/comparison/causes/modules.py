"""What a file's layer would be if it did as some PyTorch modules do, by those modules' own attributes."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnkit.candidates.modules import Module
from nnkit.candidates.regions import Region
from nnkit.comparison.causes.changes import (
    MISSING_OPERATOR,
    WRONG_ATTRIBUTE,
    WRONG_OPERATOR,
    Change,
    Edit,
    Step,
    blind_changes,
    changes_between,
    kind_of,
)
from nnkit.errors import NONSENSE, NnkitError
from nnkit.graph import Layer
from nnkit.ops import Activation, Trait
from nnkit.tensor import Shape, Tensor

WEIGHT_AXES = {"FullyConnected": (0, 1), "Convolution2d": (0, 2, 3, 1), "DepthwiseConvolution2d": (1, 2, 3, 0)}
ALIKE = 0.5  # the cosine of two constants, of which one is the other, rounded or partly spoilt


class _Parameters(NamedTuple):
    """Of the module at `path`, with the batch normalization at `norm` folded in."""

    path: str
    weights: np.ndarray
    bias: np.ndarray | None = None
    norm: str = ""


def submodules_of(region: Region, module: Module) -> tuple[list[str], list[str]]:
    """The paths of those that it surely stands for, and of those that it may."""
    end, entries = region.counterpart.tensor.name, {entry.tensor.name for entry in region.entries.values()}
    chain = module.chain(end, entries)
    return chain, module.between(end, entries)[-2 * len(region.ours.layers) :] or chain


def module_changes(layers: Sequence[Layer], region: Region, module: Module) -> Iterator[Change]:
    """`layers` are the region's, in any spelling."""
    chain, nearby = submodules_of(region, module)
    known = [one for path in dict.fromkeys((*nearby, *chain)) for one in _parameters(module, path, [*nearby, *chain])]
    yield from (change._replace(source=chain[-1]) for change in blind_changes(layers))
    for layer in layers:
        with suppress(NnkitError, *NONSENSE):  # most modules have nothing to do with most layers
            if layer.op in WEIGHT_AXES:
                yield from _weighted(layer, module, [*known, *_flattened(known, region, layer)])
            else:
                yield from _constants(layer, known)
    for path in chain:
        part = module.at(path)
        yield from (change._replace(source=path) for layer in layers for change in _epsilon(layer, part))
        if layers and not any(True for _ in (*part.parameters(), *part.buffers(), *part.children())):
            yield from (change._replace(source=path) for change in _activation(layers, part))


def _parameters(module: Module, path: str, ran: Sequence[str]) -> Iterator[_Parameters]:
    """torch's attention uses its submodule's parameters without calling it."""
    part, norm, nn = module.at(path), module.norm_after(path), sys.modules["torch"].nn
    own = dict(part.named_parameters(recurse=isinstance(part, nn.MultiheadAttention)))
    for name, weights in own.items():
        bias = own.get(name.replace("weight", "bias")) if "weight" in name else None
        weights = weights.unsqueeze(2) if isinstance(part, nn.Conv1d) and name == "weight" else weights
        found = _Parameters(path, _array(weights), bias if bias is None else _array(bias))
        if name == "weight" and norm and norm in ran and len(weights) == len(module.at(norm).running_var):
            found = _folded(found._replace(norm=norm), module.at(norm))
            yield _Parameters(path, np.asarray(found.bias))
        yield found


def _folded(plain: _Parameters, norm: Any) -> _Parameters:
    gain = (_array(norm.weight) if norm.affine else 1) / np.sqrt(_array(norm.running_var) + norm.eps)
    bias = ((0 if plain.bias is None else plain.bias) - _array(norm.running_mean)) * gain
    weights = plain.weights * gain.reshape(-1, *[1] * (plain.weights.ndim - 1))
    return plain._replace(weights=weights, bias=bias + (_array(norm.bias) if norm.affine else 0))


def _flattened(known: Sequence[_Parameters], region: Region, layer: Layer) -> Iterator[_Parameters]:
    """For a dense layer that reads an image with its channels last, where the module had them first."""
    shape = layer.inputs[1].shape
    for image in (entry.tensor for entry in region.entries.values() if entry.axes and layer.op == "FullyConnected"):
        for one in (one for one in known if one.weights.shape == shape and shape[1] == math.prod(image.shape[1:])):
            yield one._replace(weights=one.weights.reshape(shape[0], image.shape[1], -1).swapaxes(1, 2).reshape(shape))


def _nearest(constant: np.ndarray, options: Sequence[_Parameters]) -> _Parameters:
    """By their values in order or, where those were moved about, sorted. The later of equals."""

    def cosine(a: np.ndarray, b: np.ndarray) -> float:
        return abs(float(np.vdot(a, b))) / (float(np.linalg.norm(a.ravel()) * np.linalg.norm(b.ravel())) or 1)

    best = max(reversed(options), key=lambda one: cosine(constant, one.weights))
    if len(options) == 1 or cosine(constant, best.weights) > ALIKE:
        return best
    return max(reversed(options), key=lambda one: cosine(np.sort(constant, None), np.sort(one.weights, None)))


def _weighted(layer: Layer, module: Module, known: Sequence[_Parameters]) -> Iterator[Change]:
    axes, own = WEIGHT_AXES[layer.op], layer.inputs[1]
    options = [piece for one in known if one.weights.ndim == len(axes) for piece in _pieces(one, axes, own.shape)]
    if not options or own.value is None:
        return
    path, weights, bias, norm = _nearest(own.value, options)
    part, attributes = module.at(path), layer.attributes
    if getattr(part, "padding_mode", "") == "zeros" and len(part.stride) == 2 and not isinstance(part.padding, str):
        padding = tuple((size, size) for size in part.padding)
        attributes = replace(attributes, stride=part.stride, dilation=part.dilation, padding=padding)  # type: ignore[call-arg]
    bias = np.zeros(layer.outputs[0].shape[-1], np.float32) if bias is None else bias
    inputs = layer.inputs[0], Tensor.constant("weights", weights), Tensor.constant("bias", bias)
    for change in changes_between([layer], [Layer(layer.name, attributes, inputs, layer.outputs)]):
        is_norms = "for each channel" in change.words or "times" in change.words
        yield change._replace(source=norm if norm and is_norms else path)


def _pieces(whole: _Parameters, axes: tuple[int, ...], shape: Shape) -> Iterator[_Parameters]:
    """In a layer's layout. An attention's three projections may be one parameter, and two or three layers."""
    weights = whole.weights.transpose(axes)
    if weights.shape == shape:
        yield whole._replace(weights=weights)
    elif weights.shape[1:] == shape[1:] and len(weights) == 3 * shape[-1] > shape[0]:
        for rows in (slice(start, start + shape[0]) for start in range(0, len(weights) - shape[0] + 1, shape[-1])):
            yield whole._replace(weights=weights[rows], bias=None if whole.bias is None else whole.bias[rows])


def _constants(layer: Layer, known: Sequence[_Parameters]) -> Iterator[Change]:
    """A scale, a shift or a table."""
    for index, own in enumerate(layer.inputs):
        options = [one for one in known if one.weights.size == own.size]
        if own.value is not None and own.is_float and options:
            nearest = _nearest(own.value, options)
            inputs = (*layer.inputs[:index], replace(own, value=nearest.weights.reshape(own.shape)))
            other = replace(layer, inputs=(*inputs, *layer.inputs[index + 1 :]))
            yield from (change._replace(source=nearest.path) for change in changes_between([layer], [other]))


def _epsilon(layer: Layer, module: Any) -> Iterator[Change]:
    epsilon = getattr(module, "eps", getattr(module, "variance_epsilon", None))
    for index, tensor in enumerate(layer.inputs if layer.op == "Addition" and epsilon else ()):
        if tensor.value is not None and tensor.size == 1:
            words = f"has the epsilon {tensor.value.item():.6g} where the reference has {epsilon:.6g}"
            yield Change(layer, WRONG_ATTRIBUTE, words, Edit(constants={index: np.full_like(tensor.value, epsilon)}))


def _activation(layers: Sequence[Layer], module: Any) -> Iterator[Change]:
    kind, run = type(module).__name__, _elementwise(module)
    for layer in layers:
        fused = Trait.FUSES_ACTIVATION in layer.attributes.traits and vars(layer.attributes)["activation"]
        if fused:
            words = f"ends in a {fused} where the reference has {kind}"
            yield Change(layer, WRONG_OPERATOR, words, Edit({"activation": None}, after=run))
        elif isinstance(own := layer.attributes, Activation) and own.function.replace("_", "") == kind.lower():
            words = f"has alpha {own.alpha:.6g}" if own.alpha else f"is {own.function}"
            yield Change(layer, WRONG_ATTRIBUTE, f"{words} where the reference has {module!r}", Edit(instead=run))
        elif layer.op == "Activation":
            yield Change(
                layer, WRONG_OPERATOR, f"is {kind_of(layer)} where the reference has {kind}", Edit(instead=run)
            )
        elif layer in (layers[0], layers[-1]):
            for side in ("before", "after"):
                yield Change(layer, MISSING_OPERATOR, f"lacks the reference's {kind} {side} it", Edit(**{side: run}))  # type: ignore[arg-type]


def _elementwise(module: Any) -> Step:
    """One that minds the layout gives nonsense or fails, and so confirms nothing."""

    def run(arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        torch = sys.modules["torch"]
        try:
            with torch.random.fork_rng(devices=[]):
                return [_array(module.forward(torch.from_numpy(np.array(arrays[0], np.float32))))]
        except RuntimeError as error:
            raise ValueError from error

    return run


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()
