import os
import signal
import socket
import stat
import struct
import subprocess
import threading

import numpy as np
import pytest
from support import MiB, command, event_of, eventually, fails, run, shared

import farbuf
from farbuf import _connection, _wire


def shared_memory_of(process_id):
    """Counts the regions that a process has mapped, leaving out shm's ring buffers, which are just over 256 KiB."""
    with open(f"/proc/{process_id}/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "memfd:farbuf" in line]
    return sum(not MiB // 4 < int(end, 16) - int(start, 16) < MiB // 2 for start, end in ranges)


def is_running(process_id):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(process_id)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_uses_a_running_node_unless_given_settings(serve, monkeypatch):
    server = serve()
    assert stat.S_IMODE(os.stat(server.facts["socket"]).st_mode) == 0o600
    monkeypatch.setenv("FARBUF_SOCKET", server.facts["socket"])
    with farbuf.open() as attached, farbuf.open(listen=False, embedded=False) as private:
        assert (attached.private, attached.name) == (False, server.facts["name"])
        assert (private.private, private.address) == (True, None)
        process = private._connection.process
    assert process.returncode == 0
    with fails("CLOSED"):
        attached.alloc(1)


def test_both_sides_agree_on_the_default_socket(serve, monkeypatch):
    monkeypatch.delenv("FARBUF_SOCKET")
    monkeypatch.setenv("XDG_RUNTIME_DIR", serve.folder)
    first, second = serve(socket=None), serve(socket=None)
    assert "socket" not in second.facts
    with farbuf.open() as attached:
        assert attached.name == first.facts["name"]
    first.kill()
    first.wait()
    with farbuf.open() as fallback:
        assert fallback.private
    third = serve(socket=None)
    assert third.facts["socket"] == first.facts["socket"]
    third.terminate()
    third.wait()
    assert not os.path.exists(third.facts["socket"])

    os.chmod(f"{serve.folder}/farbuf", 0o777)
    assert "socket" not in serve(socket=None).facts


def test_serve_never_replaces_a_file(tmp_path):
    (tmp_path / "notes").write_text("mine")
    line = [*command(), "serve", "--listen", "127.0.0.1:0", "--socket", "notes"]
    assert subprocess.run(line, cwd=tmp_path, capture_output=True, timeout=120).returncode == 2
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_gets_nothing_even_from_an_open_socket(serve):
    path = serve().facts["socket"]
    os.chmod(serve.folder, 0o777)
    os.chmod(path, 0o666)
    os.seteuid(65534)
    try:
        with fails("DENIED", "another user"):
            farbuf.open(socket=path)
        with socket.socket(socket.AF_UNIX) as bare:
            bare.connect(path)
            assert bare.recv(1) == b""
    finally:
        os.seteuid(0)


def test_says_why_it_cannot_open(tmp_path):
    with fails("UNAVAILABLE", "FARBUF_EXECUTABLE"):
        farbuf.open(executable=tmp_path / "missing")
    with fails("UNAVAILABLE", "status 1"):
        farbuf.open(executable="false")
    with fails("CONFIG", "missing.yaml"):
        farbuf.open(config=tmp_path / "missing.yaml")
    with fails("NOT_FOUND", "farbuf serve"):
        farbuf.open(socket=tmp_path / "none")


def test_refuses_a_node_of_another_protocol_version(serve):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{serve.folder}/newer")
        listener.listen()
        threading.Thread(target=lambda: listener.accept()[0].sendall(b"\x02")).start()
        with fails("PROTOCOL", "version 2"):
            farbuf.open(socket=f"{serve.folder}/newer")


def test_a_confused_client_harms_only_itself(serve):
    path = serve().facts["socket"]
    with farbuf.open(socket=path) as healthy:
        for garbage in (struct.pack("<II", 2**31, 0), struct.pack("<II", 3, 0) + b"{{{", _wire.frame(None)):
            with farbuf.open(socket=path) as confused:
                with fails("PROTOCOL", "no operation"):
                    confused._connection.call({"op": "constructor"})
                with fails("INVALID"):
                    confused._connection.call({"op": "copy", "from": None})
                confused._connection._main.socket.sendall(garbage)
                with fails("PEER_LOST"):
                    confused.next_event(60)
        assert healthy.alloc(8).size == 8


def test_clients_of_one_node_copy_and_get_only_their_own_notifications(serve):
    path = serve().facts["socket"]
    with farbuf.open(socket=path) as first, farbuf.open(socket=path) as second:
        theirs, remote = shared(second, first, 5)
        first.copy(b"hello", remote, notify="for the second")
        assert event_of(second, farbuf.Notification).data == b"for the second"
        assert theirs.tobytes() == b"hello"
        first.notify(first.url, "for all")
        assert [event_of(each, farbuf.Notification).data for each in (first, second)] == [b"for all"] * 2


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="it reads /proc")
def test_a_killed_client_gives_everything_back_even_if_its_child_lives(serve, start_peer, node):
    server = serve()
    before = shared_memory_of(server.pid)
    peer = start_peer(socket=server.facts["socket"])
    remote = node.lookup(peer.run("node.share(node.alloc('8MiB')).url"))
    child = peer.run("import time", "child = os.fork()", "if not child: time.sleep(300); os._exit(0)", "child")
    try:
        assert shared_memory_of(server.pid) == before + 1
        peer.process.kill()
        eventually(lambda: shared_memory_of(server.pid) == before)
        with fails("STALE"):
            node.copy(remote, node.alloc(8 * MiB))
    finally:
        os.kill(child, signal.SIGKILL)


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="it reads /proc")
@pytest.mark.parametrize("view", [np.from_dlpack, farbuf.Region.bytes, memoryview])
def test_the_node_keeps_freed_memory_until_its_last_array_goes(serve, view):
    server = serve()
    with farbuf.open(socket=server.facts["socket"]) as client:
        before = shared_memory_of(server.pid)
        region = client.alloc(64)
        array = view(region)
        region.free()
        client.alloc(1).free()
        assert shared_memory_of(server.pid) == before + 1
        del array
        client.alloc(1).free()
        eventually(lambda: shared_memory_of(server.pid) == before)


def test_a_private_node_ends_with_its_process_and_peers_are_told(start_peer, node):
    peer = start_peer()
    name, process_id, url = peer.run(
        "region = node.alloc(8)",
        "region.bytes()[0] = 4",
        "node.name, os.getpid() if node.embedded else node._connection.process.pid, node.share(region).url",
    )
    remote, live = node.lookup(url), np.from_dlpack(node.map(url))
    peer.kill()
    while event_of(node, farbuf.PeerLost).peer != name:
        pass
    eventually(lambda: not is_running(process_id))
    with fails("PEER_LOST"):
        node.copy(remote, bytearray(8))
    assert live[0] == 4


def test_host_regions_keep_no_descriptor_in_the_client():
    """If each region kept a descriptor open, a client would soon reach macOS's default limit of 256 open files."""
    with farbuf.open(embedded=False) as node:
        before = len(os.listdir("/dev/fd"))
        views = [node.alloc(8).bytes() for _ in range(300)]
        assert len(os.listdir("/dev/fd")) < before + len(views) // 10


def test_723_regions_leave_room_for_files():
    run("""
        import resource, numpy as np
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        node = farbuf.open(private=True)
        arrays = [np.from_dlpack(node.alloc(4096)) for _ in range(723)]
        files = [open(os.devnull) for _ in range(200)]
    """)


def test_importing_loads_nothing_slow():
    run("assert not {'asyncio', 'subprocess', 'numpy', 'torch'} & set(sys.modules)")


@pytest.mark.parametrize(("how", "code"), [(signal.SIGKILL, "PEER_LOST"), (signal.SIGSTOP, "TIMEOUT")])
def test_a_dead_or_frozen_node_is_an_error_not_a_hang(monkeypatch, how, code):
    with farbuf.open(embedded=False) as doomed:
        source, destination = doomed.alloc(8), doomed.alloc(8)
        array = np.from_dlpack(source)
        monkeypatch.setattr(_connection, "SILENCE_SECONDS", 1)
        process = doomed._connection.process
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        transfer = doomed.start_copy(source, destination)
        threading.Timer(0.1, process.send_signal, [how]).start()
        for wait in (
            lambda: doomed.copy(source, destination),
            transfer.result,
            doomed.next_event,
            lambda: doomed.alloc(1),
        ):
            with fails(code, "local node"):
                wait()
        assert process.wait() == (0 if how == signal.SIGSTOP else -how)  # a suspended node is resumed and exits cleanly
    array[:] = 1
    assert array.sum() == 8
