"""Signatures, metadata, and loading only a part of a model."""

import dataclasses
import io
import pickle
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from oracles import LiteRT, assert_all_agree, litert_tensors, noise
from shared_files import model_path, shared
from tflite_files import File, accumulator, two_signatures

import nnkit as nk
from nnkit.errors import InputError, NnkitWarning, UnsupportedError
from nnkit.formats.tflite import write_tflite
from nnkit.graph.network import Metadata

X = np.float32([1, -2])


@pytest.mark.parametrize("key", ["add", "multiply"])
def test_each_signature_runs_as_in_litert(key, runtime):
    content = two_signatures()
    expected = Interpreter(model_content=content).get_signature_runner(key)(left=X, right=X + 5)
    network = nk.load(content, signature=key)
    model = runtime.load(network, "CpuRef")
    by_alias = model.run({"left": X, "right": X + 5})
    by_tensor = model.run(dict(zip(network.inputs, (X, X + 5), strict=True)))
    assert by_alias["result"].tolist() == expected["result"].tolist()
    assert_all_agree(pickle.loads(pickle.dumps(by_alias)), by_tensor)
    assert (network.source_file is not None) == (key == "add")


def test_other_signatures_are_mentioned():
    with pytest.warns(NnkitWarning, match="'add', 'multiply', and 'add' was loaded"):
        nk.load(two_signatures())
    with pytest.raises(InputError, match=r"no signature 'divide'\. It has 'add', 'multiply'"):
        nk.load(two_signatures(), signature="divide")


def test_a_signature_names_shapes_and_outputs(runtime):
    network = nk.load(two_signatures(), signature="multiply", shapes={"left": (1,)}, outputs="result")
    assert [info.shape for info in network.inputs.values()] == [(1,), (2,)]
    with pytest.raises(InputError, match="both of its names"):
        runtime.load(network, "CpuRef").run({"left": X[:1], "t1_0": X[:1], "right": X})


def test_saving_keeps_the_signature_or_makes_one():
    kept = write_tflite(nk.load(two_signatures(), signature="multiply"))
    assert Interpreter(model_content=kept).get_signature_runner("multiply")(left=X, right=X)["result"].tolist() == [
        1,
        4,
    ]
    network = nk.examples.network()
    made = Interpreter(model_content=write_tflite(dataclasses.replace(network, metadata=Metadata())))
    assert made.get_signature_list() == {"serving_default": {"inputs": ["image"], "outputs": list(network.outputs)}}


@pytest.mark.parametrize(
    ("name", "file", "normalization"),
    [
        ("mobilenet_v1_025_224_f32", "labels.txt", ((127.5,), (127.5,))),
        ("ssd_mobilenet_v1_uint8", "labelmap.txt", ((127.5,), (127.5,))),
        ("yamnet", "yamnet_label_list.txt", None),
    ],
)
def test_labels_and_normalization_are_read_and_saved(name, file, normalization):
    path = model_path(name)
    labels = zipfile.ZipFile(path).read(file).decode().splitlines()
    network = nk.load(path)
    without_table = dataclasses.replace(network.metadata, table=b"", files=())
    saved = write_tflite(network), write_tflite(dataclasses.replace(network, metadata=without_table))
    for copy in (network, *map(nk.load, saved)):
        assert copy.class_names == tuple(labels)
        assert [entry[1:] for entry in copy.metadata.normalization] == [normalization] * bool(normalization)
    assert zipfile.ZipFile(io.BytesIO(saved[0])).read(file).decode().splitlines() == labels
    Interpreter(model_content=saved[1]).allocate_tensors()


def test_metadata_sets_the_defaults():
    network, photo = nk.load(model_path("mobilenet_v1_025_224_f32")), shared("inputs/photos/grace_hopper.bmp")
    image = nk.image_input(photo, network)
    np.testing.assert_array_equal(image, nk.image_input(photo, network, "-1..1"))
    assert "835 (suit)" in str(nk.compare(network, image, "CpuRef"))
    stored = nk.load(model_path("mobilenet_v2_224_uint8"))
    np.testing.assert_array_equal(nk.image_input(photo, stored), nk.image_input(photo, stored.input_tensors[0].info))


def labelled(text):
    network = dataclasses.replace(nk.examples.network(), metadata=Metadata(class_names=("?",)))
    table = nk.load(write_tflite(network)).metadata.table
    return write_tflite(dataclasses.replace(network, metadata=Metadata(table=table, files=(("labels.txt", text),))))


def test_labels_as_windows_saves_them():
    assert nk.load(labelled("\ufeffcafé\r\n\r\ntea \r\n\r\n".encode())).class_names == ("café", "", "tea")


def test_a_model_loads_without_its_damaged_metadata():
    with pytest.warns(NnkitWarning, match="metadata is damaged"):
        assert nk.load(labelled(b"tea").replace(b"teaPK", b"teePK")).class_names == ()


def described(*fields):
    """With metadata in which each of these fields is a list of one table. The last table is a score calibration."""
    builder = flatbuffers.Builder()
    builder.StartObject(1)
    builder.PrependUint8Slot(0, 2 * bool(fields), 0)
    table = builder.EndObject()
    for field in reversed(fields):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(table)
        entries = builder.EndVector()
        builder.StartObject(field + 1)
        builder.PrependUOffsetTRelativeSlot(field, entries, 0)
        table = builder.EndObject()
    builder.Finish(table, file_identifier=b"M001")
    return write_tflite(dataclasses.replace(nk.examples.network(), metadata=Metadata(table=bytes(builder.Output()))))


def test_metadata_need_describe_no_subgraph():
    assert nk.load(described()).metadata.table


def test_a_score_calibration_is_pointed_out():
    with pytest.warns(NnkitWarning, match="calibrates its scores"):
        nk.load(described(3, 3, 4))  # subgraphs, outputs, process units


def test_the_error_gives_the_outputs_that_load(runtime):
    file = File()
    x, unused = file.input((2,)), file.input((2,))
    raw = file.add("ADD", x, x, outputs=[file.tensor((2,), name="raw")])
    file.add("MUL", file.add("Decode", raw, custom=b""), unused)
    with pytest.raises(UnsupportedError, match=r"outputs=\['raw'\]"):
        nk.load(file.content())
    assert runtime.load(nk.load(file.content(), outputs=["raw"]), "CpuRef").run(X)["raw"].tolist() == [2, -4]
    with pytest.raises(InputError, match=r"No layer of the model makes 'rwa'.*raw"):
        nk.load(file.content(), outputs=["rwa"])


def test_an_unknown_operator_in_a_called_graph_gives_them_too():
    file = File()
    raw = file.add("NEG", file.input((2,)), outputs=[file.tensor((2,), name="raw")])
    file.add("STABLEHLO_COMPOSITE", raw, decompositionSubgraphIndex=1)
    file.new_graph()
    file.add("Decode", file.input((2,)), custom=b"")
    with pytest.raises(UnsupportedError, match=r"outputs=\['raw'\]"):
        nk.load(file.content())


def test_an_unsupported_form_gives_them_too():
    file = File()
    raw = file.add("NEG", file.input((2,)), outputs=[file.tensor((2,), name="raw")])
    file.add("L2_NORMALIZATION", raw, fusedActivationFunction=schema.ActivationFunctionType.RELU)
    with pytest.raises(UnsupportedError, match=r"outputs=\['raw'\]"):
        nk.load(file.content())


def test_a_cut_model_has_the_whole_one_s_values(runtime):
    path = model_path("mobilenet_v1_025_224_f32")
    name = nk.load(path).layers[5].name
    network = nk.load(path, outputs=[name])
    inputs = noise(network)
    assert (len(network.layers), network.class_names, network.source_file) == (6, (), None)
    assert_all_agree(runtime.load(network, "CpuRef").run(inputs), {name: litert_tensors(path, inputs)[name]})
    assert nk.load(write_tflite(network)).metadata.normalization == network.metadata.normalization != ()


def test_a_cut_keeps_what_sets_a_variable(runtime):
    content = accumulator(np.float32([10, 20]))
    model, oracle = runtime.load(nk.load(content, outputs="previous"), "CpuRef"), LiteRT(content)
    for _ in range(3):
        assert (model.run(X)["previous"] + X).tolist() == oracle.run({"x": X})["total"].tolist()


def test_metadata_whose_files_were_dropped_keeps_its_normalization():
    network = nk.examples.network("float32")
    normalization = ((network.input_tensors[0].name, (127.5,), (127.5,)),)
    full = dataclasses.replace(network, metadata=Metadata(class_names=("a", "b"), normalization=normalization))
    bare = dataclasses.replace(network, metadata=Metadata(table=nk.load(write_tflite(full)).metadata.table))
    metadata = nk.load(write_tflite(bare)).metadata
    assert (metadata.class_names, metadata.normalization) == ((), normalization)
