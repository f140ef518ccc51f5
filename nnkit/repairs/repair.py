"""`nk.repair`."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from numbers import Real
from typing import Any

import numpy as np

from nnkit.candidates.candidate import Candidate, named_candidates
from nnkit.candidates.deployment import inputs_for
from nnkit.candidates.twins import Twins
from nnkit.comparison.provenance import Ran, provenance
from nnkit.data.dataset import reason_of, report_skipped
from nnkit.data.images import Unreadable
from nnkit.data.samples import Sample
from nnkit.errors import Cancelled, InputError, LinkLost, warn
from nnkit.evaluation.data import Examples
from nnkit.evaluation.setup import chance_doubt, reference_runner
from nnkit.evaluation.summary import data_section
from nnkit.evaluation.workers import Workplace
from nnkit.files import PathLike
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.graph import Network
from nnkit.passes.dequantizing import is_rounded
from nnkit.progress import Progress, overall, reporting
from nnkit.quantization.fitting import MOST_BYTES
from nnkit.repairs.mender import Mender, runs_by_definition
from nnkit.repairs.moves import constant_bytes
from nnkit.repairs.result import Costs, Counts, Repair
from nnkit.repairs.scoring import METRICS, REFERENCE, Metric, Scorer
from nnkit.repairs.search import MOST_TRIALS, Scored, Search
from nnkit.repairs.site import Site
from nnkit.runtime import Config, Runtime, given_or_new
from nnkit.runtime.hooks import apply_passes
from nnkit.tasks.reading import AnswerFunction, TaskLike
from nnkit.tensor import Arrays

HELD_OUT = 0.25  # of the samples
MOST_FITTED = 128  # samples, which are held in memory. More gain next to nothing.
NOTABLY_WORSE = 1.2  # times the error that a form has by the operators' definitions
CHECKING = ("Checking", 1)
FREE_STAGES = (
    *(("Reading samples", 1), CHECKING, CHECKING),
    *(("Measuring ranges", 3), ("Choosing ranges", 4), CHECKING),
    *(("Fitting biases", 8), CHECKING, ("Fitting weights", 10), CHECKING),
    *(("Fitting weights", 3), CHECKING),
)
COSTLY_STAGES = (("Measuring impact", 16), *(("Fitting weights", 2), CHECKING) * MOST_TRIALS)


def repair(
    network: NetworkLike,
    samples: Iterable[Any] | PathLike,
    candidate: Any,
    *,
    metric: Metric = "cosine",
    target: float | None = None,
    labels: Iterable[Any] | None = None,
    task: TaskLike = None,
    answer: AnswerFunction | None = None,
    runtime: Runtime | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Repair:
    """Mends a candidate, so that it follows `network` on CpuRef more closely.

    The candidate is one of `compare`'s that can run. Without a `target`, only ranges, biases and the rounding of
    weights change. With one, layers get the wider type that is fastest on the candidate's backend, or a pin to CpuRef
    if that takes no file, until the target is met with 95% confidence. A quarter of the samples is never fitted to,
    and a mend is kept only if those bear it out.

    `metric` is "cosine", "agreement", "accuracy", or a function of one sample's real outputs `(actual, expected)`
    that is higher if better. They come as arrays, or as dicts if there are several. `samples`, `labels`, `task`,
    `answer` and `executor` are those of `evaluate`. An interrupt returns the best so far.
    """
    network = as_network(network)
    _check_goal(metric, target)
    examples = Examples(network, samples, labels)
    with ExitStack() as stack:
        stages = FREE_STAGES if target is None else FREE_STAGES + COSTLY_STAGES
        workplace = Workplace(
            given_or_new(runtime, stack), executor, overall(stack.enter_context(reporting(progress)), stages)
        )
        run = reference_runner(reference := Candidate(network, Config(REFERENCE)), workplace, stack)
        examples.read_as(network, run, task, answer, needs_labels=metric == "accuracy")
        if metric == "accuracy" and not examples.label_origin:
            raise InputError("The metric accuracy needs labels")
        usable, read, copies, digest = _usable(examples, workplace.progress)
        if read < 2:
            raise InputError("Repairing needs at least two samples: some to fit to, and some to check on")
        fitted_to, held_out = _split(usable, min(_most_held(network), MOST_FITTED))
        name, given = _one_candidate(candidate, network, workplace.runtime)
        form = _as_it_runs(given)
        site = Site(form.config, workplace.runtime)
        search, probe = Search(form, workplace.runtime), held_out[0].inputs_for(network)
        twins = Twins(network, form.network, probe)
        if not search.path[0].placed:
            raise InputError(f"{name} takes none of the layers of {given.network.name}, so there is nothing to repair")
        scorer, interrupted, device = None, False, ""
        is_float = not any(map(is_rounded, network.activations))
        costs = Costs(site.backend, site.is_device, is_float, constant_bytes(network))
        try:
            scorer = Scorer(network, held_out, metric, examples.reading, workplace)
            examples.doubt(chance_doubt(examples, scorer.own, run, workplace))
            search.start(scorer.score, may_fail=target is not None)
            device, deviates = scorer.device, _deviates(search.path[0], site, scorer)
            inputs = [one.inputs_for(network) for one in fitted_to]
            mender = Mender(twins, form.network is not network, inputs, examples.reading, site, workplace, deviates)
            if inputs:  # there are none if all samples are copies of one
                if site.takes_files and target is not None:
                    search.make_whole(mender)
                search.mend(mender, target, scorer.ceiling)
        except (KeyboardInterrupt, Cancelled):
            interrupted = True
        except LinkLost as error:
            if len(search.path) == 1:
                raise
            interrupted = True
            warn(f"The repair stopped early. {error}")
        if len(search.path) > 1 or not interrupted:
            with suppress(KeyboardInterrupt, Cancelled, LinkLost):
                costs = _timed(costs, network, search.path, probe, twins, site)
        ran = {name: Ran(given.network, given.config, device)}
        options = workplace.runtime.recipe([given.config]).options
    needed = scorer.needed_to_tell(search.path[-1].score, target) if scorer and target is not None else math.inf
    return Repair(
        name,
        given,
        search.path,
        metric=metric if isinstance(metric, str) else getattr(metric, "__name__", "metric"),
        target=target,
        ceiling=scorer.ceiling.value if scorer else math.nan,
        counts=Counts(len(fitted_to), len(held_out), copies, needed / HELD_OUT),
        held_out=[sample.name for sample in held_out],
        costs=costs,
        interrupted=interrupted,
        data=data_section(examples, read),
        doubts=examples.doubts,
        task=examples.reading.main,
        provenance=provenance(Ran(network, reference.config), examples.described(read, digest), ran, options),
    )


def _deviates(given: Scored, site: Site, scorer: Scorer) -> bool:
    """Following a runtime layer by layer takes a file for each, so that is done only if it adds to the error."""
    if not site.takes_files:
        return not runs_by_definition(given.candidate.config)
    return given.score.error > NOTABLY_WORSE * scorer.score(Candidate(given.candidate.network, REFERENCE)).error


def _timed(costs: Costs, reference: Network, path: Sequence[Scored], sample: Arrays, twins: Twins, site: Site) -> Costs:
    """The reference has a time only if the backend runs it, as far as it runs the result."""
    forms = [(step.candidate, inputs_for(step.candidate.network, twins.pairing, sample)) for step in path]
    runs_there = len(site.refused(reference)) <= max(len(path[-1].score.elsewhere), len(reference.layers) // 10)
    seconds = site.seconds([*forms, *[(site.unpinned(reference), sample)] * runs_there], Progress())
    return costs._replace(seconds=seconds[: len(path)], reference_seconds=seconds[-1] if runs_there else math.nan)


def _check_goal(metric: Metric, target: object) -> None:
    if not (callable(metric) or (isinstance(metric, str) and metric in METRICS)):
        raise InputError(f"metric can be {', '.join(METRICS)} or a function of (actual, expected), but not {metric!r}")
    if target is None:
        return
    if isinstance(target, bool) or not isinstance(target, Real) or math.isnan(target):
        raise InputError(f"target must be a number, not {target!r}")
    if isinstance(metric, str) and float(target) > 1:
        raise InputError(f"The {metric} is at most 1, so a target of {target} cannot be met. 95% is written 0.95.")


def _most_held(network: Network) -> int:
    """Samples, as arrays."""
    return max(MOST_BYTES // max(sum(tensor.nbytes for tensor in network.input_tensors), 1), 4)


def _usable(examples: Examples, progress: Progress) -> tuple[list[Sample], int, int, bytes]:
    """Those that can be read, less any copies; how many were read, and how many were copies; and their digest.

    A long generator's are thinned out evenly.
    """
    seen = set[bytes]()
    kept, skipped, read, stride, digest = list[Sample](), {}, 0, 1, b""
    for sample in examples:
        progress.report("Reading samples", read, examples.total)
        try:
            inputs, frame, own = sample.load(examples.network)
            examples.reading.truths(sample.label, frame)
        except Unreadable as error:
            skipped[sample.name] = examples.skipped[sample.name] = reason_of(sample, error)
            continue
        if not all(np.isfinite(array).all() for array in inputs.values()):
            raise InputError(f"{sample.name} holds NaN or an infinity")
        content = hashlib.sha256(b"".join((inputs[name] + 0).tobytes() for name in sorted(inputs))).digest()  # -0 is 0
        kept += [sample] * (content not in seen and len(seen) % stride == 0)
        seen.add(content)
        if not examples.is_lasting and len(kept) > _most_held(examples.network) / (1 - HELD_OUT):
            kept, stride = kept[::2], stride * 2
        read, digest = read + 1, hashlib.sha256(digest + own).digest()
    report_skipped(skipped, read)
    return kept, read, read - len(seen), digest


def _split(samples: Sequence[Sample], most_fitted: int) -> tuple[list[Sample], list[Sample]]:
    """At random, since data sets are often sorted by class, but alike every time."""
    shuffled = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
    held_out = math.ceil(HELD_OUT * len(samples))
    return shuffled[held_out:][:most_fitted], shuffled[:held_out]


def _one_candidate(candidate: Any, network: Network, runtime: Runtime) -> tuple[str, Candidate]:
    (name, found), *others = named_candidates(candidate, network, runtime).items()
    if others:
        raise InputError("A repair takes one candidate, and a list is several. Give backends in order as an nk.Config.")
    if found.is_dump:
        raise InputError("A dump cannot be run again, so it can be compared but not repaired")
    runtime.start(found.config.backends[0], found.config.options)  # raises if it is unavailable
    return name, found


def _as_it_runs(given: Candidate) -> Candidate:
    """After its passes, which would otherwise rewrite what has been mended."""
    config = given.config.replace(passes=(), reduce_fp32_to_fp16=False)
    return Candidate(apply_passes(given.network, given.config), config)
