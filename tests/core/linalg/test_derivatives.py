"""Each branch of the matrix rules against finite differences.

Rules are the same on every backend, and the conformance suite runs each op's on all of them.
"""

import numpy as np
import pytest

import plugrad as pg
from plugrad import fft, linalg as la


def draw(shape, kind, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind is complex else 0)


def inner(x, y):
    return pg.sum(pg.real(pg.conj(x) * y))


def assert_two_orders(function, x):
    """Forward, reverse, both over reverse, and a batch of them, along a random direction."""
    kind = complex if x.dtype.kind == "c" else float
    direction, h = draw(x.shape, kind, 2), 1e-6
    weights = draw(function(pg.asarray(x)).shape, complex, 3)
    loss = lambda x: inner(weights, function(x))  # noqa: E731
    gradient = pg.grad(loss)

    def difference(f):
        return (f(pg.asarray(x + h * direction)) - f(pg.asarray(x - h * direction))) / (2 * h)

    slope, curvature = difference(loss), difference(gradient)
    for got, expected in [
        (pg.jvp(loss, (x,), (direction,))[1], slope),
        (inner(gradient(x), direction), slope),
        (pg.jvp(gradient, (x,), (direction,))[1], curvature),
        (pg.grad(lambda x: inner(gradient(x), direction))(x), curvature),
        (pg.vmap(gradient)(np.stack([x + h * direction, x]))[1], gradient(x)),
    ]:
        np.testing.assert_allclose(got.numpy(), expected.numpy(), 1e-5, 1e-6, equal_nan=False)


def flat(parts):
    return pg.concat([part.reshape(-1) for part in parts])


def projector(columns):
    return columns @ pg.conj(columns).mT


def complete_qr(a):
    q, r = la.qr(a, mode="complete")
    return flat([q[:, :2], projector(q[:, 2:]), r])


def svd_invariants(a):
    u, s, vh = la.svd(a)
    return flat([u[:, :1] @ vh[:1], s, projector(u[:, 2:]), projector(vh[2:].mT)])


def eigh_invariants(a, triangle=None):
    values, vectors = la.eigh(a, triangle)
    return flat([values, projector(vectors[..., :1])])


FUNCTIONS = {
    "solve": ((2, 3, 3), lambda a: la.solve(a, a[0, 0] ** 2)),
    "solve, one matrix": ((2, 3, 3), lambda a: la.solve(a[0], a**2)),
    "triangular": ((3, 3), lambda a: la.solve_triangular(a, a**2, "C")),
    "unit triangular": ((3, 3), lambda a: la.solve_triangular(a, a[0], 0, True, True)),
    "inv": ((2, 2, 2), la.inv),
    "det": ((2, 3, 3), la.det),
    "det, 1x1": ((1, 1), lambda a: la.det(a) ** 2),
    "slogdet": ((3, 3), lambda a: flat(la.slogdet(a))),
    "cholesky": ((3, 3), lambda a: la.cholesky(a + 6 * pg.eye(3), upper=True)),
    "qr, tall": ((4, 2), complete_qr),
    "qr, wide": ((2, 2, 4), lambda a: flat(la.qr(a))),
    "eigh": ((2, 3, 3), eigh_invariants),
    "eigh, upper": ((3, 3), lambda a: eigh_invariants(a, "U")),
    "eig": ((3, 3), lambda a: flat(la.eig(a))),
    "svd, tall": ((4, 2), svd_invariants),
    "svd, wide": ((2, 4), svd_invariants),
    "pinv": ((2, 4), la.pinv),
    "pinv, rank 1": ((2, 3), lambda a: la.pinv(la.outer(a[0], a[1]), rtol=1e-9)),
    "lstsq": ((4, 3), lambda a: flat(la.lstsq(a[:, :2], a[:, 2])[:2])),
    "expm": ((2, 2, 2), la.expm),
    "norms": ((2, 3), lambda a: flat(la.norm(a, p) for p in ["fro", "nuc", 2, -1, np.inf])),
    "p-norms": ((3,), lambda a: flat(la.norm(a, p) for p in [0.5, 3, -2])),
    "fft": ((3, 4), lambda a: fft.ifft2(a, (4, 3), norm="ortho") ** 2),
    "rfft": ((4,), lambda a: flat(fft.rfft(pg.real(a * a), n) for n in (4, 5))),
    "irfft": ((3,), lambda a: flat(fft.irfft(a * a, n, norm="forward") for n in (4, 5))),
}


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_two_orders(name, kind):
    shape, function = FUNCTIONS[name]
    with pg.use_backend("numpy"):
        assert_two_orders(function, draw(shape, kind, 1))


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (la.det, [[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        (la.det, np.ones((3, 3))),
        (la.det, np.eye(3)),
        (pg.grad(la.det), np.zeros((3, 3))),
        (la.pinv, np.eye(3, 2)),
        (la.expm, np.zeros((2, 2))),
        (la.norm, [0, 2, 0]),
        (la.norm, [0, 2j, 0]),
    ],
)
def test_points_where_a_factorization_or_abs_is_not_smooth(function, x):
    with pg.use_backend("numpy"):
        assert_two_orders(function, np.asarray(x) * 1.0)


def test_norms_have_gradient_zero_at_zero(backend, maybe_jit):
    def squared_norms(x):
        return la.norm(x) ** 2 + sum(la.vector_norm(x, ord=p) for p in (0.5, 1, 2, 3, -1))

    assert maybe_jit(pg.grad(squared_norms))(pg.zeros(2)).tolist() == [0, 0]


def test_repeated_eigenvalues_spoil_only_their_own_vectors(backend):
    a = pg.asarray(np.diag([1.0, 1.0, 3.0]))
    np.testing.assert_allclose(pg.grad(lambda a: la.eigvalsh(a).sum())(a).numpy(), np.eye(3))
    simple = pg.grad(lambda a: projector(la.eigh(a).eigenvectors[:, 2:])[0, 2])(a)
    np.testing.assert_allclose(simple.numpy(), [[0, 0, 0.25], [0, 0, 0], [0.25, 0, 0]])
    repeated = pg.grad(lambda a: projector(la.eigh(a).eigenvectors[:, :1])[0, 1])(a)
    assert not np.isfinite(repeated.numpy()).all()
