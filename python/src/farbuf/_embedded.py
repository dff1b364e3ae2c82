"""Runs a private node as a thread of this process. The native side is native/embed/guest.cc."""

from __future__ import annotations

import ctypes
import fcntl
import functools
import json
import os
import socket
from contextlib import suppress
from ctypes import c_char_p, c_int, c_void_p

from ._errors import FarbufError, error_from
from ._wire import Message

RUNTIME = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_runtime")

_LIBRARY = os.path.join(RUNTIME, "guest.so")
_PRIVATE_MARK = 61  # the tag that `mark_as_private` in native/base/platform_linux.cc puts on the node's sockets
_F_SETSIG, _F_GETSIG = 10, 11

_loaded_by: int | None = None


def obstacle() -> FarbufError | None:
    """The reason why this process cannot embed a node, or None if it can."""
    if not os.path.exists(_LIBRARY):
        return FarbufError("UNAVAILABLE", "this package cannot embed a node", "Install farbuf's wheel for Linux x86-64")
    if _loaded_by not in (None, os.getpid()):
        reason = "a forked child cannot embed a node, since its parent has done so"
        return FarbufError("UNAVAILABLE", reason, 'Leave out embedded=True, or start the process by "spawn"')
    return None


@functools.cache
def _library() -> ctypes.CDLL:
    global _loaded_by
    try:
        # RTLD_GLOBAL lets addons resolve the Node-API symbols. The library's other symbols are private.
        library = ctypes.CDLL(_LIBRARY, ctypes.RTLD_GLOBAL)
    except OSError as error:
        if error.errno is None and not isinstance(error, TimeoutError):
            raise FarbufError(
                "UNAVAILABLE", f"cannot load the embedded node ({error})", "Pass embedded=False"
            ) from None
        raise
    library.farbuf_start.argtypes = (c_int, c_void_p, c_int, c_void_p)
    library.farbuf_stop.argtypes = (c_void_p,)
    library.farbuf_wait.argtypes, library.farbuf_wait.restype = (c_void_p, c_int), c_char_p
    _loaded_by = os.getpid()
    os.register_at_fork(after_in_child=_drop_sockets)
    return library


class Guest:
    is_embedded = True

    def __init__(self) -> None:
        self.handle = c_void_p()

    def on_ready(self) -> None:
        pass

    def failure(self) -> FarbufError:
        report = self._ended_within(5) or "it gave no reason"
        with suppress(ValueError):
            return error_from(json.loads(report)["error"])
        return FarbufError("UNAVAILABLE", f"the node ended before it was ready: {report}", "Pass embedded=False")

    def finish(self) -> None:
        if self._ended_within(30) is None:
            self.stop()

    def stop(self) -> None:
        _library().farbuf_stop(self.handle)

    def _ended_within(self, seconds: int) -> str | None:
        report = _library().farbuf_wait(self.handle, seconds * 1000)
        return None if report is None else str(report.decode())


def start(options: Message) -> tuple[socket.socket, Guest]:
    """Starts the node's thread, which exits when the returned socket closes."""
    library, guest = _library(), Guest()
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise FarbufError("IO", "the working folder has been deleted", "Change to a folder that exists") from None
    ours, theirs = socket.socketpair()
    with theirs:
        fcntl.fcntl(theirs, _F_SETSIG, _PRIVATE_MARK)
        surroundings = json.dumps({"options": options, "env": dict(os.environ), "cwd": cwd}, default=os.fspath)
        served = str(os.dup(theirs.fileno()))
        arguments = [os.fsencode(each) for each in ("farbuf", os.path.join(RUNTIME, "guest.cjs"), served, surroundings)]
        library.farbuf_start(4, (c_char_p * 4)(*arguments), theirs.detach(), ctypes.byref(guest.handle))
    if not guest.handle:
        ours.close()
        os.close(int(served))
        raise FarbufError("LIMIT", "cannot start a thread for the node", "Raise the limit on processes (ulimit -u)")
    return ours, guest


def _drop_sockets() -> None:
    """Closes a forked child's copies of the node's sockets, which would hold the port and hide the node's exit."""
    with suppress(OSError), open(os.devnull, "rb") as nothing:
        for fd in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if fcntl.fcntl(fd, _F_GETSIG) == _PRIVATE_MARK:
                    os.dup2(nothing.fileno(), fd, inheritable=False)
