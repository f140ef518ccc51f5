"""The workbench."""

import html
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

from nnkit.api.comparison import compare
from nnkit.api.runtime import available_backends
from nnkit.errors import NnkitError
from nnkit.graph.network import Network
from nnkit.runtime.config import Config

if TYPE_CHECKING:
    from nnkit.analysis.comparison import Comparison


class Workbench(widgets.VBox):
    """Choose backends, press Run, and see how they compare with CpuRef."""

    def __init__(self, network: Network, inputs: Any = None) -> None:
        self.network, self.inputs = network, inputs
        self.comparison: Comparison | None = None
        self._choices = [widgets.Checkbox(True, description=name) for name in available_backends() if name != "CpuRef"]
        self._button = widgets.Button(description="Run", button_style="primary")
        self._button.on_click(lambda _: self.run())
        self._summary, self._plot = widgets.HTML(), widgets.Image(layout={"display": "none", "max_width": "900px"})
        super().__init__([widgets.HBox([*self._choices, self._button]), self._summary, self._plot])

    @property
    def config(self) -> Config:
        return Config([*(choice.description for choice in self._choices if choice.value), "CpuRef"])

    def run(self) -> None:
        try:
            self.comparison = compare(self.network, self.inputs, self.config.backends[:-1] or "CpuRef")
        except NnkitError as error:
            self._summary.value = f"<pre>{html.escape(str(error))}</pre>"
            return
        self._summary.value = f"<pre>{html.escape(repr(self.comparison))}</pre>"
        self._plot.value, self._plot.layout.display = self.comparison.plot()._repr_png_(), None

    def __repr__(self) -> str:
        return f"<Workbench {self.network.name!r}>"
