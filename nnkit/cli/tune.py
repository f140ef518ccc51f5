"""`nnkit tune`."""

import argparse
import sys

from nnkit.cli import arguments as shared
from nnkit.errors import BackendError
from nnkit.tuning.file import TuningFile
from nnkit.tuning.tuner import Tuner

HELP = "Find the fastest schedule of each of a model's kernels, and keep them in a file"
LEVELS = ["0", "1", "2", "3", "none", "rapid", "normal", "exhaustive"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_runtime(parser)
    parser.add_argument("--backend", default="GpuAcc", metavar="ID", help="what to tune (default: %(default)s)")
    parser.add_argument(
        "--level",
        type=str.lower,
        choices=LEVELS,
        default="rapid",
        metavar="LEVEL",
        help="1 or rapid (the default), 2 or normal, 3 or exhaustive; 0 only measures what the file buys",
    )
    parser.add_argument("--tuning-file", default="tuning.json", metavar="FILE", help="default: tuning.json")


def run(arguments: argparse.Namespace) -> int:
    network, file = shared.network_of(arguments), TuningFile(arguments.tuning_file)
    file.read()  # a load would only warn of a foreign file, but here the search would be for nothing
    backend = arguments.backend
    level = int(arguments.level) if arguments.level.isdigit() else arguments.level
    with shared.runtime_of(arguments, TuningLevel=level, TuningFile=str(file.path)) as runtime:
        if Tuner.options[0] not in runtime.declared_options().get(backend, Tuner.options):
            raise BackendError(f"{backend} has nothing to tune: it does not declare nk.Tuner.options")
        try:
            model = runtime.load(network, dict.fromkeys([backend, "CpuRef"]))
        except KeyboardInterrupt:
            print(f"nnkit: interrupted. What was found is in {file.path}; run again to go on.", file=sys.stderr)
            raise
        if backend not in model.devices:
            reason = next(iter(model.placement.reason), "")
            raise BackendError(f"No layer runs on {backend}, so there is nothing to tune. {reason}")
        print(model.tuning)
    print(f"Entries in {file.path}: {len(file.read())}")
    return 0
