"""Elementwise functions that are more than one op."""

from __future__ import annotations

import math
from typing import Unpack

import numpy as np

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.aliasing.copies import as_scalar, part_of
from plugrad.engine.aliasing.cuts import Cut, Step
from plugrad.engine.op import Op
from plugrad.engine.sizes.asking import is_free
from plugrad.engine.sizes.size import Free
from plugrad.functions.arguments import ArrayLike, as_tensor, as_tensors
from plugrad.functions.pytorch.unused import Out, check_unused
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops import arithmetic, logic
from plugrad.ops.checks import raise_if
from plugrad.ops.precision import cast, widened

MAX_UNROLLED_POWER = 16  # rounding errors of repeated squaring grow with the exponent
_NEGATIVE_POWER = "pow: integers cannot be raised to negative integer powers; use floats"


def pow(x1: ArrayLike, x2: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """x1 ** x2."""
    if unused:
        check_unused("pow", unused, Out)
    if isinstance(x1, Tensor) and type(x2) in (int, float):
        inexact = x1._spec.inexact
        if isinstance(x2, int) and x2 < 0 and not inexact:
            raise ValueError(_NEGATIVE_POWER)
        if x2 in range(MAX_UNROLLED_POWER + 1) and (inexact or isinstance(x2, int)):
            base = x1.astype(dtypes.int64) if x1.dtype == dtypes.bool_ else x1
            return arithmetic.integer_power(base, exponent=int(x2))  # type: ignore[call-overload]
        return arithmetic.power(x1, x2)
    result = arithmetic.power(x1, x2)
    if result._spec.kind == "i":
        raise_if(pg.asarray(x2, device=result.device) < 0, ValueError, _NEGATIVE_POWER)
    return result


def floor_divide(x1: ArrayLike, x2: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """x1 // x2. Integer x // 0 is 0. With an infinite operand, the result is that of x1 / x2."""
    if unused:
        check_unused("floor_divide", unused, Out)
    result = arithmetic.floor_divide(x1, x2)
    if result._spec.kind != "f" or result._spec.weak:
        return result
    # The kernels follow Python, where inf // 1 is NaN and -1 // inf is -1. The standard does not.
    x1, x2 = (pg.asarray(x, result.dtype, device=result.device).detach() for x in (x1, x2))
    quotient = x1 / x2
    return logic.where(isinf(x2) | (x1 == 0) | ~isfinite(quotient), quotient, result)


def square(x: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """x ** 2."""
    if unused:
        check_unused("square", unused, Out)
    return pow(as_tensor(x), 2)


def reciprocal(x: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """1 / x."""
    if unused:
        check_unused("reciprocal", unused, Out)
    return arithmetic.divide(1, x)


def positive(x: ArrayLike, /) -> Tensor:
    """+x."""
    return as_scalar(as_tensor(x).clone())


def sign(x: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """-1, 0 or 1; for a complex number, x / |x|."""
    if unused:
        check_unused("sign", unused, Out)
    x = as_tensor(x)
    if x._spec.kind != "c":
        return arithmetic.sign(x)
    return logic.where(x == 0, 0, x / pg.abs(x))


def _rounded(op: Op, x: ArrayLike) -> Tensor:
    x = as_tensor(x)
    return op(x) if x._spec.inexact else positive(x)


def floor(x: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """Round down."""
    if unused:
        check_unused("floor", unused, Out)
    return _rounded(arithmetic.floor, x)


def ceil(x: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """Round up."""
    if unused:
        check_unused("ceil", unused, Out)
    return _rounded(arithmetic.ceil, x)


def trunc(x: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """Round towards zero."""
    if unused:
        check_unused("trunc", unused, Out)
    return _rounded(arithmetic.trunc, x)


def round(x: ArrayLike, /, decimals: int = 0, **unused: Unpack[Out]) -> Tensor:
    """Round to the nearest multiple of 10 ** -decimals; halves go to the even one."""
    if unused:
        check_unused("round", unused, Out)
    x = as_tensor(x)
    if x._spec.kind == "c":
        return arithmetic.make_complex(round(real(x), decimals), round(imag(x), decimals))
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (round(widened(x) / scale) * scale).astype(x.dtype)
    if decimals and x._spec.inexact:
        scaled = widened(x) * scale  # what overflows has no digits that far after the point
        return logic.where(isinf(scaled), x.detach(), cast(round(scaled) / scale, x.dtype))
    return _rounded(arithmetic.round_half_even, x)


def clip(
    x: ArrayLike,
    /,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    **unused: Unpack[Out],
) -> Tensor:
    """`x` limited to [min, max]. At a bound, the whole gradient goes to `x`."""
    if unused:
        check_unused("clip", unused, Out)
    result: Tensor = positive(x)
    for bound, exceeds in ((min, logic.less), (max, greater)):
        if bound is None:
            continue
        is_sure_to_fit = is_free(bound) and result.dtype == dtypes.int64
        if isinstance(bound, int) and result._spec.kind in "iu" and not is_sure_to_fit:
            limits = np.iinfo(result.dtype)
            bound = sorted([limits.min, bound, limits.max])[1]
        outside = exceeds(result, bound)
        if not isinstance(bound, int | float) or (
            not isinstance(bound, Free) and math.isnan(bound)
        ):
            outside = outside | isnan(pg.asarray(bound, device=result.device))
        result = logic.where(outside, bound, result)
    return result


def real(x: ArrayLike, /) -> Tensor:
    """The real part."""
    x = as_tensor(x)
    return part_of(x, Cut(x._spec, [Step("real")] if x._spec.kind == "c" else []))


def imag(x: ArrayLike, /) -> Tensor:
    """The imaginary part."""
    x = as_tensor(x)
    return part_of(x, Cut(x._spec, [Step("imag")])) if x._spec.kind == "c" else pg.zeros_like(x)


def conj(x: ArrayLike, /) -> Tensor:
    """The complex conjugate."""
    x = as_tensor(x)
    return arithmetic.conj(x) if x._spec.kind == "c" else positive(x)


def greater(x1: ArrayLike, x2: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """x1 > x2."""
    if unused:
        check_unused("greater", unused, Out)
    return logic.less(x2, x1)


def greater_equal(x1: ArrayLike, x2: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """x1 >= x2."""
    if unused:
        check_unused("greater_equal", unused, Out)
    return logic.less_equal(x2, x1)


def isnan(x: ArrayLike, /) -> Tensor:
    """Where `x` is NaN."""
    x = as_tensor(x)
    return logic.not_equal(x, x)


def isinf(x: ArrayLike, /) -> Tensor:
    """Where `x` is infinite."""
    x = as_tensor(x)
    if x._spec.kind == "c":
        return isinf(real(x)) | isinf(imag(x))
    return logic.equal(pg.abs(x), math.inf)


def isfinite(x: ArrayLike, /) -> Tensor:
    """Where `x` is neither NaN nor infinite."""
    x = as_tensor(x)
    if x._spec.kind == "c":
        return isfinite(real(x)) & isfinite(imag(x))
    return logic.less(pg.abs(x), math.inf)


def _truths(*operands: ArrayLike) -> list[Tensor]:
    return [pg.asarray(x, dtypes.bool_) for x in as_tensors(operands)]


def logical_and(x1: ArrayLike, x2: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """Where both are non-zero."""
    if unused:
        check_unused("logical_and", unused, Out)
    return logic.bitwise_and(*_truths(x1, x2))


def logical_or(x1: ArrayLike, x2: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """Where either is non-zero."""
    if unused:
        check_unused("logical_or", unused, Out)
    return logic.bitwise_or(*_truths(x1, x2))


def logical_xor(x1: ArrayLike, x2: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """Where exactly one is non-zero."""
    if unused:
        check_unused("logical_xor", unused, Out)
    return logic.bitwise_xor(*_truths(x1, x2))


def logical_not(x: ArrayLike, /, **unused: Unpack[Out]) -> Tensor:
    """Where `x` is zero."""
    if unused:
        check_unused("logical_not", unused, Out)
    return logic.bitwise_invert(*_truths(x))


def isclose(
    x1: ArrayLike, x2: ArrayLike, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where |x1 - x2| <= atol + rtol * |x2|."""
    x1, x2 = (pg.asarray(x, dtypes.inexact_of(x.dtype)) for x in as_tensors([x1, x2]))
    close: Tensor = ((abs(x1 - x2) <= atol + rtol * abs(x2)) & isfinite(x2)) | (x1 == x2)
    return close | (isnan(x1) & isnan(x2)) if equal_nan else close


def allclose(
    x1: ArrayLike, x2: ArrayLike, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(pg.all(isclose(x1, x2, rtol, atol, equal_nan)))


def nan_to_num(
    x: ArrayLike,
    /,
    *,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    **unused: Unpack[Out],
) -> Tensor:
    """`x` with NaN and the infinities replaced: by default with 0 and the extreme floats."""
    if unused:
        check_unused("nan_to_num", unused, Out)
    x = as_tensor(x)
    if not x._spec.inexact:
        return positive(x)
    if x._spec.kind == "c":
        parts = (
            nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (x.real, x.imag)
        )
        return arithmetic.make_complex(*parts)
    largest = pg.finfo(x).max
    result = logic.where(x == math.inf, largest if posinf is None else posinf, x)
    result = logic.where(x == -math.inf, -largest if neginf is None else neginf, result)
    return logic.where(isnan(x), nan, result)
