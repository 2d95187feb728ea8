"""Ways to fill a parameter. Each overwrites its tensor, unrecorded, and returns it."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import plugrad as pg
from plugrad import Tensor, extend

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

Source: TypeAlias = "pg.random.Generator | None"

_GAINS = {
    **dict.fromkeys(["linear", "conv1d", "conv2d", "conv3d", "sigmoid"], 1.0),
    **dict.fromkeys(["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"], 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def _fill(tensor: Tensor, values: Tensor) -> Tensor:
    with pg.no_grad():
        return tensor.copy_(values.to(tensor))


def _like(tensor: Tensor) -> dict[str, Any]:
    return {"size": tensor.shape, "dtype": tensor.dtype, "device": tensor.device}


def _in_float64(tensor: Tensor, size: tuple[int, ...]) -> dict[str, Any]:
    """Where a device lacks float64 the host draws, so a seed gives the same weights there."""
    has_float64 = extend.widest_float(tensor.device) == pg.float64
    place = {"device": tensor.device} if has_float64 else {"backend": "numpy"}
    return {"size": size, "dtype": pg.float64, **place}


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    return _fill(tensor, pg.full_like(tensor, val))


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with the identity."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_ fills a matrix, not a tensor of shape {tensor.shape}")
    rows, columns = tensor.shape
    return _fill(tensor, pg.eye(rows, columns, dtype=tensor.dtype, device=tensor.device))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Source = None) -> Tensor:
    """Fill with draws from [a, b)."""
    with pg.no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Source = None
) -> Tensor:
    """Fill with Gaussian draws."""
    with pg.no_grad():
        return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Source = None,
) -> Tensor:
    """Fill with Gaussian draws that lie in [a, b]. The bounds are values, not multiples of std."""
    if not a < b:
        raise ValueError(f"trunc_normal_ needs a < b, got a={a} and b={b}")
    # Invert the distribution function, in the lower tail, where it keeps its digits.
    scale = -std if a + b > 2 * mean else std
    low, high = sorted(math.erfc((mean - end) / scale / math.sqrt(2)) / 2 for end in (a, b))
    levels = (generator or pg.random).uniform(low, high, **_in_float64(tensor, tensor.shape))
    return _fill(tensor, pg.clip(mean + scale * pg.special.ndtri(levels), a, b))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance steady through an activation. `param` is a leak."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"no gain is known for {nonlinearity!r}, only {[*_GAINS, 'leaky_relu']}")
    return _GAINS[nonlinearity]


def _fans(tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ValueError(f"fan-in and fan-out need two axes or more, not shape {tensor.shape}")
    outputs, inputs, *window = (max(size, 1) for size in tensor.shape)
    return {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Source = None) -> Tensor:
    """Uniform with variance 2 gain² / (fan-in + fan-out) (Glorot and Bengio, 2010)."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Source = None) -> Tensor:
    """Gaussian with variance 2 gain² / (fan-in + fan-out) (Glorot and Bengio, 2010)."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(tensor)
    if mode not in fans:
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Source = None,
) -> Tensor:
    """Uniform with variance gain² / fan, for a rectifier with leak `a` (He et al., 2015)."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Source = None,
) -> Tensor:
    """Gaussian with variance gain² / fan, for a rectifier with leak `a` (He et al., 2015)."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Source = None) -> Tensor:
    """A random matrix with orthonormal rows or columns; axes after the first count as one."""
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_ needs two axes or more, not shape {tensor.shape}")
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    tall = _in_float64(tensor, (max(rows, columns), min(rows, columns)))
    q, r = pg.linalg.qr((generator or pg.random).normal(**tall))
    q = q * pg.sign(pg.linalg.diagonal(r))  # QR's own choice of signs is not uniform
    return _fill(tensor, gain * (q.mT if rows < columns else q).reshape(tensor.shape))


def reset_affine(weight: Tensor, bias: Tensor | None) -> None:
    """PyTorch's default for dense and convolutional layers: uniform within 1 / √fan-in."""
    bound = 1 / math.sqrt(_fans(weight)["fan_in"])
    for tensor in (weight, bias):
        if tensor is not None:
            uniform_(tensor, -bound, bound)
