"""A TOSA export, in words and in HTML."""

from collections import Counter
from collections.abc import Iterator, Sequence

from nnkit.analysis.export import TosaExport, TosaFile
from nnkit.views import html
from nnkit.views.text import count, size

LONGEST_SEQUENCE = 12


def sequence(operators: Sequence[str]) -> str:
    """In order if there are few, and otherwise counted."""
    if len(operators) <= LONGEST_SEQUENCE:
        return " → ".join(operators) or "nothing"
    counted = ", ".join(f"{number} {name}" for name, number in Counter(operators).most_common())
    return f"{len(operators):,} operators: {counted}"


def summary(export: TosaExport) -> str:
    lines = [_headline(export)]
    for file in export.files:
        lines += [f"{file.path} ({size(file.size)})", *(f"  {' '.join(row)}" for row in _boundary(file))]
    return "\n".join(lines)


def card(export: TosaExport) -> str:
    files = (
        html.heading(f"{file.path} ({size(file.size)})") + html.table(["", "", ""], _boundary(file))
        for file in export.files
    )
    shown = export.layers.assign(
        operators=[sequence(row.operators) if row.backend == "TosaRef" else "" for row in export.layers.itertuples()]  # type: ignore[arg-type]
    )
    return html.card("TOSA export", *files, html.heading("Layers"), html.frame(shown), subtitle=_headline(export))


def _headline(export: TosaExport) -> str:
    layers = export.layers
    exported = int((layers.backend == "TosaRef").sum())
    share = "" if exported == len(layers) else f"{exported:,} of "
    return f"Exported {share}{count(len(layers), 'layer')} as TOSA 1.0."


def _boundary(file: TosaFile) -> Iterator[tuple[str, str, str]]:
    for side, tensors in (("input", file.inputs), ("output", file.outputs)):
        for name, tensor in tensors.items():
            yield side, name, str(tensor).replace("int64", "int32")
