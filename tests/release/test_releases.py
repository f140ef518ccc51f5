"""Programs written against a release keep working, and what it stored opens. Each folder here records one release."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import release

import nnkit as nk
from nnkit.tuning.file import TuningFile

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/networks.pickle"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def then():
    """What the last release's manual shows."""
    return json.loads((HERE / "7eac364/interface.json").read_text())


@pytest.fixture(scope="module")
def now():
    return release.describe()


# These defaults became None, so that stating their values can mean what it does in `compare`.
UNSTATED = {
    "steps KEYWORD_ONLY None": "steps KEYWORD_ONLY 1",
    "of_range KEYWORD_ONLY None": "of_range KEYWORD_ONLY 0.0001",
}


def accepts_the_same_calls(new, old):
    new = [UNSTATED.get(parameter, parameter) for parameter in new]

    def positional(parameters):
        return [parameter for parameter in parameters if parameter.split()[1] in POSITIONAL]

    added = (parameter.split() for parameter in new if parameter not in old)
    are_optional = all(len(words) > 2 or words[1].startswith("VAR") for words in added)
    return set(old) <= set(new) and positional(new)[: len(positional(old))] == positional(old) and are_optional


def test_every_name_and_attribute_is_still_there(then, now):
    assert set(then["names"]) - set(now["names"]) == set()


def test_every_signature_takes_the_same_calls(then, now):
    changed = {path: now["signatures"].get(path, []) for path in then["signatures"]}
    assert {
        path: new for path, new in changed.items() if not accepts_the_same_calls(new, then["signatures"][path])
    } == {}


def test_every_table_has_the_same_columns(then, now):
    assert not {path for path, columns in then["columns"].items() if set(columns) - set(now["columns"][path])}


def test_every_flag_means_the_same(then, now):
    for flag, old in then["flags"].items():
        new = now["flags"][flag]
        assert (new["nargs"], new["default"]) == (old["nargs"], old["default"]), flag
        assert not new["choices"] or set(old["choices"]) <= set(new["choices"]), flag


def test_pickled_networks_give_the_same_outputs(folder, runtime):
    for network, inputs, expected in pickle.loads((folder / "networks.pickle").read_bytes()):
        for name, output in runtime.load(network).run(inputs).items():
            np.testing.assert_allclose(output, expected[name], rtol=1e-5, atol=1e-5, err_msg=network.name, strict=True)
        assert nk.optimize(network).outputs == network.outputs
        assert network._repr_html_()


def test_a_pickled_config_keeps_its_options_pins_and_passes(folder, runtime):
    config = pickle.loads((folder / "config.pickle").read_bytes())
    assert config.passes[0] is nk.optimize
    model = runtime.load(release.small_network(), config)
    assert list(model.algorithms.algorithm) == ["winograd"]
    assert model.placement.set_index("layer").reason["dense"] == "pinned"


def test_a_tuning_file_opens_whole_and_survives_being_added_to(folder, tmp_path):
    path = Path(shutil.copy(folder / "tuning.json", tmp_path))
    entries = json.loads(path.read_text())["entries"]
    assert len(TuningFile(path).read()) == len(entries) > 0
    with nk.Runtime() as runtime:
        runtime.save_tuning(path)
    assert json.loads(path.read_text())["entries"] == entries


def fields(document, path=""):
    """The path of every key, whichever item of a list has it."""
    if isinstance(document, list):
        return {field for item in document for field in fields(item, path)}
    items = document.items() if isinstance(document, dict) else ()
    return {path}.union(*(fields(value, f"{path}/{key}") for key, value in items))


WRITERS = {"report.json": "Comparison", "trace.json": "Profile", "evaluation.json": "Evaluation"}


@pytest.mark.parametrize(
    "stored", [p for name in WRITERS for p in sorted(HERE.glob(f"*/{name}"))], ids=lambda p: p.name
)
def test_a_program_that_reads_a_file_finds_the_same_fields(tmp_path, stored):
    path = Path(shutil.copy(stored, tmp_path))  # and nnkit still knows it for its own
    release.results()[WRITERS[stored.name]].save(path)
    old, new = (json.loads(file.read_text()) for file in (stored, path))
    assert fields(old) - fields(new) == set()
    assert new.get("version") == old.get("version")


def test_a_capture_opens_whole():
    capture = nk.read_capture(HERE / "7eac364/capture.json")
    assert capture.is_complete
    assert list(capture.events.kind) == ["load", "run", "unload"]
