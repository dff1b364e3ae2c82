"""Helpers for talking to the node: encoding frames and passing file descriptors. See docs/local-protocol.md."""

from __future__ import annotations

import errno
import json
import os
import resource
import socket
import struct
from collections.abc import Iterable
from typing import Any

from ._errors import FarbufError

PROTOCOL_VERSION = 1

Message = dict[str, Any]

HEADER = struct.Struct("<II")
_LARGEST_FRAME = 256 << 20
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
decode = json.JSONDecoder().raw_decode


def frame(message: Message, data: bytes | bytearray = b"") -> bytes:
    try:
        text = _encode(message).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise FarbufError("INVALID", f"an argument is not JSON: {error}") from None
    text += b" " * (-len(text) % 8)  # aligns `data`, so that the node need not copy the index tables in it
    if HEADER.size + len(text) + len(data) > _LARGEST_FRAME:
        raise FarbufError("LIMIT", f"a request holds at most {_LARGEST_FRAME} bytes, index tables included")
    return HEADER.pack(len(text), len(data)) + text + data


def given(**arguments: Any) -> Message:
    return {name: value for name, value in arguments.items() if value is not None}


def milliseconds(name: str, seconds: float, positive: bool = False) -> float:
    """Validates a duration and converts it. Checking here lets the error use the caller's unit, seconds."""
    if not isinstance(seconds, (int, float)) or not 0 <= seconds < 1e300 or (positive and seconds == 0):
        kind = "a positive number" if positive else "a number"
        raise FarbufError("INVALID", f"{name} must be {kind} of seconds, not {seconds!r}")
    return seconds * 1000


def send_descriptor(over: socket.socket, fd: int) -> None:
    socket.send_fds(over, [bytes([PROTOCOL_VERSION])], [fd])


def receive_descriptor(over: socket.socket) -> int:
    data, fds, _, _ = socket.recv_fds(over, 1, 1)
    if not data:
        raise ConnectionResetError(errno.ECONNRESET, "the node hung up")
    if data[0] != PROTOCOL_VERSION:
        close_all(fds)
        reason = f"the node speaks version {data[0]} of the local protocol, and this package {PROTOCOL_VERSION}"
        raise FarbufError("PROTOCOL", reason, "Use the executable and the Python package of one release")
    if not fds:
        raise FarbufError("LIMIT", "a file descriptor did not arrive", "Raise the limit on open files (ulimit -n)")
    os.set_inheritable(fds[0], False)
    return fds[0]


def make_room_for_descriptors(count: int) -> None:
    """Raises the open-file limit if needed: PyTorch's expandable segments take one descriptor per 20 MiB."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if count > soft // 4 > 0:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft + count if hard < 0 else min(soft + count, hard), hard))


def close_all(fds: Iterable[int]) -> None:
    for fd in fds:
        os.close(fd)
