"""Backends that stay over several cells, each of which may run again."""

import sys
from pathlib import Path

import psutil
import pytest
from plugin_files import write_adding_plugin
from toy_backends import Absent, Biased

import nnkit as nk


def description(backend_id):
    with nk.Runtime() as runtime:
        return runtime.describe(backend_id).description


def test_keeping_again_replaces_and_only_the_last_closes():
    first = nk.dynamic_backends(Mine=Absent).keep()
    second = nk.dynamic_backends(Mine=Biased).keep()
    first.close()
    assert description("Mine") == ""
    second.keep().close()
    second.close()
    assert "Mine" not in nk.registry


def test_a_block_takes_the_place_of_what_is_kept_and_leaves_the_rest():
    nk.dynamic_backends(Mine=Absent).keep()
    other = nk.dynamic_backends(Other=Biased).keep()
    with nk.dynamic_backends(Mine=Biased):
        assert description("Mine") == ""
    assert ("Mine" in nk.registry, "Other" in nk.registry) == (False, True)
    other.close()


def test_a_kept_file_is_read_again_even_after_a_slip(tmp_path):
    kept = nk.dynamic_backends(file := write_adding_plugin(tmp_path, 1)).keep()
    assert description("Adding") == "adds 1"
    file.write_text("def (")
    with pytest.warns(nk.NnkitWarning, match="Skipped the plug-in"):
        assert "Adding" not in nk.available_backends()
    write_adding_plugin(tmp_path, 20)
    assert description("Adding") == "adds 20"
    kept.close()


def test_an_isolated_plug_ins_prints_come_here(tmp_path, capsys):
    with nk.dynamic_backends(write_adding_plugin(tmp_path, 1), isolated=True), nk.Runtime() as runtime:
        runtime.load(nk.examples.network(), ["Adding", "CpuRef"]).run(nk.examples.sample())
    assert capsys.readouterr().out == "running conv_1\n"


@pytest.mark.slow
def test_a_board_that_is_kept_again_replaces_its_connection():
    others = set(psutil.Process().children())
    for _ in range(2):
        board = nk.remote(command=[Path(sys.executable)], name="pi").keep()
        assert "numpy" in description("CpuRef@pi")
        assert len(set(psutil.Process().children()) - others) == 1
    board.close()
    assert ("CpuRef@pi" in nk.registry, set(psutil.Process().children()) - others) == (False, set())
