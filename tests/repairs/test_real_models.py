"""Published models on real data, always scored on samples that nothing was fitted to."""

import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from oracles import LiteRT
from PIL import Image
from shared_files import model_path, shared

import nnkit as nk
from nnkit.formats.tflite import write_tflite

pytestmark = pytest.mark.slow


def in_litert(network, samples, kernels="BUILTIN_REF"):
    interpreter, output = LiteRT(network, kernels), network.output_tensors[0]
    stored = ({t.name: t.quantize(sample[t.name]) for t in network.input_tensors} for sample in samples)
    return np.array([output.dequantize(interpreter.run(inputs)[output.name]) for inputs in stored])


@pytest.mark.exhaustive
def test_mobilenet_keeps_its_answers_whether_fitted_or_repaired():
    network = nk.load(model_path("mobilenet_v1_025_224_f32"))
    samples = [x.inputs_for(network) for x in nk.Dataset(shared("data/imagenet"), scaling="-1..1")]
    fitting, unseen = samples[::5], [sample for index, sample in enumerate(samples) if index % 5]
    plain = nk.quantize(network, fitting, method="plain")
    repaired = nk.repair(network, fitting, plain).network
    expected = in_litert(network, unseen, "BUILTIN").argmax(axis=-1)
    for quantized in (nk.quantize(network, fitting), repaired):
        assert np.mean(in_litert(quantized, unseen).argmax(axis=-1) == expected) >= 0.87
    assert [layer.op for layer in repaired.layers] == [layer.op for layer in plain.layers]
    assert len(write_tflite(repaired)) == len(write_tflite(plain))


def test_keyword_spotting_recovers_from_a_biased_pooling():
    network, data = nk.load(model_path("dscnn_int8")), dict(np.load(shared("data/keywords.npz")))
    biased = nk.Config(["EthosnRef", "CpuRef"], nk.BackendOptions("EthosnRef", AveragePooling="ArmNN"))
    fix = nk.repair(network, data["samples"][::10], biased)
    samples, labels = (np.delete(data[name], np.s_[::10], axis=0) for name in ("samples", "labels"))
    candidates = {"given": biased, "repaired": (fix.network, fix.config)}
    scores = nk.evaluate(network, samples, candidates, labels=labels, layers=False).scores
    given, repaired = scores.reference_accuracy - scores.accuracy
    assert repaired <= 0.003 < given
    with nk.Runtime() as runtime:
        before, after = (runtime.load(*placed).placement for placed in ((network, biased), candidates["repaired"]))
    assert list(after.backend) == list(before.backend)


def test_minilm_keeps_its_embeddings_at_a_quarter_of_its_size():
    path, network, samples = runpy.run_path(Path(__file__).parents[2] / "benchmarks/sentences.py")["minilm"](24)
    quantized = nk.quantize(network, samples[:16], activations="dynamic")
    ours, theirs = (in_litert(form, samples[16:]).reshape(8, -1) for form in (quantized, network))
    assert ((ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)).min() >= 0.99
    assert len(write_tflite(quantized)) <= 0.35 * path.stat().st_size


def test_a_file_from_tensorflows_converter_reaches_a_target():
    network, given = nk.load(model_path("resnet8_f32")), nk.load(model_path("resnet8_int8"))
    samples = [x.inputs_for(network) for x in nk.Dataset(shared("data/imagenet"), scaling="0..255")[:48]]
    fix = nk.repair(network, samples[:24], given, target=0.9995)
    before, after = (
        np.linalg.norm(in_litert(form, [{form.input_tensors[0].name: x} for s in samples[24:] for x in s.values()])
                       - in_litert(network, samples[24:]))
        for form in (given, fix.network)
    )  # fmt: skip
    assert fix.reached
    assert after < 0.7 * before


def test_an_integer_lstm_goes_back_to_float_with_its_state():
    network = nk.load(model_path("mnist_lstm_f32"))
    digits = nk.examples.samples("float32")[0][::60, ..., 0]
    rows = np.linspace(0, digits.shape[-1] - 1, 28).astype(int)
    samples = digits[:, :, rows][..., rows]
    fix = nk.repair(network, samples, model_path("mnist_lstm_int8"), target=1 - 1e-7)
    ours, theirs = (in_litert(form, [{form.input_tensors[0].name: samples[0]}]) for form in (fix.network, network))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_memory_does_not_grow_with_the_samples(tmp_path):
    b, rng = nk.Builder(), np.random.default_rng(0)
    x = b.conv2d(b.input("x", (1, 48, 48, 3)), rng.normal(size=(4, 3, 3, 3)), stride=2)
    network = b.build(b.dense(b.reshape(x, (1, x.size)), rng.normal(size=(10, x.size))))
    for number in range(540):
        Image.fromarray(rng.integers(256, size=(48, 48, 3), dtype=np.uint8)).save(tmp_path / f"{number}.png")
    photos = nk.Dataset(tmp_path, scaling="-1..1")
    quantized = nk.quantize(network, photos[:2], method="plain")

    def peak(count):
        tracemalloc.start()
        try:
            nk.repair(network, photos[:count], quantized)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(4)  # which imports what is needed
    assert peak(540) < 1.1 * peak(180)


def test_memory_does_not_grow_with_layers_times_samples():
    def peak(depth):
        b, rng = nk.Builder(), np.random.default_rng(0)
        x = b.input("x", (1, 32, 32, 8))
        for _ in range(depth):
            x = b.conv2d(x, np.eye(8).reshape(8, 1, 1, 8) + rng.normal(0, 0.02, (8, 1, 1, 8)))
        network, samples = b.build(x), rng.normal(size=(64, 1, 32, 32, 8)).astype(np.float32)
        quantized = nk.quantize(network, samples[:2], method="plain")
        tracemalloc.start()
        try:
            nk.repair(network, samples, quantized)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(16) < 1.2 * peak(4)
