import functools

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad.optim import for_scipy


def residuals(x, target):
    return pg.stack([3 * (x[1] - x[0] ** 2), target - x[0]])


def loss(x, target):
    return (residuals(x, target) ** 2).sum()


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "BFGS", "trust-exact"])
@pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("jax", marks=pytest.mark.slow), "cupy"], indirect=True
)
def test_minimize(method, backend):
    options = {"hess": for_scipy(pg.hessian(loss))} if method == "trust-exact" else {}
    minimize = functools.partial(scipy.optimize.minimize, jac=True, method=method, **options)
    found = minimize(for_scipy(pg.value_and_grad(loss)), [0, 0], args=(2.0,), tol=1e-9)
    assert type(found.x) is np.ndarray
    assert_allclose(found.x, [2, 4], atol=1e-3)


def test_least_squares_with_a_dense_or_sparse_jacobian():
    dense = pg.jacfwd(residuals)
    for jacobian in dense, lambda *args: pg.sparse.csr_array(dense(*args)):
        functions = {"fun": for_scipy(residuals), "jac": for_scipy(jacobian)}
        found = scipy.optimize.least_squares(x0=[0, 0], args=(2.0,), **functions)
        assert_allclose(found.x, [2, 4], atol=1e-6)


def test_single_precision_results_are_widened():
    value, gradient = for_scipy(lambda x: pg.value_and_grad(pg.sum)(x.astype("float32")))(
        np.ones(2)
    )
    assert isinstance(value, float) and gradient.dtype == np.float64
