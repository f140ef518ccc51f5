"""The memory plan, the allocator and transfers."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from shared_files import model_path

import nnkit as nk
from nnkit.runtime.memory import Lifetime, plan_memory

NET, (IMAGES, _) = nk.examples.network(), nk.examples.samples()


class Convolutions(nk.Backend):
    def is_layer_supported(self, layer):
        return nk.Support(layer.op == "Convolution2d")

    def create_workload(self, layer):
        return layer.reference


class OnADevice(Convolutions):
    uses_host_memory = False


@pytest.mark.parametrize("seed", range(10))
def test_tensors_that_are_alive_together_never_overlap(seed):
    draws = np.random.default_rng(seed).integers(0, [5000, 40, 8], (60, 3)).tolist()
    lives = [Lifetime(str(index), nbytes, first, first + span) for index, (nbytes, first, span) in enumerate(draws)]
    plan = plan_memory(lives, alignment=32)
    for a, b in itertools.combinations(lives, 2):
        if a.first <= b.last and b.first <= a.last:
            start_a, start_b = plan.offsets[a.name], plan.offsets[b.name]
            assert start_a + a.nbytes <= start_b or start_b + b.nbytes <= start_a
    assert all(plan.offsets[life.name] % 32 == 0 for life in lives)
    assert plan.peak <= max(plan.offsets[life.name] + life.nbytes for life in lives) <= plan.size


def test_a_real_model_needs_little_more_than_its_peak(runtime):
    plan = runtime.load(nk.load(model_path("mobilenet_v2_224_int8"))).memory_plan
    assert plan.attrs["arena_bytes"] <= 1.05 * plan.attrs["peak_bytes"] < plan.bytes.sum() / 3


def test_tensors_live_where_the_plan_says_in_the_allocators_buffer():
    buffers = []
    runtime = nk.Runtime(allocator=lambda nbytes: buffers.append(bytearray(nbytes)) or buffers[-1])
    model = runtime.load(NET)
    expected = model.tensors(IMAGES[0])
    for image in IMAGES[2::-1]:
        model.run(image)
    (buffer,), last = buffers, model.memory_plan.iloc[-1]
    assert len(buffer) == model.memory_plan.attrs["arena_bytes"]
    assert buffer[last.offset : last.offset + last.bytes] == expected[last.tensor].tobytes()


@pytest.mark.parametrize("allocator", [bytes, lambda nbytes: bytearray(1), lambda nbytes: None])
def test_a_bad_allocator_is_told_what_to_return(allocator):
    with pytest.raises(nk.NnkitError, match="writable buffer"):
        nk.Runtime(allocator=allocator).load(NET)


def test_the_limit_is_checked_before_allocating(runtime, monkeypatch):
    largest = max(tensor.nbytes for tensor in NET.activations)
    for limit in (largest - 1, largest):
        monkeypatch.setattr(nk.limits, "memory_bytes", limit)
        with pytest.raises(nk.NnkitError, match="memory_bytes"):
            nk.Runtime(allocator=pytest.fail).load(NET)


def test_threads_share_a_model_and_results_are_never_overwritten(runtime):
    together = threading.Barrier(4)

    def keep_in_step(layer, outputs):
        together.wait(30)

    model = runtime.load(NET, nk.Config("CpuRef", after_layer=keep_in_step))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.run, IMAGES[::64]))
    np.testing.assert_equal(results, [runtime.load(NET).run(image) for image in IMAGES[::64]])


def test_a_model_that_is_unloaded_during_a_run_returns_nothing(runtime):
    model = runtime.load(NET, nk.Config("CpuRef", after_layer=lambda *_: model.unload()))
    with pytest.raises(nk.NnkitError, match="unloaded"):
        model.run(IMAGES[0])


def test_transfers_import_or_copy():
    with nk.dynamic_backends(Convolutions, OnADevice, Other=OnADevice), nk.Runtime() as runtime:
        assert runtime.load(NET).transfers.empty
        shared, apart = (runtime.load(NET, [key, "CpuRef"]).transfers for key in ("Convolutions", "OnADevice"))
        both = runtime.load(NET, nk.Config(["OnADevice", "CpuRef"], pin={"conv_2": "Other"})).transfers
    assert (set(shared.method), shared.bytes_moved.sum()) == ({"import"}, 0)
    assert (set(apart.method), apart.bytes_moved[0]) == ({"copy"}, NET.producers[apart.tensor[0]].outputs[0].nbytes)
    between_devices = both[(both.source != "CpuRef") & (both.destination != "CpuRef")]
    assert set(between_devices.bytes_moved / between_devices.bytes) == {2}
