"""A backend for any library that follows the Python Array API standard, 2024.12 or later."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.extend import DTYPES, Backend, as_slices

__all__ = ["ArrayAPIBackend"]

Array = Any
Kernel = Callable[..., Array]

_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_or
    bitwise_xor ceil conj cos cosh divide equal exp expm1 floor imag less less_equal log log10 log1p
    log2 matmul maximum minimum multiply negative not_equal real round sin sinh sqrt subtract tan
    tanh trunc where copysign hypot logaddexp nextafter signbit
"""
_REFUSE_BOOLEANS = """
    abs add less less_equal matmul max maximum min minimum multiply prod scatter_add sum
"""


class ArrayAPIBackend(Backend):
    """Every required kernel, written with the standard's functions alone.

    No kernel mutates an array or reads one back to the host. To replace one, assign to
    `self.kernels[name]`.

    Args:
        name: The backend's name.
        xp: The library's namespace.
        devices: The library's device objects by plugrad's names for them, the default first.
            Without it, the library's default device is "cpu".
    """

    def __init__(self, name: str, xp: Any, devices: Mapping[str, Any] | None = None) -> None:
        self.name, self.xp = name, xp
        self.version = getattr(xp, "__version__", "")
        self.placements = dict(devices or {"cpu": xp.__array_namespace_info__().default_device()})
        offered = xp.__array_namespace_info__().dtypes(device=next(iter(self.placements.values())))
        self.dtypes = {getattr(pg, name): dtype for name, dtype in offered.items()}
        """The library's dtypes by NumPy's. Those that are left out are declared missing."""

        kernels: dict[str, Kernel] = {name: getattr(xp, name) for name in _SAME_NAME.split()}
        kernels |= {
            "astype": lambda x, dtype, weak: xp.astype(x, self.dtypes[dtype], copy=False),
            "iota": lambda size, device: xp.arange(
                size, dtype=xp.int64, device=self.placements[device.name]
            ),
            "complex": self._complex,
            "pow": self._power,
            "floor_divide": self._dividing(xp.floor_divide),
            "remainder": self._dividing(xp.remainder),
            "bitwise_left_shift": self._shifting(xp.bitwise_left_shift),
            "bitwise_right_shift": self._shifting(xp.bitwise_right_shift),
            **{name: self._reducing(getattr(xp, name)) for name in ("sum", "prod", "max", "min")},
            "argsort": self._argsort,
            "reshape": lambda x, shape: xp.reshape(x, shape),
            "transpose": lambda x, axes: xp.permute_dims(x, axes),
            "broadcast_to": lambda x, shape: xp.broadcast_to(x, shape),
            "concat": lambda *parts, axis: xp.concat(parts, axis=axis),
            "slice": self._slice,
            "gather": self._gather,
            "scatter": self._scatter,
            "scatter_add": self._scatter_add,
        }
        for op in _REFUSE_BOOLEANS.split():
            kernels[op] = self._taking_booleans(kernels[op])
        self.kernels: dict[str, Kernel] = kernels

    @property
    def missing_dtypes(self) -> set[np.dtype[Any]]:  # type: ignore[override]
        return set(DTYPES) - self.dtypes.keys()

    def devices(self) -> Sequence[str]:
        return list(self.placements)

    def from_numpy(self, array: np.ndarray, device: str) -> Array:
        return self.xp.asarray(
            array, dtype=self.dtypes[array.dtype], device=self.placements[device]
        )

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.from_dlpack(self.xp.asarray(array), device="cpu")  # it may be a bare scalar

    def prepare(self, function: Kernel, device: str) -> Kernel:
        # Many libraries compute with NumPy, which would warn of every NaN and overflow.
        return np.errstate(all="ignore")(function)

    # Where the standard leaves a case open, these settle it as NumPy does.

    def _taking_booleans(self, kernel: Kernel) -> Kernel:
        xp = self.xp

        def run(*arrays: Array, **params: Any) -> Array:
            if arrays[-1].dtype != xp.bool:
                return kernel(*arrays, **params)
            return xp.astype(kernel(*(xp.astype(x, xp.int64) for x in arrays), **params), xp.bool)

        return run

    def _reducing(self, function: Kernel) -> Kernel:
        def run(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
            result = function(x, axis=axes, keepdims=keepdims) if axes else x
            return self.xp.astype(result, x.dtype, copy=False)

        return run

    def _dividing(self, function: Kernel) -> Kernel:
        xp = self.xp

        def run(x: Array, y: Array) -> Array:
            if not xp.isdtype(x.dtype, "integral"):
                return function(x, y)
            result = function(x, xp.where(y == 0, xp.ones_like(y), y))
            return xp.where(y == 0, xp.zeros_like(result), result)

        return run

    def _shifting(self, function: Kernel) -> Kernel:
        xp = self.xp

        def run(x: Array, y: Array) -> Array:
            # Shifting by the whole width is undefined, so do it in two steps.
            most = xp.iinfo(x.dtype).bits - 1
            beyond = (y < 0) | (y > most)
            shifted = function(x, xp.where(beyond, xp.full_like(y, most), y))
            return function(shifted, xp.astype(beyond, x.dtype))

        return run

    def _argsort(self, x: Array) -> Array:
        # The standard does not say where NaN goes, so sort again by that alone, to put it last.
        xp = self.xp
        if not xp.isdtype(x.dtype, "real floating"):
            return xp.argsort(xp.astype(x, xp.int8) if x.dtype == xp.bool else x, stable=True)
        order = xp.argsort(xp.where(xp.isnan(x), xp.zeros_like(x), x), stable=True)
        is_nan = xp.astype(xp.take_along_axis(xp.isnan(x), order, axis=-1), xp.int8)
        return xp.take_along_axis(order, xp.argsort(is_nan, stable=True), axis=-1)

    def _power(self, x: Array, y: Array) -> Array:
        xp = self.xp
        if xp.isdtype(y.dtype, "signed integer"):  # the core raises for these, in its own words
            y = xp.maximum(y, xp.zeros_like(y))
        return xp.pow(x, y)

    def _complex(self, real: Array, imag: Array) -> Array:
        # `imag * 1j` would have a NaN for its real part wherever `imag` is not finite.
        xp = self.xp
        dtype = xp.complex128 if real.dtype == self.dtypes.get(pg.float64) else xp.complex64
        upward = xp.astype(xp.abs(imag), dtype) * 1j
        for found, special in [(xp.isinf(imag), math.inf), (xp.isnan(imag), math.nan)]:
            upward = xp.where(found, xp.full_like(upward, complex(0, special)), upward)
        result = xp.astype(real, dtype) + upward
        return xp.where(xp.signbit(imag), xp.conj(result), result)

    def _slice(self, x: Array, window: Sequence[tuple[int, int, int]]) -> Array:
        # Some libraries have no negative steps.
        backwards = tuple(axis for axis, (_, _, step) in enumerate(window) if step < 0)
        forwards = tuple(
            (min(start, start + (count - 1) * step), count, abs(step))
            for start, count, step in window
        )
        part = x[(*as_slices(forwards), ...)]
        return self.xp.flip(part, axis=backwards) if backwards else part

    def _gather(self, x: Array, indices: Array) -> Array:
        rows = self.xp.take(x, self.xp.reshape(indices, (-1,)), axis=0)
        return self.xp.reshape(rows, (*indices.shape, *x.shape[1:]))

    # The standard has no write at an array of indices. Sorting turns one into a read.

    def _scatter(self, x: Array, indices: Array, updates: Array) -> Array:
        return self._last_of_each_run(x, *self._sorted(indices, updates))

    def _scatter_add(self, indices: Array, updates: Array, size: int) -> Array:
        xp = self.xp
        indices, totals = self._sorted(indices, updates)
        # Running totals within each run of equal indices, by doubling. Differences of one
        # cumulative sum would cancel, and would spread a NaN to every later row.
        reach = 1
        while reach < indices.shape[0]:
            same = self._as_column(indices[reach:] == indices[:-reach], totals)
            tail = totals[reach:, ...]
            tail = xp.where(same, tail + totals[:-reach, ...], tail)
            totals, reach = xp.concat([totals[:reach, ...], tail], axis=0), 2 * reach
        zeros = xp.zeros((size, *updates.shape[1:]), dtype=updates.dtype, device=updates.device)
        return self._last_of_each_run(zeros, indices, totals)

    def _sorted(self, indices: Array, updates: Array) -> tuple[Array, Array]:
        order = self.xp.argsort(indices, stable=True)
        return self._gather(indices, order), self._gather(updates, order)

    def _last_of_each_run(self, x: Array, indices: Array, updates: Array) -> Array:
        xp = self.xp
        if indices.shape[0] == 0:
            return x
        rows = xp.arange(x.shape[0], dtype=indices.dtype, device=x.device)
        ends = xp.searchsorted(indices, rows, side="right")
        last = xp.where(ends > 0, ends - 1, ends)
        written = self._as_column(self._gather(indices, last) == rows, x)
        return xp.where(written, self._gather(updates, last), x)

    def _as_column(self, flags: Array, like: Array) -> Array:
        return self.xp.reshape(flags, (flags.shape[0], *[1] * (like.ndim - 1)))
