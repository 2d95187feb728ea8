"""Calls into cuBLAS. CuPy's own wrappers refuse a stream that is being captured as a graph."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Mapping
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

import cupy
import numpy as np
from cuda import pathfinder

import plugrad as pg
from plugrad.backends.cupy.compiler.products import Gemm, Matrices
from plugrad.backends.fusion.strided import Buffer

WORKSPACE_BYTES = 32 * 2**20
"""The most that NVIDIA recommends for any of its GPUs."""

_LETTERS: dict[np.dtype[Any], str] = {np.dtype("float32"): "S", np.dtype("float64"): "D"}
_ZERO_AND_ONE = {dtype: np.array([0, 1], dtype) for dtype in _LETTERS}

# From library_types.h and cublas_api.h.
_DATA_TYPES = {pg.float32: 0, pg.float16: 2, pg.bfloat16: 14}
_COMPUTE_32F, _ANY_ALGORITHM = 68, -1

# After the handle: two transposes and three sizes; then alpha, A, B, beta, C, and the count.
_LISTED, _STRIDED = [c_void_p, c_int], [c_void_p, c_int, c_longlong]
_TYPED = [c_void_p, c_int, c_int, c_longlong]
_PARAMETERS: dict[str, list[Any]] = {
    "SetStream_v2": [c_void_p],
    "SetWorkspace_v2": [c_void_p, c_size_t],
    "GemmStridedBatchedEx": [
        *[c_int] * 5,
        c_void_p,
        *_TYPED,
        *_TYPED,
        c_void_p,
        *_TYPED,
        c_int,
        c_int,
        c_int,
    ],
    **{
        f"{letter}gemm{kind}": [*[c_int] * 5, c_void_p, *matrix, *matrix, c_void_p, *matrix, c_int]
        for letter in _LETTERS.values()
        for kind, matrix in [("Batched", _LISTED), ("StridedBatched", _STRIDED)]
    },
}


def use_stream(stream: int, workspace: int | None = None) -> int:
    """This thread's handle for the current GPU, set to issue its work to `stream`.

    Without a `workspace` of `WORKSPACE_BYTES`, a captured product would allocate its own on every
    replay. The next choice of a stream, by us or by CuPy, undoes both settings.
    """
    handle: int = cupy.cuda.get_cublas_handle()
    _call("SetStream_v2", handle, stream)
    if workspace is not None:
        _call("SetWorkspace_v2", handle, workspace, WORKSPACE_BYTES)
    return handle


def multiply(handle: int, gemm: Gemm, addresses: Mapping[Buffer, int]) -> None:
    """cuBLAS reads matrices by columns, and so sees outᵀ = rightᵀ @ leftᵀ."""
    dtype = gemm.out.buffer.dtype
    is_mixed = gemm.left.buffer.dtype != dtype

    def arguments(number: int, operand: Matrices) -> tuple[int | None, ...]:
        if gemm.table is not None:
            listed = number * gemm.matrices * gemm.table.dtype.itemsize
            return addresses[gemm.table] + listed, operand.pitch
        own = operand.buffer.dtype
        first = addresses[operand.buffer] + operand.offset * own.itemsize
        return first, *([_DATA_TYPES[own]] if is_mixed else []), operand.pitch, operand.step

    left, right, out = map(arguments, range(3), (gemm.left, gemm.right, gemm.out))
    zero = _ZERO_AND_ONE[dtype].ctypes.data
    one = zero + dtype.itemsize
    transposes = gemm.right.transposed, gemm.left.transposed
    sizes = gemm.columns, gemm.rows, gemm.depth
    shared = handle, *transposes, *sizes, one, *right, *left, zero, *out, gemm.matrices
    if is_mixed:
        _call("GemmStridedBatchedEx", *shared, _COMPUTE_32F, _ANY_ALGORITHM)
    else:
        _call(f"{_LETTERS[dtype]}gemm{'Strided' * (gemm.table is None)}Batched", *shared)


def _call(name: str, *arguments: int | None) -> None:
    if status := _function(name)(*arguments):
        describe = _library().cublasGetStatusString
        describe.argtypes, describe.restype = [c_int], ctypes.c_char_p
        raise pg.BackendError(f"cublas{name} failed: {describe(status).decode()}")


@functools.cache
def _function(name: str) -> Callable[..., int]:
    function: Any = getattr(_library(), f"cublas{name}")
    function.argtypes = [c_void_p, *_PARAMETERS[name]]
    return function


@functools.cache
def _library() -> ctypes.CDLL:
    """The one that CuPy uses, found as CuPy finds it."""
    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
