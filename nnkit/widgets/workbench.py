"""The workbench, and each of its tabs as a panel of its own."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

import ipywidgets as widgets
import pandas as pd
from markupsafe import Markup
from traitlets import TraitError

from nnkit.comparison.result import Comparison
from nnkit.display import html
from nnkit.errors import NONSENSE, InputError, NnkitError, suggest
from nnkit.evaluation.result import Evaluation
from nnkit.graph import Network
from nnkit.profiling.result import Profile
from nnkit.repairs.result import Repair
from nnkit.runtime import Config, ConfigLike, Runtime
from nnkit.tensor import Arrays
from nnkit.tuning.result import Tuning
from nnkit.widgets import memory
from nnkit.widgets.bench import Bench
from nnkit.widgets.memory import Settings
from nnkit.widgets.pages.compare import ComparePage
from nnkit.widgets.pages.evaluate import EvaluatePage
from nnkit.widgets.pages.network import NetworkPage
from nnkit.widgets.pages.page import Page
from nnkit.widgets.pages.profile import ProfilePage
from nnkit.widgets.pages.repair import RepairPage
from nnkit.widgets.pages.run import RunPage
from nnkit.widgets.pages.tune import TunePage
from nnkit.widgets.parts import Picture, descendants, dispose, row, still
from nnkit.widgets.picker import BackendPicker, Pins
from nnkit.widgets.root import Root
from nnkit.widgets.sources import LabelsLike, ModelLike, Sources

_LOOK_SECONDS = 0.5
_PADDING, _WIDTH_STEP = 30, 40  # pixels around a page, and between the widths that plots are drawn at
# The Network tab shows what the others found, so it is refreshed last.
_PAGES = (RunPage, ComparePage, EvaluatePage, RepairPage, ProfilePage, TunePage, NetworkPage)


class Workbench(Root):
    """Run, compare, evaluate, repair, profile and tune a network, with controls for the data and the backends.

    `network` is a Network or a path; without one, the built-in example opens. `inputs` is an array, a dict of them or
    a path; without any, seeded random data serves. `backends` is what the picker starts from, or a `BackendPicker`
    that is shown elsewhere. `class_names`, or `labels`, is a list or a file. `shapes` is as for `nk.load`.

    `samples` is a data set: the path of a folder or a `.npz` file, a list of inputs, or a tuple of that and labels.
    `form` is what the candidates run in place of the network: another Network or path, or "int8" to quantize it.

    `network` may be a PyTorch module, which is then the reference. `form` is its export, and becomes the Model.
    """

    _TABS: ClassVar[tuple[str, ...]] = ("Network", "Run", "Compare", "Evaluate", "Repair", "Profile", "Tune")

    def __init__(
        self,
        network: ModelLike = None,
        inputs: Any = None,
        backends: ConfigLike | BackendPicker | None = None,
        *,
        labels: LabelsLike = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        runtime: Runtime | None = None,
        samples: Any = None,
        form: ModelLike = None,
        class_names: LabelsLike = None,
    ) -> None:
        super().__init__()
        memory.by_cell()  # before an autosave takes this cell's former output off the disk
        self._given: Settings = {}
        self._by_code: Settings = {}  # what later cells set, and so will again
        self._before: Settings = {}
        self._layer_names: set[str] = set()
        try:
            if not isinstance(backends, BackendPicker):
                self.picker = self._cleanup.enter_context(BackendPicker(backends, runtime=runtime))
            elif runtime:
                raise InputError("Give the runtime to the BackendPicker, which this panel then follows")
            else:
                self.picker = backends
            network, form = (getattr(model, "network", model) for model in (network, form))  # of a repair's result
            names = labels if class_names is None else class_names
            sources = Sources(network, inputs, names, shapes, samples, form, Pins(self.picker), self._hear_sources)
            self._assemble(sources, [] if self.picker is backends else [self.picker])
        except BaseException:
            self.close()
            raise

    def run(self, tab: str | None = None, *, wait: bool = True) -> Any:
        """Opens a tab and presses its button. With `wait`, returns the result or raises the error."""
        if self.closed:
            raise NnkitError(f"This {type(self).__name__} is closed. Make a new one.")
        page = self._open(tab)
        page.start()
        if not wait:
            return None
        self.wait()
        if error := page._failure[1].error:
            raise error
        return self.placement if isinstance(page, NetworkPage) else page.result

    def wait(self) -> None:
        """Returns when no work is left. An interrupt cancels the work."""
        self._bench.queue.wait()
        self._catch_up()

    def cancel(self) -> None:
        """Presses Cancel: stops the running job, and those that wait."""
        self._bench.queue.cancel()

    def code(self, tab: str | None = None) -> str:
        """Python that gives a tab's result without the widget or, while it has none, does what its button would."""
        self._bench.refresh()
        return self._page(tab).copy.text

    @property
    def config(self) -> Config:
        """What the backend controls describe. Assign a Config or ids to set them."""
        return self.picker.config

    @config.setter
    def config(self, config: ConfigLike) -> None:
        self.picker.config = config

    @property
    def network(self) -> Network | None:
        """The chosen network, or None while none can be read."""
        return None if (model := self._bench.sources.source.model).error else model.value

    @property
    def inputs(self) -> Arrays | None:
        """The chosen inputs, by name."""
        return None if (inputs := self._bench.sources.source.inputs).error else inputs.value

    @property
    def placement(self) -> pd.DataFrame | None:
        """Where each layer runs, as the Network tab shows it."""
        self._bench.pages["Network"].wait()
        return self._bench.pages["Network"].placement

    @property
    def outputs(self) -> Arrays | None:
        """The Run tab's last result."""
        return self._bench.pages["Run"].result

    @property
    def comparison(self) -> Comparison | None:
        """The Compare tab's last result."""
        return self._bench.pages["Compare"].result

    @property
    def evaluation(self) -> Evaluation | None:
        """The Evaluate tab's last result."""
        return self._bench.pages["Evaluate"].result

    @property
    def repair(self) -> Repair | None:
        """The Repair tab's last result."""
        return self._bench.pages["Repair"].result

    @property
    def profile(self) -> Profile | None:
        """The Profile tab's last result."""
        return self._bench.pages["Profile"].result

    @property
    def previous_profile(self) -> Profile | None:
        """The profile before the last, if it was of the same network."""
        return self._bench.pages["Profile"].previous

    @property
    def tuning(self) -> Tuning | None:
        """The Tune tab's last result."""
        return self._bench.pages["Tune"].result

    @property
    def stale(self) -> list[str]:
        """The tabs whose results were made with other settings than the present ones."""
        self._catch_up()
        return [title for title, page in self._bench.pages.items() if page.is_stale and title != "Network"]

    @property
    def busy(self) -> bool:
        """Whether a file is being read, or a job is running or waiting."""
        return self._bench.sources.busy or self._bench.queue.busy

    @property
    def error(self) -> BaseException | None:
        """Why the model or the input cannot be used, or else why the last job failed."""
        source, page = self._bench.sources.source, self._bench.last_started
        return source.model.error or source.inputs.error or (page and page.error)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {repr(self.network.name) if self.network else 'without a model'}>"

    def _assemble(self, sources: Sources, own_picker: list[BackendPicker]) -> None:
        self._bench = bench = Bench(sources, self.picker, self._save)
        bench.pages = {page.title: page(bench) for page in _PAGES}
        bench.openers = {title: partial(self._open, title) for title in self._TABS}
        self._tabs = widgets.Tab([bench.pages[title] for title in self._TABS], titles=self._TABS)
        controls = row(sources, *own_picker, css="nnkit-controls")
        self.children = [self._sheet, controls, self._tabs if len(self._TABS) > 1 else self._tabs.children[0]]
        self._cleanup.callback(dispose, controls, self._tabs, *bench.pages.values())
        self._cleanup.callback(bench.close)
        self.picker.observe(self._hear_picker, "revision")
        self._cleanup.callback(self.picker.unobserve, self._hear_picker, "revision")
        sources.wait()
        self._given = self._before = self._settings
        ended = threading.Event()
        watcher = threading.Thread(target=self._watch, args=[ended], name="nnkit watcher", daemon=True)
        watcher.start()
        self._cleanup.callback(watcher.join)
        self._cleanup.callback(ended.set)

    def _watch(self, ended: threading.Event) -> None:
        """Nothing announces a file that is overwritten. A large data set is looked at less often."""
        spent = 0.0
        while not ended.wait(max(_LOOK_SECONDS, 50 * spent)):
            started = time.thread_time()
            self._bench.look_outside()
            spent = min(time.thread_time() - started, 0.2)
            width = max(self._frame.width - _PADDING, 320) // _WIDTH_STEP * _WIDTH_STEP
            for part in descendants(self._tabs):
                if isinstance(part, Picture):
                    part.fit(width)

    def _catch_up(self) -> None:
        if not self.closed:
            self._bench.look_outside()
            self._bench.sources.wait()

    def _hear_picker(self, _: object) -> None:
        self._bench.refresh()

    def _hear_sources(self) -> None:
        if network := self.network:
            former, self._layer_names = self._layer_names, {layer.name for layer in network.layers}
            self.picker._clear_pins(former - self._layer_names)  # they belonged to the last model
        self._bench.refresh()

    def _open(self, tab: str | None) -> Page:
        page = self._page(tab)
        self._tabs.selected_index = self._TABS.index(page.title)
        return page

    def _page(self, tab: str | None) -> Page:
        title = self._TABS[self._tabs.selected_index or 0] if tab is None else str(tab).strip().capitalize()
        if title not in self._TABS:
            raise InputError(f"There is no tab {tab!r}. {suggest(title, self._TABS)}")
        return self._bench.pages[title]

    @property
    def _controls(self) -> dict[str, Any]:
        pages = (page for title, page in self._bench.pages.items() if title != "Network")
        own = {f"{page.title} {number}": one for page in pages for number, one in enumerate(page.controls)}
        return self._bench.sources.controls | {"Pins": Pins(self.picker)} | own

    @property
    def _settings(self) -> Settings:
        """A model that was passed in goes by its name."""
        settings = {title: control.value for title, control in self._controls.items()}
        given = getattr(self._bench.sources.model_field.value.given, "name", "")
        return {**settings, "Backends": self.picker._ticks, "Passed in": given}

    def _static_bundle(self, markup: str) -> dict[str, Any]:
        """With what a later kernel needs to take up the work, once there is any."""
        earlier = {**self._given, **self._by_code}
        changed = {
            title: now for title, now in self._settings.items() if now not in (self._given[title], earlier[title])
        }
        settings = {memory.SETTINGS: {"given": self._given, "changed": changed}}
        return super()._static_bundle(markup) | (settings if self._cell and memory.is_worth(changed, markup) else {})

    def _before_cell(self, info: Any) -> None:
        self._before = self._settings
        if self._cell and self._is_made_by(info) and self._saved:
            memory.leave(self._cell, self._static_bundle(self._static_html()), self._bench.pages["Repair"].repaired)
        super()._before_cell(info)

    def _after_cell(self, result: Any) -> None:
        is_new = self._cell is None
        super()._after_cell(result)
        if self.closed:
            return
        self._by_code = {**self._by_code, **{k: now for k, now in self._settings.items() if now != self._before[k]}}
        if is_new and self._cell and (found := memory.take(self._cell, self._given)):
            self._recall(found)
        self._bench.refresh()  # the code to copy goes by the notebook's variables

    def _recall(self, found: memory.Memory) -> None:
        """Where the cell's code has changed, or sets a control itself, that wins."""
        changed = {k: was for k, was in found.changed.items() if found.given.get(k) == self._given.get(k)}
        changed = {title: was for title, was in changed.items() if title not in self._by_code}
        with suppress(*NONSENSE):
            self.picker._ticks = changed["Backends"]
        for title, control in self._controls.items():
            with suppress(TraitError, *NONSENSE):
                control.value = changed[title]
        for title, page in self._bench.pages.items():
            page.recalled.value = "" if page.job else found.pages.get(title, "")
        self._bench.pages["Repair"].recall(found.repaired)

    def _static_html(self) -> Markup:
        sources = self._bench.sources
        data = html.facts(sources.described)
        pages = [self._bench.pages[title] for title in dict.fromkeys(["Network", *self._TABS])]
        parts = [
            data,
            *map(still, (sources.messages, sources.samples_box, sources.form_box)),
            self.picker._static_html(),
            *(page.static_html() for page in pages),
        ]
        spaced = (html.element("div", "margin-top:8px", part) for part in parts if part)
        return html.card(type(self).__name__, *spaced, subtitle="Run this cell in Jupyter to use its controls.")


class NetworkPanel(Workbench):
    """The workbench with only its Network tab."""

    _TABS = ("Network",)


class RunPanel(Workbench):
    """The workbench with only its Run tab."""

    _TABS = ("Run",)


class ComparePanel(Workbench):
    """The workbench with only its Compare tab."""

    _TABS = ("Compare",)


class ProfilePanel(Workbench):
    """The workbench with only its Profile tab."""

    _TABS = ("Profile",)


class TunePanel(Workbench):
    """The workbench with only its Tune tab."""

    _TABS = ("Tune",)
