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


@pytest.mark.slow
@pytest.mark.parametrize("name", HARD)
def test_hard_problems(name):
    f, x0, expected = HARD[name]
    found = optim.root(f, x0)
    assert found.success.item() == np.isfinite(expected).all()
    assert_allclose(found.x.numpy(), expected, 1e-6, 1e-13 * (np.min(expected) == 0))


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
