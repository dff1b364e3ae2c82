"""Uses each call of the released Python API through the node at a socket, against the node at a URL."""

import asyncio
import json
import os
import sys

import farbuf

socket, peer = sys.argv[1:]
data = os.urandom((5 << 20) + 3)

with farbuf.open(socket=socket) as node, farbuf.open(private=True) as other:
    region = node.alloc(len(data))
    share = node.share(region, name="inbox", access="write", meta={"step": 1}, ttl=600)
    remote = other.lookup(share.url)
    assert (remote.meta, remote.access) == ({"step": 1}, "write")
    assert other.copy(data, remote, notify=b"full", verify=True).bytes == len(data)
    assert node.next_event(60).data == b"full"
    assert bytes(region.bytes()) == data
    assert bytes(other.map(share.url).bytes()) == data

    draft = node.create(f"{peer}/made", len(data), meta=[1, "two"])
    assert node.copy(region, draft, transport="tcp").path.transport == "tcp"
    draft.commit()
    assert [(entry.name, entry.size) for entry in node.list(f"{peer}/made")] == [("made", len(data))]

    async def read_pages():
        made = node.lookup(f"{peer}/made")
        await node.start_copy(made.pages(4096, [9, 2]), pages := bytearray(8192))
        return pages

    assert asyncio.run(read_pages()) == data[9 * 4096 : 10 * 4096] + data[2 * 4096 : 3 * 4096]
    node.remove(f"{peer}/made")

    node.copy(node.tensors(f"{peer}/model.safetensors")["a"], tensor := bytearray(24))

    other.notify(remote.peer, "plain")
    assert node.next_event(60).data == b"plain"
    share.revoke()
    try:
        other.copy(b"x", remote.slice(0, 1))
    except farbuf.FarbufError as error:
        print(json.dumps({"package": farbuf.__file__, "tensor": tensor.hex(), "after_revoke": error.code}))
    region.free()
