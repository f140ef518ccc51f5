"""`nnkit evaluate`."""

import argparse

from nnkit.cli import arguments as shared
from nnkit.cli import data
from nnkit.display.results import check_report_path
from nnkit.evaluation.evaluate import evaluate
from nnkit.evaluation.result import Evaluation

HELP = "Measure accuracy and agreement over a data set, and where they are lost"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 if every minimum is met or, with none, for agreement; 1 if not; "
        "2 for bad usage or input, or if a candidate could not run."
    )
    shared.add_model(parser)
    data.add_samples(parser)
    data.add_labels(parser)
    shared.add_candidates(parser)
    parser.add_argument(
        "--no-layers", action="store_true", help="compare layers only on the worst few samples, which is much faster"
    )
    data.add_minimums(parser)
    shared.add_runtime(parser)
    shared.add_details(parser)
    shared.add_reports(parser)


def run(arguments: argparse.Namespace) -> int:
    network = shared.network_of(arguments)
    samples, candidates = data.samples_of(arguments, network), shared.candidates_of(arguments) or None
    options = {"task": shared.task_of(arguments), "reference": arguments.reference, "layers": not arguments.no_layers}
    minimums = {"min_accuracy": arguments.min_accuracy, "min_agreement": arguments.min_agreement}
    for path in arguments.output:
        check_report_path(Evaluation, path)
    with shared.runtime_of(arguments) as runtime:
        result = evaluate(network, samples, candidates, runtime=runtime, **options, **minimums)
    print(repr(result) if arguments.details else result)
    shared.save_reports(result, arguments.output, arguments)
    if result.interrupted:
        return 130
    if shortfalls := list(result._shortfalls(result._minimums)):
        print("", *shortfalls, sep="\n")
    return 2 if result._binding_scores.largest_error.isna().any() else int(bool(shortfalls))
