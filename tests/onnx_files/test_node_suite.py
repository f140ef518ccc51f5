"""The onnx package's own tests of each operator: every one passes, or is refused with an NnkitError."""

import contextlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import assert_matches_ort, load

import nnkit as nk
from nnkit import dtypes
from nnkit.errors import NnkitError, UnsupportedError

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"

# Their stored answers wrap around at the ends of int8, where the standard and ONNX Runtime saturate.
WRAPPING = sorted((DATA / "node").glob("test_qlinearmatmul_*_int8_*"))


def read_tensors(folder, prefix, count):
    return [onnx.load_tensor(folder / "test_data_set_0" / f"{prefix}_{index}.pb") for index in range(count)]


def load_freezing(model, folder):
    """The network, with as many of the last inputs made constant as it takes; and the values of the others."""
    constants = {entry.name for entry in model.graph.initializer}
    names = [entry.name for entry in model.graph.input if entry.name not in constants]
    if not all(entry.type.HasField("tensor_type") for entry in (*model.graph.input, *model.graph.output)):
        return load(model), {}
    tensors = read_tensors(folder, "input", len(names))
    while True:
        try:
            network = load(model, shapes={n: t.dims for n, t in zip(names, tensors, strict=False) if 0 not in t.dims})
            return network, dict(zip(names, map(onnx.numpy_helper.to_array, tensors), strict=False))
        except UnsupportedError as error:
            if "must be constant" not in str(error):
                raise
            tensors[-1].name = names[len(tensors) - 1]
            model.graph.initializer.append(tensors.pop())


def check(folder, model, runtime):
    """Whether the test was accepted. A wrong answer raises an AssertionError."""
    with contextlib.suppress(UnsupportedError):
        network, inputs = load_freezing(model, folder)
        with runtime.load(network, "CpuRef") as loaded:
            results = loaded.run(inputs)
        for actual, stored in zip(results.values(), read_tensors(folder, "output", len(results)), strict=True):
            expected = onnx.numpy_helper.to_array(stored)
            assert actual.dtype == expected.dtype
            actual, expected = dtypes.widened(actual), dtypes.widened(expected)
            # The onnx package's own tolerance.
            tolerance = {"rtol": 1e-3, "atol": 1e-7} if expected.dtype.kind == "f" else {"rtol": 0}
            np.testing.assert_allclose(actual, expected, **tolerance, strict=True)
        return True
    return False


def outcomes(folders, runtime, convert=lambda model: model):
    passed, wrong = [], {}
    for folder in folders:
        try:
            passed += [folder.name] * check(folder, convert(onnx.load(folder / "model.onnx")), runtime)
        except (AssertionError, NnkitError) as error:
            wrong[folder.name] = " ".join(str(error).split())[:300]
    return passed, wrong


@pytest.mark.slow
def test_node_tests_pass_or_are_refused(runtime):
    folders = sorted(set((DATA / "node").iterdir()) - set(WRAPPING))
    passed, wrong = outcomes(folders, runtime)
    assert not wrong
    assert len(passed) >= 1500


@pytest.mark.slow
@pytest.mark.parametrize("stride", [10, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_onnx_runtime_is_at_fault_only_where_it_misses_the_stored_answer(runtime, stride):
    def is_right(model, folder, inputs):
        with contextlib.suppress(Exception):  # its errors have no common class
            made = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
            stored = map(onnx.numpy_helper.to_array, read_tensors(folder, "output", len(made)))
            return all(np.allclose(a, b, 1e-3, 1e-6, equal_nan=True) for a, b in zip(made, stored, strict=True))
        return False

    with_dead_branch = DATA / "node/test_affine_grid_3d_expanded"
    for folder in {*sorted((DATA / "node").iterdir())[::stride], with_dead_branch}:
        with contextlib.suppress(UnsupportedError):
            network, inputs = load_freezing(model := onnx.load(folder / "model.onnx"), folder)
            result = nk.compare(network, inputs or None, "OnnxRuntime", runtime=runtime)
            assert not (result.layers.verdict.eq("fault").any() and is_right(model, folder, inputs)), folder.name


@pytest.mark.parametrize("folder", WRAPPING, ids=lambda folder: folder.name)
def test_quantized_products_saturate(folder):
    model = onnx.load(folder / "model.onnx")
    inputs = read_tensors(folder, "input", len(model.graph.input))
    for entry, tensor in zip(model.graph.input, inputs, strict=True):  # ONNX Runtime has no float16 scales
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            entry.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in inputs}
    assert_matches_ort(model, {name: x.astype("f") if x.dtype.kind == "f" else x for name, x in arrays.items()})


@pytest.mark.slow
def test_modules_exported_by_pytorch(runtime):
    # These are from opset 6, and the converter does not give PRelu's slopes the shape that later opsets need.
    folders = sorted(folder for folder in (DATA / "pytorch-converted").iterdir() if "multiparam" not in folder.name)
    passed, wrong = outcomes(folders, runtime, lambda model: onnx.version_converter.convert_version(model, 13))
    assert not wrong
    assert len(passed) == len(folders)
