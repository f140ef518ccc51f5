"""Other machines, all on this one: a Python without nnkit, an sshd on loopback, and plug-ins to send there."""

import getpass
import os
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from held_ports import hold_port

FAULTY = """\
import ctypes, os, sys, time
import numpy as np
import nnkit as nk

print("a plug-in that prints as it loads")

class Faulty(nk.Backend):
    options = (nk.Option("Fault", ""), nk.Option("Victim", "conv_2"), nk.Option("Note", ""))

    def probe(self):
        return f"process {os.getpid()}"

    def is_layer_supported(self, layer):
        if self.is_due(layer, "crash when asked"):
            ctypes.string_at(0)
        return nk.Support(True)

    def create_workload(self, layer):
        if self.is_due(layer, "crash when compiling"):
            os.abort()
        if self.is_due(layer, "unwritten"):
            return nk.Workload(layer.reference, run_into=lambda inputs, outputs: None)
        return lambda *arrays: self.compute(layer, arrays)

    def is_due(self, layer, fault):
        return layer.name == self.settings["Victim"] and self.settings["Fault"] == fault

    def compute(self, layer, arrays):
        os.write(1, b"and as it runs\\n")
        outputs = layer.reference(*arrays)
        if self.is_due(layer, "crash"):
            ctypes.string_at(0)
        if self.is_due(layer, "crash once") and not os.path.exists(self.settings["Note"]):
            open(self.settings["Note"], "x").close()
            ctypes.string_at(0)
        if self.is_due(layer, "exit"):
            os._exit(3)
        if self.is_due(layer, "raise"):
            raise KeyError("no such tile")
        if self.is_due(layer, "hang"):
            time.sleep(1000)
        if self.is_due(layer, "slow"):
            time.sleep(0.05)
        if self.is_due(layer, "overwrite"):
            ctypes.memset(arrays[0].ctypes.data, 7, arrays[0].nbytes)
        if self.is_due(layer, "shift"):
            return (np.roll(outputs[0], 1, axis=2),)
        return outputs

def get_backend_id(): return "Faulty"
def get_version(): return (1, 0)
def backend_factory(): return Faulty()
"""


def write_faulty(folder):
    (folder / "Test_Faulty_backend.py").write_text(FAULTY)
    return folder


def faulty(backend_id, fault, **options):
    import nnkit as nk

    return nk.Config([backend_id, "CpuRef"], nk.BackendOptions(backend_id, Fault=fault, **options))


def bare_python(folder, with_numpy=True):
    """A Python that has numpy and nothing else."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for path in Path(np.__file__).parents[1].glob("numpy*") if with_numpy else ():
        (packages / path.name).symlink_to(path)
    return folder / "bin/python"


@dataclass
class Sshd:
    """`bin` holds an `ssh` that knows it as `board`, and as `stranger` without its key. `tmp` is its TMPDIR."""

    bin: Path
    tmp: Path
    process: psutil.Process

    def leftovers(self, seconds=10):
        """The files and processes that are still there after this long."""
        due = time.monotonic() + seconds
        while (found := [*self.tmp.iterdir(), *self._processes()]) and time.monotonic() < due:
            time.sleep(0.05)
        return found

    def _processes(self):
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TMPDIR", "").startswith(str(self.tmp)):
                    yield process


@contextmanager
def running_sshd(folder):
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "these tests need OpenSSH's server"
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # which it demands of root
    for name in ("bin", "tmp"):
        (folder / name).mkdir()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    holder = hold_port()
    port = holder.getsockname()[1]
    (folder / "banner").write_text("Authorized use only.\n")
    (folder / "known_hosts").write_text(f"board {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/user.pub
        AuthenticationMethods publickey
        StrictModes no
        PidFile none
        Banner {folder}/banner
        SetEnv TMPDIR={folder}/tmp HOME={folder}
        ForceCommand echo Welcome to the board; eval "$SSH_ORIGINAL_COMMAND"
    """)
    (folder / "ssh_config").write_text(f"""
        Host board
            HostKeyAlias board
        Host *
            HostName 127.0.0.1
            Port {port}
            User {getpass.getuser()}
            IdentityFile {folder}/user
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {folder}/known_hosts
            BatchMode yes
    """)
    (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n')
    (folder / "bin/ssh").chmod(0o755)
    with holder, subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", folder / "log"]) as server:
        try:
            while not ((folder / "log").exists() and "listening" in (folder / "log").read_text()):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.02)
            yield Sshd(folder / "bin", folder / "tmp", psutil.Process(server.pid))
        finally:
            server.terminate()


def kill_and_wait(process):
    """Until its own children have gone too: a far side's server still answers for a moment after its supervisor."""
    family = [process, *process.children()]
    process.kill()
    for member in family:
        with suppress(psutil.NoSuchProcess):
            while member.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)


def over_bad_link(trouble, offset, command):
    """The command behind `bad_link.py`."""
    return [sys.executable, "-I", "-S", Path(__file__).with_name("bad_link.py"), trouble, str(offset), *command]
