"""That `check_backend` catches the mistakes that backends make."""

from dataclasses import replace

import numpy as np
import pytest
from plugin_files import write_plugin

import nnkit as nk
from nnkit.testing import check_backend


def backend_with(make_workload):
    class Acme(nk.Backend):
        def is_layer_supported(self, layer):
            return nk.Support(True)

        def create_workload(self, layer):
            return make_workload(layer)

    return Acme


def ignoring(**attributes):
    return lambda layer: replace(layer, attributes=replace(layer.attributes, **attributes)).reference


def with_input(index, change):
    def make(layer):
        inputs = [change(tensor) if at == index else tensor for at, tensor in enumerate(layer.inputs)]
        return replace(layer, inputs=inputs).reference

    return make


def first_scale_only(tensor):
    quantization = tensor.quantization
    return replace(tensor, quantization=nk.Quantization(np.ravel(quantization.scale)[0]))


def changing(change):
    return lambda layer: lambda *arrays: (change(layer.reference(*arrays)[0]),)


def remembering(layer):
    results = []
    return lambda *arrays: results.append(layer.reference(*arrays)) or results[0]


MISTAKES = {
    "no activation": ("Convolution2d", "int8", ignoring(activation=None)),
    "no float activation": ("Addition", "float32", ignoring(activation=None)),
    "no beta": ("Softmax", "int8", ignoring(beta=1.0)),
    "one scale": ("DepthwiseConvolution2d", "int8", with_input(1, first_scale_only)),
    "no zero point": ("FullyConnected", "int8", with_input(0, first_scale_only)),
    "no bias": ("Convolution2d", "uint8", lambda layer: replace(layer, inputs=layer.inputs[:2]).reference),
    "one batch": ("Pooling2d", "int8", changing(lambda y: np.broadcast_to(y[:1], y.shape))),
    "an index off by one": ("ArgMinMax", "int8", changing(lambda y: y + 1)),
    "NaN": ("Mean", "float32", changing(lambda y: y * np.float32("nan"))),
    "a wrong type": ("Mean", "float32", changing(np.float64)),
    "a stale result": ("Reshape", "float32", remembering),
    "raises": ("Reshape", "int8", lambda layer: 1 / 0),
    "writes to its input": ("Reshape", "int8", lambda layer: lambda x: x.fill(0)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_caught(mistake):
    op, dtype, make_workload = MISTAKES[mistake]
    report = check_backend(backend_with(make_workload), operators=op, dtypes=dtype)
    assert not report
    with pytest.raises(AssertionError, match=rf"Acme failed \d+ of \d+ cases. The first is {op}, {dtype}: "):
        report.assert_passed()


@pytest.mark.slow
def test_every_case_runs_on_cpu_ref_and_has_outputs_that_vary():
    report = check_backend("CpuRef")
    assert set(report.cases.verdict) == {"exact"}
    assert report.cases.case.is_unique
    assert set(nk.ops.__all__) - set(report.cases.op) == {"Operands", "Operator", "Trait"}
    for name in report.cases.case:
        case = report.case(name)
        outputs = [case.layer.reference(*(x[t.name] for t in case.layer.variable_inputs))[0] for x in case.inputs]
        assert len(np.unique(outputs)) > 1 or "one class" in name, name


def test_a_fault_can_be_reproduced(runtime):
    report = check_backend(backend_with(changing(lambda y: y + np.float32(1))), operators="Tile", dtypes=np.float32)
    (row,) = report.cases.itertuples()
    case = report.case(row.case)
    assert "should be" in row.detail
    assert runtime.load(case.network).run(case.inputs[0])["output_0"].shape == case.layer.outputs[0].shape


def test_tolerances_can_be_stated_or_declared():
    off_by = {steps: changing(lambda y, steps=steps: np.maximum(y, steps) - np.uint8(steps)) for steps in (1, 3)}
    scope = {"operators": "Tile", "dtypes": "uint8"}
    assert not check_backend(backend_with(off_by[1]), **scope)  # no rounding moves every value
    assert check_backend(backend_with(off_by[1]), steps=1, **scope)  # as with compare's tolerance=1
    assert not check_backend(backend_with(off_by[3]), steps=2, **scope)
    lossy = backend_with(lambda layer: nk.Workload(off_by[3](layer), tolerance=3, tolerance_reason="lossy"))
    assert check_backend(lossy, **scope).cases[["verdict", "detail"]].values.tolist() == [["close", "lossy"]]


def test_a_backend_that_takes_nothing_does_not_pass(tmp_path):
    with pytest.raises(AssertionError, match=r"(?s)refused all .* only convolutions"):
        check_backend(write_plugin(tmp_path), operators="Mean").assert_passed()


def test_cases_counts_those_that_ran_and_the_registry_is_untouched(tmp_path):
    report = check_backend(
        str(write_plugin(tmp_path)), operators=[nk.ops.Convolution2d, "Mean"], cases=3, seed=np.int64(1)
    )
    assert report.cases.query("verdict == 'exact'").op.tolist() == ["Convolution2d"] * 3
    assert "AcmeNpu" not in nk.registry


def test_bad_arguments_are_named(tmp_path):
    for backend, arguments, message in [
        ("CpuRef", {"operators": "Conv2d"}, "Did you mean 'Convolution2d'"),
        ("CpuRef", {"seed": -1}, "seed must be"),
        ("Cpuref", {}, "Did you mean 'CpuRef'"),
        (tmp_path / "absent.py", {}, "does not exist"),
        (7, {}, "but 7 came"),
    ]:
        with pytest.raises(nk.NnkitError, match=message):
            check_backend(backend, **arguments)


def test_what_a_backend_says_stays_text_in_the_page():
    def shout(layer):
        raise ValueError("<script>")

    page = check_backend(backend_with(shout), operators="Tile")._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
