"""A name to type, and a button that writes a file."""

from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

import ipywidgets as widgets
from markupsafe import Markup

from nnkit.display import html, text
from nnkit.errors import InputError
from nnkit.files import Kind, check_writable, file_version, one_command, protect, real_path, unused_name
from nnkit.graph import Network
from nnkit.widgets.bench import Bench, Job
from nnkit.widgets.messages import explain
from nnkit.widgets.parts import button, markup, reveal, row, watch

MODELS, REPORTS = (Kind.TFLITE, Kind.ONNX), (Kind.HTML_REPORT, Kind.JSON_REPORT)


class Saver(widgets.VBox):
    """The name's suffix chooses among `kinds`. Replacing a file takes another button, which no double click reaches."""

    def __init__(self, bench: Bench, title: str, kinds: Iterable[Kind]) -> None:
        self._bench, self._kinds = bench, {suffix: kind for kind in kinds for suffix in kind.suffixes}
        self._write: Callable[[Path], None] | None = None
        self._caveat, self._suggested = Markup(), ""
        self._written: Hashable = None
        self.file = widgets.Text(description=title, continuous_update=False)
        self.save = button(self._save, description="Save", icon="save", tooltip=f"Save the {title.lower()}")
        self.replace = button(lambda: self._save(may_replace=True), description="Replace", button_style="warning")
        self._said = markup()
        super().__init__([row(self.file, self.save, css="nnkit-file"), self._said, self.replace])
        watch([self.file], self._say)
        self._say()

    def offer(self, name: str, write: Callable[[Path], None], caveat: str = "") -> None:
        """Something new to save. A name that the user typed stays."""
        self._write, self._written = write, None
        self._caveat = html.note(caveat, tone="warning") if caveat else Markup()
        if self.file.value in ("", self._suggested):
            self.file.value = self._suggested = unused_name(name.replace("/", "_"))
        self._say()

    def _say(self, words: str = "", is_taken: bool = False) -> None:
        self._said.value = words
        reveal(self.replace, is_taken)

    def _save(self, may_replace: bool = False) -> None:
        try:
            path = self._checked(name := self.file.value.strip().strip("\"'"))
            is_saved = self._written == (path, file_version(path))
            if path.is_file() and not (may_replace or is_saved):
                self._say(html.note(f"{name} exists. Choose another name, or replace it.", tone="warning"), True)
                return
            if self._write and not is_saved:
                self._write(path)
            self._written = path, file_version(path)
            self._say(html.note(f"Saved {path}, {text.size(path.stat().st_size)}.", tone="good") + self._caveat)
        except Exception as error:  # in a callback, it would show nowhere
            self._say(explain("Saving", error))
        self._bench.on_show()

    def _checked(self, name: str) -> Path:
        if not (kind := self._kinds.get(Path(name).suffix.lower())):
            endings = " or ".join(dict.fromkeys(kind.suffixes[0] for kind in self._kinds.values()))
            raise InputError(f"The name must end in {endings}, which says what to write.")
        with one_command():
            for field in self._bench.sources.fields:
                protect(field.value.path)
            check_writable(name, kind)
        return real_path(name)


def model_file(stem: str, original: Network, job: Job) -> str:
    """A name for another form: in the original's format, unless the job's backend ran it in another."""
    own = original.source_file.format if original.source_file else "tflite"
    return f"{stem}.{own if own in job.formats or not job.formats else job.formats[0]}"
