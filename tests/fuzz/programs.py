"""Random programs over the whole op set, with writes, control flow and nested transforms."""

import random

import numpy as np

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import linalg, sparse, special

SHAPE = (3, 4)


def written(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def definite(x):
    return x @ x.T + 2 * pg.eye(3)


def positive(x):
    return x * x + 0.5


def spread(x):
    """Singular values that stay apart, so that their vectors are smooth."""
    return x / 4 + pg.asarray(np.eye(*SHAPE) * [1, 3, 5, 0])


def rebuilt(vectors, values):
    """A function of a decomposition that does not depend on its signs or order."""
    return (vectors * pg.sin(values)) @ vectors.T


def fraction(x):
    return pg.sigmoid(x) * 0.9 + 0.05


def bits(x):
    n = (x * 7.77 + 0.313).astype(pg.int32)
    return ((n << 2 | 3) ^ ~(n >> 1) & 21) // 3 % 5


def noise():
    """It breaks ties."""
    return pg.asarray(np.sin(np.arange(12.0) ** 2).reshape(SHAPE))


def drawn(x, y):
    """Not among OPERATIONS, as `vmap` and derivative rules refuse to draw."""
    return x * pg.random.Generator(7).normal(y, size=SHAPE)


def rows(function, x):
    return pg.vmap(lambda row: function(x + row)[0])(x)


def repeated(function, x, y, max_steps=None):
    def step(state):
        return state[0] + 1, function(state[1])

    return pg.while_loop(lambda state: state[0] < 2, step, (0, x), max_steps=max_steps)[1] * y


@pg.custom_jvp
def host_sine(x):
    return pg.pure_callback(np.sin, x, x)


host_sine.defjvps(lambda tangent, result, x: tangent * pg.cos(x))


# Each maps two arrays of SHAPE to another, and is smooth almost everywhere.
def through_integers(x):
    """By a quantized weight with 32 columns, and back by its floats."""
    integers = pg.asarray(np.arange(32 * x.shape[1]).reshape(-1, 32) % 7 - 3, pg.int8)
    scales = pg.full((x.shape[1], 1), 1 / 16, x.dtype)
    wide = pg.extend.get_op("quantized_matmul")(x, integers, scales, transposed=False)
    return wide @ pg.extend.get_op("dequantize")(integers, scales, dtype=x.dtype).T


OPERATIONS = [
    lambda x, y: through_integers(x) * y,
    lambda x, y: x * y - x / positive(y),
    lambda x, y: positive(x) ** y + x**3,
    lambda x, y: pg.exp(-positive(x)) + pg.log(positive(y)) + pg.log1p(x * x) * pg.expm1(y),
    lambda x, y: pg.sin(x) * pg.cos(y) + pg.tan(x / 3) + pg.atan2(x, positive(y)),
    lambda x, y: pg.asin(pg.tanh(x) / 2) + pg.asinh(y) + pg.acosh(positive(x) + 1) * pg.sinh(y),
    lambda x, y: pg.where(x > 0.31, pg.sqrt(x), y) + pg.where(y > 0.23, pg.log(y), x),
    lambda x, y: pg.maximum(x, y + 0.137) + pg.relu(x - 0.219) + abs(y + 0.173),
    lambda x, y: x * pg.linalg.vector_norm(y + 0.173, ord=1) / y.size,
    lambda x, y: pg.hypot(x, positive(y)) - pg.logaddexp(x, y) + pg.clip(x, -0.413, 0.617),
    lambda x, y: special.erf(x) * special.gammaln(positive(y)) + special.log_ndtr(y),
    lambda x, y: x.sum(axis=0) * y.mean(axis=1, keepdims=True) + x.prod(axis=0) + y.var(),
    lambda x, y: (x + pg.arange(12).reshape(SHAPE) / 7).max(axis=0) * y,
    lambda x, y: pg.softmax(x, axis=0) + pg.log_softmax(y) + pg.logsumexp(x, axis=0),
    lambda x, y: pg.cumsum(x, axis=1) - pg.cumprod(y, axis=0),
    lambda x, y: pg.sort(x + pg.arange(4) / 7.3, axis=1) * y,
    lambda x, y: pg.top_k(x + pg.arange(4) / 7.3, 1).values * y,
    lambda x, y: linalg.cg(definite(x), y[:, 0], rtol=1e-14)[0][:, None] * x,
    lambda x, y: sparse.csr_array(np.tril(np.ones((3, 3)))) @ x * y,
    lambda x, y: sparse.spsolve(sparse.diags_array(positive(x[:, 0]) + 1), y),
    lambda x, y: x @ y.T @ x / 4 + x[0] @ y[1],
    lambda x, y: pg.einsum("ij,ik,lk->lj", x, y, x) / 4,
    lambda x, y: x.T.reshape(SHAPE) + pg.roll(y, 1, axis=1)[::-1],
    lambda x, y: pg.concat([x[:1], y[1:]]) * pg.stack([x[2], y[0], x[0]]),
    lambda x, y: pg.pad(x[:, 1:3], ((0, 0), (1, 1))) + pg.tril(y),
    lambda x, y: x[[0, 0, 2]] * y[:, [3, -1, 0, 1]] + x[[1, 2, 1], [0, 3, 0]][:, None],
    lambda x, y: written(x, (slice(None), slice(None, None, 2)), y[:, :2]),
    lambda x, y: written(x, np.array([2, 0, 2]), y),
    lambda x, y: written(x, y > 0.29, 0.5),
    lambda x, y: linalg.solve(definite(x), y) + linalg.slogdet(definite(y))[1],
    lambda x, y: linalg.cholesky(definite(x)) @ y + linalg.inv(definite(y)) @ x,
    lambda x, y: linalg.expm(x[:, :3] / 3) @ y + linalg.norm(positive(x)),
    lambda x, y: pg.fft.irfft(pg.fft.rfft(x) * pg.fft.rfft(y), n=4) + pg.fft.fft(x + 1j * y).imag,
    lambda x, y: F.layer_norm(x + pg.arange(4), (4,)) * F.gelu(y),
    lambda x, y: F.scaled_dot_product_attention(x, y, x, is_causal=True) + F.hardswish(y / 4),
    lambda x, y: F.conv1d(x[None], pg.stack([y[:, :3], x[:, 1:], y[:, 1:]]), padding=1)[0],
    lambda x, y: x * F.cross_entropy(y, pg.tensor([0, 3, 1])),
    lambda x, y: pg.log2(positive(x)) * pg.log10(positive(y)) + pg.atan(x) * pg.cosh(y),
    lambda x, y: pg.acos(fraction(x)) + pg.atanh(fraction(y) / 2) + pg.minimum(x, y - 0.191),
    lambda x, y: x * pg.floor(3 * y + 0.117) + y * pg.ceil(2 * x + 0.213) + pg.round(x + 0.371),
    lambda x, y: y * pg.trunc(x + 0.713) + (x + 0.071) % positive(y) + (x + 0.059) // 0.731 * y,
    lambda x, y: pg.copysign(positive(x), y + 0.113) + y * pg.sign(x - 0.127) + pg.signbit(x + 0.3),
    lambda x, y: x * bits(y) + y * ((bits(x) == 1) | (bits(x) != 3) & (y <= 0.277)),
    lambda x, y: x * pg.nextafter(pg.round(y + 0.371) + 3, 9.0) + noise() * host_sine(y),
    lambda x, y: x * (y + noise()).argmax(axis=0) + (x + noise()).min(axis=0) * noise().argmin(),
    lambda x, y: pg.take_along_axis(x, pg.argsort(y + noise(), axis=1), axis=1),
    lambda x, y: x * pg.searchsorted(pg.linspace(-0.93, 0.87, 5), y) + pg.tile(y[0], (3, 1)),
    lambda x, y: special.erfc(x) * special.erfinv(fraction(y)) + special.digamma(positive(x) + 1),
    lambda x, y: special.ndtr(x) * special.ndtri(fraction(y)) + special.logit(fraction(x)),
    lambda x, y: pg.stats.gamma.pdf(positive(x), positive(y) + 1),
    lambda x, y: special.xlogy(x, positive(y)) + special.xlog1py(y, positive(x)),
    lambda x, y: special.polygamma(1, positive(x) + 1) * (pg.conj(x + 1j * y) ** 2 / (2j + y)).real,
    lambda x, y: linalg.solve_triangular(pg.tril(definite(x)), y, lower=True),
    lambda x, y: linalg.det(x[:, :3]) * y + linalg.pinv(spread(y)).T,
    lambda x, y: rebuilt(linalg.qr(spread(x).T)[0], pg.arange(3.0))[:3] * y,
    lambda x, y: rebuilt(*linalg.eigh(definite(spread(x)))[::-1]) @ y,
    lambda x, y: rebuilt(*linalg.svd(spread(x), full_matrices=False)[:2]) @ y,
    lambda x, y: (
        (linalg.svdvals(spread(x)) * linalg.eigvalsh(definite(spread(y))) / 50)[:, None] * x
    ),
    lambda x, y: pg.sin(linalg.eigvals(spread(x)[:, :3])).sum().real * y,
    lambda x, y: linalg.sqrtm(definite(x)) @ y / linalg.norm(spread(y), "nuc"),
    lambda x, y: linalg.logm(definite(x)) @ linalg.polar(spread(y)).u,
    lambda x, y: F.linear(x, pg.concat([y, x[:1]]), y[0]) * (F.silu(y) + F.mish(x)) / 2,
    lambda x, y: F.binary_cross_entropy(fraction(x), fraction(y), reduction="none"),
    lambda x, y: (
        F.max_pool1d((x + noise())[None], 3, 1, 1)[0]
        + F.avg_pool1d(F.interpolate(y[None], scale_factor=2, mode="linear"), 3, 2, 1)[0]
    ),
    lambda x, y: F.conv_transpose1d(x[None], y[:, :3, None] * x[0, :3], padding=1)[0],
]

# Each also takes a smaller random program.
TRANSFORMS = [
    lambda f, x, y: pg.grad(lambda z: (f(z * y) * x).sum())(x),
    lambda f, x, y: pg.jvp(lambda z: f(z + y), (x,), (y,))[1],
    lambda f, x, y: pg.vjp(f, x)[1](y)[0],
    lambda f, x, y: rows(f, x) + y,
    lambda f, x, y: pg.jit(f)(x) * y,
    lambda f, x, y: pg.checkpoint(lambda z: f(z) * y)(x),
    lambda f, x, y: pg.cond(x[0, 0] > 0.11, f, lambda z: z * y, x),
    repeated,
    lambda f, x, y: repeated(f, x, y, max_steps=3),
    lambda f, x, y: pg.scan(lambda carry, row: (f(carry + row), carry[0] * y[1]), x, y)[1],
]


def program(seed, length=4, depth=2, operations=(*OPERATIONS, drawn)):
    """A function from an array of SHAPE to another."""
    rng = random.Random(seed)
    steps = []
    for count in range(1, length + 1):
        if depth and rng.random() < 0.15:
            inner = program(rng.random(), 2, depth - 1, OPERATIONS)
            transform = rng.choice(TRANSFORMS)
            steps.append((lambda x, y, f=inner, t=transform: t(f, x, y), rng.randrange(count)))
        else:
            steps.append((rng.choice(operations), rng.randrange(count)))

    def run(x):
        values = [x]
        for operation, other in steps:
            values.append(pg.sin(0.7 * operation(values[-1], values[other]) + 0.1))  # stays bounded
        return values[-1]

    return run
