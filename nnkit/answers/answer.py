"""`nk.answer`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.answers.card import answers_html
from nnkit.answers.drawing import draw_side
from nnkit.answers.kinds import interpret, photo_of
from nnkit.answers.side import Side
from nnkit.data.arrays import bind_inputs
from nnkit.data.labels import ClassNamesLike, class_names_of
from nnkit.display import html, style
from nnkit.display.text import shorten
from nnkit.errors import InputError, printable
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.graph import Network
from nnkit.tensor import Arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PLOTTED, MOST_ABREAST = 4, 3


class Answer:
    """Shows in a notebook as pictures, and prints as words."""

    def __init__(
        self, network: Network, inputs: Arrays, runs: Mapping[str, Arrays], class_names: Mapping[int, str]
    ) -> None:
        self._photo = photo_of(network, inputs)
        self._outputs: dict[str, list[Side]] = {}
        for title, outputs in runs.items():
            for name, kind in (kinds := interpret(network, outputs)).items():
                sides = self._outputs.setdefault(name, [])
                side = Side(title, kind, class_names, sides[0].kind if sides else None)
                is_for_another_output = len(kinds) > 1 and not side.names
                sides.append(replace(side, class_names={}) if is_for_another_output else side)

    def plot(self) -> "Figure":
        """The same pictures as a figure, for the first four outputs."""
        sides = [side for sides in [*self._outputs.values()][:MOST_PLOTTED] for side in sides]
        columns = min(len({side.title for side in sides}), MOST_ABREAST) or 1
        rows = -(-len(sides) // columns) or 1
        figure = style.new_figure(max(3.2 * columns, 4.5), 3.8 * rows)
        for place, side in enumerate(sides, 1):
            draw_side(figure.add_subplot(rows, columns, place), side, self._photo)
        return figure

    def __repr__(self) -> str:
        lines = (_line(name, side) for name, sides in self._outputs.items() for side in sides)
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        return html.card("Answer", answers_html(self._outputs, self._photo))


def answer(
    network: NetworkLike,
    inputs: Any,
    outputs: Arrays | Mapping[str, Arrays],
    *,
    class_names: ClassNamesLike = None,
) -> Answer:
    """A run's outputs as a person judges them: the top classes, or boxes, a mask or points on the photo.

    `outputs` is what `model.run` returned, or a dict of such results by name. Those are shown side by side, with what
    differs from the first marked. `class_names` is a list, a dict by index or a labels file; the default is the
    network's own.
    """
    network = as_network(network)
    is_several = isinstance(outputs, Mapping) and all(isinstance(run, Mapping) for run in outputs.values())
    runs: Mapping[str, Any] = outputs if is_several and outputs else {"": outputs}
    if not all(isinstance(run, Mapping) and _are_outputs(run, network) for run in runs.values()):
        shapes = {tensor.name: tensor.shape for tensor in network.output_tensors}
        raise InputError(f"The outputs must be what model.run returns: a dict of arrays with the shapes {shapes}")
    return Answer(network, bind_inputs(network, inputs), runs, class_names_of(class_names, network))


def _are_outputs(run: Mapping[str, Any], network: Network) -> bool:
    """One whose size depends on the data may be smaller than its room."""
    cut = dict(network.extents)
    return all(
        isinstance(array := run.get(tensor.name), np.ndarray) and (tensor.name in cut or array.shape == tensor.shape)
        for tensor in network.output_tensors
    )


def _line(output: str, side: Side) -> str:
    subject = f"{shorten(output)} on {side.title}" if side.title else shorten(output)
    return " ".join(filter(None, [f"{subject}: {side.gist}.", side.difference, *side.remarks]))
