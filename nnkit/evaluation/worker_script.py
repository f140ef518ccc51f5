"""What a `WorkProcess` runs."""

from nnkit.evaluation.workers import work


def answer(request: tuple) -> object:
    return work(*request)
