"""A summary leads with the finding, and reads alike wherever it is shown."""

import re

import pandas as pd
import pytest
from shared_files import model_path
from toy_backends import Biased

import nnkit as nk
from nnkit.display import html, text


@pytest.fixture(scope="module")
def faulty():
    class Offset(Biased):
        def create_workload(self, layer):
            return lambda x: ((layer.reference(x)[0].astype(int) + 9).clip(-128, 127).astype(x.dtype),)

    with nk.dynamic_backends(Offset):
        yield nk.compare(nk.examples.network(), nk.examples.sample(), "Offset")


def test_the_answer_comes_first_then_each_cause_once_with_its_layers_then_the_next_step(faulty):
    summary = repr(faulty)
    assert re.findall(r"^  (\w+)", summary, re.MULTILINE)[:3] == ["Answer", "Cause", "Next"]
    ranked = faulty.layers.query("verdict == 'fault'").sort_values("impact", ascending=False)
    assert re.findall(r"(\w+)\s+\(layer", summary) == list(ranked.layer)
    call = re.search(r"`(\.detail.*?)`", summary)[1]
    assert eval(f"faulty{call}").axes
    assert f"detail({ranked.index[0]})" in call
    assert faulty._repr_html_().index("Next") < faulty._repr_html_().index("<details")


def test_harmless_rounding_is_one_row():
    summary = repr(nk.compare(nk.examples.network(), nk.examples.sample(), "EthosnRef"))
    assert re.findall(r"^  (\w+)", summary, re.MULTILINE)[:3] == ["Answer", "Rounding", "Layers"]


def test_printing_leaves_out_the_details(faulty):
    assert re.findall(r"^  (\w+)", str(faulty), re.MULTILINE) == ["Answer", "Cause", "Next"]
    assert "Fallback" in repr(faulty)


def test_layers_are_counted_only_where_their_numbers_go_by_that_count(faulty):
    builder = nk.Builder("one")
    net = builder.build(builder.softmax(builder.input("x", (1, 4))))
    longer = nk.quantize(net, [x := nk.random_inputs(net)], activations="float16", weights="float16")
    assert str(nk.compare(net, x, longer)).startswith("one: ")
    assert f"({len(faulty.layers)} layers): " in str(faulty)


def test_names_lose_what_a_converter_appended():
    assert list(text.brief_names(["add;conv;const", ";mul"]).values()) == ["add", ";mul"]


@pytest.mark.parametrize("model", ["mobilenet_v2_224_int8", "deeplabv3_257_f32", "movenet_lightning_int8"])
def test_names_are_cut_only_between_words(model):
    for full, brief in text.brief_names((layer.name for layer in nk.load(model_path(model)).layers), 32).items():
        assert len(brief) <= 32
        assert re.search(rf"(?<![^\W_]){re.escape(brief.strip('…'))}(?![^\W_])", full), brief


def test_names_lose_the_scope_that_most_share_unless_two_would_then_be_alike():
    names = [f"net/body/block_{number}/conv" for number in range(4)]
    assert list(text.brief_names([*names, "quantize"]).values())[-2:] == ["block_3/conv", "quantize"]
    assert list(text.brief_names([*names, "block_3/conv"]).values())[-2:] == ["body/block_3/conv", "block_3/conv"]


def test_shares_read_alike_in_text_and_tables():
    table = html.frame(pd.DataFrame({"impact": [0.2241], "isolated": [0.0131], "unit": ["of range"]}))
    assert all(f">{text.percent(share)}<" in table for share in (0.2241, 0.0131))
    assert [*map(text.percent, (0.2241, 0.99996, 1))] == ["22.4%", "99.996%", "100%"]
