"""How one constant differs from another, in words."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnkit.candidates.regions import MASK_SIZE
from nnkit.display.text import figure, listed, percent

EXPLAINED = 0.2  # of the difference, that an account of it may leave
EXACTLY = 0.3  # of the constant's own norm, likewise
ALONE = 0.02  # of a wrong channel's error, that the others may have
PLAIN_GAP, TELLING_SIZE, NEXT_TO_NOTHING = 0.02, 8, 1e-2
BY_CHANNEL = "scaled by a factor for each channel"


class Account(NamedTuple):
    """`words` say what the layer "has". `is_exact` if they tell the whole difference, which then is no rounding."""

    words: str
    is_exact: bool = False


def how_constants_differ(noun: str, ours: np.ndarray, theirs: np.ndarray, channel_axis: int) -> Account:
    """Both have one shape."""
    if ours.size == 1:
        return Account(f"has the constant {ours.item():.6g} where the reference has {theirs.item():.6g}")
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    subject, gap, size = noun if noun == "weights" else f"a {noun}", _norm(ours - theirs), _norm(theirs)
    if not ours.any():
        words = "lacks the reference's bias" if noun == "bias" else f"has {subject} of zeros"
        return Account(words, np.abs(theirs).max() > NEXT_TO_NOTHING)
    if not theirs.any():
        return Account(f"has {subject} where the reference has {'none' if noun == 'bias' else 'zeros'}")
    is_plain = gap > PLAIN_GAP * size and ours.size >= TELLING_SIZE and theirs.min() > -MASK_SIZE
    own, other = _rows(ours, channel_axis), _rows(theirs, channel_axis)
    lost = np.flatnonzero(~own.any(1) & other.any(1))
    if _norm(np.delete(own - other, lost, 0)) < EXPLAINED * gap and noun == "weights":
        return Account(f"has weights of zeros in channel{'s' * (len(lost) > 1)} {listed(map(str, lost))}", is_plain)
    for words, a, b in itertools.islice(_accounts(ours, theirs, channel_axis), None if gap > PLAIN_GAP * size else 1):
        if (noun == "weights" or "channel" not in words) and _norm(a - b) <= min(
            EXPLAINED * gap, EXACTLY * _norm(ours)
        ):
            # A bias that is about the same in all channels may have been shifted, and not scaled.
            is_shift = noun == "bias" and _norm(a - b) > EXPLAINED * _norm(ours - theirs - np.mean(ours - theirs))
            return Account(f"has the reference's {noun} {words}", is_plain and words != BY_CHANNEL and not is_shift)
    differ = f"has {subject} that {'differ' if noun == 'weights' else 'differs'} from the reference's"
    gaps = np.linalg.norm(_rows(ours - theirs, channel_axis), axis=1)
    wrong = np.flatnonzero(gaps > EXPLAINED * gaps.max())
    if len(wrong) <= len(gaps) / 4:
        # A quantizer that fits constants moves them all a little, and not a few by much of their size.
        sizes = np.linalg.norm(_rows(theirs, channel_axis), axis=1)
        is_alone = np.delete(gaps, wrong).max() < ALONE * gaps.max() and gap > PLAIN_GAP * size
        words = f"{differ} in channel{'s' * (len(wrong) > 1)} {listed(map(str, wrong))}"
        return Account(words, bool(is_alone and (gaps > EXACTLY * sizes)[wrong].all()))
    return Account(f"{differ} by {percent(gap / size)} of {'their' if noun == 'weights' else 'its'} size")


def has_other_rows(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Of a table, in which one input looks up only a few. Rounding leaves most of any row of a usual size."""
    gaps, sizes = (np.linalg.norm(_rows(side, 0), axis=1) for side in (ours - theirs, theirs))
    return bool((gaps > 2 * EXACTLY * np.maximum(sizes, np.median(sizes))).any())


def _accounts(ours: np.ndarray, theirs: np.ndarray, axis: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each with two arrays that are equal if it is true. The more particular come first."""
    gain = np.vdot(ours, theirs) / np.vdot(theirs, theirs)
    yield f"times {figure(gain)}", ours, gain * theirs
    for first, second in itertools.combinations([one for one, size in enumerate(ours.shape) if size > 1], 2):
        if ours.shape[first] == ours.shape[second]:
            yield "transposed", ours, theirs.swapaxes(first, second)
    if ours.ndim > 3:
        yield "with each kernel flipped", ours, np.flip(theirs, range(1, ours.ndim - 1))
    own, other = _rows(ours, axis), _rows(theirs, axis)
    if other.shape[1] > 2:
        gains = (own * other).sum(1, keepdims=True) / np.maximum((other * other).sum(1, keepdims=True), 1e-300)
        if (np.abs(gains - 1) > 0.01).mean() > 1 / 4:
            yield BY_CHANNEL, own, gains * other
    for one in dict.fromkeys((axis % ours.ndim, ours.ndim - 1)) if ours.ndim > 1 else ():
        own, other = _rows(ours, one), _rows(theirs, one)
        nearest = ((other * other).sum(1) - 2 * own @ other.T).argmin(1) if len(own) <= 4096 else np.arange(len(own))
        moved = np.flatnonzero((nearest != np.arange(len(own))) & own.any(1))
        which = f" ({listed(map(str, moved))})" if len(moved) <= 4 else ""
        if len(set(nearest[moved])) == len(moved) and set(nearest[moved]) <= set(moved) | {
            *np.flatnonzero(~own.any(1))
        }:
            yield f"with {'output' if one == axis else 'input'} channels permuted{which}", own, other[nearest]
    is_telling = ours.size > 8 and _norm(ours - theirs) > EXACTLY * _norm(theirs)
    if is_telling and _norm(np.sort(ours, None) - np.sort(theirs, None)) < 0.02 * _norm(theirs):
        yield "in another order", np.sort(ours, None), np.sort(theirs, None)


def _rows(values: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


def _norm(values: np.ndarray) -> float:
    return float(np.linalg.norm(values.ravel()))
