"""Ports that no other test can take before their server binds them. As a pytest plug-in, it gives kernels such ports.

Socket files would not do for kernels: their buffers are so small that ZeroMQ drops some of a workbench's messages.
"""

import socket
from contextlib import ExitStack

import pytest


def hold_port():
    """A socket that does not listen, so a server can bind its port too."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


def pytest_configure(config):
    stack = ExitStack()
    config.add_cleanup(stack.close)

    def find_available_port(cache, _):
        port = stack.enter_context(hold_port()).getsockname()[1]
        cache.currently_used_ports.add(port)
        return port

    patch = stack.enter_context(pytest.MonkeyPatch.context())
    patch.setattr("jupyter_client.connect.LocalPortCache.find_available_port", find_available_port)
