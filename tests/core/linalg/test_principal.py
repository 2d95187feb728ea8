"""`sqrtm`, `logm` and `polar` against SciPy, closed forms and finite differences."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import linalg as la

RNG = np.random.default_rng(0)
Q = np.linalg.qr(RNG.normal(size=(3, 3)))[0]
NOISE, DIRECTION, OTHER, WEIGHTS = RNG.normal(size=(4, 3, 3))
SPIN = Q @ np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 0]]) @ Q.T
JORDAN = np.array([[2.0, 1, 0], [0, 2, 1], [0, 0, 2]])
REPEATED = np.stack([np.eye(3), (Q * [1, 1, 3]) @ Q.T, JORDAN, scipy.linalg.expm(2 * SPIN)])
REGULAR = np.concatenate([REPEATED, [NOISE + 3 * np.eye(3)]])
SINGULAR = np.stack([np.zeros((3, 3)), np.diag([4.0, 0, 1]), (Q * [0, 0, 3]) @ Q.T])

FUNCTIONS = {
    "sqrtm": (la.sqrtm, scipy.linalg.sqrtm),
    "logm": (la.logm, scipy.linalg.logm),
    "polar": (lambda a: sum(la.polar(a)), lambda a: sum(scipy.linalg.polar(a))),
}
names = pytest.mark.parametrize("name", FUNCTIONS)


def each(function, stack):
    return np.stack([function(a) for a in stack])


@names
@pytest.mark.parametrize(
    "dtype",
    ["float64", *(pytest.param(d, marks=pytest.mark.extended) for d in ("float32", "complex128"))],
)
@pytest.mark.on_jax("extended")
def test_values(backend, name, dtype):
    ours, theirs = FUNCTIONS[name]
    stack = REGULAR + 0.5j * OTHER if dtype == "complex128" else REGULAR
    found, tolerance = ours(stack.astype(dtype)).numpy(), 100 * np.finfo(dtype).eps
    assert found.dtype == dtype
    assert_allclose(found, each(theirs, stack), tolerance, tolerance)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("a", [NOISE[:2], NOISE[:, :2] + 1j * OTHER[:, :2]], ids=["wide", "tall"])
def test_polar_of_a_rectangle(a, side):
    for found, expected in zip(la.polar(a, side), scipy.linalg.polar(a, side), strict=True):
        assert_allclose(found.numpy(), expected, atol=1e-14)
    pg.gradcheck(lambda a: la.polar(a, side), (a,))


@pytest.mark.extended
def test_hard_matrices_keep_their_digits():
    angle = np.pi - 1e-6
    assert_allclose(la.logm(scipy.linalg.expm(angle * SPIN)).numpy(), angle * SPIN, atol=1e-8)
    scales = np.array([1e-200, 1e200])[:, None, None]
    roots, logs = (f(scales * REPEATED[3]).numpy() for f in (la.sqrtm, la.logm))
    assert_allclose(roots / scales**0.5, [scipy.linalg.expm(SPIN)] * 2, atol=1e-14)
    assert_allclose(logs, np.log(scales) * np.eye(3) + 2 * SPIN, atol=1e-11)
    values = np.array([1e-20, 1, 1e9])
    assert_allclose(la.sqrtm(np.diag(values)).numpy(), np.diag(values**0.5), 1e-14)
    gradient = pg.grad(lambda a: la.trace(la.logm(a)))(np.diag(values))
    assert_allclose(gradient.numpy(), np.diag(1 / values), 1e-12)


@pytest.mark.extended
def test_a_negative_eigenvalue_needs_a_complex_matrix():
    values, vectors = np.array([-2.0, 1, 3]), NOISE + 3 * np.eye(3)
    a = (vectors * values) @ np.linalg.inv(vectors)
    for function, scalar in (la.sqrtm, np.sqrt), (la.logm, np.log):
        found = function(np.stack([a, np.eye(3)])).numpy()
        assert np.isnan(found[0]).all() and np.isfinite(found[1]).all()
        expected = (vectors * scalar(values + 0j)) @ np.linalg.inv(vectors)
        assert_allclose(function(a + 0j).numpy(), expected, atol=1e-13)


@pytest.mark.on_jax("extended")
def test_singular_matrices(backend):
    roots = np.stack([SINGULAR[0], SINGULAR[1] ** 0.5, SINGULAR[2] / 3**0.5])
    assert_allclose(la.sqrtm(SINGULAR).numpy(), roots, atol=1e-14)
    assert pg.isnan(la.logm(SINGULAR)).all()
    assert pg.isnan(
        la.sqrtm(np.stack([JORDAN - 2 * np.eye(3), Q @ np.diag([1, 0], 1) @ Q.T]))
    ).all()
    assert_allclose(pg.matmul(*la.polar(SINGULAR)).numpy(), SINGULAR, atol=1e-14)
    for function, _ in FUNCTIONS.values():
        assert pg.isnan(pg.grad(lambda a, f=function: (f(a) * WEIGHTS).sum())(SINGULAR)).all()
        assert pg.isnan(pg.jvp(function, (SINGULAR,), (SINGULAR + DIRECTION,))[1]).all()


@pytest.mark.extended
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-4)])
def test_the_frechet_distance_of_few_samples(dtype, tolerance):
    x, y = np.random.default_rng(1).normal(size=(2, 10, 30))
    product = (x.T @ x @ y.T @ y).astype(dtype)
    assert_allclose(la.trace(la.sqrtm(product)).item(), np.linalg.norm(x @ y.T, "nuc"), tolerance)


def forward(function, direction):
    return lambda a: pg.jvp(function, (a,), (direction,))[1]


def reverse(function, direction):
    return lambda a: pg.sum(pg.real(pg.conj(pg.grad(function)(a)) * direction))


@names
@pytest.mark.parametrize("unit", [1, pytest.param(1 + 0.5j, marks=pytest.mark.extended)])
@pytest.mark.parametrize(
    "modes",
    [(forward, reverse)]
    + [
        pytest.param(modes, marks=pytest.mark.extended)
        for modes in [(reverse, forward), (forward, forward), (reverse, reverse)]
    ],
    ids=lambda modes: f"{modes[0].__name__} over {modes[1].__name__}",
)
@pytest.mark.on_jax("slow")
def test_two_orders_at_repeated_eigenvalues(backend, name, modes, unit):
    (ours, theirs), (outer, inner) = FUNCTIONS[name], modes
    points, one, other, h = REPEATED * unit, DIRECTION * unit**2, OTHER / unit, 1e-4

    def loss(s, t):
        return (each(theirs, points + s * one + t * other) * WEIGHTS).real.sum((1, 2))

    slope = inner(lambda a: pg.sum(pg.real(ours(a)) * WEIGHTS), one)
    found = pg.jit(pg.vmap(lambda a: (slope(a), outer(slope, other)(a))))(points)
    curvature = (loss(h, h) - loss(h, -h) - loss(-h, h) + loss(-h, -h)) / (4 * h * h)
    assert_allclose(found[0].numpy(), (loss(h, 0) - loss(-h, 0)) / (2 * h), 1e-5, 1e-5)
    assert_allclose(found[1].numpy(), curvature, 1e-5, 1e-5)


@pytest.mark.extended
def test_the_gradient_of_a_loop(backend):
    def eighth_root(a):
        return pg.scan(lambda x, _: (la.sqrtm(x), None), a, length=3)[0]

    gradient = pg.grad(lambda a: la.trace(la.logm(la.polar(eighth_root(a)).p)))(REPEATED[1])
    assert_allclose(gradient.numpy(), np.linalg.inv(REPEATED[1]) / 8, atol=1e-13)


def test_empty_and_bad_input():
    for function, _ in FUNCTIONS.values():
        for shape in (0, 0), (0, 2, 2):
            assert pg.grad(lambda a, f=function: f(a).sum())(np.zeros(shape)).shape == shape
    with pytest.raises(ValueError, match="sqrtm: takes a square matrix"):
        la.sqrtm(NOISE[:2])
    with pytest.raises(ValueError, match="side must be"):
        la.polar(NOISE, "up")
