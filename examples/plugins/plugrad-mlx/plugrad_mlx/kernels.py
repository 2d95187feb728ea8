"""What MLX lacks, or does otherwise than NumPy."""

import math

import mlx.core as mx

_BLOCK = 256
_BITS = {2: mx.int16, 4: mx.int32}


def signbit(x: mx.array) -> mx.array:
    return x.view(_BITS[x.itemsize]) < 0


def from_parts(real: mx.array, imag: mx.array) -> mx.array:
    return mx.stack(mx.broadcast_arrays(real, imag), -1).view(mx.complex64).squeeze(-1)


def sin(x: mx.array) -> mx.array:
    return mx.where(x == 0, x, mx.sin(x))  # which keeps the sign of a zero


def expm1(x: mx.array) -> mx.array:
    if x.dtype != mx.complex64:
        return mx.expm1(x)
    real = mx.expm1(x.real) * mx.cos(x.imag) - 2 * mx.sin(x.imag / 2) ** 2
    return from_parts(real, mx.exp(x.real) * mx.sin(x.imag))


def floor_divide(x: mx.array, y: mx.array) -> mx.array:
    if mx.issubdtype(x.dtype, mx.integer):
        return mx.where(y == 0, 0, mx.floor_divide(x, mx.where(y == 0, 1, y)))
    # x / y may round up to a whole number, where the remainder shows that it falls short.
    exact = mx.round((x - mx.remainder(x, y)) / y)
    return mx.where(mx.isfinite(exact), exact, mx.floor(x / y))


def matmul(x: mx.array, y: mx.array) -> mx.array:
    if mx.issubdtype(x.dtype, mx.inexact):
        return x @ y
    return mx.sum(x[..., None] * y[..., None, :, :], -2).astype(x.dtype)


def sum_in_blocks(x: mx.array, axes: tuple[int, ...], keepdims: bool) -> mx.array:
    """The CPU adds terms one after another, which loses digits on a long axis."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    lead, count = [x.shape[axis] for axis in kept], math.prod(x.shape[axis] for axis in axes)
    terms = x.transpose([*kept, *axes]).reshape([*lead, count])
    while (count := terms.shape[-1]) > _BLOCK:
        padded = mx.pad(terms, [(0, 0)] * len(lead) + [(0, -count % _BLOCK)])
        terms = padded.reshape([*lead, -(-count // _BLOCK), _BLOCK]).sum(-1)
    total = terms.sum(-1).astype(x.dtype)
    return mx.expand_dims(total, axes) if keepdims else total


KERNELS = {
    "argsort": lambda x: mx.argsort(x).astype(mx.int64),  # it is stable, and NaN goes last
    "complex": from_parts,
    "expm1": expm1,
    "floor_divide": floor_divide,
    "matmul": matmul,
    "signbit": signbit,
    "sin": sin,
    "sum": sum_in_blocks,
}
