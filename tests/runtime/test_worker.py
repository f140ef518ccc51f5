"""Arrays on their way to a worker process and back."""

import numpy as np
import pytest

from nnkit.runtime.shared_arrays import SIZE
from nnkit.runtime.worker import Worker


@pytest.fixture
def reverser(tmp_path):
    class Reverser(Worker):
        title = "The reverser"
        script = tmp_path / "reverse.py"

    Reverser.script.write_text("def answer(times, arrays):\n    return [array[..., ::-1] for array in arrays] * times")
    worker = Reverser()
    yield worker
    worker.close()


def test_arrays_of_any_type_and_layout_come_back_and_stay(reverser):
    grid = np.arange(24).reshape(4, 6)
    arrays = [grid.astype(dtype) for dtype in (bool, np.int8, np.float16, np.int64, np.complex64)]
    arrays += [grid.T, grid[::2, ::3], grid[:0]]
    results = reverser.compute([(1, range(len(arrays)))], arrays)
    reverser.compute([(1, [0])], [np.ones(4096)])
    for result, array in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(result, array[..., ::-1], strict=True)


@pytest.mark.parametrize("nbytes", [100, SIZE // 2 - 1, SIZE // 2, SIZE + 1])
def test_requests_read_earlier_answers_whether_or_not_they_fit_in_shared_memory(reverser, nbytes):
    large, small = np.random.default_rng(0).integers(0, 256, nbytes, np.uint8), np.arange(3.0)
    results = reverser.compute([(1, [0, 1]), (1, [2]), (1, [4, 3])], [large, small])
    np.testing.assert_equal(results, [large[::-1], small[::-1], large, large[::-1], small])


def test_there_are_no_results_if_one_request_has_none(reverser):
    assert reverser.compute([(1, [0]), (0, [0]), (1, [0])], [np.ones(2)]) == []
