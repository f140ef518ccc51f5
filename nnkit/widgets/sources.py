"""Choosing the model, its input, its class names, a data set and a second form."""

import os
import re
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import ipywidgets as widgets

from nnkit.candidates.modules import is_module
from nnkit.data.dataset import Dataset
from nnkit.data.images import RESIZES, SCALINGS
from nnkit.data.layouts import ARRAYS, TABLES, YAML
from nnkit.data.noting import Noted, has_changed
from nnkit.data.samples import PHOTOS, Preparation, Sample
from nnkit.display import html
from nnkit.formats.loading import NetworkLike
from nnkit.graph import Network
from nnkit.tensor import Arrays
from nnkit.widgets import code
from nnkit.widgets.data_sets import FILE, FORMS, INT8, ITSELF, Form, read_data_set, read_form, read_sample
from nnkit.widgets.fields import Choice, FileField
from nnkit.widgets.modules import Shared, read_export, read_shared
from nnkit.widgets.parts import button, column, markup, reveal, row, watch
from nnkit.widgets.picker import Pins
from nnkit.widgets.readings import EXAMPLE, RANDOM, Preparing, Reading, is_photo, read_inputs, read_labels, read_model
from nnkit.widgets.versions import folder_version, module_version

ModelLike = NetworkLike | None
LabelsLike = Sequence[str] | Mapping[int, str] | str | os.PathLike[str] | None
SAMPLE = re.compile(r"sample (\d{1,9})")  # as an Input, one of the data set
_UNREAD: Reading[Any] = Reading(None)


class Choices(NamedTuple):
    """All that the data controls say, with the versions of their files."""

    model: Choice
    shapes: str
    input: Choice
    preparing: Preparing
    is_real: bool
    labels: Choice
    samples: Choice
    data_edits: int
    form: str
    form_file: Choice
    module: Any
    module_version: Hashable


@dataclass(frozen=True)
class Source:
    """The choices, read."""

    model: Reading[Network] = _UNREAD
    inputs: Reading[Arrays] = _UNREAD
    labels: Reading[dict[int, str]] = _UNREAD
    data: Reading[Dataset] = _UNREAD
    form: Reading[Form] = _UNREAD
    is_bgr: bool = False  # the input
    module: Reading[Any] = _UNREAD
    shared: Reading[Shared] = _UNREAD  # the input, if there is a module

    @property
    def network(self) -> Network:
        return self.model.value

    @property
    def is_random(self) -> bool:
        return self.inputs.code == RANDOM

    @property
    def sample(self) -> Arrays | Sample:
        """The input, for whatever draws on it."""
        return Sample("Input", self.inputs.value, Preparation(channels="bgr")) if self.is_bgr else self.inputs.value

    @property
    def input_code(self) -> str:
        """The expression for the model's input."""
        return "x" if self.shared.error or not self.shared.value else self.shared.value.expression

    @property
    def unseen(self) -> list[int]:
        """The numbers of the samples that the form was not fitted to: figures from the others would flatter it."""
        return [number for number in range(len(self.data.value)) if number not in self.form.value.fitted_to]

    @property
    def of_input(self) -> list[Reading]:
        """What the input's code needs, in order."""
        return [self.model, *self._of_data * self.inputs.code.startswith("x = data["), self.inputs]

    @property
    def of_form(self) -> list[Reading]:
        return [self.model, *self._of_data * bool(self.form.value.fitted_to), self.form]

    @property
    def of_data_set(self) -> list[Reading]:
        return [self.model, *self._of_data, self.form]

    @property
    def _of_data(self) -> list[Reading]:
        return [self.labels, self.data]

    def following(self, chosen: Choices, is_first_model: bool) -> "Source":
        """Reads only what has changed."""
        has_module = chosen.module is not None
        read: Callable[..., Any] = partial(read_export, chosen.module) if has_module else read_model
        model = self.model.following(
            (chosen.model, chosen.shapes), "the model", lambda: read(chosen.model, chosen.shapes)
        )
        labels = self.labels.following(
            (model.key, chosen.labels), "the class names", lambda: read_labels(model, chosen.labels)
        )
        data = self.data.following(
            (model.key, chosen.samples, chosen.data_edits, chosen.preparing, labels.key),
            "the samples",
            lambda: read_data_set(model, chosen.samples, chosen.preparing, labels),
        )
        form = self.form.following(
            (model.key, chosen.form, {INT8: data.key, FILE: chosen.form_file}.get(chosen.form)),
            "the other form",
            lambda: read_form(chosen.form, model, data, chosen.form_file, chosen.shapes),
        )
        if sample := SAMPLE.fullmatch(chosen.input.path):
            key: tuple = data.key, int(sample[1])
            read = partial(read_sample, model, data, int(sample[1]))
            is_bgr = not data.error and data.value[0].is_bgr
        else:
            how, is_real = (chosen.preparing, False) if is_photo(chosen.input.path) else (Preparing(), chosen.is_real)
            key, is_bgr = (model.key, chosen.input, how, is_real), bool(how.channels)
            read = partial(read_inputs, model, chosen.input, how, is_real, is_first_model)
        if not has_module:
            return Source(model, self.inputs.following(key, "the input", read), labels, data, form, is_bgr)

        def share() -> tuple[Shared, str]:
            if not sample:
                return read_shared(chosen.module, model, chosen.input, how)
            arrays, line = read()
            return Shared(data.value[int(sample[1])], arrays), line

        line = code.of_object("module", chosen.module, "the PyTorch module")
        module = self.module.following(chosen.module_version, "the module", lambda: (chosen.module, line))
        shared: Reading[Any] = self.shared.following(key, "the input", share)
        inputs = shared if shared.error else replace(shared, _value=shared.value.for_export)
        return Source(model, inputs, labels, data, form, is_bgr, module, shared)


class Sources(widgets.VBox):
    """`source` follows the controls and their files. It is read on a thread, so that the kernel still hears clicks."""

    def __init__(
        self,
        model: ModelLike,
        inputs: Any,
        labels: LabelsLike,
        shapes: Mapping | None,
        samples: Any,
        form: ModelLike,
        pins: Pins,
        on_change: Callable[[], None],
    ) -> None:
        self.source, self.module = Source(), model if is_module(model) else None
        if self.module is not None:  # only its export has layers to show, run and quantize
            model, form = (None, form) if form == INT8 else (form, None)
        self.model_field = FileField("Model", model, ".tflite,.onnx", self.follow)
        self.input_field = FileField("Input", inputs, ".npy,.npz,image/*", self.follow)
        self.labels_field = FileField("Class names", labels, ".txt,.csv,.json", self.follow)
        self.shapes = widgets.Text(repr(dict(shapes)) if shapes else "", description="Shapes", continuous_update=False)
        self.shapes.placeholder = 'the file\'s own, or like {"x": (1, 3, 48, 192)}'
        scalings = [("the file's, or plain pixels", ""), *zip(SCALINGS, SCALINGS, strict=True)]
        self.scaling = widgets.Dropdown(options=scalings)
        self.scaling.description, self.scaling.tooltip = "Scaling", "The real values that the model wants for a photo"
        resizes = [(way.replace("-top-", ", top "), way * (way != RESIZES[0])) for way in RESIZES]
        self.resize = widgets.Dropdown(
            options=resizes, description="Resize", tooltip="How a photo gets the input's size"
        )
        self.channels = widgets.Dropdown(options=[("RGB", ""), ("BGR", "bgr")], description="Channels")
        self._photos = column(*(row(one, css="nnkit-file") for one in (self.scaling, self.resize, self.channels)))
        self.is_real = widgets.Checkbox(False, description="Quantize real values", indent=False)
        version = partial(folder_version, suffixes={*PHOTOS, *ARRAYS, *TABLES, *YAML, ".json"})
        self.samples_field = FileField("Samples", samples, "", self.follow, version)
        kind = ITSELF if form is None else INT8 if form == INT8 else FILE
        self.form = widgets.Dropdown(
            options=FORMS.items(), value=kind, description="Form", tooltip="What the candidates run"
        )
        self.form_field = FileField("File", form if kind == FILE else None, ".tflite,.onnx", self.follow)
        self._samples_notes, self._form_notes = markup(), markup()
        self.samples_box = column(self.samples_field, self._samples_notes)
        self.form_box = column(row(self.form, css="nnkit-file"), self.form_field, self._form_notes)
        self.fields = [self.model_field, self.input_field, self.labels_field, self.samples_field, self.form_field]
        watch([self.shapes, self.scaling, self.resize, self.channels, self.is_real, self.form], self.follow)
        # What describes one model would be wrong for the next. With each is its empty value.
        self._of_model = {
            "Shapes": (self.shapes, ""),
            "Scaling": (self.scaling, ""),
            "Resize": (self.resize, ""),
            "Channels": (self.channels, ""),
            "Quantize real values": (self.is_real, False),
            "Class names": (self.labels_field, None),
            "Form's File": (self.form_field, None),
            "Pins": (pins, {}),
        }
        self._described = self._first_model = self.model_field.value.identity
        self._set_aside: dict[str, Any] = {}
        self._on_change, self._lock, self._is_setting = on_change, threading.RLock(), False
        self._reader = ThreadPoolExecutor(1, "nnkit reader")
        self._data_edits = 0
        self._edited: Noted = {}
        self._wanted: Choices | None = None
        self._read_for: Choices | None = None
        self._last_read: Future[None] | None = None
        self.messages, self._cleared = markup(), markup(css="nnkit-grow")
        self._offer = row(self._cleared, button(self._use_again, description="Use again"))
        reveal(self._offer, False)
        fields = [self.model_field, row(self.shapes, css="nnkit-file"), self.input_field]
        fields += [self._photos, self.is_real, self.labels_field]
        super().__init__([markup(html.element("b", "", "Data")), *fields, self._offer, self.messages])

    @property
    def busy(self) -> bool:
        return self._wanted is not self._read_for

    @property
    def controls(self) -> dict[str, widgets.Widget]:
        """By their titles. The model's is first, since setting it clears others."""
        others = [self.shapes, self.scaling, self.resize, self.channels, self.is_real, self.form]
        return {control.description: control for control in [*(field.text for field in self.fields), *others]}

    @property
    def described(self) -> dict[str, Any]:
        """What is set, and counts."""
        idle = self.form.value != FILE and self.form_field.text
        return {title: one.value for title, one in self.controls.items() if one.value and one is not idle}

    def follow(self) -> None:
        """Starts to read whatever has changed, in the controls or on disk."""
        with self._lock:
            if self._is_setting:
                return
            self._change_model(model := self.model_field.value)
            preparing = Preparing(self.scaling.value, self.resize.value, self.channels.value)
            settings = self.shapes.value, self.input_field.value, preparing, self.is_real.value
            if (places := self.source.data.places) is not self._edited and has_changed(places):
                self._edited, self._data_edits = places, self._data_edits + 1
            story = self.samples_field.value, self._data_edits, self.form.value, self.form_field.value
            module = self.module, None if self.module is None else module_version(self.module)
            if (wanted := Choices(model, *settings, self.labels_field.value, *story, *module)) == self._wanted:
                return
            self._wanted = wanted
            self._last_read = self._reader.submit(self._read, wanted)

    def wait(self) -> None:
        """Until `source` is what the controls and the disk now say."""
        self.follow()
        while self._last_read and not self._last_read.done():
            self._last_read.result()

    def stop(self) -> None:
        with self._lock:
            self._is_setting = True
        self._reader.shutdown()

    def _change_model(self, model: Choice) -> None:
        """A path that leads nowhere is no other model, but a slip."""
        if model.identity in (None, self._described):
            return
        if self._described is None:
            self._first_model = model.identity
        else:
            values = {title: control.value for title, (control, _) in self._of_model.items()}
            self._set({title: empty for title, (_, empty) in self._of_model.items()})
            self._set_aside = {title: was for title, was in values.items() if was != self._of_model[title][0].value}
            self._cleared.value = html.muted(f"Cleared for this model: {', '.join(self._set_aside)}.")
            reveal(self._offer, self._set_aside)
        self._described = model.identity

    def _use_again(self) -> None:
        with self._lock:
            self._set(self._set_aside)
        reveal(self._offer, False)
        self.follow()

    def _set(self, values: Mapping[str, Any]) -> None:
        self._is_setting = True
        for title, value in values.items():
            self._of_model[title][0].value = value
        self._is_setting = False

    def _read(self, chosen: Choices) -> None:
        if chosen is not self._wanted:
            return
        if self._read_for:
            self._on_change()
        self.source = self.source.following(chosen, chosen.model.identity == self._first_model)
        self._read_for = chosen
        self._present(chosen, self.source)
        self._on_change()

    def _present(self, chosen: Choices, source: Source) -> None:
        self.messages.value = html.join(reading.notes for reading in (source.model, source.inputs, source.labels))
        self._samples_notes.value, self._form_notes.value = source.data.notes, source.form.notes
        reveal(self.form_field, chosen.form == FILE)
        has_photos = is_photo(chosen.input.path) and not SAMPLE.fullmatch(chosen.input.path)
        has_arrays = not is_photo(chosen.input.path) and (chosen.input.path or chosen.input.given is not None)
        is_quantized = not source.model.error and any(t.quantization for t in source.network.input_tensors)
        reveal(self.shapes, chosen.model.path)
        reveal(self._photos, has_photos or is_photo(chosen.samples.path))
        reveal(self.is_real, has_arrays and is_quantized and (chosen.is_real or source.inputs.error))
        if chosen.input.given is not None and not source.is_random:
            otherwise = "the one passed in"
        else:
            otherwise = f"{'a digit' if source.model.code == EXAMPLE else 'random data'}; or a photo, .npy or .npz"
        self.input_field.text.placeholder = otherwise
        usual = "the example; or" if self.module is None else "the module's export:"
        self.model_field.text.placeholder = (
            f"{usual} a .tflite or .onnx path" if chosen.model.given is None else "the one passed in"
        )
        default = (
            "those passed in" if chosen.samples.given is not None else "500 digits" * (source.model.code == EXAMPLE)
        )
        self.samples_field.text.placeholder = f"{default}; or " * bool(default) + "a folder, a .npz file or a data.yaml"
        self.form_field.text.placeholder = (
            "a .tflite or .onnx path" if chosen.form_file.given is None else "the one passed in"
        )
        own = "the model's own" if not source.model.error and source.network.class_names else "none"
        self.labels_field.text.placeholder = (
            f"{own}; or a file of class names" if chosen.labels.given is None else "those passed in"
        )
