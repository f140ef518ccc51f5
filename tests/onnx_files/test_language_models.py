"""Decoders in ONNX Runtime's fused forms, against it."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest
from decoders import (
    TINY,
    decode_and_measure,
    empty_caches,
    generate,
    llama,
    on_cpu_ref,
    on_onnx_runtime,
    published,
    step_inputs,
    tiny_weights,
)
from onnx_models import assert_matches_ort, load, make_model, nnkit_tensors, ort_tensors
from oracles import assert_agrees, assert_all_agree
from planting import backend_with

import nnkit as nk

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("room", [None, 12], ids=["a growing cache", "a cache of one length"])
def test_a_prompt_and_then_tokens(room, runtime):
    content, prompt = llama(TINY, tiny_weights()).SerializeToString(), [5, 17, 99, 0]
    expected = generate(on_onnx_runtime(content), TINY, prompt, 4)
    assert_agrees(generate(on_cpu_ref(content, runtime), TINY, prompt, 4, room), expected)


def tiny_step(past):
    inputs = step_inputs([5, 17, 9], {name: floats(1, 2, past, 16) for name in empty_caches(TINY)}, past + 3, past + 3)
    return load(llama(TINY, tiny_weights()), shapes={name: x.shape for name, x in inputs.items()}), inputs


def without_the_mask(layer):
    return lambda is_visible, scores: (scores,)


def too_sharp(layer):
    return lambda scores: layer.reference(scores * np.float32(1.02))


@pytest.mark.parametrize(("op", "bug"), [("Softmax", too_sharp), ("Select", without_the_mask)])
def test_a_bug_in_one_attention_layer_is_found(op, bug, register):
    network, inputs = tiny_step(past=4)
    planted = [layer.name for layer in network.layers if layer.op == op and "layers.0.attention" in layer.name][-1]
    register("Npu", backend_with({planted: bug}))
    result = nk.compare(network, inputs, "Npu")
    assert not result.agrees
    assert list(result.layers[result.layers.verdict != "exact"].layer) == [planted]


@pytest.mark.parametrize("past", [0, 4])
def test_int64_tokens_and_masks_do_not_stop_a_tosa_export(past, runtime, tmp_path):
    network, inputs = tiny_step(past)
    model = runtime.load(network, "TosaRef")
    assert_all_agree(model.run(inputs), runtime.load(network, "CpuRef").run(inputs))
    (file,) = model.export_tosa(tmp_path / "decoder.tosa").files
    assert len(file.inputs) == (6 if past else 2)
    with pytest.raises(nk.NnkitError, match="int64 index or mask in int32"):
        model.run(inputs | {"attention_mask": inputs["attention_mask"] << 40})


@pytest.mark.slow
def test_a_published_model_in_4_bits(tmp_path):
    config, weights, numbers = published("HuggingFaceTB/SmolLM2-135M-Instruct")
    onnx.save(llama(config, weights), path := tmp_path / "model.onnx")
    prompt = [numbers[word] for word in ("The", "Ġcapital", "Ġof", "ĠFrance", "Ġis")]
    expected = generate(on_onnx_runtime(path), config, prompt, 16)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        logits, growth = pool.submit(decode_and_measure, path, config, prompt).result()
    assert numbers["ĠParis"] in logits[0].argsort()[-3:]  # so it is the real model
    assert logits.argmax(1).tolist() == expected.argmax(1).tolist()
    assert_agrees(logits, expected)
    assert growth < 4 * path.stat().st_size


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("past", "new"), [(0, 5), (6, 1), (6, 3)])
@pytest.mark.parametrize(
    "options",
    [
        "scale=0.3",
        "do_rotary=1",
        "do_rotary=1, rotary_interleaved=1",
        "local_window_size=3",
        "local_window_size=0",
        "softcap=1.5",
        "smooth_softmax=1",
    ],
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_grouped_attention(past, new, options, is_packed):
    parts = (
        {"q": floats(1, new, 128)}
        if is_packed
        else {"q": floats(1, new, 64), "k": floats(1, new, 32), "v": floats(1, new, 32)}
    )
    inputs = parts | {"pk": floats(1, 2, past, 16), "pv": floats(1, 2, past, 16)}
    declared = ", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items())
    data, tables = 'q, "", ""' if is_packed else "q, k, v", ", cos, sin" * ("rotary" in options)
    node = f"GroupQueryAttention <num_heads=4, kv_num_heads=2, {options}> ({data}, pk, pv, last, total{tables})"
    text = f"({declared}, int32[1] last) => (float[] y, float[] nk, float[] nv) {{ y, nk, nv = com.microsoft.{node} }}"
    model = make_model(text, total=np.int32(past + new), cos=floats(20, 8), sin=floats(20, 8))
    assert_matches_ort(model, inputs | {"last": np.int32([past + new - 1])})


def test_padded_rows_under_a_window():
    inputs = {"q": floats(2, 6, 64), "k": floats(2, 6, 32), "v": floats(2, 6, 32)}
    declared = ", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items())
    node = 'GroupQueryAttention <num_heads=4, kv_num_heads=2, local_window_size=2> (q, k, v, "", "", last, total)'
    model = make_model(
        f"({declared}, int32[2] last) => (float[] y) {{ y, nk, nv = com.microsoft.{node} }}", total=np.int32(6)
    )
    inputs["last"] = np.int32([5, 1])
    assert_agrees(nnkit_tensors(load(model), inputs)["y"], ort_tensors(model, inputs)["y"])


@pytest.mark.parametrize("shape", [(2, 3, 32), (2, 2, 3, 16)])
@pytest.mark.parametrize("positions", [[4], [[0, 1, 2], [7, 3, 9]]])
@pytest.mark.parametrize(
    ("options", "half"),
    [("interleaved=0", 8), ("interleaved=1", 8), *(("rotary_embedding_dim=8, num_heads=2", half) for half in (4, 8))],
)
def test_rotary_embedding(shape, positions, options, half):
    node = f"y = com.microsoft.RotaryEmbedding <{options}> (x, at, cos, sin)"
    text = f"(float{list(shape)} x, int64{list(np.shape(positions))} at) => (float[] y) {{ {node} }}"
    model = make_model(text, cos=floats(10, half), sin=floats(10, half))
    assert_matches_ort(model, {"x": floats(*shape), "at": np.int64(positions)})


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("rest", ["", ", zeros", ', "", "", bias'])
@pytest.mark.parametrize("depth", [96, 70])
def test_products_in_blocks_stay_narrow(bits, rest, depth):
    node = f"y = com.microsoft.MatMulNBits <K={depth}, N=5, bits={bits}, block_size=32> (x, w, scales{rest})"
    stored = {"w": (5, 3, 4 * bits), "zeros": (5, -(-3 * bits // 8))}
    constants = {name: RNG.integers(0, 256, shape, np.uint8) for name, shape in stored.items()}
    model = make_model(
        f"(float[2, 3, {depth}] x) => (float[] y) {{ {node} }}", scales=floats(5, 3), bias=floats(5), **constants
    )
    (layer,) = assert_matches_ort(model).layers
    assert (layer.inputs[1].bits, layer.inputs[1].quantization.block_size) == (bits, 32)


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
@pytest.mark.parametrize(("taken", "blocked"), [(0, 1), (1, 0), (0, 0)])
def test_gathering_from_blocks(dtype, taken, blocked):
    def narrow(*shape):
        return RNG.integers(0, 16, shape).astype(nk.dtypes.named(dtype))

    blocks = (2, 32) if blocked == 0 else (32, 2)
    node = (
        f"GatherBlockQuantized <gather_axis={taken}, quantize_axis={blocked}, block_size=16> (table, at, scales, zeros)"
    )
    text = f"(int64[1, 3] at) => (float[] y) {{ y = com.microsoft.{node} }}"
    model = make_model(text, 21, table=narrow(32, 32), scales=floats(*blocks), zeros=narrow(*blocks))
    assert_matches_ort(model, {"at": np.int64([[3, -1, 20]])})
