"""Errors, warnings and prints, for someone who has controls before them and no code."""

import re
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

from markupsafe import Markup

from nnkit.display import html
from nnkit.display.results import Result
from nnkit.display.story import Section, Story
from nnkit.errors import Cancelled, NnkitError
from nnkit.widgets.attempt import Abandoned, Outcome

HOW_TO_SAVE = "Save, below, writes it. To confirm it on new samples, evaluate that file as the Form."
# Advice that is written for scripts, and the control that does the same.
CONTROLS = {
    r"For real values, pass net\.inputs.*": "If these are real values, tick Quantize real values.",
    r"For a photo, use nk\.image_input\.": "For a photo, give its own file as Input.",
    r"(?<=, )load the model with shapes=": "type this under Shapes: ",
    r"(Load it with numbers for them: |Pass )shapes=": "Type numbers for them under Shapes: ",
    r" Samples that flip: .*": "",  # they follow, as pictures
    r" Others need task= or answer=\.": "",
    r"class_names= or --classes": "Class names",
    r"(Cannot read [^/~].*: No such file or directory)$": r"\1. Such a path starts from the notebook's folder.",
    r"`shapes`": "Shapes",
    r"so pass one: net\.inputs\[name\]|so pass a dict with the keys .*": "so give as Input a .npz file with each.",
    r"(?<=needs the scaling that the model was trained with): .*": ". Choose it under Scaling.",
    r"Use one of \[.*\], or \(mean, deviation\)": "Choose another under Scaling",
    r"`\.network\.save.*": HOW_TO_SAVE,
    r"`?nk\.evaluate`?": "The Evaluate tab",
    r"`?nk\.repair`?": "the Repair tab",
    r"(?<=ith a )target": "Target",
    r"(^|(?<=\. ))the Repair tab": "The Repair tab",
    r"`nk\.compare` on sample \d+": "Open in Compare, below,",
    r"`\.worst\(.*?\)` shows": "The pictures below show",
    r"`\.detail\(.*?\)\.plot\(\)`": "One layer, below,",
    r"`\.what_if\(.*?\)` finds": "The Repair tab, given a Target, finds",
}
_LIBRARIES = (str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), "<frozen")


def for_controls(message: str) -> str:
    for advice, control in CONTROLS.items():
        message = re.sub(advice, control, message)
    return message


def explain(title: str, error: BaseException) -> Markup:
    """nnkit's own errors are in plain words already. Any other is a bug, and comes with its traceback."""
    if isinstance(error, Abandoned):
        words = f"{title} was cancelled, but is stuck where it cannot be interrupted. It is left behind."
        return html.note(words, tone="warning") + _lines(error.stack)
    if isinstance(error, Cancelled):
        return html.note(f"{title} was cancelled.") + where_raised(error.__cause__)
    if isinstance(error, NnkitError):
        failed = html.element("b", "", f"{title} failed. ")
        return html.note(failed, for_controls(str(error)), tone="error") + where_raised(error.__cause__)
    trace = html.details("Traceback", html.code("".join(traceback.format_exception(error))))
    return html.note(f"{title} failed unexpectedly. {type(error).__name__}: {error}", tone="error") + trace


def story_html(result: Result) -> Markup:
    story = result._story()
    sections = [
        part._replace(facts=[(key, for_controls(fact)) for key, fact in part.facts])
        if isinstance(part, Section)
        else part
        for part in story.sections
    ]
    return Story(for_controls(story.headline), sections, [*map(for_controls, story.footnotes)], story.key).as_html()


def where_raised(error: BaseException | None) -> Markup:
    """The lines of the user's own code that led to it."""
    if error is None:
        return Markup()
    return where_raised(error.__cause__) or _lines(traceback.extract_tb(error.__traceback__))


def warning_notes(warnings: Iterable[str]) -> Markup:
    return html.join(html.note(for_controls(message), tone="warning") for message in dict.fromkeys(warnings))


def prints(printed: str) -> Markup:
    return html.details("Printed", html.code(printed), expanded=True) if printed else Markup()


def report(title: str, outcome: Outcome) -> Markup:
    """All that there is to say beside the result."""
    failure = explain(title, outcome.error) if outcome.error else Markup()
    return failure + warning_notes(outcome.warnings) + prints(outcome.printed)


def _lines(stack: traceback.StackSummary) -> Markup:
    own = [frame for frame in stack if not frame.filename.startswith(_LIBRARIES)][-5:]
    lines = (f"{_place(frame.filename)}, line {frame.lineno}, in {frame.name}\n    {frame.line}" for frame in own)
    return html.code("\n".join(lines)) if own else Markup()


def _place(file: str) -> str:
    return "A cell" if "ipykernel_" in file or file.startswith("<ipython") else file
