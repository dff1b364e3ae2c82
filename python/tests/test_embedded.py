"""The embedded node, which is a thread of the program. Most tests run in a new process, to start from a clean state."""

import os

import numpy as np
import pytest
from support import fails, frozen, needs_embedded, noise, run, shared

import farbuf

pytestmark = needs_embedded


def plugin(folder, setup):
    path = folder / "plugin.mjs"
    path.write_text(f"export default {{ name: 'guest', apiVersion: 1, setup() {{ {setup} }} }};")
    return path


def test_which_sort_of_node_opens(node, other):
    assert (node.embedded, node.private, other.embedded) == (True, True, False)
    with farbuf.open(embedded=False) as child:
        assert not child.embedded
    with fails("CONFIG"):
        farbuf.open(embedded=True, executable="farbuf")


def test_nodes_close_and_open_again_and_leave_nothing():
    run("""
        counts = []
        for _ in range(4):
            with farbuf.open() as a, farbuf.open() as b:
                landed = bytearray(5)
                b.copy(b.lookup(a.share(b"hello").url), landed)
                assert landed == b"hello"
                assert not any(open(f"/proc/self/task/{task}/children").read() for task in [os.getpid()])
            counts.append(len(os.listdir("/proc/self/fd")))
        assert len(set(counts)) == 1, counts
    """)


@pytest.mark.parametrize("fault", ["throw new Error('boom')", "process.exit(3)", "Promise.reject(new Error('boom'))"])
def test_no_failure_of_the_node_ends_the_program(tmp_path, fault):
    trigger = tmp_path / "now"
    waiting = f"setInterval(() => {{ if (process.getBuiltinModule('fs').existsSync('{trigger}')) {{ {fault} }} }}, 5)"
    run(
        """
        node = farbuf.open(plugins=[sys.argv[1]])
        region = node.wrap(bytearray(8))
        open(sys.argv[2], "w").close()
        try:
            node.next_event(60)
            sys.exit("the node lives")
        except farbuf.FarbufError as error:
            assert error.code == "PEER_LOST", error
        region.free()
        farbuf.open().alloc(8)
        """,
        plugin(tmp_path, waiting),
        trigger,
    )


@pytest.mark.parametrize(("text", "code"), [("throw new Error('boom')", "CONFIG"), ("process.exit(1)", "UNAVAILABLE")])
def test_a_bad_rc_file_is_an_error(tmp_path, text, code):
    (tmp_path / "farbuf.config.mjs").write_text(text)
    with fails(code):
        farbuf.open(config=tmp_path / "farbuf.config.mjs")


def test_the_program_keeps_what_is_its_own(tmp_path):
    meddling = """
        process.env.MEDDLED = '1'; process.on('SIGTERM', () => {}); process.on('SIGINT', () => {});
        try { process.chdir('/') } catch {}
        process.stdin.resume(); console.log('from the plugin');
    """
    done = run(
        """
        import ctypes, fcntl, resource
        def state():
            signals = [line for line in open("/proc/self/status") if line.startswith(("SigIgn", "SigBlk"))]
            caught = next(int(line.split()[1], 16) for line in open("/proc/self/status") if line.startswith("SigCgt"))
            flags = [fcntl.fcntl(fd, what) for fd in range(3) for what in (fcntl.F_GETFL, fcntl.F_GETFD)]
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)
            return signals, caught & 0x7FFFFFFF, flags, limit, os.getcwd(), ctypes.CDLL(None).getenv(b"MEDDLED")
        before = state()
        node = farbuf.open(plugins=[sys.argv[1]])
        assert state() == before, (before, state())
        print(sys.stdin.read())
        """,
        plugin(tmp_path, meddling),
        input="for the program",
    )
    assert done.stdout == "for the program\n"
    assert "from the plugin" in done.stderr


def test_it_lives_beside_other_libraries():
    run("""
        import ctypes, ctypes.util, hashlib, ssl, asyncio, grpc, torch, uvloop
        from concurrent.futures import ThreadPoolExecutor
        for name in ("crypto", "ssl", "stdc++"):
            ctypes.CDLL(ctypes.util.find_library(name), ctypes.RTLD_GLOBAL)
        a, b = farbuf.open(), farbuf.open()
        data = torch.arange(1000)
        remote = b.lookup(a.share(data).url)

        async def read():
            landed = torch.zeros_like(data)
            await b.start_copy(remote, landed, transport="tls")
            return torch.equal(landed, data)

        loader = torch.utils.data.DataLoader(range(4), num_workers=2, multiprocessing_context="fork")
        assert list(loader) == [0, 1, 2, 3]
        assert uvloop.run(read()) and ssl.create_default_context() and hashlib.sha256(b"").digest()
        server = grpc.server(ThreadPoolExecutor(1))
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        grpc.channel_ready_future(grpc.insecure_channel(f"127.0.0.1:{port}")).result(60)
        assert asyncio.run(read())
        server.stop(0)
    """)


def test_a_forked_child_gets_a_process_and_holds_no_port():
    run("""
        node = farbuf.open()
        url, (parent_reads, child_writes), (child_reads, parent_writes) = node.share(b"hello").url, os.pipe(), os.pipe()
        if (pid := os.fork()) == 0:
            with farbuf.open() as own:
                landed = bytearray(5)
                own.copy(own.lookup(url), landed)
                os.write(child_writes, b"%d %s" % (own.embedded, landed))
            os.read(child_reads, 1)
            sys.exit(0)
        os.close(child_writes)
        assert os.read(parent_reads, 100) == b"0 hello"
        node.close()
        farbuf.open(listen=node.address).close()
        os.write(parent_writes, b"x")
        assert os.waitpid(pid, 0)[1] == 0
    """)


def test_a_copy_on_a_known_route_needs_no_javascript(other, tmp_path):
    blocked, freed = tmp_path / "blocked", tmp_path / "freed"
    blocking = f"""
        const fs = process.getBuiltinModule('fs');
        setInterval(() => {{
          if (!fs.existsSync('{blocked}')) return;
          fs.unlinkSync('{blocked}');
          while (!fs.existsSync('{freed}')) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
        }}, 5)
    """
    with farbuf.open(plugins=[str(plugin(tmp_path, blocking))]) as node:
        theirs, remote = shared(other, node, 4096)
        landed = np.zeros(4096, np.uint8)
        node.copy(noise(4096), remote, transport="tcp")
        node.copy(remote, landed, transport="tcp")
        blocked.touch()
        try:
            while blocked.exists():
                os.sched_yield()
            node.copy(noise(2048, 7), remote.pages(1024, [3, 1]), transport="tcp", notify="n", timeout=60)
            node.start_copy(remote, landed, transport="tcp").result()
            assert landed.tobytes() == theirs.tobytes()
            assert landed[3072:].tobytes() == noise(2048, 7)[:1024].tobytes()
            assert other.next_event(60).data == b"n"
            with frozen(other), fails("TIMEOUT") as caught:
                node.copy(remote, landed, transport="tcp", timeout=0.05)
            assert (caught.value.peer, caught.value.fenced) == (other.name, True)
        finally:
            freed.touch()
