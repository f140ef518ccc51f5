"""`check_backend`."""

import os
import random
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.candidates.candidate import Candidate
from nnkit.comparison.comparator import Comparator
from nnkit.comparison.findings import FALLBACK, LayerFinding
from nnkit.errors import BackendError, InputError, suggest
from nnkit.judging.standard import FAULT
from nnkit.judging.tolerance import Tolerance
from nnkit.progress import Progress, reporting
from nnkit.runtime import Backend, BackendOptions, Config, Runtime, given_or_new
from nnkit.runtime.plugins.discovery import LIBRARY_NAME, search_paths
from nnkit.runtime.plugins.loading import PluginSet
from nnkit.testing.cases import Case, Template, make_case
from nnkit.testing.catalogue import all_templates
from nnkit.testing.report import BackendReport, Outcome


def check_backend(
    backend: Any,
    *,
    options: BackendOptions | Iterable[BackendOptions] = (),
    operators: str | Iterable[str] | None = None,
    dtypes: str | Iterable[str] | None = None,
    cases: int | None = None,
    steps: float | None = None,
    of_range: float | None = None,
    seed: int = 0,
    runtime: Runtime | None = None,
    progress: Progress | None = None,
) -> BackendReport:
    """Generates layers, edge cases included, and compares those that the backend accepts with CpuRef.

    `backend` is an id, a `Backend` subclass, instance or factory, or a plug-in file. `operators` and `dtypes` narrow
    what is generated, and `cases` is the most to run for each operator. Each is judged as by `compare`, and
    `steps` and a share `of_range` are its `tolerance`.
    """
    if cases is not None and not (isinstance(cases, Integral) and cases >= 1):
        raise InputError(f"cases must be at least 1, but is {cases!r}")
    if not all(limit is None or (isinstance(limit, Real) and limit >= 0) for limit in (steps, of_range)):
        raise InputError(f"steps and of_range must be numbers, 0 or more, but are {steps!r} and {of_range!r}")
    if not (isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"seed must be an integer, 0 or more, but is {seed!r}")
    tolerance = Tolerance(steps, of_range)
    chosen = _choose(operators, dtypes, int(seed) if cases else None)
    with ExitStack() as stack:
        runtime = given_or_new(runtime, stack)
        if not _is_id(backend):
            backend, runtime = _adopt(backend, runtime, stack)
        config = Config(dict.fromkeys([backend, "CpuRef"]), options)
        try:
            runtime.start(backend, config.options)
        except BackendError as error:
            raise BackendError(f"{backend} is unavailable: {error}") from error
        outcomes, tried = [], Counter[str]()
        for template, dtype in stack.enter_context(reporting(progress)).track(f"Checking {backend}", chosen):
            if tried[template.op] != cases:
                case = make_case(template, dtype, seed)
                outcomes.append(_judge(case, runtime, config, tolerance))
                tried[template.op] += outcomes[-1].verdict != "refused"
    return BackendReport(backend, outcomes)


def _choose(operators: object, dtypes: object, shuffle_seed: int | None) -> list[tuple[Template, str]]:
    templates = all_templates()
    pairs = [(template, dtype) for template in templates for dtype in template.dtypes]
    if shuffle_seed is not None:  # so that a few cases of an operator are varied ones
        random.Random(shuffle_seed).shuffle(pairs)
    wanted_ops = _among(operators, {template.op for template in templates}, "operator")
    wanted_dtypes = _among(dtypes, {dtype for _, dtype in pairs}, "type")
    chosen = [(template, dtype) for template, dtype in pairs if template.op in wanted_ops and dtype in wanted_dtypes]
    if not chosen:
        raise InputError(f"There are no cases of {sorted(wanted_ops)} on {sorted(wanted_dtypes)}")
    return sorted(chosen, key=lambda pair: pair[0].op)


def _among(given: object, known: Collection[str], kind: str) -> Collection[str]:
    if given is None:
        return known
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = [getattr(item, "__name__", str(item)) for item in listed]  # nk.ops.Addition and np.int8 work too
    for name in names:
        if name not in known:
            raise InputError(f"There are no cases for the {kind} {name!r}. {suggest(name, sorted(known))}")
    return names


def _is_id(backend: object) -> bool:
    return isinstance(backend, str) and not (backend.endswith(".py") or LIBRARY_NAME.fullmatch(backend))


def _adopt(backend: object, runtime: Runtime, stack: ExitStack) -> tuple[str, Runtime]:
    """The id of a backend that need not be registered, and a runtime like the given one that has it."""
    recipe = runtime.recipe()
    plugins = PluginSet({"CpuRef": recipe.registrations["CpuRef"]}, strict=True)
    stack.callback(plugins.release)
    if isinstance(backend, str | os.PathLike):
        plugins.add_file(*search_paths(Path(backend)))
    elif isinstance(backend, Backend) or callable(backend):
        name = getattr(backend, "__name__", type(backend).__name__)
        plugins.add_object("CpuRef (given)" if name == "CpuRef" else name, backend)
    else:
        raise InputError(f"Expected a backend's id, class, instance or plug-in file, but {backend!r} came")
    extended = replace(recipe, registrations=recipe.registrations | plugins.scope)
    return plugins.ids[0], stack.enter_context(extended.build())


def _judge(case: Case, runtime: Runtime, config: Config, tolerance: Tolerance) -> Outcome:
    """`config` has the backend, and then CpuRef to catch what it refuses."""
    findings: list[LayerFinding] = []
    with ExitStack() as stack:
        candidates = {"": Candidate(case.network, config)}
        comparator = Comparator(runtime, Candidate(case.network), candidates, tolerance, stack, Progress())
        for inputs in case.inputs:
            found = comparator.compare(inputs, Progress(), in_depth=False)[1][""]
            if found.failure and not found.having(FAULT):
                return Outcome(case, FAULT, found.failure)
            findings += found.layers
            if found.having(FALLBACK):
                return Outcome(case, "refused", findings[-1].cause.explanation)
    run, worst = max(enumerate(findings), key=lambda pair: (pair[1].verdict == FAULT, pair[1].isolated.error))
    return Outcome(case, worst.verdict, _detail(worst, run), *worst.isolated[:2])


def _detail(finding: LayerFinding, run: int) -> str:
    evidence, (error, unit), (limit, reason) = finding.evidence, finding.isolated[:2], finding.judgement.limit
    if finding.verdict != FAULT:
        return reason if error else ""
    if finding.judgement.breach:
        return finding.cause.explanation
    actual, expected = evidence.actual[evidence.tensor], evidence.expected[evidence.tensor]
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        distances = np.where(differs, np.abs(actual.astype(np.result_type(actual, np.float64)) - expected), 0)
    where = np.unravel_index(distances.argmax(), distances.shape)
    why = f" It {finding.cause.explanation}." if finding.cause.explanation else ""
    return (
        f"Off by {error:.4g} {unit}, where {limit:g} is allowed{f': {reason}' * bool(reason)}. "
        f"{differs.sum()} of {differs.size} values differ. On inputs[{run}], {evidence.tensor}{[*map(int, where)]} "
        f"is {actual[where]!s} and should be {expected[where]!s}.{why}"
    )
