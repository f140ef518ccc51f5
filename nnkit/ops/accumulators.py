"""From the sums of a quantized convolution or dense layer to its stored outputs."""

import numpy as np

from nnkit.ops.fixed_point import Rounding, rescale, split_scale
from nnkit.ops.fused import FusedActivation, finish, output_bounds
from nnkit.ops.windows import in_bands
from nnkit.tensor import TensorInfo

FEW_SUMS = 2**12  # fewer do not pay for setting up a shortcut
# float64 holds this many fraction bits of any value below 2**9, and a larger value saturates 8 bits in any case.
# Up to this shift, so does any sum that is too large for float32.
EXACT_SHIFT = 53 - 9


def stored_sums(
    sums: np.ndarray,
    bias: np.ndarray,
    scale: np.ndarray,
    rounding: Rounding,
    activation: FusedActivation,
    output: TensorInfo,
) -> np.ndarray:
    """`sums` are whole numbers in floats, with the channels last. To 8 bits, floats give the same result sooner."""

    def by_definition(channels: np.ndarray | slice) -> np.ndarray:
        whole = sums[..., channels].astype(np.int64) + bias[channels]
        return finish(rescale(whole, scale[channels] if scale.ndim else scale, rounding), activation, output)

    is_narrow = sums.dtype == np.float32 and output.quantization and output.dtype in (np.int8, np.uint8)
    if not is_narrow or sums.size < FEW_SUMS or rounding not in ("double", "single", "float64"):
        return by_definition(slice(None))
    low, high = output_bounds(activation, output)
    if rounding == "float64":
        values = sums.astype(np.float64)
        values += bias.astype(np.float64)
        values *= scale
        values.clip(low - output.zero_point, high - output.zero_point, out=values)
        values += np.copysign(np.nextafter(0.5, 0), values)  # so that the cast rounds ties away from zero
        return (values.astype(np.int16) + output.zero_point).astype(output.dtype)

    # `round_twice` is one rounding down after a nudge by both its halves. The steps count from the least output.
    multiplier, shift = split_scale(scale)
    is_twice = (shift > 31) & (rounding == "double")
    half_step = np.ldexp(0.5 * is_twice, 31 - shift)  # of what the first of two roundings rounds to
    has_negatives = low < output.zero_point  # their ties go down
    nudge = half_step * (not has_negatives) + (0.5 + output.zero_point - low)
    terms = bias.astype(np.float32), np.ldexp(multiplier, -shift), half_step, nudge
    rows = sums.reshape(-1, *sums.shape[-2 if sums.ndim > 3 else -1 :])
    addend, factor, half_step, nudge = (np.full(rows.shape[1:], term) if term.ndim else term for term in terms)
    steps = np.empty(rows.shape, np.uint8)
    with in_bands(len(rows), addend.size) as bands:
        for band in bands:
            values = (rows[band] + addend).astype(np.float64)
            values *= factor
            if has_negatives:
                values += np.copysign(half_step, values)
            values += nudge
            steps[band] = values.clip(0, high - low, out=values)
    stored = steps.view(output.dtype).reshape(sums.shape) + output.dtype.type(low)
    if (inexact := (shift > EXACT_SHIFT) | (bias > 2**24) | (bias < -(2**24))).any():
        stored[..., inexact] = by_definition(inexact)
    return stored
