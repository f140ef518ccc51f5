"""`nnkit compare`."""

import argparse

from nnkit import examples
from nnkit.api.comparison import compare
from nnkit.formats.loading import load

HELP = "Compare backends with CpuRef, layer by layer"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="a model file (default: the built-in example)")
    parser.add_argument("--backends", nargs="+", metavar="ID", help="the candidates (default: all that are available)")


def run(arguments: argparse.Namespace) -> int:
    network, inputs = (load(arguments.model), None) if arguments.model else (examples.network(), examples.sample())
    result = compare(network, inputs, arguments.backends)
    print(result)
    return int((result.layers.verdict == "fault").any())
