"""Turning a row of samples into programs, each with the results that it must give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.table import Case, Row

Arrays = Sequence[np.ndarray]

# Relative error allowed, by the narrowest float involved. That of float32 is too tight for TF32.
TOLERANCE = {"float64": 1e-10, "float32": 3e-5, "float16": 1e-2, "bfloat16": 6e-2}


class Probe(NamedTuple):
    """`function(*operands)` must return `expected`, within `tolerance` of `max(|it|, floor)`."""

    row: Row
    kind: str
    case: Case
    function: Callable[..., Sequence[pg.Tensor]]
    operands: Arrays
    expected: Arrays
    tolerance: float
    floor: float
    labels: Sequence[str] = ()

    @property
    def has_signed_zeros(self) -> bool:
        return self.row.signed_zeros and self.kind == "edge values"


def is_inexact(x: Any) -> bool:
    return x.dtype.kind in "fc" or x.dtype == pg.bfloat16


def tolerance_of(arrays: Arrays) -> float:
    names = [np.real(x).dtype.name for x in arrays if is_inexact(x)]
    return max((TOLERANCE[name] for name in names), default=0.0)


def magnitude(arrays: Arrays) -> float:
    """The largest finite float in `arrays`."""
    sizes = [np.abs(x).astype(float) for x in arrays if is_inexact(x)]
    return max((size[np.isfinite(size)].max(initial=0) for size in sizes), default=0.0)


def narrowed(x: np.ndarray, dtype: str) -> np.ndarray:
    """`x` with `dtype` in place of float64."""
    if dtype == "float64" or x.dtype not in (pg.float64, pg.complex128):
        return x
    with np.errstate(over="ignore"):
        return x.astype(dtype if x.dtype == pg.float64 else pg.complex64)


def narrowed_params(case: Case, dtype: str) -> dict[str, Any]:
    """The parameters, with `dtype` in place of float64 where one names the result's."""
    if "dtype" not in case.params:
        return case.params
    return {**case.params, "dtype": narrowed(np.zeros(0, case.params["dtype"]), dtype).dtype}


def overflows(case: Case, dtype: str) -> bool:
    """Whether an operand is beyond the range of `dtype`."""
    floats = filter(is_inexact, case.operands)
    return any((np.isfinite(x) != np.isfinite(narrowed(x, dtype))).any() for x in floats)


def rounded(case: Case, dtype: str) -> list[np.ndarray]:
    """The operands as `dtype` holds them, but still wide, for the reference."""
    return [narrowed(x, dtype).astype(x.dtype) for x in case.operands]


def values(row: Row, case: Case, dtype: str = "float64", kind: str = "values") -> Probe:
    operands = [narrowed(x, dtype) for x in case.operands]
    expected = [narrowed(y, dtype) for y in row.expect(*rounded(case, dtype), **case.params)]
    tolerance, floor = tolerance_of([*operands, *expected]), magnitude([*operands, *expected])

    def function(*tensors: pg.Tensor) -> list[pg.Tensor]:
        return row.apply(*tensors, **narrowed_params(case, dtype))

    # Cancellation leaves errors of the operands' size, but a huge one must not excuse the rest.
    return Probe(row, kind, case, function, operands, expected, tolerance, min(floor, 1))


def strided(plain: Probe) -> Probe:
    """The same call on views that are transposed and skip every other element."""

    def function(*tensors: pg.Tensor) -> Sequence[pg.Tensor]:
        return plain.function(*(pg.transpose(x[..., ::2]) if x.ndim else x for x in tensors))

    spread = [np.repeat(x.T, 2, axis=-1) if x.ndim else x for x in plain.operands]
    return plain._replace(kind="non-contiguous", function=function, operands=spread)


def mapped(plain: Probe, batched: Sequence[bool], dtype: str) -> Probe:
    """The call under `vmap`, with a second example beside each flagged operand."""
    others = [
        x if not flag else (x * 0.984375).astype(x.dtype) if is_inexact(x) else np.flip(x)
        for x, flag in zip(plain.case.operands, batched, strict=True)
    ]
    other = values(plain.row, Case(*others, **plain.case.params), dtype)
    axes = tuple(0 if flag else None for flag in batched)
    return plain._replace(
        kind=f"vmap with in_axes={axes}",
        function=lambda *tensors: pg.vmap(plain.function, in_axes=axes)(*tensors),
        operands=[
            np.stack([x, y]) if flag else x
            for x, y, flag in zip(plain.operands, other.operands, batched, strict=True)
        ],
        expected=[np.stack(pair) for pair in zip(plain.expected, other.expected, strict=True)],
    )
