"""External delegates, by a small one that is built here: the published ones need their NPU."""

import sys
from pathlib import Path

import numpy as np
import pytest
from plugin_files import build_library

import nnkit as nk


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    source = Path(__file__).with_name("adding_delegate.c").read_text()
    return str(build_library(tmp_path_factory.mktemp("delegate") / "libadding.so", source))


def network(with_product=True):
    builder = nk.Builder("sums")
    x, y = builder.input("x", (2, 5)), builder.input("y", (2, 5))
    first = builder.apply(nk.ops.Addition(), x, y, name="first")
    middle = builder.apply(nk.ops.Multiplication(), first, y, name="product") if with_product else first
    return builder.build(builder.apply(nk.ops.Addition(), middle, x, name="second"))


def delegated(library, options="", backend="LiteRT"):
    return nk.Config([backend, "CpuRef"], nk.BackendOptions(backend, Delegate=library, DelegateOptions=options))


def test_only_what_it_takes_is_judged_as_its_work(library, runtime):
    right, wrong = (nk.compare(network(), None, delegated(library, o), runtime=runtime) for o in ("", "offset: 0.5"))
    assert (right.agrees, list(right.layers.backend)) == (True, ["LiteRT", "LiteRT's CPU kernels", "LiteRT"])
    assert "on the 2 of 3 layers that it ran" in " ".join(str(right).split())
    assert "its delegate does not take MUL" in right.layers.explanation[1]
    assert list(wrong.layers.query("verdict == 'fault'").layer) == ["first", "second"]


@pytest.mark.parametrize("with_product", [False, True])
def test_it_gets_the_users_file_whatever_it_takes_of_that(library, runtime, tmp_path, with_product):
    network(with_product).save(path := tmp_path / "sums.tflite")
    path.write_bytes(path.read_bytes() + bytes(4))  # so that no rewriting equals it
    model = runtime.load(nk.load(path), delegated(library, "offset=1"))
    assert [step.workload.artifacts["tflite"] for step in model.loaded.steps] == [path.read_bytes()]
    assert np.all(model.run({"x": np.ones((2, 5)), "y": np.ones((2, 5))})["second"] == 5)


def test_one_that_takes_nothing_does_not_agree_even_beside_one_that_does(library, runtime):
    result = nk.compare(network(), None, {"idle": delegated(library, "mood:idle"), "plain": "LiteRT"}, runtime=runtime)
    assert not result.agrees
    assert "its delegate takes none of its operators: ADD" in " ".join(str(result).split())


@pytest.mark.parametrize(
    ("path", "options", "reason"),
    [
        ("libabsent.so", "", "No such file"),
        ("libm.so.6", "", "tflite_plugin_create_delegate"),
        (None, "mood:absent", "no NPU is plugged in"),
        (None, "mood:crashing", "SIGABRT"),
        ("", "offset:1", "but no Delegate"),
    ],
)
def test_one_that_does_not_load_does_not_agree(library, runtime, path, options, reason):
    with pytest.warns(nk.NnkitWarning, match=f"LiteRT is unavailable: .*{reason}"):
        result = nk.compare(network(), None, delegated(library if path is None else path, options), runtime=runtime)
    assert not result.agrees


@pytest.mark.slow
def test_on_another_machine(library):
    with nk.remote(command=[sys.executable], name="pi"):
        result = nk.compare(network(), None, delegated(library, "offset:0.5", "LiteRT@pi"))
    assert list(result.layers.query("verdict == 'fault'").layer) == ["first", "second"]
