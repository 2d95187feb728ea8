"""A compiler may recompute values and choose layouts. Neither may change an answer."""

import numpy as np
import pytest

import plugrad as pg
import plugrad.nn.functional as F

POINTS = np.random.default_rng(0).normal(size=(10, 3, 4))
EXTREMA = {
    "max": lambda z: z.max(axis=1),
    "min": lambda z: z.min(axis=1),
    "max_pool": lambda z: F.max_pool2d(z, (3, 1)),
}
AROUND = {
    "plain": lambda f, x: f(x),
    "cond": lambda f, x: pg.cond(x[0, 0] > 0, f, lambda x: -f(x), x),
    "scan": lambda f, x: pg.scan(lambda total, x: (total + f(x), None), 0 * x.sum(), x[None])[0],
}


@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("extremum", EXTREMA)
def test_an_extremum_of_a_cheap_expression_keeps_its_gradient(backend, extremum, around):
    def loss(x):
        offsets = pg.arange(12).reshape(3, 4) / 7
        return pg.sin(EXTREMA[extremum](x + x[:, None] + offsets)).sum()

    gradient = pg.grad(lambda x: AROUND[around](loss, x))
    with pg.use_backend("numpy"):
        expected = [gradient(x).numpy() for x in POINTS]
    compiled = pg.jit(gradient)
    np.testing.assert_allclose([compiled(x).numpy() for x in POINTS], expected, 1e-10, 1e-12)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_fourier_transform_between_matrix_products(backend, axis):
    def smoothed(xp, x):
        rows = xp.fft.irfft(xp.fft.rfft(x, axis=axis) ** 2, x.shape[axis], axis=axis)
        return xp.linalg.svd((rows + xp.fft.fft(x, axis=axis).imag) / 4, full_matrices=False)[1]

    compiled = pg.jit(lambda x: smoothed(pg, x))
    np.testing.assert_allclose(compiled(POINTS[0]).numpy(), smoothed(np, POINTS[0]), 1e-10)
