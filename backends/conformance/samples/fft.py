"""Fourier transforms."""

import numpy as np

import plugrad.fft  # noqa: F401 (declares the ops)
from plugrad.backends.conformance.table import Case, Draw, Row

draw = Draw()
MANY = Draw(1).complex(67, 1024)

ROWS = [
    Row(
        "fft",
        lambda x, axes, inverse, norm: (np.fft.ifft if inverse else np.fft.fft)(
            x, None, axes[0], norm
        ),
        cases=[Case(draw.complex(3, 2), axes=(0,), inverse=False, norm="backward")],
        edges=[
            Case(draw.complex(2, 5), axes=(1,), inverse=True, norm="ortho"),
            Case(np.zeros((0, 2), complex), axes=(1,), inverse=True, norm="forward"),
        ],
        large=[Case(MANY, axes=(1,), inverse=False, norm="ortho")],
        narrow=["float32"],
    ),
    Row(
        "rfft",
        lambda x, axes, norm: np.fft.rfft(x, None, axes[0], norm),
        cases=[Case(draw.normal(4, 2), axes=(0,), norm="backward")],
        edges=[Case(draw.normal(2, 5), axes=(1,), norm="forward")],
        large=[Case(MANY.real, axes=(1,), norm="ortho")],
        narrow=["float32"],
    ),
    Row(
        "irfft",
        lambda x, axes, n, norm: np.fft.irfft(x, n, axes[0], norm),
        cases=[Case(draw.complex(3, 2), axes=(0,), n=4, norm="backward")],
        edges=[
            Case(draw.complex(2, 3), axes=(1,), n=5, norm="ortho"),
            Case(draw.complex(1), axes=(0,), n=1, norm="forward"),
        ],
        large=[Case(MANY, axes=(1,), n=2047, norm="ortho")],
        narrow=["float32"],
    ),
]
