"""Class names, from the files that people keep them in."""

import ast
import csv
import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from nnkit.errors import InputError, suggest
from nnkit.files import read_file
from nnkit.graph import Network

ClassNamesLike = str | os.PathLike[str] | Iterable[str] | Mapping[int, str] | None

NAME_COLUMN = re.compile(r"((class|label|category|display)[ _]?)?name|class|label|category|description", re.IGNORECASE)
INDEX_COLUMN = re.compile(r"((class|label|category)[ _]?)?(id|idx|index|number)|", re.IGNORECASE)
MOST_TITLE_ROWS = 8  # above a table's header
ADVICE = "Save one name on each line, in the order of the classes."


def class_names_of(given: ClassNamesLike, network: Network | None = None) -> dict[int, str]:
    """From a file, a list, or a dict by index. If none are given, the network's own."""
    if given is None:
        return _own_names(network) if network else {}
    if isinstance(given, str | os.PathLike):
        return decode_labels(read_file(given))
    try:
        pairs = given.items() if isinstance(given, Mapping) else enumerate(given)
        return {int(index): str(name) for index, name in pairs}
    except (TypeError, ValueError):
        raise InputError("Class names come as a list, as a dict by index, or as the path of a file") from None


def _own_names(network: Network) -> dict[int, str]:
    """Ultralytics writes them into an ONNX file's properties, as Python."""
    with suppress(KeyError, ValueError, SyntaxError, InputError, RecursionError):
        if isinstance(names := ast.literal_eval(dict(network.metadata.properties)["names"]), dict | list):
            return class_names_of(names)
    return dict(enumerate(network.class_names))


def class_indices(labels: Iterable[str], names: Mapping[int, str]) -> dict[str, int]:
    """A label is a class's name before it is a number."""
    indices, by_name = {}, indices_by_name(names)
    for label in dict.fromkeys(labels):
        if len(found := by_name.get(plain(label), [])) > 1:
            raise InputError(f"The classes {found} are all called {label!r}. Use their numbers as labels.")
        if not (found or (number := re.fullmatch(r"(\d+)(,0{1,2}|\.0*)?([eE]\+?0+)?", label))):
            advice = suggest(label, names.values()) if names else "Give the names with class_names= or --classes."
            raise InputError(f"The label {label!r} is neither a class's index nor its name. {advice}")
        indices[label] = found[0] if found else int(number[1])  # type: ignore[index]
    return indices


def indices_by_name(names: Mapping[int, str]) -> dict[str, list[int]]:
    """By `plain` names. A class such as "n01440764 tench, Tinca tinca" also goes by each of its three parts."""
    whole, parts = defaultdict(list), defaultdict(list)
    for index, name in names.items():
        whole[plain(name)].append(index)
        for part in set(map(plain, re.sub(r"^(n\d{8})\s+", r"\1,", name).split(","))):
            parts[part].append(index)
    return {**parts, **whole}


def plain(name: str) -> str:
    """Without case or underscores, and with accents in one form, since macOS stores them apart from their letters."""
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


def fitted(names: Mapping[int, str], classes: int) -> dict[int, str]:
    """The names for a row of scores, or none if they are another model's. A first class for the background may be
    on one side only, as with ImageNet's 1,000 and 1,001.
    """
    surplus = max(names, default=-1) + 1 - classes
    if surplus == 0 or (surplus == 1 and is_background(names.get(0, ""))):
        return {index - surplus: name for index, name in names.items() if index >= surplus}
    if surplus == -1 and classes == 1001:
        return {0: "background"} | {index + 1: name for index, name in names.items()}
    return {}


def is_background(name: str) -> bool:
    return name.strip("_? ").lower() in ("", "background", "dummy", "unlabeled", "none")


def decode_labels(content: bytes) -> dict[int, str]:
    """Class names by index, from UTF-8 text: a name on each line, with or without its index; CSV; or JSON."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("The labels are not UTF-8 text. Save the file as UTF-8.") from None
    if re.match(r"""\s*(\{|\[\s*["'\[{\]\d])""", text):
        return _from_json(text)
    if re.search(r"^item\s*\{", text, re.MULTILINE):
        raise InputError(f"The labels are a TensorFlow label map, which nnkit does not read. {ADVICE}")
    lines = [line.strip() for line in text.rstrip().splitlines()]
    filled = list(filter(None, lines))
    if not filled:
        raise InputError(f"The file of class names is empty. {ADVICE}")
    with suppress(csv.Error):  # a quote that never closes is part of a name
        if rows := _table(filled):
            return _from_table(rows[0], rows[1:])
    if (
        not (numbered := _numbered(filled))
        and sum(bool(re.match(r"\d+[,;\t]\D", line)) for line in filled) > len(filled) / 2
    ):
        raise InputError(f"Most lines of the labels have an index, but not all, or not each its own. {ADVICE}")
    return numbered or dict(enumerate(lines))


def _from_json(text: str) -> dict[int, str]:
    """A list, or an object by index or by name; Hugging Face's `config.json`; or Keras' class index."""
    try:
        document = json.loads(text)
        names = document.get("id2label", document) if isinstance(document, dict) else dict(enumerate(document))
        if all(type(value) is int for value in names.values()) and isinstance(document, dict):
            names = {index: name for name, index in names.items()}
        found = {int(index): name[-1] if isinstance(name, list) else name for index, name in names.items()}
        if all(isinstance(name, str) for name in found.values()):
            return found
    except (ValueError, AttributeError, IndexError, RecursionError):
        pass
    raise InputError(f"The labels look like JSON, but are no valid list of names or object of names by index. {ADVICE}")


def _table(lines: Sequence[str]) -> list[list[str]]:
    """The rows from the header on, if any: it titles a column of names, or has no index where the others do."""
    delimiter = max(",;\t", key=lines[-1].count)
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    rows = [cells for row in reader if any(cells := [re.sub(r"^(\d+)\.0+$", r"\1", cell.strip()) for cell in row])]
    for at, row in enumerate(rows[:MOST_TITLE_ROWS]):
        rest = rows[at + 1 :]
        is_indexed = rest and row[1:] and not row[0].isdecimal() and all(r[1:] and r[0].isdecimal() for r in rest)
        is_titled = any(map(NAME_COLUMN.fullmatch, row)) or row in (["index"], ["id"])
        if (is_titled and row[1:] and rest and any(map(str.isdecimal, rest[0]))) or (
            not at and (is_titled or is_indexed)
        ):
            return rows[at:]
    return []


def _from_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[int, str]:
    if len(header) == 1:
        raise InputError(f"The labels start with {header[0]!r}, which may be a title or class 0. {ADVICE}")
    columns = list(zip(*rows, strict=False)) if all(len(row) == len(header) for row in rows) else []
    numbers = [at for at, cells in enumerate(columns) if all(map(str.isdecimal, cells))]
    words = [at for at in range(len(columns)) if at not in numbers and any(columns[at])]
    names = [at for at in words if NAME_COLUMN.fullmatch(header[at])] or words
    indices = [at for at in numbers if INDEX_COLUMN.fullmatch(header[at])] or numbers
    if len(names) != 1 or len(indices) != 1 or len(set(columns[indices[0]])) < len(rows):
        raise InputError(f"The labels are a table of {list(header)}, not of each class's index and name. {ADVICE}")
    return dict(zip(map(int, columns[indices[0]]), columns[names[0]], strict=True))


def _numbered(lines: Sequence[str]) -> dict[int, str]:
    """Empty if the numbers belong to the names, as in "1 euro", "2 euro"."""
    matches = [re.fullmatch(r"(\d+)(\s*[:,;\t]\s*|\s+)(.+)", line) for line in lines]
    found = {int(match[1]): _unquoted(match[3]) for match in matches if match}
    if not lines or len(found) < len(lines):
        return {}
    is_separated = all(match and match[2].strip(" ") for match in matches)
    is_count = min(found) == 0 or max(found) <= 1.25 * len(found)
    return found if is_separated or (is_count and len(set(found.values())) > 0.75 * len(found)) else {}


def _unquoted(name: str) -> str:
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] == '"' else name
