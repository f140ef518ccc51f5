import pytest

from nnkit.backends.gpu_acc.task import Task
from nnkit.backends.gpu_acc.tuning import WholePlan
from nnkit.tuning import tuner
from nnkit.tuning.search import KernelTester


@pytest.fixture
def rigged(monkeypatch):
    """Each level adds one candidate, to spare builds, and the clock says that any is twice as fast as the default.

    Later kernels take longer, and winners help the whole model.
    """
    candidates = Task.candidates
    monkeypatch.setattr(Task, "candidates", lambda task, level: candidates(task, level)[: level + 1])
    monkeypatch.setattr(KernelTester, "time", lambda tester, program: 2e-3 if program is tester.default else 1e-3)
    monkeypatch.setattr(WholePlan, "kernel_seconds", lambda _, schedules: range(1, len(schedules) + 1))
    monkeypatch.setattr(tuner, "is_faster", lambda *_: True)
