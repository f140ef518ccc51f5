"""`nk.evaluate`."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sized
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from nnkit.candidates.candidate import Candidate, default_candidates, named_candidates
from nnkit.comparison.comparator import warn_of_idle_tolerance
from nnkit.errors import Cancelled, InputError, LinkLost, warn
from nnkit.evaluation.answers import Answer
from nnkit.evaluation.data import labelled, warn_if_shifted
from nnkit.evaluation.evaluator import IMPACT_SAMPLES, Comparing
from nnkit.evaluation.result import Evaluation
from nnkit.evaluation.suspects import Suspects
from nnkit.evaluation.workers import Workplace
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.judging.tolerance import Tolerance, ToleranceLike
from nnkit.progress import Progress, reporting
from nnkit.runtime import ConfigLike, Runtime, given_or_new
from nnkit.tensor import Arrays


def evaluate(
    network: NetworkLike,
    samples: Iterable[Any],
    candidates: Any = None,
    *,
    labels: Iterable[Any] | None = None,
    reference: ConfigLike = "CpuRef",
    runtime: Runtime | None = None,
    tolerance: ToleranceLike = None,
    answer: Answer | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    layers: bool = True,
    impact_samples: int = IMPACT_SAMPLES,
) -> Evaluation:
    """Streams samples through the candidates, as given to `compare`, for accuracy, agreement and layer statistics.

    A model's answer is the top index of its first output, and a label is an index or a one-hot row. `answer` makes
    another kind of answer from the dict of outputs, named and stored as the reference's. Labels must then equal it.
    `executor` is any `concurrent.futures.Executor`, or a Dask client. An interrupt returns the results so far.

    Each layer's impact is measured on the first `impact_samples`, and then on ever fewer; 0 leaves it out. Without
    `layers`, it goes at the speed of the runs: layers are compared only on the few samples that differ most.
    """
    network = as_network(network)
    data = labelled(network, samples, labels, answer)
    if not (isinstance(impact_samples, int) and impact_samples >= 0):
        raise InputError(f"impact_samples is a number of samples, not {impact_samples!r}")
    baseline = Candidate(network, reference)
    with ExitStack() as stack:
        workplace = Workplace(given_or_new(runtime, stack), executor, stack.enter_context(reporting(progress)))
        given, left_out = (
            default_candidates(baseline.config, workplace.runtime) if candidates is None else (candidates, {})
        )
        for backend_id, reason in left_out.items():
            warn(f"{backend_id} is not evaluated, since it is unavailable: {reason}")
        named = named_candidates(given, network, workplace.runtime)
        if any(candidate.is_dump for candidate in named.values()):
            raise InputError("A dump holds one sample, so it can be compared but not evaluated")
        job = Comparing(baseline, named, Tolerance().changed_by(tolerance), answer, bool(layers), impact_samples)
        warn_of_idle_tolerance(job.tolerance, network, named.values())
        evaluation = Evaluation(job, has_labels=labels is not None, were_named=candidates is not None)
        try:
            _run(job, data, len(samples) if isinstance(samples, Sized) else 0, workplace, evaluation)
        except (KeyboardInterrupt, Cancelled):
            evaluation.interrupted = True
        except LinkLost as error:
            if not evaluation.count:
                raise
            evaluation.interrupted = True
            warn(f"The evaluation stopped after {evaluation.count:,} samples. {error}")
    if not (evaluation.count or evaluation.interrupted):
        raise InputError("There are no samples to evaluate")
    if labels is not None and answer is None:
        rows = evaluation.samples.drop_duplicates("sample")
        warn_if_shifted(rows.label, rows.reference_answer)
    return evaluation


def _run(
    job: Comparing, data: Iterable[tuple[Arrays, Hashable]], total: int, workplace: Workplace, evaluation: Evaluation
) -> None:
    waiting: deque[tuple[Arrays, Hashable]] = deque()
    suspects = Suspects(job.candidates, has_state=bool(job.reference.network.states))

    def inputs() -> Iterator[Arrays]:
        for sample in data:
            waiting.append(sample)
            yield sample[0]

    with closing(workplace.results(job, enumerate(inputs()), "Evaluating", total)) as results:
        for result in results:
            arrays, label = waiting.popleft()
            if not job.by_layer:
                suspects.consider(evaluation.count, arrays, result)
            evaluation._add(result, label)
    for name, worst in ((name, worst) for name, worst in suspects.by_candidate.items() if worst):
        closer = replace(job, candidates={name: job.candidates[name]}, by_layer=True, impact_samples=0)
        with closing(workplace.results(closer, [suspect[:2] for suspect in worst], "Comparing layers")) as results:
            for suspect, result in zip(worst, results, strict=True):
                again = result.outcomes[name]
                evaluation._add_layers(suspect.number, name, again, suspect.why_not_explained(again))
