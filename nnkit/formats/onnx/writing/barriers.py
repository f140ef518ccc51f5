"""Keeping ONNX Runtime 1.32 from quantizing what is meant to be float, by a `Max` of one input, which does nothing.

- It gives a float layer between a DequantizeLinear and a QuantizeLinear 8-bit weights, which changes the results.
- Where int8 values are dequantized and then only moved, it quantizes them again after the move. From opset 21 on, it
  does so by a node that its later passes for x86 make invalid, so that the file does not load.

It also fuses an `Add` into the normalization after it, by a kernel that takes its CPU three times as long as both.
A file that is quantized dynamically is meant for the CPU, so it has a `Sum` there.
"""

from collections import defaultdict

import onnx

from nnkit.graph import Names

MOVES = ("MaxPool", "Reshape", "Slice", "Transpose")
WEIGHTED = ("Conv", "ConvTranspose", "Gemm")


def add_barriers(graph: onnx.GraphProto, opset: int) -> None:
    constants = {entry.name: entry.data_type for entry in graph.initializer}
    stored_type: dict[str, int] = {}  # of each value that was dequantized
    readers = defaultdict(set, {output.name: {""} for output in graph.output})
    for node in graph.node:
        if node.op_type == "DequantizeLinear":
            stored_type[node.output[0]] = constants[node.input[2]]
        elif node.op_type == "Identity" and node.input[0] in stored_type:
            stored_type[node.output[0]] = stored_type[node.input[0]]
        for name in node.input:
            readers[name].add(node.op_type)

    def needs_barrier(node: onnx.NodeProto) -> bool:
        if node.op_type in WEIGHTED:
            return node.input[0] in stored_type and node.input[1] not in stored_type
        is_signed_move = node.op_type in MOVES and stored_type.get(node.input[0]) == onnx.TensorProto.INT8
        return opset >= 21 and is_signed_move and readers[node.output[0]] != {"QuantizeLinear"}

    if any(node.op_type == "MatMulInteger" for node in graph.node):
        biases = {entry.name for entry in graph.initializer if len(entry.dims) == 1}
        for node in graph.node:
            if node.op_type == "Add" and "LayerNormalization" in readers[node.output[0]]:
                node.op_type = "Sum" if biases.isdisjoint(node.input) else "Add"

    names = Names([*readers, *(name for node in graph.node for name in node.output)])
    for place, node in reversed(list(enumerate(graph.node))):
        if needs_barrier(node):
            barrier = onnx.helper.make_node("Max", node.input[:1], [names.claim(f"{node.input[0]}/barrier")])
            node.input[0] = barrier.output[0]
            graph.node.insert(place, barrier)
