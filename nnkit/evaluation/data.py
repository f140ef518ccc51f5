"""What is evaluated on: the samples, what the model's outputs mean, and the labels that suit those."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.data.annotations import FOLDERS, GIVEN, MASKS, TEXT, Labels
from nnkit.data.dataset import Dataset, as_samples, check_labels, reason_of, report_skipped, scaling_doubt
from nnkit.data.images import Frame, Unreadable
from nnkit.data.labels import ClassNamesLike, class_names_of
from nnkit.data.samples import Sample
from nnkit.display.text import count, listed
from nnkit.errors import InputError, collecting_warnings, warn
from nnkit.graph import Network
from nnkit.tasks import Classification
from nnkit.tasks.classes import CLASS_LABELS, VALUE_LABELS
from nnkit.tasks.reading import AnswerFunction, Reading, TaskLike
from nnkit.tasks.task import SMALLEST_IMAGE, Clues
from nnkit.tensor import Arrays

_NO_MORE = object()


class Examples:
    """A generator's samples can be gone through only once, and `dataset` is None for them and for plain lists.

    `doubts` are the warnings that were given about the set-up, and `skipped` has each unread sample's reason.
    """

    reading: Reading

    def __init__(self, network: Network, samples: Any, labels: Iterable[Any] | None) -> None:
        """Checks what it can without reading anything."""
        self.network, self._samples = network, as_samples(samples)
        if labels is not None:
            check_labels(self._samples, labels)
            labels = labels if isinstance(labels, Sized) else map(_as_it_is_now, labels)
        if isinstance(self._samples, Dataset) and labels is not None:
            self._samples, labels = self._samples._with_labels(labels), None
        self.dataset = self._samples if isinstance(self._samples, Dataset) else None
        self.total = len(self._samples) if isinstance(self._samples, Sized) else 0
        self.is_lasting = isinstance(self._samples, Dataset | Sequence | np.ndarray)
        self.doubts = list(self.dataset._contents.doubts) if self.dataset else []
        self.skipped = dict(self.dataset._contents.skipped) if self.dataset else {}
        self.label_origin = ""
        self._labels: Iterable[Any] | None = labels
        if labels is not None and self.is_lasting:
            self._labels = list(itertools.islice(labels, self.total))

    def read_as(
        self,
        form: Network,
        run: Callable[[Arrays], Arrays],
        task: TaskLike,
        answer: AnswerFunction | None,
        class_names: ClassNamesLike = None,
        needs_labels: bool = True,
    ) -> None:
        """`run` gives the outputs of `form`, which is the network as the reference runs it."""
        stated = class_names_of(class_names) or (self.dataset._class_names if self.dataset else {})
        offered = self._offered()
        kinds = {labels.kind for labels in offered} | {_looks(labels, form) for labels in offered}
        classes = max((len(labels.names) for labels in offered if labels.kind != FOLDERS), default=0)
        clues = Clues(
            form, lambda: run(self.first_inputs()), stated or class_names_of(None, self.network), kinds, classes
        )
        self.reading = Reading.of(clues, task, answer)
        unfit = self.reading.unfit_names * bool(stated)
        if unfit and offered and isinstance(self.reading.main, Classification):
            raise InputError(unfit)
        with collecting_warnings() as doubts:
            self._choose_labels(offered, bool(stated), needs_labels)
        scaling = scaling_doubt(self.network, self.dataset[0]) if self.dataset else ""
        self.doubt(unfit, scaling, *doubts)

    def doubt(self, *doubts: str) -> None:
        for doubt in filter(None, doubts):
            self.doubts.append(doubt)
            warn(doubt)

    @property
    def origin(self) -> str:
        return f" from {self.dataset._contents.origin}" if self.dataset else ""

    def described(self, number: int, digest: bytes) -> dict[str, str]:
        """For a report. `digest` is that of the samples that were read."""
        facts = {"Samples": f"{number:,}{self.origin}" + f", with the chained SHA-256 {digest.hex()}" * bool(digest)}
        facts["Labels"] = self.label_origin or "none"
        if self.dataset:
            facts["Preparation"] = str(self.dataset._preparation)
            facts |= {f"File {path}": hashed for path, hashed in self.dataset._hashes.items()}
        return facts

    def __iter__(self) -> Iterator[Sample]:
        unread = iter(() if self._labels is None else self._labels)
        for number, given in enumerate(self._samples):
            if (label := None if self._labels is None else next(unread, _NO_MORE)) is _NO_MORE:
                raise InputError(f"The labels ran out at sample {number}")
            yield replace(self._sample(number, given), label=label)

    def _sample(self, number: int, given: Any) -> Sample:
        """Copies, since a generator may fill one buffer again and again while workers have yet to read it."""
        if isinstance(given, Sample):
            return given
        sample = Sample(f"Sample {number}", given)
        if self.is_lasting:
            return sample
        return replace(sample, content={name: a.copy() for name, a in sample.inputs_for(self.network).items()})

    def first_inputs(self) -> Arrays:
        skipped = {}
        for number, given in enumerate(stream := iter(self._samples)):
            sample = self._sample(number, given)
            if not self.is_lasting:
                self._samples = itertools.chain([sample], stream)
                return sample.inputs_for(self.network)
            try:
                return sample.inputs_for(self.network)
            except Unreadable as error:
                skipped[sample.name] = reason_of(sample, error)
        report_skipped(skipped, 0)
        raise InputError("There are no samples to evaluate")

    def _offered(self) -> list[Labels]:
        if self.dataset is not None:
            contents = self.dataset._contents
            return [] if contents.label_array in self.network.inputs else contents.labels
        if self._labels is None:
            return []
        if not isinstance(self._labels, Sized):
            stream = iter(self._labels)
            self._labels = itertools.chain(first := list(itertools.islice(stream, 1)), stream)
            return [Labels(GIVEN, first, "labels=")]
        return [Labels(GIVEN, list(self._labels), "labels=")]

    def _choose_labels(self, offered: Sequence[Labels], are_names_stated: bool, needs_labels: bool) -> None:
        """Labels that were only found, and do not suit the task, are left out with a warning."""
        main, is_whole = self.reading.main, self.dataset is not None or isinstance(self._labels, Sized)
        if not (
            found := next((one for one in offered if one.kind in main.label_kinds), None) or next(iter(offered), None)
        ):
            return
        try:
            if found.kind not in main.label_kinds:
                raise InputError(f"They do not suit {main.assumed}. If the outputs mean something else, pass task=.")
            labels = main.labels(found)
            if found.kind in (GIVEN, TEXT) and labels.values:
                if (first := next((one for one in labels.values if one is not None), None)) is None and is_whole:
                    raise InputError("They are all empty, where each should be a class's index or the like.")
                self.reading.truths(first, Frame())
        except InputError as error:
            is_meant = isinstance(main, Classification) and (found.kind in (GIVEN, TEXT) or are_names_stated)
            if (is_meant and needs_labels) or self.dataset is None or self.dataset._are_labels_stated:
                raise InputError(f"Labels from {found.origin}: {error}") from None
            if found.kind != FOLDERS or (isinstance(main, Classification) and len(set(found.values)) > 1):
                warn(f"No labels are taken from {found.origin}. {error}")
            return
        self.label_origin, self._labels = labels.origin, labels.values if is_whole else self._labels
        if self.dataset is not None and (
            bare := [n for n, one in zip(self.dataset.names, labels.values, strict=True) if one is None]
        ):
            self.label_origin += f", with none for {count(len(bare), 'sample')} ({listed(bare, 3)})"
        if labels.names and found.kind != FOLDERS and not main.names:
            main.names = labels.names


def _looks(labels: Labels, network: Network) -> str:
    """Whether they look like classes, masks or values of the first output, if that is clear."""
    values, first = [one for one in labels.values[:1000] if one is not None], network.output_tensors[0]
    is_lone = first.size == first.shape[0] if first.rank > 1 else first.size == 1
    if labels.kind == FOLDERS or not values:
        return CLASS_LABELS * (is_lone and len(set(values)) == 2)
    try:
        if (label := np.squeeze(values[0])).ndim > 1 and min(label.shape[-2:]) >= SMALLEST_IMAGE and first.rank > 2:
            return MASKS * (label.dtype.kind in "biu")
        numbers = np.array(values, np.float64).reshape(len(values), -1)
    except (TypeError, ValueError):
        return CLASS_LABELS * isinstance(values[0], str)
    if numbers.shape[1] == first.size and not (
        np.isin(numbers, (0, 1)).all() or np.allclose(numbers.sum(1), 1, atol=0.02)
    ):
        return VALUE_LABELS
    return CLASS_LABELS * bool(np.all(numbers == np.rint(numbers)))


def _as_it_is_now(label: Any) -> Any:
    """A generator may fill one row again and again. Any other object may be equal only to itself."""
    return copy.deepcopy(label) if isinstance(label, list | dict | tuple) or hasattr(label, "__array__") else label
