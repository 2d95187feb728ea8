import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import plugrad as pg

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(3, 3)) + 3 * np.eye(3), RNG.normal(size=3)


def kepler(anomaly, eccentricity):
    """The E with E - e sin E = M, by SciPy, which no derivative can pass through."""

    def on_host(m, e):
        return scipy.optimize.brentq(lambda x: x - e * np.sin(x) - m, -9, 9, xtol=1e-15)

    return pg.custom_root(
        lambda x: x - eccentricity * pg.sin(x) - anomaly,
        anomaly,
        lambda f, x: pg.pure_callback(on_host, x, anomaly, eccentricity),
    )


@pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("jax", marks=pytest.mark.extended), "cupy"], indirect=True
)
def test_a_root_from_another_library(backend, maybe_jit):
    x, slope = maybe_jit(pg.value_and_grad(kepler))(1.0, 0.3)
    assert slope.item() == pytest.approx(1 / (1 - 0.3 * np.cos(x.item())))
    pg.gradcheck(maybe_jit(kepler), (1.0, 0.3), order=2 if backend == "numpy" else 1)


def cube_root(a):
    return pg.custom_root(lambda x: x**3 - a, a, lambda f, x: pg.stop_gradient(x) ** (1 / 3))


def test_third_derivatives_and_the_tape():
    assert pg.grad(pg.jacfwd(pg.grad(cube_root)))(8.0).item() == pytest.approx(10 / 27 / 2**8)
    a = pg.tensor(8.0, requires_grad=True)
    (slope,) = pg.autograd.grad(cube_root(a), [a], create_graph=True)
    slope.backward()
    assert a.grad.item() == pytest.approx(-2 / 9 / 2**5)


def test_vmap_on_either_side_of_grad(maybe_jit):
    a = np.array([1.0, 8.0])
    for slopes in pg.vmap(pg.grad(cube_root)), pg.grad(lambda a: pg.vmap(cube_root)(a).sum()):
        assert_allclose(maybe_jit(slopes)(a).numpy(), [1 / 3, 1 / 12])


def test_pytrees_aux_and_a_guess_without_a_derivative():
    def solved(a, guess):
        x, aux = pg.custom_root(
            lambda x: {"u": x["u"] - a * x["v"], "v": x["v"] - a},
            {"u": guess, "v": guess},
            lambda f, x: ({"u": a * a + 0 * x["u"], "v": a}, ("done", 5 * a)),
            has_aux=True,
        )
        assert aux[0] == "done"
        return x["u"] + aux[1]

    value, gradients = pg.value_and_grad(solved, (0, 1))(3.0, 1.0)
    assert [value.item(), *(g.item() for g in gradients)] == [24, 6, 0]


def test_a_tangent_solve_that_ignores_its_function_is_transposed():
    def solution(b):
        direct = lambda _, y: pg.linalg.solve(A, y)  # noqa: E731
        return pg.custom_root(lambda x: A @ x - b, b, direct, direct)

    assert_allclose(pg.jacrev(solution)(B).numpy(), np.linalg.inv(A))


def richardson(matvec, b):
    def unfinished(x):
        return abs(b - matvec(x)).max() > 1e-13 * abs(b).max()

    return pg.while_loop(unfinished, lambda x: x + (b - matvec(x)) / 4, pg.zeros_like(b))


@pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("jax", marks=pytest.mark.extended), "cupy"], indirect=True
)
def test_an_iteration_serves_both_modes_given_a_transpose_solve(backend):
    def solution(a, b):
        return pg.custom_linear_solve(lambda x: a @ x, b, richardson, richardson)

    assert_allclose(solution(pg.tensor(A), B).numpy(), np.linalg.solve(A, B))
    pg.gradcheck(solution, (A, B))


def test_an_iteration_is_never_transposed():
    def steepest_descent(matvec, b):
        def step(x, _):
            r = b - matvec(x)
            return x + pg.where(r @ r > 0, r @ r / (r @ matvec(r)), 0) * r, None

        return pg.scan(step, pg.zeros_like(b), length=3)[0]

    def solution(b):
        return pg.custom_linear_solve(lambda x: 2 * x, b, steepest_descent)

    assert_allclose(pg.jacfwd(solution)(B).numpy(), np.eye(3) / 2)
    with pytest.raises(NotImplementedError, match="transpose_solve"):
        pg.jacrev(solution)(B)


@pytest.mark.parametrize("way", ["derived", "given", "symmetric"])
def test_complex_systems_to_second_order(way):
    def solution(a, b):
        a = a + a.T if way == "symmetric" else a
        return pg.custom_linear_solve(
            lambda x: a @ x,
            b,
            lambda _, y: pg.linalg.solve(a, y),
            (lambda _, y: pg.linalg.solve(a.T, y)) if way == "given" else None,
            symmetric=way == "symmetric",
        )

    pg.gradcheck(solution, (A + 1j * A[::-1], B), order=2)


def test_bad_functions_are_named():
    keep, x = (lambda f, x: x), pg.ones(2)
    with pytest.raises(ValueError, match=r"the result of f has shape \(\)"):
        pg.custom_root(pg.sum, x, keep)
    with pytest.raises(TypeError, match="the result of solve must have the structure"):
        pg.custom_root(lambda x: x, {"x": x}, lambda f, x: x["x"])
    with pytest.raises(TypeError, match="has_aux"):
        pg.custom_root(pg.sin, x, keep, has_aux=True)
    with pytest.raises(pg.TraceError, match="random numbers"):
        pg.custom_root(lambda x: x - pg.rand(2), x, keep)
