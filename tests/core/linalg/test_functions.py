"""Values against NumPy and SciPy, and errors."""

import numpy as np
import pytest
import scipy.linalg

import plugrad as pg
from plugrad import linalg as la

rng = np.random.default_rng(0)
SQUARE, TALL, STACK = (rng.normal(size=shape) for shape in [(3, 3), (5, 3), (2, 3, 3)])
COMPLEX = SQUARE + 1j * STACK[0]
INTEGERS = np.array([[1, 2], [3, 4]])
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])

CALLS = [
    ("solve", (STACK, SQUARE[0]), {}),
    ("solve", (SQUARE.astype("float32"), STACK), {}),
    ("solve", (STACK[:, None], STACK), {}),
    ("inv", (INTEGERS,), {}),
    ("cholesky", (SQUARE @ SQUARE.T,), {"upper": True}),
    ("eigvalsh", (COMPLEX,), {"UPLO": "L"}),
    ("eigvalsh", (COMPLEX,), {"UPLO": "U"}),
    ("svd", (TALL,), {"compute_uv": False}),
    ("matrix_rank", (SINGULAR,), {}),
    ("matrix_rank", (STACK,), {"rtol": np.array([0.0, 0.9])}),
    ("pinv", (TALL,), {"rtol": 0.7}),
    ("pinv", (np.zeros((0, 3)),), {}),
    ("lstsq", (TALL, TALL[:, 0] ** 2), {}),
    ("lstsq", (TALL.T, SQUARE), {}),
    *(("matrix_power", (INTEGERS, n), {}) for n in (-2, 0, 1, 5)),
    ("cross", (STACK, SQUARE), {"axis": -2}),
    ("outer", (SQUARE[0], TALL[:, 0]), {}),
    ("trace", (STACK,), {"offset": 1}),
    ("diagonal", (TALL,), {"offset": -3}),
    ("norm", (STACK,), {"keepdims": True}),
    ("norm", (STACK, 1, (2, 0), True), {}),
    *(("vector_norm", (COMPLEX,), {"ord": p}) for p in (0, 1, 2.5, -1, np.inf, -np.inf)),
    *(("matrix_norm", (STACK,), {"ord": p}) for p in ("nuc", -1, 2, -2, np.inf)),
    *(("cond", (SQUARE, p), {}) for p in (None, -2, "fro")),
    ("cond", (SINGULAR, 1), {}),
]


@pytest.mark.parametrize(("name", "args", "options"), CALLS, ids=[call[0] for call in CALLS])
@pytest.mark.on_jax("extended")
def test_matches_numpy(backend, name, args, options):
    got, expected = (getattr(module, name)(*args, **options) for module in (la, np.linalg))
    if name == "lstsq":
        expected = (*expected[:2], np.int64(expected[2]), expected[3])
    for ours, theirs in zip(got, expected, strict=True) if name == "lstsq" else [(got, expected)]:
        np.testing.assert_allclose(ours.numpy(), theirs, 1e-10, 1e-12, strict=True)


@pytest.mark.parametrize("lower", [False, True])
def test_triangular_solves_match_scipy(backend, lower):
    for trans in "NTC":
        args = (COMPLEX, SQUARE[0], trans, lower)
        expected = scipy.linalg.solve_triangular(*args)
        np.testing.assert_allclose(la.solve_triangular(*args).numpy(), expected)
    args = ((COMPLEX - 1j * np.diag(COMPLEX.imag.diagonal()), lower), SQUARE[0])
    np.testing.assert_allclose(la.cho_solve(*args).numpy(), scipy.linalg.cho_solve(*args))


def test_expm_of_a_stack_with_very_different_norms(backend):
    angles = np.array([0, 1e-3, 10.5, 1e6])
    cos, sin = np.cos(angles), np.sin(angles)
    rotations = la.expm(angles[:, None, None] * np.array([[0, -1], [1, 0]]))
    np.testing.assert_allclose(rotations[:, :, 0].numpy(), np.stack([cos, sin], 1), atol=1e-8)


def test_lstsq_keeps_its_digits_when_ill_conditioned(backend):
    a = np.vander(np.linspace(0, 1, 40), 12)
    b = a.sum(axis=1)
    assert abs(a @ la.lstsq(a, b).solution.numpy() - b).max() < 1e-12


@pytest.mark.parametrize(
    ("function", "matrix", "message"),
    [
        (la.inv, SINGULAR, "inv: the matrix is singular"),
        (pg.vmap(la.inv), [np.eye(2), SINGULAR], "inv: the matrix is singular"),
        (pg.grad(lambda a: la.solve(a, pg.zeros(2)).sum()), SINGULAR, "solve: .* singular"),
        (lambda a: la.solve_triangular(a, a), [[1.0, 2], [3, 0]], "singular"),
        (la.cholesky, SINGULAR, "cholesky: the matrix is not positive definite"),
        (la.cholesky, [[np.nan, 0], [0, 1]], "not positive definite"),
        (la.svd, np.diag([np.inf, 1, 1]), "svd: the matrix contains NaN or infinity"),
        (la.eigh, [[np.nan, 0], [0, 1]], "eigh: the matrix contains NaN or infinity"),
    ],
)
@pytest.mark.on_jax("extended")
def test_bad_matrices_raise_the_same_error(backend, maybe_jit, function, matrix, message):
    with pytest.raises(np.linalg.LinAlgError, match=message):
        maybe_jit(function)(pg.asarray(np.array(matrix)))


def test_one_bad_matrix_leaves_the_rest_of_its_stack_alone(backend):
    assert la.inv([[[np.nan]], [[2.0]]])[1].item() == 0.5
    gradient = pg.grad(lambda a: la.slogdet(a).logabsdet.sum())(np.stack([SINGULAR, np.eye(2)]))
    assert gradient[1].tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: la.inv(TALL), r"inv: takes a square matrix .* \(5, 3\)"),
        (lambda: la.svd([1.0]), "svd: takes a matrix"),
        (lambda: la.solve(STACK, STACK[:, 0]), r"b\[..., None\]"),
        (lambda: la.solve(STACK, np.ones((4, 3, 1))), "do not match"),
        (lambda: la.solve_triangular(SQUARE, SQUARE, "H"), "trans must be"),
        (lambda: la.qr(SQUARE, mode="raw"), "mode must be"),
        (lambda: la.eigh(SQUARE, "X"), "UPLO must be"),
        (lambda: la.matrix_norm(SQUARE, ord=3), "ord must be"),
        (lambda: la.norm(SQUARE[0], "fro"), "ord must be a number"),
        (lambda: la.norm(STACK, 2), "one or two axes"),
        (lambda: la.cross(INTEGERS, INTEGERS), "must be 3 long"),
        (lambda: la.outer(SQUARE, SQUARE), "two vectors"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
