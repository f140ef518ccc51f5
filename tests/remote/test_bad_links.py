"""Links that drop, freeze or damage bytes, and replies that make no sense. They give errors, never wrong results."""

import json
import random

import psutil
import pytest
from far_side import kill_and_wait, over_bad_link

import nnkit as nk
from nnkit.errors import collecting_warnings
from nnkit.runtime.proxy import frames, plain, process

NET, IMAGE = nk.examples.network(), nk.examples.sample()
NONSENSE = [None, True, -1, 2**70, 1e308, "", "answer", "conv_1", [], [[]], {}, {"a": 1}, ["x"] * 3]


def drop_link():
    (ssh,) = (child for child in psutil.Process().children() if child.name() == "ssh")
    kill_and_wait(ssh)


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["kill", "flip", "drop", "insert"])
@pytest.mark.parametrize("seed", range(4))
def test_trouble_at_a_seeded_moment_is_an_error_and_leaves_nothing(sshd, python, trouble, seed):
    offset = int(40 * 2500 ** random.Random(f"{trouble} {seed}").random())  # from the greeting to the last run
    command = over_bad_link(trouble, offset, ["ssh", "board", python])
    with pytest.raises(nk.NnkitError, match="no link to pi"), nk.remote(command=command, name="pi"):
        nk.compare(NET, IMAGE, "CpuRef@pi")
    assert sshd.leftovers() == []


@pytest.mark.slow
def test_a_link_that_falls_silent_is_an_error(sshd, python, monkeypatch):
    monkeypatch.setattr(process, "SILENCE_SECONDS", 3)
    with nk.remote(command=over_bad_link("freeze", 9000, ["ssh", "board", python]), timeout=None):
        with pytest.raises(nk.NnkitError, match="nothing has come for 3 s"):
            nk.compare(NET, IMAGE, "CpuRef@remote")
        assert sshd.leftovers() == []


def test_a_command_that_never_answers_is_an_error(monkeypatch):
    monkeypatch.setattr(process, "START_SECONDS", 0.2)
    monkeypatch.setattr(process, "PARTING_SECONDS", 0.1)
    with pytest.raises(nk.NnkitError, match="did not answer"), nk.remote(command=["sh", "-c", "exec sleep 99"]):
        pass


@pytest.mark.slow
def test_results_so_far_are_kept_and_the_next_load_connects_again(sshd, python):
    def samples():
        yield from [IMAGE] * 2
        drop_link()
        yield IMAGE

    stages = []

    def drop_when_compared(stage, *_):
        if stage == "Comparing EthosnRef" and not stages:
            stages.append(drop_link())

    with nk.remote("board", python=python):
        with pytest.warns(nk.NnkitWarning, match="stopped after 2 samples. There is no link to board"):
            evaluation = nk.evaluate(NET, samples(), "CpuRef@board")
        assert (evaluation.count, evaluation.interrupted) == (2, True)
        with pytest.warns(nk.NnkitWarning, match="CpuRef@board is not judged"):
            result = nk.compare(NET, IMAGE, ["EthosnRef", "CpuRef@board"], progress=nk.Progress(drop_when_compared))
        assert (result.agrees, set(result.layers.candidate)) == (False, {"EthosnRef"})
        assert "no link to board" in " ".join(str(result).split())
    assert sshd.leftovers() == []


def spoilt(value, rng):
    """With one part replaced."""
    if isinstance(value, list | dict) and value and rng.random() < 0.85:
        key = rng.choice(list(value)) if isinstance(value, dict) else max(rng.choices(range(len(value)), k=2))
        value[key] = spoilt(value[key], rng)
        return value
    return rng.choice(NONSENSE)


@pytest.mark.slow
def test_well_framed_nonsense_gives_only_nnkits_errors(python, plugins, monkeypatch):
    rng, errors, victims = random.Random(0), 0, []

    def decode(header):
        message = json.loads(header)
        if message[0] in ("answer", "at") and victims and (len(header) > 200 or victims.pop()):
            victims.clear()
            message[1] = spoilt(message[1], rng)
        return message

    monkeypatch.setattr(plain, "decode", decode)
    with nk.remote(command=[python], plugins=plugins, timeout=5):
        for turn in range(24):
            victims[:] = [True] + [False] * (rng.randrange(14) if turn % 2 else 99)
            with collecting_warnings(), nk.Runtime() as runtime:
                try:
                    model = runtime.load(NET, ["EthosnRef@remote", "CpuRef@remote"])
                    assert [array.shape for array in model.run(IMAGE).values()] == [(1, 10)]
                except nk.NnkitError:
                    errors += 1
                victims.clear()
    assert errors > 12


def read_from(content):
    rest = bytearray(content)

    def read(size):
        chunk, rest[:size] = bytes(rest[:size]), b""
        if len(chunk) < size:
            raise EOFError
        return chunk

    return read


def test_every_flipped_bit_of_a_message_is_noticed():
    message = b"".join(frames.pack(b'["answer", 1]', b"payload"))
    assert frames.unpack(read_from(message), b"", 99, 99) == (b'["answer", 1]', b"payload")
    for bit in range(8 * len(message)):
        flipped = (int.from_bytes(message) ^ 1 << bit).to_bytes(len(message))
        with pytest.raises(frames.Damaged):
            frames.unpack(read_from(flipped), b"", 99, 99)


def test_a_size_that_was_not_asked_for_is_refused_before_it_is_read():
    start, _ = frames.pack(b"[]", bytes(100))
    with pytest.raises(frames.Damaged, match="larger than"):
        frames.unpack(read_from(start), b"", 99, 99)
