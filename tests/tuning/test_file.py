import codecs
import copy
import errno
import json
import os
import random
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from tuning_helpers import assert_is_right, convolutions, entries_in, gpu

import nnkit as nk
from nnkit.tuning import file as file_module
from nnkit.tuning.file import Entry, ForeignContent, Key, TuningFile, decode, encode
from nnkit.tuning.search import KernelTester

ONE = convolutions(8, 24)
MUTATIONS = int(os.environ.get("NNKIT_MUTATIONS", "2000"))
WRITER = """
import sys
from nnkit.tuning.file import Entry, Key
from nnkit.tuning.file import TuningFile

path, device, count = sys.argv[1:]
for number in range(int(count)):
    TuningFile(path).add([Entry(Key(device, "driver", str(number), "shape" * 200), 1, {"rows": 2}, 2.0, 1.0)])
    print(number, flush=True)
"""


def entry(device="elsewhere", level=1, rows=2):
    return Entry(Key(device, "driver", "digest", "shape"), level, {"rows": rows, "work_group": [1, 1]}, 2.0, 1.0)


def load(path, level=0):
    return nk.Runtime().load(ONE, gpu(TuningLevel=level, TuningFile=path))


def start_writer(path, device, count):
    return subprocess.Popen([sys.executable, "-c", WRITER, path, device, str(count)], stdout=subprocess.PIPE)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mes réglages.json"


@pytest.fixture
def tuned(rigged, path):
    load(path, 1)
    return path


def test_entries_of_other_devices_are_kept_and_not_used(tuned):
    tuned.write_text(tuned.read_text().replace('"driver": "', '"driver": "older '))
    (other,) = entries_in(tuned)
    assert not load(tuned, 1).tuning.trials.empty
    assert len(entries_in(tuned)) == 2
    assert other in entries_in(tuned)


def test_a_merge_keeps_the_higher_level_and_then_the_newer(path):
    for level, rows in [(2, 1), (2, 2), (1, 3)]:
        TuningFile(path).add([entry(level=level, rows=rows)])
    assert list(TuningFile(path).read().values()) == [entry(level=2, rows=2)]


def test_processes_that_write_at_once_lose_nothing(path):
    for writer in [start_writer(path, device, 25) for device in "abc"]:
        writer.communicate()
    assert len(TuningFile(path).read()) == 75


@pytest.mark.parametrize("written", [3, 40])
def test_a_killed_writer_leaves_a_valid_file_and_no_lock(path, written):
    with start_writer(path, "a", 10**6) as writer:
        for _ in range(written):
            writer.stdout.readline()
            TuningFile(path).read()  # nor does a reader ever see half a file
        writer.kill()
    TuningFile(path).add([entry()])
    assert len(TuningFile(path).read()) > written


@pytest.mark.slow
def test_a_process_killed_while_it_tunes_leaves_what_it_had_found(path):
    script = f"""
import os, signal, pathlib, nnkit as nk
from tuning_helpers import convolutions, entries_in, gpu
path = pathlib.Path({str(path)!r})
def listen(*_):
    if path.exists() and entries_in(path):
        os.kill(os.getpid(), signal.SIGKILL)
nk.Runtime().load(convolutions(8, 24, 40), gpu(TuningLevel=1, TuningFile=path), progress=nk.Progress(listen))
"""
    tests = Path(__file__).parents[1]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [tests / "support", tests.parent]))}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == -9
    model = nk.Runtime().load(convolutions(8, 24, 40), gpu(TuningFile=path))
    assert list(model.tuning.kernels.origin) == ["file"]


@pytest.mark.parametrize("content", [b"", b" \r\n", codecs.BOM_UTF8])
def test_an_empty_file_has_no_entries(rigged, path, content):
    path.write_bytes(content)
    assert load(path).tuning.kernels.empty
    assert path.read_bytes() == content
    load(path, 1)
    assert len(entries_in(path)) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_reads_the_same(encoding):
    edited = json.dumps(json.loads(encode([entry()])), indent="\t", sort_keys=True).replace("\n", "\r\n")
    assert list(decode(edited.encode(encoding)).values()) == [entry()]


VALID = encode([entry()]).decode()
FOREIGN = {
    "lws wbsm\nconvolution_3x3_f32;4;2;1;0\n": "Compute Library",
    "G71_MP8_gemm_mm_f32_64_49;8;1;1\r\n": "Compute Library",
    VALID.replace('"version": 1', '"version": 2'): "version 2, from a newer nnkit",
    VALID[:-20]: "damaged",
    '{"name": "my notes"}': "another kind",
    "[" * 100_000: "damaged",
    VALID.replace('"rows": 2', '"rows": "2\\n#include </etc/passwd>"'): "entry 1 has an invalid schedule",
    VALID.replace('"rows": 2', '"rows": -1'): "entry 1 has an invalid schedule",
    VALID.replace("2.0", "NaN"): "entry 1 has an invalid default_ms",
}


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("content", FOREIGN, ids=list(FOREIGN.values()))
def test_a_damaged_or_foreign_file_warns_once_and_is_never_overwritten(rigged, path, content, level):
    path.write_bytes(content.encode())
    with nk.Runtime() as runtime:
        with pytest.warns(nk.NnkitWarning, match=FOREIGN[content]) as caught:
            model = runtime.load(ONE, gpu(TuningLevel=level, TuningFile=path))
        assert len(caught) == 1
        assert_is_right(model)
        with pytest.raises(nk.NnkitError, match=FOREIGN[content]):
            runtime.save_tuning(path)
    assert path.read_bytes() == content.encode()
    assert list(path.parent.iterdir()) == [path]


def test_a_file_that_turns_foreign_during_the_search_is_left_alone(rigged, path):
    def spoil(stage, *_):
        if stage == "Tuning kernels":
            path.write_text("my notes")

    with pytest.warns(nk.NnkitWarning, match="not JSON"):
        nk.Runtime().load(ONE, gpu(TuningLevel=1, TuningFile=path), progress=nk.Progress(spoil))
    assert path.read_text() == "my notes"


def test_a_file_past_the_limit_is_not_read(path):
    with path.open("wb") as file:
        file.truncate(file_module.MAX_BYTES + 1)
    with pytest.raises(nk.NnkitError, match="larger than 64 MiB"):
        TuningFile(path).read()


def test_a_schedule_that_is_no_candidate_never_reaches_a_kernel(tuned):
    tuned.write_text(re.sub(r'("schedule": \{"\w+": )\w+', r"\g<1>77777", tuned.read_text()))
    with pytest.warns(nk.NnkitWarning, match="ignored.*77777"):
        model = load(tuned)
    assert "77777" not in model.kernel_sources["conv_0"]
    assert_is_right(model)


@pytest.mark.parametrize(
    ("name", "cause"), [("no/such.json", "no folder"), (".", "is a folder"), ("x" * 300, "too long")]
)
def test_an_unwritable_path_is_an_error_before_any_trial(tmp_path, monkeypatch, name, cause):
    monkeypatch.delattr(KernelTester, "time")
    with pytest.raises(nk.NnkitError, match=cause):
        load(tmp_path / name, 1)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_is_a_clear_error_that_loses_nothing(rigged, path, monkeypatch, code):
    TuningFile(path).add([entry()])

    def refuse(_):
        raise OSError(code, os.strerror(code))

    def fill_disk(stage, *_):
        if stage == "Tuning kernels":
            disk.setattr(os, "fsync", refuse)

    with nk.Runtime() as runtime:
        with monkeypatch.context() as disk, pytest.raises(nk.NnkitError, match=f"réglages.json: {os.strerror(code)}"):
            runtime.load(ONE, gpu(TuningLevel=1, TuningFile=path), progress=nk.Progress(fill_disk))
        assert path.read_text() == VALID
        assert not list(path.parent.glob(".*.tmp"))
        runtime.save_tuning(path)
    assert len(entries_in(path)) == 2


def test_a_file_with_every_answer_need_not_be_writable(tuned, monkeypatch):
    monkeypatch.delattr(TuningFile, "add")
    assert list(load(tuned, 1).tuning.kernels.origin) == ["file"]


def test_the_home_folder_a_link_and_permissions_are_respected(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "real.json").touch(0o640)
    (tmp_path / "link.json").symlink_to("real.json")
    TuningFile("~/link.json").add([entry()])
    assert (tmp_path / "real.json").read_text() == VALID
    assert (tmp_path / "real.json").stat().st_mode & 0o777 == 0o640


def mutated(content, rng):
    """Either some bytes are changed, or one value in the JSON."""
    if rng.random() < 0.5:
        start = rng.randrange(len(content))
        return content[:start] + rng.randbytes(rng.randrange(3)) + content[start + rng.choice([0, 1, 1, 9, 10**6]) :]
    document = holder = json.loads(content)
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not isinstance(holder[key], dict | list) or not holder[key] or rng.random() < 0.15:
            break
        holder = holder[key]
    odd = [None, True, -1, 0, 3, 64, 10**400, 1.5, float("nan"), "", "1); }", "\ud800", [], [[1]], {}, {"rows": {}}]
    holder[key] = copy.deepcopy(rng.choice(odd))
    return json.dumps(document).encode()


def test_a_mutated_file_is_refused_or_else_survives_a_round_trip():
    rng, refused = random.Random(0), 0
    for _ in range(MUTATIONS):
        try:
            entries = decode(mutated(encode([entry("a"), entry("b")]), rng))
        except ForeignContent:
            refused += 1
        else:
            assert decode(encode(entries.values())) == entries
    assert 0 < refused < MUTATIONS


def test_a_model_is_right_whatever_was_done_to_its_file(tuned):
    rng, content = random.Random(1), tuned.read_bytes()
    with nk.Runtime() as runtime, warnings.catch_warnings(action="ignore", category=nk.NnkitWarning):
        for _ in range(MUTATIONS // 20):
            tuned.write_bytes(mutated(content, rng))
            assert_is_right(runtime.load(ONE, gpu(TuningFile=tuned)))
