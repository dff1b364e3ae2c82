"""DLPack capsules, made and read with ctypes."""

from __future__ import annotations

import ctypes
import sys
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object
from typing import Any

CPU, CUDA, CUDA_HOST = 1, 2, 3

_UINT = 1
_READ_ONLY = 1
_LEGACY, _VERSIONED = b"dltensor", b"dltensor_versioned"


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Legacy(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", c_void_p), ("deleter", c_void_p))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))

# A DLPack consumer may call the deleter on any thread, during an exception, or at interpreter exit. A Python callback
# is unsafe there, so the deleter is libc's time(). That function overwrites the first word of the structure passed to
# it, which tells `collect` that the consumer is done.
_DELETER = ctypes.cast(ctypes.CDLL(None).time, c_void_p).value


class _Loan:
    def __init__(self, managed: _Legacy | _Versioned, name: bytes, owner: object) -> None:
        self.owner = owner
        self.managed = managed
        self.name = name
        self.first_word = c_uint64.from_buffer(managed)
        self.untouched = self.first_word.value
        self.capsule = _new_capsule(ctypes.addressof(managed), name, None)

    def is_over(self) -> bool:
        if self.first_word.value != self.untouched:
            return True
        # Consumers rename the capsules they take. An unrenamed capsule with no other reference was dropped unused.
        return sys.getrefcount(self.capsule) <= 2 and bool(_is_named(self.capsule, self.name))


_loans: set[_Loan] = set()
_collect_at = 64
# Leak the set, because tensors can outlive this module at interpreter exit.
ctypes.pythonapi.Py_IncRef(py_object(_loans))


def lend(owner: object, address: int, size: int, device: tuple[int, int], versioned: bool, read_only: bool) -> Any:
    """Wraps memory in a DLPack capsule. `owner` stays alive until the consumer is done and `collect` has run."""
    if len(_loans) >= _collect_at:
        collect()
    tensor = Tensor(address, *device, 1, _UINT, 8, 1, (c_int64 * 1)(size), (c_int64 * 1)(1), 0)
    if versioned:
        loan = _Loan(_Versioned(1, 0, None, _DELETER, _READ_ONLY if read_only else 0, tensor), _VERSIONED, owner)
    else:
        loan = _Loan(_Legacy(tensor, None, _DELETER), _LEGACY, owner)
    capsule = loan.capsule
    _loans.add(loan)
    return capsule


def collect() -> set[int]:
    """Forgets the capsules that consumers have released. Returns the ids of the objects that the rest keep alive."""
    global _collect_at
    _loans.difference_update([loan for loan in _loans.copy() if loan.is_over()])
    _collect_at = 64 + 2 * len(_loans)
    return {id(loan.owner) for loan in _loans.copy()}


def borrow(array: Any) -> tuple[Any, Tensor, bool]:
    """Returns (capsule, tensor, read-only flag) for an array. The tensor is valid while the capsule is alive."""
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except TypeError:  # the array's library predates DLPack 1.0
        capsule = array.__dlpack__()
    if _is_named(capsule, _VERSIONED):
        managed = _Versioned.from_address(_pointer_in(capsule, _VERSIONED))
        return capsule, managed.tensor, bool(managed.flags & _READ_ONLY)
    return capsule, _Legacy.from_address(_pointer_in(capsule, _LEGACY)).tensor, False
