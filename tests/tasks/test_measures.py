"""Each task's measure equals an independent computation."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from oracles import LiteRT
from outputs_as_given import changing, evaluated, passing
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shared_files import load_shared, model_path, shared

import nnkit as nk

YOLOX = {"scaling": "0..255", "resize": "letterbox", "channels": "bgr"}


def coco_map(objects, found):
    """Each has a list for every photo: of (class, [x, y, width, height], is a crowd), and of (class, box, score)."""
    truth = COCO()
    notes = [
        {"image_id": photo, "category_id": int(index), "bbox": list(box), "area": 1, "iscrowd": int(crowd)}
        for photo, some in enumerate(objects)
        for index, box, crowd in some
    ]
    truth.dataset = {
        "info": {},
        "images": [{"id": photo} for photo in range(len(objects))],
        "categories": [{"id": index} for index in range(90)],
        "annotations": [note | {"id": number} for number, note in enumerate(notes, 1)],
    }
    truth.createIndex()
    results = [
        {"image_id": photo, "category_id": int(index), "bbox": list(map(float, box)), "score": float(score)}
        for photo, some in enumerate(found)
        for index, box, score in some
    ]
    coco = COCOeval(truth, truth.loadRes(results), "bbox")
    for step in (coco.evaluate, coco.accumulate, coco.summarize):
        step()
    return coco.stats[0]


def test_map_is_that_of_pycocotools_with_crowds_and_gaps_in_the_ids(tmp_path):
    rng, objects, found, samples = np.random.default_rng(0), [], [], {}
    for photo in range(12):
        boxes, classes = rng.uniform(6, 14, (10, 4)), rng.integers(0, 3, 10)
        objects.append(list(zip(classes[:6], boxes[:6], rng.random(6) < 0.2, strict=True)))
        near, scores = (boxes + rng.normal(0, 0.7, boxes.shape)).astype("f4"), rng.uniform(0.1, 1, 10).astype("f4")
        found.append(list(zip(classes, near, scores, strict=True)))
        rows = np.c_[near[:, :2], near[:, :2] + near[:, 2:], scores, classes][None]
        net, samples[f"{photo}.png"] = passing(y=rows)
        Image.new("RGB", (64, 32)).save(tmp_path / f"{photo}.png")
    notes = [
        {"image_id": photo, "category_id": 3 * int(index) + 1, "bbox": list(box * (2, 1, 2, 1)), "iscrowd": int(crowd)}
        for photo, some in enumerate(objects)
        for index, box, crowd in some
    ]
    images = [{"id": number, "file_name": name, "width": 64, "height": 32} for number, name in enumerate(samples)]
    categories = [{"id": 3 * index + 1, "name": name} for index, name in enumerate("abc")]
    (tmp_path / "c.json").write_text(json.dumps({"images": images, "annotations": notes, "categories": categories}))
    data = nk.Dataset(tmp_path / "c.json", preprocess=lambda path: samples[path.name])
    result = nk.evaluate(net, data, "CpuRef", layers=False)
    score = result.scores.iloc[0]
    assert score.accuracy == pytest.approx(coco_map(objects, found), abs=1e-9)
    assert score.accuracy_low < score.accuracy < score.accuracy_high
    assert result.classes.accuracy.mean() == pytest.approx(score.accuracy)
    assert list(result.classes["name"]) == list("abc")


@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox", "letterbox-top-left"])
@pytest.mark.parametrize("size", [(96, 48), (48, 96)])
def test_boxes_and_masks_are_mapped_back_to_the_photo(tmp_path, resize, size):
    """The network finds what is white."""
    white, (x, y) = np.zeros(size[::-1], np.uint8), (size[0] // 2, size[1] // 2)
    white[y - 18 : y + 12, x - 12 : x + 18] = 255
    for folder in ("images", "masks", "labels"):
        (tmp_path / folder).mkdir()
    for folder in ("images", "masks"):
        Image.fromarray(white).save(tmp_path / folder / "a.png")
    (tmp_path / "labels/a.txt").write_text(f"0 {(x + 3) / size[0]} {(y - 3) / size[1]} {30 / size[0]} {30 / size[1]}")
    b = nk.Builder()
    net = b.build(
        b.conv2d(b.input("x", (1, 96, 96, 3)), np.float32([0, 1 / 3]).repeat(3).reshape(2, 1, 1, 3), [0.6, 0])
    )

    def around(outputs):
        rows, columns = np.nonzero(next(iter(outputs.values()))[0].argmax(-1))
        return [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], [0.9], [0]

    data = nk.Dataset(tmp_path, scaling="0..1", resize=resize)
    for task in (None, nk.tasks.Detection(around)):
        assert nk.evaluate(net, data, "CpuRef", task=task, layers=False).scores.accuracy[0] > 0.99


def test_mean_iou_and_each_classs():
    rng = np.random.default_rng(0)
    scores, truth = rng.normal(size=(1, 32, 32, 4)), rng.choice([0, 1, 2, 255], (32, 32))
    result, (ours, theirs) = (
        evaluated({"y": scores}, {}, label=truth),
        (a[truth != 255] for a in (scores[0].argmax(-1), truth)),
    )
    expected = [np.sum((ours == n) & (theirs == n)) / np.sum((ours == n) | (theirs == n)) for n in range(4)]
    assert list(result.classes.accuracy) == pytest.approx(expected)
    assert result.scores.accuracy[0] == pytest.approx(np.mean(expected))


def test_the_share_of_labelled_points_within_a_distance():
    label = [[16, 16, 2], [17, 16, 1], [20, 16, 2], [0, 0, 0]]
    assert evaluated({"y": np.full((1, 1, 4, 3), 0.5)}, {}, label=label).scores.accuracy[0] == pytest.approx(2 / 3)
    task = nk.tasks.Keypoints(lambda ys: ys["y"].reshape(-1, 2), distance=0.2)
    assert evaluated({"y": np.full((1, 8), 16.0)}, {}, label=label, task=task).scores.accuracy[0] == 1


def test_a_batch_counts_each_item():
    scores = evaluated(
        {"logits": np.eye(4, 5)}, {"logits": np.eye(5)[[0, 1, 2, 4]]}, label=[0, 1, 0, 0], task=nk.tasks.Classification
    ).scores
    assert scores[["accuracy", "agreement"]].values.tolist() == [[0.5, 0.75]]


def test_tokens_and_their_divergence():
    table, b = np.random.default_rng(0).normal(size=(300, 300)).astype("f4"), nk.Builder()
    net = b.build(b.apply(nk.ops.Gather(), nk.Tensor.constant("t", table), b.input("ids", (1, 64), np.int64), name="y"))
    (ids,) = nk.random_inputs(net).values()
    assert 256 < ids.max() < 300
    labels = [np.where(np.arange(64) < 32, table[ids[0]].argmax(-1), -100)]
    score = nk.evaluate(net, [ids], changing(lambda _, y: y + table[0]), labels=labels, layers=False).scores.iloc[0]
    p, q = (np.exp(y) / np.exp(y).sum(-1, keepdims=True) for y in (table[ids[0]], table[ids[0]] + table[0]))
    assert (score.metric, score.reference_accuracy) == ("next token", 1)
    assert score.agreement == np.mean(p.argmax(-1) == q.argmax(-1))
    assert score.divergence == pytest.approx((p * np.log(p / q)).sum(-1).mean(), rel=1e-4)


def test_embeddings_go_by_cosine_and_other_values_by_relative_error():
    assert evaluated({"embedding": [[3.0, 4]]}, {"embedding": [[8.0, 6]]}).scores.agreement[0] == pytest.approx(0.96)
    assert evaluated({"box": [[3.0, 4]]}, {"box": [[3.0, 5]]}).scores.agreement[0] == pytest.approx(0.8)


def coco_objects():
    for photo in sorted(shared("data/coco/images/val").iterdir()):
        text = shared(f"data/coco/labels/val/{photo.stem}.txt").read_text()
        rows = np.array(text.split(), float).reshape(-1, 5)
        yield [(row[0], np.r_[row[1:3] - row[3:] / 2, row[3:]], False) for row in rows]


@pytest.mark.slow
def test_yolox_has_the_map_that_pycocotools_gives():
    import onnxruntime

    path, found = shared("conversions/yolox_nano_decoded.onnx"), []
    session = onnxruntime.InferenceSession(path)
    for file in sorted(shared("data/coco/images/val").iterdir()):
        with Image.open(file) as photo:
            size = np.rint(np.multiply(photo.size, 416 / max(photo.size))).astype(int)
            canvas, corner = Image.new("RGB", (416, 416), (114,) * 3), (416 - size) // 2
            canvas.paste(photo.convert("RGB").resize(size, Image.Resampling.BILINEAR), tuple(corner))
        (rows,) = session.run(None, {"images": np.float32(canvas).transpose(2, 0, 1)[None, ::-1].copy()})[0]
        boxes = np.c_[rows[:, :2] - rows[:, 2:4] / 2 - corner, rows[:, 2:4]] / np.tile(size, 2)
        scores, kept = rows[:, 4:5] * rows[:, 5:], []
        for row, index in sorted(np.argwhere(scores >= 0.01).tolist(), key=lambda at: -scores[*at]):
            rivals = [box for other, box, _ in kept if other == index]
            if not rivals or coco_mask.iou(boxes[[row]], np.array(rivals), [0] * len(rivals)).max() <= 0.65:
                kept.append((index, boxes[row], scores[row, index]))
        found.append(kept[:100])
    data = nk.Dataset(shared("data/coco/data.yaml"), split="val", **YOLOX)
    accuracy = nk.evaluate(path, data, "OnnxRuntime", reference="OnnxRuntime", layers=False).scores.accuracy[0]
    assert accuracy == pytest.approx(coco_map(list(coco_objects()), found), abs=1e-4)
    assert accuracy == pytest.approx(0.338, abs=0.002)


def yolox_boxes(outputs):
    (rows,) = outputs["output"]
    cells = np.array([(x, y, step) for step in (8, 16, 32) for y, x in np.ndindex(416 // step, 416 // step)])
    centres, halves = (rows[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(rows[:, 2:4]) * cells[:, 2:] / 2
    return np.c_[centres - halves, centres + halves], rows[:, 4:5] * rows[:, 5:]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_yoloxs_broken_file_fails_without_labels_and_its_healthy_one_agrees():
    data = nk.Dataset(sorted(shared("data/coco/images/val").iterdir())[:24], **YOLOX)
    forms = {kind: (shared(f"conversions/yolox_nano_{kind}.tflite"), "LiteRT") for kind in ("dynrange", "int8")}
    options = {"reference": "OnnxRuntime", "task": nk.tasks.Detection(yolox_boxes), "layers": False}
    result = nk.evaluate(shared("conversions/yolox_nano.onnx"), data, forms, min_agreement=0.9, **options)
    healthy, broken = result.scores.itertuples()
    assert (healthy.changed, healthy.agreement > 0.9, broken.agreement < 0.2, result.passed) == (0, True, True, False)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_ssd_has_a_map_though_it_numbers_its_classes_otherwise():
    net, data, found = load_shared("ssd_mobilenet_v1_uint8"), nk.Dataset(shared("data/coco/data.yaml")), []
    known, peer = [name for name in net.class_names if name != "???"], LiteRT(net, "BUILTIN_REF")
    for name in data.names[:104]:
        photo = Image.open(shared(f"data/coco/images/val/{name}")).convert("RGB")
        pixels = np.asarray(photo.resize((300, 300), Image.Resampling.BILINEAR))[None]
        (boxes,), (classes,), (scores,), _ = peer.run({net.input_tensors[0].name: pixels}).values()
        names = [net.class_names[int(index)] for index in classes]
        rows = zip(names, boxes, scores, strict=True)
        found.append([(known.index(n), [b[1], b[0], b[3] - b[1], b[2] - b[0]], s) for n, b, s in rows if n in known])
    result = nk.evaluate(net, data[:104], "LiteRT", layers=False)
    assert result.scores.reference_accuracy[0] == pytest.approx(coco_map(list(coco_objects())[:104], found), abs=1e-4)
    assert result.agrees  # though on the last photo a cake ties with a sandwich, which the outputs do not show


@pytest.mark.slow
def test_deeplab_has_the_mean_iou_of_a_confusion_matrix():
    net, matrix = load_shared("deeplabv3_257_f32"), np.zeros((21, 21))
    with nk.Runtime() as runtime:
        model = runtime.load(net, "LiteRT")
        for file in shared("data/coco/masks/val").iterdir():
            truth = np.asarray(Image.open(file))
            (scores,) = model.run(nk.image_input(shared(f"data/coco/images/val/{file.stem}.jpg"), net)).values()
            ours = Image.fromarray(scores[0].argmax(-1).astype("u1")).resize(
                truth.shape[::-1], Image.Resampling.NEAREST
            )
            np.add.at(matrix, (truth[truth < 255], np.asarray(ours)[truth < 255]), 1)
    union = matrix.sum(0) + matrix.sum(1) - matrix.diagonal()
    result = nk.evaluate(
        model_path("deeplabv3_257_f32"), shared("data/coco/data.yaml"), "LiteRT", reference="LiteRT", layers=False
    )
    assert result.scores.accuracy[0] == pytest.approx(
        np.mean(matrix.diagonal()[union > 0] / union[union > 0]), abs=1e-4
    )
    assert "none for 28 samples" in " ".join(repr(result).split())


def tiny_detector():
    rng, b = np.random.default_rng(0), nk.Builder()
    x = b.conv2d(b.input("x", (1, 128, 128, 3)), rng.normal(size=(8, 32, 32, 3)) / 20, stride=32, name="conv")
    x = b.apply(nk.ops.Reshape(shape=(1, 16, 8)), b.apply(nk.ops.Activation(function="sigmoid"), x))
    return b.build(x)


@pytest.mark.slow
def test_memory_is_flat_and_dask_gives_the_serial_figures():
    from distributed import Client, LocalCluster

    net, data, peaks = tiny_detector(), nk.Dataset(shared("data/coco/data.yaml"), scaling="-1..1"), []
    options = {"layers": False, "class_names": None, "task": nk.tasks.Detection(lambda ys: (
        np.cumsum(next(iter(ys.values()))[0, :, :4].reshape(-1, 2, 2), 1).reshape(-1, 4) * 64,
        next(iter(ys.values()))[0, :, 4], np.zeros(16)))}  # fmt: skip
    candidate = nk.quantize(net, data[:8])
    with pytest.warns(nk.NnkitWarning, match="near chance"):
        serial = nk.evaluate(net, data[:32], candidate, **options)
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
        pytest.warns(nk.NnkitWarning, match="near chance"),
    ):
        spread = nk.evaluate(net, data[:32], candidate, executor=client, **options)
    for table in ("scores", "samples", "classes"):
        pd.testing.assert_frame_equal(getattr(serial, table), getattr(spread, table), check_exact=True)
    photos = sorted(shared("data/coco/images/val").iterdir())[:50]
    for count in (100, 500):
        tracemalloc.start()
        nk.evaluate(net, nk.Dataset(photos * (count // 50), scaling="-1..1"), candidate, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 400 < 3000  # where an input has 196,608 bytes


@pytest.mark.parametrize("count", [3, 5, 10, 40])
def test_the_jackknifes_interval_holds_the_true_measure_even_for_few_samples(count):
    class Mean(nk.tasks.Task):
        def measure(self, records):
            return float(np.mean(records))

    draws = np.random.default_rng(0).normal(0.5, 0.05, (600, count))
    held = [low <= 0.5 <= high for low, high in map(Mean().interval, draws.tolist())]
    assert 0.93 <= np.mean(held) <= 0.98
