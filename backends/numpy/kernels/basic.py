"""Elementwise ops, reductions, shapes and indexing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plugrad.extend import as_slices

Array = Any

_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor ceil conj cos cosh divide equal exp expm1 floor
    floor_divide imag less less_equal log log10 log1p log2 maximum minimum multiply negative
    not_equal real remainder sign sin sinh sqrt subtract tan tanh trunc where
"""
_LONGEST_RUN = 4096


def _power(x: Array, y: Array) -> Array:
    # The core raises for a negative integer exponent, in its own words.
    return np.power(x, np.maximum(y, 0) if y.dtype.kind == "i" else y)


def _complex(real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real.dtype, np.complex64))
    result.real, result.imag = real, imag
    return result


def _masked_multiply(x: Array, y: Array, both: bool) -> Array:
    product = x * y
    if not math.isnan(abs(product.max()) if product.size else 0):
        return product
    return np.where((x == 0) | (y == 0) if both else x == 0, product.dtype.type(0), product)


def _reduction(ufunc: np.ufunc) -> Callable[..., Array]:
    return lambda x, axes, keepdims: ufunc.reduce(x, axes, x.dtype, keepdims=keepdims)


def adding_dtype(dtype: np.dtype[Any], terms: int) -> np.dtype[Any]:
    """What to add so many terms in, one after another, so that the total does not drift."""
    if dtype.kind in "biu":
        return dtype
    return np.promote_types(dtype, np.float64 if terms > _LONGEST_RUN else np.float32)


def _sum(x: Array, axes: tuple[int, ...], keepdims: Any) -> Array:
    dtype = x.dtype
    if x.size > _LONGEST_RUN:
        # NumPy adds pairwise only along the axis that is densest in memory.
        _, densest = min((abs(x.strides[axis]), axis) for axis, n in enumerate(x.shape) if n > 1)
        wide = adding_dtype(dtype, math.prod(x.shape[axis] for axis in axes if axis != densest))
        return np.add.reduce(x, axes, wide, keepdims=keepdims).astype(dtype, copy=False)
    return np.add.reduce(x, axes, dtype, keepdims=keepdims)


def _unslice(*parts: Array, shape: tuple[int, ...], windows: Any) -> Array:
    result = np.zeros(shape, parts[0].dtype)
    result[as_slices(windows[0])] = parts[0]
    for part, window in zip(parts[1:], windows[1:], strict=True):
        result[as_slices(window)] += part
    return result


def _updated(x: Array, index: Any, update: Array) -> Array:
    result = np.array(x, order="C")
    result[index] = update
    return result


def _scatter_add(indices: Array, updates: Array, size: int) -> Array:
    repeats = np.bincount(indices).max() if indices.size > _LONGEST_RUN else 0
    result = np.zeros((size, *updates.shape[1:]), adding_dtype(updates.dtype, repeats))
    width = math.prod(updates.shape[1:])
    # `ufunc.at` is fast in one dimension only.
    positions = indices[:, None] * width + np.arange(width)
    terms = updates.astype(result.dtype, copy=False)
    np.add.at(result.reshape(-1), positions.reshape(-1), terms.reshape(-1))
    return result.astype(updates.dtype, copy=False)


def _wrap_indices(indices: Array, size: int, message: str | None) -> Array:
    low, high = (indices.min(), indices.max()) if indices.size else (0, -1)
    if low >= 0 and high < size:
        return indices
    if message is not None and (low < -size or high >= size):
        raise IndexError(message)
    return np.clip(np.where(indices < 0, indices + size, indices), 0, size - 1)


def _unfold(x: Array, size: Any, stride: Any, dilation: Any) -> Array:
    lead = x.ndim - len(size)
    spatial = list(zip(x.shape[lead:], x.strides[lead:], size, stride, dilation, strict=True))
    counts = [(n - gap * (k - 1) - 1) // step + 1 for n, _, k, step, gap in spatial]
    within = [unit * gap for _, unit, _, _, gap in spatial]
    between = [unit * step for _, unit, _, step, _ in spatial]
    bits = x.view(f"V{x.itemsize}")  # as_strided does not know bfloat16
    shape, strides = (*x.shape[:lead], *size, *counts), (*x.strides[:lead], *within, *between)
    return np.lib.stride_tricks.as_strided(bits, shape, strides, writeable=False).view(x.dtype)


# Threefry-2x32's published constants.
ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA


def _random_bits(key: Array, counter: Array) -> Array:
    shape = np.broadcast(key, counter).shape
    keys, counters = (
        np.broadcast_to(key, shape).reshape(-1),
        np.broadcast_to(counter, shape).reshape(-1),
    )
    result = np.empty(counters.size, np.int64)
    for start in range(0, result.size, 16384):  # a hundred passes, so stay in the cache
        block = slice(start, start + 16384)
        result[block] = _threefry(keys[block] if key.size > 1 else keys[:1], counters[block])
    return result.reshape(shape)


def _threefry(key: Array, counter: Array) -> Array:
    keys = [(key >> 32).astype(np.uint32), key.astype(np.uint32)]
    keys.append(keys[0] ^ keys[1] ^ KEY_PARITY)
    first = (counter >> 32).astype(np.uint32) + keys[0]
    second = counter.astype(np.uint32) + keys[1]
    carried = np.empty_like(second)
    for block in range(1, 6):
        for rotation in ROTATIONS[(block - 1) % 2]:
            first += second
            np.right_shift(second, 32 - rotation, out=carried)
            second <<= rotation
            second |= carried
            second ^= first
        first += keys[block % 3]
        second += keys[(block + 1) % 3] + block
    return (first.astype(np.int64) << 32) | second


KERNELS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    "pow": _power,
    "matmul": lambda x, y: np.matmul(x, y).astype(x.dtype, copy=False),  # bfloat16 widens
    "round": np.rint,
    "complex": _complex,
    "masked_multiply": _masked_multiply,
    "astype": lambda x, dtype, weak: x.astype(dtype, copy=False),
    "materialize": lambda x: np.array(x, order="C"),
    "iota": lambda size, device: np.arange(size, dtype=np.int64),
    "size": lambda size, device: np.int64(size),
    "sum": _sum,
    "prod": _reduction(np.multiply),
    "max": _reduction(np.maximum),
    "min": _reduction(np.minimum),
    "argmax": lambda x, axes, keepdims: x.argmax(axes[0], keepdims=keepdims),
    "argmin": lambda x, axes, keepdims: x.argmin(axes[0], keepdims=keepdims),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes: x.transpose(axes),
    "broadcast_to": lambda x, shape: np.broadcast_to(x, shape),
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "slice": lambda x, window: x[as_slices(window)],
    "unslice": _unslice,
    "update_slice": lambda x, update, window: _updated(x, as_slices(window), update),
    "unfold": _unfold,
    "wrap_indices": _wrap_indices,
    "gather": lambda x, indices: x[np.asarray(indices), ...],
    "scatter": _updated,
    "scatter_add": _scatter_add,
    "random_bits": _random_bits,
}
