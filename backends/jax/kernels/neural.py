"""Convolution and pooling, which XLA has its own operations for."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from plugrad.extend import Plan

Array = Any
Ints = tuple[int, ...]

_MOST_SLICES = 25


def is_better_decomposed(plan: Plan) -> bool:
    """XLA fuses a slice for each offset in a window, but takes long to compile many."""
    return plan.op.name in ("unfold", "fold") and math.prod(plan.params["size"]) <= _MOST_SLICES


def _convolution(
    x: Array, w: Array, stride: Ints, padding: tuple[Ints, ...], dilation: Ints, groups: int
) -> Array:
    return jax.lax.conv_general_dilated(
        x, w, stride, padding, None, dilation, feature_group_count=groups, precision="highest"
    )


def _transposed(function: Callable[[Array], Array], shape: Ints, y: Array) -> Array:
    return jax.linear_transpose(function, jax.ShapeDtypeStruct(shape, y.dtype))(y)[0]


def _input_grad(y: Array, w: Array, shape: Ints, **params: Any) -> Array:
    return _transposed(lambda x: _convolution(x, w, **params), (y.shape[0], *shape), y)


def _weight_grad(x: Array, y: Array, size: Ints, **params: Any) -> Array:
    shape = (y.shape[1], x.shape[1] // params["groups"], *size)
    return _transposed(lambda w: _convolution(x, w, **params), shape, y)


def _max_pool(x: Array, size: Ints, stride: Ints, dilation: Ints) -> Array:
    size, stride, dilation = ((1,) * (x.ndim - len(t)) + t for t in (size, stride, dilation))
    lowest = jnp.array(-jnp.inf, x.dtype)
    return jax.lax.reduce_window(x, lowest, jax.lax.max, size, stride, "VALID", None, dilation)


def _window_indices(space: Ints, size: Ints, stride: Ints, dilation: Ints) -> tuple[Array, ...]:
    """For each axis, the index of every element of every window: (*size, *positions)."""
    spans = [gap * (extent - 1) + 1 for extent, gap in zip(size, dilation, strict=True)]
    grids = jnp.ix_(
        *(jnp.arange(0, span, gap) for span, gap in zip(spans, dilation, strict=True)),
        *(jnp.arange(0, n - k + 1, step) for n, k, step in zip(space, spans, stride, strict=True)),
    )
    return tuple(map(jnp.add, grids[: len(size)], grids[len(size) :]))


def _unfold(x: Array, size: Ints, **steps: Ints) -> Array:
    indices = _window_indices(x.shape[-len(size) :], size, **steps)
    return x.at[(..., *indices)].get(mode="promise_in_bounds")


def _fold(x: Array, shape: Ints, size: Ints, **steps: Ints) -> Array:
    wide = x.astype(jnp.float32) if x.dtype in (jnp.float16, jnp.bfloat16) else x
    indices = _window_indices(shape[-len(size) :], size, **steps)
    return jnp.zeros(shape, wide.dtype).at[(..., *indices)].add(wide).astype(x.dtype)


KERNELS: dict[str, Callable[..., Array]] = {
    "convolution": _convolution,
    "convolution_input_grad": _input_grad,
    "convolution_weight_grad": _weight_grad,
    "max_pool": _max_pool,
    "unfold": _unfold,
    "fold": _fold,
}
