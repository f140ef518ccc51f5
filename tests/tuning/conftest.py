import pytest

from nnkit.backends.gpu_acc.task import Task
from nnkit.backends.gpu_acc.tuning.bench import Bench


@pytest.fixture
def rigged(monkeypatch):
    """Each level adds one candidate, to spare builds, and the clock says that any is twice as fast as the default."""
    candidates = Task.candidates
    monkeypatch.setattr(Task, "candidates", lambda task, level: candidates(task, level)[: level + 1])
    monkeypatch.setattr(Bench, "time", lambda bench, program: 2e-3 if program is bench.default else 1e-3)
