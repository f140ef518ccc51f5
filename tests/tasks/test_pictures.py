import re
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
from matplotlib.colors import to_rgb
from shared_files import shared

import nnkit as nk
from nnkit.display.colours import class_colour


def passing_on(**arrays):
    """A network whose inputs are its outputs, beside a grey photo."""
    arrays = {"photo": np.zeros((1, 16, 16, 3), np.float32), **arrays}
    tensors = tuple(nk.TensorInfo(array.shape, array.dtype).named(name) for name, array in arrays.items())
    return nk.Network((), tensors, tensors[1:]), arrays


def row(*scores):
    return np.array([scores], np.float32)


def run_on_photo(runtime, model, photo, scaling=None):
    net = nk.load(shared(f"models/{model}"))
    x = nk.image_input(shared(f"inputs/photos/{photo}"), net, scaling)
    return net, x, runtime.load(net).run(x)


@pytest.mark.parametrize(
    ("classes", "names", "best"), [(1000, 1000, "c7"), (1000, 1001, "c8"), (1001, 1000, "c6"), (1000, 90, "do not fit")]
)
def test_labels_are_aligned_with_or_without_a_background_class(classes, names, best):
    net, arrays = passing_on(y=row(*np.arange(classes) == 7))
    class_names = ["background", *(f"c{n}" for n in range(1, names))]
    assert best in nk.answer(net, arrays, arrays, class_names=class_names)._repr_html_()


@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (1, 4), (1, 9, 9, 5), (1, 3, 9, 9), (1, 1, 4, 3), (2, 3, 4, 5, 6)])
@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_any_output_can_be_shown(shape, value):
    net, arrays = passing_on(y=np.full(shape, value, np.float32))
    answer = nk.answer(net, arrays, {"one": arrays, "other": {"y": np.ones(shape, np.float32)}})
    assert "other" in answer._repr_html_()
    assert repr(answer).startswith("y on one: ")


def test_nan_has_no_rank_and_a_tie_is_called_one():
    net, arrays = passing_on(y=row(np.nan, 0.5, np.nan, 0.5))
    assert repr(nk.answer(net, arrays, arrays)) == (
        "y: class 1 (0.5), class 3 (0.5). 2 of 4 values are NaN. 2 classes tie for the top."
    )
    assert repr(nk.answer(net, arrays, {"y": row(*[np.nan] * 4)})).startswith("y: no class.")


@pytest.mark.parametrize(("scores", "bars"), [((0.5, 0.3, 0.2), [35, 21, 14]), ((10, 5, -10), [70, 35, 0])])
def test_bars_start_from_zero(scores, bars):
    net, arrays = passing_on(y=row(*scores))
    assert [*map(int, re.findall(r"2px;width:(\d+)px", nk.answer(net, arrays, arrays)._repr_html_()))] == bars


def test_a_class_keeps_its_colour_whatever_else_is_found():
    for others in (0, 1):
        classes = np.full((1, 16, 16), others, np.int64)
        classes[0, :4] = 3
        net, arrays = passing_on(y=classes)
        ax = nk.answer(net, arrays, arrays, class_names=["none", "<b>$", "", "bird"]).plot().axes[0]
        tint = ax.images[1].get_array()
        assert tuple(tint[0, 0, :3]) == to_rgb(class_colour(3))
        assert bool(tint[8, 0, 3]) == bool(others)
        assert ax.get_legend().get_texts()[1].get_text() == "bird (25%)"


def test_a_detector_gets_named_boxes_and_what_differs_is_told(runtime):
    net, x, outputs = run_on_photo(runtime, "ssd_mobilenet_v1_uint8.tflite", "bird.bmp")
    boxes, classes, *_ = net.outputs
    runs = {"right": outputs, "nudged": outputs | {boxes: outputs[boxes] + 0.01}}
    runs["wrong"] = outputs | {classes: outputs[classes] + 1}
    answer = nk.answer(net, x, runs, class_names=shared("inputs/labels/coco_labels.txt"))
    right, nudged, wrong = (line.partition(": ")[2] for line in repr(answer).splitlines())
    assert right == nudged
    assert re.fullmatch(r"cat \S+ New: cat \S+ Missed: bird \S+", wrong)
    drawn = answer.plot().axes[0]
    top, left = outputs[boxes][0, 0, :2]
    assert drawn.patches[0].get_xy() == pytest.approx((left, top), abs=0.01)
    assert drawn.texts[0].get_text().startswith("bird")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "photo", "scaling", "words"),
    [
        ("deeplabv3_257_f32.tflite", "bird.bmp", "-1..1", r"background \(\d+%\), bird \(\d+%\)\.$"),
        ("selfie_seg_f16.tflite", "face.jpg", "0..1", r"class 1 \(\d+%"),
        ("ultraface_f32.onnx", "grace_hopper.bmp", "-1..1", r"boxes: class 1 \S+$"),
        ("movenet_lightning_int8.tflite", "grace_hopper.bmp", None, r"[5-9] of 17 points seen"),
    ],
)
def test_published_models_are_read_as_what_they_are(runtime, model, photo, scaling, words):
    names = shared("inputs/labels/pascal_voc_segmentation_labels.txt") if "deeplab" in model else None
    assert re.search(words, repr(nk.answer(*run_on_photo(runtime, model, photo, scaling), class_names=names)))


def test_a_comparison_shows_both_sides():
    net, x = nk.examples.network(), nk.examples.sample()
    backwards = nk.Config(
        "CpuRef", after_layer=lambda layer, ys: (np.roll(ys[0], 1),) if layer is net.layers[-1] else ys
    )
    top = nk.examples.samples()[1][0]
    answer = nk.compare(net, x, {"rolled": backwards}, class_names=[f"d{n}" for n in range(10)]).answer()
    assert f"The answer is d{(top + 1) % 10}, not d{top}." in repr(answer)


def test_outputs_of_another_model_are_refused():
    with pytest.raises(nk.NnkitError, match=r"what model\.run returns"):
        nk.answer(nk.examples.network(), nk.examples.sample(), np.zeros(10))


def test_a_networks_own_class_names_are_the_default():
    net, arrays = passing_on(y=row(0, 1), offsets=row(1, 2, 3))
    named = replace(net, metadata=replace(net.metadata, class_names=("cat", "dog")))
    assert "dog (1)" in (words := repr(nk.answer(named, arrays, arrays)))
    assert "do not fit" not in words
    assert "hound" in repr(nk.answer(named, arrays, arrays, class_names=["tabby", "hound"]))


def test_outputs_whose_size_depends_on_the_data_can_be_shown(runtime):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    positives (float[5] x) => (float[] y) <float zero = {0}> {
        mask = Greater (x, zero)
        y = Compress (x, mask)
    }""")
    net, x = nk.load(model.SerializeToString()), np.float32([1, -2, 3, -4, 5])
    assert "(5), " in repr(nk.answer(net, x, runtime.load(net, "CpuRef").run(x)))
