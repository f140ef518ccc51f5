from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from oracles import LiteRT
from planting import backend_with, editing

import nnkit as nk
from nnkit import ops
from nnkit.formats.tflite import write_tflite
from nnkit.timing import discount

RNG = np.random.default_rng(0)
BIASED_PLUGIN = """
import nnkit as nk

class Npu(nk.Backend):
    def is_layer_supported(self, layer):
        return nk.Support(True)

    def create_workload(self, layer):
        return (lambda x: (layer.reference(x)[0].clip(None, 123) + 4,)) if layer.name == "pool" else layer.reference

def get_backend_id(): return "Npu"
def get_version(): return (1, 0)
def backend_factory(): return Npu()
"""


def small_network():
    b, rng = nk.Builder("small"), np.random.default_rng(1)
    x = b.input("x", (1, 6, 6, 4))
    for name in ("first", "second"):
        weights = rng.normal(0, 0.2, (8, 3, 3, x.shape[-1]))
        x = b.conv2d(x, weights, rng.normal(size=8), padding="same", activation="relu", name=name)
    x = b.apply(ops.Pooling2d(kind="average", kernel=(6, 6), stride=(6, 6)), x, name="pool")
    x = b.apply(ops.Reshape(shape=(1, 8)), x, name="flat")
    return b.build(b.dense(x, rng.normal(size=(10, 8)), np.zeros(10), name="scores"))


NET = small_network()
SAMPLES, UNSEEN = (RNG.normal(size=(2, 24, 1, 6, 6, 4)) + RNG.normal(1, 1, (2, 24, 1, 1, 1, 4))).astype(np.float32)
INT8, INT4 = (nk.quantize(NET, SAMPLES, weights=weights, method="plain") for weights in ("int8", "int4"))
STORED, UNSEEN_STORED = (INT8.inputs["x"].quantize(samples) for samples in (SAMPLES, UNSEEN))


def in_litert(network):
    interpreter, (x,), (y,) = LiteRT(network), network.input_tensors, network.output_tensors
    return np.array([y.dequantize(interpreter.run({x.name: x.quantize(sample)})[y.name]) for sample in UNSEEN])


def error(network):
    return np.linalg.norm(in_litert(network) - in_litert(NET)) / np.linalg.norm(in_litert(NET))


def types(network):
    return [(layer.op, [t.dtype.name for t in (*layer.inputs, *layer.outputs)]) for layer in network.layers]


def steps_off(network, config):
    """From INT8's results on CpuRef."""
    with nk.Runtime() as runtime:
        models = runtime.load(network, config), runtime.load(INT8)
        ours, theirs = (np.array([m.run(x)["scores"] for x in UNSEEN_STORED], int) for m in models)
    return np.abs(ours - theirs).mean()


def higher(steps):
    return editing(lambda y: np.minimum(y.astype(int) + steps, 127).astype(y.dtype))


def test_free_mends_keep_the_size_and_the_operators(tmp_path):
    INT4.save(tmp_path / "given.tflite")
    fix = nk.repair(NET, SAMPLES, tmp_path / "given.tflite")
    assert error(fix.network) < 0.5 * error(INT4)
    assert (types(fix.network), fix.network.inputs, fix.network.outputs) == (types(INT4), INT4.inputs, INT4.outputs)
    assert len(write_tflite(fix.network)) == pytest.approx(len(write_tflite(INT4)), abs=16)
    assert fix.reached
    assert "corrected biases" in list(fix.steps.change)
    assert fix.before + fix.steps.gain.sum() == pytest.approx(fix.after)


@pytest.mark.parametrize("factor", [40, 0.1], ids=["too wide", "too narrow"])
def test_bad_ranges_are_mended(factor):
    given = nk.quantize(NET, SAMPLES * factor, method="plain")
    fix = nk.repair(NET, SAMPLES, given)
    assert error(given) > 10 * error(INT8)
    assert error(fix.network) < 1.5 * error(INT8)
    assert types(fix.network) == types(given)
    assert "new type or scale" in repr(fix)


@pytest.mark.slow
def test_the_figures_come_from_samples_that_were_not_fitted_to():
    expected = []

    def closeness(actual, right):
        expected.append(right)
        return -np.abs(actual - right).mean()

    fix = nk.repair(NET, SAMPLES, INT4, metric=closeness)
    with nk.Runtime() as runtime:
        model = runtime.load(NET)
        is_checked = np.array([any((model.run(x)["scores"] == y).all() for y in expected) for x in SAMPLES])
    assert is_checked.sum() == 6
    other = nk.repair(NET, np.where(is_checked.reshape(-1, 1, 1, 1, 1), UNSEEN, SAMPLES), INT4, metric=closeness)
    assert write_tflite(other.network) == write_tflite(fix.network)
    assert other.after != fix.after
    assert "closeness" in repr(fix)


def test_what_cannot_be_bettered_comes_back_as_it_was():
    def prefers_errors(actual, expected):
        return np.abs(actual - expected).mean()

    fix = nk.repair(NET, SAMPLES, INT4, metric=prefers_errors)
    assert (fix.network, fix.after, len(fix.steps)) == (INT4, fix.before, 0)
    assert "left as it was" in repr(fix)
    assert nk.repair(NET, SAMPLES, "CpuRef", target=1).network is NET


def test_wider_integers_come_before_float():
    fix = nk.repair(NET, SAMPLES, INT4, target=0.9997)
    assert fix.after >= 0.9997 > nk.repair(NET, SAMPLES, INT4).after
    assert "float32" not in str(types(fix.network))
    assert error(fix.network) < error(INT8)
    assert fix.steps["size"].iloc[-1] > fix.steps["size"].iloc[0]
    assert fix.plot().axes[0].get_xlabel() == "Size of the constants"


@pytest.mark.slow
def test_only_the_layer_that_costs_accuracy_is_widened():
    given = nk.quantize(NET, SAMPLES, weights={"scores": "int4"})
    fix = nk.repair(NET, SAMPLES, given, target=nk.repair(NET, SAMPLES, INT8).before - 2e-5)
    assert fix.before < fix.target <= fix.after
    assert types(fix.network) == types(INT8)
    assert fix.steps.iloc[-1][["change", "layers"]].tolist() == ["int8 weights", ("scores",)]


@pytest.mark.parametrize("activations", ["int8", "int16", "dynamic", "float"])
@pytest.mark.slow
def test_any_precision_can_be_taken_all_the_way(activations):
    given = nk.quantize(NET, SAMPLES, activations=activations, weights="int4", method="plain")
    fix = nk.repair(NET, SAMPLES, given, target=1 - 1e-8)
    assert fix.reached
    assert error(fix.network) < 5e-4


@pytest.mark.slow
def test_an_activation_that_a_converter_left_to_the_range_survives_widening():
    layers = [
        replace(layer, attributes=replace(layer.attributes, activation=None)) if layer.op == "Convolution2d" else layer
        for layer in INT4.layers
    ]
    assert error(nk.repair(NET, SAMPLES, replace(INT4, layers=layers), target=1 - 1e-8).network) < 5e-4


def test_a_missed_target_is_said_plainly():
    fix = nk.repair(NET, SAMPLES, INT4, labels=np.arange(24) % 10, metric="accuracy", target=0.99)
    assert not fix.reached
    assert fix.after >= fix.before
    assert "misses the target of 99%. The reference itself has" in " ".join(repr(fix).split())


@pytest.mark.parametrize("biased", ["first", "pool", "scores"])
def test_a_backends_bias_is_folded_into_the_model(biased):
    with nk.dynamic_backends(Acme=backend_with({biased: higher(4)})):
        fix = nk.repair(INT8, STORED, "Acme")
        assert steps_off(fix.network, fix.config) < 0.35 * steps_off(INT8, "Acme")
    assert (fix.config, types(fix.network)) == (nk.Config(["Acme", "CpuRef"]), types(INT8))


def raising(layer):
    raise RuntimeError("no such kernel")


@pytest.mark.parametrize("fault", [editing(np.flip), raising], ids=["wrong", "failing"])
def test_a_broken_layer_is_pinned_and_a_biased_one_stays(fault):
    with nk.dynamic_backends(Acme=backend_with({"second": fault, "pool": higher(3)})):
        fix = nk.repair(INT8, STORED, "Acme", target=0.995)
        assert (fix.reached, fix.config.pin) == (True, {"second": "CpuRef"})
        assert steps_off(fix.network, fix.config) < 0.5
    assert fix.plot().axes[0].get_xlabel() == "Layers on another backend"


@pytest.mark.slow
def test_a_quantized_form_on_a_backend_gets_both_cures():
    with nk.dynamic_backends(Acme=backend_with({"first": editing(np.flip)})):
        fix = nk.repair(NET, SAMPLES, (INT4, "Acme"), target=0.9999)
    assert (fix.reached, fix.config.pin) == (True, {"first": "CpuRef"})
    assert error(fix.network) < 0.02


def test_a_mend_that_the_backend_would_refuse_is_not_free():
    class Picky(backend_with({"pool": higher(4)})):
        def is_layer_supported(self, layer):
            return nk.Support(layer.name != "scores" or not layer.inputs[2].value.any(), "it takes no bias")

    with nk.dynamic_backends(Picky):
        assert nk.repair(INT8, STORED, "Picky").network is INT8


@pytest.mark.parametrize("backend", ["CpuRef", pytest.param("OnnxRuntime", marks=pytest.mark.slow)])
def test_a_layer_that_overflows_float16_gets_float32(backend):
    """ONNX Runtime stays in float32 from one layer to the next, so its outputs do not show it."""
    b = nk.Builder()
    x = b.dense(b.input("x", (1, 4)), np.eye(4), name="fine")
    net = b.build(b.dense(b.dense(x, 6e4 * np.eye(4), name="large"), 1e-4 * np.eye(4), name="back"))
    fix = nk.repair(net, RNG.normal(5, 1, (8, 1, 4)), nk.Config(backend, reduce_fp32_to_fp16=True), target=0.999)
    assert fix.reached
    assert [fix.network.layer(name).outputs[0].dtype for name in ("fine", "large")] == [np.float16, np.float32]


def test_an_interrupt_keeps_the_best_so_far():
    def stopped_at(stage):
        progress = nk.Progress(lambda now, *_: now == stage and progress.cancel())
        return nk.repair(NET, SAMPLES, INT4, target=0.999999, progress=progress)

    early, late = stopped_at("Checking"), stopped_at("Measuring impact")
    assert (early.network, early.reached, early.interrupted) == (INT4, False, True)
    assert write_tflite(late.network) == write_tflite(nk.repair(NET, SAMPLES, INT4).network)
    assert repr(early).startswith("Interrupted.")
    assert "misses" in repr(late)


@pytest.mark.slow
def test_an_executor_gives_the_serial_result():
    class Counting(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *arguments):
            self.tasks += 1
            return super().submit(*arguments)

    with Counting(2) as pool:
        spread, serial = (nk.repair(NET, SAMPLES, INT4, target=0.9997, executor=one) for one in (pool, None))
    assert pool.tasks
    untimed = (fix.steps.drop(columns=["seconds", "time_ratio"]) for fix in (spread, serial))
    pd.testing.assert_frame_equal(*untimed, check_exact=True)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"metric": "top1"}, "metric can be"),
        ({"metric": "accuracy"}, "needs labels"),
        ({"metric": lambda actual, expected: actual}, "one number"),
        ({"metric": "agreement", "target": 95}, "written 0.95"),
        ({"target": "high"}, "must be a number"),
        ({"samples": SAMPLES[:1]}, "at least two"),
        ({"samples": SAMPLES * np.nan}, "Sample 0 holds NaN"),
        ({"candidate": {"x": SAMPLES[0], "scores": np.zeros((1, 10), np.float32)}}, "dump"),
        ({"candidate": "EthosnRef"}, "none of the layers"),
        ({"candidate": "Ethosn"}, "Did you mean"),
    ],
)
def test_bad_arguments_are_named(wrong, message):
    with pytest.raises(nk.NnkitError, match=message):
        nk.repair(NET, **{"samples": SAMPLES, "candidate": INT8} | wrong)


def test_what_if_takes_a_quantized_candidates_worst_layer_back_to_float():
    given = nk.quantize(NET, SAMPLES, activations="int16", weights={"second": "int4"}, method="plain")
    fix = nk.compare(NET, SAMPLES[0], given).what_if(tolerance=0.01)
    assert (fix.reached, fix.pinned) == (True, ("second",))
    assert fix.error_after <= 0.01 < fix.error_before
    assert error(fix.network) < 0.3 * error(given)


def test_a_widened_network_keeps_its_files_metadata():
    given = replace(INT4, metadata=replace(INT4.metadata, class_names=tuple("abcdefghij")))
    fix = nk.repair(NET, SAMPLES[:8], given, target=0.9998)
    assert types(fix.network) != types(given)
    assert fix.network.class_names == given.class_names


@pytest.mark.slow
def test_a_backend_in_another_process_is_repaired(tmp_path):
    (tmp_path / "Acme_Npu_backend.py").write_text(BIASED_PLUGIN)
    with nk.dynamic_backends(tmp_path, isolated=True):
        fix = nk.repair(INT8, STORED, "Npu")
        assert steps_off(fix.network, fix.config) < 0.35 * steps_off(INT8, "Npu")


def device(costs):
    """A backend on whose clock a layer takes so many seconds, by the type of its output. It has no other types."""

    class Device(nk.Backend):
        def is_layer_supported(self, layer):
            return nk.Support(layer.outputs[0].dtype.name in costs, "no such type")

        def create_workload(self, layer):
            def run(*arrays):
                discount(-costs[layer.outputs[0].dtype.name])
                return layer.reference(*arrays)

            return run

    return Device


COARSE = nk.quantize(NET, SAMPLES, activations={"*": "int16", "scores": "int8"})


@pytest.mark.parametrize(
    ("costs", "chosen", "is_slower"),
    [
        ({"int8": 1, "int16": 20, "float32": 2}, "float", True),
        ({"int8": 1, "int16": 2, "float32": 20}, "int16", False),
        ({"int8": 1, "int16": 20}, "int16", False),
    ],
    ids=["a CPU", "an NPU", "no float"],
)
def test_the_type_is_the_fastest_that_the_backend_has(costs, chosen, is_slower):
    with nk.dynamic_backends(Device=device(costs)):
        fix = nk.repair(NET, SAMPLES, (COARSE, "Device"), target=0.99996)
    layers = fix.layers.set_index("layer")
    assert fix.reached
    assert (layers.activations["scores"], layers.widened["scores"], layers.elsewhere.any()) == (chosen, True, False)
    expected = sum(costs.get(layer.outputs[0].dtype.name, 0) for layer in fix.network.layers)
    assert fix.seconds == fix.steps.seconds.iloc[-1] == pytest.approx(expected, abs=0.5)
    assert fix.steps.time_ratio.iloc[-1] == pytest.approx(expected / 5 / costs.get("float32", np.nan), 0.1, nan_ok=True)
    assert ("slower than float on Device" in " ".join(repr(fix).split("\n\n")[0].split())) == is_slower


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "suffix"), [("LiteRT", "tflite"), ("OnnxRuntime", "onnx")])
def test_a_runtime_gets_a_file_with_no_pins_that_can_be_repaired_further(backend, suffix, tmp_path):
    first = nk.repair(NET, SAMPLES, (INT4, backend), target=0.9995)
    first.network.save(path := tmp_path / f"first.{suffix}")
    second = nk.repair(NET, SAMPLES, (path, backend), target=0.999999)
    for fix in (first, second):
        assert (fix.reached, fix.config.pin, fix.layers.elsewhere.any()) == (True, {}, False)
        assert fix.seconds > 0 < fix.reference_seconds
    assert error(second.network) < 0.2 * error(first.network)


@pytest.mark.slow
def test_a_type_that_the_runtime_refuses_is_widened():
    pytest.importorskip("tflite_micro")
    fix = nk.repair(NET, SAMPLES, (INT4, "TFLiteMicro"), target=0.5)
    assert not fix.layers.elsewhere.any()
    assert set(fix.layers.activations) == {"int8"}


def test_too_few_samples_cannot_tell_and_say_how_many_would():
    goal = {"metric": "agreement", "task": nk.tasks.Classification, "target": 0.9}
    fix = nk.repair(NET, SAMPLES, INT8, **goal)
    assert (fix.after, fix.reached, fix.reference_score) == (1, False, 1)
    assert fix.interval == pytest.approx((0.61, 1), abs=0.001)  # Wilson's, for 6 of 6
    assert "cannot tell whether it meets the target of 90%. That needs about 150" in " ".join(repr(fix).split())
    assert nk.repair(NET, SAMPLES, INT8, **goal | {"target": 0.6}).reached


def test_copies_of_a_sample_count_once():
    once, thrice = (nk.repair(NET, [*SAMPLES[:8]] * times, INT4) for times in (1, 3))
    assert (thrice.after, thrice.interval) == (once.after, once.interval)
    assert "16 samples only repeated others" in " ".join(repr(thrice).split())
    alike = nk.repair(NET, [SAMPLES[0]] * 8, INT4, target=0.5)
    assert (alike.network, alike.reached) == (INT4, False)


def test_a_runtime_loads_a_repair_with_its_own_backends_and_pins():
    with nk.dynamic_backends(Acme=backend_with({"second": editing(np.flip)})), nk.Runtime() as runtime:
        fix = nk.repair(INT8, STORED[:8], "Acme", target=0.99)
        assert list(runtime.load(fix).placement.backend) == ["Acme", "CpuRef", "Acme", "Acme", "Acme"]
        assert set(runtime.load(fix, "Acme").placement.backend) == {"Acme"}


def test_what_if_points_out_a_tolerance_that_applies_to_no_tensor():
    with nk.dynamic_backends(Acme=backend_with({"second": editing(np.flip)})):
        result = nk.compare(NET, SAMPLES[0], "Acme")
        with pytest.warns(nk.NnkitWarning, match="applies to no tensor"):
            result.what_if(tolerance=2)
