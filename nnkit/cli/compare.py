"""`nnkit compare`."""

import argparse
from pathlib import Path

from nnkit.cli import arguments as shared
from nnkit.comparison.compare import compare
from nnkit.comparison.result import Comparison
from nnkit.data.dump import LAYOUTS, Dump
from nnkit.display.results import check_report_path

HELP = "Find the layers where backends differ from a reference, and why"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 for agreement; 1 for a fault or another answer; "
        "2 for bad usage or input, or if nothing could run."
    )
    shared.add_model(parser)
    shared.add_input(parser)
    shared.add_candidates(parser)
    parser.add_argument(
        "--dump", action="append", default=[], type=Path, metavar="PATH", help="a device's tensors: a .npz or a folder"
    )
    parser.add_argument("--dump-layout", choices=LAYOUTS, help="where the dump's images have their channels")
    parser.add_argument("--dump-names", metavar="FILE", help="a JSON object from the dump's names to the model's")
    parser.add_argument("--labels", metavar="FILE", help="the names of the classes")
    shared.add_task(parser)
    parser.add_argument(
        "--tolerance",
        action="append",
        type=float,
        metavar="N",
        help="any error up to this is close: steps or, below 1, a share of a float's range (default: only rounding is)",
    )
    shared.add_runtime(parser)
    shared.add_details(parser)
    shared.add_reports(parser)


def run(arguments: argparse.Namespace) -> int:
    network = shared.network_of(arguments)
    inputs = None if arguments.dump and not arguments.input else shared.inputs_of(arguments, network)
    dumps = (Dump(path, names=arguments.dump_names, layout=arguments.dump_layout) for path in arguments.dump)
    candidates = [*shared.candidates_of(arguments), *dumps]
    task = shared.task_of(arguments)
    for path in arguments.output:
        check_report_path(Comparison, path)
    with shared.runtime_of(arguments) as runtime:
        options = {"reference": arguments.reference, "tolerance": arguments.tolerance, "class_names": arguments.labels}
        result = compare(network, inputs, candidates or None, runtime=runtime, task=task, **options)
    print(repr(result) if arguments.details or not arguments.model else result)
    shared.save_reports(result, arguments.output, arguments)
    if not arguments.model:
        print("\nThis was the built-in example, reading a handwritten digit. To try your own, with a report:")
        print("  nnkit compare model.tflite --input photo.jpg -o report.html")
    return 0 if result.agrees else 1 if result._findings.has_fault or result._findings.changes_answer else 2
