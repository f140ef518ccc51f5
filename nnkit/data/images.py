"""Turning a photo into a model's input."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from nnkit import dtypes
from nnkit.errors import InputError, warn
from nnkit.files import expanded
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.graph import Network
from nnkit.tensor import Shape, TensorInfo

if TYPE_CHECKING:
    from PIL.Image import Image

# The mean and the deviation, in pixel values, of each convention.
SCALINGS: dict[str, tuple[float | Sequence[float], float | Sequence[float]]] = {
    "-1..1": (127.5, 127.5),
    "0..1": (0, 255),
    "0..255": (0, 1),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}
RESIZES, CHANNELS = ("stretch", "crop", "letterbox", "letterbox-top-left"), ("rgb", "bgr")
GREY = 114  # what YOLO pads a letterbox with

Scaling = str | tuple[float | Sequence[float], float | Sequence[float]] | None


class Unreadable(InputError):
    """One file is damaged or gone, which says nothing of the others."""


class Frame(NamedTuple):
    """Where a photo lies in an input, in shares of the input. `size` is the photo's own width and height."""

    size: tuple[int, int] = (1, 1)
    corner: tuple[float, float] = (0, 0)
    extent: tuple[float, float] = (1, 1)

    @classmethod
    def of(cls, photo: tuple[int, int], target: tuple[int, int], resize: str) -> "Frame":
        if resize == "stretch":
            return cls(photo)
        ratios = np.divide(target, photo)
        scaled = np.maximum(np.rint(np.multiply(photo, ratios.max() if resize == "crop" else ratios.min())), 1)
        corner = (target - scaled) // 2 * (resize != "letterbox-top-left")
        return cls(photo, tuple(corner / target), tuple(scaled / target))

    def to_photo(self, points: np.ndarray) -> np.ndarray:
        """From shares of the input to shares of the photo. The last axis has x and y by turns."""
        pairs = points.shape[-1] // 2
        return (points - np.tile(self.corner, pairs)) / np.tile(self.extent, pairs)


class Geometry(NamedTuple):
    width: int
    height: int
    channels: int
    is_planar: bool  # its channels come first


def image_input(
    image: "str | os.PathLike[str] | BinaryIO | Image",
    target: NetworkLike | TensorInfo,
    scaling: Scaling = None,
    *,
    resize: str = "stretch",
    channels: str = "rgb",
) -> np.ndarray:
    """A photo, upright, in the size, layout and type of `target`: an input, or a network with one.

    `scaling` states the real values that the model expects: "-1..1", "0..1", "0..255", "imagenet", or the
    `(mean, deviation)` of `(pixel - mean) / deviation`. They are quantized if the input is. The default is the
    normalization in a network's metadata, except for uint8. Failing that, an 8-bit input gets the pixels themselves,
    spread over its type's range, and any other input is an error.

    `resize` is "stretch", "crop" for the centre, "letterbox" or "letterbox-top-left". `channels` is "rgb" or "bgr".
    """
    target = target if isinstance(target, TensorInfo) else as_network(target)
    array, _ = photo_input(image, target, scaling, *checked_choices(resize, channels))
    if isinstance(target, Network) and (doubt := contradiction(target, scaling)):
        warn(doubt)
    return array


def checked_choices(resize: str, channels: str) -> tuple[str, str]:
    way, order = re.sub(r"^cent(re|er).?", "", str(resize).strip().lower()), str(channels).strip().lower()
    for what, choice, known in (("resize", way, RESIZES), ("channels", order, CHANNELS)):
        if choice not in known:
            raise InputError(f"{what} can be {', '.join(known)}, but not {choice!r}")
    return way, order


def photo_input(
    image: Any, target: Network | TensorInfo, scaling: Scaling, resize: str, channels: str
) -> tuple[np.ndarray, Frame]:
    info = _input_of(target)
    if not (geometry := geometry_of(info.shape)):
        raise InputError(
            f"The input {info} is no image: it needs 1 or 3 channels, before or after its height and width"
        )
    photo = _upright(image).convert("RGB" if geometry.channels == 3 else "L")
    frame = Frame.of(photo.size, geometry[:2], resize)
    pixels, is_reversed = _placed(photo, frame, geometry), channels == "bgr"
    if is_reversed and not isinstance(scaling, str):  # numbers are in the input's order, and a name goes by colour
        pixels, is_reversed = pixels[..., ::-1], False
    values = _scaled(pixels, target, scaling)[..., :: -1 if is_reversed else 1]
    return np.broadcast_to(values.transpose(2, 0, 1) if geometry.is_planar else values, info.shape).copy(), frame


def contradiction(network: Network, scaling: Scaling) -> str:
    """In words, if the file's metadata asks for another scaling."""
    tensor = network.input_tensors[0]
    stated = next((rest for name, *rest in network.metadata.normalization if name == tensor.name), None)
    if scaling is None or not stated or not (geometry := geometry_of(tensor.shape)):
        return ""
    ramp = np.broadcast_to(np.array([[0], [128], [255]], np.uint8), (3, geometry.channels))
    given, own = (_scaled(ramp, network, one).astype(float) for one in (scaling, None))
    if np.abs(given - own).max() <= 0.02 * np.ptp(own):
        return ""
    mean, deviation = (", ".join(f"{value:g}" for value in dict.fromkeys(part)) for part in stated)
    return (
        f"The scaling {scaling!r} contradicts the model's metadata, which has a mean of {mean} and a deviation of "
        f"{deviation}. Leave the scaling out to go by that."
    )


def geometry_of(shape: Shape) -> Geometry | None:
    if len(shape) >= 3 and shape[-1] in (1, 3):
        return Geometry(shape[-2], shape[-3], shape[-1], False)
    if len(shape) >= 3 and shape[-3] in (1, 3):
        return Geometry(shape[-1], shape[-2], shape[-3], True)
    return None


@contextlib.contextmanager
def opened_image(source: "str | os.PathLike[str] | BinaryIO") -> "Iterator[Image]":
    from PIL import Image

    try:
        with Image.open(expanded(source) if isinstance(source, str | os.PathLike) else source) as opened:
            yield opened
    except Image.UnidentifiedImageError:
        raise Unreadable("Cannot read the image: it is damaged, or in no format that Pillow knows") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Unreadable(f"Cannot read the image: {error}") from None


def upright_size(source: "str | os.PathLike[str] | BinaryIO") -> tuple[int, int]:
    from PIL import ImageOps

    with opened_image(source) as image:
        return ImageOps.exif_transpose(image).size


def _scaled(pixels: np.ndarray, target: Network | TensorInfo, scaling: Scaling) -> np.ndarray:
    info = _input_of(target)
    if scaling is None and isinstance(target, Network):
        scaling = target.metadata.scaling_for(target.input_tensors[0])
    if scaling is not None:
        mean, deviation = _mean_and_deviation(scaling, pixels.shape[-1])
        real = (pixels - mean) / deviation
        values = info.quantize(real)
        if not info.is_float and not info.quantization and (values != real).any():
            raise InputError(f"The input {info} has no quantization, so it cannot hold the scaling {scaling!r}")
        return values
    if info.dtype in (np.int8, np.uint8):
        return (pixels.astype(np.int16) + np.iinfo(info.dtype).min).astype(info.dtype)
    raise InputError(f"A {info.dtype} input needs the scaling that the model was trained with: {list(SCALINGS)}")


def _input_of(target: Network | TensorInfo) -> TensorInfo:
    if isinstance(target, TensorInfo):
        return target
    if len(target.inputs) != 1:
        raise InputError(f"The network has the inputs {list(target.inputs)}, so pass one: net.inputs[name]")
    return target.input_tensors[0]


def _mean_and_deviation(scaling: Any, channels: int) -> tuple[np.ndarray, np.ndarray]:
    pair = SCALINGS.get("".join(scaling.split()).lower(), ()) if isinstance(scaling, str) else scaling
    with contextlib.suppress(TypeError, ValueError):
        mean, deviation = (np.broadcast_to(np.asarray(part, float), channels) for part in pair)
        if deviation.all():
            return mean, deviation
    raise InputError(
        f"The scaling {scaling!r} does not suit {channels} channels. Use one of {list(SCALINGS)}, or (mean, deviation)."
    )


def _upright(source: "str | os.PathLike[str] | BinaryIO | Image") -> "Image":
    from PIL import Image, ImageOps

    if not isinstance(source, Image.Image):
        if not (isinstance(source, str | os.PathLike) or hasattr(source, "read")):
            raise InputError(
                f"An image is a path, an open file or a Pillow image, not {type(source).__name__}. "
                "PIL.Image.fromarray takes an array, and io.BytesIO takes bytes."
            )
        with opened_image(source) as opened:
            return _upright(opened)
    image = ImageOps.exif_transpose(source)
    if image.mode[0] in "IF":  # Pillow would clip these, not scale them
        image = Image.fromarray(_in_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def _placed(photo: "Image", frame: Frame, geometry: Geometry) -> np.ndarray:
    from PIL import Image

    size = geometry[:2]
    left, top, width, height = np.rint(np.multiply((frame.corner, frame.extent), size)).astype(int).ravel().tolist()
    canvas = Image.new(photo.mode, size, (GREY,) * geometry.channels)
    if min(left, top) < 0:  # only the part that shows is resized, since a thin photo would grow without bound
        shown = frame.to_photo(np.array([0, 0, 1, 1])).clip(0, 1) * (photo.size * 2)
        canvas = photo.resize(size, Image.Resampling.BILINEAR, tuple(shown))
    else:
        canvas.paste(photo.resize((width, height), Image.Resampling.BILINEAR), (left, top))
    return np.asarray(canvas).reshape(geometry.height, geometry.width, geometry.channels)


def _in_eight_bits(deep: np.ndarray) -> np.ndarray:
    """From 16-bit integers, or floats from 0 to 1. No file tells what other values mean."""
    is_float, low, high = dtypes.is_float(deep.dtype), deep.min(), deep.max()
    if is_float and 0 <= low <= high <= 1:
        return np.rint(deep * 255).astype(np.uint8)
    if not is_float and low >= 0 and (high == 0 or 2**12 <= high < 2**16):
        return (deep >> 8).astype(np.uint8)
    usual = "0 to 1" if is_float else "0 to 65,535"
    raise Unreadable(
        f"The image's values run from {low:g} to {high:g}, where its type has {usual}, so it would come out blank or "
        "clipped. Scale it to that range, or save it with 8 bits."
    )
