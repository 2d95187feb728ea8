"""The steps of the compiler's random programs: every dtype, and sizes around each threshold.

A step maps an array to another. Floats stay of order one and pass through no discontinuity, so
that two correct runs agree closely. Masks and integers come from exact data alone.
"""

import numpy as np

import plugrad as pg
from plugrad import linalg, special
from plugrad.extend import get_op

# On both sides of: vector widths, tile heights, the scalar form, panels, row and depth blocks,
# the block of a reduction, packing, and the lengths at which sums widen or threads start.
SHORT = [1, 2, 3, 4, 5, 7, 8, 9]
MIDDLE = [15, 16, 17, 31, 33, 63, 64, 65, 96, 97, 128, 130]
LONG = [255, 257, 511, 513, 1000, 2047, 2049, 4100, 16385]
FLOATS = ["float32", "float64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = [*FLOATS * 5, *INTEGERS, "bool", "bool", "complex64", "complex128", "float16"]
MAX_SIZE = 200_000


class Draw:
    """The choices of one step, on the array `x` and one like it, `y`."""

    def __init__(self, rng, x, others):
        self.rng, self.x = rng, x
        self.numbers = np.random.default_rng(rng.getrandbits(32))
        self.y = rng.choice([y for y in others if (y.shape, y.dtype) == (x.shape, x.dtype)])
        self.axis = rng.randrange(x.ndim)
        self.size = x.shape[self.axis]

    def along(self, key):
        return (*[slice(None)] * self.axis, key)

    def length(self):
        room = MAX_SIZE // (self.x.size // min(self.x.shape))
        return self.rng.choice([n for n in SHORT + MIDDLE if n <= max(room, 1)])

    def position(self):
        return self.rng.randrange(self.size)

    def stops(self):
        return pg.asarray(self.numbers.integers(0, 3, self.x.shape[0]))

    def constant(self, *shape):
        return pg.asarray(self.numbers.normal(size=shape) / shape[0] ** 0.5, self.x.dtype)

    def indices(self, count=None):
        shape = self.rng.choice([(), (1,), (3,), (17,)]) if count is None else (count,)
        return pg.asarray(self.numbers.integers(-self.size, self.size, shape))

    def mask(self):
        return pg.asarray(self.numbers.random(self.x.shape[self.axis :]) < 0.6)

    def one_of(self, *choices):
        return self.rng.choice(choices)


def written(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def unfolded(d):
    size = max(1, min(3, d.x.shape[-1]))
    windows = get_op("unfold")(d.x, size=(size,), stride=(d.one_of(1, 2),), dilation=(1,))
    return windows.flatten(-2, -1)


MOVES = [
    lambda d: pg.permute_dims(d.x, d.rng.sample(range(d.x.ndim), d.x.ndim)),
    lambda d: d.x.reshape(d.x.shape[::-1]),
    lambda d: d.x.flatten(d.axis, -1),
    lambda d: d.x[d.along(slice(d.position(), None, d.one_of(1, 2, 3, -1)))],
    lambda d: pg.concat([d.x, d.y], axis=d.axis),
    lambda d: pg.stack([d.x, d.y], axis=d.axis),
    lambda d: pg.pad(d.x, 1),
    lambda d: pg.roll(d.x, 1, d.axis),
    lambda d: d.x[d.along(d.indices(d.length()))],
    lambda d: written(d.x, d.along(at := d.indices()), d.y[d.along(-1 - at)]),
    lambda d: written(d.x, d.along(slice(None, None, 2)), d.y[d.along(slice(None, None, -2))]),
    lambda d: pg.where(d.mask(), d.x, d.y),
    lambda d: pg.broadcast_to(d.x[d.along(slice(1))], d.x.shape),
    lambda d: pg.pure_callback(np.copy, d.x, d.x.detach()),  # ends the native call
    unfolded,
]
ORDERED = [
    lambda d: d.one_of(pg.max, pg.min)(d.x, axis=d.axis, keepdims=True),
    lambda d: d.one_of(pg.maximum, pg.minimum)(d.x, d.y),
    lambda d: pg.sort(d.x, axis=d.axis, descending=d.one_of(False, True)),
    lambda d: pg.top_k(d.x, min(d.size, d.one_of(1, 3, 40)), d.axis).values,
]
EXACT = [
    *ORDERED,
    lambda d: d.one_of(pg.any, pg.all)(d.x, axis=d.axis, keepdims=d.x.ndim == 1),
    lambda d: d.one_of(pg.less, pg.equal, pg.logical_xor)(d.x, d.y[d.along(slice(1))]),
    lambda d: d.one_of(pg.bitwise_and, pg.bitwise_or, pg.bitwise_xor)(d.x, ~d.y),
    lambda d: d.x.sum(axis=d.axis, keepdims=d.x.ndim == 1, dtype=d.one_of(*INTEGERS)),
    lambda d: pg.cumsum(d.x, axis=d.axis),
    lambda d: d.one_of(pg.argmax, pg.argmin)(d.x, axis=d.axis, keepdims=True),
    lambda d: pg.argsort(d.x, axis=d.axis),
    lambda d: pg.top_k(d.x, min(d.size, 5), d.axis, largest=d.one_of(False, True)).indices,
    lambda d: pg.searchsorted(pg.sort(d.y, axis=None)[:300], d.x, d.one_of("left", "right")),
    lambda d: d.x.astype(d.one_of(*INTEGERS, "bool")),
    lambda d: (d.x.astype("int16") % 5).astype(d.one_of(*FLOATS)) / 4,
]
INTEGRAL = [
    lambda d: d.x * d.y + 3 - d.x,
    lambda d: d.x // (d.y | 1) + d.x % 7,
    lambda d: (d.x << 3) ^ (d.y >> (d.x & 7)),
    lambda d: d.x ** (d.y & 15),
    lambda d: pg.cumulative_prod(d.x | 1, axis=d.axis, dtype=d.x.dtype),
    lambda d: d.x.mT @ d.y if d.x.ndim > 1 and d.x.shape[-1] < 300 else d.x,
]
INEXACT = [
    lambda d: (d.x * d.y + d.x) / 4,
    lambda d: d.x / (2 + abs(d.y) ** 2),
    lambda d: d.x - d.x.mean(axis=d.axis, keepdims=True),
    lambda d: d.x.mean(axis=d.axis, keepdims=d.x.ndim == 1),
    lambda d: pg.cumsum(d.x, axis=d.axis) / d.size,
    lambda d: d.x @ d.constant(d.x.shape[-1], d.length()),
    lambda d: d.x @ d.constant(d.length(), d.x.shape[-1]).T / d.x.shape[-1] ** 0.5,
    lambda d: d.x.mT @ d.y / d.x.shape[-2] if d.x.ndim > 1 and d.x.shape[-1] < 300 else d.x,
    lambda d: d.constant(d.x.shape[-2], d.length()).T @ d.x if d.x.ndim > 1 else d.x,
    lambda d: (d.x + pg.roll(d.x, 1, d.axis) * 2)[d.along(slice(1, None))] if d.size > 1 else d.x,
    lambda d: d.x[d.along(slice(d.size // 2, None))] * d.x[d.along(slice(-(-d.size // 2)))] / 2,
]
COMPLEX = [
    lambda d: pg.conj(d.x) * pg.exp(1j * d.y.real),
    lambda d: d.one_of(pg.real, pg.imag)(d.x * d.y) / 4,
    lambda d: d.x.astype(d.one_of("complex64", "complex128")),
    lambda d: d.one_of(pg.fft.fft, pg.fft.ifft)(d.x, axis=d.axis, norm="ortho"),
    lambda d: pg.fft.irfft(d.x, d.size + d.one_of(0, 1), axis=d.axis, norm="ortho"),
    lambda d: solved(d),
]


def solved(d):
    """Linear algebra on a stack of well-conditioned matrices made from the rows of `x`."""
    if d.x.ndim < 2 or d.x.shape[-2] > 70:
        return d.x
    x = d.x / (1 + abs(d.x) ** 2)
    a = x @ pg.conj(x).mT / (x.shape[-1] * x.shape[-2]) + pg.eye(x.shape[-2], dtype=x.dtype)
    lower = d.one_of(False, True)
    return d.one_of(
        lambda: linalg.solve(pg.roll(a, 1, -2), x),
        lambda: linalg.cholesky(a) @ x,
        lambda: linalg.solve_triangular(a, x, lower=lower, unit_diagonal=not lower),
        lambda: linalg.inv(a) @ x,
        lambda: linalg.expm(-d.one_of(0.1, 5) * a) @ x,
        lambda: x * linalg.det(pg.flip(a, -1))[..., None, None],
        lambda: x * linalg.slogdet(a)[1][..., None, None],
    )()


def as_small_matrices(d):
    """A few steps on a stack of small matrices, which are compiled component by component."""
    rows, columns = d.one_of(1, 2, 3, 4), d.one_of(2, 3, 5)
    if (count := d.x.size // (rows * columns)) == 0:
        return d.x
    x, y = (z.ravel()[: count * rows * columns].reshape((count, rows, columns)) for z in (d.x, d.y))
    return d.one_of(
        lambda: x @ y.mT @ x / 8,
        lambda: (x[..., ::-1] * y[:, :1]).sum(axis=-1) / 4,
        lambda: pg.concat([x[1:, :, :1], (y[:-1] * x[1:])[..., 1:]], axis=-1) if count > 1 else x,
        lambda: written(x, (..., 0), y[..., 1]) @ d.constant(columns, 2),
        lambda: pg.sin(x[:150, None, 0] - y[:20, 0]).sum(axis=-1).mT,
        lambda: (x * pg.eye(rows, columns, dtype=x.dtype)).mean(axis=(0, 2), keepdims=True),
        lambda: pg.stack([x[:, 0, 0], 0 * y[:, 0, 1], y[:, -1, -1]], axis=1),
    )()


REAL = [
    *ORDERED,
    lambda d: d.one_of(pg.tanh, pg.sin, pg.cos, pg.sigmoid, special.erf, pg.atan)(d.x),
    lambda d: pg.log1p(d.x * d.x) + pg.expm1(-abs(d.y)) ** 2 * (1 + d.x**2) ** -0.7,
    lambda d: pg.softmax(d.x, axis=d.axis) + pg.logsumexp(d.x, axis=d.axis, keepdims=True) / 9,
    lambda d: special.gammaln(2 + pg.sin(d.x)),
    lambda d: d.x.astype(d.one_of(*FLOATS)) + d.y,
    lambda d: d.x + 1j * d.y,
    lambda d: pg.fft.irfft(pg.fft.rfft(d.x), d.x.shape[-1]),
    lambda d: pg.fft.rfft(d.x, axis=d.axis, norm="ortho"),
    lambda d: pg.sin(d.x) ** pg.arange(d.x.shape[-1]).astype(d.x.dtype).clip(0, d.one_of(5, 70)),
    lambda d: pg.cumulative_prod(pg.cos(d.x), axis=d.axis),
    as_small_matrices,
    as_small_matrices,
    solved,
    solved,
]


def steps_for(dtype):
    kinds = {"b": EXACT, "i": EXACT + INTEGRAL * 2, "c": INEXACT + COMPLEX * 2}
    own = kinds.get(dtype.kind.replace("u", "i"), INEXACT + REAL)
    return MOVES + (ORDERED if dtype == np.float16 else own)
