"""`nk.remote`."""

import ipaddress
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from nnkit.errors import BackendError, InputError
from nnkit.files import PathLike
from nnkit.runtime.backend import Backend
from nnkit.runtime.builtin import registry
from nnkit.runtime.plugins.discovery import search_paths
from nnkit.runtime.plugins.installed import location_of
from nnkit.runtime.plugins.keeping import Block
from nnkit.runtime.plugins.loading import PluginSet
from nnkit.runtime.proxy import service
from nnkit.runtime.proxy.backend import Proxy
from nnkit.runtime.proxy.files import FileProxy
from nnkit.runtime.proxy.peer import TIMEOUT, Peer, checked_timeout
from nnkit.runtime.registry import Registration, Scope

# No terminal, which would garble bytes. Whatever the user's configuration forwards, an untrusted machine gets none.
SSH = ("ssh", "-T", "-a", "-x", "-o", "ClearAllForwardings=yes", "--")


def remote(
    host: str | None = None,
    *,
    name: str | None = None,
    command: Sequence[PathLike] | None = None,
    python: str = "python3",
    plugins: PathLike | Iterable[PathLike] = (),
    timeout: float | None = TIMEOUT,
) -> "Remote":
    """Registers another machine's backends, as `GpuAcc@name` and so on, for the length of a `with` block.

    That machine needs Python, numpy and the runtime under test, but not nnkit. `.keep()` serves over several cells.

    Args:
        host: What you would give to `ssh`, such as "pi@board.local" or an alias.
        name: By default the host's, up to its first dot.
        command: Instead of a host, the words of any command that starts Python there. nnkit adds arguments to it.
        python: The command line that starts Python in the host's shell.
        plugins: Plug-in files, or directories of them, on this machine. They are sent, and run only there.
        timeout: The seconds that a backend may work without any news before it counts as hung. None waits for ever.
    """
    if (host is None) == (command is None):
        raise InputError("Give either a host for ssh, such as 'pi@board.local', or command=")
    if host is None:
        words = list(command) if isinstance(command, list | tuple) else []
        if not (words and all(isinstance(word, str | os.PathLike) for word in words)):
            raise InputError(f"command is a list of words, such as ['adb', 'shell', 'python3'], not {command!r}")
    elif isinstance(host, str) and re.fullmatch(r"[^\s\0-][^\s\0]*", host := host.strip()):
        words = [*SSH, host, python]
    else:
        raise InputError(f"{host!r} is not like 'pi@board.local'. Put ssh's options in ~/.ssh/config, or use command=.")
    name = _default_name(host) if name is None else name
    if not (isinstance(name, str) and re.fullmatch(r"[\w.:-]+", name)):
        raise InputError(f"A machine's name has only letters, digits and _.:-, but is {name!r}")
    return Remote(name, [os.fspath(word) for word in words], plugins, checked_timeout(timeout))


class Remote(Block):
    """`ids` lists what entering registered. `skipped` says why each other plug-in did not load, by its path."""

    def __init__(
        self, name: str, command: Sequence[str], plugins: PathLike | Iterable[PathLike], timeout: float | None
    ) -> None:
        self.name = name
        self.ids: list[str] = []
        self.skipped: dict[str, str] = {}
        self._command, self._plugins, self._timeout = command, search_paths(plugins or ()), timeout
        self._claims = frozenset([f"@{name}"])
        self._entered: list[ExitStack] = []

    def _open(self) -> None:
        registered = registry.snapshot()
        if any(backend_id.endswith(f"@{self.name}") for backend_id in registered):
            raise InputError(f"The name {self.name!r} is taken by another machine. Give this one another name=.")
        with ExitStack() as stack:
            peer = Peer(self.name, self._command, self._timeout)
            stack.callback(peer.end, f"There is no link to {self.name}: its `with nk.remote(...)` block has ended")
            peer.hold()
            peer.connect()
            built_in = _built_in(peer, registered)
            plugins = PluginSet(built_in, peer_for=lambda _: peer)
            stack.callback(plugins.release)
            plugins.add_paths(self._plugins)
            scope = {
                f"{backend_id}@{self.name}": replace(entry, origin=f"{entry.origin}, on {self.name}", file=None)
                for backend_id, entry in (built_in | plugins.scope).items()
            }
            self.ids, self.skipped = list(scope), plugins.skipped
            stack.callback(registry.close_scope, scope)
            registry.open_scope(scope)
            self._entered.append(stack.pop_all())

    def __exit__(self, *_: object) -> None:
        if self._entered:
            self._entered.pop().close()

    def __repr__(self) -> str:
        if not self._entered:
            return f"<Remote {self.name!r}: not connected. `.keep()` or a `with` block registers its backends.>"
        skipped = (f"Skipped {path}: {reason}" for path, reason in self.skipped.items())
        return "\n".join([f"Registered: {', '.join(self.ids)}", *skipped])


def _built_in(peer: Peer, registered: Scope) -> Scope:
    """The far side has the same code, so their options are known without asking."""
    locations = {backend_id: location_of(entry.factory) for backend_id, entry in registered.items()}
    return {
        backend_id: Registration(
            partial(_proxy, peer, peer.shortcoming, backend_id, registered[backend_id]), "built in"
        )
        for backend_id, location in locations.items()
        if location.startswith("nnkit.")
    }


def _proxy(peer: Peer, shortcoming: str, backend_id: str, registration: Registration) -> Backend:
    here = registration.create()
    factory = (service.built_in, location_of(registration.factory), getattr(here, "needs", ()))
    if isinstance(here, FileProxy):
        return here.on(peer, factory)
    if shortcoming:
        raise BackendError(shortcoming)
    return Proxy(peer, backend_id, factory, here.options)


def _default_name(host: str | None) -> str:
    if host is None:
        return "remote"
    machine = host.removeprefix("ssh://").rpartition("@")[2]
    with suppress(ValueError):
        return str(ipaddress.ip_address(machine))
    return re.sub(r":\d+$", "", machine) if machine[:1].isdigit() else re.split(r"[.:]", machine)[0]
