"""Runs each docs page's Python blocks in order, and supplies the variables that the page assumes."""

import os
import pathlib
import re

import numpy as np
import pytest
from driver_arrays import GpuArray
from support import eventually, needs_embedded, noise

import farbuf

DOCS = pathlib.Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"(<!-- example: needs [^>]*-->\s*)?^```python\n(.*?)^```$", re.M | re.S)


def blocks(page):
    return [code for needs, code in BLOCK.findall((DOCS / page).read_text()) if not needs]


@pytest.fixture
def scope(cuda):
    with farbuf.open(private=True) as own:
        yield {"farbuf": farbuf, "node": own, "os": os}


def filled(node, data):
    array = GpuArray.allocate(len(data))
    with node.wrap(array) as region:
        node.copy(data, region)
    return array


def test_every_page_with_a_block_is_run_here():
    pages = {page.name for page in DOCS.glob("*.md") if blocks(page.name)}
    assert pages == {"prefill-decode.md", "python.md", "tutorial.md"}


@needs_embedded
@pytest.mark.parametrize("page", ["../README.md", "tutorial.md"])
def test_pages_that_stand_alone(page, capsys):
    exec("".join(blocks(page)), names := {})
    for node in (names["owner"], names["reader"]):
        node.close()
    assert "tcp" in capsys.readouterr().out


def test_python(scope):
    class MyArray:
        def __init__(self):
            self.fd, self.offset, self.nbytes = os.memfd_create("mine"), 0, 4096
            os.write(self.fd, bytes(range(256)) * 16)

    node, (copying, exporting) = scope["node"], blocks("python.md")
    scope |= {"source": noise(100), "destination": np.zeros(100, np.uint8), "MyArray": MyArray}
    exec(copying, scope)
    assert np.array_equal(scope["source"], scope["destination"])

    exec(exporting, scope)
    node.copy(node.wrap(MyArray()).slice(256, 100), scope["destination"])
    assert scope["destination"].tolist() == list(range(100))


def test_paged_kv(scope, other):
    wrapping, leasing, pulling, reusing = blocks("prefill-decode.md")[2:]
    data = noise(8 * 4096)
    producer = scope | {"BLOCK": 4096, "blocks": [5, 2], "kv_caches": [filled(scope["node"], data)]}
    exec(wrapping + leasing, producer)
    lease, cache = producer["lease"], GpuArray.allocate(len(data))
    consumer = {"node": other, "BLOCK": 4096, "my_blocks": [0, 7], "kv_caches": [cache], "url": lease.url}
    exec(wrapping + pulling, consumer | {"farbuf": farbuf})
    assert np.array_equal(cache.read().reshape(8, -1)[[0, 7]], data.reshape(8, -1)[[5, 2]])

    producer["leases"] = {lease.name: lease}
    eventually(lambda: exec(reusing, producer) or not producer["leases"])


def test_prefill_and_decode(scope, other):
    allocating, sending = blocks("prefill-decode.md")[:2]
    heads, room, length, channels = 2, 8, 3, 4
    shape = {"heads": heads, "room": room, "length": length, "channels": channels, "token_bytes": 2 * channels}
    shape |= {"layers": 2, "i": 1, "layer_bytes": 2 * heads * room * 2 * channels}
    decoder = scope | shape | {"layout": shape}
    other.notify(scope["node"].url, b"what the block waits for")
    exec(allocating, decoder)

    keys, values = np.split(noise(2 * heads * length * 2 * channels), 2)
    prefill = shape | {"node": other, "remote": other.lookup(decoder["share"].url), "transfers": [], "header": b"1"}
    exec(sending, prefill | {"keys": filled(other, keys), "values": filled(other, values)})
    prefill["transfers"][0].result()

    on_host = scope["node"].alloc(decoder["region"].size)
    scope["node"].copy(decoder["region"], on_host)
    assert np.array_equal(np.from_dlpack(on_host).reshape(2, 2, heads, room, -1)[1, 1, :, :length].ravel(), values)
