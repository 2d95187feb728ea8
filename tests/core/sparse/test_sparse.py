import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import sparse

RNG = np.random.default_rng(0)
ROWS, COLUMNS = np.array([3, 0, 0, 2, 3, 0]), np.array([1, 4, 0, 2, 1, 2])  # (3, 1) is repeated
VALUES = RNG.normal(size=6)
THEIRS = scipy.sparse.csr_array((VALUES, (ROWS, COLUMNS)), shape=(4, 5))
DENSE = THEIRS.toarray()
SQUARE = scipy.sparse.csr_array(DENSE[:, :4] + 3 * np.eye(4))
X = RNG.normal(size=(2, 5, 3))


@pytest.fixture(params=["csr", "csc"])
def kind(request):
    return getattr(sparse, f"{request.param}_array")


def test_every_constructor_agrees_with_scipy(kind):
    expected = THEIRS.asformat(kind.format)
    sources = [
        (VALUES, (ROWS, COLUMNS)),
        (expected.data, expected.indices, expected.indptr),
        DENSE,
        pg.tensor(DENSE),
        scipy.sparse.coo_matrix((VALUES, (ROWS, COLUMNS))),
        sparse.csr_array(THEIRS),
        sparse.csc_array(THEIRS),
    ]
    for source in sources:
        matrix = kind(source, shape=(4, 5))
        back = matrix.to_scipy()
        assert type(back) is type(expected) and matrix.nnz == 5
        assert matrix.indices.tolist() == expected.indices.tolist()
        assert matrix.indptr.tolist() == expected.indptr.tolist()
        assert_allclose(back.data, expected.data)
        assert_allclose(matrix.toarray().numpy(), DENSE)


def test_it_shares_nothing_with_scipys_matrix():
    source = scipy.sparse.csr_array(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    matrix = sparse.csr_array(source)
    assert source.indices.tolist() == [1, 0, 1]
    source.data[:], matrix.to_scipy().indices[:] = 0, 0
    assert matrix.toarray().tolist() == [[2, 4]]


EXPRESSIONS = [
    "A @ X[0, :, 0]; A @ X[0]; A @ X; X[0, :4, 0] @ A; X[0, :4].T @ A; X[:, :4].mT @ A",
    "A.T @ X[0, :4]; A.T; A.tocsc(); A.T.tocsr(); A.sum(); A.sum(0); A.sum(-1); A.diagonal()",
    "2 * A; A / 4; -A; A * X[0, :, 0]; X[0, :4, :1] * A; A * (D + 1); A / (D + 9)",
    "A + A; A - B; A + S; A + B.tocsc(); A + D; D - A; sum([A, B])",
]


@pytest.mark.parametrize("expression", [e for line in EXPRESSIONS for e in line.split("; ")])
def test_operators_match_dense_ones(expression, kind):
    other = DENSE[::-1].copy()
    names = {"X": X, "D": DENSE, "S": scipy.sparse.coo_array(other)}
    result = eval(expression, names | {"A": kind(THEIRS), "B": kind(other)})
    plain = expression.replace(".tocsc()", "").replace(".tocsr()", "")
    expected = eval(plain, names | {"A": DENSE, "B": other, "S": other})
    assert_allclose((result.toarray() if sparse.issparse(result) else result).numpy(), expected)


def test_an_absent_entry_does_not_meet_infinity():
    assert (sparse.eye_array(2) @ pg.tensor([np.inf, 1])).tolist() == [np.inf, 1]


@pytest.mark.parametrize("dtype", ["bool", "int32", "float16", "bfloat16", "float32", "complex64"])
def test_a_product_keeps_the_dtype(dtype):
    product = sparse.csr_array(np.eye(2)[::-1], dtype=dtype) @ pg.tensor([1, 0], dtype)
    assert product.dtype.name == dtype and product.tolist() == [0, 1]


def test_matrices_without_entries():
    assert (sparse.csr_array(([], ([], [])), shape=(2, 3)) @ pg.ones(3)).tolist() == [0, 0]
    assert sparse.spsolve(sparse.eye_array(0), pg.ones(0)).shape == (0,)


def test_bands():
    bands, options = [1.0, [2.0, 3.0, 4.0], [5.0, 6.0]], {"offsets": [-1, 0, 2], "shape": (3, 4)}
    expected = [[2, 0, 5, 0], [1, 3, 0, 6], [0, 1, 4, 0]]
    assert sparse.diags_array(bands, **options).toarray().tolist() == expected
    assert sparse.diags_array([1, 2], offsets=-1).toarray().tolist() == np.diag([1, 2], -1).tolist()
    assert sparse.eye_array(2, 3, k=1).toarray().tolist() == np.eye(2, 3, 1).tolist()


def assembled_solve(values, b):
    matrix = sparse.csr_array((values, (ROWS, COLUMNS % 4)), (4, 4)) + 3 * sparse.eye_array(4)
    return matrix.T @ sparse.spsolve(matrix, b)


@pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("jax", marks=pytest.mark.extended), "cupy"], indirect=True
)
def test_derivatives_through_assembly_solve_and_product(backend):
    order = 2 if backend == "numpy" else 1
    pg.gradcheck(assembled_solve, (VALUES, X[0, :4, 0]), order=order)


def test_it_is_a_pytree(kind, maybe_jit):
    x, matrix = X[0, :, 0], kind(THEIRS)
    gradient = maybe_jit(pg.grad(lambda A: ((A @ x) ** 2).sum()))(matrix)
    assert type(gradient) is kind
    assert_allclose(gradient.toarray().numpy(), 2 * np.outer(DENSE @ x, x) * (DENSE != 0))
    batch = pg.vmap(lambda scale: matrix * scale)(pg.tensor([1.0, 2.0]))
    assert_allclose(maybe_jit(pg.vmap(lambda A: A @ x))(batch).numpy(), [DENSE @ x, 2 * DENSE @ x])
    with pytest.raises(ValueError, match=r"pg\.vmap"):
        batch @ x


def test_jit_tells_patterns_apart_and_sees_new_values():
    product, x = pg.jit(lambda A: A @ pg.tensor([1.0, 2.0])), sparse.eye_array(2)
    assert product(x).tolist() == [1, 2]
    assert product(sparse.csr_array(np.eye(2)[::-1])).tolist() == [2, 1]
    total = pg.jit(lambda: x.sum())
    assert total().item() == 2
    x.data *= 3
    assert total().item() == 6
    x.data = pg.tensor([1.0, 4.0])
    assert total().item() == 5


def test_the_tape_reaches_the_values():
    matrix = sparse.diags_array([2.0, 4.0])
    matrix.data.requires_grad = True
    sparse.spsolve(matrix.T, pg.ones(2)).sum().backward()
    assert matrix.data.grad.tolist() == [-1 / 4, -1 / 16]


def test_spsolve_matches_scipy_and_factors_once_for_a_jacobian(kind, monkeypatch):
    b, calls, splu = X[0, :4], [], scipy.sparse.linalg.splu
    for matrix in (SQUARE.asformat(kind.format), kind(SQUARE)):
        assert_allclose(sparse.spsolve(matrix, b).numpy(), scipy.sparse.linalg.spsolve(SQUARE, b))
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda a: calls.append(a) or splu(a))
    jacobian = pg.jacrev(lambda b: sparse.spsolve(kind(2 * SQUARE), b))(b[:, 0])
    assert_allclose(jacobian.numpy(), np.linalg.inv(2 * SQUARE.toarray()), atol=1e-15)
    assert len(calls) == 1


def test_three_matrices_in_turn_are_factored_once_each(monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda a: calls.append(a) or splu(a))
    for scale in [3, 3j, 5] * 2:
        x = sparse.spsolve(scale * SQUARE, VALUES[:4]).numpy()
        assert_allclose(scale * SQUARE @ x, VALUES[:4])
    assert len(calls) == 3


def test_a_matrix_that_only_rounding_makes_regular_raises():
    k = np.random.default_rng(1).uniform(0.1, 1, 49)
    springs = sparse.diags_array([-k, np.r_[k, 0] + np.r_[0, k], -k], offsets=[-1, 0, 1])
    with pytest.raises(pg.linalg.LinAlgError, match="singular"):
        sparse.spsolve(springs, springs @ np.arange(50.0))
    scales = np.logspace(-30, 30, 50)
    anchored = (springs + 1e-9 * sparse.eye_array(50)) * scales
    assert_allclose(sparse.spsolve(anchored, np.full(50, 1e-9)).numpy(), 1 / scales, rtol=1e-5)


def test_a_singular_matrix_raises_and_nan_propagates(maybe_jit):
    solve = maybe_jit(lambda d: sparse.spsolve(sparse.diags_array(d), pg.ones(2)))
    with pytest.raises(pg.linalg.LinAlgError, match="singular"):
        solve(pg.tensor([1.0, 0.0]))
    assert pg.isnan(solve(pg.tensor([1.0, np.nan]))).all()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda A: sparse.csr_array(([1.0], ([2], [0])), (2, 2)), ValueError, "outside"),
        (lambda A: sparse.csr_array(([1.0], ([-1], [0])), (2, 2)), ValueError, "outside"),
        (lambda A: sparse.csr_array(([1.0], ([0.5], [0]))), TypeError, "integers"),
        (lambda A: sparse.csr_array(([1.0, 2.0], ([0], [0]))), ValueError, "for each value"),
        (lambda A: sparse.csr_array(([1.0], [0], [0, 2])), ValueError, "indptr"),
        (lambda A: sparse.csr_array([1.0, 2.0]), ValueError, "two axes"),
        (lambda A: sparse.csr_array(THEIRS, (5, 5)), ValueError, "has shape"),
        (lambda A: sparse.diags_array([[1, 2]], offsets=[0], shape=(3, 3)), ValueError, "3 elem"),
        (lambda A: A @ pg.ones(4), ValueError, "do not align"),
        (lambda A: A @ A.T, TypeError, "dense operands"),
        (lambda A: A * pg.ones(4), ValueError, "broadcast"),
        (lambda A: A + A.T, ValueError, "shapes"),
        (lambda A: A.with_data(pg.ones(4)), ValueError, "expected shape"),
        (lambda A: sparse.spsolve(A, pg.ones(4)), ValueError, "square"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(sparse.csr_array(THEIRS))
