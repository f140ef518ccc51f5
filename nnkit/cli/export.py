"""`nnkit export`."""

import argparse
from pathlib import Path

from nnkit.cli.arguments import add_model, add_runtime, network_of, runtime_of
from nnkit.errors import InputError

HELP = "Write a model as a TOSA 1.0 file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write (default: the model's name with .tosa)")
    parser.add_argument("--partial", action="store_true", help="if TosaRef refuses layers, write a file per subgraph")
    add_runtime(parser)


def run(arguments: argparse.Namespace) -> int:
    network = network_of(arguments)
    target = Path(arguments.output or f"{Path(arguments.model or 'example').stem}.tosa")
    if target.suffix.lower() in (".tflite", ".onnx"):
        raise InputError(f"{target} is named like a model. Give a name that ends in .tosa.")
    with runtime_of(arguments) as runtime, runtime.load(network, ["TosaRef", "CpuRef"]) as model:
        print(model.export_tosa(target, partial=arguments.partial))
    return 0
