"""Where PoCL's threads run."""

import os
import subprocess
import sys

import pytest
from devices import posing_as

from nnkit.backends.gpu_acc import driver

SCRIPT = """
import os, sys
os.sched_setaffinity(0, map(int, sys.argv[1:]))
from nnkit.backends.gpu_acc.device import choose_device

before = dict(os.environ)
choose_device()
assert os.environ == before
print(*sorted({",".join(map(str, os.sched_getaffinity(int(task)))) for task in os.listdir("/proc/self/task")}))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cores", "settings", "masks"),
    [("0 1", {}, "0 0,1 1"), ("0", {}, "0"), ("1", {}, "1"), ("0 1", {"POCL_AFFINITY": "0"}, "0,1")],
)
def test_threads_get_a_core_each_and_none_that_the_process_may_not_use(cores, settings, masks):
    if not (posing_as().can_chain and sys.platform == "linux" and os.sched_getaffinity(0) >= {0, 1}):
        pytest.skip("this needs PoCL on Linux, and its first two cores")
    command = [sys.executable, "-c", SCRIPT, *cores.split()]
    clean = {name: value for name, value in os.environ.items() if not driver.POCL_THREAD_SETTING.fullmatch(name)}
    assert subprocess.check_output(command, env=clean | settings, text=True).strip() == masks


def test_nothing_is_pinned_where_the_system_forbids_it(monkeypatch):
    def forbidden(*_):
        raise PermissionError

    monkeypatch.setattr(os, "sched_setaffinity", forbidden, raising=False)
    assert driver.pocl_thread_settings() == {}
