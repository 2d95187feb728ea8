"""The jax backend beside the user's own JAX code and settings."""

import contextlib

import numpy as np
import pytest

import plugrad as pg
import plugrad.nn.functional as F

jax = pytest.importorskip("jax")

RNG = np.random.default_rng(0)


def loss(w, x):
    hidden = pg.tanh(x @ w + w[0])
    hidden[1:3] = 2 * hidden[::2][:2]
    looped, _ = pg.scan(lambda total, row: (total + pg.sin(row) * w[1], None), w[2], hidden)
    pooled = F.max_pool2d(hidden[None], 2)
    return (hidden.max(1) * pg.arange(len(x))).sum() + looped.sum() + pooled.std()


def gradient_on(backend, maybe_jit, w, x):
    with pg.use_backend(backend):
        return maybe_jit(pg.grad(loss))(pg.asarray(w), pg.asarray(x)).numpy()


SETTINGS = {
    "rank": lambda: jax.numpy_rank_promotion("raise"),
    "dtype": lambda: jax.numpy_dtype_promotion("strict"),
    "precision": lambda: jax.default_matmul_precision("bfloat16"),
}


def test_the_users_settings_change_nothing(maybe_jit):
    w, x = RNG.normal(size=(3, 4)), RNG.normal(size=(4, 3))
    with contextlib.ExitStack() as stack:
        for setting in SETTINGS.values():
            stack.enter_context(setting())
        got = gradient_on("jax", maybe_jit, w, x)
        with pytest.raises(ValueError, match="rank"):
            jax.numpy.ones((2, 2)) + jax.numpy.ones(2)
    np.testing.assert_allclose(got, gradient_on("numpy", maybe_jit, w, x), rtol=1e-12)


def test_tensors_work_while_the_users_jit_traces(maybe_jit):
    w, x = RNG.normal(size=(3, 4)), RNG.normal(size=(4, 3))
    large = pg.ones(2**14, backend="jax")  # its result is written over a spare array

    @jax.jit
    def scaled(factor):
        count = maybe_jit(lambda x: x + x)(large).sum().item()
        return factor * gradient_on("jax", maybe_jit, w, x) / count

    expected = gradient_on("numpy", maybe_jit, w, x)
    np.testing.assert_allclose(scaled(2.0**15), expected, rtol=1e-6)
