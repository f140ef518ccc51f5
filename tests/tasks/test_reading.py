"""What the outputs mean is read from the model, or stated."""

import numpy as np
import pytest
from outputs_as_given import evaluated, passing, yolo
from shared_files import load_shared, shared

import nnkit as nk

CAT, DOG = ((8, 10, 8, 12), 1, 0.9), ((24, 20, 10, 8), 2, 0.7)
TRUTH = [[4, 4, 12, 16], [19, 16, 29, 24]], [1, 2]


def found(**options):
    return evaluated(options.pop("outputs"), {}, label=TRUTH, **options).scores.iloc[0][["metric", "accuracy"]].tolist()


@pytest.mark.parametrize("objectness", [True, False])
@pytest.mark.parametrize("unit", [1, 32], ids=["pixels", "shares"])
@pytest.mark.parametrize("planar", [True, False])
def test_yolos_one_tensor(objectness, unit, planar):
    rows = yolo(CAT, DOG, objectness=objectness)
    rows[..., :4] /= unit
    assert found(outputs={"y": rows.swapaxes(1, 2) if planar else rows}) == ["mAP", 1]


def test_boxes_that_are_suppressed_already():
    rows = np.zeros((1, 10, 6))
    rows[0, :2] = np.c_[TRUTH[0], [0.9, 0.7], TRUTH[1]]
    assert found(outputs={"y": rows}) == ["mAP", 1]
    apart = {"a": rows[0, :, :4], "b": rows[0, :, 5].astype(np.int64), "c": rows[0, :, 4]}
    assert found(outputs=apart) == ["mAP", 1]


def test_boxes_beside_scores_whatever_they_are_called():
    rows = yolo(CAT, DOG, objectness=False)
    assert found(outputs={"Identity": rows[..., 4:], "Identity_1": rows[..., :4] / 32}) == ["mAP", 1]


def raw_head():
    rows = yolo(CAT, DOG, objectness=False)
    rows[..., :4] = np.log(rows[..., :4] / 16)
    return {"y": rows}


def decoded(outputs):
    centres, sizes = np.split(np.exp(outputs["y"][0, :, :4]) * 16, 2, 1)
    return np.c_[centres - sizes / 2, centres + sizes / 2], outputs["y"][0, :, 4:]


@pytest.mark.parametrize(
    "returned",
    [lambda b, s: (b, s), lambda b, s: (b, s.max(1), s.argmax(1)), lambda b, s: np.c_[b, s.max(1), s.argmax(1)]],
)
def test_a_raw_head_takes_a_function(returned):
    assert evaluated(raw_head(), {}).scores.metric[0] == "1 - relative error"
    assert found(outputs=raw_head(), task=nk.tasks.Detection(lambda ys: returned(*decoded(ys)))) == ["mAP", 1]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (nk.tasks.Detection(), "give it a function"),
        (nk.tasks.Detection(lambda ys: ys["z"]), r"decode raised KeyError.*\(1, 16, 7\)"),
        (
            nk.tasks.Detection(lambda ys: (decoded(ys)[0], decoded(ys)[1].argmax(1), decoded(ys)[1].max(1))),
            "must return",
        ),
        (nk.tasks.Detection(lambda ys: (decoded(ys)[0] / 32, decoded(ys)[1])), "in shares"),
        (nk.tasks.Values(output="z"), "no output 'z'"),
        ("detection", "one of nk.tasks"),
    ],
)
def test_a_task_that_does_not_fit_is_told_why(task, message):
    with pytest.raises(nk.InputError, match=message):
        evaluated(raw_head(), {}, task=task)


@pytest.mark.parametrize(
    ("outputs", "options", "metric"),
    [
        ({"y": np.eye(1, 5)}, {}, "top-1"),
        ({"y": np.eye(1, 5)}, {"task": nk.tasks.Values}, "1 - relative error"),
        ({"y": np.eye(1, 5)}, {"label": [0.3, 2, 1, 1, 1]}, "1 - relative error"),
        ({"box": np.eye(1, 4)}, {}, "1 - relative error"),
        ({"y": [[2.0]]}, {}, "1 - relative error"),
        ({"y": [[2.0]]}, {"label": 1}, "top-1"),
        ({"sentence_embedding": np.eye(1, 5)}, {}, "cosine"),
        ({"y": np.ones((1, 16, 16, 3))}, {}, "1 - relative error"),
        ({"y": np.ones((1, 16, 16, 3))}, {"task": nk.tasks.Segmentation()}, "mean IoU"),
        ({"y": np.ones((1, 16, 16), np.int32)}, {}, "mean IoU"),
        ({"y": np.full((1, 1, 17, 3), 0.5)}, {}, "points within distance"),
    ],
)
def test_the_summary_says_what_was_assumed(outputs, options, metric):
    result = evaluated(outputs, {}, **options)
    assert result.scores[["metric", "agreement"]].values.tolist() == [[metric, 1]]
    assert f"is read as {result.task.assumed}" in " ".join(repr(result).split())


def test_a_generator_loses_no_sample_to_reading_the_task():
    net, inputs = passing(y=yolo(CAT))
    assert nk.evaluate(net, (inputs for _ in range(3)), "CpuRef", labels=iter([TRUTH] * 3), layers=False).count == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "task"),
    [
        ("autoenc_f32", "Values"),
        ("blazeface_f16", "Values"),
        ("deeplabv3_257_f32", "Segmentation"),
        ("mnist_f32.onnx", "Classification"),
        ("movenet_lightning_int8", "Keypoints"),
        ("selfie_seg_f16", "Segmentation"),
        ("ssd_mobilenet_v1_uint8", "Detection"),
        ("ultraface_f32.onnx", "Detection"),
        ("yamnet", "Classification"),
        ("conversions/yolox_nano.onnx", "Values"),
        ("conversions/yolox_nano_decoded.onnx", "Detection"),
        ("exports/detector_nms.onnx", "Detection"),
    ],
)
def test_published_models(model, task):
    net = nk.load(shared(model)) if "/" in model else load_shared(model)
    assert type(nk.evaluate(net, [nk.random_inputs(net)], "CpuRef", layers=False).task).__name__ == task
