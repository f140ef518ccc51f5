"""`nk.examples`."""

import numpy as np
import pytest

import nnkit as nk


def test_a_sample_is_one_of_the_samples():
    images, _ = nk.examples.samples()
    np.testing.assert_array_equal(nk.examples.sample(index=499), images[-1])
    with pytest.raises(nk.NnkitError, match="0 to 499, not 500"):
        nk.examples.sample(index=500)
