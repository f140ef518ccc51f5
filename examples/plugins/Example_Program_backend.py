"""Any program that takes a model and raw input files. That reaches a phone or a microcontroller with no Python.

It is called as `COMMAND model.tflite folder input_0.raw input_1.raw ...`, and must write `output_0.raw` and so on into
the folder, all in the model's order. The command is usually a script that pushes the files with adb, or flashes them.
Each call starts it anew, so a model's state does not last from one to the next.
"""

import shlex
import subprocess
import tempfile
from pathlib import Path

import nnkit as nk


class Program(nk.FileBackend):
    format = "tflite"
    options = (nk.Option("Command", "", "The program, with any arguments that come before the model."),)

    def probe(self):
        if not self.settings["Command"]:
            raise nk.BackendError("its option Command names no program")
        return self.settings["Command"]

    def open(self, path):
        def run(*arrays):
            with tempfile.TemporaryDirectory() as folder:
                inputs = [Path(folder, f"input_{index}.raw") for index in range(len(arrays))]
                for file, array in zip(inputs, arrays):
                    array.tofile(file)
                command = [*shlex.split(self.settings["Command"]), path, folder, *inputs]
                if status := subprocess.run(command).returncode:  # what it prints becomes part of the error
                    raise nk.BackendError(f"the program ended with status {status}.")
                count = len(list(Path(folder).glob("output_*.raw")))
                return [Path(folder, f"output_{index}.raw").read_bytes() for index in range(count)]

        return run


def get_backend_id():
    return "Program"


def get_version():
    return (1, 1)


def backend_factory():
    return Program()
