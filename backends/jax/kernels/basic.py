"""Elementwise ops, shapes and indexing. All but `SELF_COMPILING` run under `jax.jit`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from plugrad.extend import as_slices

Array = Any

_LONGEST_FLOAT32_SUM = 2048
_MOST_PADDED = 16  # parts: each costs the whole array

_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor ceil conj cos cosh divide equal exp expm1 floor
    imag less less_equal maximum minimum multiply negative not_equal pow real
    round sign sin sinh sqrt subtract tan tanh trunc where
"""


def _floor_divide(x: Array, y: Array) -> Array:
    by_zero = 0 if jnp.issubdtype(x.dtype, jnp.integer) else x / y  # JAX 0.10.0 gives NaN
    return jnp.where(y == 0, by_zero, jnp.floor_divide(x, y))


def _remainder(x: Array, y: Array) -> Array:
    result = jnp.remainder(x, y)
    if jnp.issubdtype(x.dtype, jnp.integer):
        return jnp.where(y == 0, 0, result)
    return jnp.copysign(result, y)  # JAX gives a zero result the sign of x


_dynamic_slice = jax.jit(jax.lax.dynamic_slice, static_argnums=2)
_dynamic_update = jax.jit(jax.lax.dynamic_update_slice)


def _eager_starts(x: Array, window: Any) -> np.ndarray | None:
    """The starts of a contiguous window as data, so that x[0], x[1], ... share one program."""
    if isinstance(x, jax.core.Tracer) or any(step != 1 for _, _, step in window):
        return None
    return np.array([start for start, _, _ in window], np.int64)


def _slice(x: Array, window: Any) -> Array:
    if (starts := _eager_starts(x, window)) is None:
        return x[as_slices(window)]
    return _dynamic_slice(x, starts, tuple(count for _, count, _ in window))


def _update_slice(x: Array, update: Array, window: Any) -> Array:
    if (starts := _eager_starts(x, window)) is None:
        return x.at[as_slices(window)].set(update)
    return _dynamic_update(x, update, starts)


SELF_COMPILING = (_slice, _update_slice)


def _padded(part: Array, shape: tuple[int, ...], window: Any) -> Array:
    gaps = [
        (start, length - start - (count - 1) * step - 1, step - 1)
        for (start, count, step), length in zip(window, shape, strict=True)
    ]
    return jax.lax.pad(part, jnp.zeros((), part.dtype), gaps)


def _interleaved(parts: tuple[Array, ...], windows: Any) -> Array | None:
    """The parts woven together, if their strided windows tile a corner of the array in order."""
    counts, steps = ([axis[field] for axis in windows[0]] for field in (1, 2))
    if len(parts) == 1 or len(parts) != math.prod(steps):
        return None
    tiling = [tuple(zip(starts, counts, steps, strict=True)) for starts in np.ndindex(*steps)]
    if list(windows) != tiling:
        return None
    woven = list(jax.lax.optimization_barrier(parts))  # or they are computed without vectors
    for axis in reversed(range(len(steps))):
        groups = (woven[i : i + steps[axis]] for i in range(0, len(woven), steps[axis]))
        woven = [jax.lax.collapse(jnp.stack(group, axis + 1), axis, axis + 2) for group in groups]
    return woven[0]


def _joined(parts: tuple[Array, ...], windows: Any, shape: tuple[int, ...]) -> Array | None:
    """The parts side by side, if they are what splitting one axis of the array gives."""
    axes = {axis for part in parts for axis, n in enumerate(shape) if part.shape[axis] != n}
    if len(axes) != 1:
        return None
    (axis,), end = axes, 0
    order = sorted(range(len(parts)), key=lambda number: windows[number][axis])
    for start, count, step in (windows[number][axis] for number in order):
        if (start, step) != (end, 1):
            return None
        end += count
    return jnp.concatenate([parts[n] for n in order], axis) if end == shape[axis] else None


def _unslice(*parts: Array, shape: tuple[int, ...], windows: Any) -> Array:
    # XLA fuses pads and stacks, but not scatters. A padded operand is computed without vectors.
    if all(count and step > 0 for window in windows for _, count, step in window):
        if (joined := _joined(parts, windows, shape)) is not None:
            return joined
        if len(parts) <= _MOST_PADDED:
            if (woven := _interleaved(parts, windows)) is not None:
                return _padded(woven, shape, [(0, count, 1) for count in woven.shape])
            return functools.reduce(jnp.add, map(_padded, parts, [shape] * len(parts), windows))
    result = jnp.zeros(shape, parts[0].dtype).at[as_slices(windows[0])].set(parts[0])
    for part, window in zip(parts[1:], windows[1:], strict=True):
        result = result.at[as_slices(window)].add(part)
    return result


def _scatter(x: Array, indices: Array, updates: Array) -> Array:
    # XLA leaves the order of repeated writes open, so let every repeat write the last update.
    last = jnp.zeros(x.shape[0], indices.dtype).at[indices].max(jnp.arange(indices.size))
    return x.at[indices].set(updates[last[indices]])


def _scatter_add(indices: Array, updates: Array, size: int) -> Array:
    dtype, count = updates.dtype, indices.size

    def totals(places: Array, terms: Array, rows: int) -> Array:
        return jnp.zeros((rows, *terms.shape[1:]), terms.dtype).at[places].add(terms)

    if not jnp.issubdtype(dtype, jnp.inexact):
        return totals(indices, updates, size)
    # XLA adds in order, which drifts over many repeats.
    is_long = count > _LONGEST_FLOAT32_SUM
    terms = updates.astype(jnp.promote_types(dtype, jnp.float64 if is_long else jnp.float32))
    if is_long and size > count and terms.dtype != dtype:  # so that the wide table stays small
        last = jnp.zeros(size, indices.dtype).at[indices].max(jnp.arange(count))
        return totals(indices, totals(last[indices], terms, count).astype(dtype), size)
    return totals(indices, terms, size).astype(dtype)


def _round_to(x: Array, precision: Any) -> Array:
    """XLA may drop a cast that is undone at once. `reduce_precision` has no subnormal numbers."""
    half = jnp.finfo(precision)
    spacing = float(half.smallest_subnormal)
    rounded = jax.lax.reduce_precision(x, half.nexp, half.nmant)
    if half.nexp == jnp.finfo(x.dtype).nexp:
        return rounded
    return jnp.where(abs(x) < float(half.tiny), jnp.round(x / spacing) * spacing, rounded)


KERNELS: dict[str, Callable[..., Array]] = {
    **{name: getattr(jnp, name) for name in _SAME_NAME.split()},
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "complex": lambda x, y: jax.lax.complex(*jnp.broadcast_arrays(x, y)),
    "astype": lambda x, dtype, weak: x.astype(dtype),
    "round_to": _round_to,
    "iota": lambda size, device: jnp.arange(size, dtype=jnp.int64),
    "matmul": lambda x, y: jnp.matmul(x, y, precision="highest"),
    "sum": lambda x, axes, keepdims: jnp.sum(x, axes, x.dtype, keepdims=keepdims),
    "prod": lambda x, axes, keepdims: jnp.prod(x, axes, x.dtype, keepdims=keepdims),
    "max": lambda x, axes, keepdims: jnp.max(x, axes, keepdims=keepdims),
    "min": lambda x, axes, keepdims: jnp.min(x, axes, keepdims=keepdims),
    "argmax": lambda x, axes, keepdims: jnp.argmax(x, axes[0], keepdims=keepdims),
    "argmin": lambda x, axes, keepdims: jnp.argmin(x, axes[0], keepdims=keepdims),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes: x.transpose(axes),
    "broadcast_to": lambda x, shape: jnp.broadcast_to(x, shape),
    "concat": lambda *parts, axis: jnp.concatenate(parts, axis),
    "slice": _slice,
    "unslice": _unslice,
    "update_slice": _update_slice,
    "gather": lambda x, indices: x.at[indices].get(mode="promise_in_bounds"),
    "scatter": _scatter,
    "scatter_add": _scatter_add,
}
