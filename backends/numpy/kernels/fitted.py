"""Kernels that are made for one plan, where a call would otherwise cost more than its work."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plugrad.backends.numpy.kernels import KERNELS
from plugrad.extend import Plan, Spec, as_slices

Kernel = Callable[..., Any]

_SMALL = 1024  # elements
_FEW_INDICES = 32

SILENT = frozenset(
    "broadcast_to concat gather materialize reshape slice transpose where wrap_indices".split()  # noqa: SIM905
)
"""These only move elements, so NumPy has nothing to warn of."""


def maker(plan: Plan) -> Callable[[Any], Kernel]:
    """From the plan's parameters, as pairs and with numbers for any free sizes, to its kernel."""
    name, first = plan.op.name, plan.inputs[0] if plan.inputs else plan.outputs[0]
    make: Callable[..., Kernel] = functools.partial(functools.partial, KERNELS[name])
    match name:
        case "slice":
            make = _slicing
        case "reshape":
            make = _reshaping
        case "broadcast_to" if not first.ndim and first.dtype.isbuiltin == 1:
            make = functools.partial(_repeating, dtype=first.dtype)
        case "wrap_indices" if first.ndim == 1 and 0 < first.size <= _FEW_INDICES:
            make = _wrapping_few
        case _ if kernel := _for_any_size(plan, first) or (not plan.params and KERNELS[name]):
            return lambda params: kernel
    return lambda params: make(**dict(params))


def _slicing(window: Any) -> Kernel:
    return operator.itemgetter(as_slices(window))


def _reshaping(shape: tuple[int, ...]) -> Kernel:
    return operator.methodcaller("reshape", shape)


def _for_any_size(plan: Plan, first: Spec) -> Kernel | None:
    params = plan.params
    match plan.op.name:
        case "transpose":
            return operator.methodcaller("transpose", params["axes"])
        case "concat":
            axis = params["axis"]
            return lambda *parts: np.concatenate(parts, axis)
        case "gather" if first.size <= _SMALL and plan.inputs[1].ndim:
            return lambda x, indices: x.take(indices, 0)
        case "max" | "min" as name if first.ndim and first.size <= _SMALL and _is_one_float(plan):
            find = operator.methodcaller(f"arg{name}")  # it finds a NaN too, and starts up sooner
            return lambda x: x.flat[find(x)]
        case "sum" | "max" | "min" as name if first.size <= _SMALL:
            reduce: Kernel = {"sum": np.add, "max": np.maximum, "min": np.minimum}[name].reduce
            axes, dtype, keepdims = params["axes"], first.dtype, params["keepdims"]
            return lambda x: reduce(x, axes, dtype, None, keepdims)
        case "matmul" if first.ndim == 2 and first.dtype.char in "fd" and _is_small_product(plan):
            return np.dot
    return None


def _is_one_float(plan: Plan) -> bool:
    return not plan.outputs[0].ndim and plan.outputs[0].dtype.char in "fd"


def _is_small_product(plan: Plan) -> bool:
    """With an axis of length 1, `np.dot` may skip the product of 0 and NaN."""
    return all(x.size <= _SMALL and all(n > 1 for n in x.shape) for x in plan.inputs)


def _repeating(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Kernel:
    strides = (0,) * len(shape)
    return lambda x: np.ndarray(shape, dtype, x.tobytes(), 0, strides)  # bytes are read-only


def _wrapping_few(size: int, message: str | None) -> Kernel:
    def wrap(indices: Any) -> Any:
        items = indices.tolist()
        is_inside = min(items) >= 0 and max(items) < size
        return indices if is_inside else KERNELS["wrap_indices"](indices, size, message)

    return wrap
