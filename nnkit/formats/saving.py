"""Saving a network in the format that its file's name asks for."""

import os
from dataclasses import replace

from nnkit import ops
from nnkit.files import Kind, PathLike, real_path, write_file
from nnkit.graph import Layer, Network
from nnkit.passes.interleaving import with_whole_transposes
from nnkit.passes.layout import cancel_transposes, channels_first, channels_last
from nnkit.passes.rewriting import names_in, rewire
from nnkit.tensor import Tensor

MOST_COLOURS = 4


def format_for(path: PathLike) -> Kind:
    """ONNX if the name ends in `.onnx`, and otherwise TFLite."""
    # A link's own name counts, and so does its target's, which may be the very file that the network came from.
    is_onnx = any(os.fspath(name).lower().endswith(".onnx") for name in (real_path(path), path))
    return Kind.ONNX if is_onnx else Kind.TFLITE


def with_channels_last(network: Network) -> Network:
    """Its channels-first images come channels-last, under the same names."""
    names, layers, inputs = names_in(network), [], {}
    for tensor in network.input_tensors:
        if tensor.rank == 4 and tensor.name not in network.sink_names and _is_channels_first(network, tensor):
            inputs[tensor.name] = replace(tensor, shape=tuple(tensor.shape[axis] for axis in channels_last(4)))
            planes = replace(tensor, name=names.claim(f"{tensor.name}/channels_first"))
            layers.append(
                Layer(planes.name, ops.Transpose(permutation=channels_first(4)), (inputs[tensor.name],), (planes,))
            )
    planar = {layer.inputs[0].name: layer.outputs[0] for layer in layers}
    moved = replace(
        network,
        layers=(*layers, *(rewire(layer, planar) for layer in network.layers)),
        input_tensors=tuple(inputs.get(tensor.name, tensor) for tensor in network.input_tensors),
    )
    kept = {tensor.name for tensor in network.activations}
    return with_whole_transposes(cancel_transposes(moved, kept)) if inputs else network


def _is_channels_first(network: Network, image: Tensor) -> bool:
    """By its shape or, with more channels than a photo has, by the transpose that it meets."""
    to_last = ops.Transpose(permutation=channels_last(4))
    return image.shape[1] <= MOST_COLOURS < image.shape[3] or any(
        reader.attributes == to_last for reader in network.consumers[image.name]
    )


def save(network: Network, path: PathLike) -> None:
    if (kind := format_for(path)) is Kind.ONNX:
        from nnkit.formats.onnx.writing import write_onnx

        write_file(path, write_onnx(network), kind)
    else:
        from nnkit.formats.tflite import write_tflite

        write_file(path, write_tflite(network), kind)
