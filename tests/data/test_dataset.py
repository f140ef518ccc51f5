"""Data sets as users keep them: read rightly, or refused with the cause."""

import json
import pickle
import shutil
import unicodedata
import wave
from pathlib import Path

import numpy as np
import pytest
from outputs_as_given import passing, yolo
from PIL import Image

import nnkit as nk
from nnkit.cli import main

NET, INT8 = nk.examples.network("float32"), nk.examples.network()
ALL = nk.examples.samples("float32")
IMAGES = ALL[0][np.unique(ALL[1], return_index=True)[1]]  # of 0 to 9, which the model all reads rightly
WORDS = ["zéro", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())


def photos(name="photos/img{}.png".format):
    for digit, image in enumerate(IMAGES):
        write(name(digit), "")
        Image.fromarray(np.rint(image.squeeze() * 255).astype(np.uint8)).save(name(digit), format="PNG")


def table(header, row, name="photos/labels.csv"):
    write(name, header + "".join(row.format(n=n, at=at, word=WORDS[n]) for at, n in enumerate(range(9, -1, -1))))


def evaluated(source="photos", net=NET, **options):
    scaling = {} if "preprocess" in options else {"scaling": "0..1"}
    return nk.evaluate(net, nk.Dataset(source, **scaling | options), "CpuRef", layers=False)


def is_right(result, count=10):
    return (result.scores.accuracy[0], result.count) == (1, count)


def words(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file,x,y,w,h,label\n", "img{n}.png,1,2,20,20,{n}\n"),
        ("image,ground_truth,is_blurry\n", "img{n}.png,{n},0\n"),
        ("My digits\n\nFile;Label;\n", "img{n}.png;{n},0;\n"),
        ("sep=;\r\n\ufeff", "img{n}.png;{n}\r\n\r\n"),
        ("", "img{n}.png {n}\n"),
        ("picture,digit\n", "photos/img{n}.png,{n}\n"),
        ("filename\tclass_id\tclass_name\n", "img{n}\t{n}\t{word}\n"),
    ],
)
def test_tables(header, row):
    photos()
    table(header.replace("\ufeff", ""), row)
    assert is_right(result := evaluated())
    assert "10 read from photos. Labels From photos/labels.csv" in words(result)
    assert not result.skipped


def test_the_index_that_pandas_writes_is_neither_file_nor_label():
    photos("photos/{}.png".format)
    table(",id,label\n", "{at},{n},{n}\n")
    assert is_right(evaluated())


@pytest.mark.parametrize("header", ["file,digit,is_blurry\n", "file,class,category\n", ""])
def test_a_column_that_is_not_clear_is_asked_for(header):
    photos()
    table(header, "img{n}.png,{n},0\n")
    with pytest.raises(nk.InputError, match="label_column="):
        evaluated()
    if header:
        assert is_right(evaluated(label_column=header.split(",")[1]))


def test_a_table_can_be_the_list_of_samples():
    photos()
    write("val.txt", "photos/img3.png 3\nphotos/img7.png 7\n")
    assert is_right(evaluated("val.txt"), 2)
    with pytest.raises(nk.InputError, match="give the table itself"):
        evaluated(labels="val.txt")


def test_listed_photos_that_are_missing_fail_the_gate():
    photos(lambda n: f"photos/img{n}.{'png' if n else 'jfif'}")
    table("file,label\n", "img{n}.png,{n}\n")
    for n in range(5, 10):
        Path(f"photos/img{n}.png").unlink()
    with pytest.warns(nk.NnkitWarning, match="Skipped 5 samples"):
        result = evaluated()
    assert is_right(result, 5)
    with pytest.raises(AssertionError, match="5 of 10 samples were skipped"):
        result.assert_close(min_accuracy=0.9)


def test_one_damaged_photo_does_not_cost_the_run():
    photos("photos/{}/a.png".format)
    Path("photos/0/0.png").write_bytes(Path("photos/0/a.png").read_bytes()[:80])
    data = nk.Dataset("photos", scaling="0..1")
    with pytest.warns(nk.NnkitWarning, match="Skipped 0/0.png: Cannot read the image") as caught:
        result, quantized, fix = evaluated(), nk.quantize(NET, data, method="plain"), nk.repair(NET, data, "CpuRef")
    assert len(caught) == 3
    assert is_right(result)
    assert result.agrees
    assert (list(result.skipped), result.samples["sample"][0], result.samples["name"][0]) == (["0/0.png"], 1, "0/a.png")
    assert quantized.inputs["image"].quantization
    assert "Skipped 0/0.png" in repr(fix)
    with pytest.raises(nk.InputError, match="No sample could be read"):
        nk.evaluate(NET, data[:1], "CpuRef")


def test_class_folders_with_an_empty_one_and_a_stray_photo():
    photos("photos/c{}/a.png".format)
    shutil.move("photos/c4/a.png", "photos/preview.png")
    assert is_right(result := evaluated())
    assert "alphabetical order, with none for 1 sample (preview.png)" in words(result)


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        (lambda n: unicodedata.normalize("NFD", WORDS[n]), WORDS.__getitem__),
        ("n0000000{}".format, "n0000000{} a, b".format),
    ],
    ids=["macOS", "synsets"],
)
def test_folders_by_the_classes_names(folder, name):
    photos(lambda n: f"photos/{folder(n)}/a.png")
    assert is_right(evaluated(class_names=[name(n) for n in range(10)]))


def test_splits_are_no_classes():
    photos(lambda n: f"photos/{'train' if n < 4 else 'val'}/a{n}.png")
    with pytest.warns(nk.NnkitWarning, match="split="):
        assert nk.Dataset("photos").labels is None
    assert len(nk.Dataset("photos", split="val")) == 6
    with pytest.raises(nk.InputError, match="one of train and val"):
        nk.Dataset("photos", split="test")


def test_arrays_in_another_layout_or_as_real_values():
    np.savez("s.npz", x=IMAGES[:, 0].transpose(0, 3, 1, 2), y=np.arange(10))
    assert is_right(evaluated("s.npz"))
    assert is_right(evaluated("s.npz", INT8))
    np.savez("s.npz", x=IMAGES * 200.5)
    with pytest.raises(nk.InputError, match=r"Sample 0: .* holds only"):
        evaluated("s.npz", INT8)


def test_it_is_lazy_and_sliceable_and_travels_as_paths():
    photos("photos/{}/a.png".format)
    data = nk.Dataset("photos", scaling="0..1")
    assert (data[2:8:2].labels, data[[9, 0]].names, data[-1].name) == ([2, 4, 6], ["9/a.png", "0/a.png"], "9/a.png")
    assert len(sent := pickle.dumps(data[3])) < 500
    shutil.copy("photos/7/a.png", "photos/3/a.png")
    assert nk.Runtime().load(NET).run(pickle.loads(sent))["probabilities"].argmax() == 7
    assert nk.compare(NET, data[0], INT8).agrees


def read_wav(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(784), np.uint8).reshape(28, 28, 1) / 255


def test_a_function_reads_any_kind_of_file(capsys):
    for digit, image in enumerate(IMAGES):
        write(f"sounds/{digit}/notes.txt", "loud")
        with wave.open(f"sounds/{digit}/a.wav", "wb") as file:
            file.setparams((1, 1, 8000, 0, "NONE", ""))
            file.writeframes(np.rint(image * 255).astype(np.uint8).tobytes())
    assert is_right(evaluated("sounds", INT8, preprocess=read_wav))
    with pytest.raises(nk.InputError, match="preprocess="):
        nk.Dataset("sounds")
    with pytest.raises(nk.InputError, match=r"No sample could be read.*ZeroDivisionError"):
        evaluated("sounds", preprocess=lambda path: 1 / 0)
    NET.save("m.tflite")
    shared = ["m.tflite", "--backends", "CpuRef", "--preprocess", f"{__file__}:read_wav"]
    assert main(["evaluate", *shared, "--samples", "sounds", "--no-layers", "--min-accuracy", "1"]) == 0
    assert main(["compare", *shared, "--input", "sounds/7/a.wav"]) == 0
    assert "top class is 7" in capsys.readouterr().out


def test_each_way_of_fitting_a_photo():
    wide, info = np.zeros((4, 8, 3), np.uint8), nk.TensorInfo((1, 8, 8, 3), np.uint8)
    wide[:, 2:6] = 200, 100, 0

    def made(target=info, scaling=None, **choices):
        return nk.image_input(Image.fromarray(wide), target, scaling, **choices)[0]

    assert np.array_equal(made(resize="letterbox"), np.pad(wide, ((2, 2), (0, 0), (0, 0)), constant_values=114))
    assert np.array_equal(made(resize="letterbox-top-left", channels="BGR")[:4], wide[..., ::-1])
    assert (made(resize="centre crop")[:, 1:-1] == (200, 100, 0)).all()
    floats = nk.TensorInfo((1, 3, 8, 8), np.float32)
    assert np.array_equal(made(floats, "imagenet", channels="bgr"), made(floats, "imagenet")[::-1])
    assert made(floats, ((1, 2, 3), 1), channels="bgr")[:, 4, 4].tolist() == [-1, 98, 197]
    with pytest.raises(nk.InputError, match="resize can be"):
        made(resize="fit")


LINE, NAMES = "1 0.25 0.3125 0.25 0.375\n", "names: [no, cat, dog]\n"
DETECTOR, FINDS_A_CAT = passing(y=yolo(((8, 10, 8, 12), 1, 0.9)))


def yolo_set(line=LINE, yaml=f"val: images/val\n{NAMES}", images="images/val", labels="labels/val"):
    write(f"set/{labels}/a.txt", line)
    write("set/data.yaml", yaml)
    for name in "ab":
        write(f"set/{images}/{name}.png", "")
        Image.new("RGB", (20, 30)).save(f"set/{images}/{name}.png")


def detected(source="set/data.yaml", **options):
    return evaluated(source, DETECTOR, preprocess=lambda _: FINDS_A_CAT, **options)


@pytest.mark.parametrize(
    ("layout", "source"),
    [
        ({}, "set"),
        ({}, "set/images/val"),
        ({"line": "\ufeff1.0\t0.125 0.125 0.375 0.125 0.375 0.5\r\n\r\n"}, "set/data.yaml"),
        ({"yaml": f"path: ../datasets/gone\nval: [images/val]\nnc: 3\n{NAMES}"}, "set/data.yaml"),
        ({"yaml": f"val: ../valid/images\n{NAMES}", "images": "valid/images", "labels": "valid/labels"}, "set"),
        ({"images": "flat", "labels": "flat"}, "set/flat"),
    ],
)
def test_yolos_layouts(layout, source):
    yolo_set(**layout)
    assert is_right(result := detected(source), 2)
    assert "1 photo without one" in words(result)
    assert list(result.classes["name"]) == ["cat"]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"line": "1 8 10 8 12"}, "Line 1 of .*a.txt is not in shares"),
        ({"line": LINE + "1 0,25 0,3 0,25 0,3"}, "Line 2 .* is not a class, a centre and a size"),
        ({"line": LINE.strip() + " 0.9"}, "is not a class, a centre and a size"),
        ({"line": "cat" + LINE[1:]}, "is not a class, a centre and a size"),
        ({"line": "3" + LINE[1:]}, "count from 0 to 2"),
        ({"yaml": f"val: images/val\nnc: 2\n{NAMES}"}, "nc"),
        ({"yaml": "val: images/val\nnames: no, cat, dog"}, "names must list"),
        ({"yaml": f"val: elsewhere\n{NAMES}"}, "val photos in elsewhere"),
        ({"yaml": f"train: images/val\ntest: images/val\n{NAMES}"}, "one of train and test"),
    ],
)
def test_what_is_not_yolos_is_named(layout, message):
    yolo_set(**layout)
    with pytest.raises(nk.InputError, match=message):
        detected()


def test_a_detectors_classes_are_matched_by_name_or_pointed_out():
    yolo_set("0" + LINE[1:], "val: images/val\nnames: [Cat, dog]")
    assert is_right(detected(class_names=["bird", "cat", "dog"]), 2)
    with pytest.warns(nk.NnkitWarning, match="labels have 2 classes and the model has 3"):
        detected()
    with pytest.warns(nk.NnkitWarning, match="5 class names do not fit the model's 3"):
        nk.compare(DETECTOR, FINDS_A_CAT, "CpuRef", class_names=list("abcde"))


def test_cocos_json_is_found_by_its_split_and_its_ids_are_the_models():
    write("set/val2017/a.png", "")
    Image.new("RGB", (32, 32)).save("set/val2017/a.png")
    images = [{"id": 5, "file_name": "a.png", "width": 32, "height": 32}]
    notes, categories = (
        [{"image_id": 5, "category_id": 2, "bbox": [4, 4, 8, 12]}],
        [{"id": n, "name": f"c{n}"} for n in (2, 3)],
    )
    write(
        path := "set/annotations/instances_val2017.json",
        json.dumps({"images": images, "annotations": notes, "categories": categories}),
    )
    for source, options in (("set", {"split": "val"}), (path, {}), ("set/val2017", {"labels": path})):
        assert is_right(detected(source, **options), 1)
    write(path, json.dumps(notes))
    with pytest.raises(nk.InputError, match="as COCO has it"):
        nk.Dataset(path)


@pytest.mark.parametrize(("colour", "message"), [((128, 0, 0), "is in colour"), ((7, 7, 7), "has the class 7")])
def test_a_mask_that_holds_no_classes_is_refused(colour, message):
    net, inputs = passing(y=np.zeros((1, 32, 32, 4)))
    for folder in ("photos", "truth"):
        Path(folder).mkdir()
        Image.new("RGB", (20, 30), colour).save(f"{folder}/a.png")
    with pytest.raises(nk.InputError, match=message):
        evaluated("photos", net, labels="truth", preprocess=lambda _: inputs)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("label,weight", "{n},0.{n}"),
        (",label", "{n},{n}"),
        ("row,label,camera", "{after},{n},front"),
        ("label,note", "{n},seen on day {n}"),
        ("label,class name", "{n},{word}"),
    ],
)
def test_a_table_in_the_samples_order_may_have_other_columns(header, row):
    photos(lambda digit: f"photos/{digit + 1}.png")  # so that no count of the rows passes for their names
    rows = (row.format(n=n, after=n + 1, word=WORDS[n]) for n in range(10))
    write("photos/labels.csv", "\n".join([header, *rows]))
    result = evaluated()
    assert is_right(result)
    assert "in the samples' order" in words(result)


@pytest.mark.parametrize("row", ["a{n}f,{n}\n", "{n}00,{n}\n", "my img{n}.jpg,{n}\n"])
def test_a_table_with_keys_that_fit_no_file_is_not_read_in_order(row):
    photos()
    table("key,label\n", row)
    with pytest.raises(nk.InputError, match="names of the files"):
        evaluated()
