"""Derivatives at repeated values and lost rank: right where they exist, and else NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import linalg as la

RNG = np.random.default_rng(0)
Q, P = np.linalg.qr(RNG.normal(size=(2, 3, 3)))[0]
WEIGHTS, DIRECTION = RNG.normal(size=(2, 4, 3))
SHEAR = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 0]])
JORDAN = np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 3]])


def exact_and_rounded(*values, right=Q):
    return np.stack([np.diag(values) * 1.0, (Q * values) @ right.T])


REST, DOUBLE, RANK_1, RANK_2 = (
    exact_and_rounded(*values) for values in [(1, 1, 1), (1, 1, 3), (0, 0, 3), (3, 1, 0)]
)
TALL = np.concatenate([exact_and_rounded(3, 1, 0, right=P), np.zeros((2, 1, 3))], axis=1)
TALL[1] = np.linalg.qr(RNG.normal(size=(4, 4)))[0] @ TALL[1]
DEFECTIVE = np.stack([JORDAN, Q @ JORDAN @ Q.T])
DEPENDENT = np.stack([np.diag([1.0, 0, 1]), np.outer(Q[0], P[0])])


def weighted(x):
    return pg.sum(pg.real(x) * WEIGHTS[: x.shape[0], : x.shape[1]])


def projector(v):
    return weighted(la.outer(v, pg.conj(v)))


def logarithm(a):
    w, v = la.eigh(a)
    return (v * pg.log(w)) @ v.T


def general_logarithm(a):
    w, v = la.eig(a)
    return pg.real((v * pg.log(w)) @ la.inv(v))


def stretch(a):
    u, s, vh = la.svd(a)
    return (u * pg.log(s)) @ vh


def rotation(a):
    u, _, vh = la.svd(a)
    return weighted(u @ vh)


def top_pair(a):
    w, v = la.eigh(a)
    return w[-1] * projector(v[:, -1])


def top_triplet(a):
    u, s, vh = la.svd(a)
    return s[0] * weighted(la.outer(u[:, 0], vh[0]))


def top_of_eig(a):
    w, v = la.eig(a)
    top = pg.argmax(pg.real(w))
    return pg.real(w[top]) * projector(v[:, top])


def energy(a):
    s = la.svdvals(a)
    return (s[0] - 1) ** 2 + (s[1] - 1) ** 2 + (s[2] - 1) ** 2


# Each is a function, its points, and how many of its derivatives must be finite there.
SMOOTH = {
    "sum of logs": (lambda a: pg.log(la.eigvalsh(a)).sum(), DOUBLE, 1),
    "energy at rest": (energy, REST, 1),
    "strain at rest": (lambda a: (pg.log(la.eigvalsh(a)) ** 2).sum(), REST, 1),
    "square of log": (lambda a: (logarithm(a) ** 2).sum(), REST, 0),
    "squares at low rank": (lambda a: (la.svdvals(a) ** 2).sum(), TALL, 1),
    "nuclear norm": (lambda a: la.norm(a, "nuc"), DOUBLE, 1),
    "spectral norm": (lambda a: la.norm(a, 2), RANK_1, 2),
    "top value": (lambda a: la.eigvalsh(a)[-1], DOUBLE, 2),
    "top pair": (top_pair, np.concatenate([DOUBLE, RANK_1]), 1),
    "top triplet": (top_triplet, np.concatenate([DOUBLE, RANK_1]), 1),
    "null vector": (lambda a: projector(la.svd(a).Vh[-1]), TALL, 1),
    "eig, squares": (lambda a: pg.real(la.eigvals(a) ** 2).sum(), DOUBLE, 1),
    "eig, top pair": (top_of_eig, DOUBLE, 1),
    "eig, defective squares": (lambda a: pg.real(la.eigvals(a) ** 2).sum(), DEFECTIVE, 0),
    "eig, beside a defect": (lambda a: pg.real(la.eigvals(a)).max(), DEFECTIVE, 1),
    "eig, vector beside a defect": (top_of_eig, DEFECTIVE, 0),
    "qr, first column": (lambda a: projector(la.qr(a).Q[:, 0]), DEPENDENT, 1),
    "qr, product": (lambda a: weighted(pg.matmul(*la.qr(a))), DEPENDENT, 0),
    "truncated pinv": (lambda a: weighted(la.pinv(a, rtol=0.5)), DOUBLE, 1),
    "log": (lambda a: weighted(logarithm(a)), np.concatenate([REST, DOUBLE]), 0),
    "log, corner": (lambda a: logarithm(a)[0, 1], np.concatenate([REST, DOUBLE]), 0),
    "log, row": (lambda a: logarithm(a)[1:, 0].sum() + logarithm(a)[2, 2], DOUBLE, 0),
    "log by eig": (lambda a: general_logarithm(a)[0, 1], np.concatenate([REST, DOUBLE]), 0),
    "log by svd": (lambda a: stretch(a)[0, 1], np.concatenate([REST, DOUBLE]), 0),
    "rotation": (rotation, REST, 0),
}
ROUGH = {
    "tied vector": (lambda a: projector(la.eigh(a).eigenvectors[:, 0]), DOUBLE),
    "tied vector, weights that cancel": (lambda a: pg.diff(la.eigh(a)[1][:, 0])[0], DOUBLE),
    "tied vector, imaginary part": (lambda a: pg.imag(la.eigh(a + 0j)[1][1, 0]), DOUBLE),
    "tied singular vector": (lambda a: projector(la.svd(a).Vh[-1]), RANK_1),
    "free singular vector": (lambda a: projector(la.svd(a).U[:3, 2]), TALL),
    "complement": (lambda a: projector(la.svd(a).U[1:, 3]), TALL),
    "defective value": (lambda a: pg.real(la.eigvals(a)).min(), DEFECTIVE),
    "qr, Q": (lambda a: projector(la.qr(a).Q[:, 1]), DEPENDENT),
    "qr, R": (lambda a: la.qr(a).R[1, 1], DEPENDENT),
    "slogdet": (lambda a: la.slogdet(a).logabsdet, RANK_2),
    "cond": (la.cond, np.stack([RANK_2[0], np.zeros((3, 3))])),
    "cond in the 1-norm": (lambda a: la.cond(a, 1), RANK_2[:1]),
}


def along(function, direction):
    return lambda a, t: function(a + t * direction[: a.shape[0]])


def forward(function):
    return lambda a, t: pg.jvp(lambda t: function(a, t), (t,), (pg.ones_like(t),))[1]


def reverse(function):
    return pg.grad(function, 1)


def at(function, points, t=0.0):
    return pg.vmap(function, (0, None))(pg.asarray(points), pg.asarray(t)).numpy()


def assert_right_or_nan(found, expected, may_be_nan):
    assert_allclose(np.where(np.isnan(found) & may_be_nan, expected, found), expected, 1e-4, 1e-4)


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.on_jax("extended")
def test_a_first_derivative_that_exists_is_never_wrong(backend, name):
    function, points, finite = SMOOTH[name]
    for direction in DIRECTION, np.resize(SHEAR, (4, 3)):
        line, h = along(function, direction), 1e-4
        slope = (at(line, points, h) - at(line, points, -h)) / (2 * h)
        for mode in forward, reverse:
            assert_right_or_nan(at(mode(line), points), slope, finite < 1)


@pytest.mark.parametrize(
    "name",
    [
        name if name.endswith(("rest", "value")) else pytest.param(name, marks=pytest.mark.extended)
        for name in SMOOTH
    ],
)
def test_a_second_derivative_that_exists_is_never_wrong(name):
    function, points, finite = SMOOTH[name]
    for direction in DIRECTION, np.resize(SHEAR, (4, 3)), np.eye(4, 3) * [1, -1, 0]:
        line, h = along(function, direction), 1e-3
        curvature = (at(line, points, h) - 2 * at(line, points) + at(line, points, -h)) / h**2
        for outer in forward, reverse:
            assert_right_or_nan(at(outer(reverse(line)), points), curvature, finite < 2)
            assert_right_or_nan(at(outer(forward(line)), points), curvature, True)


@pytest.mark.parametrize("name", ROUGH)
@pytest.mark.on_jax("extended")
def test_a_derivative_that_does_not_exist_is_nan(backend, name):
    function, points = ROUGH[name]
    for mode in forward, reverse:
        assert np.isnan(at(mode(along(function, DIRECTION)), points)).all()


def in_a_loop(function):
    return lambda t: pg.scan(lambda _, t: (0, function(t)), 0, t[None])[1][0]


@pytest.mark.parametrize("wrap", [lambda f: f, pg.jit, in_a_loop], ids=["plain", "jit", "scan"])
@pytest.mark.on_jax("extended")
def test_the_corner_of_a_logarithm_at_the_identity(backend, wrap):
    corner = wrap(lambda t: logarithm(pg.eye(2) + t * SHEAR[:2, :2])[0, 1])
    t = pg.zeros((), requires_grad=True)
    corner(t).backward()
    slopes = [t.grad, pg.jit(pg.grad(corner))(0.0), pg.jacfwd(corner)(0.0), pg.jacrev(corner)(0.0)]
    assert all(map(pg.isnan, slopes))


def test_a_matrix_that_is_not_selected_or_does_not_move_adds_nothing():
    points, valid = np.stack([np.eye(3), np.diag([1.0, 2, 3])]), np.array([False, True])
    gradient = pg.grad(lambda a: pg.where(valid, pg.vmap(logarithm)(a)[:, 0, 1], 0).sum())(points)
    assert_allclose(gradient.numpy(), [0 * SHEAR, SHEAR * np.log(2) / 2], atol=1e-15)
    assert not pg.jvp(logarithm, (np.eye(3),), (np.zeros((3, 3)),))[1].any()


@pytest.mark.parametrize(
    ("function", "points"),
    [
        (lambda a: la.eigvalsh(a)[0], DOUBLE),
        (lambda a: la.norm(a, -2), DOUBLE),
        (la.cond, DOUBLE),
        (lambda a: la.norm(a, -2), RANK_2),
        (lambda a: la.norm(a, "nuc"), np.concatenate([RANK_1, RANK_2])),
    ],
)
def test_a_kink_has_the_mean_of_the_slopes_on_its_sides(function, points):
    line, h = along(function, DIRECTION), 1e-7
    mean = (at(line, points, h) - at(line, points, -h)) / (2 * h)
    for mode in forward, reverse:
        assert_allclose(at(mode(line), points), mean, atol=1e-5)


def test_forward_mode_sees_a_change_of_rank():
    for function in la.pinv, lambda a: la.lstsq(a, Q).solution:
        assert np.isnan(at(forward(along(function, DIRECTION)), RANK_2)).all()
    scaled = forward(lambda a, t: la.pinv((1 + t) * a))
    assert_allclose(at(scaled, RANK_2), -np.linalg.pinv(RANK_2), atol=1e-12)


def test_the_small_values_of_a_graded_matrix_are_not_tied():
    values = np.array([1e-20, 3e-20, 1.0])
    for spectrum in la.eigvalsh, la.svdvals, lambda a: pg.real(la.eigvals(a)):
        gradient = pg.grad(lambda a, spectrum=spectrum: pg.log(spectrum(a)).sum())(np.diag(values))
        assert_allclose(gradient.numpy(), np.diag(1 / values))
    assert_allclose(pg.grad(la.norm)(np.diag(values), "nuc").numpy(), np.eye(3))


@pytest.mark.extended
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_close_values_of_a_large_matrix_are_not_tied(dtype):
    basis = np.linalg.qr(np.random.default_rng(1).normal(size=(300, 300)))[0]
    values = np.linspace(1, 2, 300)
    values[1] = values[0] + 100 * np.finfo(dtype).eps
    a = ((basis * values) @ basis.T).astype(dtype)
    for function in logarithm, stretch, lambda a: la.qr(a).Q, lambda a: la.slogdet(a)[1]:
        assert pg.isfinite(pg.grad(lambda a, f=function: pg.sin(f(a)).sum())(a)).all()
