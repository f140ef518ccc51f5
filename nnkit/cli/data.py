"""The arguments of the subcommands that work on a data set."""

import argparse
from typing import Any

from nnkit import examples
from nnkit.cli import arguments as shared
from nnkit.data.dataset import Dataset
from nnkit.errors import InputError
from nnkit.graph import Network


def add_samples(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--samples", metavar="PATH", help="a folder, a .npz or .npy file, a table of files, a data.yaml or COCO's JSON"
    )
    parser.add_argument("--split", metavar="NAME", help="which part of a data.yaml (default: val) or of a folder")
    shared.add_preparation(parser)


def add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        metavar="PATH",
        help="a table, COCO's JSON, or a folder of YOLO's files or masks (default: those with the samples)",
    )
    parser.add_argument("--label-column", metavar="TITLE", help="which column of a table has the labels")
    parser.add_argument(
        "--classes", metavar="FILE", help="the model's classes in order, if the labels are names and it has none"
    )
    shared.add_task(parser)


def add_minimums(parser: Any) -> None:
    for what, meaning in (("accuracy", "the labels"), ("agreement", "the reference")):
        parser.add_argument(
            f"--min-{what}",
            type=_share,
            metavar="SHARE",
            help=f"of the task's measure against {meaning}, as 0.9 or 90%%",
        )


def samples_of(arguments: argparse.Namespace, network: Network) -> Dataset:
    if arguments.samples:
        given = vars(arguments)
        labelling: dict[str, Any] = {"labels": given.get("labels"), "label_column": given.get("label_column")}
        labelling |= {"class_names": given.get("classes"), "split": arguments.split}
        return Dataset(arguments.samples, **labelling, **shared.preparation_of(arguments))
    if arguments.model:
        raise InputError("This needs --samples: a folder of photos or arrays, a .npz file or a data.yaml")
    images, labels = examples.samples("float32" if network.input_tensors[0].is_float else "int8")
    return Dataset(images[::5], labels=labels[::5])


def _share(text: str) -> float:
    try:
        share = float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no share from 0 to 1. Write 0.9 or 90%.")
    return round(share, 12)
