"""Names from a model never reach kernel source, a path or a command, and stay text wherever they are shown."""

import ast
import json
import os
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from everyday import BACKENDS, assert_close, tiny_network

import nnkit as nk
from nnkit.formats.tflite import write_tflite

MARK = "pwned"
HOSTILE = [
    f'*/\n#error {MARK}\n"""; {MARK}() # \\',
    f"../../{MARK}/$(touch {MARK})`touch {MARK}`",
    f"\"'><{MARK} on{MARK}=1></script></svg><{MARK}>&amp;",
    f"$\\{MARK}{{$ {{0}} %s %(x)s \0 \x1b]0;{MARK}\x07 \u202e 名前 🙂",
    f"={MARK}() ' on{MARK}='1",
]
NETWORK = replace(nk.load(write_tflite(tiny_network(HOSTILE))), name=HOSTILE[2])
INPUTS = nk.random_inputs(NETWORK)


class Markup(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert MARK not in f"{tag} {[name for name, _ in attributes]}"


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_name_reaches_a_kernel_a_path_or_a_command(tmp_path, monkeypatch, backend):
    commands, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: commands.append((a, k)) or start(*a, **k))
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(folder)
    with nk.Runtime() as runtime:
        model = runtime.load(NETWORK, backend)
        assert_close(model.run(INPUTS), runtime.load(NETWORK).run(INPUTS))
        assert list(model.tensors(INPUTS)) == [HOSTILE[0], *HOSTILE[2:]]
        assert bool(model.kernel_sources) == (backend == "GpuAcc")
        assert MARK not in f"{list(model.kernel_sources.values())} {commands} {list(tmp_path.rglob('*'))}"


@pytest.mark.parametrize("backend", BACKENDS)
def test_names_that_nnkit_uses_itself_are_not_mistaken(runtime, backend):
    expected = list(runtime.load(tiny_network()).run(INPUTS[HOSTILE[0]]).values())
    for names in (["<fault>", "a", "<fault> 0", "input_0", "output_0"], ["0", "1", "2", "t0", " "], ["same"] * 5):
        network = tiny_network(names)
        outputs = runtime.load(network, backend).run(INPUTS[HOSTILE[0]])
        assert_close(outputs, dict(zip(network.outputs, expected, strict=True)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_constants_may_share_a_name_with_each_other_and_with_the_input(runtime, backend):
    network = tiny_network()
    first, pool, last = network.layers
    x, weights, bias = last.inputs
    first = replace(first, inputs=[replace(tensor, name="x") for tensor in first.inputs])
    last = replace(last, inputs=(x, replace(weights, name="x", value=-weights.value), replace(bias, name="x")))
    network, inputs = replace(network, layers=(first, pool, last)), nk.random_inputs(network)
    assert_close(runtime.load(network, backend).run(inputs), runtime.load(network).run(inputs))


def test_everything_that_shows_itself_shows_names_as_text(runtime):
    model = runtime.load(NETWORK, "TosaRef")
    comparison = nk.compare(NETWORK, INPUTS, ["EthosnRef"], runtime=runtime)
    evaluation = nk.evaluate(NETWORK, [INPUTS], ["EthosnRef"], runtime=runtime)
    results = [model.profile(runs=1), comparison, comparison.detail(), evaluation, nk.estimate(NETWORK)]
    results += [NETWORK, model, model.export_tosa(os.devnull)]
    for shown in (*results, model.placement):
        Markup().feed(shown._repr_html_())
    assert [type(shown) for shown in results if "\x1b" in repr(shown)] == []  # it could steer a terminal


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Glyph")
def test_every_plot_draws(runtime):
    comparison = nk.compare(NETWORK, INPUTS, ["EthosnRef"], runtime=runtime)
    evaluation = nk.evaluate(NETWORK, [INPUTS], ["EthosnRef"], runtime=runtime)
    profile = runtime.load(NETWORK).profile(runs=1)
    for plotted in (comparison, comparison.detail(), evaluation, profile, nk.estimate(NETWORK)):
        assert plotted.plot()._repr_png_()


def test_files_hold_names_as_data(runtime, tmp_path):
    comparison = nk.compare(NETWORK, INPUTS, {HOSTILE[0]: "EthosnRef"}, runtime=runtime)
    comparison.save(tmp_path / "report.json")
    assert json.dumps(HOSTILE[3]) in json.dumps(json.loads((tmp_path / "report.json").read_bytes()))
    for layer in NETWORK.layers:
        folder = comparison.detail(layer.name).save_reproducer(tmp_path / "reproducer")
        script = ast.parse((folder / "reproduce.py").read_text())
        assert MARK not in {node.id for node in ast.walk(script) if isinstance(node, ast.Name)}
        assert nk.load(folder / "layer.tflite").layers[0].name == layer.name
        with np.load(folder / "inputs.npz") as arrays:  # an archive's entries become paths when it is unpacked
            assert MARK not in str(list(arrays))
    assert MARK not in str(list(tmp_path.rglob("*")))
