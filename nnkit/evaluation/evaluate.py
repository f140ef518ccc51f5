"""`nk.evaluate`."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from nnkit.candidates.candidate import Candidate, default_candidates, named_candidates
from nnkit.candidates.modules import is_module, with_samples
from nnkit.comparison.comparator import warn_of_idle_tolerance
from nnkit.data.dataset import report_skipped
from nnkit.data.labels import ClassNamesLike
from nnkit.errors import Cancelled, InputError, LinkLost, warn
from nnkit.evaluation.crew import Crew
from nnkit.evaluation.data import Examples
from nnkit.evaluation.evaluator import IMPACT_SAMPLES, Comparing, Numbered
from nnkit.evaluation.result import Evaluation
from nnkit.evaluation.setup import chance_doubt, reference_runner, shift_doubt
from nnkit.evaluation.suspects import Suspects
from nnkit.evaluation.workers import Workplace
from nnkit.files import PathLike
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.judging.tolerance import Tolerance, ToleranceLike
from nnkit.progress import Progress, counted_by, reporting
from nnkit.runtime import ConfigLike, Runtime, given_or_new
from nnkit.runtime.hooks import apply_passes
from nnkit.tasks.reading import NO_ANSWERS, AnswerFunction, TaskLike

EVALUATING = "Evaluating"


def evaluate(
    network: NetworkLike,
    samples: Iterable[Any] | PathLike,
    candidates: Any = None,
    *,
    labels: Iterable[Any] | None = None,
    reference: ConfigLike = "CpuRef",
    runtime: Runtime | None = None,
    tolerance: ToleranceLike = None,
    task: TaskLike = None,
    answer: AnswerFunction | None = None,
    class_names: ClassNamesLike = None,
    min_accuracy: float | None = None,
    min_agreement: float | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    layers: bool = True,
    impact_samples: int = IMPACT_SAMPLES,
) -> Evaluation:
    """Streams samples through the candidates, as given to `compare`, for accuracy, agreement and layer statistics.

    `samples` are a `Dataset`, its path, or any inputs. What the outputs mean is read from the model, unless `task` is
    one of `nk.tasks`. `answer` makes an answer of your own from the dict of outputs, named and stored as the
    reference's, which labels must then equal. `passed` and the report go by `min_accuracy` and `min_agreement`.
    `executor` is any `concurrent.futures.Executor`, or a Dask client. An interrupt returns the results so far.

    Each layer's impact is measured on the first `impact_samples`, and then on ever fewer; 0 leaves it out. Without
    `layers`, it goes at the speed of the runs: layers are compared only on the few samples that differ most.
    """
    network, samples = (
        with_samples(network, samples, candidates) if is_module(network) else (as_network(network), samples)
    )
    examples = Examples(network, samples, labels)
    if not (isinstance(impact_samples, int) and impact_samples >= 0):
        raise InputError(f"impact_samples is a number of samples, not {impact_samples!r}")
    baseline = Candidate(network, reference)
    with ExitStack() as stack:
        runtime = given_or_new(runtime, stack)
        workplace = Workplace(
            runtime, executor, counted_by(stack.enter_context(reporting(progress)), EVALUATING, examples.total)
        )
        given, left_out = (
            default_candidates(baseline.config, workplace.runtime) if candidates is None else (candidates, {})
        )
        for backend_id, reason in left_out.items():
            warn(f"{backend_id} is not evaluated, since it is unavailable: {reason}")
        named = named_candidates(given, network, workplace.runtime)
        if any(candidate.is_dump for candidate in named.values()):
            raise InputError("A dump holds one sample, so it can be compared but not evaluated")
        warn_of_idle_tolerance(allowed := Tolerance().changed_by(tolerance), network, named.values())
        run = reference_runner(baseline, workplace, stack)
        examples.read_as(apply_passes(network, baseline.config), run, task, answer, class_names)
        job = Comparing(
            baseline, named, allowed, examples.reading, bool(layers), impact_samples, examples.first_inputs()
        )
        options = workplace.runtime.recipe(job.configs).options
        evaluation = Evaluation(
            job, examples, options, (min_accuracy, min_agreement), were_named=candidates is not None
        )
        try:
            _run(job, examples, workplace, evaluation)
            references = [sample.reference for sample in evaluation._kept]
            shift = shift_doubt([sample.label for sample in evaluation._kept], [one.brief for one in references])
            shift *= answer is None
            examples.doubt(shift or chance_doubt(examples, [one.accuracy for one in references], run, workplace))
        except (KeyboardInterrupt, Cancelled):
            evaluation.interrupted = True
        except LinkLost as error:
            if not evaluation.count:
                raise
            evaluation.interrupted = True
            warn(f"The evaluation stopped after {evaluation.count:,} samples. {error}")
    if not (evaluation.count or evaluation.interrupted):
        raise InputError("There are no samples to evaluate")
    return evaluation


def _run(job: Comparing, examples: Examples, workplace: Workplace, evaluation: Evaluation) -> None:
    waiting: deque[Numbered] = deque()
    suspects, skipped = Suspects(job.candidates, has_state=bool(job.reference.network.states)), {}

    def numbered() -> Iterator[Numbered]:
        for sample in enumerate(examples):
            waiting.append(sample)
            yield sample

    runtime, spread = workplace.runtime, None
    if runtime.is_stock(job.configs):
        spread = Crew(job, runtime.recipe(job.configs), examples.total).results
    with closing(workplace.results(job, numbered(), EVALUATING, examples.total, spread)) as results:
        for result in results:
            number, sample = waiting.popleft()
            if result.skipped:
                skipped[sample.name] = examples.skipped[sample.name] = result.skipped
                continue
            if not job.by_layer:
                suspects.consider(number, sample, result)
            evaluation._add(number, sample, result)
    report_skipped(skipped, evaluation.count)
    for name, worst in ((name, worst) for name, worst in suspects.by_candidate.items() if worst):
        closer = replace(
            job, candidates={name: job.candidates[name]}, reading=NO_ANSWERS, by_layer=True, impact_samples=0
        )
        with closing(workplace.results(closer, [suspect[:2] for suspect in worst], "Comparing layers")) as results:
            for suspect, result in zip(worst, results, strict=True):
                if result.skipped:
                    raise InputError(f"{suspect.sample.name} could not be read again: {result.skipped}")
                again = result.outcomes[name]
                evaluation._add_layers(suspect.number, name, again, suspect.why_not_explained(again))
