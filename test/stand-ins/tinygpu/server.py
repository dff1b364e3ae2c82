#!/usr/bin/env python3
"""Stands in for `TinyGPU server SOCKET`, quirks included. Tests compare its replies with those in traces.json.

It reads SOCKET.json at the start and SOCKET.fault before each request, and logs to SOCKET.log.
"""

import contextlib
import json
import os
import signal
import socket
import struct
import sys
import tempfile
import time
from pathlib import Path

from cards import BAR_ADDRESSES, MIB, Card

REQUEST = struct.Struct("<BIIQQQ")
MAP_BAR, MAP_SYSMEM_FD, CFG_READ, CFG_WRITE, RESET, MMIO_READ, MMIO_WRITE, RESIZE_BAR = 1, 2, 3, 4, 5, 6, 7, 11
LARGEST_TRANSFER = 64 * MIB
MOST_ALLOCATIONS = 128
NO_DRIVER = b"Driver not available. Check: System Report > PCI for GPU, System Settings > Privacy & Security."


def reply(first: int = 0, second: int = 0, status: int = 0) -> bytes:
    return struct.pack("<BQQ", status, first, second)


REFUSAL = reply(status=1)


class Server:
    def __init__(self, path: str) -> None:
        self.path = path
        self.settings = json.loads(Path(f"{path}.json").read_text())
        self.card = Card(self.settings)
        self.log_file = open(f"{path}.log", "a", buffering=1)
        self.next_address = 0x80000000
        self.mapped: set[int] = set()
        self.allocations = 0
        self.bytes_since_fault = 0

    def log(self, event: str, **facts: object) -> None:
        self.log_file.write(json.dumps({"event": event, **facts}) + "\n")

    def run(self) -> None:
        Path(self.path).unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self.path)
        listener.listen(1)
        listener.settimeout(1)
        self.log("started", pid=os.getpid())
        while os.path.exists(self.path):  # exit once the test has deleted the socket
            with contextlib.suppress(socket.timeout, ConnectionResetError), listener.accept()[0] as client:
                self.mapped, self.allocations = set(), 0
                self.log("connected")
                try:
                    self.serve(client)
                finally:
                    self.log("disconnected")

    def serve(self, client: socket.socket) -> None:
        while len(header := client.recv(REQUEST.size)) == REQUEST.size:  # like the real server, hang up on a short read
            command, _, bar, first, second, third = REQUEST.unpack(header)
            self.log("request", command=command, bar=bar, offset=first, length=second, bytes=header.hex())
            if self.settings.get("noDriver"):
                return client.sendall(reply(len(NO_DRIVER), status=1) + NO_DRIVER)
            self.apply_fault(command, second)
            if command == MMIO_WRITE:
                self.write(client, bar, first, second)
            elif command == MAP_SYSMEM_FD:
                self.allocate(client, first)
            else:
                client.sendall(self.answer(command, bar, first, second, third))

    def apply_fault(self, command: int, length: int) -> None:
        path = Path(f"{self.path}.fault")
        try:
            fault = json.loads(path.read_text())
        except FileNotFoundError:
            return
        self.bytes_since_fault += length if command in (MMIO_READ, MMIO_WRITE) else 0
        if self.bytes_since_fault < fault.get("afterBytes", 0) or command != fault.get("onCommand", command):
            return
        if fault["what"] == "die":
            path.unlink()
            os._exit(0)
        self.card.gone |= fault["what"] == "vanish"
        while fault["what"] == "freeze" and path.exists():
            time.sleep(0.01)

    def in_range(self, bar: int, offset: int, length: int) -> bool:
        return bar in self.mapped and length <= LARGEST_TRANSFER and offset + length <= len(self.card.bars[bar])

    def answer(self, command: int, bar: int, first: int, second: int, third: int) -> bytes:
        if command == MAP_BAR and bar in self.card.bars:
            self.mapped.add(bar)
            return reply(BAR_ADDRESSES[bar], len(self.card.bars[bar]))
        if command == CFG_READ:
            return reply(self.card.read_config(first, second) if second in (1, 2, 4) else 0)
        if command == CFG_WRITE:
            self.card.write_config(first, second, third)
        if command in (CFG_WRITE, RESET, RESIZE_BAR):
            return reply()
        if command == MMIO_READ and self.in_range(bar, first, second):
            return reply(second) + self.card.read(bar, first, second)
        return REFUSAL

    def write(self, client: socket.socket, bar: int, offset: int, length: int) -> None:
        if length > LARGEST_TRANSFER:
            os.abort()  # the real server overruns its buffer
        data = client.recv(length, socket.MSG_WAITALL) if length else b""
        if self.in_range(bar, offset, length):
            self.card.write(bar, offset, data)

    def allocate(self, client: socket.socket, wanted: int) -> None:
        size = max(16384, -(-wanted // 4096) * 4096)
        if self.allocations == MOST_ALLOCATIONS or size > self.settings.get("largestDma", 1 << 32):
            return client.sendall(REFUSAL)
        first = size // 8192 * 4096 if size >= 65536 else size
        table = struct.pack("<QQ", self.next_address, first)
        if first < size and not self.settings.get("shortTable"):
            table += struct.pack("<QQ", self.next_address + first + 0x8000, size - first)
        self.next_address += (size // 0x20000 + 1) * 0x20000
        with tempfile.TemporaryFile(buffering=0) as pages:
            pages.truncate(size)
            pages.write(table)
            socket.send_fds(client, [reply(size, self.allocations)], [pages.fileno()])
        self.allocations += 1


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] != "server":
        sys.exit(2)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # the real server dies of SIGPIPE
    Server(sys.argv[2]).run()
