"""The tests' nodes are child processes if FARBUF_EXECUTABLE is set, and embedded otherwise.

FARBUF_TEST_GPU=1 runs the tests that need PyTorch on a real GPU.
"""

import json
import os
import subprocess
import tempfile

import pytest
import torch
from support import Peer, command, open_node

import farbuf


@pytest.fixture(scope="session", autouse=True)
def own_cluster():
    """Keeps the tests, and the processes that they start, away from the user's key, rc file and running node."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FARBUF_KEY", os.urandom(32).hex())
        patch.setenv("FARBUF_CONFIG", "false")
        patch.setenv("FARBUF_SOCKET", f"{folder}/none.sock")
        patch.setenv("OMP_NUM_THREADS", "1")
        torch.set_num_threads(1)  # makes floating-point sums identical in every process
        yield


@pytest.fixture(scope="module")
def node():
    with farbuf.open(private=True) as opened:
        yield opened


@pytest.fixture(scope="module")
def other():
    with open_node() as opened:
        yield opened


@pytest.fixture
def cuda(node):
    if "cuda:0" not in node.memories:
        pytest.skip("the node has no CUDA device")


@pytest.fixture
def start_peer():
    peers = []

    def start(**options):
        peers.append(Peer(**options))
        return peers[-1]

    yield start
    for peer in peers:
        peer.kill()


@pytest.fixture
def serve():
    """A function that starts `farbuf serve`, and returns the process with its start-up JSON as `facts`."""
    servers = []
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:

        def start(*flags, socket=f"{folder}/node.sock", env=None):
            line = [*command(), "serve", "--json", "--listen", "127.0.0.1:0", *(["--socket", socket] if socket else [])]
            servers.append(server := subprocess.Popen([*line, *flags], stdout=subprocess.PIPE, env=env))
            server.facts = json.loads(server.stdout.readline())
            return server

        start.folder = folder
        yield start
        for server in servers:
            server.kill()
            server.communicate()
