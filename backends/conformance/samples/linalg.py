"""Linear algebra. Factors are compared in forms that do not depend on their signs or order."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

import plugrad as pg
import plugrad.linalg
from plugrad.backends.conformance.table import Case, Draw, Row
from plugrad.extend import get_op

draw = Draw()
SQUARE = draw.normal(3, 3) + 3 * np.eye(3)
STACK = draw.complex(2, 2, 2) + 4 * np.eye(2)
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])
EMPTY = [Case(np.zeros((0, 0))), Case(np.zeros((0, 2, 2)))]
WIDE = Draw(1).normal(131, 131) / 64 + np.eye(131)  # past LAPACK's blocks; well conditioned


def _row(op: str, reference: Callable[..., Any], case: Case, *edges: Case, **options: Any) -> Row:
    return Row(op, reference, [case], edges, narrow=["float32"], **options)


def _hermitian(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a: function((a + a.conj().mT) / 2)


def _each(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of matrices, on stacks of them."""

    def on_stacks(*stacks: Any) -> Any:
        if stacks[0].ndim == 2:
            return function(*stacks).astype(stacks[0].dtype)
        return np.stack([on_stacks(*matrices) for matrices in zip(*stacks, strict=True)])

    return on_stacks


def _triangular(a: Any, b: Any, lower: bool, unit_diagonal: bool) -> Any:
    a = np.tril(a) if lower else np.triu(a)
    return np.linalg.solve(np.where(np.eye(a.shape[-1]) * unit_diagonal, 1, a), b)


def _cofactors(a: Any) -> Any:
    return np.linalg.det(a)[..., None, None] * np.linalg.inv(a).mT


def _sizes(factors: Any) -> list[Any]:
    return [abs(factor) for factor in factors]


def _eig_invariants(a: Any, values: Any, vectors: Any) -> list[Any]:
    weights = values[..., None, :]
    return [
        (values**3).sum(-1),
        (abs(vectors) ** 2 * weights).sum(-1),
        a @ vectors - vectors * weights + 1,
    ]


def _complex_eig(a: Any) -> list[Any]:
    return [part.astype(np.result_type(a, np.complex64)) for part in np.linalg.eig(a)]


ROWS = [
    _row(
        "solve",
        np.linalg.solve,
        Case(SQUARE, draw.normal(3, 2)),
        Case(STACK, draw.complex(2, 2, 1)),
        Case(SQUARE, np.zeros((3, 0))),
        large=[Case(WIDE, WIDE.T)],
    ),
    _row(
        "solve_triangular",
        _triangular,
        Case(SQUARE, draw.normal(3, 2), lower=True, unit_diagonal=False),
        Case(STACK, draw.complex(2, 2, 1), lower=False, unit_diagonal=True),
        Case(np.tile(STACK, (5, 1, 1)), draw.complex(10, 2, 3), lower=False, unit_diagonal=False),
        large=[Case(WIDE, WIDE.T, lower=True, unit_diagonal=False)],
    ),
    _row("inv", np.linalg.inv, Case(SQUARE), Case(STACK), *EMPTY, large=[Case(WIDE)]),
    _row("det", np.linalg.det, Case(SQUARE), Case(STACK), Case(SINGULAR), *EMPTY),
    _row("slogdet", np.linalg.slogdet, Case(-SQUARE), Case(STACK), Case(SINGULAR), *EMPTY),
    _row("cofactors", _cofactors, Case(SQUARE), Case(STACK)),
    _row("expm", scipy.linalg.expm, Case(SQUARE / 4), Case(STACK), Case(-20 * SINGULAR)),
    _row(
        "pinv",
        np.linalg.pinv,
        Case(SQUARE[:2]),
        Case(SINGULAR),
        call=lambda a: get_op("pinv")(a, pg.asarray(1e-5, a.dtype, device=a.device)),
    ),
    _row(
        "cholesky",
        _hermitian(np.linalg.cholesky),
        Case(SQUARE),
        Case(STACK),
        *EMPTY,
        large=[Case(WIDE)],
        call=_hermitian(get_op("cholesky")),
    ),
    _row(
        "qr",
        lambda a, complete: _sizes(np.linalg.qr(a, "complete" if complete else "reduced")),
        Case(SQUARE[:, :2], complete=False),
        Case(draw.complex(2, 3, 2), complete=True),
        Case(SQUARE[:2], complete=False),
        large=[Case(WIDE, complete=False)],
        call=lambda a, complete: _sizes(get_op("qr").apply(a, complete=complete)),
    ),
    _row(
        "eigh",
        _hermitian(lambda a: _sizes(np.linalg.eigh(a))),
        Case(SQUARE),
        Case(STACK),
        *EMPTY,
        call=_hermitian(lambda a: _sizes(get_op("eigh").apply(a))),
    ),
    _row(
        "eigvalsh",
        _hermitian(np.linalg.eigvalsh),
        Case(SQUARE),
        Case(STACK),
        large=[Case(WIDE)],
        call=_hermitian(get_op("eigvalsh")),
    ),
    _row(
        "eig",
        lambda a: _eig_invariants(a, *_complex_eig(a)),
        Case([[1.0, -2.0], [1.5, 0.5]]),
        Case(STACK),
        call=lambda a: _eig_invariants(a, *get_op("eig").apply(a)),
    ),
    _row(
        "svd",
        lambda a, full_matrices: _sizes(np.linalg.svd(a, full_matrices)),
        Case(SQUARE[:, :2], full_matrices=False),
        Case(draw.complex(2, 2, 3), full_matrices=True),
        call=lambda a, **params: _sizes(get_op("svd").apply(a, **params)),
    ),
    _row("kinked_svdvals", np.linalg.svdvals, Case(SQUARE[:2]), Case(STACK)),
    _row("tilt", lambda vectors, values: vectors, Case(SQUARE, SQUARE[0])),
    _row("unknown_slope", lambda x, doubtful: x, Case(SQUARE, SQUARE > 100)),
    _row("sqrtm", _each(scipy.linalg.sqrtm), Case(SQUARE), Case(STACK)),
    _row("regular_sqrtm", _each(scipy.linalg.sqrtm), Case(SQUARE), Case(STACK)),
    _row("logm", _each(scipy.linalg.logm), Case(SQUARE), Case(STACK)),
    _row("polar", _each(lambda a: scipy.linalg.polar(a)[0]), Case(SQUARE), Case(STACK[..., :1])),
    _row(
        "sylvester",
        _each(lambda a, c: scipy.linalg.solve_sylvester(a, a, c)),
        Case(SQUARE, SQUARE.T),
        Case(STACK, STACK.mT),
    ),
    _row("svdvals", np.linalg.svdvals, Case(SQUARE[:2]), Case(STACK), *EMPTY, large=[Case(WIDE)]),
]
