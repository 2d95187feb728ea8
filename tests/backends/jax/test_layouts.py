"""The rewrites for XLA change no result."""

import numpy as np
import pytest

import plugrad as pg
import plugrad.nn.functional as F

pytest.importorskip("jax")

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_ops_between_convolutions_keep_their_axes(rank):
    convolve, pool = (getattr(F, f"{name}{rank}d") for name in ("conv", "max_pool"))
    x, w = RNG.normal(size=(2, 3, *range(6, 6 + rank))), RNG.normal(size=(4, 3, *[2] * rank))

    def network(x, w):
        y = convolve(x, w, w.sum((*range(1, rank + 2),)))
        y = pg.where(y > 0, y, y * pg.linspace(0, 1, y.shape[-1]))
        gate, value = pg.split(pool(y, 2), 2, axis=1)
        wider = pg.sigmoid(gate) * value[..., ::-1] * pg.ones((2,) + (1,) * y.ndim)
        return (wider**2).sum() + pool(y[:, 1:], 3, 1).astype(pg.float32).astype(pg.float64).sum()

    with pg.use_backend("jax"):
        got = pg.jit(pg.grad(network, (0, 1)))(x, w)
    for ours, expected in zip(got, pg.grad(network, (0, 1))(x, w), strict=True):
        np.testing.assert_allclose(ours.numpy(), expected.numpy(), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("stack", [(), (2,)])
def test_a_transposed_matrix_times_a_vector(stack):
    a, v = RNG.normal(size=(*stack, 3, 4)), RNG.normal(size=(3, 1))
    with pg.use_backend("jax"):
        column, row = pg.jit(lambda a, v: (a.mT @ v, a[..., :1, :] @ a.mT))(a, v)
    np.testing.assert_allclose(column.numpy(), a.mT @ v)
    np.testing.assert_allclose(row.numpy(), a[..., :1, :] @ a.mT)
