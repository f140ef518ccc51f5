"""Exported files, in Arm's own programs."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import one_layer
import pytest
from shared_files import model_path
from small_layers import variable

import nnkit as nk
from nnkit.backends.tosa_ref.lowering import refusal
from nnkit.cli import main
from nnkit.data.arrays import random_inputs


def program(name, *arguments, cwd):
    done = subprocess.run([Path(sys.executable).with_name(name), *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_in_reference_model(file, inputs):
    folder = file.path.parent
    given, made = [f"in{n}.npy" for n in range(len(file.inputs))], [f"out{n}.npy" for n in range(len(file.outputs))]
    for name, tensor in zip(given, file.inputs.values(), strict=True):
        np.save(folder / name, inputs[tensor.name])
    lists = {"ifm_name": file.inputs, "ifm_file": given, "ofm_name": file.outputs, "ofm_file": made}
    arguments = [f"--{option}={','.join(values)}" for option, values in lists.items()]
    program("tosa_reference_model", f"--tosa_file={file.path.name}", "--tosa_level=EIGHTK", *arguments, cwd=folder)
    return {t.name: np.load(folder / name).astype(t.dtype) for name, t in zip(made, file.outputs.values(), strict=True)}


@pytest.mark.parametrize(
    "name",
    [
        *("resnet8_int8", "resnet8_f32", "resnet8_int16x8"),
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("mobilenet_v2_224_uint8", "blazeface_f16", "yamnet")),
    ],
)
def test_the_reference_model_program_gives_the_same_results(runtime, tmp_path, name):
    model = runtime.load(nk.load(model_path(name)), "TosaRef")
    (file,) = model.export_tosa(tmp_path / "m.tosa").files
    inputs = random_inputs(model.network)
    np.testing.assert_equal(run_in_reference_model(file, inputs), model.run(inputs))


@pytest.mark.parametrize("name", ["resnet8_int8", "vww_int8"])
def test_vela_compiles_for_the_ethos_u85(tmp_path, name):
    assert main(["export", str(model_path(name)), "-o", str(tmp_path / "m.tosa")]) == 0
    report = program("vela", "m.tosa", "--accelerator-config", "ethos-u85-256", cwd=tmp_path)
    assert "Neural network macs" in report
    assert [path.stat().st_size > 10_000 for path in (tmp_path / "output").glob("m_vela*")] == [True]


def joins_int16(runtime, net):
    """TOSA 1.0 has that CONCAT in its int16 extension, but the validator dates it from 1.1."""
    is_int16 = net.output_tensors[0].dtype == np.int16
    return is_int16 and "CONCAT" in runtime.load(net, "TosaRef").tosa_operators.operators[0]


def side_by_side(networks):
    layers, inputs = [], []
    for number, net in enumerate(networks):
        (layer,) = net.layers
        named = {t.name: replace(t, name=f"{number}/{t.name}") for t in (*layer.inputs, *layer.outputs)}
        sides = ([named[tensor.name] for tensor in side] for side in (layer.inputs, layer.outputs))
        layers.append(nk.Layer(str(number), layer.attributes, *sides))
        inputs += [named[tensor.name] for tensor in net.input_tensors]
    return nk.Network(layers, inputs, [tensor for layer in layers for tensor in layer.outputs])


@pytest.mark.slow
def test_the_mlir_validator_accepts_every_lowering(runtime, tmp_path):
    """The reference model checks no profile or extension, and not every rule."""
    cases = (
        one_layer.case(*kind, seed).network for kind in one_layer.KINDS + one_layer.BEYOND_TFLITE for seed in (0, 1)
    )
    net = side_by_side(net for net in cases if not refusal(net.layers[0], None) and not joins_int16(runtime, net))
    assert len(net.layers) > 500
    runtime.load(net, "TosaRef").export_tosa(tmp_path / "m.tosa")
    program("tosa-translate", "--deserialize", "m.tosa", "-o", "m.mlir", cwd=tmp_path)
    target = "specification_version=1.0 level=8k profiles=pro_int,pro_fp extensions=int16,doubleround,fft"
    checks = f"--tosa-attach-target={target}", "--tosa-validate=strict-op-spec-alignment"
    program("tosa-opt", "m.mlir", *checks, "-o", "checked.mlir", cwd=tmp_path)


def test_the_boundary_is_the_models_own(runtime, tmp_path):
    builder = nk.Builder()
    unused, second, first = (variable(builder, name, (2, 3)) for name in ("un,used", "b/é", "t"))
    total = builder.add(first, second, name="sum")
    net = builder.build(builder.reshape(total, (2, 3), name="same"), total, first)
    model = runtime.load(net, "TosaRef")
    (file,) = model.export_tosa(tmp_path / "m.tosa").files
    assert list(file.inputs.values()) == [unused, second, first]
    assert list(file.inputs) + list(file.outputs) == ["un_used", "b__", "t", "same", "sum", "t_1"]
    np.testing.assert_equal(run_in_reference_model(file, random_inputs(net)), model.run(random_inputs(net)))


def test_a_network_that_runs_in_pieces_is_exported_whole(runtime, tmp_path):
    builder = nk.Builder()
    first = x = variable(builder, "x", (4,), "uint8", zero_point=7)
    for _ in range(300):
        x = builder.apply(nk.ops.ReverseV2(axes=(0,)), x)
    net = builder.build(builder.add(x, first))
    model, expected = runtime.load(net, "TosaRef"), runtime.load(net, "CpuRef").run(random_inputs(net))
    (file,) = model.export_tosa(tmp_path / "m.tosa").files
    np.testing.assert_equal(
        [model.run(random_inputs(net)), run_in_reference_model(file, random_inputs(net))], [expected] * 2
    )


@pytest.fixture
def divided(runtime):
    return runtime.load(nk.examples.network(), nk.Config("TosaRef", pin={"depthwise": "CpuRef"}))


def test_a_model_that_is_partly_elsewhere_is_refused_by_name(divided, tmp_path):
    with pytest.raises(nk.NnkitError, match=r"(?s)Only part.*depthwise, a DepthwiseConvolution2d, is on CpuRef"):
        divided.export_tosa(tmp_path / "m.tosa")
    assert not list(tmp_path.iterdir())


def test_a_partial_export_writes_each_subgraph(divided, tmp_path):
    with pytest.warns(nk.NnkitWarning, match="depthwise"):
        export = divided.export_tosa(tmp_path / "m.tosa", partial=True)
    assert [file.path.name for file in export.files] == ["m_1.tosa", "m_2.tosa"]
    assert "10 of 11 layers" in repr(export)
    tensors = divided.tensors(nk.examples.sample())
    for file in export.files:
        for name, actual in run_in_reference_model(file, tensors).items():
            np.testing.assert_array_equal(actual, tensors[name])


def test_each_layer_shows_its_operators(divided, runtime, tmp_path):
    operators = divided.tosa_operators.set_index("layer").operators
    assert (operators["dense"].count("CONV2D"), operators["flatten"], operators["depthwise"]) == (1, ["RESHAPE"], [])
    export = runtime.load(nk.examples.network(), "TosaRef").export_tosa(tmp_path / "<b>.tosa")
    assert "CONV2D → RESCALE" in export._repr_html_()
    assert "&lt;b&gt;.tosa" in export._repr_html_()


def test_a_model_on_another_backend_is_not_exported(runtime, tmp_path):
    with pytest.raises(nk.NnkitError, match="unless TosaRef is preferred"):
        runtime.load(nk.examples.network(), "CpuRef").export_tosa(tmp_path / "m.tosa", partial=True)


@pytest.mark.parametrize(("target", "message"), [("absent/m.tosa", "Cannot write"), ("m.tflite", "named like a model")])
def test_the_command_reports_a_bad_target(tmp_path, capsys, target, message):
    assert main(["export", "-o", str(tmp_path / target)]) == 2
    assert message in capsys.readouterr().err


def test_the_command_names_the_layers_left_out(tmp_path, capsys):
    arguments = ["export", str(model_path("ssd_mobilenet_v1_uint8")), "-o", str(tmp_path / "m.tosa")]
    assert main(arguments) == 2
    assert "DetectionPostProcess" in capsys.readouterr().err
