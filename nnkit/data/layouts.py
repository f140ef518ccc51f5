"""Finding the samples and their labels in the folders and files that people keep them in."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nnkit.data.annotations import FOLDERS, GIVEN, MASKS, TEXT, Labels, read_coco, read_yaml, read_yolo
from nnkit.data.array_files import decode_arrays
from nnkit.data.labels import class_names_of
from nnkit.data.noting import note
from nnkit.data.samples import LABEL_KEYS, PHOTOS
from nnkit.data.tables import Table, read_text
from nnkit.display.text import count, listed
from nnkit.errors import InputError
from nnkit.files import read_file

ARRAYS, TABLES, YAML = {".npy", ".npz"}, {".csv", ".tsv", ".txt"}, {".yaml", ".yml"}
BESIDE_SAMPLES = {*TABLES, *YAML, ".json", ".xml", ".md", ".cache", ".db", ".ini", ""}
SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval|calib(ration)?)[_-]?\d*", re.IGNORECASE)
PHOTO_FOLDERS, MASK_FOLDERS = ("images", "JPEGImages"), ("masks", "SegmentationClass", "annotations")


def is_few(part: int, whole: int) -> bool:
    """Whether so many samples may be missing from a set that is still the one that was meant."""
    return part <= max(1, whole / 10)


@dataclass
class Contents:
    """`items` are paths, or what stands for inputs. `labels` has each kind that was found, from `files`."""

    origin: str
    names: list[str]
    items: Sequence[Any]
    labels: list[Labels] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by name
    doubts: list[str] = field(default_factory=list)
    label_array: str = ""  # a model may have an input of that name

    def only(self, numbers: Sequence[int]) -> "Contents":
        labels = [replace(one, values=[one.values[n] for n in numbers]) for one in self.labels]
        return replace(
            self, names=[self.names[n] for n in numbers], items=[self.items[n] for n in numbers], labels=labels
        )


@dataclass(frozen=True)
class Finder:
    """`labels` is a path, if the user gave one. With `takes_any_file`, a user's function reads the samples."""

    labels: Path | None
    split: str | None
    label_column: str | None
    takes_any_file: bool

    def contents(self, source: Path) -> Contents:
        suffix = source.suffix.lower()
        if source.is_dir():
            described = next((path for path in (source / "data.yaml", source / "dataset.yaml") if path.is_file()), None)
            return self._from_yaml(described) if described else self._from_folder(source)
        if suffix in YAML:
            return self._from_yaml(source)
        if self.split:
            raise InputError(f"split= chooses a part of a folder or of a data.yaml, but {source} is neither")
        if suffix == ".json":
            return self._from_coco(source, None)
        if suffix in TABLES:
            return self._from_list(Table(source, self.label_column))
        if suffix not in ARRAYS and source.exists():
            raise InputError(
                f"Samples come as a folder, a .npz or .npy file, a table of files, a data.yaml or COCO's JSON, "
                f"but {source} is none of those"
            )
        return self._from_arrays(source)

    def labelled(self, found: Contents) -> Contents:
        """Samples that are no files, with the labels of a table in their order."""
        if self.labels:
            texts = Table(self.labels, self.label_column).in_order(len(found.items))
            found.labels = [Labels(TEXT, [text or None for text in texts], f"{self.labels}, in the samples' order")]
            found.files, found.label_array = [*found.files, self.labels], ""
        return found

    def _from_arrays(self, path: Path) -> Contents:
        arrays = decode_arrays(read_file(path), str(path))
        arrays = arrays if isinstance(arrays, dict) else {"samples": arrays}
        key = next((key for key in LABEL_KEYS if key in arrays and len(arrays) > 1), "")
        sizes = {array.shape[0] for name, array in arrays.items() if array.ndim and name in ("samples", key)}
        if len(sizes := sizes or {len(array) for array in arrays.values() if array.ndim}) != 1:
            raise InputError(f"The arrays of {path} must each have a row for every sample")
        rows = {name: array for name, array in arrays.items() if array.ndim and len(array) in sizes}
        items = [dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True)]
        found = Contents(str(path), [f"Sample {at}" for at in range(len(items))], items, files=[path], label_array=key)
        if key:
            is_text = arrays[key].dtype.kind in "SU"
            values = arrays[key].astype(str).ravel().tolist() if is_text else list(np.atleast_1d(arrays[key]))
            found.labels = [Labels(TEXT if is_text else GIVEN, values, f"its array {key!r}")]
        return self.labelled(found)

    def _from_yaml(self, path: Path) -> Contents:
        document, names = read_yaml(path)
        splits = [key for key in document if SPLIT.fullmatch(key) and document[key]]
        split = _chosen(self.split or (splits[0] if len(splits) == 1 else "val"), splits, path)
        roots = [path.parent / str(document.get("path", "")), path.parent]
        photos: list[Path] = []
        for entry in map(str, document[split] if isinstance(document[split], list) else [document[split]]):
            # Roboflow writes "../valid/images" for a folder beside the file.
            places = [root / tail for tail in (entry, entry.removeprefix("../")) for root in roots]
            note(places)
            if not (place := next(filter(Path.exists, places), None)):
                raise InputError(f"{path} has its {split} photos in {entry}, but there is no {places[0]}")
            if place.is_dir():
                photos += (place / name for name in self._samples_among(_files_in(place), place))
            else:
                photos += (place.parent / line.strip() for line in read_text(place).splitlines() if line.strip())
        found = Contents(f"{path}, split {split}", [photo.name for photo in photos], photos, files=[path])
        try:
            points = [int(size) for size in document.get("kpt_shape", ())]
        except (TypeError, ValueError):
            raise InputError(f"The kpt_shape of {path} must be like [17, 3]") from None
        return self._annotated(found, names, points)

    def _from_folder(self, root: Path) -> Contents:
        folder = _photos_folder(root)
        parts = _folders_in(folder)
        splits = list(filter(SPLIT.fullmatch, parts))
        if self.split:
            chosen = self.split if self.split in parts else _chosen(self.split, splits, folder)
            return replace(self, split=None)._from_folder(folder / chosen)
        stated = self.labels or _labels_file_of(root, folder)
        if stated and stated.suffix.lower() == ".json":
            return self._from_coco(stated, folder)
        if stated and not stated.is_dir():
            return self._from_table(Table(stated, self.label_column), folder, root)
        found = self._listed(folder, root, self._samples_among(files := _files_in(folder), folder), files)
        if len(splits) > 1 and len(splits) >= len(parts) - 2:
            found.doubts.append(
                f"{folder} holds {listed(splits)}, and all are read. Choose one with split= or --split."
            )
        above = (
            place / name for place in (folder, *folder.absolute().parents[:2]) for name in ("data.yaml", "classes.txt")
        )
        named = next(filter(Path.is_file, above), None)
        names = {} if not named else read_yaml(named)[1] if named.suffix in YAML else class_names_of(named)
        found = self._annotated(found, names)
        found.labels += [] if self.labels else _class_folders(folder, found.names)
        return found

    def _from_table(self, table: Table, folder: Path, origin: Path) -> Contents:
        samples = self._samples_among(files := _files_in(folder), folder)
        if table.goes_by_order(samples):
            return replace(self, labels=table.path).labelled(self._listed(folder, origin, samples, files))
        known = set(samples)
        labels, missing = table.by_file([f for f in files if f in known or f.suffix.lower() not in BESIDE_SAMPLES])
        if not is_few(len(unlisted := [name for name in samples if name not in labels]), len(samples)):
            raise InputError(
                f"{table.path} must give a label for each file, but does not for {unlisted[0]} and {len(unlisted) - 1} "
                "more. To read only those that it lists, give the table itself as the samples."
            )
        names = [file for file in files if file in labels or file in known]
        return _with_table(self._listed(folder, origin, names, files), table, [*map(labels.get, names)], missing)

    def _from_list(self, table: Table) -> Contents:
        """Just the files that a table lists, by their paths from it or by their names below it."""
        folder = table.path.parent
        if len(table.rows[0]) == 1:
            names = [row[0] for row in table.rows]
            return self._annotated(Contents(str(table.path), names, [folder / n for n in names], files=[table.path]))
        cells = dict.fromkeys(PurePosixPath(cell.replace("\\", "/")) for row in table.rows for cell in row)
        note((folder / cell).parent for cell in cells)
        files = [cell for cell in cells if os.path.isfile(folder / cell)]  # noqa: PTH113 (a cell may be no valid path)
        labels, missing = table.by_file(files or self._samples_among(_files_in(folder), folder))
        return _with_table(self._listed(folder, table.path, [*labels], ()), table, [*labels.values()], missing)

    def _from_coco(self, path: Path, folder: Path | None) -> Contents:
        photos, labels = read_coco(path)
        split = path.stem.rpartition("_")[2]
        near = [root / tail for root in (path.parent, path.absolute().parent.parent) for tail in ("", "images", "data")]
        folders = [place / tail for place in ([folder] if folder else near) for tail in ("", split)]
        probed = photos[:: len(photos) // 20 + 1]
        folder = max(folders, key=lambda place: sum((place / photo).is_file() for photo in probed))
        note((folder / photo).parent for photo in photos)
        there = [at for at, photo in enumerate(photos) if (folder / photo).is_file()]
        if not there:
            raise InputError(
                f"None of the photos of {path} is in {folder}. Give their folder as samples, and it as labels."
            )
        found = Contents(str(folder), list(map(str, photos)), [folder / photo for photo in photos], labels, [path])
        missing = sorted(set(found.names) - {found.names[at] for at in there})
        return replace(found.only(there), skipped=dict.fromkeys(missing, f"{path.name} lists it, but it is not there"))

    def _annotated(self, found: Contents, names: dict[int, str] | None = None, points: Sequence[int] = ()) -> Contents:
        """With the labels that have a file for each photo: in `labels`, or in the folders that are usual."""
        if self.labels and not self.labels.is_dir():
            return self._from_folder(Path(os.path.commonpath([photo.parent for photo in found.items])))
        photos = list(zip(found.names, found.items, strict=True))
        texts = [_first_file(self._places(*photo, ["labels"], beside=True), [".txt"]) for photo in photos]
        masks = [
            _first_file(self._places(*photo, MASK_FOLDERS), [".png", "_mask.png", ".bmp", ".tif"]) for photo in photos
        ]
        first = next(filter(None, texts), None)
        is_beside = not self.labels and first in {photo.with_suffix(".txt") for photo in found.items}
        if first and not (is_beside and (first in found.items or read_text(first).lstrip()[:1].isalpha())):  # a caption
            folders = {text.parent for text in texts if text}
            strays = {file for folder in folders for file in folder.glob("[!.]*.txt")} - {*texts}
            origin = f"YOLO's files in {listed(map(str, sorted(folders)), 2)}"
            origin += f", taking {count(texts.count(None), 'photo')} without one as empty" * (None in texts)
            found.labels += read_yolo(texts, origin, names or {}, points)
            lacking = sorted(file.name for file in strays if file.name != "classes.txt")
            found.doubts += [f"{count(len(lacking), 'label file')} fit no photo: {listed(lacking)}."] if lacking else []
        if any(masks):
            found.labels.append(Labels(MASKS, masks, f"the masks in {next(filter(None, masks)).parent}"))
        if self.labels and not found.labels:
            raise InputError(
                f"{self.labels} has no .txt file and no mask with a photo's name, such as {found.names[0]}"
            )
        return found

    def _places(self, name: str, photo: Path, folders: Sequence[str], beside: bool = False) -> list[Path]:
        if self.labels:
            return [self.labels.absolute() / tail for tail in (name, photo.name)]
        parts = photo.absolute().parts
        at = max((at for at, part in enumerate(parts) if part in PHOTO_FOLDERS), default=0)
        return [Path(*parts[:at], folder, *parts[at + 1 :]) for folder in folders if at] + [photo] * beside

    def _samples_among(self, files: Sequence[PurePosixPath], folder: Path) -> list[PurePosixPath]:
        """A user's function gets the kind of file that there is most of."""
        kinds = ["usual" if file.suffix.lower() in PHOTOS | ARRAYS else file.suffix.lower() for file in files]
        ranked = sorted(Counter(kinds).most_common(), key=lambda pair: pair[0] in BESIDE_SAMPLES)
        wanted = ranked[0][0] if ranked and self.takes_any_file else "usual"
        if wanted not in kinds:
            advice = ". preprocess= takes a function that reads any other kind of file" * bool(files)
            raise InputError(f"{folder} holds no photos, and no .npy or .npz files{advice}")
        return [file for file, kind in zip(files, kinds, strict=True) if kind == wanted]

    def _listed(
        self, folder: Path, origin: Path, names: Sequence[PurePosixPath], files: Sequence[PurePosixPath]
    ) -> Contents:
        found = Contents(str(origin), list(map(str, names)), [folder / name for name in names])
        if others := sorted(str(file) for file in set(files) - set(names) if file.suffix.lower() not in BESIDE_SAMPLES):
            found.origin += f", without {count(len(others), 'file')} of other kinds ({listed(others, 2)})"
        return found


def _with_table(found: Contents, table: Table, labels: Sequence[str | None], missing: Sequence[str]) -> Contents:
    found.labels, found.files = [Labels(TEXT, [label or None for label in labels], str(table.path))], [table.path]
    found.skipped = dict.fromkeys(missing, f"{table.path.name} lists it, but it is not there")
    return found


def _files_in(folder: Path) -> list[PurePosixPath]:
    """At any depth. Numbers sort by value, so 2.png comes before 10.png."""
    walked = {Path(root).relative_to(folder): files for root, _, files in os.walk(folder, followlinks=True)}
    note(folder / root for root in walked if not any(map(_is_hidden, root.parts)))
    names = [PurePosixPath(*root.parts, file) for root, files in walked.items() for file in files]
    shown = (name for name in names if not any(map(_is_hidden, name.parts)))
    return sorted(shown, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)), name))


def _folders_in(folder: Path) -> list[str]:
    return sorted(name for name in next(os.walk(folder), ("", [], []))[1] if not _is_hidden(name))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def _photos_folder(root: Path) -> Path:
    """`images`, if what lies beside it is about those."""
    parts = set(_folders_in(root))
    for name in parts.intersection(PHOTO_FOLDERS):
        is_alone = len(parts) == 1 and not any(file.suffix.lower() in PHOTOS | ARRAYS for file in root.iterdir())
        if is_alone or parts & {"labels", *MASK_FOLDERS}:
            return root / name
    return root


def _labels_file_of(root: Path, folder: Path) -> Path | None:
    above = folder.absolute().parents[:2]
    coco = [*folder.glob("*annotations*.json"), *(up / f"annotations/instances_{folder.name}.json" for up in above)]
    only = [*root.glob("annotations/instances*.json")]
    return next(
        filter(Path.is_file, [root / "labels.csv", folder / "labels.csv", *coco, *only * (len(only) == 1)]), None
    )


def _first_file(places: Sequence[Path], endings: Sequence[str]) -> Path | None:
    note(place.parent for place in places)
    return next(filter(Path.is_file, (at.with_name(at.stem + ending) for at in places for ending in endings)), None)


def _chosen(split: str, splits: Sequence[str], place: Path) -> str:
    """ "val" also stands for "valid" or "val2017"."""
    fitting = [split] if split in splits else [name for name in splits if name[:3].lower() == split[:3].lower()]
    if len(fitting) != 1:
        known = f"Give split= or --split one of {listed(splits)}" if splits else "It has none"
        raise InputError(f"{place} has no split {split!r}. {known}.")
    return fitting[0]


def _class_folders(folder: Path, names: Sequence[str]) -> list[Labels]:
    """Whether they really are classes is decided once the model is known. An empty one may be a class too."""
    parents = [PurePosixPath(name).parent for name in names]
    if all(not parent.name or SPLIT.fullmatch(parent.name) or parent.name in PHOTO_FOLDERS for parent in parents):
        return []
    above = {parent.parent for parent in parents if parent.name}
    classes = sorted({name for place in above for name in _folders_in(folder / place)})
    return [
        Labels(FOLDERS, [parent.name or None for parent in parents], "the folders' names", dict(enumerate(classes)))
    ]
