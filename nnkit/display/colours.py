"""One colour for each backend and verdict, from Okabe and Ito's and Tol's palettes for colour-blind readers."""

import zlib

BACKEND_COLOURS = {
    "CpuRef": "#999999",
    "GpuAcc": "#0072B2",
    "EthosnRef": "#E69F00",
    "TosaRef": "#009E73",
    "LiteRT": "#56B4E9",
    "OnnxRuntime": "#332288",
    "TFLiteMicro": "#117733",
    "OpenVINO": "#88CCEE",
}
PLUGIN_COLOURS = ("#CC79A7", "#882255", "#999933", "#6A51A3", "#8C510A", "#AA4499")
VERDICT_COLOURS = {"exact": "#44AA99", "close": "#DDCC77", "fault": "#D55E00", "fallback": "#BBBBBB"}
# Bright, to stand out on a photo. None is red, which marks what differs.
CLASS_COLOURS = (
    *("#56B4E9", "#E69F00", "#009E73", "#F0E442", "#CC79A7", "#0072B2", "#99DDFF", "#9467BD", "#BBCC33", "#44BB99"),
    *("#FFAABB", "#332288", "#117733", "#EEDD88", "#AA4499", "#00E5FF", "#8C510A", "#7CFC00", "#FF66FF", "#4B6BFF"),
    "#AAAA00",
)
NEUTRAL = "#BBBBBB"


def backend_colour(backend: str) -> str:
    """The same in every view and every process."""
    return BACKEND_COLOURS.get(backend) or PLUGIN_COLOURS[zlib.crc32(backend.encode()) % len(PLUGIN_COLOURS)]


def verdict_colour(verdict: str) -> str:
    return VERDICT_COLOURS.get(verdict, NEUTRAL)


def class_colour(index: int) -> str:
    """The same whatever else was found. Black is for a position that has no class."""
    return CLASS_COLOURS[index % len(CLASS_COLOURS)] if index >= 0 else "#000000"


def ink_on(background: str) -> str:
    """Black or white, whichever reads better on a `#rrggbb` colour."""
    red, green, blue = ((channel / 255) ** 2.2 for channel in bytes.fromhex(background[1:7]))
    return "#000000" if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.18 else "#FFFFFF"
