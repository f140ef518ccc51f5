"""A network and its layers, in HTML."""

import dataclasses
from collections import Counter

from markupsafe import Markup

from nnkit.display import html, text
from nnkit.graph.layer import Layer
from nnkit.graph.network import Network
from nnkit.tensor import Tensor

MOST_ROWS = 300


def network_html(network: Network) -> Markup:
    ends = [("input", tensor) for tensor in network.input_tensors]
    ends += [("output", tensor) for tensor in network.output_tensors]
    rows = [(html.muted(role), html.name(t.name), _kind(t), t.quantization or "") for role, t in ends]
    counts = Counter(layer.op for layer in network.layers).most_common()
    layers = [
        (index, html.name(layer.name), layer.op, ", ".join(map(_kind, layer.outputs)))
        for index, layer in enumerate(network.layers)
    ]
    kept = [(html.name(name), reason) for name, reason in network.kept_float.items()]
    floats = html.table(["layer", "why"], kept, limit=MOST_ROWS)
    return html.card(
        html.name(network.name),
        html.table(["", "", "", ""], rows),
        html.paragraph(", ".join(f"{number} {op}" for op, number in counts)),
        *[html.details(f"{text.count(len(kept), 'layer')} kept in float", floats)] * bool(kept),
        html.details("Layers", html.table(["", "layer", "op", "output"], layers, limit=MOST_ROWS)),
        subtitle=size_of(network),
    )


def size_of(network: Network) -> str:
    constants = {t.name: t.nbytes for layer in network.layers for t in layer.inputs if t.is_constant}
    state = f", {text.count(len(network.states), 'state tensor')}" if network.states else ""
    return f"{text.count(len(network.layers), 'layer')}, {text.size(sum(constants.values()))} of weights{state}"


def full_name(name: str) -> Markup:
    """A long one is folded away."""
    short = text.shorten(name, 56)
    return html.paragraph(name) if short == name else html.details(short, html.paragraph(html.muted(name)))


def layer_html(layer: Layer) -> Markup:
    """Its tensors and attributes."""
    tensors = [("constant" if tensor.is_constant else "input", tensor) for tensor in layer.inputs]
    tensors += [("output", tensor) for tensor in layer.outputs]
    rows = [(html.muted(role), _kind(tensor), html.muted(tensor.quantization or "")) for role, tensor in tensors]
    attributes = {field.name: getattr(layer.attributes, field.name) for field in dataclasses.fields(layer.attributes)}
    shown = {name: text.shorten(str(value), 80) for name, value in attributes.items() if value is not None}
    tensors_html = html.heading("Tensors") + html.table(["", "", ""], rows, limit=20)
    return tensors_html + (html.heading("Attributes") + html.facts(shown) if shown else "")


def _kind(tensor: Tensor) -> Markup:
    return html.name(f"{tensor.dtype} {text.dimensions(tensor.shape)}")
