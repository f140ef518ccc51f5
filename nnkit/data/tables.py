"""A table that gives each sample its label."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from nnkit.data.labels import MOST_TITLE_ROWS, plain
from nnkit.data.noting import note
from nnkit.errors import InputError, suggest
from nnkit.files import read_file

# The first that fits a title counts. A `y` beside an `x` is a coordinate.
LABEL_TITLES = (
    r"labels?",
    r"(true |gt )?(label|class|target|category|ground ?truth|truth|gt)(e?s)? ?(id|idx|index|name)?",
    r"y( true)?",
)
FILE_TITLE = r"(file|image|img|photo|sample|path|f?name|id)s? ?(name|path|file|id)?"
REMARK = r"|-?\d*\.[\de-]+|[^.]* [^.]*\.?"  # nothing, a fraction or some words
FILE_THEN_LABEL = re.compile(r"(.+?\.\w{3,4}) +(.+)")  # Caffe's lists

# What a table may call a file: its path within the folder, a longer path, its name, or that without the suffix.
KEYS: tuple[Callable[[PurePosixPath], str], ...] = (
    str,
    lambda path: "/".join(path.parts[-2:]),
    lambda path: path.name,
    lambda path: path.stem,
    lambda path: path.stem.casefold().lstrip("0"),  # as a spreadsheet leaves it
)


class Table:
    """`header` is empty if it has none."""

    def __init__(self, path: Path, label_column: str | None) -> None:
        known = "|".join([*LABEL_TITLES, FILE_TITLE, re.escape(plain(label_column or "label"))])
        self.path, (self.header, self.rows) = path, _rows(path, known)
        if not self.rows:
            raise InputError(f"{path} has a header and no rows")
        self._label = self._label_column([plain(title) for title in self.header], label_column)

    def in_order(self, count: int) -> list[str]:
        """A column that numbers the rows from 0 gives their order."""
        rows, others = self.rows, [at for at in range(len(self.rows[0])) if at != self._label]
        if len(rows) != count:
            raise InputError(f"There are {count} samples, but {self.path} has {len(rows)} labels")
        label = self._label_beside(0) if len(rows[0]) > 1 else 0
        numbering = [at for at in others if at != label and {row[at] for row in rows} == set(map(str, range(count)))]
        if numbering:
            rows = sorted(rows, key=lambda row: int(row[numbering[-1]]))
        return [row[label] for row in rows]

    def goes_by_order(self, files: Sequence[PurePosixPath]) -> bool:
        """Whether it plainly has no column for the files, whose rows might be in any order."""
        if len(self.rows[0]) == 1:
            return True
        if self._label is None or len(self.rows) != len(files):
            return False
        known = {key(file) for key in KEYS[:4] for file in files}
        return not any(self._may_name_files(at, known) for at in range(len(self.header)) if at != self._label)

    def _may_name_files(self, column: int, known: set[str]) -> bool:
        cells, title = [row[column] for row in self.rows], plain(self.header[column])
        if cells in ([str(first + at) for at in range(len(cells))] for first in (0, 1)):
            return bool(re.fullmatch(FILE_TITLE, title))  # or else it counts the rows, as pandas' index does
        if any(cell in known and not cell.isdecimal() for cell in cells):
            return True
        is_remark = re.fullmatch(LABEL_TITLES[1], title) or all(re.fullmatch(REMARK, cell) for cell in cells)
        return len(set(cells)) > len(cells) / 2 and not is_remark

    def by_file(self, files: Sequence[PurePosixPath]) -> tuple[dict[PurePosixPath, str], list[str]]:
        """The labels of those files that it lists, and the names that it lists in vain."""
        columns = [at for at in range(len(self.rows[0])) if at != self._label]
        if self.header:  # pandas leaves its index without a title
            titled = [at for at in columns if re.fullmatch(FILE_TITLE, plain(self.header[at]))]
            columns = titled + [at for at in columns if self.header[at] and at not in titled] or columns
        best: tuple[int, dict[str, PurePosixPath], list[str]] | None = None
        most = 0
        for key in KEYS:
            if len(by_key := {key(_normal(str(file))): file for file in files}) == len(files):
                for column in columns:
                    listed = [key(_normal(row[column])) for row in self.rows]
                    if (found := len(by_key.keys() & listed)) > most:
                        best, most = (column, by_key, listed), found
        if best is None:
            raise InputError(f"No column of {self.path} has the names of the files, such as {files[0]}")
        (column, by_key, listed), labels, missing = best, dict[PurePosixPath, str](), []
        label = self._label_beside(column)
        for name, row in zip(listed, self.rows, strict=True):
            if name not in by_key:
                missing.append(row[column])
            elif labels.setdefault(by_key[name], row[label]) != row[label]:
                raise InputError(f"{self.path} gives {row[column]} both {labels[by_key[name]]!r} and {row[label]!r}")
        return labels, missing

    def _label_column(self, titles: Sequence[str], stated: str | None) -> int | None:
        if stated is not None:
            if plain(stated) not in titles:
                raise InputError(f"{self.path} has no column {stated!r}. {suggest(stated, self.header)}")
            return titles.index(plain(stated))
        for pattern in LABEL_TITLES[: 2 if "x" in titles else 3]:
            if found := [at for at, title in enumerate(titles) if re.fullmatch(pattern, title)]:
                classes = {len({row[at] for row in self.rows}) for at in found}
                say_the_same = classes == {len({tuple(row[at] for at in found) for row in self.rows})}
                return found[0] if say_the_same else None
        return None

    def _label_beside(self, files: int) -> int:
        if self._label is not None:
            return self._label
        others = [at for at in range(len(self.rows[0])) if at != files and (not self.header or self.header[at])]
        if len(others) != 1:
            columns = f"Of the columns {self.header}" if self.header else "Without a header"
            raise InputError(
                f"{columns}, it is not clear which of {self.path} has the labels. "
                "Call it label, or name it with label_column= or --label-column."
            )
        return others[0]


def read_text(path: Path) -> str:
    note([path])
    try:
        return read_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _rows(path: Path, titles: str) -> tuple[list[str], list[list[str]]]:
    """The header, which has one of the `titles` or only words, and the rows below it. What is empty is left out."""
    text = read_text(path)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    delimiter = max(",;\t|", key=lambda sign: sum(sign in line for line in lines) + (sign != ",") / 2 * (sign in text))
    try:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = [cells for row in reader if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise InputError(f"{path} is no CSV file: {error}") from None
    if rows and all(len(row) == 1 for row in rows) and FILE_THEN_LABEL.fullmatch(lines[-1]):
        rows = [list(match.groups()) if (match := FILE_THEN_LABEL.fullmatch(line)) else line.split() for line in lines]
    if not rows:
        raise InputError(f"{path} is empty")
    least = min(2, max(sum(map(bool, row)) for row in rows[len(rows) // 2 :]))  # a title or a remark stands alone
    sizes = (sum(map(bool, row)) + (len(row) == 2 and not row[0]) for row in rows[:MOST_TITLE_ROWS])  # pandas' index
    starts = [at for at, size in enumerate(sizes) if size >= least] or [0]
    are_words = [not re.search(r"[\d.]", "".join(row)) for row in rows]  # with no number, and no file's suffix
    titled = [at for at in starts if any(re.fullmatch(titles, plain(cell)) for cell in rows[at])]
    titled = [at for at in titled if at == starts[0] or are_words[at]]
    start = titled[0] if titled else starts[0]
    has_header = bool(titled) or (least > 1 and are_words[start] and not any(are_words[start + 1 :] or [True]))
    first, *_ = rows = rows[start:]
    if odd := next((row for row in rows if len(row) < len(first) - (not first[-1]) or any(row[len(first) :])), None):
        raise InputError(f"{path} needs the same columns in every row, such as file,label, but has {first} and {odd}")
    filled = [column for column in zip(*rows, strict=False) if any(column)]
    table = [list(row) for row in zip(*filled, strict=True)]
    return table[0] if has_header else [], table[has_header:]


def _normal(path: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", path).replace("\\", "/"))
