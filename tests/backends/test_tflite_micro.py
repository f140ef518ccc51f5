"""The backend that hands files to TFLite Micro."""

import importlib.util
import re
import subprocess
import sys

import pytest
from shared_files import load_shared, model_path

import nnkit as nk

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("tflite_micro"), reason="it is built only for x86 Linux")
ALLOCATING = """
import sys
from tflite_micro.python.tflite_micro import runtime
runtime.Interpreter.from_file(sys.argv[1], arena_size=int(sys.argv[2]))
"""
SLOW = ("person_detect_int8", "mnist_lstm_int8", "resnet8_f32")


def with_arena(size):
    return nk.Config("TFLiteMicro", nk.BackendOptions("TFLiteMicro", ArenaSize=size))


def summary(result):
    return " ".join(str(result).split())


def arena_in(text):
    return int(re.search(r"needs an arena of ([\d,]+) bytes", text)[1].replace(",", ""))


@pytest.mark.parametrize("name", ["resnet8_int8", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_it_agrees_and_the_arena_is_the_least(runtime, name):
    def allocates(size):
        command = [sys.executable, "-c", ALLOCATING, model_path(name), str(size)]
        return subprocess.run(command, capture_output=True).returncode == 0

    result = nk.compare(load_shared(name), None, "TFLiteMicro", runtime=runtime)
    assert result.agrees
    assert allocates(arena := arena_in(summary(result)))
    assert not allocates(int(arena * 0.98))


def test_it_says_what_to_register_and_whether_the_model_fits(runtime):
    network = load_shared("resnet8_int8")
    notes = " ".join(runtime.load(network, with_arena(100_000)).notes)
    assert "which fits in 100,000" in notes
    assert "AddAdd, AddAveragePool2D, AddConv2D, AddFullyConnected, AddReshape, AddSoftmax" in notes
    with pytest.raises(nk.NnkitError, match=f"needs an arena of {arena_in(notes):,} bytes, and ArenaSize is 20,000"):
        runtime.load(network, with_arena(20_000))


@pytest.mark.slow
def test_a_model_that_does_not_fit_does_not_agree_and_no_layer_is_blamed(runtime):
    result = nk.compare(load_shared("resnet8_int8"), None, with_arena(20_000), runtime=runtime)
    assert (result.agrees, arena_in(summary(result)) > 20_000) == (False, True)
    assert "fault" not in set(result.layers.verdict)


@pytest.mark.slow
def test_dynamic_range_convolutions_are_refused_in_its_own_words(runtime):
    result = nk.compare(load_shared("dscnn_dynrange"), None, "TFLiteMicro", runtime=runtime)
    assert not result.agrees
    assert "Hybrid models are not supported" in summary(result)
