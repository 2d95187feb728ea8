import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import plugrad as pg
from plugrad import sparse
from plugrad.sparse.colouring import colour
from plugrad.sparse.jacobians import pattern_if_sparse

X = np.random.default_rng(0).uniform(0.5, 1.5, size=10)
LARGE = np.linspace(1, 2, 100_000)


def banded(x, gain=2.0):
    return pg.sin(gain * x[1:-1]) * x[2:] - x[:-2] ** 2


def arrowhead(x, gain=2.0):
    return pg.concat([pg.sin(gain * x[1:] * x[0]), x.var()[None]])


def energy(x):
    return (pg.sin(x[1:] * x[:-1]) * x[0]).sum()


def assert_same(matrix, dense):
    assert isinstance(matrix, sparse.csr_array)
    assert_allclose(matrix.toarray().numpy(), dense.numpy(), rtol=1e-12, atol=1e-14)


@pytest.mark.on_jax(pytest.mark.extended)
def test_on_every_backend(backend, maybe_jit):
    x, rows = pg.asarray(X), pg.tensor([3, 0, 9])

    def f(x):
        return arrowhead(x)[rows]

    assert_same(maybe_jit(sparse.jacobian(f))(x), pg.jacfwd(f)(x))
    assert_same(maybe_jit(sparse.hessian(energy))(x), pg.hessian(energy)(x))


def test_pytrees_are_flattened_leaf_by_leaf():
    def f(scale, tree, y):
        return {"b": scale * tree["u"].T * y, "a": tree["v"] ** 2}, pg.arange(1)

    tree = {"v": pg.tensor(3.0), "u": pg.ones((1, 2), pg.float32)}
    matrix = sparse.jacobian(f, (1, 2))(2, tree, y := pg.tensor(5.0))
    results = pg.tree_leaves(pg.jacfwd(lambda *xs: f(2, *xs)[0], (0, 1))(tree, y))
    sizes = [leaf.size for leaf in pg.tree_leaves(f(2, tree, y)[0])]
    rows = [[x.numpy().reshape(n, -1) for x in results[3 * i :][:3]] for i, n in enumerate(sizes)]
    assert_array_equal(matrix.toarray().numpy(), np.block([*rows, [np.zeros((1, 4))]]))


def test_single_precision_and_empty_shapes():
    assert sparse.jacobian(arrowhead)(X.astype(np.float32)).dtype == pg.float32
    assert sparse.jacobian(lambda x: x[:0])(X).shape == (0, 10)
    assert sparse.jacobian(lambda x: x.sum())(X[:0]).shape == (1, 0)


def test_under_no_grad():
    with pg.no_grad():
        assert_same(sparse.jacobian(arrowhead)(X), pg.jacfwd(arrowhead)(X))


def test_under_vmap_and_at_other_sizes():
    batch = pg.vmap(lambda x: sparse.jacobian(arrowhead)(x).toarray())(np.stack([X, 2 * X]))
    assert_same(sparse.jacobian(arrowhead)(2 * X), batch[1])
    jitted = pg.jit(sparse.jacobian(banded))
    for size in (10, 8, 9):
        assert_same(jitted(X[:size]), pg.jacfwd(banded)(X[:size]))


@pytest.mark.parametrize("pattern", [None, np.ones((10, 10), bool)])
def test_it_is_differentiable_by_what_it_closes_over(pattern):
    def entries(x, gain):
        return sparse.jacobian(lambda x: arrowhead(x, gain), pattern=pattern)(x).data

    pg.gradcheck(entries, (X, 0.7))


@pytest.mark.parametrize(
    ("f", "forward", "reverse"),
    [
        (banded, 3, 0),
        (arrowhead, 2, 1),
        (lambda x: x.reshape(10, -1).max(axis=1), 0, 1),
        (lambda x: x[1:].reshape(9, -1).sum(axis=1) * x[0], 1, 1),
        (lambda x: pg.cumsum(x - x.mean(), 0)[-2:], 0, 2),
        (pg.grad(lambda x: pg.exp(x).sum()), 1, 0),
        (pg.grad(energy), 4, 1),
    ],
)
def test_a_large_matrix_takes_few_products(f, forward, reverse):
    matrix = sparse.jacobian(f)(LARGE)
    colouring = colour(matrix._pattern)
    assert (colouring.columns.used, colouring.rows.used) == (forward, reverse)
    expected = pg.jvp(f, (LARGE,), (np.cos(LARGE),))[1].numpy()
    assert_allclose((matrix @ np.cos(LARGE)).numpy(), expected, rtol=1e-8, atol=1e-8)


def test_a_huge_pattern_is_refused():
    with pytest.raises(ValueError, match=r"\(100000, 100000\) is not sparse enough"):
        sparse.hessian(lambda x: x.sum() ** 2)(LARGE)


def test_a_solver_gets_a_pattern_only_if_it_pays():
    x = pg.asarray(LARGE)
    assert pattern_if_sparse(arrowhead, x, "test").size == 299_998
    assert pattern_if_sparse(arrowhead, x[:100], "test") is None
    assert pattern_if_sparse(pg.softmax, x, "test") is None


def test_an_infinite_entry_stays_in_its_place():
    def f(x):
        return pg.concat([pg.sqrt(x[1:]) * x[0], pg.sqrt(x).sum()[None]])

    x = np.array([1, 0, 1, -1, 4, 1, 1, 1.0])
    with np.errstate(all="ignore"):
        assert_same(sparse.jacobian(f)(x), pg.jacfwd(f)(x))
        assert_same(sparse.jacobian(f, pattern=np.ones((8, 8)))(x), pg.jacfwd(f)(x))


@pytest.mark.parametrize("kind", [np.array, scipy.sparse.coo_array, sparse.csc_array, pg.tensor])
def test_a_given_pattern(kind):
    dense = pg.jacfwd(banded)(X)
    matrix = sparse.jacobian(banded, pattern=kind(dense.numpy() != 0))(X)
    assert matrix.nnz == 24
    assert_same(matrix, dense)


@pytest.mark.parametrize("place", [(4, 5), (9, 3), (2, 0)])
def test_a_given_pattern_that_is_too_small_is_an_error(place, maybe_jit):
    pattern = pg.jacfwd(arrowhead)(X).numpy() != 0
    pattern[place] = False
    with pytest.raises(ValueError, match="outside the given pattern"):
        maybe_jit(sparse.jacobian(arrowhead, pattern=pattern))(X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_given_pattern_may_be_smaller_than_the_graphs(dtype):
    def f(x):
        return 1e6 * pg.where(x > 0, arrowhead(x), x.sum())

    x, pattern = X.astype(dtype), pg.jacfwd(arrowhead)(X) != 0
    derivative = sparse.jacobian(f, pattern=pattern)
    assert_allclose(derivative(x).toarray().numpy(), pg.jacfwd(f)(x).numpy(), rtol=1e-5)
    assert pg.isfinite(pg.grad(lambda x: derivative(x).sum())(x)).all()
    with pytest.raises(ValueError, match="outside the given pattern"):
        derivative(-x)


@pg.custom_vjp
def only_reverse(x):
    return 2 * x


only_reverse.defvjp(
    lambda x: (2 * x, None), lambda _, g: (pg.pure_callback(lambda g: 2 * g, g, g),)
)


@pg.custom_jvp
def only_forward(x):
    return 2 * x


only_forward.defjvps(lambda t, result, x: pg.pure_callback(lambda t: 2 * t, t, t))


@pytest.mark.parametrize("double", [only_reverse, only_forward])
@pytest.mark.parametrize("is_given", [False, True])
def test_a_rule_that_serves_one_mode(double, is_given):
    pattern = pg.jacfwd(arrowhead)(X) != 0 if is_given else None
    matrix = sparse.jacobian(lambda x: arrowhead(double(x)), pattern=pattern)(X)
    assert_same(matrix, pg.jacfwd(lambda x: arrowhead(2 * x))(X))


def test_bad_input():
    with pytest.raises(TypeError, match="cannot differentiate by int64"):
        sparse.jacobian(banded)(pg.arange(4))
    with pytest.raises(TypeError, match="arguments to differentiate by must be real"):
        sparse.jacobian(banded)(X * 1j)
    with pytest.raises(TypeError, match="results must be real"):
        sparse.jacobian(lambda x: x * 1j)(X)
    with pytest.raises(ValueError, match=r"has shape \(10, 10\), not \(8, 10\)"):
        sparse.jacobian(banded, pattern=np.eye(10))(X)
    with pytest.raises(pg.TraceError, match="cannot draw random numbers"):
        sparse.jacobian(lambda x: x * pg.random.normal(size=10))(X)
