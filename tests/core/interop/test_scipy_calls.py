import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import plugrad as pg

DENSE = np.array([[1.0, 0, 2], [0, 3, 0]])


@pytest.mark.parametrize("kind", ["csr_array", "csc_array", "coo_array", "dia_array", "csr_matrix"])
def test_scipys_matrix_multiplies_a_tensor_on_either_side(kind, maybe_jit):
    matrix = getattr(scipy.sparse, kind)(DENSE)
    x, y = np.array([1.0, -2, 3]), np.array([[0.5, 2]])
    assert (matrix @ pg.tensor(x)).numpy().tolist() == (DENSE @ x).tolist()
    loss = pg.grad(lambda x, y: ((matrix @ x) ** 2).sum() + (y @ matrix).sum(), (0, 1))
    of_x, of_y = maybe_jit(loss)(x, y)
    np.testing.assert_allclose(of_x.numpy(), 2 * DENSE.T @ DENSE @ x)
    np.testing.assert_allclose(of_y.numpy(), DENSE.sum(1)[None])


def test_the_old_matrix_class_still_multiplies_with_a_star():
    assert (scipy.sparse.csr_matrix(DENSE) * pg.ones(3)).tolist() == [3, 3]


def test_a_tensor_leaves_its_operators_to_our_sparse_matrix():
    matrix, x = pg.sparse.csr_array(DENSE), np.array([[2.0], [3.0]])
    assert (pg.tensor(x) * matrix).toarray().tolist() == (x * DENSE).tolist()
    assert (pg.tensor(x) - matrix).tolist() == (x - DENSE).tolist()
    assert (pg.tensor(x.T) @ matrix).tolist() == (x.T @ DENSE).tolist()


def residuals(x):
    return pg.stack([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def rosenbrock(x):
    return (residuals(pg.asarray(x)) ** 2).sum()


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "BFGS", "TNC"])
def test_minimize_takes_a_gradient_as_it_is(method):
    found = scipy.optimize.minimize(rosenbrock, [0.0, 0.0], jac=pg.grad(rosenbrock), method=method)
    np.testing.assert_allclose(np.asarray(found.x), 1, atol=1e-3)


def test_slsqp_takes_the_jacobian_of_a_constraint():
    def circle(x):
        return 1 - pg.sum(x**2)

    constraint = {"type": "ineq", "fun": circle, "jac": pg.grad(circle)}
    found = scipy.optimize.minimize(pg.sum, [0.0, 0.0], jac=pg.grad(pg.sum), constraints=constraint)
    np.testing.assert_allclose(found.x, -(0.5**0.5), atol=1e-5)


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
def test_least_squares_takes_a_jacobian_as_it_is(method):
    found = scipy.optimize.least_squares(residuals, [0.0, 0.0], pg.jacfwd(residuals), method=method)
    np.testing.assert_allclose(found.x, 1, atol=1e-6)
    assert type(found.x) is type(found.jac) is type(found.fun) is np.ndarray


def test_code_that_scipy_calls_back_still_gets_tensors():
    def loss(x):
        return np.sum((np.atleast_1d(x) - 2) ** 2)

    found = scipy.optimize.minimize(loss, [0.0], jac=pg.grad(loss), method="L-BFGS-B")
    np.testing.assert_allclose(found.x, 2)


def test_a_solver_passes_further_arguments_on_as_they_are():
    def loss(x, target):
        return pg.sum((x - target.exp()) ** 2)

    options = {"args": (pg.zeros(1),), "jac": pg.grad(loss), "method": "L-BFGS-B"}
    np.testing.assert_allclose(scipy.optimize.minimize(loss, pg.zeros(1), **options).x, 1)


def test_a_solver_does_not_drop_a_gradient():
    target = pg.ones(1, requires_grad=True)
    with pytest.raises(TypeError, match="would lose its gradient"):
        scipy.optimize.least_squares(lambda x: x - target, [0.0])
