"""What a fresh process runs on behalf of a forked worker."""

from nnkit.api.evaluation_workers import work


def answer(request: tuple) -> object:
    return work(*request)
