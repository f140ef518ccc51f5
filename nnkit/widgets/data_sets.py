"""What the controls for a data set and for a second form of the model describe, once it is read."""

import dataclasses
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from nnkit import examples
from nnkit.data.arrays import bind_inputs
from nnkit.data.dataset import Dataset, readable
from nnkit.data.labels import class_names_of
from nnkit.errors import InputError
from nnkit.graph import Network
from nnkit.progress import Progress
from nnkit.quantization.quantize import quantize
from nnkit.tensor import Arrays
from nnkit.widgets import code
from nnkit.widgets.fields import Choice
from nnkit.widgets.readings import EXAMPLE, Missing, Preparing, Reading, read_model, warn_of_clipping

ITSELF, INT8, FILE = "", "int8", "file"
FORMS = {"the model itself": ITSELF, "the model, quantized to int8": INT8, "another file": FILE}
MOST_FITTED = 100  # samples, for quantizing


@dataclass(eq=False)
class Form:
    """The network that the candidates run. One that has to be made is made once, by the first job that needs it."""

    name: str
    make: Callable[[Progress], Network]
    fitted_to: range = range(0)
    _network: Network | None = field(default=None, init=False)

    @classmethod
    def itself(cls, network: Network) -> "Form":
        return cls("", lambda _: network)

    @property
    def variable(self) -> str:
        return "form" if self.name else "net"

    def network(self, progress: Progress) -> Network:
        self._network = self._network or self.make(progress)
        return self._network


def read_data_set(
    model: Reading[Network], chosen: Choice, how: Preparing, names: Reading[dict[int, str]]
) -> tuple[Dataset, str]:
    stated = stated_names(model, names)
    keywords = code.keywords(how.stated) + ["class_names=names"] * bool(stated)
    if isinstance(chosen.given, Dataset) and not chosen.path:
        data, line = chosen.given, code.of_object("data", chosen.given, "the data set")
    elif chosen.path:
        data = Dataset(chosen.path, class_names=stated, **how.stated)
        line = f"data = {code.call('nk.Dataset', repr(chosen.path), *keywords)}"
    else:
        data, line = _from_memory(model, chosen.given, stated)
    if next(readable(model.value, data), None) is None:
        raise InputError("There are no samples")
    if chosen.path and data[0].is_photo:
        warn_of_clipping(model.value.input_tensors[0], how.scaling)
    return data, line


def stated_names(model: Reading[Network], names: Reading[dict[int, str]]) -> dict[int, str] | None:
    """None for the model's own, which need not fit its outputs."""
    return None if names.value == class_names_of(None, model.value) else names.value


def read_sample(model: Reading[Network], data: Reading[Dataset], number: int) -> tuple[Arrays, str]:
    if number >= len(data.value):
        raise InputError(f"The samples have numbers from 0 to {len(data.value) - 1}")
    return bind_inputs(model.value, data.value[number]), f"x = data[{number}]"


def read_form(
    kind: str, model: Reading[Network], data: Reading[Dataset], chosen: Choice, shapes: str
) -> tuple[Form, str]:
    network = model.value
    if kind == ITSELF:
        return Form.itself(network), ""
    if kind == FILE:
        if not chosen.path and chosen.given is None:
            raise Missing("Give the File of the model's other form, such as the quantized one.")
        other, line = read_model(chosen, shapes, "form")
        return Form(other.name, lambda _: other), line
    step = max(2, math.ceil(len(data.value) / MOST_FITTED))  # spread out, since folders are sorted by class
    numbers = range(0, len(data.value), step)

    def make(progress: Progress) -> Network:
        quantized = quantize(network, data.value[::step], progress=progress)
        return dataclasses.replace(quantized, name=f"{network.name}_{INT8}")

    return Form(INT8, make, numbers), f"form = nk.quantize(net, data[::{step}])"


def code_of_unseen(form: Form) -> tuple[list[str], str]:
    """Its lines, and its variable."""
    if not (step := form.fitted_to and form.fitted_to.step):
        return [], "data"
    others = "1::2" if step == 2 else f"[n for n in range(len(data)) if n % {step}]"
    return [f"unseen = data[{others}]  # those that quantizing did not see"], "unseen"


def _from_memory(model: Reading[Network], given: Any, names: dict[int, str] | None) -> tuple[Dataset, str]:
    if given is not None:
        is_pair = isinstance(given, tuple) and len(given) == 2
        samples, labels = given if is_pair else (given, None)
        if is_pair and code.names_of(id(given)):
            line = f"{code.of_object('pair', given, 'the samples and labels')}\nsamples, labels = pair"
        else:
            line = code.of_object("samples", samples, "the samples")
            line += f"\n{code.of_object('labels', labels, 'the labels')}" * (labels is not None)
    elif model.code == EXAMPLE:
        (samples, labels), line = examples.samples(), "samples, labels = nk.examples.samples()"
    else:
        raise Missing("Give Samples, on the Evaluate tab or the Repair tab.")
    if not isinstance(samples, Collection):
        raise InputError("The samples must be a Dataset, a list or an array, which can be read more than once")
    keywords = ["labels=labels"] * (labels is not None) + ["class_names=names"] * bool(names)
    data = Dataset(samples, labels=labels, class_names=names)
    return data, f"{line}\ndata = {code.call('nk.Dataset', 'samples', *keywords)}"
