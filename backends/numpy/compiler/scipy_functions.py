"""The functions that SciPy offers to compiled code, by names such as "lapack.dgetrf"."""

from __future__ import annotations

import ctypes
import functools
import importlib
import re
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from plugrad._internal import unforked

_MODULES = {
    "blas": "scipy.linalg.cython_blas",
    "lapack": "scipy.linalg.cython_lapack",
    "special": "scipy.special.cython_special",
}
_LARGEST_INT = int(np.iinfo(np.intc).max)
_KNOWN_PARAMETER = re.compile(r"(char|int|float|double|\w+_[sd]) \*")  # the last are typedefs

_confining = threading.Lock()


def _capsule(name: str) -> Any:
    library, _, function = name.partition(".")
    return importlib.import_module(_MODULES[library]).__pyx_capi__[function]


@functools.cache
def _signature(name: str) -> bytes:
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    return bytes(name_of(("PyCapsule_GetName", ctypes.pythonapi))(_capsule(name)))


@functools.cache
def address(name: str) -> int:
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_pointer = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(get_pointer(_capsule(name), _signature(name)))


def accepts(name: str, sizes: Iterable[int]) -> bool:
    """Whether this function of LAPACK's takes its integers as C's `int`, and `sizes` fit in one."""
    parameters = _signature(name).decode().removeprefix("void (").removesuffix(")").split(", ")
    takes_ints = all(map(_KNOWN_PARAMETER.fullmatch, parameters))
    return takes_ints and all(size <= _LARGEST_INT for size in sizes)


@functools.cache
def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def without_blas_threads(function: Callable[..., int]) -> Callable[..., int]:
    """For a program whose own threads each call LAPACK, and so already fill the cores."""

    @unforked
    def confined(*arguments: Any) -> int:
        # The setting is the whole process's. A second caller would restore the first one's limit.
        if not _confining.acquire(blocking=False):
            return function(*arguments)
        try:
            with _blas_libraries().limit(limits=1):
                return function(*arguments)
        finally:
            _confining.release()

    return confined
