"""NumPy's elementwise functions, selections and comparisons that the Array API lacks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.aliasing.copies import is_scalar
from plugrad.functions.arguments import ArrayLike, as_tensor, as_tensors
from plugrad.functions.inspection import widest_float
from plugrad.functions.tensor.tensor import Tensor
from plugrad.interop.functions import Function, forward, implements
from plugrad.interop.refusals import write_out

_LN2 = math.log(2)

forward("allclose imag isclose real round")
implements(np.around)(pg.round)
implements(np.fix)(pg.trunc)


def inexact(x: ArrayLike) -> Tensor:
    """`x`, with integers and booleans cast to the default float."""
    x = as_tensor(x)
    return pg.asarray(x, dtypes.inexact_of(x.dtype))


def _cbrt(x: Tensor) -> Tensor:
    x = inexact(x)
    sign = pg.where(x < 0, -1, 1)
    return pg.multiply(sign, (sign * x) ** (1 / 3))


def _logaddexp2(x: Tensor | float, y: Tensor | float) -> Tensor:
    return pg.logaddexp(x * _LN2, y * _LN2) / _LN2


def _ignoring_nan(extreme: Function) -> Function:
    return lambda x, y: pg.where(y != y, x, pg.where(x != x, y, extreme(x, y)))


def _fmod(x: Any, y: Any) -> Tensor:
    return pg.where(x < 0, -pg.remainder(-x, abs(y)), pg.remainder(x, abs(y)))


def _heaviside(x: ArrayLike, at_zero: ArrayLike) -> Tensor:
    x = inexact(as_tensors([x, at_zero])[0])
    return pg.where(x == 0, at_zero, pg.relu(pg.sign(x)))


def _float_power(x: ArrayLike, y: ArrayLike) -> Tensor:
    x, y = as_tensors([x, y])
    return pg.pow(x.astype(pg.result_type(x, y, widest_float(x.device))), y)


def _on_arrays(function: Function) -> Function:
    """Let `function` use operators: lists become arrays, while Python scalars stay weak."""

    def call(*operands: ArrayLike) -> Any:
        pairs = zip(operands, as_tensors(operands), strict=True)
        return function(*(x if isinstance(x, int | float) else tensor for x, tensor in pairs))

    return call


UFUNCS: dict[np.ufunc, Function] = {
    np.cbrt: _cbrt,
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.degrees: lambda x: x * (180 / math.pi),
    np.divmod: lambda x, y: (pg.floor_divide(x, y), pg.remainder(x, y)),
    np.exp2: lambda x: 2.0**x,
    np.fabs: lambda x: pg.abs(inexact(x)),
    np.float_power: _float_power,
    np.fmax: _on_arrays(_ignoring_nan(pg.maximum)),
    np.fmin: _on_arrays(_ignoring_nan(pg.minimum)),
    np.fmod: _on_arrays(_fmod),
    np.heaviside: _heaviside,
    np.logaddexp2: _on_arrays(_logaddexp2),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.radians: lambda x: x * (math.pi / 180),
    np.rint: lambda x: pg.round(inexact(x)),
}


@implements(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> Tensor:
    radians = pg.atan2(pg.imag(z), pg.real(z))
    return radians * (180 / math.pi) if deg else radians


@implements(np.sinc)
def sinc(x: ArrayLike) -> Tensor:
    y = math.pi * inexact(x)
    # The quotient's derivatives cancel badly near 0, where the Taylor series is exact.
    is_small = pg.abs(y) < 0.5
    near, far = pg.where(is_small, y, 0), pg.where(is_small, 1, y)
    series = pg.ones_like(y)
    for n in range(14, 0, -2):
        series = 1 - near * near / (n * (n + 1)) * series
    return pg.where(is_small, series, pg.sin(far) / far)


@implements(np.nan_to_num)
def nan_to_num(
    x: Tensor, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Tensor:
    result = pg.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)
    if copy or is_scalar(x):
        return result
    x._update(result)
    return x if x.ndim else result


@implements(np.real_if_close)
def real_if_close(a: ArrayLike, tol: float = 100) -> Tensor:
    a = as_tensor(a)
    if a._spec.kind != "c":
        return a
    limit = tol * float(np.finfo(a.dtype).eps) if tol > 1 else tol
    return a.real if pg.all(pg.abs(a.imag) < limit) else a


@implements(np.clip)
def clip(
    a: ArrayLike, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None
) -> Tensor:
    return pg.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


@implements(np.where)
def where(condition: ArrayLike, *choices: ArrayLike) -> Any:
    condition = pg.asarray(condition, pg.bool)
    return pg.where(condition, *choices) if choices else pg.nonzero(condition)


@implements(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: ArrayLike = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ValueError(f"select: {len(condlist)} conditions but {len(choicelist)} choices")
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = pg.where(condition, choice, default)
    return default


@implements(np.copyto)
def copyto(dst: Any, src: ArrayLike, casting: str = "same_kind", where: Any = True) -> None:
    write_out("copyto", dst, pg.asarray(src, dst.dtype if casting == "unsafe" else None), where)


def _broadcasts(a: Any, b: Any) -> bool:
    sizes = zip(np.shape(a)[::-1], np.shape(b)[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in sizes)


@implements(np.array_equal)
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    a, b = as_tensors([a1, a2])
    if a.shape != b.shape:
        return False
    return bool(pg.all((a == b) | (pg.isnan(a) & pg.isnan(b)) if equal_nan else a == b))


implements(np.array_equiv)(lambda a1, a2: _broadcasts(a1, a2) and bool(pg.all(pg.equal(a1, a2))))
implements(np.isposinf)(lambda x: pg.equal(x, math.inf))
implements(np.isneginf)(lambda x: pg.equal(x, -math.inf))
implements(np.isreal)(lambda x: pg.imag(x) == 0)
implements(np.iscomplex)(lambda x: pg.imag(x) != 0)
implements(np.isrealobj)(lambda x: x._spec.kind != "c")
implements(np.iscomplexobj)(lambda x: x._spec.kind == "c")
