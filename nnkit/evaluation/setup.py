"""Telling when it is the set-up that is wrong, since no layer should be blamed for that."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache

from nnkit.candidates.candidate import Candidate
from nnkit.candidates.deployment import Deployment, outputs_among
from nnkit.comparison.comparator import deploy_reference
from nnkit.data.images import SCALINGS, contradiction
from nnkit.data.samples import Preparation, Sample
from nnkit.display.text import listed
from nnkit.errors import InputError
from nnkit.evaluation.data import Examples
from nnkit.evaluation.workers import Workplace
from nnkit.tasks.reading import Records
from nnkit.tensor import Arrays

TRIED = 32  # samples, for each other way of preparing them
POOR = 0.2  # of the way from chance to a full score; below it, other ways are tried
FEWEST_PHOTOS, FEWEST_OTHERS = 8, 20  # samples, from which a score near chance is no accident

Run = Callable[[Arrays], Arrays]


def reference_runner(reference: Candidate, workplace: Workplace, stack: ExitStack) -> Run:
    """It loads on first use, since most evaluations never need the reference in the calling process."""

    @cache
    def deployment() -> Deployment:
        return deploy_reference(reference, workplace.runtime, stack, workplace.progress)

    return lambda inputs: outputs_among(deployment().run(inputs), deployment().network)


def shift_doubt(labels: Sequence[object], answers: Sequence[object]) -> str:
    """Labels that count from 1, or lack a class for the background, are all in range and nearly all wrong."""
    pairs = zip(labels, answers, strict=True)
    shifts = Counter(label - answer for label, answer in pairs if isinstance(label, int) and isinstance(answer, int))
    shift = max((1, -1), key=shifts.__getitem__)
    if shifts[shift] < max(5, shifts.total() / 3, 4 * shifts[0]):
        return ""
    return (
        f"The labels seem to be one too {'high' if shift > 0 else 'low'}: the reference gets {shifts[0]} of "
        f"{shifts.total()} right, and would get {shifts[shift]} if each were {'less' if shift > 0 else 'more'} by "
        "1. The model's classes count from 0, and the first may be the background."
    )


def chance_doubt(examples: Examples, scored: Sequence[Records], run: Run, workplace: Workplace) -> str:
    """From the reference's own score against the labels."""
    accuracy, part, records = examples.reading.weakest(scored)
    if not accuracy < part.chance + POOR * (1 - part.chance):
        return ""
    photos = [one for one in examples if one.is_photo and one.label is not None] if examples.is_lasting else []
    has = f"The reference's own {part.metric} is only {accuracy:.1%}"
    spread = [photos[at * len(photos) // min(TRIED, len(photos))] for at in range(min(TRIED, len(photos)))]
    if photos and (better := _better_way(examples, spread, run, workplace)):
        return f"{has}, so the set-up seems wrong. {better}"
    if len(records) < (FEWEST_PHOTOS if photos else FEWEST_OTHERS) or accuracy > _by_luck(part.chance, len(records)):
        return ""
    tried = " No usual scaling or order of channels does better." * bool(photos)
    return f"{has}, which is near chance. Check how the inputs are prepared, and how the classes are numbered.{tried}"


def _by_luck(chance: float, count: int) -> float:
    return chance + 0.05 + 2 * math.sqrt(chance * (1 - chance) / count)


def _better_way(examples: Examples, samples: Sequence[Sample], run: Run, workplace: Workplace) -> str:
    reading, given = examples.reading, samples[0].preparation or Preparation()

    @cache
    def accuracy(scaling: str | None, channels: str) -> float:
        how, records = replace(given, scaling=scaling or given.scaling, channels=channels), []
        for sample in workplace.progress.track("Trying other scalings", samples):
            with suppress(InputError):  # a damaged photo, or a scaling that the input cannot hold
                inputs, frame, _ = replace(sample, preparation=how).load(examples.network)
                records.append(reading.score(reading.read(run(inputs)), reading.truths(sample.label, frame), frame))
        return max(0, reading.weakest(records)[0])

    def merit(scaling: str | None) -> float:
        """So few samples hardly tell similar scalings apart, so one against the metadata must do far better."""
        is_doubted = accuracy(scaling, given.channels) and contradiction(examples.network, scaling or given.scaling)
        return accuracy(scaling, given.channels) / (2 if is_doubted else 1)

    scaling = max([None, *SCALINGS], key=merit)
    other = "rgb" if given.channels == "bgr" else "bgr"
    channels = other if accuracy(scaling, other) > 1.1 * accuracy(scaling, given.channels) else given.channels
    best, before = accuracy(scaling, channels), accuracy(None, given.channels)
    if best < max(1.5 * before, before + 0.1, _by_luck(reading.main.chance, len(samples)) + 0.05):
        return ""
    ways = [f"scaling={scaling!r}"] * bool(scaling) + [f"channels={channels!r}"] * (channels != given.channels)
    rivals = [repr(one) for one in SCALINGS if scaling not in (None, one) and merit(one) >= 0.8 * merit(scaling) > 0]
    found = f"With {' and '.join(ways)} it has {best:.1%} on {len(samples)} of the samples, in place of {before:.1%}."
    return found + f" Try {listed(rivals)} too, which came close." * bool(rivals)
