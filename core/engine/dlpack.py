"""DLPack for arrays on the host. NumPy does it for every dtype but bfloat16.

That one passes through NumPy as uint16, and the capsule's label is changed on the way.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from plugrad.engine import dtypes

DLPACK_CPU = 1
_UINT, _BFLOAT = 1, 4


class _Description(ctypes.Structure):
    """The start of dlpack.h's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Description),
    )


# Prototypes of our own, since those of `ctypes.pythonapi` are shared with every other library.
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabel(capsule: Any, old: int, new: int) -> bool:
    """Give 16-bit elements of the kind `old` the kind `new`. Returns whether there were such."""
    name = _name_of(capsule)
    if name == b"dltensor":
        tensor = _Description.from_address(_address_of(capsule, name))
    elif name == b"dltensor_versioned":
        tensor = _Versioned.from_address(_address_of(capsule, name)).tensor
    else:
        return False  # NumPy says what is wrong with it
    if (tensor.code, tensor.bits) != (old, 16):
        return False
    tensor.code = new
    return True


def to_capsule(array: np.ndarray, **options: Any) -> Any:
    """A capsule over the memory of `array`. The options are those of `__dlpack__`."""
    if array.dtype != dtypes.bfloat16:
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _relabel(capsule, _UINT, _BFLOAT)
    return capsule


class _Disguised:
    """An exporter whose bfloat16 elements look like uint16."""

    def __init__(self, exporter: Any) -> None:
        self._exporter, self.is_bfloat16 = exporter, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._exporter.__dlpack__(**options)
        self.is_bfloat16 = _relabel(capsule, _BFLOAT, _UINT)
        return capsule


def from_exporter(exporter: Any) -> np.ndarray:
    """The elements of anything that has `__dlpack__`, in the same memory if that is the host's."""
    is_on_host = exporter.__dlpack_device__()[0] == DLPACK_CPU
    disguised = _Disguised(exporter)
    # Exporters of older versions cannot be asked for a device.
    array = np.from_dlpack(disguised) if is_on_host else np.from_dlpack(disguised, device="cpu")
    return array.view(dtypes.bfloat16) if disguised.is_bfloat16 else array
