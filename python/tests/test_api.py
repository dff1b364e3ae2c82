"""Tests `farbuf.layers`, leases and the methods that query a node. Checks that the API matches TypeScript's."""

import asyncio
import json
import pathlib
import pickle
import re
import subprocess

import numpy as np
import pytest
from support import event_of, fails, noise, open_node, shared

import farbuf

ROOT = pathlib.Path(__file__).parents[2]

ONLY_IN_TYPESCRIPT = {
    "channel": "its argument is for kernels that TypeScript launches",
    "dmabuf": "a descriptor in the node's process is of no use to a client",
}

MEMBERS = """
const farbuf = await import(process.argv[1]);
const node = await farbuf.open();
const region = await node.alloc(8), share = await node.share(region), draft = await node.create(`${node.url}/d`, 8);
const namesOf = (it) => it === Object.prototype || it === process.getBuiltinModule('events').prototype ? [] :
  [...Object.getOwnPropertyNames(it), ...namesOf(Object.getPrototypeOf(it))];
const all = { node, region, share, draft, layers: farbuf.layers([region]) };
console.log(JSON.stringify(Object.fromEntries(Object.entries(all).map(([name, it]) => [name, namesOf(it)]))));
await node.close();
"""


def snake_case(name):
    return re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", name)


def test_python_has_every_call_that_typescript_has(node):
    listed = subprocess.check_output(["node", "--input-type=module", "-e", MEMBERS, ROOT / "dist/index.js"])
    declared = "".join(path.read_text() for path in (ROOT / "dist").glob("[cs]*/**/*.d.ts"))
    internal = {"constructor", "place", "layout", "layerSizes", "overlapsItself", "pieces"}
    region = node.alloc(8)
    ours = {"node": node, "region": region, "share": node.share(region), "layers": farbuf.layers([region])}
    ours["draft"] = node.create(f"{node.url}/d", 8)
    missing = {
        name
        for sort, names in json.loads(listed).items()
        for name in set(names) - internal
        if name[0] != "_" and name in declared and not hasattr(ours[sort], snake_case(name))
    }
    assert missing == set(ONLY_IN_TYPESCRIPT)


def test_open_takes_every_setting():
    settings = json.loads((ROOT / "farbuf.schema.json").read_text())["properties"]
    only_in_files = {"$schema", "version", "targets"}
    assert {snake_case(name) for name in settings.keys() - only_in_files} <= set(farbuf.open.__kwdefaults__)


@pytest.mark.parametrize("table", [list, np.array, lambda indices: np.array(indices, np.int32)])
def test_layers_take_the_same_pages(node, other, table):
    theirs, remote = shared(other, node, 3 * 640)
    theirs[:] = noise(3 * 640)
    regions = [node.alloc(640) for _ in range(3)]
    pool, far = farbuf.layers(regions), farbuf.layers(remote.slice(640 * n, 640) for n in range(3))
    assert (pool.count, pool.size) == (3, 3 * 640)
    for source, destination in (([7, 2], [0, 9]), ([1], [4]), ([3, 4, 5], [8, 6, 1])):
        assert node.copy(far.pages(64, table(source)), pool.pages(64, table(destination))).bytes == 3 * 64 * len(source)
        for region, layer in zip(regions, theirs.reshape(3, 10, 64), strict=True):
            assert np.array_equal(np.from_dlpack(region).reshape(10, 64)[destination], layer[source])
    for bad, code in (([10], "OUT_OF_RANGE"), ([-1], "OUT_OF_RANGE"), ([2, 2], "INVALID")):
        with fails(code):
            node.copy(far.pages(64, [0] * len(bad)), pool.pages(64, table(bad)))


def test_a_lease_tells_its_owner_how_it_ended(node, other):
    pool = farbuf.layers([node.alloc(640), node.alloc(640)])
    silent = node.share(pool.pages(64, [1]), ttl=600)
    lease = node.share(pool.pages(64, [3, 1]), ttl=600, events=True)
    remote = other.lookup(lease.url)
    assert [part.size for part in remote.parts] == [128, 128]
    remote.renew()
    other.lookup(silent.url).release()
    remote.release()
    assert event_of(node, farbuf.ShareEnded) == (lease.url, lease.name, "released")
    with fails("STALE"):
        other.copy(remote, other.alloc(256))
    brief = node.share(pool, ttl=0.001, events=True)
    assert event_of(node, farbuf.ShareEnded) == (brief.url, brief.name, "expired")


def test_start_lookup(node, other):
    url = other.share(other.alloc(12)).url
    lookup = node.start_lookup(url)
    assert lookup.result().size == 12
    assert lookup.done()
    with fails("NOT_FOUND"):
        node.start_lookup(f"{other.url}/missing").result()

    async def wait():
        return await node.start_lookup(url)

    assert asyncio.run(wait()).peer == other.name


def test_inquiries(node, other):
    assert node.describe(other.url).same_host is True
    assert node.status(other.url).name == other.name
    assert node.status()["version"] == node.status(other.url).version
    assert node.members() == []
    assert node.room(other.url).memory == "host"
    assert node.usage(other.url).cpu > 0
    assert "environment" in node.survey()
    assert {"shm", "tcp"} <= {each.name for each in node.transports}
    assert node.plugins[0].name == "host"
    with fails("NOT_FOUND"):
        node.gpu("host")
    with fails("PROTOCOL", "no operation"):
        node.service("missing")


def test_broadcast_equal_time_and_drain(node, other):
    data = noise(100_000)
    with open_node() as third:
        receipt = node.broadcast(data, f"far://{other.address},{third.address},127.0.0.1:1/w", timeout=60)
        assert (receipt.bytes, len(receipt.delivered)) == (100_000, 2)
        assert [each.error.code for each in receipt.failed] == ["PEER_LOST"]
        copy = node.lookup(f"{third.url}/w")
        assert node.equal(data, copy)
        assert not node.equal(noise(100_000, 2), copy)
        timing = node.time(copy, shared(other, node, 100_000)[1], seconds=0.01)
        assert timing.copies > 0
        assert 0 < timing.p50 <= timing.seconds
        assert third.drain() is True


def test_handles_say_what_they_are_and_why_they_cannot_be_pickled(node, other):
    region, (_, remote) = node.alloc(8), shared(other, node, 8, name="eight")
    transfer = node.start_copy(region, remote)
    transfer.result()
    handles = {node: node.name, region: "8 bytes", remote: "'eight'", transfer: "done", node.share(region): "read"}
    for handle, said in handles.items():
        assert said in repr(handle)
        with pytest.raises(TypeError, match="valid only in the process that made it"):
            pickle.dumps(handle)
