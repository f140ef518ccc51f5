"""The Ethos-N78 report. Expected cycles are worked out from the driver's formulas."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from shared_files import model_path
from small_layers import on_quantized, variable, weighted

import nnkit as nk
from nnkit import ops
from nnkit.cli import main

SAME = ((1, 1), (1, 1))
AFTER = ((0, 1), (0, 1))
MEAN = ops.Mean(axes=(1, 2), keep_dims=True)


def conv(kernel=(3, 3), shape=(1, 20, 20, 4), dtype="int8", **attributes):
    return weighted(ops.Convolution2d(**attributes), shape, (4, *kernel, shape[3]), dtype=dtype)


def pool(kind, kernel, size, **attributes):
    return on_quantized(ops.Pooling2d(kind=kind, kernel=(kernel, kernel), **attributes), (1, size, size, 16))


def with_scalar(operator, *output):
    builder = nk.Builder()
    x, scalar = variable(builder, "x", (1, 4, 4, 2)), builder.constant(np.int8(2), nk.Quantization(0.05))
    return builder.build(builder.apply(operator, x, scalar, quantization=nk.Quantization(*output)))


def row(net, *variant, **settings):
    return nk.estimate(net, *variant, **settings).layers.iloc[0]


@pytest.fixture(scope="module")
def worked_example():
    return weighted(ops.Convolution2d(padding=SAME), (1, 56, 56, 64), (64, 3, 3, 64))


def test_the_worked_example(worked_example):
    direct, winograd = row(worked_example, "4TOPS"), row(worked_example, "4TOPS", EnableWinograd=True)
    assert (direct.algorithm, direct.mce_cycles) == ("direct", 56_448)
    assert (winograd.algorithm, winograd.mce_cycles, winograd.cycles) == ("winograd", 25_088, 25_088)


def test_the_blocks_change_winograd_and_the_ple(worked_example):
    large = row(worked_example, options=nk.BackendOptions("EthosnRef", EnableWinograd=True, BlockConfigs="16X16"))
    assert (large.algorithm, large.mce_cycles) == ("direct", 56_448)
    assert large.ple_cycles == 16 * 16 * 8 * 6 + 128 * 10 + 128 * 100
    small = row(worked_example, EnableWinograd=True, BlockConfigs="8x8")
    assert (small.mce_cycles, small.ple_cycles) == (25_088, 14 * 14 * 8 * 6 + 392 * 10 + 98 * 100)


def test_the_transform_of_the_weights_can_bound_winograd():
    net = weighted(ops.Convolution2d(padding=SAME), (1, 4, 8, 64), (16, 3, 3, 64))
    assert row(net, EnableWinograd=True).mce_cycles == 2 * 64


@pytest.mark.parametrize(
    ("variant", "cycles"),
    [("1tops", 225_792), ("2 TOPS, ratio 4", 112_896), ("Ethos-N78_4TOPS_4PLE_RATIO", 56_448), ("8TOPS", 28_224)],
)
def test_variants_are_named_as_people_write_them(worked_example, variant, cycles):
    assert row(worked_example, variant).mce_cycles == cycles


@pytest.mark.parametrize(
    ("net", "mce", "ple"),
    [
        (weighted(ops.DepthwiseConvolution2d(padding=SAME), (1, 16, 16, 20), (1, 3, 3, 20)), 576, 48 * 6 + 3 * 110),
        (weighted(ops.FullyConnected(), (1, 100), (10, 100)), 1, 8 * 6 + 2 * 110),
        (weighted(ops.FullyConnected(), (1, 2049), (10, 2049)), 3, 8 * 6 + 2 * 110),
        (on_quantized(ops.Addition(), (1, 9, 9, 8), (1, 9, 9, 8)), 0, 9 * 15),
        (on_quantized(ops.Addition(), (1, 9, 9, 8), (1, 9, 9, 8), output=(0.1, 0)), 0, 9 * 35),
        (pool("average", 3, 8, padding=SAME), 0, 8 * 97),
        (pool("average", 7, 7), 0, 8 * 37 + 2 * 110),
        (pool("max", 2, 16, stride=(2, 2)), 0, 32 * 13 + 2 * 10),
        (pool("max", 3, 8, padding=SAME), 0, 2 * 8 * 40),
        (pool("max", 2, 7, padding=SAME), 0, 2 * 8 * 40),
        (on_quantized(ops.Reshape(shape=(1, 4)), (1, 2, 2, 1)), 0, 0),
    ],
)
def test_cycles_of_other_layers(net, mce, ple):
    assert tuple(row(net)[["accepted", "mce_cycles", "ple_cycles"]]) == (True, mce, ple)


@pytest.mark.parametrize(
    ("net", "limit", "found", "allowed"),
    [
        (conv((4, 3)), "kernel", "4x3", "1, 2, 3, 5, 7, 9"),
        (conv(stride=(1, 2)), "stride", "1x2", "1x1, 2x2"),
        (conv((9, 9), stride=(2, 2)), "stride", "2x2", "1x1"),
        (conv(dilation=(2, 2)), "dilation", "2x2", "1x1"),
        (conv(padding=((8, 0), (0, 0))), "padding", "8", "0 to 7"),
        (conv(shape=(2, 8, 8, 4)), "batch", "2", "1"),
        (conv((1, 1), shape=(1, 2, 2, 16385)), "channels", "16385", "16384"),
        (weighted(ops.Convolution2d(), (1, 2, 2, 1), (1, 1, 1, 1), scale=1e5), "scale", "100000", "65536"),
        (weighted(ops.DepthwiseConvolution2d(), (1, 8, 8, 2), (1, 3, 1, 2)), "kernel", "3x1", "square"),
        (weighted(ops.DepthwiseConvolution2d(), (1, 8, 8, 2), (1, 3, 3, 4)), "multiplier", "2", "1"),
        (weighted(ops.TransposeConvolution2d(), (1, 8, 8, 2), (2, 3, 3, 2)), "stride", "1x1", "2x2"),
        (weighted(ops.FullyConnected(), (1, 8), (4, 8), per_channel=True), "weight", "per channel", "per tensor"),
        (pool("max", 3, 8, stride=(2, 2)), "size", "8x8", "odd"),
        (pool("max", 2, 8, stride=(2, 2), padding=AFTER), "size", "8x8", "odd"),
        (pool("max", 3, 419, stride=(2, 2)), "width", "419", "417"),
        (pool("max", 11, 20), "window", "11x11", "9"),
        (pool("average", 6, 6), "size", "6x6", "7x7, 8x8"),
        (pool("average", 3, 200, padding=SAME), "SRAM", "84096", "65536"),
        (on_quantized(MEAN, (1, 5, 5, 2)), "size", "5x5", "7x7, 8x8"),
        (on_quantized(ops.Mean(axes=(1, 2)), (1, 7, 7, 2)), "keep_dims", "False", "True"),
        *(
            (on_quantized(operator, (1, 7, 7, 2), output=(0.01, 0)), "quantization", "0.01", "0.05")
            for operator in (MEAN, ops.Pooling2d(kind="average", kernel=(7, 7)), ops.Activation(function="relu"))
        ),
        (with_scalar(ops.Addition(), 0.1, 0), "scale", "0.1", "0.05"),
        (with_scalar(ops.Multiplication(), 0.05, 3), "zero point", "3", "0"),
        (on_quantized(ops.Addition(), (1, 4, 4, 2), (1, 1, 1, 2)), "shapes", "(1, 1, 1, 2)", "equal"),
        (on_quantized(ops.Activation(function="leaky_relu", alpha=2.0), (1, 4)), "alpha", "2", "below 1"),
        (on_quantized(ops.Activation(function="tanh"), (1, 4)), "scale", "0.05", "1/128"),
        (on_quantized(ops.Activation(function="relu"), (1, 4), dtype="int16"), "type", "int16", "int8, uint8"),
        (on_quantized(ops.Quantize(), (1, 4), output=(1e-4, 0)), "scale", "0.0001", "0.000390625"),
        (on_quantized(ops.Resize(size=(12, 8)), (1, 4, 4, 2)), "height", "12", "7, 8"),
        (
            on_quantized(ops.Pad(padding=((0, 0),) * 3 + ((0, 1),)), (1, 4, 4, 2)),
            "padding",
            "(0, 1)",
            "height and width",
        ),
        (on_quantized(ops.DepthToSpace(block=3), (1, 4, 4, 9)), "block", "3", "2"),
        (on_quantized(ops.Transpose(permutation=(0, 2, 1, 3)), (1, 200, 200, 16)), "SRAM", "200x200", "1048576"),
        (on_quantized(ops.Softmax(), (1, 4)), "operator", "Softmax", "Convolution2d"),
    ],
)
def test_a_broken_limit_shows_what_was_found_and_what_is_allowed(net, limit, found, allowed):
    report = nk.estimate(net)
    (broken,) = report.limits.itertuples()
    assert (limit in broken.limit, found in broken.found, allowed in broken.allowed) == (True, True, True), broken
    assert (report.layers.accepted[0], report.cycles) == (False, 0)


@pytest.mark.parametrize(
    "net",
    [
        weighted(ops.DepthwiseConvolution2d(stride=(2, 2)), (1, 9, 9, 2), (1, 9, 9, 2)),
        with_scalar(ops.Addition(), 0.05, 3),
        with_scalar(ops.Multiplication(), 0.1, 0),
    ],
)
def test_what_lies_just_within_the_limits_is_accepted(net):
    assert row(net).accepted


def test_more_sram_lifts_a_limit():
    net = pool("average", 3, 200, padding=SAME)
    assert row(net, sram_kib=2048).accepted
    with pytest.raises(nk.NnkitError, match="512, 768, 896"):
        nk.estimate(net, sram_kib=1000)


def test_a_block_that_is_left_out_is_reported():
    report = nk.estimate(pool("average", 7, 7), BlockConfigs="16x16")
    assert "leaves out (8x8)" in report.layers.reason[0]
    assert "no usable block for 1 layer" in repr(report)


def test_mobilenet_splits_at_its_softmax():
    report = nk.estimate(nk.load(model_path("mobilenet_v2_224_uint8")))
    assert report.subgraphs[["runs_on", "layers"]].values.tolist() == [["NPU", 65], ["host", 1]]
    assert report.subgraphs.cycles.sum() == report.cycles > 0


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_the_report_calls_itself_an_estimate(dtype):
    report = nk.estimate(nk.examples.network(dtype))
    for text in (repr(report), report._repr_html_()):
        assert "estimate" in text
        assert "memory traffic" in " ".join(text.split())
    ax = Figure().subplots()
    assert report.plot(ax=ax) is ax.figure
    assert sum(bar.get_height() for bar in ax.patches) == np.sum(report.layers[["mce_cycles", "ple_cycles"]].values)


def test_the_command(worked_example, tmp_path, capsys):
    switch = ["--option", "EthosnRef.EnableWinograd=true"]
    worked_example.save(model := tmp_path / "conv.tflite")
    assert main(["estimate", str(model), "--variant", "4TOPS", *switch, "-o", str(tmp_path / "r.json")]) == 0
    assert "25,088" in capsys.readouterr().out
    assert json.loads((tmp_path / "r.json").read_text())["layers"][0]["mce_cycles"] == 25_088


def test_an_unknown_variant_lists_the_known_ones(capsys):
    assert main(["estimate", "--variant", "3TOPS"]) == 2
    assert "8TOPS_2PLE_RATIO" in capsys.readouterr().err
