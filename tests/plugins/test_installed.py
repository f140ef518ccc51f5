"""Plug-ins that come through the entry point group."""

import sys

import pytest
from plugin_files import skipping, write_plugin

import nnkit as nk

NET = nk.examples.network()


@pytest.fixture
def install(tmp_path, monkeypatch):
    def add(entries, **plugin):
        write_plugin(tmp_path, "acme_package.py", **plugin)
        metadata = tmp_path / "acme-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[nnkit.backends]\n{entries}\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield add
    sys.modules.pop("acme_package", None)


def test_a_factory_is_imported_only_when_it_is_needed(install):
    install("Acme = acme_package:Npu")
    with nk.Runtime() as runtime:
        assert "acme_package" not in sys.modules
        assert runtime.load(NET, ["Acme", "CpuRef"]).devices["Acme"] == "first"
        info = runtime.device_spec.backends["Acme"]
        assert (info.origin, info.dynamic) == ("installed by acme", False)


def test_a_module_gives_its_own_id(install):
    install("anything = acme_package")
    assert "AcmeNpu" in nk.registry


def test_broken_ones_say_why_and_stop_nothing(install):
    install("Good = acme_package:Npu\nGone = no_such_module:Npu\nOld = acme_package\nCpuRef = x:y", version=(0, 1))
    with skipping("incompatible|'CpuRef' is taken") as warnings:
        backends = nk.Runtime().device_spec.backends
    assert len(warnings) == 2
    assert [backends[key].available for key in ("Good", "Gone", "Old", "CpuRef")] == [True, False, False, True]
    assert "no_such_module" in backends["Gone"].description
