"""The look that every view shares."""

import io
import zlib

from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BACKEND_COLOURS = {"CpuRef": "#999999", "GpuAcc": "#0072B2", "EthosnRef": "#E69F00", "TosaRef": "#009E73"}
OTHER_COLOURS = ("#CC79A7", "#D55E00", "#56B4E9")


def backend_colour(backend: str) -> str:
    return BACKEND_COLOURS.get(backend) or OTHER_COLOURS[zlib.crc32(backend.encode()) % len(OTHER_COLOURS)]


def plain(text: str) -> str:
    """Text that matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


class NotebookFigure(Figure):
    """A figure that pyplot does not know, and that shows itself once in a notebook."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png")
        return content.getvalue()
