"""`nk.Dataset`."""

import copy
import hashlib
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np

from nnkit.data.annotations import FOLDERS, GIVEN, TEXT, Labels
from nnkit.data.images import Scaling, Unreadable, checked_choices, contradiction
from nnkit.data.labels import ClassNamesLike, class_indices, class_names_of
from nnkit.data.layouts import Contents, Finder
from nnkit.data.samples import Preparation, Sample
from nnkit.display.text import count, excerpt, listed
from nnkit.errors import InputError, printable, warn
from nnkit.files import PathLike, expanded
from nnkit.graph import Network
from nnkit.tensor import Arrays


class Dataset:
    """Samples with their labels. Each is read when it is used, and made into the input of the network that uses it.

    `data[3]` serves wherever an input does. A slice, or a list of numbers, gives another Dataset.

    Args:
        source: A folder, a `.npz` or `.npy` file, a table of files, YOLO's `data.yaml` or COCO's JSON. Or a list of
            paths or of inputs.
        labels: A table, COCO's JSON, a folder of YOLO's files or of masks, or a label for each sample. The default is
            what lies with the samples.
        split: Which part of a `data.yaml` or of a folder, such as "train". A `data.yaml`'s default is "val".
        label_column: The title of the labels in a table, where that is not clear.
        class_names: The model's classes, for labels that are names. The default is the network's own.
        scaling: For photos, as in `image_input`. So are `resize` and `channels`.
        preprocess: Makes the inputs from a file's `Path`, in place of all that. For boxes and masks, `resize` then
            says what it does to a photo.
    """

    def __init__(
        self,
        source: PathLike | Iterable[Any],
        *,
        labels: PathLike | Iterable[Any] | None = None,
        split: str | None = None,
        label_column: str | None = None,
        class_names: ClassNamesLike = None,
        scaling: Scaling = None,
        resize: str = "stretch",
        channels: str = "rgb",
        preprocess: Callable[[Any], Any] | None = None,
    ) -> None:
        if not (preprocess is None or callable(preprocess)):
            raise InputError(f"preprocess is a function from a file's path to the model's input, not {preprocess!r}")
        if preprocess and scaling is not None:
            raise InputError("preprocess makes the whole input, so it takes no scaling")
        self._preparation = Preparation(scaling, *checked_choices(resize, channels), preprocess)
        self._class_names, self._are_labels_stated = class_names_of(class_names), labels is not None
        path = expanded(labels) if isinstance(labels, str | os.PathLike) else None
        finder = Finder(path, split, label_column, takes_any_file=bool(preprocess))
        if isinstance(source, str | os.PathLike):
            self._contents = finder.contents(expanded(source))
        else:
            self._contents = finder.labelled(_in_memory(source))
        if not isinstance(labels, str | os.PathLike | None):
            self._contents = self._with_labels(labels)._contents
        # Workers, and later cells, may be in another folder.
        self._contents.items = [one.absolute() if isinstance(one, Path) else one for one in self._contents.items]
        self._hashes = {str(file): file_digest(file) for file in self._contents.files}
        for doubt in (*self._contents.doubts, *filter(None, [skipping(self._contents.skipped)])):
            warn(doubt)

    @property
    def names(self) -> list[str]:
        """Each sample's, which for a file is its path within the set."""
        return list(self._contents.names)

    @property
    def labels(self) -> list[Any] | None:
        """Each sample's, or None where there are none. Names become numbers if `class_names` tells them."""
        if not self._contents.labels:
            return None
        found = self._contents.labels[0]
        with suppress(InputError):
            if found.kind in (TEXT, FOLDERS):
                return [*map(class_indices(filter(None, found.values), self._class_names).get, found.values)]
        return list(found.values)

    def __len__(self) -> int:
        return len(self._contents.items)

    def __iter__(self) -> Iterator[Sample]:
        return (self[number] for number in range(len(self)))

    @overload
    def __getitem__(self, which: int) -> Sample: ...
    @overload
    def __getitem__(self, which: slice | Iterable[int]) -> "Dataset": ...
    def __getitem__(self, which: Any) -> "Sample | Dataset":
        if not isinstance(which, slice | Iterable):
            number = operator.index(which)
            return Sample(self._contents.names[number], self._contents.items[number], self._preparation)
        numbers = np.arange(len(self))[which if isinstance(which, slice) else list(which)].tolist()
        part = copy.copy(self)
        part._contents = self._contents.only(numbers)
        if len(numbers) < len(self):  # the user has chosen, so what the whole set lacks is not lacking here
            part._contents = replace(part._contents, origin=f"a part of {self._contents.origin}", skipped={})
        return part

    def __repr__(self) -> str:
        labels = listed(one.origin for one in self._contents.labels) or "nowhere"
        return printable(
            f"<Dataset: {count(len(self), 'sample')} from {self._contents.origin}, with labels from {labels}>"
        )

    def _with_labels(self, labels: Iterable[Any]) -> "Dataset":
        check_labels(self, labels)
        check_labels(self, values := list(labels))
        labelled = copy.copy(self)
        labelled._contents = replace(self._contents, labels=[Labels(GIVEN, values, "labels=")], label_array="")
        labelled._are_labels_stated = True
        return labelled


def as_samples(given: Any) -> Iterable[Any]:
    """A path serves wherever a Dataset does."""
    if isinstance(given, str | os.PathLike):
        return Dataset(given)
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise InputError(
            f"Samples come as a Dataset, a list, an array or another iterable of inputs, not {type(given).__name__}"
        )
    return given


def check_labels(samples: object, labels: object) -> None:
    if isinstance(labels, Mapping | str) or not isinstance(labels, Iterable):
        raise InputError(f"Labels come as a list, an array or a generator, not {type(labels).__name__}")
    if isinstance(samples, Sized) and isinstance(labels, Sized) and len(samples) != len(labels):
        raise InputError(f"There are {len(samples)} samples but {len(labels)} labels")


def readable(network: Network, samples: Iterable[Any]) -> Iterator[Any]:
    """A data set's samples as inputs, with a warning for those that are damaged. Any others pass as they are."""
    skipped, total = {}, 0
    for total, sample in enumerate(samples, 1):
        if not isinstance(sample, Sample):
            yield sample
            continue
        if total == 1 and (doubt := scaling_doubt(network, sample)):
            warn(doubt)
        try:
            inputs: Arrays = sample.inputs_for(network)
        except Unreadable as error:
            skipped[sample.name] = reason_of(sample, error)
        else:
            yield inputs
    report_skipped(skipped, total - len(skipped))


def scaling_doubt(network: Network, sample: Sample) -> str:
    return contradiction(network, sample.preparation.scaling) if sample.preparation and sample.is_photo else ""


def reason_of(sample: Sample, error: Unreadable) -> str:
    return str(error).removeprefix(f"{sample.name}: ")


def report_skipped(skipped: Mapping[str, str], others: int) -> None:
    if skipped and not others:
        raise InputError(f"No sample could be read. {skipping(skipped)}")
    if skipped:
        warn(skipping(skipped))


def skipping(skipped: Mapping[str, str]) -> str:
    """In words, from the reasons by name."""
    if not skipped:
        return ""
    name, reason = next(iter(skipped.items()))
    which = f"{count(len(skipped), 'sample')} ({listed(skipped)}). {name}" if len(skipped) > 1 else name
    return f"Skipped {which}: {excerpt(reason).rstrip('.')}."


def file_digest(path: PathLike) -> str:
    with expanded(path).open("rb") as file:
        return f"SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _in_memory(source: Iterable[Any]) -> Contents:
    if isinstance(source, Dataset):
        raise InputError("This is a Dataset already. Slice it, or make another from its files.")
    given = as_samples(source)
    # A generator may fill one buffer again and again.
    items = list(given if isinstance(given, Sequence | np.ndarray) else map(copy.deepcopy, given))
    items = [expanded(item) if isinstance(item, str | os.PathLike) else item for item in items]
    names = [str(item) if isinstance(item, os.PathLike) else f"Sample {at}" for at, item in enumerate(items)]
    return Contents("a list", names, items)
