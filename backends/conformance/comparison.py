"""Comparing what a backend returned with what it should have."""

from __future__ import annotations

from typing import Any

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.probes import is_inexact


def show(x: np.ndarray) -> str:
    elements = np.array2string(x, separator=", ", threshold=72, precision=17)
    return f"{x.dtype.name}{list(x.shape)} {' '.join(elements.split())}"


def difference(
    got: pg.Tensor,
    want: np.ndarray,
    tolerance: float = 0.0,
    floor: float = 0.0,
    signed_zeros: bool = False,
) -> str | None:
    """What is wrong with `got`, or None if nothing is."""
    array = got.numpy()
    # The tensor has the shape and dtype that the op declares, and its array the kernel's.
    if not got.shape == array.shape == want.shape:
        problem = f"wrong shape (the op declares {got.shape})"
    elif not got.dtype == array.dtype == want.dtype:
        problem = f"wrong dtype (the op declares {got.dtype.name})"
    elif (wrong := ~_agrees(array, want, tolerance, floor, signed_zeros)).any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        problem = f"wrong value at {list(at)}: {array[at]} instead of {want[at]}"
    else:
        return None
    return f"{problem}\n  got:      {show(array)}\n  expected: {show(want)}"


def _agrees(got: np.ndarray, want: np.ndarray, tolerance: float, floor: float, signed: bool) -> Any:
    same = np.asarray(got == want)
    if not is_inexact(want) or (same.all() and not signed):
        return same
    wide = complex if want.dtype.kind == "c" else float
    got, want = got.astype(wide), want.astype(wide)
    agrees = np.ones(want.shape, bool)
    with np.errstate(all="ignore"):
        allowed = tolerance * np.maximum(np.where(np.isfinite(want), abs(want), 0), floor)
        for a, b in [(got.real, want.real), (got.imag, want.imag)]:
            agrees &= (a == b) | (np.isnan(a) & np.isnan(b)) | (abs(a - b) <= allowed)
    if signed:
        agrees &= (want != 0) | (np.signbit(got.real) == np.signbit(want.real))
    return agrees


def expect(got: pg.Tensor, want: Any, dtype: Any = None, tolerance: float = 0.0) -> None:
    """Raise AssertionError unless `got` is `want`. Python floats stand for the default dtype."""
    want = np.asarray(want, dtype)
    if dtype is None and want.dtype == pg.float64:
        want = want.astype(pg.get_default_dtype())
    if problem := difference(got, want, tolerance, floor=1.0):
        raise AssertionError(problem)
