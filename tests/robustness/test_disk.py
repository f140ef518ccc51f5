"""Everything that writes a file says why it cannot, and leaves what was there."""

import errno
import os
from pathlib import Path

import pytest
from everyday import tiny_network

import nnkit as nk
from nnkit.cli import main

NETWORK = tiny_network()


def command(*arguments):
    def run(runtime, path):
        if main([*arguments, str(path)]) == 2:
            raise nk.NnkitError

    return run


def comparison(runtime):
    return nk.compare(NETWORK, None, "EthosnRef", runtime=runtime)


# By the name of what each writes. The tuning file has tests of its own.
WRITERS = {
    "model.tflite": lambda runtime, path: NETWORK.save(path),
    "model.tosa": lambda runtime, path: runtime.load(NETWORK, "TosaRef").export_tosa(path),
    "trace.json": lambda runtime, path: runtime.load(NETWORK).profile(runs=1).save(path),
    "report.json": lambda runtime, path: comparison(runtime).save(path),
    "reproducer": lambda runtime, path: comparison(runtime).detail().save_reproducer(path),
    "estimate.csv": command("estimate", "--output"),
    "command.tosa": command("export", "--output"),
    "command.json": command("profile", "--backends", "CpuRef", "--runs", "1", "--trace"),
    "tutorials": command("lab", "--copy-only", "--dir"),
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def complaint(name, runtime, path, capsys):
    with pytest.raises(nk.NnkitError) as raised:
        WRITERS[name](runtime, path)
    return f"{raised.value}{capsys.readouterr().err}"


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("code", "owner", "call"), [(errno.ENOSPC, os, "fsync"), (errno.EROFS, Path, "open")])
def test_a_full_or_read_only_disk(runtime, tmp_path, monkeypatch, capsys, name, code, owner, call):
    def fail(target, mode="w", *arguments, **keywords):
        if mode.startswith("r"):
            return original(target, mode, *arguments, **keywords)
        raise OSError(code, os.strerror(code))

    if "." in name:
        (tmp_path / name).write_text("earlier work")
    before, original = contents(tmp_path), getattr(owner, call)
    monkeypatch.setattr(owner, call, fail)
    message = complaint(name, runtime, tmp_path / name, capsys)
    assert os.strerror(code) in message
    assert name in message
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", WRITERS)
def test_a_path_through_a_file(runtime, tmp_path, capsys, name):
    (tmp_path / "file").touch()
    assert "Not a directory" in complaint(name, runtime, tmp_path / "file" / name, capsys)


def test_a_device_that_is_really_full():
    with pytest.raises(nk.NnkitError, match="No space left"):
        NETWORK.save("/dev/full")


@pytest.mark.parametrize("use", [nk.load, NETWORK.save])
@pytest.mark.parametrize("path", ["a\0b", "~no-such-user/model.tflite", "n" * 5000, "\ud800", "", None, 3])
def test_what_cannot_be_a_path(tmp_path, monkeypatch, use, path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nk.NnkitError):
        use(path)
    assert not contents(tmp_path)
