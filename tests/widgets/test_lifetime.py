import gc
import subprocess
import sys
import textwrap
import threading

import psutil
import pytest
from ipywidgets.widgets.widget import _instances
from matplotlib.figure import Figure
from toy_backends import Endless

import nnkit as nk


def census():
    gc.collect()
    kinds = [type(thing) for thing in gc.get_objects()]
    objects = [sum(issubclass(kind, wanted) for kind in kinds) for wanted in (nk.Runtime, nk.Workbench, Figure)]
    return (
        *objects,
        len(_instances),
        threading.active_count(),
        len(psutil.Process().children()),
        len(nk.registry._listeners),
    )


def test_closing_leaves_nothing():
    def cycle():
        with nk.Workbench(backends=["TosaRef", "CpuRef"]) as bench:
            bench.run("Compare")

    cycle()
    before = census()
    cycle()
    assert census() == before


def test_a_failed_start_leaves_nothing():
    before = len(_instances)
    with pytest.raises(nk.NnkitError):
        nk.Workbench(backends="Nothing")
    assert len(_instances) == before


def test_closing_stops_the_work_but_leaves_the_users_runtime():
    backend, threads = Endless(), threading.active_count()
    with nk.dynamic_backends(Slow=lambda: backend), nk.Runtime() as runtime:
        with nk.Workbench(backends=["Slow", "CpuRef"], runtime=runtime) as bench:
            bench.run("Run", wait=False)
            assert backend.started.wait(60)
        assert threading.active_count() == threads
        assert runtime.load(bench.network).run(bench.inputs)
    with pytest.raises(nk.NnkitError, match="closed"):
        bench.run("Run")


def test_running_a_cell_again_closes_only_what_that_cell_made():
    script = """
        from IPython.core.interactiveshell import InteractiveShell
        from ipywidgets.widgets.widget import _instances

        shell, counts = InteractiveShell.instance(), []
        shell.run_cell("import nnkit as nk; made = []; other = nk.widgets.BackendPicker()", cell_id="a").raise_error()
        for edit in range(3):
            shell.run_cell(f"made.append(nk.Workbench(backends='CpuRef'))  # {edit}", cell_id="b").raise_error()
            counts.append(len(_instances))
        assert len(set(counts)) == 1, counts
        assert [bench.closed for bench in shell.user_ns["made"]] == [True, True, False]
        assert not shell.user_ns["other"].closed
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)
