import json

import numpy as np
import pandas as pd
import pytest
from planting import backend_with, editing
from toy_backends import Locked

import nnkit as nk
from nnkit.tasks.classes import wilson_interval

NET, FLOATS = nk.examples.network(), nk.examples.network("float32")
IMAGES, LABELS = (array[::50] for array in nk.examples.samples())
REAL = nk.examples.samples("float32")[0][::50]
FLIPPING = backend_with({"conv_2": editing(np.flip)})


@pytest.mark.parametrize(("network", "samples"), [(NET, IMAGES), (FLOATS, REAL)], ids=["itself", "its float form"])
@pytest.mark.slow
def test_outputs_alone_give_the_same_scores(network, samples):
    with nk.dynamic_backends(Acme=FLIPPING):
        full, quick = (
            nk.evaluate(network, samples, ["Acme", (NET, "CpuRef")], labels=LABELS, layers=layers, impact_samples=0)
            for layers in (True, False)
        )
    pd.testing.assert_frame_equal(*(result.scores.drop(columns="samples_with_faults") for result in (full, quick)))
    assert quick.layers.empty
    assert "no fault" not in repr(quick)
    with pytest.raises(nk.NnkitError, match="layers=False"):
        quick.plot()


def test_outputs_alone_take_one_run_for_each_sample():
    calls = []
    with nk.dynamic_backends(Acme=backend_with({"conv_2": editing(lambda y: calls.append(1) or y)})):
        assert nk.evaluate(NET, IMAGES, "Acme", layers=False).agrees
    assert len(calls) == len(IMAGES)


@pytest.mark.parametrize("layers", [True, False])
def test_nothing_that_went_unjudged_passes(layers):
    def raising(_):
        raise RuntimeError("DMA timed out")

    def interrupted():
        yield IMAGES[0]
        raise KeyboardInterrupt

    with nk.dynamic_backends(Locked, Acme=backend_with({"conv_2": editing(raising)})):
        for network, samples, candidate, reason in [
            (NET, IMAGES[:1], "Locked", "the board is locked"),
            (NET, IMAGES[:1], "Acme", "DMA timed out"),
            (FLOATS, REAL[:1], "EthosnRef", "none of the layers"),
            (NET, interrupted(), "CpuRef", "interrupted"),
        ]:
            result = nk.evaluate(network, samples, candidate, layers=layers)
            assert not result.agrees
            with pytest.raises(AssertionError, match=reason):
                result.assert_close(min_agreement=0)


@pytest.mark.parametrize("layers", [True, False])
def test_a_minimum_decides_if_there_is_one(layers):
    with nk.dynamic_backends(Acme=FLIPPING):
        result = nk.evaluate(NET, IMAGES, "Acme", labels=LABELS, layers=layers, impact_samples=0)
    score = result.scores.iloc[0]
    result.assert_close(min_accuracy=score.accuracy, min_agreement=score.agreement)
    with pytest.raises(AssertionError, match=r"Acme's accuracy is .* below 90\.00%"):
        result.assert_close(min_accuracy=0.9)
    with pytest.raises(AssertionError, match="Acme"):
        result.assert_close()
    with pytest.raises(nk.NnkitError, match="share from 0 to 1"):
        result.assert_close(min_agreement=90)


@pytest.mark.parametrize("layers", [True, False])
@pytest.mark.slow
def test_a_default_candidate_with_no_use_for_the_model_does_not_fail_the_gate(layers):
    b = nk.Builder()
    result = nk.evaluate(b.build(b.softmax(b.input("x", (1, 4)))), [np.eye(1, 4, dtype=np.float32)], layers=layers)
    assert np.isnan(result.scores.set_index("candidate").agreement["EthosnRef"])
    result.assert_close(min_agreement=1)


def test_a_minimum_for_what_was_not_measured_is_refused():
    b = nk.Builder()
    result = nk.evaluate(b.build(b.softmax(b.input("x", (3, 4)))), [np.ones((3, 4), np.float32)], "CpuRef")
    with pytest.raises(nk.NnkitError, match="needs labels"):
        result.assert_close(min_accuracy=0.5)


@pytest.mark.parametrize(("right", "count"), [(81, 263), (15, 148), (1, 29), (0, 20), (20, 20)])
def test_the_interval_ends_where_the_score_test_does(right, count):
    low, high = wilson_interval(share := right / count, count)
    assert 0 <= low <= share <= high <= 1
    assert low < high
    for end in (low, high):
        assert abs(share - end) == pytest.approx(1.959964 * np.sqrt(end * (1 - end) / count), abs=1e-6)


@pytest.mark.parametrize("layers", [True, False])
@pytest.mark.slow
def test_reports(layers, tmp_path):
    result = nk.evaluate(FLOATS, REAL[:2], {"<b>int8": NET}, labels=LABELS[:2], layers=layers)
    for name in ("report.json", "report.html"):
        result.save(tmp_path / name)
    document = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert (document["format"], document["version"], document["agrees"]) == ("nnkit-evaluation", 1, result.agrees)
    assert document["scores"][0]["accuracy_low"] == pytest.approx(result.scores.accuracy_low[0])
    assert (len(document["samples"]), len(document["layers"])) == (2, len(NET.layers) * layers)
    page = (tmp_path / "report.html").read_text()
    assert ("<b>int8" not in page, page.count("<img")) == (True, 2 * layers)
    with pytest.raises(nk.NnkitError, match=r"\.html or \.json"):
        result.save(tmp_path / "report.txt")
