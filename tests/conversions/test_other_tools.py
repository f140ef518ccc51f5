"""Real models through other people's tools: no healthy form has a fault, and a spoilt one is traced to its place."""

import zlib
from collections import Counter

import numpy as np
import pytest
from conversions import MODELS, TOOLS, Source, trial
from shared_files import shared

import nnkit as nk

pytest.importorskip("onnxslim")
pytest.importorskip("ai_edge_quantizer")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

QUICK = ("mnist", "resnet8", "llama", "lstm")
# These drop the note by which an ONNX file keeps a state between runs.
SKIPPED = {("lstm", "onnxslim"), ("lstm", "ort static"), ("lstm", "ort dynamic")}
PUBLISHED = {"yolox": ("yolox_nano_f16.tflite", "yolox_nano_dynrange.tflite", "yolox_nano_int8.tflite")}
# Real inputs pass their ranges by far.
CLIPS = ("ai-edge static", "yolox_nano_int8.tflite")
TRUE_FAULTS = {("llama", "ai-edge static"): {"wrong constant"}}  # it stores the mask's -3.4e38 as 0


@pytest.fixture(autouse=True)
def _without_impacts(monkeypatch):
    """They take most of the time, and no verdict rests on them."""
    monkeypatch.setattr("nnkit.comparison.impact.MOST_PROBES", 0)


def forms_of(source, folder):
    for tool, convert in TOOLS.items():
        if (source.name, tool) not in SKIPPED:
            yield tool, convert(source, folder)
    for name in PUBLISHED.get(source.name, ()):
        yield name, shared(f"conversions/{name}")


def campaign(names, seeds, folder):
    """Returns the counts, and what went wrong."""
    counts, wrong = Counter(), []
    for source in map(Source.named, names):
        (folder / source.name).mkdir()
        shown = len(wrong)
        for tool, path in forms_of(source, folder / source.name):
            found = nk.compare(source.network, source.unseen, source.load(path)).layers.query("verdict == 'fault'")
            counts.update(["forms", *["forms that clip"] * (tool in CLIPS and not found.empty)])
            true = {"clipping"} | TRUE_FAULTS.get((source.name, tool), set()) if tool in CLIPS else set()
            if set(found.cause) - true:
                wrong.append((source.name, tool, found[["layer", "cause", "explanation"]].values.tolist()))
            for seed in seeds if found.empty else ():
                rng = np.random.default_rng([seed, zlib.crc32(f"{source.name} {tool}".encode())])
                if one := trial(source, path, rng):
                    counts.update(spoilt=1, moved=one.moved, placed=one.moved and one.is_placed)
                    counts.update(confirmed=one.moved and one.is_confirmed)
                    wrong += [one] * bool((one.moved and one.agrees) or one.wrong_causes)
                    print(one) if one.moved and not one.is_placed else None
        print(source.name, dict(counts), *wrong[shown:], sep="\n", flush=True)
    return counts, wrong


def test_a_quick_part(tmp_path):
    counts, wrong = campaign(QUICK, range(1), tmp_path)
    assert not wrong
    assert counts["placed"] == counts["moved"] > 20


@pytest.mark.exhaustive
def test_the_whole_campaign(tmp_path):
    counts, wrong = campaign(MODELS, range(1, 5), tmp_path)
    assert not wrong
    assert counts["spoilt"] >= 300
    assert counts["placed"] >= 0.98 * counts["moved"]
