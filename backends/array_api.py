"""A backend for any library that follows the Python Array API standard, 2024.12 or later."""

from __future__ import annotations

import functools
import importlib
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import array_api_compat
import ml_dtypes
import numpy as np

import plugrad as pg
from plugrad.extend import DTYPES, Backend, Plan, as_slices, get_op

__all__ = ["ArrayAPIBackend"]

Array = Any
DType = np.dtype[Any]
Kernel = Callable[..., Array]

_WRAPPED_BY_COMPAT = ("cupy", "dask.array", "torch")
_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_or
    bitwise_xor ceil conj cos cosh divide equal exp expm1 floor imag less less_equal log log10 log1p
    log2 matmul maximum minimum multiply negative not_equal real round sin sinh sqrt subtract tan
    tanh trunc where copysign hypot logaddexp nextafter signbit
"""
_REFUSE_BOOLEANS = """
    abs add less less_equal matmul max maximum min minimum multiply prod scatter_add sum
"""
_FOR_COMPLEX = ("complex", "imag", "real")
_ROUNDING = "abs clip floor log2 reshape round take where zeros_like"
_SORTED_WRITE = "arange argsort reshape searchsorted take where"


class ArrayAPIBackend(Backend):
    """Every required kernel, written with the standard's functions alone.

    No kernel mutates an array or reads one back to the host. To replace one, assign to
    `self.kernels[name]`. One that needs a function which the library lacks is left out. If the
    core cannot do without it, the first use of it names everything that is missing.

    Args:
        name: The backend's name.
        xp: The library's namespace. PyTorch, CuPy and Dask are taken through array-api-compat.
        devices: The library's device objects by plugrad's names for them, the default first.
            Without it, the library's default device is "cpu".
    """

    def __init__(self, name: str, xp: Any, devices: Mapping[str, Any] | None = None) -> None:
        self.name, self.version = name, getattr(xp, "__version__", "")
        if getattr(xp, "__name__", None) in _WRAPPED_BY_COMPAT:
            xp = importlib.import_module(f"array_api_compat.{xp.__name__}")
        self.xp = xp
        if absent := self._absent("asarray astype"):
            wanted = " ".join(needs for needs, _ in self._recipes().values())
            raise pg.BackendError(
                f"its library lacks {', '.join(sorted({*absent, *self._absent(wanted)}))}"
            )
        sample = xp.asarray(False)
        self._array_type, self._takes_devices = type(sample), _has_device(sample)
        self.placements = dict(devices or {"cpu": self._device_of(sample)})
        self._offered = {name: self._dtypes_on(place) for name, place in self.placements.items()}
        self.dtypes = {key: own for part in self._offered.values() for key, own in part.items()}
        """The library's dtypes by NumPy's. Those that are left out are declared missing."""

        self.kernels: dict[str, Kernel] = {}
        self._lacking: dict[str, list[str]] = {}
        for op, (needs, kernel) in self._recipes().items():
            if absent := self._absent(needs):
                self._lacking[op] = absent
            else:
                is_numeric = op in _REFUSE_BOOLEANS.split()
                self.kernels[op] = self._taking_booleans(kernel) if is_numeric else kernel

    def _recipes(self) -> dict[str, tuple[str, Any]]:
        """For each op, the functions that its kernel calls, and the kernel."""
        xp = self.xp
        recipes = {name: (name, self._function(name)) for name in _SAME_NAME.split()}
        for name in ("sum", "prod", "max", "min"):
            recipes[name] = name, self._reducing(name)
        for name in ("floor_divide", "remainder"):
            recipes[name] = f"{name} ones_like where zeros_like", self._dividing(name)
        for name in ("bitwise_left_shift", "bitwise_right_shift"):
            recipes[name] = f"{name} full_like where", self._shifting(name)
        return recipes | {
            "astype": ("astype", lambda x, dtype, weak: self._cast(x, self.dtypes[dtype])),
            "iota": ("arange", lambda size, device: self._iota(size, self.placements[device.name])),
            "complex": ("abs conj full_like isinf isnan signbit where", self._complex),
            "pow": ("maximum pow zeros_like", self._power),
            "argsort": ("argsort isnan take_along_axis where zeros_like", self._argsort),
            "reshape": ("reshape", lambda x, shape: xp.reshape(x, shape)),
            "transpose": ("permute_dims", lambda x, axes: xp.permute_dims(x, axes)),
            "broadcast_to": ("broadcast_to", lambda x, shape: xp.broadcast_to(x, shape)),
            "concat": ("concat", lambda *parts, axis: xp.concat(parts, axis=axis)),
            "slice": ("flip", self._slice),
            "gather": ("reshape take", self._gather),
            "scatter": (_SORTED_WRITE, self._scatter),
            "scatter_add": (f"{_SORTED_WRITE} concat zeros", self._scatter_add),
        }

    def _function(self, name: str) -> Any:
        return getattr(self.xp, name, None)

    def _absent(self, functions: str) -> list[str]:
        return [name for name in functions.split() if not hasattr(self.xp, name)]

    def _dtypes_on(self, placement: Any) -> dict[DType, Any]:
        if hasattr(self.xp, "__array_namespace_info__"):
            offered = self.xp.__array_namespace_info__().dtypes(device=placement)
            return {getattr(pg, name): dtype for name, dtype in offered.items()}
        return {key: getattr(self.xp, key.name) for key in DTYPES if hasattr(self.xp, key.name)}

    @property
    def missing_dtypes(self) -> set[DType]:  # type: ignore[override]
        return set(DTYPES) - self.dtypes.keys()

    def missing_dtypes_on(self, device: str) -> Collection[DType]:
        elsewhere = {dtype for offered in self._offered.values() for dtype in offered}
        return {*self.missing_dtypes, *elsewhere.difference(self._offered.get(device, elsewhere))}

    def devices(self) -> Sequence[str]:
        return list(self.placements)

    def kernel_for(self, plan: Plan) -> Kernel | None:
        kernel = super().kernel_for(plan)
        if kernel is None and plan.op.name == "round_to":
            gaps = self.missing_dtypes_on(plan.device.name)
            if plan.params["precision"] in gaps and not self._absent(_ROUNDING):
                return functools.partial(self._round_to, **plan.params)
        if kernel is None and plan.op.name in (unwritten := self._unwritten()):
            functions = sorted({name for op in unwritten for name in self._lacking[op]})
            raise pg.BackendError(
                f"the {self.name} backend has no kernel for {', '.join(unwritten)}, as its "
                f"library lacks {', '.join(functions)}. Put kernels of your own in `self.kernels`"
            )
        return kernel

    def _unwritten(self) -> list[str]:
        """The kernels that were left out, that nobody has supplied, and that the core needs."""
        spared = {*self.kernels, *self.overridden}
        if self.missing_dtypes >= {pg.complex64, pg.complex128}:
            spared.update(_FOR_COMPLEX)
        ops = map(get_op, sorted(self._lacking.keys() - spared))
        return [op.name for op in ops if not (op.decomposition or op.host_fallback)]

    def from_numpy(self, array: np.ndarray, device: str) -> Array:
        placed = self._at(self.placements[device])
        return self.xp.asarray(array, dtype=self.dtypes[array.dtype], **placed)

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.from_dlpack(self.xp.asarray(array), device="cpu")  # it may be a bare scalar

    def adopt(self, array: Any) -> tuple[Array, tuple[int, ...], DType, str] | None:
        if isinstance(array, np.ndarray) or not isinstance(array, self._array_type):
            return None
        if array_api_compat.is_torch_array(array):
            array = array.detach()  # or PyTorch would record every later op
        place = self._device_of(array)
        dtypes = (key for key, own in self.dtypes.items() if own == array.dtype)
        devices = [
            name for name, own in self.placements.items() if not self._takes_devices or own == place
        ]
        for dtype, device in itertools.product(dtypes, devices):
            if dtype not in self.missing_dtypes_on(device):
                return self.xp.asarray(array, copy=True), array.shape, dtype, device
        return None

    def prepare(self, function: Kernel, device: str) -> Kernel:
        # Many libraries compute with NumPy, which would warn of every NaN and overflow.
        return np.errstate(all="ignore")(function)

    # A library whose arrays have no device, such as MLX, takes no `device` argument either.

    def _device_of(self, x: Array) -> Any:
        return array_api_compat.device(x) if self._takes_devices else None

    def _at(self, placement: Any) -> dict[str, Any]:
        return {"device": placement} if self._takes_devices else {}

    def _iota(self, size: int, placement: Any) -> Array:
        return self.xp.arange(size, dtype=self.dtypes[pg.int64], **self._at(placement))

    def _dtype_of(self, x: Array) -> DType:
        return next(key for key, own in self.dtypes.items() if own == x.dtype)

    def _cast(self, x: Array, dtype: Any) -> Array:
        return x if x.dtype == dtype else self.xp.astype(x, dtype)

    # Where the standard leaves a case open, these settle it as NumPy does.

    def _taking_booleans(self, kernel: Kernel) -> Kernel:
        @functools.wraps(kernel)
        def run(*arrays: Array, **params: Any) -> Array:
            if arrays[-1].dtype != self.dtypes[pg.bool]:
                return kernel(*arrays, **params)
            counts = (self._cast(x, self.dtypes[pg.int64]) for x in arrays)
            return self._cast(kernel(*counts, **params), self.dtypes[pg.bool])

        return run

    def _reducing(self, name: str) -> Kernel:
        function = self._function(name)

        def run(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
            result = function(x, axis=axes, keepdims=keepdims) if axes else x
            return self._cast(result, x.dtype)

        return run

    def _dividing(self, name: str) -> Kernel:
        xp, function = self.xp, self._function(name)

        def run(x: Array, y: Array) -> Array:
            if self._dtype_of(x).kind not in "iu":
                return function(x, y)
            result = function(x, xp.where(y == 0, xp.ones_like(y), y))
            return xp.where(y == 0, xp.zeros_like(result), result)

        return run

    def _shifting(self, name: str) -> Kernel:
        xp, function = self.xp, self._function(name)

        def run(x: Array, y: Array) -> Array:
            # Shifting by the whole width is undefined, so do it in two steps.
            most = 8 * self._dtype_of(x).itemsize - 1
            beyond = (y < 0) | (y > most)
            shifted = function(x, xp.where(beyond, xp.full_like(y, most), y))
            return function(shifted, xp.astype(beyond, x.dtype))

        return run

    def _argsort(self, x: Array) -> Array:
        # The standard does not say where NaN goes, so sort again by that alone, to put it last.
        xp, kind, flag = self.xp, self._dtype_of(x).kind, self.dtypes[pg.int64]
        if kind in "biu":
            return xp.argsort(xp.astype(x, flag) if kind == "b" else x, stable=True)
        order = xp.argsort(xp.where(xp.isnan(x), xp.zeros_like(x), x), stable=True)
        is_nan = xp.astype(xp.take_along_axis(xp.isnan(x), order, axis=-1), flag)
        return xp.take_along_axis(order, xp.argsort(is_nan, stable=True), axis=-1)

    def _power(self, x: Array, y: Array) -> Array:
        xp = self.xp
        if self._dtype_of(y).kind == "i":  # the core raises for these, in its own words
            y = xp.maximum(y, xp.zeros_like(y))
        return xp.pow(x, y)

    def _complex(self, real: Array, imag: Array) -> Array:
        # `imag * 1j` would have a NaN for its real part wherever `imag` is not finite.
        xp = self.xp
        dtype = self.dtypes[np.promote_types(self._dtype_of(real), pg.complex64)]
        upward = xp.astype(xp.abs(imag), dtype) * 1j
        for found, special in [(xp.isinf(imag), math.inf), (xp.isnan(imag), math.nan)]:
            upward = xp.where(found, xp.full_like(upward, complex(0, special)), upward)
        result = xp.astype(real, dtype) + upward
        return xp.where(xp.signbit(imag), xp.conj(result), result)

    def _round_to(self, x: Array, precision: DType) -> Array:
        """`autocast`'s rounding, for a library that has no such dtype to cast to."""
        xp, half = self.xp, ml_dtypes.finfo(precision)
        exponents = range(half.minexp, half.maxexp)
        placed = self._at(self._device_of(x))
        powers = xp.asarray([2.0**n for n in exponents], dtype=x.dtype, **placed)  # pow may round
        # log2 errs only so near a power of two that either spacing rounds to that power.
        place = xp.floor(xp.log2(xp.abs(x))) - exponents[0]
        place = xp.where(place > 0, xp.clip(place, max=len(exponents) - 1), xp.zeros_like(place))
        power = self._gather(powers, xp.astype(place, self.dtypes[pg.int64]))
        rounded = xp.round(x / power * 2**half.nmant) / 2**half.nmant * power
        return xp.where(xp.abs(rounded) > float(half.max), rounded * math.inf, rounded)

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
        placed = self._at(self._device_of(updates))
        zeros = xp.zeros((size, *updates.shape[1:]), dtype=updates.dtype, **placed)
        return self._last_of_each_run(zeros, indices, totals)

    def _sorted(self, indices: Array, updates: Array) -> tuple[Array, Array]:
        order = self.kernels.get("argsort", self._argsort)(indices)
        return self._gather(indices, order), self._gather(updates, order)

    def _last_of_each_run(self, x: Array, indices: Array, updates: Array) -> Array:
        xp = self.xp
        if indices.shape[0] == 0:
            return x
        rows = self._iota(x.shape[0], self._device_of(x))
        ends = xp.searchsorted(indices, rows, side="right")
        last = xp.where(ends > 0, ends - 1, ends)
        written = self._as_column(self._gather(indices, last) == rows, x)
        return xp.where(written, self._gather(updates, last), x)

    def _as_column(self, flags: Array, like: Array) -> Array:
        return self.xp.reshape(flags, (flags.shape[0], *[1] * (like.ndim - 1)))


def _has_device(array: Array) -> bool:
    try:
        array_api_compat.device(array)
    except AttributeError:
        return False
    return True
