"""Pictures for Jupyter's HTML export, whose sanitizer takes them out of HTML and keeps them as outputs of their own."""

import base64
import io
import os
import re
import textwrap
from functools import lru_cache
from html import unescape
from typing import Any

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from nnkit.display import html

# Where styles hold, the pictures are in their places, so the output after this one is hidden.
HIDE_NEXT = '.jp-OutputArea-child:has(.nnkit-pictured)+.jp-OutputArea-child:has(img[width="901"]){display:none}'
WIDTH, SHARPNESS, GAP, LINE = 901, 1.5, 12, 20  # in CSS pixels
_IMAGE = re.compile(r'<img src="data:image/\w+;base64,([^"]*)" alt="([^"]*)" width="(\d+)"')


def can_be_exported() -> bool:
    """Whether Jupyter's server started this kernel. Other front ends would show every picture twice."""
    return "JPY_SESSION_NAME" in os.environ


def display_with_pictures(words: str, markup: str) -> None:
    from IPython.display import display

    if is_followed := can_be_exported() and bool(_IMAGE.search(markup)):
        markup = f'<div class="nnkit-pictured">{html.sheet(HIDE_NEXT)}{markup}</div>'
    display({"text/plain": words, "text/html": markup}, raw=True)
    if is_followed:
        bundle, metadata = contact_sheet(markup)
        display(bundle, metadata=metadata, raw=True)


def contact_sheet(markup: str) -> tuple[dict[str, str], dict[str, Any]]:
    """An output and its metadata, with all the pictures in the HTML, each under its description."""
    if not (images := tuple(_IMAGE.findall(markup))):
        return {"text/plain": "", "text/html": ""}, {}
    return {"image/jpeg": _sheet(images)}, {"image/jpeg": {"width": WIDTH}}


@lru_cache(1)
def _sheet(images: tuple[tuple[str, str, str], ...]) -> str:
    placed, x, y, bottom = [], 0, 0, 0
    for content, description, shown in images:
        whole, width = Image.open(io.BytesIO(base64.b64decode(content))), min(int(shown), WIDTH)
        height, room = round(width * whole.height / whole.width), max(width, 320)
        if x + room > WIDTH:
            x, y = 0, bottom
        lines = textwrap.wrap(unescape(description), room // 7, max_lines=3, placeholder="…")
        placed.append((whole.resize(_dots(width, height)), lines, x, y))
        x, bottom = x + room + GAP, max(bottom, y + LINE * len(lines) + height + GAP)
    sheet = Image.new("RGB", _dots(WIDTH, bottom), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.truetype(findfont("DejaVu Sans"), round(12 * SHARPNESS))
    for image, lines, x, y in placed:
        for number, line in enumerate(lines):
            pen.text(_dots(x, y + LINE * number), line, "black", font)
        sheet.paste(image, _dots(x, y + LINE * len(lines)))
    sheet.save(file := io.BytesIO(), "JPEG", quality=80, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()


def _dots(x: int, y: int) -> tuple[int, int]:
    return max(round(x * SHARPNESS), 1), max(round(y * SHARPNESS), 1)
