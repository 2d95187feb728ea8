"""Discrete Fourier transforms: the Array API's `fft` extension, and NumPy's 2-D names.

`n`, or `s` for several axes, crops the signal or pads it with zeros; -1 in `s` keeps an axis as
it is. `norm` says which direction divides by the length: "backward", "forward" or "ortho" (both,
by its square root). `dim` is PyTorch's name for `axis` or `axes`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.sizes.asking import as_size
from plugrad.functions.arguments import (
    ArrayLike,
    AxisLike,
    as_ints,
    as_tensor,
    normalize_axes,
    normalize_axis,
)
from plugrad.functions.pytorch.keywords import axis_or_dim
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops import fft as ops

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Lengths: TypeAlias = Sequence[int] | None
Norm: TypeAlias = str | None

_LAST_TWO = (-2, -1)


def _checked_norm(caller: str, norm: Norm) -> str:
    if norm is not None and norm not in ops.ADJOINT_NORM:
        raise ValueError(f"{caller}: norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    return norm or "backward"


def _lengths(
    caller: str, x: Tensor, s: Sequence[int | None] | None, axes: AxisLike, half: bool = False
) -> list[tuple[int, int]]:
    """Each axis with its length. With `half`, the last one holds half of a spectrum."""
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    axes = [normalize_axis(axis, x.ndim, caller) for axis in as_ints(axes)]
    if s is None:
        s = [None] * len(axes)
    if len(s) != len(axes):
        raise ValueError(f"{caller}: got {len(s)} lengths for {len(axes)} axes")
    lengths = [
        x.shape[axis] if n is None or (n == -1 and caller.endswith(("2", "n"))) else as_size(n)
        for axis, n in zip(axes, s, strict=True)
    ]
    if half and axes and s[-1] is None:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if min(lengths, default=1) < 1:
        raise ValueError(f"{caller}: needs at least one point on each axis, got lengths {lengths}")
    return list(zip(axes, lengths, strict=True))


def _transform(x: Tensor, lengths: list[tuple[int, int]], inverse: bool, norm: str) -> Tensor:
    x = pg.asarray(x, dtypes.complex_of(dtypes.inexact_of(x.dtype)))
    for axis, n in reversed(lengths):
        x = ops.fft(ops.resize(x, axis, n), axes=(axis,), inverse=inverse, norm=norm)
    return x


def _complex(caller: str, x: ArrayLike, s: Any, axes: AxisLike, norm: Norm) -> Tensor:
    x, inverse = as_tensor(x), caller.startswith("i")
    return _transform(x, _lengths(caller, x, s, axes), inverse, _checked_norm(caller, norm))


def _split_last(
    caller: str, lengths: list[tuple[int, int]]
) -> tuple[list[tuple[int, int]], int, int]:
    if not lengths:
        raise ValueError(f"{caller}: needs at least one axis")
    return lengths[:-1], *lengths[-1]


def _from_real(caller: str, x: ArrayLike, s: Any, axes: AxisLike, norm: Norm) -> Tensor:
    x, norm = as_tensor(x), _checked_norm(caller, norm)
    if x._spec.kind == "c":
        raise TypeError(f"{caller}: takes a real signal, got {x.dtype.name}; use fft instead")
    others, axis, n = _split_last(caller, _lengths(caller, x, s, axes))
    x = pg.asarray(x, dtypes.accumulator_of(dtypes.inexact_of(x.dtype)))
    half = ops.rfft(ops.resize(x, axis, n), axes=(axis,), norm=norm)
    return _transform(half, others, False, norm)


def _to_real(caller: str, x: ArrayLike, s: Any, axes: AxisLike, norm: Norm) -> Tensor:
    x, norm = as_tensor(x), _checked_norm(caller, norm)
    others, axis, n = _split_last(caller, _lengths(caller, x, s, axes, half=True))
    half = ops.resize(_transform(x, others, True, norm), axis, n // 2 + 1)
    return ops.irfft(half, axes=(axis,), n=n, norm=norm)


def fft(
    x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", *, dim: int = -1
) -> Tensor:
    """The discrete Fourier transform along `axis`."""
    return _complex("fft", x, [n], axis_or_dim(axis, dim, -1), norm)


def fft2(
    x: ArrayLike,
    /,
    s: Lengths = None,
    axes: AxisLike = _LAST_TWO,
    norm: Norm = "backward",
    *,
    dim: AxisLike = _LAST_TWO,
) -> Tensor:
    """`fft` over two axes."""
    return _complex("fft2", x, s, axis_or_dim(axes, dim, _LAST_TWO), norm)


def fftn(
    x: ArrayLike,
    /,
    s: Lengths = None,
    axes: AxisLike = None,
    norm: Norm = "backward",
    *,
    dim: AxisLike = None,
) -> Tensor:
    """`fft` over `axes`, by default all."""
    return _complex("fftn", x, s, axis_or_dim(axes, dim), norm)


def ifft(
    x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", *, dim: int = -1
) -> Tensor:
    """The inverse of `fft`."""
    return _complex("ifft", x, [n], axis_or_dim(axis, dim, -1), norm)


def ifft2(
    x: ArrayLike,
    /,
    s: Lengths = None,
    axes: AxisLike = _LAST_TWO,
    norm: Norm = "backward",
    *,
    dim: AxisLike = _LAST_TWO,
) -> Tensor:
    """The inverse of `fft2`."""
    return _complex("ifft2", x, s, axis_or_dim(axes, dim, _LAST_TWO), norm)


def ifftn(
    x: ArrayLike,
    /,
    s: Lengths = None,
    axes: AxisLike = None,
    norm: Norm = "backward",
    *,
    dim: AxisLike = None,
) -> Tensor:
    """The inverse of `fftn`."""
    return _complex("ifftn", x, s, axis_or_dim(axes, dim), norm)


def rfft(
    x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", *, dim: int = -1
) -> Tensor:
    """The non-negative frequencies of a real signal: n // 2 + 1 of them."""
    return _from_real("rfft", x, [n], axis_or_dim(axis, dim, -1), norm)


def rfft2(
    x: ArrayLike,
    /,
    s: Lengths = None,
    axes: AxisLike = _LAST_TWO,
    norm: Norm = "backward",
    *,
    dim: AxisLike = _LAST_TWO,
) -> Tensor:
    """`rfft` over the second of two axes, and `fft` over the first."""
    return _from_real("rfft2", x, s, axis_or_dim(axes, dim, _LAST_TWO), norm)


def rfftn(
    x: ArrayLike,
    /,
    s: Lengths = None,
    axes: AxisLike = None,
    norm: Norm = "backward",
    *,
    dim: AxisLike = None,
) -> Tensor:
    """`rfft` over the last of `axes`, and `fft` over the others."""
    return _from_real("rfftn", x, s, axis_or_dim(axes, dim), norm)


def irfft(
    x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", *, dim: int = -1
) -> Tensor:
    """The inverse of `rfft`. Pass the signal's length `n` if it is odd."""
    return _to_real("irfft", x, [n], axis_or_dim(axis, dim, -1), norm)


def irfft2(
    x: ArrayLike,
    /,
    s: Lengths = None,
    axes: AxisLike = _LAST_TWO,
    norm: Norm = "backward",
    *,
    dim: AxisLike = _LAST_TWO,
) -> Tensor:
    """The inverse of `rfft2`."""
    return _to_real("irfft2", x, s, axis_or_dim(axes, dim, _LAST_TWO), norm)


def irfftn(
    x: ArrayLike,
    /,
    s: Lengths = None,
    axes: AxisLike = None,
    norm: Norm = "backward",
    *,
    dim: AxisLike = None,
) -> Tensor:
    """The inverse of `rfftn`."""
    return _to_real("irfftn", x, s, axis_or_dim(axes, dim), norm)


def hfft(
    x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", *, dim: int = -1
) -> Tensor:
    """The real spectrum of a Hermitian signal, of which `x` is the first half."""
    return _to_real(
        "hfft",
        pg.conj(x),
        [n],
        axis_or_dim(axis, dim, -1),
        ops.ADJOINT_NORM[_checked_norm("hfft", norm)],
    )


def ihfft(
    x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", *, dim: int = -1
) -> Tensor:
    """The inverse of `hfft`."""
    return pg.conj(
        _from_real(
            "ihfft",
            x,
            [n],
            axis_or_dim(axis, dim, -1),
            ops.ADJOINT_NORM[_checked_norm("ihfft", norm)],
        )
    )


def _frequencies(caller: str, cycles: Tensor, n: int, d: float, dtype: DTypeLike) -> Tensor:
    if n < 1:
        raise ValueError(f"{caller}: needs at least one point, got n = {n}")
    dtype = dtypes.as_dtype(float if dtype is None else dtype)
    return (cycles.astype(dtypes.accumulator_of(dtype)) / (n * d)).astype(dtype)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike = None, device: Any = None) -> Tensor:
    """The frequencies of `fft`, for `n` samples that are `d` apart."""
    index = pg.arange(n, device=device)
    return _frequencies("fftfreq", pg.where(2 * index < n, index, index - n), n, d, dtype)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike = None, device: Any = None) -> Tensor:
    """The frequencies of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", pg.arange(n // 2 + 1, device=device), n, d, dtype)


def _roll_halfway(caller: str, x: Tensor, axes: AxisLike, direction: int) -> Tensor:
    axes = normalize_axes(axes, x.ndim, caller)
    return pg.roll(x, tuple(direction * (x.shape[axis] // 2) for axis in axes), axis=axes)


def fftshift(x: ArrayLike, /, axes: AxisLike = None, *, dim: AxisLike = None) -> Tensor:
    """Move frequency zero to the middle."""
    return _roll_halfway("fftshift", as_tensor(x), axis_or_dim(axes, dim, None), 1)


def ifftshift(x: ArrayLike, /, axes: AxisLike = None, *, dim: AxisLike = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _roll_halfway("ifftshift", as_tensor(x), axis_or_dim(axes, dim, None), -1)
