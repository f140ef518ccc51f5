"""Fills the manual's generated blocks from the code. With --check it only says whether they are current."""

import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import nnkit as nk
from nnkit.formats.onnx.operators import CONVERTERS
from nnkit.formats.tflite import read_custom
from nnkit.formats.tflite.reader import READERS
from nnkit.testing.cases import make_case
from nnkit.testing.catalogue import all_templates

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
BACKENDS = ("CpuRef", "GpuAcc", "EthosnRef", "TosaRef")
SHORT_TYPES = {"float32": "f32", "int8": "i8", "uint8": "u8", "int16": "i16", "int32": "i32", "bool": "bool"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def names(items: Iterable[str]) -> str:
    return textwrap.fill(", ".join(sorted(items)) + ".", 120) + "\n"


def operators(runtime: nk.Runtime) -> str:
    """Asks each backend about every layer that `check_backend` generates."""
    layers = defaultdict(list)
    for template in all_templates():
        for dtype in template.dtypes:
            layers[template.op, dtype].append(make_case(template, dtype, seed=0).layer)

    def cell(backend: nk.Backend, op: str) -> str:
        answers = {
            short: [bool(backend.is_layer_supported(layer)) for layer in layers.get((op, dtype), ())]
            for dtype, short in SHORT_TYPES.items()
        }
        return " ".join(short + "\\*" * (not all(taken)) for short, taken in answers.items() if any(taken))

    backends = [runtime.start(backend_id) for backend_id in BACKENDS]
    rows = ([op, *(cell(backend, op) for backend in backends)] for op in sorted({op for op, _ in layers}))
    return table(["Operator", *BACKENDS], rows)


def options(runtime: nk.Runtime) -> str:
    infos = runtime.device_spec.backends
    rows = (
        [backend_id, f"`{option.name}`", option.allowed, f"`{option.default!r}`", option.help]
        for backend_id in (*BACKENDS, "LiteRT", "OnnxRuntime", "TFLiteMicro", "OpenVINO")
        for option in infos[backend_id].options
    )
    return table(["Backend", "Option", "Values", "Default", "Meaning"], rows)


def main() -> int:
    with nk.Runtime() as runtime:
        blocks = {
            "operators": operators(runtime),
            "options": options(runtime),
            "tflite": names([*READERS, *read_custom.READERS]),
            "onnx": names(CONVERTERS),
        }
    pages = {page: page.read_text() for page in DOCS.glob("*.md")}
    current = {
        page: BLOCK.sub(lambda match: match[1] + blocks[match[2]] + match[3], old) for page, old in pages.items()
    }
    if "--check" in sys.argv:
        return int(current != pages)
    for page, text in current.items():
        page.write_text(text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
