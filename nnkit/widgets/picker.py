"""Choosing backends, their order and their options."""

import math
import threading
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import ipywidgets as widgets
import traitlets
from markupsafe import Markup

from nnkit.display import html, text
from nnkit.errors import InputError, collecting_warnings, suggest
from nnkit.runtime import (
    BackendInfo,
    BackendOptions,
    Config,
    ConfigLike,
    Option,
    Runtime,
    Value,
    as_config,
    check_runtime,
    registry,
    resolve,
)
from nnkit.runtime.registry import Registration
from nnkit.widgets.messages import warning_notes
from nnkit.widgets.parts import button, column, dispose, markup, reveal, row, watch
from nnkit.widgets.root import Root
from nnkit.widgets.versions import code_version, file_version, successor

FALLBACK = "CpuRef"
GONE = (
    "{} is gone: its `with` block ended, its runtime closed or it was deregistered. To keep a block open over several "
    "cells, write kept = contextlib.ExitStack() and kept.enter_context(...), and later kept.close()."
)
OUTDATED = "{0} was defined again in the notebook, but its former code still runs here. Register it again."


class OptionControls(widgets.VBox):
    """`baseline` is what each option is when a Config does not set it."""

    def __init__(self, options: Sequence[Option], baseline: Mapping[str, Value], on_change: Callable[[], None]) -> None:
        self.controls = {option.name: _control(option, baseline[option.name]) for option in options}
        self._baseline = {name: control.value for name, control in self.controls.items()}
        watch(self.controls.values(), on_change)
        lines = [
            row(markup(html.name(option.name), "nnkit-option-name"), control, _help(option), css="nnkit-option")
            for option, control in zip(options, self.controls.values(), strict=True)
        ]
        super().__init__(lines, _dom_classes=["nnkit-options"])

    @property
    def changed(self) -> dict[str, Value]:
        return {name: control.value for name, control in self.controls.items() if control.value != self._baseline[name]}


def _control(option: Option, value: Value) -> widgets.Widget:
    if option.type is bool:
        return widgets.Checkbox(value, indent=False)
    if option.choices:
        numbered = [(f"{number}: {choice}", number) for number, choice in enumerate(option.choices)]
        listed = dict.fromkeys([*option.choices, value])
        return widgets.Dropdown(options=numbered if option.type is int else list(listed), value=value)
    if option.type is str:
        return widgets.Text(value, continuous_update=False)
    if option.range and all(map(math.isfinite, option.range)):
        bounded = widgets.BoundedIntText if option.type is int else widgets.BoundedFloatText
        return bounded(value, min=option.type(option.range[0]), max=option.type(option.range[1]))
    return (widgets.IntText if option.type is int else widgets.FloatText)(value)


def _help(option: Option) -> widgets.HTML:
    return markup(html.muted(option.help, f" Takes {option.allowed}." if option.range else ""), "nnkit-help")


class Departed(NamedTuple):
    """How a ticked backend was set when it left. It is set so again if it comes back, as it does once mended."""

    position: int
    options: dict[str, Value]


class BackendRow(widgets.VBox):
    """`version` differs whenever what runs under this id may."""

    def __init__(self, backend_id: str, info: BackendInfo, entry: Registration, picker: "BackendPicker") -> None:
        self.backend_id, self.info, self.entry = backend_id, info, entry
        self._serial = object()
        self.version = self.present_version()
        baseline = picker._settings(backend_id, info)
        self.chosen = widgets.Checkbox(False, indent=False, disabled=not info.available, tooltip=f"Use {backend_id}")
        self.options = OptionControls(info.options, baseline, picker._changed)
        self.unfolded = widgets.ToggleButton(False, tooltip=f"{backend_id}'s options", disabled=not info.options)
        self.earlier = button(lambda: picker._move(self, -1), icon="arrow-up", tooltip=f"Move {backend_id} up")
        self.later = button(lambda: picker._move(self, 1), icon="arrow-down", tooltip=f"Move {backend_id} down")
        watch([self.chosen], picker._ticked)
        watch([self.unfolded], self.refresh)
        about = info.description if info.available else f"Unavailable: {info.description}"
        titled = Markup('<span title="{0}">{0}</span>').format(about or info.origin)
        line = row(
            self.chosen,
            markup(html.backend_badge(backend_id), "nnkit-badge"),
            markup(html.muted(titled), "nnkit-about"),
            self.unfolded,
            self.earlier,
            self.later,
            css="nnkit-backend" if info.available else "nnkit-backend nnkit-unavailable",
        )
        super().__init__([line, self.options])

    def present_version(self) -> Hashable:
        factory, file = self.entry.factory, self.entry.file
        return self._serial, code_version(factory), code_version(successor(factory)), file and file_version(file)

    def refresh(self) -> None:
        changed = len(self.options.changed)
        self.unfolded.description = f"Options ({changed})" if changed else "Options"
        self.unfolded.icon = "caret-down" if self.unfolded.value else "caret-right"
        reveal(self.options, self.unfolded.value)


class BackendPicker(Root):
    """Backends in order of preference, with their options. `config` is what the controls describe.

    It offers the backends of `runtime` while that is open, and otherwise follows the registry as plug-ins come and go.
    `revision` is a trait that goes up at every change, for `observe`.
    """

    revision = traitlets.Int(0)

    def __init__(self, backends: ConfigLike | None = None, *, runtime: Runtime | None = None) -> None:
        super().__init__()
        self._runtime = runtime
        self._rows: dict[str, BackendRow] = {}
        self._pin: dict[str, str] = {}
        self._base = Config(FALLBACK)  # carries what has no control, such as passes
        self._departed: dict[str, Departed] = {}
        self._warnings: list[str] = []
        self._lock = threading.RLock()
        self._quiet = False
        self._list, self._notes = column(), markup()
        self._unpin = button(lambda: self._clear_pins(self._pin), _dom_classes=["nnkit-link"])
        title = markup(html.element("b", "", "Backends ") + html.muted("in order of preference"), "nnkit-grow")
        self.children = [self._sheet, row(title, self._unpin), self._list, self._notes]
        self._cleanup.callback(dispose, *self.children)
        try:
            check_runtime(runtime)
            self._runtime_options = runtime.recipe().options if runtime else ()
            self._list_backends()
            self.config = self._first_choice() if backends is None else backends
        except BaseException:
            self.close()
            raise
        self._cleanup.callback(registry.subscribe(self._hear_registry))
        if runtime:
            self._cleanup.callback(runtime.on_close(self._follow_registry))

    @property
    def config(self) -> Config:
        """What the controls describe. Assign a Config or ids to set them."""
        if not (chosen := list(self._chosen)):
            raise InputError("No backend is chosen. Tick one or more.")
        options = self._options_of({*chosen, *self._pin.values()})
        return self._base.replace(backends=chosen, options=options, pin=self._pin)

    @config.setter
    def config(self, backends: ConfigLike) -> None:
        config = as_config(backends)
        for name in (*config.backends, *config.pin.values()):
            self._check_known(name)
        self._quiet, self._departed = True, {}
        try:
            for name, line in self._rows.items():
                line.chosen.value = name in config.backends and line.info.available
                for option, value in self._settings(name, line.info, config).items():
                    line.options.controls[option].value = value
        finally:
            self._quiet = False
        *preferred, last = order = list(dict.fromkeys(config.backends))
        others = [name for name in self._rows if name not in order]
        order = [*preferred, *others, last] if last == FALLBACK else [*order, *others]
        self._rows, self._pin, self._base = {name: self._rows[name] for name in order}, config.pin, config
        self._changed()

    @property
    def available(self) -> list[str]:
        """The ids of the backends that work here, in the order shown."""
        return [name for name, line in self._rows.items() if line.info.available]

    def pin(self, layer: str, backend: str | None) -> None:
        """Sends a layer to a backend or, given None, lets the order of preference decide again."""
        if backend is not None:
            self._check_known(backend)
        self._pin = {name: to for name, to in (self._pin | {layer: backend}).items() if to is not None}
        self._changed()

    def __repr__(self) -> str:
        return f"<BackendPicker: {', '.join(self._chosen)}>"

    def _static_html(self) -> Markup:
        rows = [
            (html.backend_badge(name), ", ".join(f"{key}={value!r}" for key, value in line.options.changed.items()))
            for name, line in self._chosen.items()
        ]
        return html.card("Backends", html.table(["", ""], rows), subtitle="in order of preference")

    @property
    def _chosen(self) -> dict[str, BackendRow]:
        return {name: line for name, line in self._rows.items() if line.chosen.value}

    def _check_known(self, backend_id: str) -> None:
        if backend_id not in self._rows:
            raise InputError(f"There is no backend {backend_id!r}. {suggest(backend_id, self._rows)}")

    def _options_of(self, backend_ids: set[str]) -> list[BackendOptions]:
        changed = {name: line.options.changed for name, line in self._rows.items() if name in backend_ids}
        return [BackendOptions(name, **values) for name, values in changed.items() if values]

    def _settings(self, name: str, info: BackendInfo, config: Config | None = None) -> dict[str, Value]:
        of_runtime = self._runtime_options
        return resolve(name, info.options, (*of_runtime, *(config.options if config else ())))

    def _first_choice(self) -> Config:
        """The first accelerator that works here, falling back to the reference."""
        others = [name for name in self.available if name != FALLBACK]
        return Config(others[:1] + [FALLBACK] * (FALLBACK in self._rows))

    def _follow_registry(self) -> None:
        self._runtime = None
        self._list_backends()

    def _hear_registry(self) -> None:
        if self._runtime is None:
            self._list_backends()

    def _follow_code(self) -> None:
        """Takes in cells that were run again, and plug-ins' files that were written again."""
        with self._lock:
            versions = {line: line.present_version() for line in self._rows.values()}
            outdated = [line for line, version in versions.items() if line.version != version]
            for line in outdated:
                line.version = versions[line]
        if outdated:
            self._changed()

    def _list_backends(self) -> None:
        with collecting_warnings() as warnings, nullcontext(self._runtime) if self._runtime else Runtime() as runtime:
            infos, entries = runtime.device_spec.backends, runtime.registrations
        with self._lock:
            kept = {name: line for name, line in self._rows.items() if infos.get(name) == line.info}
            gone = [line for name, line in self._rows.items() if name not in kept]
            for position, line in enumerate(self._rows.values()):
                if line in gone and line.chosen.value:
                    self._departed[line.backend_id] = Departed(position, line.options.changed)
            lines = list(kept.values())
            for name in (name for name in infos if name not in kept):
                self._admit(BackendRow(name, infos[name], entries[name], self), lines)
            self._rows = {line.backend_id: line for line in lines}
            self._pin, self._warnings = {layer: to for layer, to in self._pin.items() if to in kept}, warnings
        self._changed()
        dispose(*gone)

    def _admit(self, line: BackendRow, lines: list[BackendRow]) -> None:
        ends_in_fallback = bool(self._rows) and lines[-1:] == [self._rows.get(FALLBACK)]
        position = len(lines) - ends_in_fallback  # behind that, a newcomer would get no layer
        if line.info.available and line.backend_id in self._departed:
            position, options = self._departed.pop(line.backend_id)
            self._quiet, line.chosen.value = True, True
            for option in line.info.options:
                if option.name in options and option.accept(options[option.name]) is not None:
                    line.options.controls[option.name].value = options[option.name]
            self._quiet = False
        lines.insert(position, line)

    def _move(self, line: BackendRow, step: int) -> None:
        order = list(self._rows)
        position = order.index(line.backend_id)
        order.insert(max(position + step, 0), order.pop(position))
        self._rows = {name: self._rows[name] for name in order}
        self._changed()

    def _remarks(self) -> Iterator[str]:
        yield from self._warnings
        yield from (GONE.format(name) for name in self._departed if name not in self._rows)
        for name, line in self._rows.items():
            is_used = line.chosen.value or name in self._pin.values()
            if is_used and successor(line.entry.factory):
                yield OUTDATED.format(name)
            if line.options.changed and not is_used:
                yield f"{name} is not ticked, so its options have no effect, unless it is a comparison's reference."

    def _clear_pins(self, layers: Container[str]) -> None:
        if (kept := {layer: to for layer, to in self._pin.items() if layer not in layers}) != self._pin:
            self._pin = kept
            self._changed()

    def _ticked(self) -> None:
        if not self._quiet:
            self._departed = {}  # the user has moved on
        self._changed()

    def _changed(self) -> None:
        if self._quiet:
            return
        self._list.children = lines = list(self._rows.values())
        for line in lines:
            line.refresh()
        self._unpin.description = f"Unpin {text.count(len(self._pin), 'layer')}"
        reveal(self._unpin, self._pin)
        self._notes.value = warning_notes(self._remarks())
        self._save()
        self.revision += 1
