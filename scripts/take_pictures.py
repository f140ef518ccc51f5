"""Makes the pictures of the pages on comparing and on the workbench, in Chromium."""

import io
import sys
import tempfile
from pathlib import Path

import nbformat
from PIL import Image
from playwright.sync_api import Locator

import nnkit as nk
from nnkit.display import html

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests/support"))

from jupyter_lab import Lab, expect, jupyter_lab, run_cell  # noqa: E402

WORKBENCH = "import nnkit as nk\nnk.Workbench(backends=['EthosnRef', 'GpuAcc', 'CpuRef'])"


def diagnosis() -> str:
    """The backend of the fifth tutorial, with its bug, on the first digit that it gets wrong."""
    cells = nbformat.read(ROOT / "notebooks/05_write_a_backend.ipynb", 4).cells
    exec(next(cell.source for cell in cells if "class AcmeNpu" in cell.source), names := {})
    net, (images, _) = nk.examples.network(), nk.examples.samples()
    config = nk.Config(["AcmeNpu", "CpuRef"], nk.BackendOptions("AcmeNpu", PadWithZero=True))
    with nk.dynamic_backends(names["AcmeNpu"]):
        flipped = nk.evaluate(net, images[:50], config, layers=False).flips["sample"][0]
        result = nk.compare(net, images[flipped], config)
    story = result._story()
    summary = type(story)(story.headline, story.sections).as_html()
    return html.page("", summary, html.paragraph(result.answer()._repr_html_()))


def save(part: Locator, name: str) -> None:
    Image.open(io.BytesIO(part.screenshot())).quantize(128).save(ROOT / "docs/images" / name, optimize=True)


def take(lab: Lab) -> None:
    page = lab.open([WORKBENCH], width=1250, height=1200)
    bench = run_cell(page, 0).locator(".nnkit").first
    bench.locator('g[data-name="residual"]').click()
    expect(bench).to_contain_text("Kernel source")
    expect(bench.locator(".nnkit-status:visible")).to_have_count(0)
    save(bench, "workbench.png")
    page.goto("about:blank")
    page.set_viewport_size({"width": 860, "height": 900})
    page.set_content(diagnosis())
    save(page.locator("body"), "diagnosis.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, jupyter_lab(Path(folder)) as running:
        take(running)
