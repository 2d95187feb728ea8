"""Arithmetic, logic and activations."""

from __future__ import annotations

import math
from typing import Any

import plugrad as pg
from plugrad import Tensor, _internal, extend, special
from plugrad.nn import functional as F
from plugrad.nn.torch_import.aten.table import lowers, rows

_NAMESAKES = """acos acosh asin asinh atan atan2 atanh ceil cos cosh exp expm1 floor hypot log log10
log1p log2 logaddexp maximum minimum nextafter reciprocal relu round sigmoid sin sinh sqrt tan tanh
trunc""".split()  # noqa: SIM905


def _scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


def _term(x: Any, alpha: Any, beside: Any) -> Any:
    """`alpha * x`. With integers, both that and `alpha` wrap."""
    if alpha == 1:
        return x
    dtype = pg.result_type(x, beside)
    return x * (pg.asarray(alpha).astype(dtype) if dtype.kind in "biu" else alpha)


def _refusing_zero(divide: Any) -> Any:
    def checked(x: Any, y: Any, **options: Any) -> Any:
        result = divide(x, y, **options)
        if result.dtype.kind in "iu" and (isinstance(y, Tensor) or y == 0) and result.size:
            extend.raise_if(pg.asarray(y) == 0, RuntimeError, "ZeroDivisionError")
        return result

    return checked


def _sign(x: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        return pg.sign(x)
    return x if x.dtype == pg.bool else pg.where(pg.isnan(x), 0, pg.sign(x))


rows({name: getattr(pg, name) for name in _NAMESAKES}, promotes=True)
rows(
    {
        "add.Tensor add.Scalar": lambda x, y, alpha=1: pg.add(x, _term(y, alpha, x)),
        "sub.Tensor sub.Scalar": lambda x, y, alpha=1: pg.subtract(x, _term(y, alpha, x)),
        "pow.Tensor_Scalar": pg.pow,
        "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": _refusing_zero(pg.remainder),
        "eq.Tensor eq.Scalar": pg.equal,
        "ne.Tensor ne.Scalar": pg.not_equal,
        "lt.Tensor lt.Scalar": pg.less,
        "le.Tensor le.Scalar": pg.less_equal,
        "gt.Tensor gt.Scalar": pg.greater,
        "ge.Tensor ge.Scalar": pg.greater_equal,
        "rsub.Tensor rsub.Scalar": lambda x, y, alpha=1: pg.subtract(y, _term(x, alpha, x)),
        "copysign.Tensor copysign.Scalar": pg.copysign,
        "fmax": lambda x, y: pg.where((x >= y) | pg.isnan(y), x, y),
        "fmin": lambda x, y: pg.where((x <= y) | pg.isnan(y), x, y),
        "neg": pg.negative,
        "rsqrt": lambda x: 1 / pg.sqrt(x),
        "exp2": lambda x: 2.0**x,
        "round.decimals": lambda x, decimals: pg.round(x, decimals),
        "bitwise_and.Tensor bitwise_and.Scalar": pg.bitwise_and,
        "bitwise_or.Tensor bitwise_or.Scalar": pg.bitwise_or,
        "bitwise_xor.Tensor bitwise_xor.Scalar": pg.bitwise_xor,
        "bitwise_not": pg.bitwise_invert,
        "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": pg.bitwise_left_shift,
        "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": pg.bitwise_right_shift,
        "__lshift__.Tensor __lshift__.Scalar": pg.bitwise_left_shift,
        "__rshift__.Tensor __rshift__.Scalar": pg.bitwise_right_shift,
        "erf": special.erf,
        "erfc": special.erfc,
        "erfinv": special.erfinv,
        "lgamma": special.gammaln,
        "digamma": special.digamma,
        "polygamma": lambda order, x: special.polygamma(int(order), x),
        "special_ndtri": special.ndtri,
        "special_log_ndtr": special.log_ndtr,
        "special_xlog1py": special.xlog1py,
        "xlogy.Tensor": special.xlogy,
    },
    promotes=True,
)
rows(
    {
        "mul.Tensor mul.Scalar": pg.multiply,
        "div.Tensor div.Scalar": pg.divide,
        "floor_divide": _refusing_zero(pg.floor_divide),
    },
    promotes=True,
    scales=True,
)
rows({"clamp clamp.Tensor": pg.clip}, promotes=True, fills=True)
rows(
    {
        "abs": pg.abs,
        "sgn sign": _sign,
        "signbit": pg.signbit,
        "isinf": pg.isinf,
        "isnan": pg.isnan,
        "logical_and": pg.logical_and,
        "logical_or": pg.logical_or,
        "logical_xor": pg.logical_xor,
        "logical_not": pg.logical_not,
        "where.self": pg.where,
        "_conj_physical": pg.conj,
        "_conj": lambda x: _internal.read_only(pg.conj(x)),
        "_neg_view": lambda x: _internal.read_only(-x),
        "real": pg.real,
        "imag": pg.imag,
        "angle": lambda x: pg.atan2(pg.imag(x), pg.real(x)),
        "polar": lambda radius, angle: radius * (pg.cos(angle) + 1j * pg.sin(angle)),
        "view_as_real": lambda x: _internal.read_only(pg.stack([pg.real(x), pg.imag(x)], axis=-1)),
        "view_as_complex": lambda x: _internal.read_only(x[..., 0] + 1j * x[..., 1]),
        # Whole, because the derivative of a decomposition can differ from PyTorch's at a kink.
        "gelu": F.gelu,
        "glu": F.glu,
        "hardsigmoid": F.hardsigmoid,
        "hardswish": F.hardswish,
        "hardtanh": F.hardtanh,
        "leaky_relu": F.leaky_relu,
        "log_sigmoid": F.logsigmoid,
        "mish": F.mish,
        "silu": F.silu,
        "softplus": F.softplus,
    }
)


@lowers("masked_fill.Scalar masked_fill.Tensor", fills=True)
def _masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    if isinstance(value, Tensor) and value.dtype.kind == "c" and x.dtype.kind not in "bc":
        extend.raise_if(pg.imag(value) != 0, RuntimeError, "masked_fill: the value is not real")
        value = pg.real(value)
    return x.masked_fill(mask, value)


@lowers("pow.Scalar pow.Tensor_Tensor", promotes=True)
def _power(base: Any, exponent: Tensor) -> Tensor:
    """Of the negative powers of integers, those of 1 and -1 are whole, and the rest are 0."""
    if exponent.dtype.kind != "i":
        return pg.pow(base, exponent)
    is_inverse, is_fraction = exponent < 0, (base != 1) & (base != -1)
    power = pg.pow(base, pg.where(is_inverse, exponent & 1, exponent))
    return pg.where(is_inverse & is_fraction, 0, power)


@lowers("complex", asks="cpu")
def _complex(real: Tensor, imaginary: Tensor) -> Tensor:
    return real + 1j * imaginary


@lowers("elu")
def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    below = alpha * pg.expm1(_scaled(x, input_scale))
    return _scaled(pg.where(x > 0, x, below), scale)


@lowers("fmod.Tensor fmod.Scalar", promotes=True)
@_refusing_zero
def _fmod(x: Tensor, y: Any) -> Tensor:
    """The remainder with the sign of `x`."""
    return pg.where(x < 0, -pg.remainder(-x, abs(y)), pg.remainder(x, abs(y)))


@lowers("div.Tensor_mode div.Scalar_mode", promotes=True, scales=True)
@_refusing_zero
def _rounded_quotient(x: Tensor, y: Any, rounding_mode: str | None) -> Tensor:
    if rounding_mode is None:
        return pg.divide(x, y)
    if rounding_mode == "floor":
        return pg.floor_divide(x, y)
    return (x - _fmod(x, y)) // y if pg.isdtype(x.dtype, "integral") else pg.trunc(x / y)


@lowers("logit", promotes=True)
def _logit(x: Tensor, eps: float | None) -> Any:
    if eps is not None and eps > 0.5:
        return NotImplemented  # the bounds cross, and PyTorch's versions disagree on which wins
    return special.logit(x if eps is None else pg.clip(x, eps, 1 - eps))


@lowers("logaddexp2", promotes=True)
def _logaddexp2(x: Tensor, y: Tensor) -> Tensor:
    return pg.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2)
