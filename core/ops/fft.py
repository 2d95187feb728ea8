"""Discrete Fourier transforms along the one axis in `axes`. `norm` is as in NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.kinds import Linear
from plugrad.engine.spec import Shape, Spec
from plugrad.ops.reduction import Axes, batch_over_axes
from plugrad.ops.slicing import slice_axis

if TYPE_CHECKING:
    from plugrad import Tensor

ADJOINT_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""The adjoint of a transform goes the other way, with the same scale factor."""


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def resize(x: Tensor, axis: int, length: int) -> Tensor:
    """`x` cropped or padded with zeros along `axis`."""
    missing = length - x.shape[axis]
    if missing <= 0:
        return slice_axis(x, axis, 0, length) if missing else x
    zeros = pg.zeros(_with_length(x.shape, axis, missing), dtype=x.dtype, device=x.device)
    return pg.concat([x, zeros], axis=axis)


fft: Linear = Linear(
    "fft",
    lambda x, axes, inverse, norm: x.like(),
    lambda g, x, axes, inverse, norm: fft(
        g, axes=axes, inverse=not inverse, norm=ADJOINT_NORM[norm]
    ),
    batch=batch_over_axes("fft"),
    host_fallback=True,
)


def _infer_rfft(x: Spec, axes: Axes, norm: str) -> Spec:
    shape = _with_length(x.shape, axes[0], x.shape[axes[0]] // 2 + 1)
    return x.like(shape, dtypes.complex_of(x.dtype))


def _decompose_rfft(x: Tensor, axes: Axes, norm: str) -> Tensor:
    spectrum = fft(x.astype(dtypes.complex_of(x.dtype)), axes=axes, inverse=False, norm=norm)
    return resize(spectrum, axes[0], x.shape[axes[0]] // 2 + 1)


def _multiplicity(half: Tensor, axis: int, n: int) -> Tensor:
    """How often each frequency of a half spectrum occurs in the whole one."""
    frequency = pg.arange(half.shape[axis], device=half.device)
    counts = pg.where((frequency == 0) | (2 * frequency == n), 1, 2)
    return counts.reshape(_with_length((1,) * half.ndim, axis, half.shape[axis]))


def _transpose_rfft(g: Tensor, x: Tensor, axes: Axes, norm: str) -> Tensor:
    n = x.shape[axes[0]]
    return irfft(g / _multiplicity(g, axes[0], n), axes=axes, n=n, norm=ADJOINT_NORM[norm])


rfft = Linear(
    "rfft",
    _infer_rfft,
    _transpose_rfft,
    batch=batch_over_axes("rfft"),
    decomposition=_decompose_rfft,
)


def _decompose_irfft(x: Tensor, axes: Axes, n: int, norm: str) -> Tensor:
    spectrum = resize(x * _multiplicity(x, axes[0], n), axes[0], n)
    return pg.real(fft(spectrum, axes=axes, inverse=True, norm=norm))


# The operand has n // 2 + 1 frequencies. The imaginary parts of those that occur once are ignored.
irfft = Linear(
    "irfft",
    lambda x, axes, n, norm: x.like(_with_length(x.shape, axes[0], n), dtypes.real_of(x.dtype)),
    lambda g, x, axes, n, norm: (
        rfft(g, axes=axes, norm=ADJOINT_NORM[norm]) * _multiplicity(x, axes[0], n)
    ),
    batch=batch_over_axes("irfft"),
    decomposition=_decompose_irfft,
)
