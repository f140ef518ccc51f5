"""How an app's input differs from the user's, and the inputs that apps commonly make by mistake."""

import itertools
from collections.abc import Iterator

import numpy as np

from nnkit.data.images import SCALINGS
from nnkit.display.text import listed
from nnkit.tensor import Tensor

MOST_UNEXPLAINED = 0.05  # of the values' spread: what another decoder or another rounding leaves


def how_it_differs(tensor: Tensor, ours: np.ndarray, theirs: np.ndarray) -> str:
    """In words, or empty if it is no rearranging and rescaling of ours."""
    if theirs.shape != ours.shape or not np.isfinite(tensor.dequantize(theirs)).all():
        return ""
    fits = []
    for (order, places), (sign, stored) in itertools.product(_orders(tensor), _signs(tensor, theirs)):
        undone = np.empty_like(stored)
        undone.flat[places] = stored.ravel()
        for by_channel in (False, True)[: 1 + (_channel_axis(tensor) is not None)]:
            left, scaling = _fit(tensor, ours, undone, by_channel)
            words = [word for word in (order, sign, scaling) if word]
            fits.append((left > MOST_UNEXPLAINED, round(left / MOST_UNEXPLAINED * 5), len(words), by_channel, words))
    is_unexplained, *_, words = min(fits, key=lambda fit: fit[:-1])
    return "" if is_unexplained else "; ".join(words) or "its values differ a little, as another decoder's would"


def mistaken_inputs(tensor: Tensor, ours: np.ndarray) -> Iterator[np.ndarray]:
    yield from (ours.ravel()[places].reshape(ours.shape) for order, places in _orders(tensor) if order)
    yield from (stored for sign, stored in _signs(tensor, ours) if sign)
    if (axis := _channel_axis(tensor)) is None or not (tensor.is_float or tensor.quantization):
        return
    real = np.moveaxis(tensor.dequantize(ours), axis, -1)
    for (mean, spread), (other_mean, other_spread) in itertools.permutations(SCALINGS.values(), 2):
        if np.size(mean) in (1, real.shape[-1]) and np.size(other_mean) in (1, real.shape[-1]):
            pixels = real * np.array(spread) + mean
            if pixels.min() > -2 and 64 < pixels.max() < 257:
                yield tensor.quantize(np.moveaxis((pixels - other_mean) / other_spread, -1, axis))


def _channel_axis(tensor: Tensor) -> int | None:
    return next((axis for axis in (3, 1) if tensor.rank == 4 and tensor.shape[axis] in (1, 3, 4)), None)


def _orders(tensor: Tensor) -> Iterator[tuple[str, np.ndarray]]:
    """For each way to arrange an image, where each of the app's values is among ours."""
    places = np.arange(tensor.size).reshape(tensor.shape)
    yield "", places.ravel()
    if (axis := _channel_axis(tensor)) is None:
        return
    rows = 1 if axis == 3 else 2
    yield "its rows and columns are swapped", places.swapaxes(rows, rows + 1).ravel()
    if tensor.shape[axis] == 1:
        return
    order = "its channel order is reversed, as BGR is to RGB"
    has, wanted = ("first", "last") if axis == 3 else ("last", "first")
    layout = f"its layout has the channels {has}, where the model has them {wanted}"
    yield order, np.flip(places, axis).ravel()
    yield layout, np.moveaxis(places, axis, 4 - axis).ravel()
    yield f"{order}; {layout}", np.moveaxis(np.flip(places, axis), axis, 4 - axis).ravel()


def _signs(tensor: Tensor, stored: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    yield "", stored
    if tensor.dtype in (np.int8, np.uint8):
        has, wanted = ("unsigned", "signed") if tensor.dtype == np.int8 else ("signed", "unsigned")
        yield (
            f"its bytes are {has}, where the model takes {wanted} ones",
            (stored.view(np.uint8) ^ 128).view(stored.dtype),
        )


def _fit(tensor: Tensor, ours: np.ndarray, theirs: np.ndarray, by_channel: bool) -> tuple[float, str]:
    """The share of their spread that no scale and offset explain, and those in words. Clipped values do not count."""
    x, y = (tensor.dequantize(side).astype(np.float64) for side in (ours, theirs))
    is_free = (y > y.min()) & (y < y.max()) if tensor.quantization else np.ones(y.shape, bool)
    channels = (np.moveaxis(side, _channel_axis(tensor) or 0, 0) if by_channel else [side] for side in (x, y, is_free))
    lines, left = [], 0.0
    for a, b, counted in zip(*channels, strict=True):
        if counted.sum() < 8 or not (np.ptp(a[counted]) and np.ptp(b[counted])):
            return 1e3, ""
        gain, offset = np.polyfit(a[counted], b[counted], 1)
        lines.append((gain, offset if abs(offset) > 0.01 * np.ptp(b) else 0))
        misses = np.abs(np.clip(gain * a + offset, y.min(), y.max()) - b) - (
            tensor.scale / 2 if tensor.quantization else 0
        )
        left = max(left, float(np.sqrt(np.mean(misses.clip(0) ** 2)) / b.std()))
    if all(abs(gain - 1) < 0.005 and not offset for gain, offset in lines):
        return left, ""
    gains, offsets = (listed(f"{number:.3g}" for number in side) for side in zip(*lines, strict=True))
    ranges = f"from {y.min():.3g} to {y.max():.3g}, where yours run from {x.min():.3g} to {x.max():.3g}"
    return left, f"its values are scaled by {gains} and offset by {offsets}, so they run {ranges}"
