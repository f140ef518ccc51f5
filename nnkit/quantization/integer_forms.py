"""Spelling layers in operators that integer devices have."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit import ops
from nnkit.graph import Layer, Network
from nnkit.passes.legalize import Term, formulas, legalize
from nnkit.passes.rewriting import names_in
from nnkit.quantization.precision import Plan, Precision


def in_integer_forms(network: Network, plan: Plan) -> tuple[Network, Plan]:
    """A layer's parts have its precision, and the last of them has its name."""
    names, layers, precisions = names_in(network), [], dict[str, Precision]()
    for layer in network.layers:
        is_integer = plan[layer.name].is_integer and layer.outputs[0].dtype == np.float32
        *parts, last = legalize(layer, _rewrite, names) if is_integer else [layer]
        parts.append(last if last.name == layer.name else replace(last, name=layer.name))
        precisions |= {part.name: plan[layer.name] for part in parts}
        layers += parts
    return replace(network, layers=tuple(layers)), precisions


def _rewrite(layer: Layer, terms: Sequence[Term]) -> Any:
    x: Any = terms[0]
    match operator := layer.attributes:
        case ops.Division() if (divisor := layer.inputs[1].value) is not None and _shares_a_scale(divisor):
            return x.apply(ops.Multiplication(activation=operator.activation), 1 / divisor)
        case ops.Activation(function="swish"):
            return formulas.swish(layer, operator, x)
        case ops.Activation(function="hard_sigmoid"):
            sloped = x if np.isclose(6 * operator.alpha, 1) else x * (6 * operator.alpha)
            return sloped.apply(ops.Addition(activation="relu6"), 6 * operator.beta) * (1 / 6)
    return None


def _shares_a_scale(divisor: np.ndarray) -> bool:
    """Whether one scale holds all of its reciprocals well. Otherwise the division stays in float."""
    sizes = np.abs(divisor)
    return bool(sizes.size and sizes.min() > 1e-30 and sizes.max() <= 8 * sizes.min())
