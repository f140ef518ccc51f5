"""`nk.repair`."""

import math
from collections.abc import Hashable, Iterable
from concurrent.futures import Executor
from contextlib import ExitStack
from numbers import Real
from typing import Any

import numpy as np

from nnkit.candidates.candidate import Candidate, named_candidates
from nnkit.errors import Cancelled, InputError, LinkLost, warn
from nnkit.evaluation.answers import Answer
from nnkit.evaluation.data import labelled
from nnkit.evaluation.workers import Workplace
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.graph import Network
from nnkit.progress import Progress, reporting
from nnkit.repairs.mender import Mender
from nnkit.repairs.result import Repair
from nnkit.repairs.scoring import Metric, Scorer, check_metric
from nnkit.repairs.search import Search
from nnkit.runtime import Runtime, given_or_new
from nnkit.runtime.hooks import apply_passes
from nnkit.tensor import Arrays

HELD_OUT = 0.25  # of the samples

Samples = list[tuple[Arrays, Hashable]]


def repair(
    network: NetworkLike,
    samples: Iterable[Any],
    candidate: Any,
    *,
    metric: Metric = "cosine",
    target: float | None = None,
    labels: Iterable[Any] | None = None,
    answer: Answer | None = None,
    runtime: Runtime | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Repair:
    """Mends a candidate, so that it follows `network` on CpuRef more closely.

    The candidate is one of `compare`'s that can run. Without a `target`, only ranges, biases
    and the rounding of weights change. With one, layers get wider types, then float or a pin to CpuRef, until it is
    met. A quarter of the samples is never fitted to, and a mend is kept only if those bear it out.

    `metric` is "cosine", "agreement", "accuracy", or a function of one sample's real outputs `(actual, expected)`
    that is higher if better. They come as arrays, or as dicts if there are several. `labels`, `answer` and `executor`
    are those of `evaluate`. An interrupt returns the best so far.
    """
    network = as_network(network)
    check_metric(network, metric, labels is not None, answer)
    _check_target(metric, target)
    fitted_to, held_out = _split(list(labelled(network, samples, labels, answer)))
    with ExitStack() as stack:
        workplace = Workplace(given_or_new(runtime, stack), executor, stack.enter_context(reporting(progress)))
        name, given = _one_candidate(candidate, network, workplace.runtime)
        search, ceiling, interrupted = Search(_as_it_runs(given), workplace.runtime), math.nan, False
        given_form = search.path[0].candidate
        if not search.path[0].placed:
            raise InputError(f"{name} takes none of the layers of {given.network.name}, so there is nothing to repair")
        try:
            scorer = Scorer(network, held_out, metric, answer, workplace)
            mender = Mender(network, given_form.network, [inputs for inputs, _ in fitted_to], workplace)
            ceiling = scorer.ceiling
            search.start(scorer.score, may_fail=target is not None)
            search.mend(mender, None if target is None else min(target, ceiling))
        except (KeyboardInterrupt, Cancelled):
            interrupted = True
        except LinkLost as error:
            if len(search.path) == 1:
                raise
            interrupted = True
            warn(f"The repair stopped early. {error}")
    return Repair(
        name,
        given,
        search.path,
        metric=metric if isinstance(metric, str) else getattr(metric, "__name__", "metric"),
        target=target,
        ceiling=ceiling,
        counts=(len(fitted_to), len(held_out)),
        interrupted=interrupted,
    )


def _check_target(metric: Metric, target: object) -> None:
    if target is None:
        return
    if isinstance(target, bool) or not isinstance(target, Real) or math.isnan(target):
        raise InputError(f"target must be a number, not {target!r}")
    if isinstance(metric, str) and float(target) > 1:
        raise InputError(f"The {metric} is at most 1, so a target of {target} cannot be met. 95% is written 0.95.")


def _split(samples: Samples) -> tuple[Samples, Samples]:
    """At random, since data sets are often sorted by class, but alike every time."""
    if len(samples) < 2:
        raise InputError("Repairing needs at least two samples: some to fit to, and some to check on. 100 are plenty.")
    for index, (inputs, _) in enumerate(samples):
        if not all(np.isfinite(array).all() for array in inputs.values()):
            raise InputError(f"Sample {index} holds NaN or an infinity")
    shuffled = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
    held_out = math.ceil(HELD_OUT * len(samples))
    return shuffled[held_out:], shuffled[:held_out]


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
