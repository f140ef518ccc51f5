"""`nnkit quantize`."""

import argparse

from nnkit import examples
from nnkit.cli import arguments as shared
from nnkit.cli import data
from nnkit.display.text import count, listed, short, size
from nnkit.files import real_path
from nnkit.quantization.precision import ACTIVATIONS, THE_REST, WEIGHTS
from nnkit.quantization.quantize import METHODS, quantize

HELP = "Quantize a float model, fitted to samples of its inputs"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    data.add_samples(parser)
    for what, types in (("activations", ACTIVATIONS), ("weights", WEIGHTS)):
        parser.add_argument(
            f"--{what}",
            action="append",
            default=[],
            type=_choice,
            metavar="[NAME=]TYPE",
            help=f"{', '.join(types)} (default: {types[0]}), for the whole model or for a layer or operator",
        )
    parser.add_argument(
        "--block-size", type=int, default=32, metavar="N", help="of int4 weights with float data; 0 for whole channels"
    )
    parser.add_argument("--keep-float", action="append", default=[], metavar="NAME", help="a layer or an operator")
    parser.add_argument("--method", choices=METHODS, default=METHODS[0], help="plain rounds each value by itself")
    parser.add_argument("--one-dense-scale", action="store_true", help="for each dense layer, as older runtimes need")
    parser.add_argument("--channels-last", action="store_true", help="the file takes its images as NHWC")
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write (default: NAME_quantized.tflite)")


def run(arguments: argparse.Namespace) -> int:
    network = shared.network_of(arguments) if arguments.model else examples.network("float32")
    samples = data.samples_of(arguments, network)
    target = shared.model_output(arguments, "quantized")
    quantized = quantize(
        network,
        samples,
        activations=dict(arguments.activations),
        weights=dict(arguments.weights),
        block_size=arguments.block_size or None,
        keep_float=arguments.keep_float,
        method=arguments.method,
        per_channel_dense=not arguments.one_dense_scale,
    )
    quantized.save(target, channels_last=arguments.channels_last)
    source = f"{count(len(samples), 'sample')} from {samples._contents.origin}"
    print(f"Wrote {target}: {size(real_path(target).stat().st_size)}, given {source}.")
    for reason in dict.fromkeys(quantized.kept_float.values()):
        names = [short(name) for name, why in quantized.kept_float.items() if why == reason]
        print(f"In float, since {reason}: {listed(names)}.")
    print("To see what it cost, give it to `nnkit evaluate` with --quantized, and with other samples.")
    return 0


def _choice(text: str) -> tuple[str, str]:
    name, _, chosen = text.rpartition("=")
    return name.strip() or THE_REST, chosen.strip()
