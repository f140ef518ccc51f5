"""`nk.compare`."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from nnkit.candidates.candidate import Candidate, default_candidates, named_candidates
from nnkit.candidates.modules import is_module, with_inputs
from nnkit.comparison.comparator import Comparator, warn_of_idle_tolerance
from nnkit.comparison.dump_reading import DeviceTensors, read_dump
from nnkit.comparison.findings import Findings
from nnkit.comparison.result import Comparison
from nnkit.comparison.table import MetricsLike, layer_rows, named_metrics
from nnkit.data.arrays import bind_inputs, random_inputs
from nnkit.data.dataset import scaling_doubt
from nnkit.data.labels import ClassNamesLike, class_names_of
from nnkit.data.samples import Sample
from nnkit.errors import InputError, warn
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.graph import Network
from nnkit.judging.tolerance import Tolerance, ToleranceLike
from nnkit.progress import Progress, overall, reporting
from nnkit.runtime import ConfigLike, Runtime, given_or_new
from nnkit.tasks.reading import Reading, TaskLike
from nnkit.tensor import Arrays

DONE = "Compared"


def compare(
    network: NetworkLike,
    inputs: Any = None,
    candidates: Any = None,
    *,
    reference: ConfigLike = "CpuRef",
    runtime: Runtime | None = None,
    tolerance: ToleranceLike = None,
    metrics: MetricsLike = None,
    class_names: ClassNamesLike = None,
    task: TaskLike = None,
    progress: Progress | None = None,
) -> Comparison:
    """Runs each candidate beside the reference, finds the layers that differ, and says why they do.

    `network` may be a PyTorch module, whose exports are then the candidates.

    Give one `Candidate`, a list, or a dict that names them; the default is every available backend but LiteRT and
    its like. A candidate may be spelt as a backend id or a `Config`; as another form of the model, alone or as
    `(model, backends)`; or as tensors from a device, in a dict, a file or a folder.

    Without inputs, a dump's own are used, or else seeded random data. `tolerance` is the largest error that counts as
    close: a number of steps, a share of a float tensor's range, or a pair of both. By default only rounding is close.
    `metrics` maps the names of extra columns to functions of `(actual, expected)`. `class_names` is a list, a dict by
    index or a labels file, for the summary; the default is the network's own. `task` is one of `nk.tasks`, and says
    what the outputs mean where the model does not make that clear.
    """
    network, inputs = with_inputs(network, inputs, candidates) if is_module(network) else (as_network(network), inputs)
    allowed, extra_columns = Tolerance().changed_by(tolerance), named_metrics(metrics)
    names, is_bgr = class_names_of(class_names, network), getattr(inputs, "is_bgr", False)
    if isinstance(inputs, Sample) and (doubt := scaling_doubt(network, inputs)):
        warn(doubt)
    baseline = Candidate(network, reference)
    with ExitStack() as stack:
        progress = stack.enter_context(reporting(progress))
        runtime = given_or_new(runtime, stack)
        candidates, left_out = default_candidates(baseline.config, runtime) if candidates is None else (candidates, {})
        named = named_candidates(candidates, network, runtime)
        warn_of_idle_tolerance(allowed, network, named.values())
        inputs = None if inputs is None else bind_inputs(network, inputs)
        ready = {name: read_dump(network, c.model, inputs) if c.is_dump else c for name, c in named.items()}
        inputs = _dumped_inputs(network, ready.values()) if inputs is None else inputs
        given = random_inputs(network) if inputs is None else inputs
        progress = overall(progress, _stages(network, named))
        comparator = Comparator(runtime, baseline, ready, allowed, stack, progress, given)
        runs, compared = comparator.compare(
            given, progress, lambda run: Reading.of_run(run.network, run.outputs, names, task)
        )
        if class_names is not None and runs[0].reading.unfit_names:
            warn(runs[0].reading.unfit_names)
        for found in compared.values():
            found.judge_answers(runs[0])
        findings = Findings(network, baseline.config, runs, compared, allowed, task, is_bgr, inputs is None, left_out)
        recipe = runtime.recipe(candidate.config for candidate in (baseline, *named.values()))
        rows = layer_rows(findings, extra_columns)
        progress.report(DONE, 1, 1)
        return Comparison(findings, rows, recipe)


def _stages(network: Network, candidates: Mapping[str, Candidate]) -> list[tuple[str, float]]:
    """Each with its usual share of the work."""
    loading = [("Loading", 1), ("Compiling single layers", 2)] * sum(not one.is_dump for one in candidates.values())
    judging = [
        stage
        for name in candidates
        for _ in range(2 if network.states else 1)
        for stage in ((f"Comparing {name}", 8), (f"Finding causes for {name}", 2), ("Measuring impact", 6))
    ]
    return [("Loading", 1), *loading, ("Running the reference", 1), *judging, (DONE, 0.1)]


def _dumped_inputs(network: Network, candidates: Iterable[Candidate | DeviceTensors]) -> Arrays | None:
    dumps = [candidate.arrays for candidate in candidates if isinstance(candidate, DeviceTensors)]
    for dump in dumps:
        if all(name in dump for name in network.inputs):
            return bind_inputs(network, {name: dump[name] for name in network.inputs})
    if dumps:
        raise InputError(f"Give the inputs that the device had, or add {list(network.inputs)} to its dump")
    return None
