"""Differential testing: random programs with writes, control flow and nested transforms.

On numpy, each program's gradient is checked against forward mode and finite differences. Its
value and gradient are then compared with those of every other way to run it.
"""

import argparse
import random

import numpy as np

import plugrad as pg
import plugrad.nn.functional as F

SHAPE = (3, 4)


def written(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def definite(x):
    return x @ x.T + 2 * pg.eye(3)


def positive(x):
    return x * x + 0.5


def rows(function, x):
    return pg.vmap(lambda row: function(x + row)[0])(x)


# Each maps two arrays of SHAPE to another, and is smooth almost everywhere.
OPERATIONS = [
    lambda x, y: x * y - x / positive(y),
    lambda x, y: positive(x) ** y + x**3,
    lambda x, y: pg.exp(-positive(x)) + pg.log(positive(y)) + pg.log1p(x * x) * pg.expm1(y),
    lambda x, y: pg.sin(x) * pg.cos(y) + pg.tan(x / 3) + pg.atan2(x, positive(y)),
    lambda x, y: pg.asin(pg.tanh(x) / 2) + pg.asinh(y) + pg.acosh(positive(x) + 1) * pg.sinh(y),
    lambda x, y: pg.where(x > 0.31, pg.sqrt(x), y) + pg.where(y > 0.23, pg.log(y), x),
    lambda x, y: pg.maximum(x, y + 0.137) + pg.relu(x - 0.219) + abs(y + 0.173),
    lambda x, y: pg.hypot(x, positive(y)) - pg.logaddexp(x, y) + pg.clip(x, -0.413, 0.617),
    lambda x, y: pg.special.erf(x) * pg.special.gammaln(positive(y)) + pg.special.log_ndtr(y),
    lambda x, y: x.sum(axis=0) * y.mean(axis=1, keepdims=True) + x.prod(axis=0) + y.var(),
    lambda x, y: (x + pg.arange(12).reshape(SHAPE) / 7).max(axis=0) * y,
    lambda x, y: pg.softmax(x, axis=0) + pg.log_softmax(y) + pg.logsumexp(x, axis=0),
    lambda x, y: pg.cumsum(x, axis=1) - pg.cumprod(y, axis=0),
    lambda x, y: pg.sort(x + pg.arange(4) / 7.3, axis=1) * y,
    lambda x, y: x @ y.T @ x / 4 + x[0] @ y[1],
    lambda x, y: pg.einsum("ij,ik,lk->lj", x, y, x) / 4,
    lambda x, y: x.T.reshape(SHAPE) + pg.roll(y, 1, axis=1)[::-1],
    lambda x, y: pg.concat([x[:1], y[1:]]) * pg.stack([x[2], y[0], x[0]]),
    lambda x, y: pg.pad(x[:, 1:3], ((0, 0), (1, 1))) + pg.tril(y),
    lambda x, y: x[[0, 0, 2]] * y[:, [3, -1, 0, 1]] + x[[1, 2, 1], [0, 3, 0]][:, None],
    lambda x, y: written(x, (slice(None), slice(None, None, 2)), y[:, :2]),
    lambda x, y: written(x, np.array([2, 0, 2]), y),
    lambda x, y: written(x, y > 0.29, 0.5),
    lambda x, y: pg.linalg.solve(definite(x), y) + pg.linalg.slogdet(definite(y))[1],
    lambda x, y: pg.linalg.cholesky(definite(x)) @ y + pg.linalg.inv(definite(y)) @ x,
    lambda x, y: pg.linalg.expm(x[:, :3] / 3) @ y + pg.linalg.norm(positive(x)),
    lambda x, y: pg.fft.irfft(pg.fft.rfft(x) * pg.fft.rfft(y), n=4) + pg.fft.fft(x + 1j * y).imag,
    lambda x, y: F.layer_norm(x + pg.arange(4), (4,)) * F.gelu(y),
    lambda x, y: F.scaled_dot_product_attention(x, y, x, is_causal=True),
    lambda x, y: F.conv1d(x[None], pg.stack([y[:, :3], x[:, 1:], y[:, 1:]]), padding=1)[0],
    lambda x, y: x * F.cross_entropy(y, pg.tensor([0, 3, 1])),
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
    lambda f, x, y: pg.scan(lambda carry, row: (f(carry + row), carry[0] * y[1]), x, y)[1],
]


def program(seed, length=4, depth=2):
    """A function from an array of SHAPE to another."""
    rng = random.Random(seed)
    steps = []
    for count in range(1, length + 1):
        if depth and rng.random() < 0.25:
            inner, transform = program(rng.random(), 2, depth - 1), rng.choice(TRANSFORMS)
            steps.append((lambda x, y, f=inner, t=transform: t(f, x, y), rng.randrange(count)))
        else:
            steps.append((rng.choice(OPERATIONS), rng.randrange(count)))

    def run(x):
        values = [x]
        for operation, other in steps:
            values.append(pg.sin(0.7 * operation(values[-1], values[other]) + 0.1))  # stays bounded
        return values[-1]

    return run


def check(seed, backends, jitted=()):
    """Raise unless the program agrees with itself on `backends`, and under jit on `jitted`."""
    function = program(seed)
    x, direction, weights = np.random.default_rng(seed).uniform(-1, 1, (3, *SHAPE))

    def loss(x):
        return (function(x) * weights).sum()

    def agree(actual, expected, what, tolerance=1e-8):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, False, f"{seed}: {what}")

    both = pg.value_and_grad(loss)
    with pg.use_backend("numpy"):
        value, gradient = (result.numpy() for result in both(x))
        slope = (gradient * direction).sum()
        agree(pg.jvp(loss, (x,), (direction,))[1].numpy(), slope, "forward mode")
        ahead, behind = (loss(pg.tensor(x + h * direction)).item() for h in (1e-7, -1e-7))
        agree((ahead - behind) / 2e-7, slope, "finite differences", 1e-5)
    for name, run in [*((name, both) for name in backends), *((n, pg.jit(both)) for n in jitted)]:
        with pg.use_backend(name):
            for actual, expected in zip(run(x), (value, gradient), strict=True):
                agree(actual.numpy(), expected, name if run is both else f"{name} under jit")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--backends", nargs="*", default=["jax"], help="compared with numpy")
    parser.add_argument("--jit-every", type=int, default=10, help="compile one program in so many")
    options = parser.parse_args()
    failures = 0
    for done, seed in enumerate(range(options.first, options.first + options.count), 1):
        compiles = seed % options.jit_every == 0
        try:
            check(seed, options.backends, ["numpy", *options.backends] if compiles else [])
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
        if done % 100 == 0 or done == options.count:
            print(f"{done} programs, {failures} failures", flush=True)
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
