"""`nnkit profile`."""

import argparse

from nnkit.cli import arguments as shared
from nnkit.files import Kind, check_writable

HELP = "Measure where a model's time goes, layer by layer"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser)
    shared.add_backends(parser, "in order of preference (default: GpuAcc CpuRef)")
    shared.add_runtime(parser)
    parser.add_argument("--runs", type=int, default=20, help="how many runs to time (default: 20)")
    parser.add_argument("--top", type=int, default=10, metavar="N", help="how many layers to list (default: 10)")
    parser.add_argument("--tuning-file", metavar="FILE", help="use the schedules that `nnkit tune` wrote")
    parser.add_argument("--trace", metavar="FILE", help="write a Chrome trace, for ui.perfetto.dev")


def run(arguments: argparse.Namespace) -> int:
    from nnkit.profiling.summary import profile_story

    network = shared.network_of(arguments)
    inputs = shared.inputs_of(arguments, network)
    if arguments.trace:
        check_writable(arguments.trace, Kind.TRACE)
    with shared.runtime_of(arguments, KernelProfilingEnabled=True, TuningFile=arguments.tuning_file or "") as runtime:
        profile = runtime.load(network, arguments.backends or ["GpuAcc", "CpuRef"]).profile(inputs, arguments.runs)
    print(profile_story(profile, arguments.top).as_text())
    if arguments.trace:
        profile.save(arguments.trace)
        print(f"Wrote {arguments.trace}")
    return 0
