"""farbuf's sidecar process. It boots the eGPU with tinygrad, then allocates, copies and runs kernels on request.

Requests arrive on standard input and replies go to descriptor 3, as lines of JSON. The parent owns the card's lock and
the connection to the TinyGPU server, and shares both with the sidecar. So DMA mappings outlive a killed sidecar.
"""

from __future__ import annotations

import ctypes
import inspect
import json
import mmap
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from tinygrad import Tensor
    from tinygrad.device import Buffer

REPLIES, DESCRIPTORS, SERVER = 3, 4, 5
SUPPORTED = ("0.13.", "0.14.")
GPU_PAGE = 4096
SOCKET_BUFFER_BYTES = 64 << 20
ZEROS_BYTES = 2 << 20


class Refusal(Exception):
    """A failure that leaves the device usable. `kind` is the error category sent to the parent."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def refuse_reset(*_: object) -> NoReturn:
    raise RuntimeError("farbuf refused to reset the card")


def lend_card(vendor: int, device: int, may_reset: bool, timeout: float) -> None:
    """Makes tinygrad reach the card through the parent process's connection to the TinyGPU server.

    This bypasses tinygrad's own set-up, which would install software and kill running processes.
    """
    from tinygrad.runtime.support import system
    from tinygrad.runtime.support.am.ip import AM_SMU

    server = socket.socket(fileno=SERVER)
    server.settimeout(timeout)
    # Enlarge the socket buffers, as tinygrad's own constructor does. macOS's default of 8 KiB makes uploads slow.
    for direction in (socket.SO_SNDBUF, socket.SO_RCVBUF):
        with suppress(OSError):
            server.setsockopt(socket.SOL_SOCKET, direction, SOCKET_BUFFER_BYTES)

    class LentCard(system.APLRemotePCIDevice):
        def __init__(self, _prefix: str, _bus: str) -> None:
            self.sock, self.pcibus, self.dev_id, self.peer_group = server, "usb4", 0, "usb4"

    def list_devices(wanted: int, devices: Any, base_class: int | None = None) -> list[tuple[type, str]]:
        known = wanted == vendor and any((device & mask) in ids for mask, ids in devices)
        return [(LentCard, f"{vendor:x}:{device:x}")] if known else []

    system.System.list_devices = list_devices
    if not may_reset:
        LentCard.reset = refuse_reset
        AM_SMU.mode1_reset = refuse_reset


class Gpu:
    """Handles the parent's requests. A request's `do` field names one of the public methods."""

    def __init__(self) -> None:
        self._device: Any = None
        self._buffers: dict[int, Buffer] = {}
        self._mappings: list[mmap.mmap] = []
        self._modules: dict[int, dict[str, Callable[..., object]]] = {}
        self._zeros: Buffer | None = None
        self._descriptors = socket.socket(fileno=DESCRIPTORS)

    def version(self) -> str:
        if sys.version_info < (3, 11):
            raise Refusal("version", f"{sys.executable} is Python {sys.version.split()[0]}")
        try:
            version = metadata.version("tinygrad")
        except metadata.PackageNotFoundError:
            raise Refusal("version", f"{sys.executable} has no tinygrad") from None
        if not version.startswith(SUPPORTED):
            raise Refusal("version", f"{sys.executable} has tinygrad {version}")
        return version

    def boot(self, vendor: int, device: int, may_reset: bool, timeout: float) -> str:
        from tinygrad import Device

        lend_card(vendor, device, may_reset, timeout)
        self._device = Device[Device.DEFAULT]
        return str(self._device.device)

    def attach(self, number: int, size: int, segments: list[tuple[int, int]]) -> None:
        """Maps DMA pages into the GPU's address space. The parent process got them from the TinyGPU server."""
        from tinygrad.runtime.support.hcq import MMIOInterface

        _, [fd], _, _ = socket.recv_fds(self._descriptors, 1, 1)
        try:
            pages = mmap.mmap(fd, size)
        finally:
            os.close(fd)
        self._mappings.append(pages)
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        card = getattr(getattr(self._device, "iface", None), "pci_dev", None)
        if card is None:  # tinygrad's CPU device accesses the pages by their host address
            self._buffers[number] = self._allocate(size, external_ptr=address)
            return
        table = [start + at for start, length in segments for at in range(0, length, GPU_PAGE)][: size // GPU_PAGE]
        card.alloc_sysmem = lambda *_, **__: (MMIOInterface(address, size, fmt="B"), table)
        try:
            self._buffers[number] = self._allocate(size, host=True)
        finally:
            del card.alloc_sysmem

    def allocate(self, number: int, size: int) -> None:
        if self._zeros is None:
            zeros = self._allocate(ZEROS_BYTES)
            self._device.allocator._copyin(zeros._buf, memoryview(bytearray(ZEROS_BYTES)))
            self._zeros = zeros
        buffer = self._allocate(size)
        done = min(size, ZEROS_BYTES)
        self._move(buffer, 0, self._zeros, 0, done)
        while done < size:
            step = min(done, size - done)
            self._move(buffer, done, buffer, 0, step)
            done += step
        self._device.synchronize()
        self._buffers[number] = buffer

    def free(self, number: int) -> None:
        self._device.synchronize()
        self._buffers.pop(number).deallocate()

    def copy(self, source: int, target: int, pieces: list[tuple[int, int, int]]) -> None:
        """Each piece is (source offset, target offset, length)."""
        for source_offset, target_offset, length in pieces:
            self._move(self._buffers[target], target_offset, self._buffers[source], source_offset, length)
        self._device.synchronize()

    def load(self, number: int, code: str) -> dict[str, int]:
        """Returns each kernel's name and its count of parameters."""
        scope: dict[str, Any] = {"__name__": "kernels"}
        try:
            exec(compile(code, "<kernels>", "exec"), scope)
        except (Exception, SystemExit) as error:
            raise Refusal("kernel", f"the code does not load: {error!r}") from error
        kernels: dict[str, Callable[..., object]] = {
            name: it for name, it in scope.items() if inspect.isfunction(it) and it.__module__ == "kernels"
        }
        self._modules[number] = kernels
        return {name: len(inspect.signature(it).parameters) for name, it in kernels.items()}

    def unload(self, number: int) -> None:
        del self._modules[number]

    def launch(self, module: int, name: str, arguments: list[dict[str, Any]]) -> None:
        from tinygrad import Tensor

        values = [self._argument(**it) for it in arguments]
        try:
            self._modules[module][name](*values)
            for value in values:
                if isinstance(value, Tensor):
                    value.realize()
        except (Exception, SystemExit) as error:
            raise Refusal("kernel", f"kernel {name} failed: {error!r}") from error
        finally:
            self._device.synchronize()

    def _argument(self, whole: str = "", real: str = "", memory: tuple[int, int, int] | None = None) -> Tensor | float:
        from tinygrad import Tensor, dtypes
        from tinygrad.uop.ops import UOp

        if memory is None:
            return int(whole) if whole else float(real)
        number, offset, length = memory
        return Tensor(UOp.from_buffer(self._buffers[number].view(length, dtypes.uint8, offset).ensure_allocated()))

    def _allocate(self, size: int, **options: Any) -> Buffer:
        from tinygrad import dtypes
        from tinygrad.device import Buffer, BufferSpec

        try:
            return Buffer(self._device.device, size, dtypes.uint8, options=BufferSpec(nolru=True, **options)).allocate()
        except MemoryError as error:
            raise Refusal("memory", str(error)) from error

    def _move(self, target: Buffer, target_offset: int, source: Buffer, source_offset: int, length: int) -> None:
        device, allocator = self._device, self._device.allocator
        to, origin = target._buf.offset(target_offset, length), source._buf.offset(source_offset, length)
        if getattr(device, "hw_copy_queue_t", None) is not None:
            allocator._transfer(to, origin, length, src_dev=device, dest_dev=device)  # by the GPU's copy engine
        else:
            allocator._copyin(to, allocator._as_buffer(origin))


class Stop:
    """Ends the process on a signal, but never within a request: a half-booted card cannot be shut down."""

    def __init__(self) -> None:
        self.busy = False
        self.asked = False
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, self._on_signal)

    def _on_signal(self, *_: object) -> None:
        self.asked = True
        if not self.busy:
            self.busy = True
            sys.exit(0)


def answer(gpu: Gpu, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": getattr(gpu, request.pop("do"))(**request)}
    except Refusal as refusal:
        return {"kind": refusal.kind, "error": str(refusal)}
    except Exception as error:
        return {"kind": "device", "error": "".join(traceback.format_exception(error))}


def main() -> None:
    stop = Stop()
    gpu = Gpu()
    try:
        for line in sys.stdin:  # EOF comes when the parent closes the pipe or dies
            stop.busy = True
            reply = (json.dumps(answer(gpu, json.loads(line))) + "\n").encode()
            while reply:
                reply = reply[os.write(REPLIES, reply) :]
            stop.busy = False
            if stop.asked:
                break
    except ConnectionError:
        pass
    finally:
        stop.busy = True
        # Discard output: tinygrad shuts the GPU down at exit, and a write to a dead parent would interrupt that.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)


if __name__ == "__main__":
    main()
