import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad.linalg import cg, gmres

RNG = np.random.default_rng(0)
REAL, B = RNG.normal(size=(6, 6)) + 4 * np.eye(6), RNG.normal(size=6)
COMPLEX = REAL + 1j * RNG.normal(size=(6, 6))
solvers = pytest.mark.parametrize("solver", [cg, gmres])


def suited(solver, a):
    return a @ a.conj().T if solver is cg else a


def exactly(solver, **options):
    return lambda a, b: solver(suited(solver, a), b, rtol=1e-13, **options)[0]


@solvers
@pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("jax", marks=pytest.mark.extended), "cupy"], indirect=True
)
def test_values_and_gradients(solver, backend):
    def loss(solve):
        return pg.value_and_grad(lambda a, b: (solve(a, b) ** 2).sum(), (0, 1))

    found = loss(exactly(solver))(REAL, B)
    expected = loss(lambda a, b: pg.linalg.solve(suited(solver, a), b))(REAL, B)
    for x, y in zip(pg.tree_leaves(found), pg.tree_leaves(expected), strict=True):
        assert_allclose(x.numpy(), y.numpy(), rtol=1e-8)


@pytest.mark.slow
@solvers
@pytest.mark.parametrize("a", [REAL, COMPLEX], ids=["real", "complex"])
def test_second_derivatives(solver, a):
    solve = exactly(solver, M=np.diag(np.arange(1.0, 7)))
    assert_allclose(solve(a, B).numpy(), np.linalg.solve(suited(solver, a), B))
    pg.gradcheck(pg.jit(solve), (a, B), order=2)


@solvers
@pytest.mark.extended
def test_any_scale_and_a_zero_side_under_vmap(solver):
    scales = np.array([[0], [1e-200], [1], [1e200]])
    found = pg.vmap(exactly(solver), (None, 0))(pg.tensor(REAL), scales * B)
    assert_allclose(found.numpy(), scales * np.linalg.solve(suited(solver, REAL), B))


@solvers
@pytest.mark.extended
def test_a_solve_that_falls_short_says_so_and_has_no_gradient(solver):
    options = {"maxiter": 1} | ({"restart": 2} if solver is gmres else {})
    x, pull, info = pg.vjp(lambda b: solver(suited(solver, REAL), b, **options), B, has_aux=True)
    assert info.item() == 1 and pg.isfinite(x).all() and pg.isnan(pull(B)[0]).all()


def test_neither_the_guess_nor_atol_reaches_a_derivative():
    diagonal = np.arange(1.0, 7)

    def solution(b):
        return cg(lambda v: diagonal * v, b, B / diagonal, atol=1.0, rtol=1e-10)[0]

    assert_allclose(pg.jvp(solution, (B,), (1e-9 * B,))[1].numpy(), 1e-9 * B / diagonal)


@pytest.mark.extended
def test_restarts_and_a_preconditioner_on_scipys_sparse_matrix():
    bands = [np.full(39, -1.3), np.linspace(2.5, 40, 40), np.full(39, -0.7)]
    a, b = scipy.sparse.diags_array(bands, offsets=[-1, 0, 1]), np.ones(40)
    options = {"rtol": 1e-10, "restart": 5, "maxiter": 5}
    x, info = gmres(a, b, M=lambda v: v / bands[1], **options)
    assert info.item() == 0 and np.linalg.norm(a @ x.numpy() - b) <= 1e-10 * np.linalg.norm(b)
    assert gmres(a, b, **options)[1].item() == 5


def test_pytrees_and_single_precision():
    b = {"u": pg.ones((2, 2), pg.float32), "v": pg.tensor(3, pg.float32)}
    x, info = cg(lambda x: {"u": 2 * x["u"], "v": 3 * x["v"]}, b)
    assert info.item() == 0 and x["u"].dtype == pg.float32
    assert_allclose([*x["u"].numpy().ravel(), x["v"].item()], [0.5] * 4 + [1], rtol=1e-5)


@pytest.mark.extended
def test_a_singular_system_is_a_failure():
    assert gmres(np.diag([1.0, 0.0]), np.ones(2))[1].item() > 0


@pytest.mark.parametrize(("rtol", "is_reached"), [(1e-5, False), (0.01, True)])
def test_info_follows_the_true_residual_of_a_chain_of_springs(rtol, is_reached):
    springs = np.random.default_rng(1).uniform(1, 2, 401)
    bands = [-springs[1:-1], springs[:-1] + springs[1:], -springs[1:-1]]
    a, b = scipy.sparse.diags_array(bands, offsets=[-1, 0, 1], dtype="float32"), np.ones(400, "f")
    x, pull, info = pg.vjp(lambda b: cg(a, b, rtol=rtol), b, has_aux=True)
    residual = np.linalg.norm(a @ x.numpy().astype(float) - b) / np.linalg.norm(b)
    assert (info.item() == 0) == (residual <= rtol) == is_reached and residual < 0.01
    assert pg.isfinite(pull(b)[0]).all() == is_reached


def test_bad_input():
    with pytest.raises(ValueError, match="square matrix"):
        cg(np.ones((2, 3)), np.ones(2))
    with pytest.raises(ValueError, match="the result of A has shape"):
        cg(pg.sum, np.ones(2))
    with pytest.raises(ValueError, match="maxiter"):
        cg(np.eye(2), np.ones(2), maxiter=0)
    with pytest.raises(ValueError, match="restart"):
        gmres(np.eye(2), np.ones(2), restart=0)
