"""Runs a private node as a child process."""

from __future__ import annotations

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress

from ._errors import FarbufError, error_from
from ._wire import Message


class Child(subprocess.Popen[bytes]):
    is_embedded = False

    def on_ready(self) -> None:
        assert self.stdout
        self.stdout.close()

    def failure(self) -> FarbufError:
        self.finish(5)
        assert self.stdout
        with self.stdout:
            os.set_blocking(self.stdout.fileno(), False)
            lines = (self.stdout.read() or b"").splitlines()
        with suppress(ValueError, LookupError, TypeError):
            return error_from(json.loads(lines[-1])["error"])
        reason = f"the node ended with status {self.returncode} before it was ready"
        return FarbufError("UNAVAILABLE", reason, 'Run "farbuf doctor"')

    def stop(self) -> None:
        # Let the node close first: killing a process that has an RDMA device open can leave a Mac's ports dead.
        self.send_signal(signal.SIGCONT)
        self.finish(5)

    def finish(self, seconds: float = 30) -> None:
        try:
            self.wait(seconds)
        except subprocess.TimeoutExpired:
            self.kill()
            self.wait()


def start(wanted: str, options: Message) -> tuple[socket.socket, Child]:
    """Starts the child. It exits when the returned socket closes, so it never outlives this process."""
    command = ["node", wanted] if wanted.endswith(".js") else [shutil.which(wanted) or wanted]
    text = json.dumps(options, default=os.fspath).encode()
    ours, theirs = socket.socketpair()
    try:
        # Options may hold the secret key, so they go through stdin. `start_new_session` hides Ctrl-C from the child.
        process = Child(
            [*command, "private-node", str(theirs.fileno())],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    except OSError as error:
        ours.close()
        if error.errno is None:  # raised by a signal handler, not by the system
            raise
        reason = f'cannot run "{command[0]}" to start a node ({error.strerror})'
        fix = "Install farbuf's wheel, put the farbuf executable on PATH, or name it in FARBUF_EXECUTABLE"
        raise FarbufError("UNAVAILABLE", reason, fix) from None
    finally:
        theirs.close()
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(text)
    return ours, process
