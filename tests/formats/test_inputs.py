import io

import numpy as np
import pytest
from PIL import Image

import nnkit as nk
from nnkit.data.input_files import decode_inputs
from nnkit.data.labels import decode_labels

FLOAT, INT8 = nk.examples.network("float32"), nk.examples.network("int8")
IMAGE = nk.examples.sample("float32")


class Foreign:
    def __array__(self, dtype=None, copy=None):
        return IMAGE


@pytest.mark.parametrize(
    "given",
    [np.asfortranarray(IMAGE), IMAGE.tolist(), Foreign(), IMAGE.astype(np.float64), IMAGE.astype(">f4"), IMAGE[0]],
    ids=["fortran", "list", "__array__", "float64", "big-endian", "no batch"],
)
def test_inputs_as_people_have_them(runtime, given):
    model = runtime.load(FLOAT)
    np.testing.assert_equal(model.run(given), model.run({"image": IMAGE}))


@pytest.mark.parametrize(
    ("net", "given", "message"),
    [
        (INT8, IMAGE, r"must be int8\[1, 28, 28, 1\].*float32\[1, 28, 28, 1\] came.*quantize"),
        (INT8, np.zeros((1, 28, 28, 1), np.uint8), "uint8.*image_input"),
        (INT8, np.full((1, 28, 28, 1), 200), "200 to 200, do not fit"),
        (FLOAT, np.zeros((1, 28, 28, 1), np.uint8), "uint8.*image_input"),
        (FLOAT, np.zeros((1, 1, 28, 28)), "channels"),
        (FLOAT, np.zeros((4, 28, 28, 1)), r"shapes=\{'image': \(4, 28, 28, 1\)\}"),
        (FLOAT, {"imag": IMAGE}, "Did you mean 'image'"),
        (FLOAT, {}, "did not come"),
        (FLOAT, [[1, 2], [3]], "no array"),
    ],
)
def test_a_wrong_input_shows_what_was_expected_and_what_came(runtime, net, given, message):
    with pytest.raises(nk.NnkitError, match=message):
        runtime.load(net).run(given)


def saved(image, **options):
    content = io.BytesIO()
    image.save(content, "PNG", **options)
    return io.BytesIO(content.getvalue())


GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
RGB_BYTES = nk.TensorInfo((1, 4, 6, 3), np.uint8)


def test_grey_16_bit_transparent_and_rotated_photos_give_the_same_input():
    upright, turned = Image.fromarray(GREY), Image.Exif()
    turned[0x0112] = 6  # the camera was on its side
    photos = [
        saved(upright),
        saved(upright.convert("RGBA")),
        saved(upright.convert("P")),
        saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
        saved(upright.transpose(Image.Transpose.ROTATE_90), exif=turned),
    ]
    for photo in photos:
        np.testing.assert_array_equal(nk.image_input(photo, RGB_BYTES)[0], np.dstack([GREY] * 3))


def test_scaling_is_stated_and_never_guessed():
    channels_first = nk.TensorInfo((1, 3, 4, 6), np.float32)
    np.testing.assert_allclose(nk.image_input(Image.fromarray(GREY), channels_first, "0..1")[0, 2], GREY / 255)
    with pytest.raises(nk.NnkitError, match="needs the scaling"):
        nk.image_input(Image.fromarray(GREY), channels_first)
    with pytest.raises(nk.NnkitError, match="Cannot read the image"):
        nk.image_input(io.BytesIO(b"not a photo"), RGB_BYTES)


@pytest.mark.parametrize(
    ("image", "target", "scaling", "message"),
    [
        (GREY, RGB_BYTES, None, "not ndarray. PIL.Image.fromarray"),
        ("~nobody_here/cat.png", RGB_BYTES, None, "No such file"),
        (Image.fromarray(GREY), "image", None, "Cannot read image"),
        (Image.fromarray(GREY), FLOAT, 255, "does not suit"),
        (Image.fromarray(GREY), RGB_BYTES, "-1..1", "no quantization, so it cannot hold"),
    ],
    ids=["array", "unknown user", "name", "one number", "plain bytes"],
)
def test_a_mistake_with_a_photo_is_named(image, target, scaling, message):
    with pytest.raises(nk.NnkitError, match=message):
        nk.image_input(image, target, scaling)


def test_a_damaged_array_file_is_named():
    content = io.BytesIO()
    np.save(content, IMAGE)
    for damage in (b"(1, 28, 28, 1 , }" + b" " * 12, b"(1, 28, 28, 1" + b"0" * 12 + b"), }"):
        with pytest.raises(nk.NnkitError, match="damaged"):
            decode_inputs(FLOAT, content.getvalue().replace(b"(1, 28, 28, 1), }" + b" " * 12, damage), "x.npy")


def test_array_files_are_never_unpickled():
    content = io.BytesIO()
    np.save(content, np.array([{}]), allow_pickle=True)
    with pytest.raises(nk.NnkitError, match="plain numpy arrays"):
        decode_inputs(FLOAT, content.getvalue(), "X.NPY")


@pytest.mark.parametrize("text", ["cat\ndog", "\ufeffcat \r\ndog\r\n\r\n", "0  cat\n1 dog\n", "0: cat\n\n1: dog"])
def test_labels_as_people_save_them(text):
    assert decode_labels(text.encode()) == {0: "cat", 1: "dog"}


@pytest.mark.parametrize(
    "text",
    [
        "index,name\n0,cat\n1,dog",
        "\ufeffName;ID\r\ncat;0\r\ndog;1\r\n",
        'index,mid,display_name\n0,/m/1,"cat"\n1,/m/2,dog',
        ",0\n0,cat\n1,dog",
        "sep=;\nPets;\n;\nindex;name\n0.0;cat\n;\n1.0;dog",
        "1\tdog\n0\tcat",
        '["cat", "dog"]',
        '{"1": "dog", "0": "cat"}',
        '{"cat": 0, "dog": 1}',
        '{"0": ["n01", "cat"], "1": ["n02", "dog"]}',
        '{"model_type": "vit", "id2label": {"0": "cat", "1": "dog"}}',
    ],
)
def test_labels_in_a_table_or_in_json(text):
    assert decode_labels(text.encode()) == {0: "cat", 1: "dog"}


@pytest.mark.parametrize(
    "names",
    [
        ["", "cat", "dog"],
        ["1 euro", "2 euro", "1 cent", "2 cent"],
        ["0 degrees", "90 degrees", "180 degrees"],
        ["1 star", "2 stars", "3 stars"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        ["[PAD]", "the", "[MASK]"],
        ["0", "1", "2"],
    ],
)
def test_names_that_only_look_like_something_else(names):
    assert decode_labels("\n".join(names).encode()) == dict(enumerate(names))


@pytest.mark.parametrize(
    "text",
    [
        "label\ncat\ndog",
        "file,label\na.jpg,0\nb.jpg,0",
        "{0: 'cat'}",
        '[{"id": 0}]',
        "item {\n id: 1\n}",
        "",
        "pets\n0,cat\n1,dog",
    ],
)
def test_labels_that_cannot_be_read_are_not_taken_as_names(text):
    with pytest.raises(nk.NnkitError, match="one name on each line"):
        decode_labels(text.encode())


def test_deep_images_are_scaled_or_refused():
    ramp, target = np.tile(np.linspace(0, 1, 32), (32, 1)), nk.TensorInfo((1, 32, 32, 1), np.dtype("uint8"))

    def read(pixels, kind):
        Image.fromarray(pixels).save(file := io.BytesIO(), kind)
        return nk.image_input(io.BytesIO(file.getvalue()), target)[0, ..., 0]

    for pixels, kind in ((ramp * 65535).astype("u2"), "PPM"), ((ramp * 65535).astype("u2"), "PNG"), (ramp, "TIFF"):
        np.testing.assert_allclose(read(pixels, kind), ramp * 255, atol=1)
    for pixels, kind in ((ramp * 1023).astype("u2"), "PNG"), (ramp * 300, "TIFF"), (ramp * np.nan, "TIFF"):
        with pytest.raises(nk.NnkitError, match="blank or clipped"):
            read(pixels, kind)
