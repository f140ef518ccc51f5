"""Times GpuAcc beside the fastest of its peers: interleaved, on the same cores, from numpy in to numpy out."""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import peers
from speed_models import GROUPS, Case, of_file
from timing import median_milliseconds

import nnkit as nk
from nnkit.graph.network import Network
from nnkit.runtime.memory import MemoryPlan, find_lifetimes
from nnkit.timing import seconds_of

FOLDER = Path(__file__).resolve().parents[2] / "shared"
BURST_SECONDS, SHORTEST_BURST, LONGEST_BURST = 0.1, 3, 100


def config(device: str, level: int = 0) -> nk.Config:
    return nk.Config(["GpuAcc", "CpuRef"], options=[nk.BackendOptions("GpuAcc", Device=device, TuningLevel=level)])


def memory_ratio(model: nk.Model, network: Network) -> float:
    """Every arena of the loaded model, against the largest set of the network's tensors that are alive at once."""
    steps = [network.input_tensors, *((*la.inputs, *la.outputs) for la in network.layers), network.output_tensors]
    sizes = {tensor.name: tensor.nbytes for tensor in network.activations}
    peak = MemoryPlan(find_lifetimes(([tensor.name for tensor in step] for step in steps), sizes), {}, 0).peak
    arenas = sum(step.workload.artifacts.get("activation_bytes", 0) for step in model.loaded.steps)
    return (arenas + model.memory_plan.attrs["arena_bytes"]) / peak


def measure(case: Case, arguments: argparse.Namespace) -> dict[str, object]:
    path = case.path(arguments.folder)
    network = nk.load(path, shapes=case.shapes)
    inputs = case.inputs(network)
    with nk.Runtime() as plain, nk.Runtime() as tuned:  # two, since a runtime remembers what it has tuned
        models = {"GpuAcc": plain.load(network, config(arguments.device), progress=nk.Progress())}
        if arguments.level:
            models["tuned"] = tuned.load(network, config(arguments.device, arguments.level), progress=nk.Progress())
        expected, others = peers.reference(path, inputs)(inputs), peers.deployed(path, inputs)
        for model in models.values():
            case.check(model.run(inputs), expected, [run(inputs) for run in others.values()])
        burst = np.clip(round(BURST_SECONDS / seconds_of(models["GpuAcc"].run, inputs)), SHORTEST_BURST, LONGEST_BURST)
        runners = others | {name: model.run for name, model in models.items()}
        times = median_milliseconds(runners, inputs, arguments.rounds, burst)
        fastest = min(others, key=times.__getitem__)
        return {
            "fastest peer": fastest,
            "peer ms": times[fastest],
            "other peer ms": max(times[name] for name in others) if len(others) > 1 else np.nan,
            **{f"{name} ms": times[name] for name in models},
            **{f"{name} ratio": times[name] / times[fastest] for name in models},
            "memory ratio": memory_ratio(models["GpuAcc"], network),
            "CpuRef layers": (models["GpuAcc"].placement.backend == "CpuRef").sum(),
        }


def seconds_to_first_result(case: Case, arguments: argparse.Namespace, level: int) -> float:
    path, start = case.path(arguments.folder), time.perf_counter()
    with nk.Runtime() as runtime:
        network = nk.load(path, shapes=case.shapes)
        runtime.load(network, config(arguments.device, level), progress=nk.Progress()).run(case.inputs(network))
        return time.perf_counter() - start


def load_times(case: Case, arguments: argparse.Namespace) -> dict[str, float]:
    """Each in a new process. The kernel caches start empty, and fill from one to the next."""
    levels = {"first load": 0, "later load": 0, **({"tuning": arguments.level} if arguments.level else {})}
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, POCL_CACHE_DIR=cache, CUDA_CACHE_PATH=cache, NNKIT_CACHE_DIR=cache),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        return {name: pool.submit(seconds_to_first_result, case, arguments, n).result() for name, n in levels.items()}


def cpu_ref_times(case: Case, folder: Path) -> dict[str, float]:
    network = nk.load(path := case.path(folder), shapes=case.shapes)
    inputs = case.inputs(network)
    with nk.Runtime() as runtime:
        runners = {"CpuRef": runtime.load(network, "CpuRef").run, "reference": peers.reference(path, inputs)}
        return median_milliseconds(runners, inputs, rounds=3, burst=2)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*GROUPS], help="files, or the usual models' groups or names")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where models/, exports/ and conversions/ are")
    parser.add_argument("--device", default="", help="GpuAcc's Device option")
    parser.add_argument("--level", type=int, default=0, choices=range(4), help="also times a model tuned at this level")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--runs-only", action="store_true", help="skip the first model's load times, and CpuRef")
    arguments = parser.parse_args()
    usual = [(group, case) for group, cases in GROUPS.items() for case in cases]
    arguments.cases = []
    for wanted in arguments.models:
        found = [(group, case) for group, case in usual if wanted == group or wanted in case.name]
        if Path(wanted).is_file():
            found = [("yours", of_file(str(Path(wanted).resolve())))]
        if not (found and all(case.path(arguments.folder).is_file() for _, case in found)):
            parser.error(f"{wanted} is neither a file nor one of the usual models in {arguments.folder}")
        arguments.cases += found
    return arguments


def print_table(group: str, rows: dict[str, dict[str, object]]) -> None:
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(columns=group)
    ratios = table.filter(like="ratio")
    table.loc["geometric mean"], table.loc["worst"] = np.exp(np.log(ratios).mean()), ratios.max()
    print(table.to_string(float_format="{:.2f}".format, na_rep="", formatters={"CpuRef layers": "{:.0f}".format}))


def main() -> None:
    arguments, groups = parse_arguments(), {}
    with nk.Runtime() as runtime:
        print(runtime.load(nk.examples.network(), config(arguments.device)).devices.get("GpuAcc", "No OpenCL device"))
    for group, case in arguments.cases:
        print(f"Timing {case.name} on {peers.CORES} cores", flush=True)
        groups.setdefault(group, {})[case.name] = measure(case, arguments)
    for group, rows in groups.items():
        print_table(group, rows)
    print("Every output agrees with the reference: LiteRT's reference kernels, or ONNX Runtime unoptimized.")
    if not arguments.runs_only:
        _, first = arguments.cases[0]
        seconds = load_times(first, arguments)
        print(f"{first.name}: {', '.join(f'{name} {value:.1f} s' for name, value in seconds.items())}")
        ours, theirs = cpu_ref_times(first, arguments.folder).values()
        print(f"{first.name}: CpuRef {ours:.0f} ms, the reference {theirs:.0f} ms, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
