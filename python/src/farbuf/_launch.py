"""Connects to this user's `farbuf serve`, or starts a private node."""

from __future__ import annotations

import os
import signal
import socket
import struct
import sys
from typing import NoReturn, Protocol

from . import _embedded
from ._errors import FarbufError
from ._wire import Message

_COMMAND = os.path.join(_embedded.RUNTIME, "farbuf")


class PrivateNode(Protocol):
    """A node that was started for this process alone, as a child process or as a thread."""

    is_embedded: bool

    def on_ready(self) -> None: ...

    def failure(self) -> FarbufError:
        """The reason why the node exited during start-up."""

    def finish(self) -> None:
        """Waits for the node to exit, and forces it to if that takes too long."""

    def stop(self) -> None:
        """Forces an unresponsive node to exit. The caller has already shut down the node's sockets."""


def default_socket() -> str:
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    folder = os.path.join(runtime, "farbuf") if os.path.isabs(runtime) else f"/tmp/farbuf-{os.geteuid()}"
    return os.environ.get("FARBUF_SOCKET") or os.path.join(folder, "node.sock")


def _user_of(connected: socket.socket) -> int:
    if sys.platform == "darwin":
        level, option, size = 0, 1, 76  # SOL_LOCAL, LOCAL_PEERCRED, struct xucred
    else:
        level, option, size = socket.SOL_SOCKET, socket.SO_PEERCRED, 12
    # The user id is the second 32-bit word of both platforms' structures.
    return int(struct.unpack_from("II", connected.getsockopt(level, option, size))[1])


def attach(path: str) -> socket.socket:
    connected = socket.socket(socket.AF_UNIX)
    try:
        connected.connect(path)
        if _user_of(connected) != os.geteuid():
            raise PermissionError("it belongs to another user")
    except OSError as error:
        connected.close()
        if isinstance(error, TimeoutError) and error.errno is None:  # raised by a signal handler, not by the system
            raise
        code = "DENIED" if isinstance(error, PermissionError) else "NOT_FOUND"
        reason = f"cannot use the node at {path} ({error.strerror or error})"
        raise FarbufError(code, reason, 'Run "farbuf serve" as this user, or pass private=True') from None
    return connected


def start(executable: str | None, embedded: bool | None, options: Message) -> tuple[socket.socket, PrivateNode]:
    named = executable or os.environ.get("FARBUF_EXECUTABLE")
    obstacle = _embedded.obstacle()
    if embedded and obstacle:
        raise obstacle
    if embedded or (embedded is None and not named and not obstacle):
        return _embedded.start(options)
    from . import _child  # subprocess is slow to import

    return _child.start(named or (_COMMAND if os.path.exists(_COMMAND) else "farbuf"), options)


def run_command() -> NoReturn:
    """The wheel's `farbuf` command."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores SIGPIPE, and the command would inherit that
    os.execv(_COMMAND, [_COMMAND, *sys.argv[1:]])
