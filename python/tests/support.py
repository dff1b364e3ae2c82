import contextlib
import multiprocessing
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import farbuf

MiB = 1 << 20

EMBEDDED = "FARBUF_EXECUTABLE" not in os.environ
STAGED = 0 if EMBEDDED else 1
"""The `host_copies` that a receipt reports for an ordinary array: only an embedded node avoids staging it."""
needs_embedded = pytest.mark.skipif(not EMBEDDED, reason="it needs an embedded node, and the other run has one")
needs_child = pytest.mark.skipif(EMBEDDED, reason="it needs a node in a child process, and the other run has one")


def command():
    executable = os.environ.get("FARBUF_EXECUTABLE", "farbuf")
    return ["node", executable] if executable.endswith(".js") else [executable]


def run(program, *arguments, timeout=240, **options):
    """Runs Python source in a new process, with `farbuf`, `os` and `sys` imported, and asserts that it succeeds."""
    line = [sys.executable, "-c", f"import farbuf, os, sys\n{textwrap.dedent(program)}", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=timeout, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done


def noise(size, seed=1):
    return np.random.default_rng(seed).integers(0, 256, size, dtype=np.uint8)


@contextlib.contextmanager
def fails(code, text=None):
    with pytest.raises(farbuf.FarbufError, match=text) as caught:
        yield caught
    assert caught.value.code == code, caught.value


process_ids = weakref.WeakKeyDictionary()
"""The process id of each node that `open_node` started."""


def open_node(**options):
    """Opens a private node in a separate process, so that `frozen` can suspend it."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "farbuf")
        script.write_text(f'#!/bin/sh\necho $$ > "$0.pid"\nexec {shlex.join(command())} "$@"\n')
        script.chmod(0o700)
        node = farbuf.open(private=True, executable=script, **options)
        process_ids[node] = int(script.with_suffix(".pid").read_text())
    return node


@contextlib.contextmanager
def frozen(node):
    os.kill(process_ids[node], signal.SIGSTOP)
    os.waitpid(process_ids[node], os.WUNTRACED)
    try:
        yield
    finally:
        os.kill(process_ids[node], signal.SIGCONT)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)


def event_of(node, kind):
    while not isinstance(event := node.next_event(60), kind):
        assert event is not None, f"no {kind.__name__} came"
    return event


def shared(owner, reader, size, **options):
    """Allocates and shares a region on `owner`. Returns a pair: the region as a NumPy array, and `reader`'s view."""
    region = owner.alloc(size)
    return np.from_dlpack(region), reader.lookup(owner.share(region, **{"access": "write", **options}).url)


def has_room(client, owner, size):
    """Whether `owner`'s memory limit leaves room for `client` to create a draft of `size` there."""
    with contextlib.suppress(farbuf.FarbufError):
        client.create(f"{owner.url}/probe", size).discard()
        return True


def _obey(pipe, environment, options):
    os.environ.update(environment)
    with farbuf.open(**options) as node:
        scope = {"node": node, "farbuf": farbuf, "np": np, "os": os, "noise": noise}
        while True:
            *statements, last = pipe.recv()
            try:
                exec("\n".join(statements), scope)
                pipe.send(eval(last, scope))
            except Exception as error:
                pipe.send(error)


class Peer:
    """Another Python process with an open `node`. `run` executes lines in it, and returns the last line's value."""

    def __init__(self, environment=(), **options):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_obey, args=(theirs, dict(environment), options))
        self.process.start()
        theirs.close()

    def run(self, *lines):
        self.pipe.send(lines)
        assert self.pipe.poll(180), "the peer did not answer"
        if isinstance(result := self.pipe.recv(), Exception):
            raise result
        return result

    def kill(self):
        self.process.kill()
        self.process.join()
