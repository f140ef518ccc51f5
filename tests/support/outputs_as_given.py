"""Networks whose outputs a test dictates, on both sides."""

import numpy as np

import nnkit as nk

PHOTO = np.zeros((1, 32, 32, 3), np.float32)


def passing(photo=True, **arrays):
    """Each output is a copy of an input, which is named after it."""
    b, inputs, outputs = nk.Builder("given"), {}, []
    if photo:
        b.input("photo", PHOTO.shape)
        inputs["photo"] = PHOTO
    for name, array in arrays.items():
        array = np.asarray(array)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        flat = b.input(f"in_{name}", (array.size, 1), array.dtype)
        outputs.append(b.apply(nk.ops.Reshape(shape=array.shape), flat, name=name))
        inputs[flat.name] = array.reshape(-1, 1)
    return b.build(*outputs), inputs


def changing(change):
    """A candidate that passes each output through `change(name, array)`."""
    return {
        "other": nk.Config(
            "CpuRef", after_layer=lambda layer, ys: (np.asarray(change(layer.name, ys[0].copy()), ys[0].dtype),)
        )
    }


def evaluated(theirs, ours, *, photo=True, label=None, **options):
    """One sample, on which the reference gives `theirs` and the candidate `ours`, each by output."""
    net, inputs = passing(photo, **theirs)
    candidate = changing(lambda name, array: ours.get(name, array))
    return nk.evaluate(net, [inputs], candidate, labels=None if label is None else [label], layers=False, **options)


def yolo(*objects, classes=3, objectness=True, rows=16):
    """Rows of a centre and a size in pixels. Each object is a box, a class and a score."""
    table = np.zeros((rows, 4 + objectness + classes), np.float32)
    table[:, :4] = np.c_[np.linspace(2, 30, rows), np.linspace(30, 2, rows), np.full((rows, 2), 3)]
    table[:, 4:] = 1e-4
    table[:, 5:] += 0.3 * objectness
    for row, (box, index, score) in zip(table, objects, strict=False):
        row[:4], row[4:] = box, 1e-4
        row[4 + objectness + index] = 1 if objectness else score
        row[4] = score if objectness else row[4]
    return table[None]
