"""Errors between tensors whose own type could not hold the arithmetic."""

import math

import numpy as np
import pytest

from nnkit import dtypes
from nnkit.judging.measures import measure


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e5m2"])
def test_narrow_floats_are_widened_exactly_and_may_share_a_nan(name):
    actual, expected = np.array([[0.25, 1.5, math.nan], [0.5, 1.5, math.nan]], dtypes.named(name))
    assert dtypes.widened(actual).dtype == np.float32
    assert measure(actual, expected)[:3] == (pytest.approx(1 / 6), "of range", pytest.approx(1 / 3))
