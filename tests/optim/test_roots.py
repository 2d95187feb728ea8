import numpy as np
import pytest
import scipy.optimize
import scipy.special
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import optim

RNG = np.random.default_rng(0)
W, B = RNG.normal(size=(3, 3)) / 4, RNG.normal(size=3)


def by_root(w, b, **options):
    return optim.root(lambda x, b: pg.tanh(w @ x + b) - x, pg.zeros(3), (b,), **options).x


def by_iteration(w, b, **options):
    return optim.fixed_point(lambda x, b: pg.tanh(w @ x + b), pg.zeros(3), (b,), **options).x


def check_equilibrium(solve):
    x, pull = pg.vjp(solve, W, B)
    expected = scipy.optimize.fixed_point(lambda x: np.tanh(W @ x + B), np.zeros(3), xtol=1e-14)
    assert_allclose(x.numpy(), expected, rtol=1e-10)
    gain = 1 - expected**2
    of_b = gain * np.linalg.solve(np.eye(3) - W.T * gain, B)
    assert_allclose(pull(B)[0].numpy(), np.outer(of_b, expected), rtol=1e-8)
    assert_allclose(pull(B)[1].numpy(), of_b, rtol=1e-8)


@pytest.mark.parametrize("solve", [by_root, by_iteration])
@pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("jax", marks=pytest.mark.slow), "cupy"], indirect=True
)
def test_an_equilibrium_and_its_gradient(solve, backend):
    check_equilibrium(solve)


@pytest.mark.slow
@pytest.mark.parametrize("solve", [by_root, by_iteration])
def test_without_a_matrix(solve):
    check_equilibrium(pg.jit(lambda w, b: solve(w, b, matrix_free=True)))


@pytest.mark.extended
def test_second_derivatives_in_every_mode():
    pg.gradcheck(by_iteration, (W, B), order=2, eps=1e-5)


@pytest.mark.extended
def test_lambert_w_with_a_failure_in_the_batch():
    def lambert(z):
        found = optim.root(lambda w: w * pg.exp(w) - z, 0.5)
        return found.x, found

    z = np.array([0, 0.5, 1e6, -1.0])  # there is no real root below -1/e
    slopes, found = pg.jit(pg.vmap(pg.grad(lambert, has_aux=True)))(z)
    w = np.where(z < 0, np.nan, scipy.special.lambertw(z).real)
    assert found.success.tolist() == [True, True, True, False]
    assert_allclose(found.x.numpy(), w, atol=1e-15)
    assert_allclose(slopes.numpy(), 1 / (np.exp(w) * (1 + w)))


HARD = {
    "Newton diverges": (pg.atan, 30.0, 0),
    "Newton leaves the domain": (lambda x: pg.log(x) - 1, 50.0, np.e),
    "tiny": (lambda x: x * x - 1e-24, 1.0, 1e-12),
    "far": (lambda x: x - 1e15, 0.0, 1e15),
    "rounding near zero": (lambda x: (x + 100) * 1.1 - 110, 1.0, 0),
    "badly scaled": (
        lambda x: [1e4 * x[0] * x[1] - 1, pg.exp(-x).sum() - 1.0001],
        [0, 1],
        [1.098159e-5, 9.106147],
    ),
    "singular at first": (lambda x: [x[0] - 1, x[1] ** 3 + x[0] * x[1] - 2], [0, 0], [1, 1]),
    "infinite slope": (lambda x: pg.sqrt(x) - 1, 0.0, np.nan),
    "no root": (lambda x: x * x + 1, 1.0, np.nan),
    "only a limit": (pg.exp, 0.0, np.nan),
}


@pytest.mark.extended
@pytest.mark.parametrize("name", HARD)
def test_hard_problems(name):
    f, x0, expected = HARD[name]
    found = optim.root(f, x0)
    assert found.success.item() == np.isfinite(expected).all()
    assert_allclose(found.x.numpy(), expected, 1e-6, 1e-13 * (np.min(expected) == 0))


def bratu(u, strength):
    padded = pg.pad(u, (1, 1))
    return (padded[2:] - 2 * u + padded[:-2]) * (u.size + 1) ** 2 + strength * pg.exp(u)


def bratus_peak(strength):
    theta = scipy.optimize.brentq(lambda t: t - np.sqrt(2 * strength) * np.cosh(t / 4), 0, 4.79)
    return 2 * np.log(np.cosh(theta / 4))


@pytest.mark.parametrize("size", [1999, pytest.param(99_999, marks=pytest.mark.extended)])
@pytest.mark.parametrize("strength", [1.0, 3.5])
def test_a_large_sparse_system_and_its_derivatives(size, strength):
    def peak(strength):
        return optim.root(bratu, pg.zeros(size), (strength,)).x[size // 2]

    value, slope = pg.value_and_grad(peak)(strength)
    expected = (bratus_peak(strength + 1e-6) - bratus_peak(strength - 1e-6)) / 2e-6
    assert_allclose(value.item(), bratus_peak(strength), rtol=20 / size**2)
    assert_allclose(slope.item(), expected, rtol=1e-3)
    assert_allclose(pg.jvp(peak, (strength,), (1.0,))[1].item(), slope.item(), rtol=1e-5)


@pytest.mark.extended
def test_a_batch_of_sparse_systems_with_a_failure(backend):
    def peak(strength):
        return optim.root(bratu, pg.zeros(299), (strength,), maxiter=20).x[149]

    curvatures = pg.jit(pg.vmap(pg.grad(pg.grad(peak))))(pg.tensor([1.0, 4.0]))
    expected = np.diff([bratus_peak(1 + step) for step in (-1e-3, 0, 1e-3)], 2)[0] / 1e-6
    assert_allclose(curvatures.numpy(), [expected, np.nan], rtol=1e-4)


LINKS = RNG.integers(0, 4000, (5, 4000))


@pytest.mark.extended
@pytest.mark.parametrize(
    ("f", "size", "matrix_free", "is_sparse"),
    [
        (lambda x: bratu(x, 1), 4000, None, True),
        (lambda x: bratu(x, 1), 4000, False, True),
        (lambda x: bratu(x, 1), 4000, True, False),
        (lambda x: bratu(x, 1), 100, None, False),
        (lambda x: x - pg.softmax(x), 4000, None, False),
        (lambda x: x - pg.cos(x[LINKS]).mean(axis=0), 4000, None, False),  # its factors are dense
    ],
)
def test_which_systems_are_factored_sparsely(f, size, matrix_free, is_sparse):
    graph = pg.jit(lambda x: optim.root(f, x, matrix_free=matrix_free).x).graph(pg.zeros(size))
    assert any(equation.op.name == "sparse_solve" for equation in graph.walk()) == is_sparse


def test_the_derivative_of_a_large_fixed_point():
    def total(load):  # Jacobi's iteration, which contracts too slowly for GMRES
        def sweep(u):
            padded = pg.pad(u, (1, 1))
            return (padded[2:] + padded[:-2] + load) / 2

        return optim.fixed_point(sweep, pg.zeros(3000)).x.sum()

    assert_allclose(pg.grad(total)(0.0).item(), 3000 * 3001 * 3002 / 12, rtol=1e-8)


SINGULAR = {
    "double": (lambda x, a: x * x - a * a, 1.0),
    "double, from the root": (lambda x, a: x * x - a, 0.0),
    "fold": (lambda x, a: x * x - 2 * x + 1 - a, 3.0),
    "tangent to a circle": (lambda x, a: [x @ x - 1, x.sum() - 2**0.5 - a], [1.0, 0.2]),
    "a line of roots": (lambda x, a: (x @ pg.tensor([0.1, 0.3]) - a) * np.array([1, 0.7]), [0, 0]),
    "one of many": (lambda x, a: x * x - np.arange(300) - a, np.ones(300)),
}


@pytest.mark.parametrize("name", SINGULAR)
def test_a_singular_root_has_no_derivative(name):
    def solution(a):
        return optim.root(*SINGULAR[name], (a,)).x.sum()

    value, slope = pg.value_and_grad(solution)(0.0)
    assert pg.isfinite(value) and pg.isnan(slope) and pg.isnan(pg.jvp(solution, (0.0,), (1.0,))[1])


def test_a_root_near_a_fold_has_one():
    slope = pg.grad(lambda a: optim.root(lambda x, a: x * x - a, 1.0, (a,)).x)(1e-20)
    assert_allclose(slope.item(), 0.5e10)


def test_a_neutral_fixed_point_has_no_derivative():
    def limit(a):
        return optim.fixed_point(lambda x: x - x * x + a, 0.5, tol=1e-6).x

    value, slope = pg.value_and_grad(limit)(0.0)
    assert value < 1e-3 and pg.isnan(slope)
    assert_allclose(pg.grad(limit)(1e-4).item(), 50, rtol=1e-2)


def test_pytrees_in_single_precision():
    start = {"a": pg.ones(2, pg.float32), "b": pg.ones((), pg.float32)}
    found = optim.fixed_point(lambda x: {"b": pg.cos(x["b"]), "a": x["a"] / 2 + x["b"]}, start)
    assert found.success and found.x["a"].dtype == pg.float32
    assert_allclose(found.x["a"].numpy(), 2 * 0.739085, rtol=1e-4)


def test_a_repelling_fixed_point_is_a_failure():
    found = optim.fixed_point(lambda x: 3 * x - 1, 1.0)
    assert not found.success and pg.isnan(found.x) and found.nit < 1000


def test_bad_input():
    with pytest.raises(ValueError, match="as many numbers as x0 has, 2, not 1"):
        optim.root(pg.sum, [1.0, 2.0])
    with pytest.raises(TypeError, match="real unknowns"):
        optim.root(lambda x: x - 1j, 0.0)
    with pytest.raises(ValueError, match=r"shape \(2, 3\) into \(3, 2\)"):
        optim.fixed_point(pg.transpose, pg.ones((2, 3)))
    with pytest.raises(ValueError, match="maxiter"):
        optim.fixed_point(pg.cos, 0.0, maxiter=0)
