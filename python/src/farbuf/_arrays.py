"""Where the bytes of other libraries' arrays are."""

from __future__ import annotations

import ctypes
import math
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _dlpack
from ._errors import FarbufError


class Located(NamedTuple):
    address: int
    size: int
    gpu: int | None
    """The CUDA device's ordinal, or None for host memory."""
    keep: object
    """Keeps the memory allocated."""


# Room for a Py_buffer, whose first word is the address. ctypes gives addresses only of writable buffers.
_Buffer = ctypes.c_void_p * 16
_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, _Buffer, ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, _Buffer)(("PyBuffer_Release", ctypes.pythonapi))


def address_of(contiguous: Any) -> int:
    buffer = _Buffer()
    try:
        _get_buffer(contiguous, buffer, 0)
        return int(buffer[0] or 0)
    finally:
        _release_buffer(buffer)


def host_bytes(array: Any, writable: bool) -> memoryview:
    """An array's own memory as bytes. The result keeps it alive."""
    if _is_torch(array):
        return _host_bytes_of(locate(array))
    try:
        view = memoryview(array)
    except (TypeError, ValueError, BufferError):
        return _host_bytes_of(locate(array))
    if not view.c_contiguous:
        raise _not_contiguous()
    if "O" in re.sub(":[^:]*:", "", view.format):
        raise FarbufError("INVALID", "an array of Python objects holds only pointers")
    if writable and view.readonly:
        raise FarbufError("DENIED", "the destination array is read-only")
    return view.cast("B") if view.nbytes else memoryview(bytearray())


def _host_bytes_of(located: Located | None) -> memoryview:
    if located is None:
        fix = "Use lookup() for a URL; other libraries' GPU arrays need an exporter and wrap()"
        raise FarbufError("INVALID", "expected a region, a view, an array in host memory or a list of them", fix)
    if located.gpu is not None:
        raise FarbufError(
            "INVALID", "a GPU tensor cannot be staged", "Call node.wrap(tensor) once, and copy the region"
        )
    if located.size == 0:
        return memoryview(bytearray())
    whole: Any = (ctypes.c_ubyte * located.size).from_address(located.address)
    whole.keep = located.keep
    return memoryview(whole).cast("B")


def locate(array: Any) -> Located | None:
    """For a PyTorch tensor or a DLPack array in host or CUDA memory; None for anything else."""
    if _is_torch(array):
        return _locate_torch(array)
    if not hasattr(array, "__dlpack_device__"):
        return None
    device_type, ordinal = array.__dlpack_device__()
    if device_type not in (_dlpack.CPU, _dlpack.CUDA, _dlpack.CUDA_HOST):
        return None
    try:
        capsule = array.__dlpack__()
    except (BufferError, RuntimeError, TypeError) as error:
        raise FarbufError("INVALID", f"the array will not give its memory: {error}") from None
    tensor = _dlpack.tensor_in(capsule)
    shape = tensor.shape[: tensor.ndim] if tensor.ndim else []
    if tensor.ndim and tensor.strides and not _is_packed(shape, tensor.strides[: tensor.ndim]):
        raise _not_contiguous()
    if tensor.bits * tensor.lanes % 8:
        raise FarbufError("INVALID", "the array's elements are not whole bytes", "View it as uint8")
    size = math.prod(shape) * tensor.bits * tensor.lanes // 8
    gpu = ordinal if device_type == _dlpack.CUDA else None
    return Located((tensor.data or 0) + tensor.byte_offset, size, gpu, capsule)


def _is_torch(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


# Not by DLPack, which PyTorch refuses for parameters and for tensors of a GPU that is not the current one.
def _locate_torch(tensor: Any) -> Located | None:
    torch = sys.modules["torch"]
    if not (tensor.device.type == "cpu" or (tensor.device.type == "cuda" and torch.version.cuda)):
        return None
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
        raise FarbufError("INVALID", "the tensor's memory does not hold its plain values", "Make a dense copy first")
    if not tensor.is_contiguous():
        raise _not_contiguous()
    size = tensor.numel() * tensor.element_size()
    if size and not tensor.data_ptr():
        raise FarbufError("INVALID", "the tensor has no memory of its own", "Pass the plain tensor that it wraps")
    return Located(tensor.data_ptr(), size, tensor.device.index if tensor.is_cuda else None, tensor.untyped_storage())


def _is_packed(shape: Sequence[int], strides: Sequence[int]) -> bool:
    expected = 1
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != expected:
            return 0 in shape
        expected *= extent
    return True


def _not_contiguous() -> FarbufError:
    fix = "Make it contiguous, or pass the whole array and select its pieces with pages()"
    return FarbufError("INVALID", "the array is not contiguous in row-major order", fix)
