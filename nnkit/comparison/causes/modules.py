"""What a file's layer would be if it did as some PyTorch modules do, by those modules' own attributes."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.comparison.causes.changes import (
    MISSING_OPERATOR,
    WRONG_ATTRIBUTE,
    WRONG_OPERATOR,
    Change,
    Edit,
    Step,
    changes_between,
    kind_of,
)
from nnkit.errors import NONSENSE, NnkitError
from nnkit.graph import Layer
from nnkit.ops import Activation, Trait
from nnkit.tensor import Tensor

WEIGHT_AXES = {"FullyConnected": (0, 1), "Convolution2d": (0, 2, 3, 1), "DepthwiseConvolution2d": (1, 2, 3, 0)}


def module_changes(layers: Sequence[Layer], modules: dict[str, Any]) -> Iterator[Change]:
    """`modules` are those that the layers stand for, in order and by path."""
    norm = next((path for path, module in modules.items() if getattr(module, "running_var", None) is not None), "")
    for path, module in modules.items():
        for layer in layers:
            with suppress(NnkitError, *NONSENSE):  # most modules have nothing to do with most layers
                for change in [*_weighted(layer, module, modules.get(norm)), *_epsilon(layer, module)]:
                    is_norms = norm and ("for each channel" in change.words or "times" in change.words)
                    yield change._replace(source=norm if is_norms else path)
        if layers and not any(True for _ in (*module.parameters(), *module.buffers(), *module.children())):
            yield from (change._replace(source=path) for change in _activation(layers, module))


def _weighted(layer: Layer, module: Any, norm: Any) -> Iterator[Change]:
    if layer.op not in WEIGHT_AXES or getattr(module, "weight", np.zeros(())).ndim != len(WEIGHT_AXES[layer.op]):
        return
    weights = _array(module.weight)
    bias = np.zeros(len(weights), np.float32) if module.bias is None else _array(module.bias)
    if norm is not None:
        gain = (_array(norm.weight) if norm.affine else 1) / np.sqrt(_array(norm.running_var) + norm.eps)
        weights = weights * gain.reshape(-1, *[1] * (weights.ndim - 1))
        bias = (bias - _array(norm.running_mean)) * gain + (_array(norm.bias) if norm.affine else 0)
    attributes: Any = layer.attributes
    if weights.ndim == 4 and module.padding_mode == "zeros" and not isinstance(module.padding, str):
        padding = tuple((size, size) for size in module.padding)
        attributes = replace(attributes, stride=module.stride, dilation=module.dilation, padding=padding)
    constants = Tensor.constant("weights", weights.transpose(WEIGHT_AXES[layer.op])), Tensor.constant("bias", bias)
    yield from changes_between([layer], [Layer(layer.name, attributes, (layer.inputs[0], *constants), layer.outputs)])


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
