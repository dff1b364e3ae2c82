"""Finds the address and layout of other libraries' arrays."""

from __future__ import annotations

import ctypes
import math
import re
import sys
from array import array as Table
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _dlpack
from ._errors import FarbufError

MOST_PIECES = 1 << 23

_STRIDES_AND_FORMAT = 0x1C  # PyBUF_RECORDS_RO


class Rows(NamedTuple):
    """The contiguous rows of a strided array: row i is `size` bytes at `indices[i] * stride`."""

    size: int
    stride: int
    indices: Table[int]


class Located(NamedTuple):
    address: int
    span: int
    """The number of bytes from the array's lowest address to its highest, gaps included."""
    rows: Rows | None
    """The contiguous ranges of a strided array, or None if the whole array is contiguous."""
    gpu: int | None
    """The CUDA device's ordinal, or None for host memory."""
    read_only: bool
    keep: object
    """An object that keeps the array's memory allocated for as long as it is referenced."""


# ctypes cannot give the address of a read-only buffer, so call PyObject_GetBuffer. It fills a Py_buffer, whose first
# word is the address.
_Buffer = ctypes.c_void_p * 16
_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, _Buffer, ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, _Buffer)(("PyBuffer_Release", ctypes.pythonapi))


def address_of(exporter: Any) -> int:
    """The address of a buffer's first element."""
    buffer = _Buffer()
    try:
        _get_buffer(exporter, buffer, _STRIDES_AND_FORMAT)
        return int(buffer[0] or 0)
    finally:
        _release_buffer(buffer)


def is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") or hasattr(value, "__array_interface__") or _buffer_of(value) is not None


def locate(array: Any) -> Located | None:
    """Finds an array's bytes. Returns None for anything but an array in host or CUDA memory."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return _locate_torch(torch, array)
    if (view := _buffer_of(array)) is not None:
        if "O" in view.format and "O" in re.sub(":[^:]*:", "", view.format):
            raise _only_pointers()
        if view.c_contiguous:
            return Located(address_of(view), view.nbytes, None, None, view.readonly, view)
        return _located(address_of(view), view.shape or (), view.strides, view.itemsize, None, view.readonly, view)
    if isinstance(facts := getattr(array, "__array_interface__", None), dict) and isinstance(facts.get("data"), tuple):
        return _locate_by_interface(array, facts)
    return _locate_by_dlpack(array) if hasattr(array, "__dlpack_device__") else None


def require(array: Any) -> Located:
    if (located := locate(array)) is None:
        reason = f"expected a region, a view, an array or a list of them, not {type(array).__name__}"
        raise FarbufError("INVALID", reason, "Use lookup() for a URL; other GPU arrays need an exporter and wrap()")
    return located


def host_runs(located: Located) -> list[memoryview]:
    """A memoryview of each contiguous range of a host array. The memoryviews keep the array alive."""
    if located.gpu is not None:
        raise FarbufError(
            "INVALID", "a GPU tensor cannot be staged", "Call node.wrap(tensor) once, and copy the region"
        )
    whole = bytes_at(located.address, located.span, located.keep)
    if (rows := located.rows) is None:
        return [whole]
    return [whole[index * rows.stride :][: rows.size] for index in rows.indices]


def bytes_at(address: int, size: int, keep: object) -> memoryview:
    if size == 0:
        return memoryview(bytearray())
    whole: Any = (ctypes.c_ubyte * size).from_address(address)
    whole.keep = keep
    return memoryview(whole).cast("B")


def _buffer_of(array: Any) -> memoryview | None:
    try:
        return memoryview(array)
    except (TypeError, ValueError, BufferError):
        return None


# Uses `__array_interface__`, since NumPy has no buffer protocol or DLPack for third-party dtypes such as bfloat16.
def _locate_by_interface(array: Any, facts: dict[str, Any]) -> Located:
    if "O" in facts["typestr"] or getattr(getattr(array, "dtype", None), "hasobject", False):
        raise _only_pointers()
    address, read_only = facts["data"]
    item_size = getattr(array, "itemsize", None) or int(facts["typestr"][2:])
    return _located(address, facts["shape"], facts.get("strides"), item_size, None, read_only, array)


def _locate_by_dlpack(array: Any) -> Located | None:
    device_type, ordinal = array.__dlpack_device__()
    if device_type not in (_dlpack.CPU, _dlpack.CUDA, _dlpack.CUDA_HOST):
        return None
    try:
        capsule, tensor, read_only = _dlpack.borrow(array)
    except (BufferError, RuntimeError, TypeError) as error:
        raise FarbufError("INVALID", f"the array will not give its memory: {error}") from None
    if tensor.bits * tensor.lanes % 8:
        raise FarbufError("INVALID", "the array's elements are not whole bytes", "View it as uint8")
    item_size = tensor.bits * tensor.lanes // 8
    shape = tensor.shape[: tensor.ndim] if tensor.ndim else []
    strides = [step * item_size for step in tensor.strides[: tensor.ndim]] if tensor.ndim and tensor.strides else None
    gpu = ordinal if device_type == _dlpack.CUDA else None
    return _located((tensor.data or 0) + tensor.byte_offset, shape, strides, item_size, gpu, read_only, capsule)


# Avoids DLPack, which PyTorch refuses for parameters and for tensors on a GPU other than the current device.
def _locate_torch(torch: Any, tensor: Any) -> Located | None:
    if not (tensor.is_cpu or (tensor.is_cuda and torch.version.cuda)):
        return None
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
        raise FarbufError("INVALID", "the tensor's memory does not hold its plain values", "Make a dense copy first")
    if tensor.numel() and not tensor.data_ptr():
        raise FarbufError("INVALID", "the tensor has no memory of its own", "Pass the plain tensor that it wraps")
    item_size = tensor.element_size()
    strides = None if tensor.is_contiguous() else [step * item_size for step in tensor.stride()]
    gpu = tensor.device.index if tensor.is_cuda else None
    return _located(tensor.data_ptr(), tensor.shape, strides, item_size, gpu, False, tensor.untyped_storage())


def _located(
    address: int,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    item_size: int,
    gpu: int | None,
    read_only: bool,
    keep: object,
) -> Located:
    size = math.prod(shape) * item_size
    axes = [axis for axis in zip(shape, strides, strict=True) if axis[0] != 1] if strides and size else []
    run = item_size
    while axes and axes[-1][1] == run:
        run *= axes.pop()[0]
    if not axes:
        return Located(address, size, None, gpu, read_only, keep)
    if run == item_size:
        fix = "Make it contiguous, or pass the whole array and select its pieces with pages()"
        raise FarbufError("INVALID", "the array is not contiguous in row-major order, and neither are its rows", fix)
    if size // run > MOST_PIECES:
        raise FarbufError("LIMIT", f"a strided array has at most {MOST_PIECES} rows", "Make it contiguous")

    lowest = sum((extent - 1) * step for extent, step in axes if step < 0)
    span = sum((extent - 1) * abs(step) for extent, step in axes) + run
    stride = math.gcd(*[step for _, step in axes]) or 1
    if span // stride >= 1 << 32:
        raise FarbufError("LIMIT", "the array's rows lie too far apart", "Make it contiguous")
    indices = [-lowest // stride]
    for extent, step in axes:
        indices = [index + at * step // stride for index in indices for at in range(extent)]
    return Located(address + lowest, span, Rows(run, stride, Table("I", indices)), gpu, read_only, keep)


def _only_pointers() -> FarbufError:
    return FarbufError("INVALID", "an array of Python objects holds only pointers")
