"""`nk.answer`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.data.arrays import bind_inputs
from nnkit.data.labels import ClassNamesLike, class_names_of
from nnkit.display import export, html, style
from nnkit.display.text import shorten
from nnkit.errors import InputError, printable
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.graph import Network
from nnkit.tasks.card import answers_html
from nnkit.tasks.drawing import draw_side
from nnkit.tasks.reading import Reading, TaskLike, photo_of
from nnkit.tasks.side import Row, Side
from nnkit.tensor import Arrays, Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PLOTTED, MOST_ABREAST = 4, 3


class Answer:
    """Shows in a notebook as pictures, and prints as words."""

    def __init__(self, rows: Sequence[Row], title: str = "Answer") -> None:
        self._rows, self._title = rows, title

    @classmethod
    def of_runs(cls, runs: Sequence[Mapping[str, Side]], photo: np.ndarray | None) -> "Answer":
        """Internal: from each run's sides, by output."""
        return cls([Row(name, [run[name] for run in runs], photo) for name in runs[0]])

    def plot(self) -> "Figure":
        """The same pictures as a figure, for the first four outputs or samples."""
        sides = [(side, row) for row in self._rows[:MOST_PLOTTED] for side in row.sides]
        columns = min(len({side.title for side, _ in sides}), MOST_ABREAST) or 1
        lines = -(-len(sides) // columns) or 1
        figure = style.new_figure(max(3.2 * columns, 4.5), 3.8 * lines)
        for place, (side, row) in enumerate(sides, 1):
            draw_side(figure.add_subplot(lines, columns, place), side, row.photo)
        return figure

    def __repr__(self) -> str:
        return "\n".join(printable(_line(row, side)) for row in self._rows for side in row.sides) or self._title

    def _repr_html_(self) -> str:
        return html.card(self._title, answers_html(self._rows))

    def _ipython_display_(self) -> None:
        export.display_with_pictures(repr(self), self._repr_html_())


def answer(
    network: NetworkLike,
    inputs: Any,
    outputs: Arrays | Mapping[str, Arrays],
    *,
    class_names: ClassNamesLike = None,
    task: TaskLike = None,
) -> Answer:
    """A run's outputs as a person judges them: the top classes, or boxes, a mask or points on the photo.

    `outputs` is what `model.run` returned, or a dict of such results by name. Those are shown side by side, with what
    differs from the first marked. `class_names` is a list, a dict by index or a labels file; the default is the
    network's own. `task` says what the outputs mean, where the model does not make that clear.
    """
    network = as_network(network)
    is_several = isinstance(outputs, Mapping) and all(isinstance(run, Mapping) for run in outputs.values())
    runs: Mapping[str, Any] = outputs if is_several and outputs else {"": outputs}
    if not all(isinstance(run, Mapping) and _are_outputs(run, network) for run in runs.values()):
        shapes = {tensor.name: tensor.shape for tensor in network.output_tensors}
        raise InputError(f"The outputs must be what model.run returns: a dict of arrays with the shapes {shapes}")
    runs = {title: _in_full(run, network) for title, run in runs.items()}
    reading = Reading.of_run(network, next(iter(runs.values())), class_names_of(class_names, network), task)
    (first, theirs), *others = ((title, reading.read(run)) for title, run in runs.items())
    sides = [reading.sides(title, ours, theirs, reading.judge(ours, theirs, {}).changes) for title, ours in others]
    photo = photo_of(network, bind_inputs(network, inputs), getattr(inputs, "is_bgr", False))
    return Answer.of_runs([reading.sides(first, theirs), *sides], photo)


def _in_full(run: Arrays, network: Network) -> Arrays:
    """An output that was cut to its data gets its room back, filled with zeros."""

    def padded(tensor: Tensor, array: np.ndarray) -> np.ndarray:
        room = [(0, size - filled) for size, filled in zip(tensor.shape, array.shape, strict=True)]
        return array if array.shape == tensor.shape else np.pad(array, room, constant_values=tensor.zero_point)

    return {tensor.name: padded(tensor, run[tensor.name]) for tensor in network.output_tensors}


def _are_outputs(run: Mapping[str, Any], network: Network) -> bool:
    """One whose size depends on the data may be smaller than its room."""
    cut = dict(network.extents)
    return all(
        isinstance(array := run.get(tensor.name), np.ndarray) and (tensor.name in cut or array.shape == tensor.shape)
        for tensor in network.output_tensors
    )


def _line(row: Row, side: Side) -> str:
    subject = f"{row.sample}, " * bool(row.sample) + shorten(row.output) + f" on {side.title}" * bool(side.title)
    return " ".join(filter(None, [f"{subject}: {side.gist}.", side.difference, *side.remarks]))
