"""The arguments of the subcommands that work on a data set."""

import argparse
from collections.abc import Sequence
from typing import Any

from nnkit import examples
from nnkit.data.data_sets import SampleFiles, read_labels, read_samples
from nnkit.data.images import SCALINGS
from nnkit.data.labels import class_names_of, fitted
from nnkit.errors import InputError, warn
from nnkit.graph import Network


def add_samples(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--samples", metavar="PATH", help="a folder of photos or arrays, or a .npz or .npy file")
    parser.add_argument("--scaling", choices=SCALINGS, help="the photos' real values, as in --scaling=-1..1")


def add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels", metavar="FILE", help="a CSV of file,label (default: the .npz's, labels.csv, or the folders' names)"
    )
    parser.add_argument(
        "--classes", metavar="FILE", help="the classes' names in order, if the labels are names and the model has none"
    )


def add_minimums(parser: Any) -> None:
    for what, meaning in (("accuracy", "with the labels"), ("agreement", "with the reference")):
        parser.add_argument(
            f"--min-{what}", type=_share, metavar="SHARE", help=f"of answers that must agree {meaning}, as 0.9 or 90%%"
        )


def samples_of(arguments: argparse.Namespace, network: Network) -> Any:
    if arguments.samples:
        return read_samples(arguments.samples, network, arguments.scaling)
    if arguments.model:
        raise InputError("This needs --samples: a folder of photos or arrays, or a .npz file")
    return _examples(network)[0]


def labels_of(arguments: argparse.Namespace, network: Network, samples: Any) -> Sequence[Any] | None:
    if not arguments.samples:
        return _examples(network)[1]
    classes, given = network.output_tensors[0].size, class_names_of(arguments.classes, network)
    if not (names := fitted(given, classes)) and arguments.classes:
        raise InputError(f"{arguments.classes} names {len(given)} classes, but the model has {classes}")
    labels = read_labels(arguments.samples, samples, classes, arguments.labels, names)
    if labels is None and isinstance(samples, SampleFiles) and len({name.parent for name in samples.names}) > 1:
        warn(
            f"The folders are not taken as labels: that needs numbers, --classes, or one for each of {classes} classes"
        )
    return labels


def _examples(network: Network) -> list[Any]:
    """Every fifth of the built-in digits, and their labels."""
    return [array[::5] for array in examples.samples("float32" if network.input_tensors[0].is_float else "int8")]


def _share(text: str) -> float:
    try:
        share = float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no share from 0 to 1. Write 0.9 or 90%.")
    return round(share, 12)
