"""The tutorial that needs PyTorch."""

import pytest
from tutorials import run, tutorial, with_own_files

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

NAME = "08_from_pytorch"
FINDS_THE_BIAS = "assert list(outdated.layers.cause[outdated.layers.verdict == 'fault']) == ['wrong bias']"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_runs_twice_in_one_kernel_and_its_buttons_work(tmp_path):
    checks = "assert checked.passed and checked.scores.accuracy[0] > 0.7", FINDS_THE_BIAS
    buttons = "assert bench.run('Compare').agrees", "assert bench.run('Evaluate').count == 100"
    assert run(tutorial(NAME), *checks, *buttons, times=2) == []
    assert list(tmp_path.iterdir()) == []


def test_it_takes_the_readers_own_module_as_it_says():
    torch.manual_seed(0)
    nn = torch.nn
    torch.save(nn.Sequential(nn.Conv2d(1, 4, 5, 3), nn.ReLU(), nn.Flatten(), nn.Linear(256, 10)), "model.pt")
    assert run(with_own_files(NAME), "assert checked.count == 8", FINDS_THE_BIAS) == []
