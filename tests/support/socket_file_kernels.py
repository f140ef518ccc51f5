"""A pytest plug-in by which the kernels of nbval and nbclient listen on socket files.

With TCP, Jupyter picks free ports and the kernel binds them a second later, when another test may have taken one.
"""

import tempfile
from functools import partialmethod

import pytest
from jupyter_client import KernelManager


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory()  # not pytest's, since a socket's path must be short
    config.add_cleanup(folder.cleanup)
    on_files = partialmethod(KernelManager.__init__, transport="ipc", ip=f"{folder.name}/kernel")
    patch = pytest.MonkeyPatch()
    patch.setattr(KernelManager, "__init__", on_files)
    config.add_cleanup(patch.undo)
