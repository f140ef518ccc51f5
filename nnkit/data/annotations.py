"""Labels that are more than a class: YOLO's and COCO's boxes and points, and masks."""

import io
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from nnkit.data.images import Unreadable, opened_image
from nnkit.data.tables import read_text
from nnkit.errors import NONSENSE, InputError
from nnkit.files import read_file

GIVEN, TEXT, FOLDERS, BOXES, MASKS, POINTS = "given", "text", "folders", "boxes", "masks", "points"


@dataclass(frozen=True)
class Labels:
    """A value for each sample, or None. `names` are the data set's own for its classes, and `ids` COCO's numbers."""

    kind: str
    values: Sequence[Any]
    origin: str
    names: Mapping[int, str] = field(default_factory=dict)
    ids: Sequence[int] = ()


class BoxLabels(NamedTuple):
    """`corners` are left, top, right and bottom, in shares of the photo. Whatever is found in a crowd is ignored."""

    corners: np.ndarray
    classes: np.ndarray
    crowds: np.ndarray


class PointLabels(NamedTuple):
    """Rows of x and y, in shares of the photo, and whether the point is labelled."""

    rows: np.ndarray


def read_yaml(path: Path) -> tuple[dict[str, Any], dict[int, str]]:
    """YOLO's `data.yaml`, and its classes. Every value stays text, or a class called "no" would become False."""
    import yaml

    try:
        document = yaml.load(read_text(path).replace("\N{NO-BREAK SPACE}", " "), yaml.BaseLoader)
        if not isinstance(document, dict):
            raise ValueError("it needs keys such as val and names")
        listed = document.get("names", [])
        names = {
            int(index): name for index, name in (listed.items() if isinstance(listed, dict) else enumerate(listed))
        }
        if isinstance(listed, str) or not all(isinstance(name, str) for name in names.values()):
            raise ValueError("names must list a name for each class")
        if sorted(names) != list(range(int(document.get("nc", len(names))) if names else 0)):
            raise ValueError(f"its {len(names)} names must count from 0 and, if there is an nc, be that many")
    except (*NONSENSE, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is no data.yaml as YOLO has it: {' '.join(str(error).split())}") from None
    return document, names


def read_yolo(
    files: Sequence[Path | None], origin: str, names: Mapping[int, str], points: Sequence[int]
) -> list[Labels]:
    """A photo without a file has no objects. `points` is a pose set's `kpt_shape`."""
    boxes, poses = [], []
    for file in files:
        lines = enumerate(read_text(file).splitlines(), 1) if file else ()
        rows = [_yolo_row(line, f"Line {at} of {file}", len(names), points) for at, line in lines if line.strip()]
        table = np.reshape([row[:5] for row in rows], (-1, 5))
        boxes.append(BoxLabels(table[:, 1:], table[:, 0].astype(int), np.zeros(len(rows), bool)))
        pose = np.reshape(rows[0][5:], points) if points and len(rows) == 1 else None
        poses.append(None if pose is None else PointLabels(np.c_[pose[:, :2], pose[:, -1] > 0]))
    return [Labels(BOXES, boxes, origin, names), *[Labels(POINTS, poses, origin)] * bool(points)]


def _yolo_row(line: str, place: str, classes: int, points: Sequence[int]) -> list[float]:
    """The class, the corners and any points. An outline gives the box around it."""
    try:
        label, *numbers = map(float, line.split())
    except ValueError:
        label, numbers = 0, []
    is_outline = not points and len(numbers) >= 6 and len(numbers) % 2 == 0
    if not (is_outline or len(numbers) == 4 + (points[0] * points[1] if points else 0)):
        raise InputError(f"{place} is not a class, a centre and a size, with spaces between: {line.strip()[:60]!r}")
    if not (label.is_integer() and 0 <= label < (classes or 2**15)):
        raise InputError(
            f"{place} has the class {label:g}, but they count from 0{f' to {classes - 1}' * bool(classes)}"
        )
    pairs = np.reshape(numbers if is_outline else numbers[:4], (-1, 2))
    if not np.all((pairs >= (-0.05 if is_outline else 0)) & (pairs <= 1.05)):
        raise InputError(f"{place} is not in shares of the photo, from 0 to 1: {line.strip()[:60]!r}")
    if is_outline:
        return [label, *pairs.min(0), *pairs.max(0)]
    return [label, *(pairs[0] - pairs[1] / 2), *(pairs[0] + pairs[1] / 2), *numbers[4:]]


def read_coco(path: Path) -> tuple[list[PurePosixPath], list[Labels]]:
    """The photos that it lists, and their labels. Only a photo of one person has points."""
    try:
        document = json.loads(read_text(path))
        categories = sorted((category["id"], str(category["name"])) for category in document["categories"])
        index_of, by_photo = {number: index for index, (number, _) in enumerate(categories)}, defaultdict(list)
        for annotation in document["annotations"]:
            by_photo[annotation["image_id"]].append(annotation)
        photos, boxes, poses = [], [], []
        for photo in document["images"]:
            found, size = by_photo.pop(photo["id"], []), np.array([photo["width"], photo["height"]], float)
            pairs = np.array([one["bbox"] for one in found], float).reshape(len(found), 2, 2)
            if not (size.min() > 0 and np.isfinite(pairs).all() and np.all(pairs[:, 1] >= 0)):
                raise ValueError(f"{photo['file_name']} has no size, or a box without one")
            classes = np.array([index_of[one["category_id"]] for one in found], int)
            crowds = np.array([one.get("iscrowd", 0) for one in found], bool)
            photos.append(PurePosixPath(photo["file_name"].replace("\\", "/")))
            boxes.append(BoxLabels((pairs.cumsum(1) / size).reshape(-1, 4), classes, crowds))
            pose = np.reshape(found[0].get("keypoints", []) if len(found) == 1 else [], (-1, 3))
            poses.append(PointLabels(np.c_[pose[:, :2] / size, pose[:, 2] > 0]) if pose.any() else None)
        if by_photo and not any(len(one.classes) for one in boxes):
            raise ValueError("no annotation has the id of one of its images")
    except (*NONSENSE, RecursionError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is no JSON of images, annotations and categories, as COCO has it: {why}") from None
    ids, names = [number for number, _ in categories], dict(enumerate(name for _, name in categories))
    points = [Labels(POINTS, poses, str(path))] * any(poses)
    return photos, [Labels(BOXES, boxes, str(path), names, ids), *points]


def read_mask(path: Path) -> np.ndarray:
    """A class for each position. A palette's colours are only for show."""
    try:
        with opened_image(io.BytesIO(read_file(path))) as image:
            mask = np.asarray(image.convert("RGB") if image.mode in ("RGBA", "LA") else image)
    except InputError as error:
        raise Unreadable(f"{path}: {error}") from None
    if mask.ndim == 3 and np.ptp(mask, axis=-1).any():
        raise InputError(f"{path} is in colour, but a mask has a class's number at each position: grey, or a palette")
    return mask if mask.ndim == 2 else mask[..., 0]
