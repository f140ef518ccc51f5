"""TOSA's sliding windows."""

from dataclasses import dataclass

from nnkit.backends.tosa_ref.graph import Value, apply, zero_point_input
from nnkit.backends.tosa_ref.sequences.movement import crop, pad_axis, part, with_size
from nnkit.backends.tosa_ref.sequences.products import ACCUMULATOR_TYPES, accumulator_of
from nnkit.backends.tosa_ref.specification import MAX_KERNEL, MAX_STRIDE, need, within_level
from nnkit.ops.windows import Window
from nnkit.tensor import Shape


def check_window(window: Window) -> None:
    spans = (taps * gap for taps, gap in zip(window.kernel, window.dilation, strict=True))
    within_level("a kernel side, times its dilation,", max(spans), MAX_KERNEL)
    within_level("a stride", max(window.stride), MAX_STRIDE)
    within_level("padding", max(map(max, window.padding)), MAX_KERNEL)


def fit(x: Value, window: Window) -> tuple[Value, list[int]]:
    """TOSA wants the last window to end at the padded edge: trims the trailing padding, and then the input."""
    sizes, padding = [], []
    for axis, (before, after) in enumerate(window.padding):
        size = x.shape[axis + 1]
        unused = (size + before + after - window.extent[axis]) % window.stride[axis]
        sizes.append(size - max(unused - after, 0))
        padding += [before, max(after - unused, 0)]
    need(min(sizes) > 0, "its windows hold only padding")
    return crop(x, (0,) * x.rank, (x.shape[0], *sizes, x.shape[-1])), padding


@dataclass(frozen=True)
class Sweep:
    """One of TOSA's convolutions, with the spatial sizes that its output should have."""

    operator: str
    window: Window
    sizes: Shape

    def apply(self, x: Value, weights: Value, bias: Value, zero_points: tuple[int, int] = (0, 0)) -> Value:
        """The sums. Pass them, scaled or not, to `trim`."""
        check_window(self.window)
        points = map(zero_point_input, zero_points, (x.dtype, weights.dtype))
        stride, accumulator = list(self.window.stride), ACCUMULATOR_TYPES[x.dtype.name]
        if self.operator == "TRANSPOSE_CONV2D":
            weights = self._dilated(weights, zero_points[1])
            sizes, margins = self._margins(x)
            geometry = [margins, stride]
        else:
            (x, padding), sizes = fit(x, self.window), self.sizes
            geometry = [padding, stride, list(self.window.dilation)]
        shape, attributes = (x.shape[0], *sizes, bias.size), (*geometry, False, accumulator)
        return apply(self.operator, [x, weights, bias, *points], shape, accumulator_of(x), *attributes)

    def trim(self, x: Value) -> Value:
        if self.operator != "TRANSPOSE_CONV2D":
            return x
        starts = (
            max(before + 1 - span, 0) for (before, _), span in zip(self.window.padding, self.window.extent, strict=True)
        )
        return crop(x, (0, *starts, 0), (x.shape[0], *self.sizes, x.shape[-1]))

    def _margins(self, x: Value) -> tuple[Shape, list[int]]:
        """The output's sizes and TOSA's `out_pad`, which may cut off less than a kernel. `trim` cuts the rest."""
        sizes, margins = [], []
        for axis, span in enumerate(self.window.extent):
            whole, cut = (x.shape[axis + 1] - 1) * self.window.stride[axis] + span, self.window.padding[axis][0]
            margins += [max(margin, 1 - span) for margin in (-cut, self.sizes[axis] + cut - whole)]
            sizes.append(whole + sum(margins[-2:]))
        within_level("padding", max(margins), MAX_KERNEL)
        return tuple(sizes), margins

    def _dilated(self, weights: Value, zero_point: int) -> Value:
        for axis, (gap, span) in enumerate(zip(self.window.dilation, self.window.extent, strict=True), 1):
            if gap > 1:
                spread = pad_axis(
                    weights.reshape(*with_size(weights.shape, axis, -1, 1)), axis + 1, 0, gap - 1, zero_point
                )
                weights = part(spread.reshape(*with_size(weights.shape, axis, -1)), axis, 0, span)
        return weights
