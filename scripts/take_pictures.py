"""Makes the pictures of the README and the manual, in Chromium. It needs ../shared."""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Locator

import nnkit as nk
from nnkit.display import html

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
sys.path.append(str(ROOT / "tests/support"))

from jupyter_lab import Lab, expect, jupyter_lab, run_cell  # noqa: E402

WORKBENCH = "import nnkit as nk\nnk.Workbench(backends=['EthosnRef', 'GpuAcc', 'CpuRef'])"


def diagnosis() -> str:
    """The README's fault, in a published file."""
    data = nk.Dataset(SHARED / "data/coco", scaling="0..255", resize="letterbox-top-left", channels="bgr")
    source, int8 = (SHARED / f"conversions/{name}" for name in ("yolox_nano.onnx", "yolox_nano_int8.tflite"))
    result = nk.compare(source, data[0], (int8, "LiteRT"))
    story = result._story()
    summary = type(story)(story.headline, story.sections).as_html()
    return html.page("", summary, html.paragraph(html.picture(result.plot(), "Error along the network")))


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
    page.set_viewport_size({"width": 940, "height": 900})
    page.set_content(diagnosis())
    save(page.locator("body"), "diagnosis.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, jupyter_lab(Path(folder)) as running:
        take(running)
