"""Finds this user's node, or starts a private one."""

from __future__ import annotations

import json
import os
import shutil
import socket
import struct
import subprocess
import sys
from contextlib import suppress

from ._errors import FarbufError, error_from
from ._wire import Message

Process = subprocess.Popen[bytes]

_EXIT_SECONDS = 30


def default_socket() -> str:
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    folder = os.path.join(runtime, "farbuf") if os.path.isabs(runtime) else f"/tmp/farbuf-{os.geteuid()}"
    return os.environ.get("FARBUF_SOCKET") or os.path.join(folder, "node.sock")


def _user_of(connected: socket.socket) -> int:
    if sys.platform == "darwin":
        level, option, size = 0, 1, 76  # SOL_LOCAL, LOCAL_PEERCRED, struct xucred
    else:
        level, option, size = socket.SOL_SOCKET, socket.SO_PEERCRED, 12
    # The user is the second word of both.
    return int(struct.unpack_from("II", connected.getsockopt(level, option, size))[1])


def attach(path: str) -> socket.socket:
    connected = socket.socket(socket.AF_UNIX)
    try:
        connected.connect(path)
        if _user_of(connected) != os.geteuid():
            raise PermissionError("it belongs to another user")
    except OSError as error:
        connected.close()
        if isinstance(error, TimeoutError) and error.errno is None:  # a signal handler's
            raise
        code = "DENIED" if isinstance(error, PermissionError) else "NOT_FOUND"
        reason = f"cannot use the node at {path} ({error.strerror or error})"
        raise FarbufError(code, reason, 'Run "farbuf serve" as this user, or pass private=True') from None
    return connected


def start(executable: str | None, options: Message) -> tuple[socket.socket, Process]:
    """The node ends when the socket closes, so it never outlives this process."""
    wanted = executable or os.environ.get("FARBUF_EXECUTABLE") or "farbuf"
    command = ["node", wanted] if wanted.endswith(".js") else [shutil.which(wanted) or wanted]
    text = json.dumps(options, default=os.fspath).encode()
    ours, theirs = socket.socketpair()
    try:
        # The options go by stdin since they may hold the key. In a session of its own it is spared Ctrl-C.
        process = subprocess.Popen(
            [*command, "private-node", str(theirs.fileno())],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    except OSError as error:
        ours.close()
        if error.errno is None:  # a signal handler's
            raise
        reason = f'cannot run "{command[0]}" to start a node ({error.strerror})'
        fix = "Put the farbuf executable on PATH, or name it in FARBUF_EXECUTABLE"
        raise FarbufError("UNAVAILABLE", reason, fix) from None
    finally:
        theirs.close()
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(text)
    return ours, process


def why_it_failed(process: Process) -> FarbufError:
    finish(process, 5)
    assert process.stdout
    with process.stdout:
        os.set_blocking(process.stdout.fileno(), False)
        lines = (process.stdout.read() or b"").splitlines()
    with suppress(ValueError, LookupError, TypeError):
        return error_from(json.loads(lines[-1])["error"])
    reason = f"the node ended with status {process.returncode} before it was ready"
    return FarbufError("UNAVAILABLE", reason, 'Run "farbuf doctor"')


def finish(process: Process, seconds: float = _EXIT_SECONDS) -> None:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
