"""Choosing backends, their order and their options."""

import math
import threading
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import ipywidgets as widgets
import traitlets
from markupsafe import Markup

from nnkit.display import html, text
from nnkit.errors import InputError, collecting_warnings, suggest
from nnkit.files import file_version
from nnkit.runtime import (
    BackendInfo,
    BackendOptions,
    Config,
    ConfigLike,
    Option,
    Recipe,
    Runtime,
    Value,
    as_config,
    check_runtime,
    registry,
    resolve,
)
from nnkit.runtime.plugins.keeping import edited_blocks
from nnkit.runtime.plugins.neighbours import neighbours
from nnkit.runtime.registry import Registration
from nnkit.widgets.attempt import Outcome, after, ask
from nnkit.widgets.messages import warning_notes
from nnkit.widgets.parts import button, column, dispose, markup, reveal, row, watch
from nnkit.widgets.root import Root
from nnkit.widgets.versions import code_version, successor, variables_version

FALLBACK = "CpuRef"
PROBING_SECONDS = 120
GONE = (
    "{} is gone: its `with` block ended, it was closed, or it did not load again. To have it over several cells, write "
    "nk.dynamic_backends(...).keep() or nk.remote(...).keep()."
)
OUTDATED = "{0} has been edited, but its former code still runs here. Run the cell that loads it again."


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


class Pins:
    """A picker's, as if they were a control."""

    def __init__(self, picker: "BackendPicker") -> None:
        self._picker = picker

    @property
    def value(self) -> dict[str, str]:
        return dict(self._picker._pin)

    @value.setter
    def value(self, pin: Mapping[str, str]) -> None:
        self._picker._set_pins(pin)


class Departed(NamedTuple):
    """How a ticked backend was set when it left. It is set so again if it comes back, as it does once mended."""

    position: int
    options: dict[str, Value]


class BackendRow(widgets.VBox):
    """`version` differs whenever what runs under this id may. It counts as available until it has said otherwise."""

    def __init__(self, backend_id: str, entry: Registration, options: Sequence[Option], picker: "BackendPicker"):
        self.backend_id, self.entry = backend_id, entry
        self.info = BackendInfo(entry.origin, entry.dynamic, True, "Starting…", tuple(options))
        self.probe: Future[Outcome] | None = None
        self._serial = object()
        self.variables = self.variables_seen = variables_version(entry.factory)
        self.version = self.present_version()
        self.chosen = widgets.Checkbox(False, indent=False, tooltip=f"Use {backend_id}")
        self.options = OptionControls(options, picker._settings(backend_id, self.info), picker._changed)
        self.unfolded = widgets.ToggleButton(False, tooltip=f"{backend_id}'s options", disabled=not options)
        self.earlier = button(lambda: picker._move(self, -1), icon="arrow-up", tooltip=f"Move {backend_id} up")
        self.later = button(lambda: picker._move(self, 1), icon="arrow-down", tooltip=f"Move {backend_id} down")
        watch([self.chosen], picker._ticked)
        watch([self.unfolded], self.refresh)
        self._about = markup(css="nnkit-about")
        badge = markup(html.backend_badge(backend_id), "nnkit-badge")
        self._line = row(self.chosen, badge, self._about, self.unfolded, self.earlier, self.later, css="nnkit-backend")
        super().__init__([self._line, self.options])

    @property
    def is_outdated(self) -> bool:
        """Whether its file or its cell now has other code than what runs."""
        return bool(successor(self.entry.factory)) or any(file_version(path) != was for path, was in self.entry.read)

    def stands_for(self, entry: Registration | None) -> bool:
        """Each runtime reads the plug-ins of the search path for itself."""
        is_same_file = entry and entry.read and entry.read == self.entry.read and self.backend_id not in registry
        return entry == self.entry or bool(is_same_file)

    def present_version(self) -> Hashable:
        factory, files = self.entry.factory, tuple(file_version(path) for path, _ in self.entry.read)
        code = code_version(factory), code_version(successor(factory)), files
        return self._serial, code, self.variables

    def take_answer(self) -> None:
        if self.probe and self.probe.done():
            outcome, self.probe = self.probe.result(), None
            why = f"it did not answer within {PROBING_SECONDS} s" if outcome.was_cancelled else str(outcome.error)
            self.info = outcome.value or replace(self.info, available=False, description=why)

    def refresh(self) -> None:
        info, changed = self.info, len(self.options.changed)
        about = info.description if info.available else f"Unavailable: {info.description}"
        self._about.value = html.muted(Markup('<span title="{0}">{0}</span>').format(about or info.origin))
        self.chosen.disabled = not info.available
        (self._line.remove_class if info.available else self._line.add_class)("nnkit-unavailable")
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
        self._skipped: dict[Path, Hashable] = {}  # plug-ins' files, with their versions
        self._lock = threading.RLock()
        self._quiet, self._users = False, 0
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
        for name in config._backend_ids:
            self._check_known(name)
        with self._quietly():
            self._departed = {}
            for name, line in self._rows.items():
                line.chosen.value = name in config.backends and line.info.available
                for option, value in self._settings(name, line.info, config).items():
                    line.options.controls[option].value = value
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

    def _having(self, option: str) -> list[str]:
        """The backends in use that declare it."""
        used = dict.fromkeys([*self._chosen, *self._pin.values()])
        return [name for name in used if name in self._rows and option in self._rows[name].options.controls]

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

    def _after_cell(self, result: Any) -> None:
        super()._after_cell(result)
        if not self.closed:
            self._follow_code(after_cell=True)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        """What backends themselves write meanwhile, such as a count of their calls, outdates nothing."""
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                for line in self._rows.values():
                    line.variables_seen = variables_version(line.entry.factory)

    def _follow_code(self, after_cell: bool = False) -> None:
        """Takes in cells that were run again, variables that were set, and plug-ins' files that were written."""
        with self._lock:
            for line in self._rows.values() if after_cell or not self._users else ():
                if (variables := variables_version(line.entry.factory)) != line.variables_seen:
                    line.variables = line.variables_seen = variables
            versions = {line: line.present_version() for line in self._rows.values()}
            outdated = [line for line, version in versions.items() if line.version != version]
            for line in outdated:
                line.version = versions[line]
        is_mended = any(file_version(path) != was for path, was in self._skipped.items())
        if not self._runtime and (is_mended or edited_blocks() or any(line.entry.read for line in outdated)):
            self._list_backends()
        elif outdated:
            self._changed()

    def _list_backends(self) -> None:
        with collecting_warnings() as warnings, nullcontext(self._runtime) if self._runtime else Runtime() as runtime:
            entries, options, recipe = runtime.registrations, runtime.declared_options(), runtime.recipe()
            self._skipped = {Path(path): file_version(path) for path in runtime.skipped}
            self._skipped |= {file: was for path in self._skipped for file, was in neighbours(path).items()}
        with self._lock:
            kept = {name: line for name, line in self._rows.items() if line.stands_for(entries.get(name))}
            gone = [line for name, line in self._rows.items() if name not in kept]
            for line in gone:
                self._untick(line)
            lines = list(kept.values())
            for name in (name for name in entries if name not in kept):
                self._admit(BackendRow(name, entries[name], options.get(name, ()), self), lines)
            self._rows = {line.backend_id: line for line in lines}
            self._pin, self._warnings = {layer: to for layer, to in self._pin.items() if to in entries}, warnings
        for line in lines:
            line.probe = line.probe or self._probe(line, recipe)
        self._take_answers()
        dispose(*gone)

    def _probe(self, line: BackendRow, recipe: Recipe) -> "Future[Outcome]":
        """On a thread, since it may hang. Unless the runtime is the user's, it has its own, to last as long."""
        given, is_overdue = self._runtime, after(PROBING_SECONDS)

        def describe() -> BackendInfo:
            with nullcontext(given) if given else recipe.build() as runtime:
                return runtime.describe(line.backend_id)

        def should_stop(so_far: Outcome) -> bool:
            return self.closed or line.comm is None or is_overdue(so_far)

        return ask(describe, should_stop, self._take_answers, is_patient=True)

    def _take_answers(self) -> None:
        with self._lock:
            for line in self._rows.values():
                line.take_answer()
                (self._tick_again if line.info.available else self._untick)(line)
        if not self.closed:
            self._changed()

    def _admit(self, line: BackendRow, lines: list[BackendRow]) -> None:
        ends_in_fallback = bool(self._rows) and lines[-1:] == [self._rows.get(FALLBACK)]
        position = len(lines) - ends_in_fallback  # behind that, a newcomer would get no layer
        lines.insert(self._departed.get(line.backend_id, Departed(position, {})).position, line)

    def _untick(self, line: BackendRow) -> None:
        if line.chosen.value:
            self._departed[line.backend_id] = Departed(list(self._rows).index(line.backend_id), line.options.changed)
            with self._quietly():
                line.chosen.value = False

    def _tick_again(self, line: BackendRow) -> None:
        if departed := self._departed.pop(line.backend_id, None):
            with self._quietly():
                line.chosen.value = True
                for option in line.info.options:
                    if option.name in departed.options and option.accept(departed.options[option.name]) is not None:
                        line.options.controls[option.name].value = departed.options[option.name]

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        with self._lock:
            self._quiet = True
            try:
                yield
            finally:
                self._quiet = False

    @property
    def _ticks(self) -> list[Any]:
        """The ticked backends with their options, as JSON holds them. One that is not here is ticked when it comes."""
        chosen = {name: line.options.changed for name, line in self._chosen.items()}
        order = list(chosen)
        for name, (position, options) in self._departed.items():
            chosen[name] = options
            order.insert(sum(list(self._rows).index(one) < position for one in self._chosen), name)
        return [[name, chosen[name]] for name in order]

    @_ticks.setter
    def _ticks(self, ticks: list[Any]) -> None:
        present = [name for name, _ in ticks if name in self._rows] or [FALLBACK]
        self.config = self._base.replace(backends=present, options=(), pin=self._pin)
        self._departed = {name: Departed(place, options) for place, (name, options) in enumerate(ticks)}
        self._take_answers()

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
            if is_used and line.is_outdated:
                yield OUTDATED.format(name)
            if line.options.changed and not is_used:
                yield f"{name} is not ticked, so its options have no effect, unless it is a comparison's reference."

    def _set_pins(self, pin: Mapping[str, str]) -> None:
        if (possible := {layer: to for layer, to in pin.items() if to in self._rows}) != self._pin:
            self._pin = possible
            self._changed()

    def _clear_pins(self, layers: Container[str]) -> None:
        self._set_pins({layer: to for layer, to in self._pin.items() if layer not in layers})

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
