"""Turning a photo into a model's input."""

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from nnkit import dtypes
from nnkit.errors import InputError
from nnkit.files import expanded
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.graph import Network
from nnkit.tensor import TensorInfo

if TYPE_CHECKING:
    from PIL.Image import Image

# The mean and the deviation, in pixel values, of each convention.
SCALINGS: dict[str, tuple[float | Sequence[float], float | Sequence[float]]] = {
    "-1..1": (127.5, 127.5),
    "0..1": (0, 255),
    "0..255": (0, 1),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}


def image_input(
    image: "str | os.PathLike[str] | BinaryIO | Image",
    target: NetworkLike | TensorInfo,
    scaling: str | tuple[float | Sequence[float], float | Sequence[float]] | None = None,
) -> np.ndarray:
    """A photo, upright and stretched to fit, in the layout and type of `target`: an input, or a network with one.

    `scaling` states the real values that the model expects: "-1..1", "0..1", "0..255", "imagenet", or the
    `(mean, deviation)` of `(pixel - mean) / deviation`. They are quantized if the input is. The default is the
    normalization in a network's metadata, except for uint8. Failing that, an 8-bit input gets the pixels themselves,
    spread over its type's range, and any other input is an error.
    """
    target = target if isinstance(target, TensorInfo) else as_network(target)
    info = _input_of(target)
    channels_first, (height, width, channels) = _geometry(info)
    pixels = _pixels(image, (width, height), channels)
    if scaling is None and isinstance(target, Network):
        scaling = target.metadata.scaling_for(target.input_tensors[0])
    if scaling is not None:
        mean, deviation = _mean_and_deviation(scaling, channels)
        real = (pixels - mean) / deviation
        values = info.quantize(real)
        if not info.is_float and not info.quantization and (values != real).any():
            raise InputError(f"The input {info} has no quantization, so it cannot hold the scaling {scaling!r}")
    elif info.dtype in (np.int8, np.uint8):
        values = (pixels.astype(np.int16) + np.iinfo(info.dtype).min).astype(info.dtype)
    else:
        raise InputError(f"A {info.dtype} input needs the scaling that the model was trained with: {list(SCALINGS)}")
    return np.broadcast_to(values.transpose(2, 0, 1) if channels_first else values, info.shape).copy()


def _input_of(target: Network | TensorInfo) -> TensorInfo:
    if isinstance(target, TensorInfo):
        return target
    if len(target.inputs) != 1:
        raise InputError(f"The network has the inputs {list(target.inputs)}, so pass one: net.inputs[name]")
    return target.input_tensors[0]


def _geometry(info: TensorInfo) -> tuple[bool, tuple[int, ...]]:
    """Whether channels come first, and the height, width and channels."""
    if info.rank >= 3 and info.shape[-1] in (1, 3):
        return False, info.shape[-3:]
    if info.rank >= 3 and info.shape[-3] in (1, 3):
        return True, (*info.shape[-2:], info.shape[-3])
    raise InputError(f"The input {info} is no image: it needs 1 or 3 channels, before or after its height and width")


def _mean_and_deviation(scaling: Any, channels: int) -> tuple[np.ndarray, np.ndarray]:
    pair = SCALINGS.get("".join(scaling.split()).lower(), ()) if isinstance(scaling, str) else scaling
    with contextlib.suppress(TypeError, ValueError):
        mean, deviation = (np.broadcast_to(np.asarray(part, float), channels) for part in pair)
        if deviation.all():
            return mean, deviation
    raise InputError(
        f"The scaling {scaling!r} does not suit {channels} channels. Use one of {list(SCALINGS)}, or (mean, deviation)."
    )


def _pixels(source: "str | os.PathLike[str] | BinaryIO | Image", size: tuple[int, int], channels: int) -> np.ndarray:
    from PIL import Image, ImageOps

    if not isinstance(source, Image.Image):
        if not (isinstance(source, str | os.PathLike) or hasattr(source, "read")):
            raise InputError(
                f"An image is a path, an open file or a Pillow image, not {type(source).__name__}. "
                "PIL.Image.fromarray takes an array, and io.BytesIO takes bytes."
            )
        try:
            with Image.open(expanded(source) if isinstance(source, str | os.PathLike) else source) as opened:
                return _pixels(opened, size, channels)
        except Image.UnidentifiedImageError:
            raise InputError("Cannot read the image: it is damaged, or in no format that Pillow knows") from None
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"Cannot read the image: {error}") from None
    image = ImageOps.exif_transpose(source)
    if image.mode[0] in "IF":  # Pillow would clip these, not scale them
        image = Image.fromarray(_in_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    resized = image.convert("RGB" if channels == 3 else "L").resize(size, Image.Resampling.BILINEAR)
    return np.asarray(resized).reshape(size[1], size[0], channels)


def _in_eight_bits(deep: np.ndarray) -> np.ndarray:
    """From 16-bit integers, or floats from 0 to 1. No file tells what other values mean."""
    is_float, low, high = dtypes.is_float(deep.dtype), deep.min(), deep.max()
    if is_float and 0 <= low <= high <= 1:
        return np.rint(deep * 255).astype(np.uint8)
    if not is_float and low >= 0 and (high == 0 or 2**12 <= high < 2**16):
        return (deep >> 8).astype(np.uint8)
    usual = "0 to 1" if is_float else "0 to 65,535"
    raise InputError(
        f"The image's values run from {low:g} to {high:g}, where its type has {usual}, so it would come out blank or "
        "clipped. Scale it to that range, or save it with 8 bits."
    )
