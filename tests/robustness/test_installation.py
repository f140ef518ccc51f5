"""What an installed nnkit holds, and what importing it costs."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_importing_loads_nothing_heavy():
    loaded = run(sys.executable, "-c", "import sys, nnkit; print(*sys.modules)").split()
    packages = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert {name for name in packages if not name.startswith("_")} <= {"nnkit", "numpy", "sitecustomize"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


@pytest.mark.slow
def test_the_wheel_holds_the_package_with_its_data_and_the_tutorials(wheel):
    sources = [path for path in (ROOT / "nnkit").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    expected = {path.relative_to(ROOT).as_posix() for path in sources}
    expected |= {f"nnkit/tutorials/{path.name}" for path in (ROOT / "notebooks").glob("*.ipynb")}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected | {"nnkit/py.typed"}


@pytest.mark.slow
def test_the_wheel_works_in_a_fresh_environment_with_no_opencl_driver(wheel, tmp_path):
    (no_drivers := tmp_path / "vendors").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "OCL_"))}
    outside = {"cwd": tmp_path, "env": environment | {"OCL_ICD_VENDORS": str(no_drivers)}}
    python, nnkit = (tmp_path / "venv" / "bin" / name for name in ("python", "nnkit"))
    run(sys.executable, "-m", "venv", "--without-pip", "venv", **outside)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile", wheel, **outside)

    printed = run(nnkit, "compare", **outside)
    assert all(f"\n{backend}: " in printed for backend in ("EthosnRef", "TosaRef"))
    assert "pocl" in run(nnkit, "backends", **outside)
    run(nnkit, "lab", "--copy-only", "--dir", "tutorials", **outside)
    assert (tmp_path / "tutorials" / "01_quickstart.ipynb").exists()
    run(python, "-c", "import nnkit as nk; nk.testing; nk.Workbench(nk.examples.network()).close()", **outside)
