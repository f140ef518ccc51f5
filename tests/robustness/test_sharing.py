"""What a model does with the arrays that pass through it, alone and among threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from everyday import BACKENDS, assert_close, tiny_network

import nnkit as nk

NETWORK = tiny_network()
pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def test_threads_that_share_a_model_get_their_own_answers(runtime, backend):
    samples = [nk.random_inputs(NETWORK, seed) for seed in range(60)]
    model = runtime.load(NETWORK, backend)

    def use(index):
        if index % 10 == 0:
            return runtime.load(NETWORK, backend).run(samples[index])
        results = model.tensors(samples[index]) if index % 3 == 0 else model.run(samples[index])
        return {name: results[name] for name in NETWORK.outputs}

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(use, range(len(samples))))
    reference = runtime.load(NETWORK)
    for sample, answer in zip(samples, answers, strict=True):
        np.testing.assert_equal(answer, model.run(sample))
        assert_close(answer, reference.run(sample))


def test_closing_under_running_threads_gives_right_answers_or_an_error(backend):
    inputs = nk.random_inputs(NETWORK)

    def run_until_closed():
        while True:
            np.testing.assert_equal(model.run(inputs), expected)

    with ThreadPoolExecutor(3) as pool, nk.Runtime() as runtime:
        model = runtime.load(NETWORK, backend)
        expected = model.run(inputs)
        futures = [pool.submit(run_until_closed) for _ in range(3)]
        for _ in range(10):
            model.run(inputs)
    assert all(isinstance(future.exception(), nk.NnkitError) for future in futures)


@pytest.mark.parametrize("method", ["run", "tensors"])
def test_results_are_the_callers_own_and_inputs_are_left_alone(runtime, backend, method):
    builder = nk.Builder()
    x = builder.input("x", (1, 8, 8, 4), np.int8, nk.Quantization(0.1))
    aliases = builder.build(x, builder.reshape(x, (1, 4, 16, 4)), builder.reshape(x, (1, 16, 4, 4)))
    for network in (NETWORK, aliases):
        given = nk.random_inputs(network)["x"]
        with runtime.load(network, [backend, "CpuRef"]) as model:
            first = getattr(model, method)(given)
            kept = {name: array.copy() for name, array in first.items()}
            for array in getattr(model, method)(given).values():
                array.fill(7)
            np.testing.assert_equal(getattr(model, method)(given), kept)
            getattr(model, method)(nk.random_inputs(network, seed=1))
        np.testing.assert_equal(first, kept)
        np.testing.assert_equal(given, nk.random_inputs(network)["x"])


def test_read_only_strided_and_unaligned_inputs_give_the_same_answer(runtime, backend):
    x, model = nk.random_inputs(NETWORK)["x"], runtime.load(NETWORK, backend)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    for same in (unaligned, np.asfortranarray(x), np.repeat(x, 2, axis=-1)[..., ::2]):
        np.testing.assert_equal(model.run(same), model.run(x))
