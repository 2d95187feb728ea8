import functools

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad.optim import for_scipy


def residuals(x, target):
    return pg.stack([3 * (x[1] - x[0] ** 2), target - x[0]])


def loss(x, target):
    return (residuals(x, target) ** 2).sum()


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "BFGS", "trust-exact"])
@pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("jax", marks=pytest.mark.extended), "cupy"], indirect=True
)
def test_minimize(method, backend):
    options = {"hess": for_scipy(pg.hessian(loss))} if method == "trust-exact" else {}
    minimize = functools.partial(scipy.optimize.minimize, jac=True, method=method, **options)
    found = minimize(for_scipy(pg.value_and_grad(loss)), [0, 0], args=(2.0,), tol=1e-9)
    assert type(found.x) is np.ndarray
    assert_allclose(found.x, [2, 4], atol=1e-3)


def test_least_squares_with_a_dense_or_sparse_jacobian():
    dense = pg.jacfwd(residuals)
    for jacobian in dense, pg.sparse.jacobian(residuals):
        functions = {"fun": for_scipy(residuals), "jac": for_scipy(jacobian)}
        found = scipy.optimize.least_squares(x0=[0, 0], args=(2.0,), **functions)
        assert_allclose(found.x, [2, 4], atol=1e-6)


def test_constraints_with_sparse_jacobians_and_hessians():
    def distance(x):
        return ((x - 3) ** 2).sum()

    def circles(x):
        return (x.reshape(-1, 2) ** 2).sum(axis=1)

    curvature = pg.sparse.hessian(lambda x, multipliers: multipliers @ circles(x))
    fun, jac, hess = map(for_scipy, [circles, pg.sparse.jacobian(circles), curvature])
    assert isinstance(jac(np.ones(6)), scipy.sparse.csr_array)
    found = scipy.optimize.minimize(
        for_scipy(pg.value_and_grad(distance)),
        np.arange(6.0),
        method="trust-constr",
        jac=True,
        hess=for_scipy(pg.sparse.hessian(distance)),
        constraints=scipy.optimize.NonlinearConstraint(fun, 2, 2, jac, hess),
    )
    assert_allclose(found.x, 1, atol=1e-6)


def test_a_stiff_equation_with_a_sparse_jacobian():
    def heat(t, u):
        padded = pg.pad(u, (1, 1))
        return t * 400 * (padded[2:] - 2 * u + padded[:-2])

    mode, rate = np.sin(np.arange(1, 20) * np.pi / 20), 1600 * np.sin(np.pi / 40) ** 2
    fun, jac = for_scipy(heat), for_scipy(pg.sparse.jacobian(heat, 1))
    found = scipy.integrate.solve_ivp(fun, (0, 0.5), mode, method="BDF", jac=jac, rtol=1e-6)
    assert_allclose(found.y[:, -1], np.exp(-rate / 8) * mode, rtol=1e-4)


def test_single_precision_results_are_widened():
    value, gradient = for_scipy(lambda x: pg.value_and_grad(pg.sum)(x.astype("float32")))(
        np.ones(2)
    )
    assert isinstance(value, float) and gradient.dtype == np.float64
    assert for_scipy(lambda: pg.sparse.eye_array(2, dtype=pg.float32))().dtype == np.float64
