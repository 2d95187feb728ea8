"""Each elementwise function and its first two derivatives against mpmath, over its whole range."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator

import ml_dtypes
import numpy as np

import plugrad as pg
from plugrad.backends.conformance.curves import CURVES, Curve
from plugrad.backends.conformance.exact import derivatives
from plugrad.backends.conformance.rules import MODES, Wrap

Function = Callable[[pg.Tensor], pg.Tensor]

# How many units in the last place a result may be off, or its input.
ROUNDINGS = {pg.float64: 16, pg.float32: 16, pg.float16: 4, pg.bfloat16: 4}
_MOST_FAULTS_SHOWN = 8

# With eight significant bits these suit every dtype, so each exact result serves them all.
_MODERATE = [0.0439453125, 0.3515625, 0.70703125, 1.2890625, 2.328125, 4.15625, 5.0625, 9.3125]
_MODERATE += [12.1875, 20.125, 36.25, 83.5, 334.0, 700.0]
_EXTREME = [1.671875 * 2.0**n for n in (-600, -100, -40, -11, 12, 35, 70, 120, 600)]
_NEAR_ONE = [1 + sign * 2.0**n for sign in (-1, 1) for n in (-7, -16, -40)]
POINTS = [0.0, *(sign * x for x in _MODERATE + _EXTREME + _NEAR_ONE for sign in (-1, 1))]
_LENGTH = len(POINTS) + max(len(curve.limits) for curve in CURVES.values())


def _forward(function: Function) -> Function:
    return lambda x: pg.jvp(function, (x,), (pg.ones_like(x),))[1]


def _reverse(function: Function) -> Function:
    return lambda x: pg.vjp(function, x)[1](pg.ones_like(x))[0]


_WAYS: dict[str, tuple[int, Callable[[Function], Function]]] = {
    "value": (0, lambda function: function),
    "jvp": (1, _forward),
    "grad": (1, _reverse),
    "jvp of jvp": (2, lambda function: _forward(_forward(function))),
    "grad of grad": (2, lambda function: _reverse(_reverse(function))),
}


def _table(curve: Curve, dtype: np.dtype[np.generic]) -> tuple[np.ndarray, np.ndarray]:
    """The points, and `derivatives` at each. NaN marks what is not checked."""
    held = [x for x in POINTS if curve.within(x) and float(dtype.type(x)) == x]
    rows = [derivatives(curve.formula, x) for x in held]
    rows += [np.array([[y, 0], [slope, 0], [np.nan, 0]]) for y, slope in curve.limits.values()]
    order = np.arange(_LENGTH) % len(rows)  # one shape, as some backends compile for each
    return np.array([*held, *curve.limits])[order].astype(dtype), np.array(rows)[order]


def _is_wrong(got: np.ndarray, want: np.ndarray, sensitivity: np.ndarray, slack: int) -> np.ndarray:
    limits, roundings = ml_dtypes.finfo(got.dtype), ROUNDINGS[got.dtype] * slack
    # Subnormal results may be flushed to 0, and so may a factor on the way to the smallest normal.
    unit = float(limits.eps) * (abs(want) + sensitivity) + float(limits.smallest_normal)
    close = np.isfinite(want) & (abs(got.astype(float) - want) <= roundings * unit)
    return np.asarray(~(close | (got == want.astype(got.dtype)) | np.isnan(want)))


def _faults(curve: Curve, wrap: Wrap) -> Iterator[str]:
    def evaluate(operands: list[pg.Tensor]) -> list[list[pg.Tensor]]:
        return [[derive(curve.function)(x) for _, derive in _WAYS.values()] for x in operands]

    device = pg.tensor(False).device
    missing = device.backend.missing_dtypes_on(device.name)
    tables = [_table(curve, dtype) for dtype in ROUNDINGS if dtype not in missing]
    results = wrap(evaluate)([pg.tensor(x) for x, _ in tables])
    for (points, table), found in zip(tables, results, strict=True):
        for (way, (order, _)), result in zip(_WAYS.items(), found, strict=True):
            got, (want, sensitivity) = result.numpy(), table[:, order].T
            slack = curve.slack if order and got.itemsize > 2 else 1
            for at in np.flatnonzero(_is_wrong(got, want, sensitivity, slack)):
                yield f"{got.dtype.name} {way} at {points[at]}: {got[at]} instead of {want[at]}"


def _check(curve: Curve, modes: Iterable[str] = MODES) -> None:
    for mode in modes:
        with np.errstate(all="ignore"):
            faults = list(dict.fromkeys(_faults(curve, MODES[mode])))
        if faults:
            heading = f"{len(faults)} wrong values {mode}"
            raise AssertionError("\n  ".join([heading, *faults[:_MOST_FAULTS_SHOWN]]))


CHECKS = {f"{name}_tails": functools.partial(_check, curve) for name, curve in CURVES.items()}
