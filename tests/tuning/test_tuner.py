import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from tuning_helpers import assert_is_right, convolutions, entries_in, gpu

import nnkit as nk
from nnkit.backends.gpu_acc import backend
from nnkit.backends.gpu_acc.device import choose_device
from nnkit.backends.gpu_acc.planning import plan_subgraph
from nnkit.backends.gpu_acc.task import Task
from nnkit.cli import main
from nnkit.graph.subgraph import Subgraph
from nnkit.tuning import search, tuner
from nnkit.tuning.search import KernelTester

ONE, TWO = convolutions(8, 24), convolutions(8, 24, 40)


@pytest.fixture
def runtime():
    with nk.Runtime() as runtime:
        yield runtime


def tasks_of(network):
    return plan_subgraph(Subgraph.of(network, network.layers), choose_device().device).tasks


def launch_of(model):
    return model.profile(runs=1).kernels[["source", "global_size", "local_size"]].to_dict()


def test_each_levels_space_contains_the_one_below():
    for task in tasks_of(TWO):
        none, rapid, normal, exhaustive = (set(task.candidates(level)) for level in range(4))
        assert {task.default} == none < rapid < normal < exhaustive


def test_the_search_covers_tiles_vector_widths_and_work_groups():
    space = tasks_of(TWO)[1].candidates(3)
    assert all(len({getattr(each, field) for each in space}) > 1 for field in ("rows", "lanes", "work_group"))


@pytest.mark.slow
def test_tuning_keeps_integer_results_exact_and_rejects_no_real_candidate(runtime):
    net, x = nk.examples.network(), nk.examples.sample()
    model = runtime.load(net, gpu(TuningLevel=1))
    assert not set(model.tuning.trials.status) & {"wrong", "failed"}
    np.testing.assert_equal(model.run(x), runtime.load(net, "CpuRef").run(x))


def test_threads_can_tune_into_one_file(rigged, runtime, tmp_path):
    config = gpu(TuningLevel=1, TuningFile=tmp_path / "tuning.json")
    with ThreadPoolExecutor() as pool:
        for model in pool.map(lambda net: runtime.load(net, config), [ONE, TWO, TWO]):
            assert_is_right(model)
    assert len(entries_in(tmp_path / "tuning.json")) == 2


def test_a_real_search_times_its_trials_and_the_whole_model(runtime):
    model = runtime.load(ONE, gpu(TuningLevel=1))
    tuning = model.tuning
    assert len(tuning.trials) == len(tasks_of(ONE)[0].candidates(1))
    assert (tuning.trials.ms > 0).all()
    assert (tuning.trials.timings >= 5).all()
    assert (tuning.kernels.gain >= 1).all()
    assert len(tuning.runs) >= 5
    assert tuning.speedup == tuning.before_ms / tuning.after_ms > 0
    assert_is_right(model)


def test_the_winner_runs_now_and_in_a_later_runtime(rigged, tmp_path):
    path = tmp_path / "tuning.json"
    with nk.Runtime(gpu_profiling=True) as first, nk.Runtime(gpu_profiling=True) as second:
        untuned, tuned = first.load(ONE, "GpuAcc"), first.load(ONE, gpu(TuningLevel=1, TuningFile=path))
        assert list(tuned.tuning.trials.status) == ["default", "won"]
        assert list(tuned.tuning.kernels.gain) == [2]
        assert len(entries_in(path)) == 1  # while the runtime is still open

        later = second.load(ONE, gpu(TuningFile=path))
        assert later.tuning.trials.empty
        assert list(later.tuning.kernels.origin) == ["file"]
        assert launch_of(later) == launch_of(tuned) != launch_of(untuned)
        assert_is_right(later)


def test_winners_that_do_not_help_the_whole_model_are_taken_back(rigged, runtime, tmp_path, monkeypatch):
    monkeypatch.setattr(tuner, "is_faster", search.is_faster)
    monkeypatch.setattr(backend.WholePlan, "timer", lambda *_: lambda: 1.0)
    tuning = runtime.load(ONE, gpu(TuningLevel=1, TuningFile=tmp_path / "tuning.json")).tuning
    assert list(tuning.trials.status) == ["default", "within noise"]
    assert "no schedule changed" in repr(tuning)
    (entry,) = entries_in(tmp_path / "tuning.json")
    assert entry["schedule"]["rows"] == tasks_of(ONE)[0].default.rows
    assert entry["default_ms"] == entry["tuned_ms"]


@pytest.mark.parametrize(
    ("level", "seconds", "gain", "searches"),
    [
        (1, [1] * 20, 1.3, 17),
        (2, [1] * 20, 1.3, 19),
        (2, [1] * 20, 1, 10),
        (3, [1] * 20, 1, 20),
        (1, [99] + [1] * 9, 2, 4),
    ],
)
def test_the_search_goes_where_the_time_is_and_ends_early_if_it_finds_nothing(level, seconds, gain, searches):
    gains = []
    while len(gains) < len(seconds) and search.is_worth_going_on(level, seconds, gains):
        gains.append(gain)
    assert len(gains) == searches


def test_kernels_that_were_left_out_are_not_searched_by_the_next_load(rigged, runtime, monkeypatch):
    monkeypatch.setattr(backend.WholePlan, "kernel_seconds", lambda *_: [1.0, 0.0])
    monkeypatch.setattr(search, "FEWEST_SEARCHES", 1)
    assert set(runtime.load(TWO, gpu(TuningLevel=1)).tuning.trials.layer) == {"conv_0"}
    assert runtime.load(TWO, gpu(TuningLevel=1)).tuning.trials.empty


def test_only_a_higher_level_tunes_again(rigged, tmp_path):
    path = tmp_path / "tuning.json"

    def trials_and_level(level):
        with nk.Runtime() as runtime:
            trials = runtime.load(ONE, gpu(TuningLevel=level, TuningFile=path)).tuning.trials
        (entry,) = entries_in(path)
        return len(trials), entry["level"]

    assert list(map(trials_and_level, ["rapid", 1, "Normal", 1, 3])) == [(2, 1), (0, 1), (3, 2), (0, 2), (4, 3)]


def test_level_0_runs_no_trial_and_writes_nothing(runtime, tmp_path, monkeypatch):
    monkeypatch.delattr(KernelTester, "time")
    with pytest.warns(nk.NnkitWarning, match="does not exist"):
        model = runtime.load(ONE, gpu(TuningFile=tmp_path / "tuning.json"))
    assert model.tuning.trials.empty
    assert not list(tmp_path.iterdir())


def test_a_file_from_another_driver_is_said_to_be_of_no_use(rigged, tmp_path):
    network, path = convolutions(8, 16), tmp_path / "tuning.json"
    with nk.Runtime() as runtime:
        runtime.load(network, gpu(TuningLevel=1, TuningFile=path))
    path.write_text(path.read_text().replace(entries_in(path)[0]["driver"], "Another driver 1.0"))
    with nk.Runtime() as runtime:
        tuning = runtime.load(network, gpu(TuningFile=path)).tuning
    assert tuning.kernels.empty
    assert f"{path} had no usable entry" in " ".join(repr(tuning).split())


def test_an_unknown_level_warns_and_means_0(runtime):
    with pytest.warns(nk.NnkitWarning, match="TuningLevel"):
        assert runtime.load(ONE, gpu(TuningLevel=4)).tuning.trials.empty


def test_without_a_file_results_last_as_long_as_the_runtime_and_can_be_saved(rigged, runtime, tmp_path):
    runtime.load(ONE, gpu(TuningLevel=1))
    assert list(runtime.load(ONE, "GpuAcc").tuning.kernels.origin) == ["runtime"]
    runtime.save_tuning(tmp_path / "saved.json")
    assert runtime.load(ONE, gpu(TuningLevel=1, TuningFile=tmp_path / "late.json")).tuning.trials.empty
    assert entries_in(tmp_path / "late.json") == entries_in(tmp_path / "saved.json") != []
    with nk.Runtime() as other:
        assert other.load(ONE, "GpuAcc").tuning.kernels.empty


def test_identical_kernels_share_one_search(rigged, runtime):
    tuning = runtime.load(convolutions(8, 24, 24, 24, 24, 8), gpu(TuningLevel=1)).tuning
    assert tuning.kernels.uses.max() > 1
    assert len(tuning.trials) == 2 * len(tuning.kernels)


def test_single_layers_for_analysis_are_not_tuned(rigged, runtime, monkeypatch):
    model = runtime.load(TWO, gpu(TuningLevel=1))
    monkeypatch.delattr(KernelTester, "time")
    monkeypatch.setattr(Task, "key", property(lambda task: "unlike any in the fused plan"))
    assert set(model.tensors(np.zeros(TWO.inputs["x"].shape))) == {"x", "conv_0", "conv_1"}


@pytest.mark.parametrize("status", ["wrong", "failed"])
def test_a_bad_candidate_cannot_win_however_fast(rigged, runtime, monkeypatch, status):
    (task,), (impostor,) = tasks_of(ONE), tasks_of(convolutions(8, 24, seed=1))

    def kernel(schedule):
        if schedule == task.default:
            return task.kernel(schedule)
        other = impostor.kernel(schedule)
        return other if status == "wrong" else dataclasses.replace(other, source="not OpenCL")

    def plan(*arguments):
        return dataclasses.replace(plan_subgraph(*arguments), tasks=(dataclasses.replace(task, kernel=kernel),))

    monkeypatch.setattr(backend, "plan_subgraph", plan)
    model = runtime.load(ONE, gpu(TuningLevel=1))
    assert list(model.tuning.trials.status) == ["default", status]
    assert model.tuning.trials.detail[1]
    assert "wrong or failed" in model.tuning.plot().axes[0].get_legend_handles_labels()[1]
    assert_is_right(model)


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, nk.Cancelled])
def test_an_interrupt_keeps_what_was_found(rigged, runtime, tmp_path, interruption):
    config, heard = gpu(TuningLevel=1, TuningFile=tmp_path / "tuning.json"), []

    def listen(stage, done, total):
        if stage == "Tuning kernels":
            heard.append((done, total))
            if done == 3:
                raise interruption

    with pytest.raises(interruption):
        runtime.load(TWO, config, progress=nk.Progress(listen))
    assert heard == [(0, 4), (1, 4), (2, 4), (3, 4)]
    (entry,) = entries_in(tmp_path / "tuning.json")
    assert "40]" in entry["shape"]  # the heavier kernel went first

    model = runtime.load(TWO, config)
    assert list(model.tuning.kernels.origin) == ["tuned", "file"]
    assert_is_right(model)


def test_the_result_shows_itself(rigged, runtime):
    tuning, ax = runtime.load(TWO, gpu(TuningLevel=1)).tuning, Figure().subplots()
    assert "2 of 2 kernels beat the default" in repr(tuning)
    assert "conv_1" in tuning._repr_html_()
    assert tuning.plot(ax) is ax.figure
    assert [bar.get_height() for bar in ax.patches] == [2, 2, 1, 1]
    assert sum(len(line.get_xdata()) for line in ax.lines) == len(tuning.trials)


def test_a_whole_model_gain_that_noise_could_explain_is_marked(rigged, runtime):
    tuning = runtime.load(ONE, gpu(TuningLevel=1)).tuning
    for after, words in (([1.0] * 20, "(2.00x)"), ([1.0] * 11 + [3.0] * 9, "(2.00x, within noise)")):
        runs = pd.DataFrame({"before_ms": 2.0, "after_ms": after})
        assert words in repr(dataclasses.replace(tuning, runs=runs))


def test_a_model_without_gpu_layers_has_an_empty_tuning(runtime):
    tuning = runtime.load(ONE, "CpuRef").tuning
    assert tuning.trials.empty
    assert "Nothing is tuned" in repr(tuning)
    assert "Nothing is tuned" in tuning._repr_html_()
    assert tuning.plot().png()


def test_trials_outlive_the_model(rigged, runtime):
    with runtime.load(ONE, gpu(TuningLevel=1)) as model:
        pass
    assert len(model.tuning.trials) == 2
    assert math.isnan(model.tuning.before_ms)
    assert "unloaded" in repr(model.tuning)


def test_the_tune_command_writes_a_file_that_profile_uses(rigged, tmp_path, capsys):
    model, path = str(tmp_path / "one.tflite"), tmp_path / "tuning.json"
    ONE.save(model)
    assert main(["tune", model, "--level", "Normal", "--tuning-file", str(path)]) == 0
    assert "3 trials" in capsys.readouterr().out
    assert entries_in(path)[0]["level"] == 2
    assert main(["profile", model, "--runs", "2", "--tuning-file", str(path)]) == 0

    path.write_text("lws\n")
    assert main(["tune", model, "--tuning-file", str(path)]) == 2
    assert "Compute Library" in capsys.readouterr().err
