"""What the controls for a data set and for a second form of the model describe, once it is read."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nnkit import examples
from nnkit.data.arrays import bind_inputs
from nnkit.data.data_sets import SampleFiles, Samples, read_labels, read_samples
from nnkit.data.labels import fitted
from nnkit.errors import InputError, warn
from nnkit.evaluation.answers import has_answer
from nnkit.graph import Network
from nnkit.progress import Progress
from nnkit.quantization.quantize import quantize
from nnkit.tensor import Arrays
from nnkit.widgets import code
from nnkit.widgets.fields import Choice
from nnkit.widgets.readings import EXAMPLE, Missing, Reading, is_photo, read_model, warn_of_clipping

ITSELF, INT8, FILE = "", "int8", "file"
FORMS = {"the model itself": ITSELF, "the model, quantized to int8": INT8, "another file": FILE}
MOST_FITTED = 100  # samples, for quantizing


@dataclass(frozen=True, eq=False)
class DataSet:
    """`numbers` are the samples' places in the whole set, if this is a part of one."""

    samples: Samples
    labels: Sequence[Any] | None
    numbers: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, number: int) -> Arrays:
        return next(iter(self.only([number]).samples))

    def only(self, numbers: Iterable[int]) -> "DataSet":
        listed = list(numbers)
        labels = None if self.labels is None else [self.labels[number] for number in listed]
        if isinstance(self.samples, SampleFiles):
            return DataSet(
                dataclasses.replace(self.samples, names=[self.samples.names[n] for n in listed]), labels, listed
            )
        return DataSet([self.samples[number] for number in listed], labels, listed)

    def name(self, number: int) -> str:
        return str(self.samples.names[number]) if isinstance(self.samples, SampleFiles) else ""


@dataclass(eq=False)
class Form:
    """The network that the candidates run. One that has to be made is made once, by the first job that needs it."""

    name: str
    make: Callable[[Progress], Network]
    fitted_to: Sequence[int] = ()
    _network: Network | None = field(default=None, init=False)

    def network(self, progress: Progress) -> Network:
        self._network = self._network or self.make(progress)
        return self._network


def read_data_set(
    model: Reading[Network], chosen: Choice, scaling: str, names: Reading[dict[int, str]]
) -> tuple[DataSet, str]:
    if chosen.path:
        return _from_files(model.value, chosen, scaling, names)
    if chosen.given is not None:
        is_pair = isinstance(chosen.given, tuple) and len(chosen.given) == 2
        samples, labels = chosen.given if is_pair else (chosen.given, None)
        line = code.of_object("samples, labels" if is_pair else "samples", chosen.given, "the data set")
    elif model.code == EXAMPLE:
        (samples, labels), line = examples.samples(), "samples, labels = nk.examples.samples()"
    else:
        raise Missing("Give Samples, on the Evaluate tab or the Repair tab.")
    if not (isinstance(samples, Collection) and len(samples)):
        raise InputError("The samples must be a list or an array of inputs, which can be read more than once")
    data = DataSet([bind_inputs(model.value, sample) for sample in samples], None if labels is None else list(labels))
    if data.labels is not None and len(data.labels) != len(data):
        raise InputError(f"There are {len(data)} samples but {len(data.labels)} labels")
    return data, line


def read_sample(model: Reading[Network], data: Reading[DataSet], number: int) -> tuple[Arrays, str]:
    if number >= len(data.value):
        raise InputError(f"The samples have numbers from 0 to {len(data.value) - 1}")
    return bind_inputs(model.value, data.value[number]), f"x = samples[{number}]"


def read_form(
    kind: str, model: Reading[Network], data: Reading[DataSet], chosen: Choice, shapes: str
) -> tuple[Form, str]:
    network = model.value
    if kind == ITSELF:
        return Form("", lambda _: network), ""
    if kind == FILE:
        if not chosen.path and chosen.given is None:
            raise Missing("Give the File of the model's other form, such as the quantized one.")
        other, line = read_model(chosen, shapes, "form")
        return Form(other.name, lambda _: other), line
    step = max(2, math.ceil(len(data.value) / MOST_FITTED))  # spread out, since folders are sorted by class
    numbers = range(0, len(data.value), step)

    def make(progress: Progress) -> Network:
        quantized = quantize(network, data.value.only(numbers).samples, progress=progress)
        return dataclasses.replace(quantized, name=f"{network.name}_{INT8}")

    return Form(INT8, make, numbers), f"form = nk.quantize(net, samples[::{step}])"


def code_of_unseen(form: Form, data: DataSet) -> list[str]:
    if not form.fitted_to:
        return []
    unseen = f"unseen = [n for n in range(len(samples)) if n not in {form.fitted_to}]"
    labels = ["labels = [labels[n] for n in unseen]"] * (data.labels is not None)
    return [unseen, "samples = [samples[n] for n in unseen]", *labels]


def _from_files(network: Network, chosen: Choice, scaling: str, names: Reading[dict[int, str]]) -> tuple[DataSet, str]:
    samples = read_samples(chosen.path, network, scaling or None)
    reading = f"files = read_samples({chosen.path!r}, net, {scaling or None!r})"
    unlabelled = DataSet(samples, None)
    bind_inputs(network, unlabelled[0])
    if is_photo(unlabelled.name(0)):
        warn_of_clipping(network.input_tensors[0], scaling)
    if not has_answer(network, None):
        return unlabelled, f"{reading}\nsamples = list(files)"
    classes = network.output_tensors[0].size
    labels = read_labels(chosen.path, samples, classes, None, fitted(names.value, classes))
    if labels is None and isinstance(samples, SampleFiles) and len({name.parent for name in samples.names}) > 1:
        warn("The folders are not taken as labels. For that, give the classes' names as Labels.")
    named = f"fitted(class_names_of(names), {classes})" if names.code else "{}"
    labelling = f"read_labels({chosen.path!r}, files, {classes}, None, {named})"
    return DataSet(samples, labels), f"{reading}\nsamples, labels = list(files), {labelling}"
