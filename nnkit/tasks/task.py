"""What every task does, and the clues by which it recognizes its outputs."""

import copy
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nnkit import dtypes, ops
from nnkit.data.annotations import TEXT, Labels
from nnkit.data.images import Frame, Geometry, geometry_of
from nnkit.errors import InputError
from nnkit.graph import Layer, Network
from nnkit.judging.measures import measure
from nnkit.tasks.side import Side
from nnkit.tensor import Arrays, Shape, Tensor

SAME, TIE, CHANGED = range(3)  # a tie is another answer, between which the reference itself could hardly choose
CONFIDENCE = 0.95
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
GROUPS = 10  # of samples, each of which the jackknife leaves out once
SMALLEST_IMAGE = 8

Record = Any  # what is kept of one sample: small, and such that any selection of them can be measured together


class Change(NamedTuple):
    """`words` also tell of a difference that leaves the answer the same. `distance` ranks samples, from 0 to 1.

    `closeness` says how near the reference itself was to the other answer.
    """

    state: int = SAME
    words: str = ""
    distance: float = 0.0
    closeness: str = ""


@dataclass(frozen=True)
class Clues:
    """`run` gives the reference's outputs on some input, and is called only where the graph does not tell."""

    network: Network
    run: Callable[[], Arrays]
    names: Mapping[int, str] = field(default_factory=dict)
    labels: Collection[str] = ()  # the kinds that there are
    classes: int = 0  # how many the labels name

    @cached_property
    def outputs(self) -> Arrays:
        return real_outputs(self.network.output_tensors, self.run())

    @cached_property
    def photo(self) -> Geometry | None:
        return next(filter(None, (image_geometry(tensor.shape) for tensor in self.network.input_tensors)), None)

    def maker(self, tensor: Tensor) -> Layer | None:
        """The layer that computes it, before any that only reshape or convert it."""
        layer = self.network.producers.get(tensor.name)
        is_passed_on = layer and layer.attributes.traits & (ops.Trait.REARRANGES | ops.Trait.CONVERTS)
        return self.maker(layer.inputs[0]) if layer and is_passed_on else layer

    def function(self, tensor: Tensor) -> str:
        """The maker's operator or, for an activation, its function."""
        layer = self.maker(tensor)
        return getattr(layer.attributes, "function", layer.op) if layer else ""

    def is_called(self, tensor: Tensor, pattern: str) -> bool:
        """By its signature, or by the last part of its own name."""
        aliases = (alias for alias, name in self.network.metadata.output_aliases if name == tensor.name)
        return any(re.search(pattern, name.rpartition("/")[2], re.IGNORECASE) for name in (tensor.name, *aliases))


class Task:
    """The base of the tasks. `metric` names the measure that `accuracy` and `agreement` are in. `output` names the
    output that it is for, where that is not the first that fits. Its other members are internal.
    """

    metric: ClassVar[str]
    label_kinds: ClassVar[tuple[str, ...]] = ()
    needs: ClassVar[str] = ""  # of an output

    # These are set on the copy that `found` returns.
    outputs: tuple[str, ...] = ()
    assumed: str = ""
    names: Mapping[int, str] = {}
    classes: int = 0
    unfit_names: str = ""  # in words, if there are class names and they are another model's
    is_guess: bool = False  # the outputs may as well be plain values

    def __init__(self, *, output: str | None = None) -> None:
        self.output = output

    def __repr__(self) -> str:
        return f"<{type(self).__name__}{f' of {self.outputs}: {self.assumed}' * bool(self.outputs)}>"

    def found(self, clues: Clues, free: Sequence[Tensor], is_stated: bool) -> Self | None:
        """A copy that knows its outputs, if they are among the `free` ones."""
        return next(filter(None, (self.found_in(clues, tensor, is_stated) for tensor in free)), None)

    def found_in(self, clues: Clues, tensor: Tensor, is_stated: bool) -> Self | None:
        raise NotImplementedError

    def of(self, tensors: Sequence[Tensor], assumed: str, **layout: Any) -> Self:
        found = copy.copy(self)
        vars(found).update(layout, outputs=tuple(tensor.name for tensor in tensors), assumed=assumed)
        return found

    def named(self, given: Mapping[int, str], fitted: Mapping[int, str]) -> Self:
        self.names = fitted
        if given and not fitted:
            self.unfit_names = f"The {max(given) + 1:,} class names do not fit the model's {self.classes:,} classes."
        return self

    def read(self, real: Arrays) -> Any:
        """The answer in these outputs. NaN is none."""
        raise NotImplementedError

    def change(self, ours: Any, theirs: Any, span: float) -> Change:
        """From the reference's answer. `span` is the range that a quantized form of the output holds, or 0."""
        raise NotImplementedError

    def seen_from_inside(self, theirs: Any, tensors: Callable[[], Arrays]) -> Any:
        """The reference's answer with what its outputs hide of near ties, from all the tensors of its run."""
        return theirs

    def labels(self, given: Labels) -> Labels:
        """With the data set's classes as the model numbers them."""
        return given

    def truth(self, label: Any, frame: Frame) -> Any:
        """A label, in the form that `against_truth` takes."""
        raise NotImplementedError

    def against_truth(self, answer: Any, truth: Any, frame: Frame) -> Record:
        raise NotImplementedError

    def against_reference(self, ours: Any, theirs: Any) -> Record:
        return self.against_truth(ours, theirs, Frame())

    def measure(self, records: Sequence[Record]) -> float:
        """At most 1, and NaN if there is nothing to measure. By default a record is a sum and its count."""
        total, count = np.sum(records, axis=0)
        return float(total / count) if count else math.nan

    def by_class(self, records: Sequence[Record]) -> dict[int, float]:
        return {}

    def standard_error(self, records: Sequence[Record]) -> float:
        """By the jackknife, which suits any measure."""
        groups = min(GROUPS, len(records))
        rests = ([one for at, one in enumerate(records) if at % groups != group] for group in range(groups))
        known = [value for rest in rests if rest and math.isfinite(value := self.measure(rest))]
        return float(np.std(known) * math.sqrt(len(known) - 1)) if len(known) > 1 else math.inf

    def interval(self, records: Sequence[Record]) -> tuple[float, float]:
        value, spread = self.measure(records), self.standard_error(records)
        half = Z * student_factor(min(GROUPS, len(records))) * spread
        return max(value - half, min(value, 0)), min(value + half, 1)

    @property
    def chance(self) -> float:
        """The accuracy of a model that sees nothing."""
        return 0.0

    def movement(self, ours: Any, theirs: Any, span: float) -> float | None:
        """How far the answer has moved, as a share of its size. None if the outputs' own norm tells that."""
        return None

    def brief(self, answer: Any) -> Any:
        """For a cell of a table."""
        return None

    def brief_truth(self, truth: Any) -> Any:
        return self.brief(truth) if TEXT in self.label_kinds else None

    def side(self, answer: Any, reference: Any) -> Side:
        """`reference` is None for the reference itself."""
        raise NotImplementedError

    def name(self, index: int) -> str:
        return "NaN" if index < 0 else self.names.get(index) or f"class {index}"


def student_factor(count: float) -> float:
    """Student's t over the normal quantile, to within 6%: so few samples do not tell their own spread."""
    return float(np.polyval([2.8, 1.44, 1.21, 1], 1 / max(count - 1, 1)))


def real_outputs(tensors: Sequence[Tensor], stored: Arrays) -> Arrays:
    def real(tensor: Tensor, values: np.ndarray) -> np.ndarray:
        if dtypes.is_complex(values.dtype):
            return np.stack([values.real, values.imag], -1)
        return (
            tensor.dequantize(values)
            if tensor.quantization or tensor.bits < 32
            else values.astype(np.result_type(values, np.float32), copy=False)
        )

    return {tensor.name: real(tensor, np.asarray(stored[tensor.name])) for tensor in tensors}


def is_real(tensor: Tensor) -> bool:
    return tensor.is_float or bool(tensor.quantization)


def image_geometry(shape: Shape) -> Geometry | None:
    geometry = geometry_of(shape) if len(shape) == 4 and shape[0] else None
    return geometry if geometry and min(geometry[:2]) >= SMALLEST_IMAGE else None


def cosine(ours: np.ndarray, theirs: np.ndarray) -> float:
    difference = measure(ours, theirs)
    return -1.0 if difference.error == math.inf else float(np.nan_to_num(difference.cosine))


def called(function: Callable[[Arrays], Any], outputs: Arrays, what: str) -> Any:
    """A user's function gets copies, since decoders work in place."""
    try:
        return function({name: array.copy() for name, array in outputs.items()})
    except Exception as error:
        shapes = {name: array.shape for name, array in outputs.items()}
        raise InputError(f"{what} raised {error!r}. It gets a dict of arrays, with the shapes {shapes}.") from error
