"""Random programs with awkward shapes. Run as a script, it compares `jit` with eager on some."""

import random
import sys

import numpy as np

import plugrad as pg
from plugrad.extend import get_op

LENGTHS = [1, 2, 3, 5, 7, 8, 16, 17, 31, 64, 65, 130]


def step(rng, x, others):
    """One random, well-conditioned operation on `x`."""
    axis = rng.randrange(x.ndim)
    before, size = (slice(None),) * axis, x.shape[axis]
    numbers = np.random.default_rng(rng.getrandbits(32))
    partner = rng.choice([y for y in others if y.shape == x.shape])

    def constant(*shape):
        return pg.asarray(numbers.normal(size=shape) / shape[0] ** 0.5, x.dtype)

    def written(key, value):
        copy = x.clone()
        copy[key] = value
        return copy

    def windows():
        params = {"size": (min(3, x.shape[-1]),), "stride": (rng.choice([1, 2]),), "dilation": (1,)}
        return get_op("unfold")(x, **params).flatten(-2, -1)

    indices = (*before, numbers.integers(-size, size, rng.choice(LENGTHS[:8])))
    choices = [
        lambda: rng.choice([pg.tanh, pg.sin, pg.cos, pg.sigmoid])(x),
        lambda: x * pg.tanh(partner) + partner,
        lambda: pg.log1p(x * x) - x.mean(axis=axis, keepdims=True),
        lambda: pg.where(pg.arange(x.shape[-1]) % 3 == 0, x, -partner),
        lambda: pg.softmax(x, axis=axis) + pg.logsumexp(x, axis=axis, keepdims=True),
        lambda: x.mean(axis=axis, keepdims=x.ndim == 1),
        lambda: x @ constant(x.shape[-1], rng.choice(LENGTHS)),
        lambda: x @ constant(rng.choice(LENGTHS), x.shape[-1]).T / x.shape[-1] ** 0.5,
        lambda: x @ partner.mT / x.shape[-1] if x.ndim > 1 else x,
        lambda: x.mT @ partner / x.shape[-2] if x.ndim > 1 else x,
        lambda: constant(x.shape[-2], rng.choice(LENGTHS)).T @ x if x.ndim > 1 else x,
        lambda: pg.permute_dims(x, rng.sample(range(x.ndim), x.ndim)),
        lambda: x.reshape(x.shape[::-1]),
        lambda: x.flatten(axis, -1),
        lambda: x[(*before, slice(rng.randrange(size), None, rng.choice([1, 2, -1])))],
        lambda: x[(*before, slice(size // 2, None))] * x[(*before, slice(size - size // 2))],
        lambda: pg.concat([x, pg.sin(partner)], axis=axis),
        lambda: pg.stack([x, partner], axis=axis),
        lambda: pg.pad(x, 1),
        lambda: x[indices],
        lambda: written(indices, x[indices] * constant(1)),
        lambda: written((*before, slice(None, None, 2)), 0.5),
        windows,
    ]
    return rng.choice(choices)()


def program(seed, length=8):
    """A function that returns values and gradients, and an input for it."""
    rng = random.Random(seed)
    shape = [rng.choice(LENGTHS) for _ in range(rng.choice([1, 2, 2, 3]))]
    x = np.random.default_rng(seed).normal(size=shape).astype(rng.choice(["f4", "f4", "f8"]))

    def forward(x):
        rng, values = random.Random(seed), [x]
        for _ in range(length):
            result = step(rng, rng.choice(values[-2:]), values)
            if result.size < 400_000:
                values.append(result)
        return sum(pg.sin(value).mean() for value in values[-2:]), values[-1]

    def both(x):
        (loss, last), gradient = pg.value_and_grad(forward, has_aux=True)(x)
        return loss, last, gradient

    return both, pg.tensor(x)


def check(seed):
    function, x = program(seed)
    tolerance = 1e-4 if x.dtype == np.float32 else 1e-11
    for compiled, eager in zip(pg.jit(function)(x), function(x), strict=True):
        expected = eager.numpy()
        atol = tolerance * max(np.abs(expected).max(), 1 / x.size)
        np.testing.assert_allclose(compiled.numpy(), expected, 0, atol, err_msg=f"seed {seed}")


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        check(seed)
