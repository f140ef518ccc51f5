"""`nnkit repair`."""

import argparse

from nnkit import examples
from nnkit.candidates.candidate import Candidate
from nnkit.cli import arguments as shared
from nnkit.cli import data
from nnkit.display.results import check_report_path
from nnkit.errors import InputError
from nnkit.files import unused_name
from nnkit.quantization.quantize import quantize
from nnkit.repairs.repair import repair
from nnkit.repairs.result import Repair
from nnkit.repairs.scoring import METRICS

HELP = "Mend a quantized model, or a model on a backend, that has lost accuracy"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if it is done, 1 unless it surely meets the target, 2 for bad usage or input."
    shared.add_model(parser)
    data.add_samples(parser)
    data.add_labels(parser)
    parser.add_argument("--quantized", metavar="MODEL", help="the model's quantized form, to be mended")
    shared.add_backends(parser, "where the model, or its quantized form, is to run, in order of preference")
    parser.add_argument("--metric", choices=METRICS, help="what is measured (default: cosine)")
    targets = parser.add_mutually_exclusive_group()
    targets.add_argument("--target", type=float, metavar="N", help="widen or pin layers until the metric reaches this")
    data.add_minimums(targets)
    shared.add_runtime(parser)
    parser.add_argument("--channels-last", action="store_true", help="the file takes its images as NHWC")
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write (default: NAME_repaired.tflite)")
    parser.add_argument("--report", action="append", default=[], metavar="FILE", help="a report: .html or .json")


def run(arguments: argparse.Namespace) -> int:
    metric, target = _goal(arguments)
    is_named = arguments.quantized or arguments.backends
    if arguments.model and not is_named:
        raise InputError("Say what to repair: a file with --quantized, or the model on --backends, or both")
    network = shared.network_of(arguments) if arguments.model or arguments.backends else examples.network("float32")
    samples = data.samples_of(arguments, network)
    task = shared.task_of(arguments)
    form = shared.form_of(arguments) if is_named else quantize(network, samples, weights="int4", method="plain")
    candidate = Candidate(form, dict.fromkeys([*(arguments.backends or ()), "CpuRef"]))
    output = shared.model_output(arguments, "repaired")
    for path in arguments.report:
        check_report_path(Repair, path)
    with shared.runtime_of(arguments) as runtime:
        result = repair(network, samples, candidate, metric=metric, target=target, task=task, runtime=runtime)
    print(result)
    if result.interrupted and result.steps.empty:
        return 130
    reports = arguments.report
    if result.interrupted:  # what is there may be a whole repair
        output, *reports = map(unused_name, (output, *reports))
    result.network.save(output, channels_last=arguments.channels_last)
    print(f"\nWrote {output}")
    shared.save_reports(result, reports, arguments)
    if result.config.pin:
        print(f"The file does not hold pins, so run it with nk.{result.config!r}")
    return 130 if result.interrupted else int(not result.reached)


def _goal(arguments: argparse.Namespace) -> tuple[str, float | None]:
    """--min-accuracy and --min-agreement are short for a metric and a target."""
    for metric, least in (("accuracy", arguments.min_accuracy), ("agreement", arguments.min_agreement)):
        if least is not None:
            if arguments.metric not in (None, metric):
                raise InputError(f"--min-{metric} is a target for {metric}, but --metric is {arguments.metric}")
            return metric, least
    return arguments.metric or METRICS[0], arguments.target
