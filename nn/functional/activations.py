"""Activation functions. At a kink, each has the gradient that it has in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn.functional.arguments import beside, floating, plain_abs, require_choice, written


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return written(input, pg.relu(input), inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, and `negative_slope` times x elsewhere."""
    x = floating(input)
    return written(input, pg.where(x > 0, x, x * negative_slope), inplace)


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with slopes drawn between two bounds in training, and otherwise their mean."""
    if lower > upper:
        raise ValueError(f"rrelu: lower {lower} is above upper {upper}")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    x = floating(input)
    slopes = pg.random.uniform(lower, upper, size=x.shape, dtype=x.dtype, device=x.device)
    return written(input, pg.where(x > 0, x, x * slopes), inplace)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """x where it is above `threshold`, and `value` elsewhere."""
    x = beside(input, None)
    return written(input, pg.where(x <= threshold, value, x), inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope: one in all, or one for each channel on axis 1."""
    x, weight = beside(input, weight), beside(weight, input)
    channels = x.shape[1] if x.ndim > 1 else 1
    if weight.size not in (1, channels):
        raise ValueError(f"prelu: {weight.size} slopes do not fit an input of shape {x.shape}")
    slopes = weight.reshape(() if weight.size == 1 else (channels, *[1] * (x.ndim - 2)))
    return pg.where(x > 0, x, x * slopes)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """x clipped to a range, with gradient 0 at its ends."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    x = floating(input)
    clipped = pg.where(x <= min_val, min_val, pg.where(x >= max_val, max_val, x))
    return written(input, clipped, inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """x clipped to [0, 6]."""
    return hardtanh(input, 0.0, 6.0, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """relu6(x + 3) / 6."""
    return written(input, relu6(floating(input) + 3) / 6, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * hardsigmoid(x)."""
    return written(input, extend.get_op("hardswish")(floating(input)), inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    x = floating(input)
    return written(input, pg.where(x > 0, x, alpha * pg.expm1(x)), inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`elu`, scaled to have a continuous derivative for any `alpha`."""
    x = floating(input)
    return written(input, pg.where(x > 0, x, alpha * pg.expm1(x / alpha)), inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled to keep mean 0 and variance 1 (Klambauer et al., 2017)."""
    return written(input, 1.0507009873554805 * elu(input, 1.6732632423543772), inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x * Φ(x), with Φ the Gaussian distribution function or its "tanh" approximation."""
    require_choice("approximate", approximate, ("none", "tanh"))
    return extend.get_op("gelu")(floating(input), approximate=approximate == "tanh")


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x * sigmoid(x)."""
    return written(input, extend.get_op("silu")(floating(input)), inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * tanh(softplus(x))."""
    return written(input, extend.get_op("mish")(floating(input)), inplace)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, taken to be x where beta * x is above `threshold`."""
    x = floating(input)
    return pg.where(x * beta > threshold, x, logsigmoid(x * -beta) / -beta)


def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(x)), without its underflow."""
    x = floating(input)
    negative = x < 0  # one mask for both terms keeps every derivative right at 0
    return pg.where(negative, x, 0) - pg.log1p(pg.exp(pg.where(negative, x, -x)))


def softsign(input: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    x = floating(input)
    nearness = 1 / (1 + plain_abs(x))
    # Far from 0, the derivative of the plain product would cancel.
    return pg.where(nearness < 0.5, pg.sign(x) * (1 - nearness), x * nearness)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x, but 0 within `lambd` of 0."""
    x = floating(input)
    return pg.where(pg.abs(x) <= lambd, 0, x)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x moved towards 0 by up to `lambd`."""
    if lambd < 0:
        raise ValueError(f"softshrink: lambd must not be negative, not {lambd}")
    x = floating(input)
    return pg.where(pg.abs(x) <= lambd, 0, x - lambd * pg.sign(x))


def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    x = floating(input)
    # The difference cancels near 0. There, Lambert's continued fraction has tanh(x) = x / (1 + r).
    square, r = x * x, pg.zeros_like(x)
    for odd in range(19, 1, -2):
        r = square / (odd + r)
    return pg.where(pg.abs(x) < 1, x * r / (1 + r), x - pg.tanh(x))


def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return pg.sigmoid(input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return pg.tanh(input)


def _along(function: Callable[..., Tensor], input: Tensor, dim: int | None, dtype: Any) -> Tensor:
    x = floating(input) if dtype is None else pg.asarray(input, dtype)
    axis = -1 if dim is None else dim
    return function(x, axis=axis) if x.ndim else function(x[None], axis=axis)[0]


def softmax(input: Tensor, dim: int | None = -1, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """exp(x), scaled to sum to 1 along `dim`."""
    return _along(pg.softmax, input, dim, dtype)


def softmin(input: Tensor, dim: int | None = -1, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """The `softmax` of -x."""
    return _along(lambda x, axis: pg.softmax(-x, axis), input, dim, dtype)


def log_softmax(
    input: Tensor, dim: int | None = -1, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _along(pg.log_softmax, input, dim, dtype)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of `dim`, times the sigmoid of the second."""
    x = pg.moveaxis(input, dim, -1)
    half, odd = divmod(x.shape[-1], 2)
    if odd:
        raise ValueError(f"glu: axis {dim} must have an even length, not {x.shape[-1]}")
    return pg.moveaxis(x[..., :half] * pg.sigmoid(x[..., half:]), -1, dim)
