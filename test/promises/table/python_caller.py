"""Usage: python_caller.py blocking|asyncio. Carries out the requests of callers.js with the Python package."""

import asyncio
import json
import signal
import sys
from pathlib import Path

import farbuf

node = farbuf.open(private=True)
kept = {}
landed = None


def allocate(size, memory):
    """Python cannot allocate on disk, so the disk tests use a bytearray instead, which covers the staged path."""
    return bytearray(size) if memory == "disk" else node.alloc(size, memory=memory)


def free(side):
    if isinstance(side, farbuf.Region):
        side.free()


async def await_copy(source, destination, options):
    return await node.start_copy(source, destination, **options)


def copy(source, destination, timeout=None, **options):
    options["timeout"] = timeout and timeout / 1000
    if sys.argv[1] == "asyncio":
        receipt = asyncio.run(await_copy(source, destination, options))  # asyncio.run cancels the task on SIGINT
    else:
        receipt = node.copy(source, destination, **options)
    rejected = [each._asdict() for each in receipt.path.rejected]
    return {"bytes": receipt.bytes, "path": {"transport": receipt.path.transport, "rejected": rejected}}


def remote_at(url):
    return kept[url] if url in kept else node.lookup(url)


def lookup(url):
    kept[url] = node.lookup(url)


def write(url, memory, file, create=False, **options):
    data = Path(file).read_bytes()
    source = allocate(len(data), memory)
    try:
        node.copy(data, source)
        if not create:
            return copy(source, remote_at(url), **options)
        draft = node.create(url, len(data), memory=memory)
        try:
            receipt = copy(source, draft, **options)
        except BaseException:
            draft.discard()
            raise
        draft.commit()
        return receipt
    finally:
        free(source)


def read(url, memory, **options):
    global landed
    remote = remote_at(url)
    free(landed)
    landed = allocate(remote.size, memory)
    return copy(remote, landed, **options)


def save(file):
    data = bytearray(landed.size if isinstance(landed, farbuf.Region) else len(landed))
    node.copy(landed, data)
    Path(file).write_bytes(data)


OPS = {"lookup": lookup, "write": write, "read": read, "save": save}

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background process ignores SIGINT
for line in sys.stdin:
    request = json.loads(line)
    try:
        answer = OPS[request.pop("op")](**request)
    except farbuf.FarbufError as error:
        answer = {"error": {"code": error.code, "message": str(error), "peer": error.peer}}
    except KeyboardInterrupt:
        answer = {"error": {"code": "ABORTED", "message": "interrupted"}}
    print(json.dumps(answer or {}), flush=True)
