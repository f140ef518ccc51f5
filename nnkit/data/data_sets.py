"""Samples and their labels, from the folders and files that people keep them in."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nnkit.data.array_files import decode_arrays
from nnkit.data.input_files import decode_inputs
from nnkit.errors import InputError, suggest
from nnkit.files import expanded, read_file
from nnkit.graph import Network
from nnkit.tensor import Arrays

SAMPLE_SUFFIXES = {".npy", ".npz", ".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
LABEL_KEYS = ("labels", "label", "y", "targets", "arr_1")
LABEL_COLUMN = re.compile(r"(label|class|target|category|y)s?([ _]?(id|idx|index|name))?", re.IGNORECASE)
LABELS_FILE = "labels.csv"

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class SampleFiles:
    """A file for each sample, read only when its turn comes."""

    network: Network
    folder: Path
    names: Sequence[PurePosixPath]
    scaling: str | None

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Arrays]:
        for name in self.names:
            try:
                yield decode_inputs(self.network, read_file(self.folder / name), name.name, self.scaling)
            except InputError as error:
                raise InputError(f"{self.folder / name}: {error}") from None


Samples = SampleFiles | list[Arrays]


def read_samples(path: PathLike, network: Network, scaling: str | None = None) -> Samples:
    """From a folder of photos or arrays, at any depth, or from one `.npz` or `.npy` file with a row for each."""
    if expanded(path).is_dir():
        return SampleFiles(network, expanded(path), _sample_names(expanded(path)), scaling)
    arrays = _arrays_in(path)
    inputs = {name: array for name, array in arrays.items() if name in network.inputs or name not in LABEL_KEYS}
    if set(network.inputs) <= set(inputs):
        inputs = {name: inputs[name] for name in network.inputs}
    elif len(network.inputs) == 1 and (len(inputs) == 1 or "samples" in inputs):
        inputs = dict.fromkeys(network.inputs, inputs.get("samples", next(iter(inputs.values()))))
    else:
        raise InputError(f"{path} holds {list(arrays)}, but the model's inputs are {list(network.inputs)}")
    if all(array.shape == network.inputs[name].shape for name, array in inputs.items()):
        return [inputs]
    if len(counts := {array.shape[:1] for array in inputs.values()}) > 1 or () in counts:
        raise InputError(f"The arrays of {path} must each have a row for every sample")
    return [dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)]


def read_labels(
    path: PathLike, samples: Samples, classes: int, table: PathLike | None, class_names: Mapping[int, str]
) -> Sequence[Any] | None:
    """For the samples from `path`: from the CSV file `table`, else the `.npz`, a `labels.csv`, or the folders' names.

    Names become indices by `class_names` or, if there is a folder for every class, by their alphabetical order.
    """
    files = samples.names if isinstance(samples, SampleFiles) else None
    if table is None and files and (expanded(path) / LABELS_FILE).is_file():
        table = expanded(path) / LABELS_FILE
    if table is not None:
        return _indices(_from_table(table, files, len(samples)), class_names)
    if files is None:
        labels = next((array for key, array in _arrays_in(path).items() if key in LABEL_KEYS), None)
        if labels is None or labels.dtype.kind not in "SU":
            return None if labels is None else list(np.atleast_1d(labels))
        return _indices(labels.astype(str).ravel().tolist(), class_names)
    if any(len(name.parts) == 1 for name in files):
        return None
    folders = [name.parts[-2] for name in files]
    if not (class_names or all(map(str.isdecimal, folders))):
        if len(set(folders)) != classes:
            return None
        class_names = dict(enumerate(sorted(set(folders))))
    return _indices(folders, class_names)


def _sample_names(folder: Path) -> list[PurePosixPath]:
    """Without hidden files and what macOS adds to an archive. Numbers sort by value, so 2.png comes before 10.png."""
    names = [
        PurePosixPath(*Path(root, file).relative_to(folder).parts)
        for root, _, files in os.walk(folder, followlinks=True)
        for file in files
        if Path(file).suffix.lower() in SAMPLE_SUFFIXES
    ]
    if not (names := [name for name in names if not any(part.startswith((".", "__MACOSX")) for part in name.parts)]):
        raise InputError(f"{folder} holds no photos, and no .npy or .npz files")
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)), name))


def _arrays_in(path: PathLike) -> Arrays:
    if expanded(path).exists() and Path(path).suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"Samples come as a folder, a .npz file or a .npy file, but {path} is none of those")
    arrays = decode_arrays(read_file(path), os.fspath(path))
    return arrays if isinstance(arrays, dict) else {"samples": arrays}


def _from_table(table: PathLike, files: Sequence[PurePosixPath] | None, count: int) -> list[str]:
    """By file name if a column has those, and else in the samples' order."""
    header, rows = _rows(table)
    titled = [at for at, title in enumerate(header) if LABEL_COLUMN.fullmatch(title)]
    if files is not None and len(rows[0]) > 1:
        return _by_file(table, rows, files, titled)
    if len(rows) != count:
        raise InputError(f"There are {count} samples, but {table} has {len(rows)} labels")
    return [row[titled[0] if titled else -1] for row in rows]


def _rows(table: PathLike) -> tuple[list[str], list[list[str]]]:
    """The header, which is empty if there is none, and the other rows."""
    try:
        text = read_file(table).decode("utf-8-sig").strip()
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = [cells for row in reader if any(cells := [cell.strip() for cell in row])]
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{table} is no CSV file in UTF-8") from None
    header = rows.pop(0) if rows and any(map(LABEL_COLUMN.fullmatch, rows[0])) else []
    if len({len(row) for row in (*rows, *filter(None, [header]))}) != 1 or not rows:
        raise InputError(f"{table} needs a row for each sample, all with the same columns, such as file,label")
    return header, rows


def _by_file(table: PathLike, rows: list[list[str]], files: Sequence[PurePosixPath], titled: list[int]) -> list[str]:
    """A table may give a file's path within the folder, a longer path, its name, or its name without the suffix."""
    keys = (str, lambda path: "/".join(path.parts[-2:]), lambda path: path.name, lambda path: path.stem)
    missing = files
    for key in (key for key in keys if len(set(map(key, files))) == len(files)):
        for column in (at for at in range(len(rows[0])) if at not in titled[:1]):
            label = titled[0] if titled else -1 if column == 0 else 0
            labels: dict[str, set[str]] = {}
            for row in rows:
                labels.setdefault(key(PurePosixPath(row[column].replace("\\", "/"))), set()).add(row[label])
            missing = min(missing, [name for name in files if len(labels.get(key(name), ())) != 1], key=len)
            if not missing:
                return [labels[key(name)].pop() for name in files]
    raise InputError(f"{table} must give one label for each file, but does not for {missing[0]}")


def _indices(labels: Sequence[str], class_names: Mapping[int, str]) -> list[int]:
    """A label is a class's name before it is a number."""
    by_name: dict[str, list[int]] = {}
    for index, name in class_names.items():
        by_name.setdefault(_plain(name), []).append(index)

    def index_of(label: str) -> int:
        if len(found := by_name.get(_plain(label), [])) == 1:
            return found[0]
        if found:
            raise InputError(f"The classes {found} are all called {label!r}. Use their numbers as labels.")
        if number := re.fullmatch(r"(\d+)(\.0*)?", label):
            return int(number[1])
        advice = suggest(label, class_names.values()) if class_names else "Give the classes' names with --classes."
        raise InputError(f"The label {label!r} is neither a class's number nor its name. {advice}")

    return list(map(index_of, labels))


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
