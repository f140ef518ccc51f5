"""A large comparison keeps its tensors in files, and says how far it has come."""

import gc
import runpy
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from planting import backend_with, editing, flipping_bits

import nnkit as nk
from nnkit import progress
from nnkit.candidates.shelf import FILE_BYTES

MEMORY = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "comparison_memory.py")
NETWORK, X = nk.examples.network(), nk.examples.sample()
FLOATS, FLOAT_X = nk.examples.network("float32"), nk.examples.sample("float32")


def files():
    return sum(one.size == FILE_BYTES for one in psutil.Process().memory_maps())


@pytest.mark.skipif(sys.platform != "linux", reason="it lists the process's maps")
def test_files_change_no_finding_and_go_with_the_result(monkeypatch):
    def compared():
        with nk.dynamic_backends(Acme=backend_with({"conv_2": editing(flipping_bits)})):
            return nk.compare(FLOATS, FLOAT_X, {"same": "CpuRef", "int8": (NETWORK, "Acme")})

    in_memory, others = compared(), files()
    monkeypatch.setattr("nnkit.candidates.shelf.LARGE", 1)
    in_files = compared()
    assert in_files.layers.equals(in_memory.layers)
    np.testing.assert_equal(in_files.detail().actual, in_memory.detail().actual)
    assert files() > others
    del in_files
    gc.collect()
    assert files() <= others


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize(("case", "side"), [("segmenter", 512), ("deep", 400)])
def test_memory_is_within_three_times_the_weights_and_one_and_a_half_times_the_tensors(case, side):
    added, allowed = MEMORY["measure"](case, side)
    assert added <= allowed


def test_a_comparison_has_one_count():
    reports = []
    nk.compare(NETWORK, X, ["EthosnRef", "CpuRef"], progress=nk.Progress(lambda *report: reports.append(report)))
    stages, counts, totals = zip(*reports, strict=True)
    assert list(counts) == sorted(counts)
    assert (counts[0], counts[-1], set(totals)) == (0, 100, {100})
    assert counts[stages.index("Comparing EthosnRef")] < 30 < counts[stages.index("Comparing CpuRef")] < 70


def test_an_evaluation_counts_only_its_samples():
    reports = []
    listener = nk.Progress(lambda *report: reports.append(report))
    nk.evaluate(NETWORK, [X] * 2, "EthosnRef", layers=False, progress=listener)
    stages, counts, totals = zip(*reports, strict=True)
    assert {"Loading", "Evaluating"} <= set(stages)
    assert (list(counts), counts[-1], set(totals)) == (sorted(counts), 2, {2})


def test_a_notebooks_bar_gives_the_time_left(monkeypatch):
    now, shown = [0], []
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr("IPython.display.display", lambda bundle, **_: shown.append(bundle["text/plain"]))
    bar = progress._NotebookBar()
    for now[0], done in ((2, 10), (22, 30)):
        bar.show("Comparing", done, 100)
    assert shown == ["Comparing: 10 of 100", "Comparing: 30 of 100, 1:10 left"]
