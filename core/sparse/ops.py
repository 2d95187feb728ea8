"""Products and solves with the matrix that has `values` in a `pattern`, or with its transpose.

The dense operand is a vector or a matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import plugrad as pg
from plugrad.engine.kinds import Bilinear, broadcast_batch, promote_all, total
from plugrad.engine.op import MaybeTensors, Op
from plugrad.engine.spec import Spec
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.indexing import gather, scatter_add
from plugrad.sparse.pattern import Pattern


def _infer(values: Spec, x: Spec, pattern: Pattern, transposed: bool) -> Spec:
    return x.like((pattern.shape[transposed], *x.shape[1:]))


def _multiply_entries(values: Tensor, x: Tensor, pattern: Pattern, transposed: bool) -> Tensor:
    rows, columns = pattern.places(transposed)
    terms = (values[:, None] if x.ndim == 2 else values) * gather(x, columns)
    return scatter_add(rows, terms, size=pattern.shape[transposed])


def _sampled_product(g: Tensor, x: Tensor, pattern: Pattern, transposed: bool) -> Tensor:
    """The elements of g xᴴ that lie in the pattern."""
    rows, columns = pattern.places(transposed)
    terms = gather(g, rows) * pg.conj(gather(x, columns))
    return terms.sum(axis=1) if x.ndim == 2 else terms


def _apply_adjoint(op: Op, values: Tensor, g: Tensor, pattern: Pattern, transposed: bool) -> Tensor:
    # The values stay as they are, so that a solve finds their factors again.
    return pg.conj(op(values, pg.conj(g), pattern=pattern, transposed=not transposed))


def _as_more_columns(op: Op, values: Tensor, xs: Tensor, params: dict[str, Any]) -> Tensor:
    """Apply `op` to a whole batch of dense operands at once."""
    columns = pg.swapaxes(xs, 0, 1)
    results = op(values, columns.flatten(1), **params)
    return pg.swapaxes(results.reshape((results.shape[0], *columns.shape[1:])), 0, 1)


def _transpose_product(g: Tensor, values: Tensor, x: Tensor, **params: Any) -> Sequence[Tensor]:
    return _sampled_product(g, x, **params), _apply_adjoint(sparse_matmul, values, g, **params)


def _batch_product(batched: Sequence[bool], values: Tensor, x: Tensor, **params: Any) -> Tensor:
    if not batched[0]:
        return _as_more_columns(sparse_matmul, values, x, params)
    axes = 0, 0 if batched[1] else None
    product: Tensor = pg.vmap(lambda *each: _multiply_entries(*each, **params), axes)(values, x)
    return product


sparse_matmul: Op = Bilinear(
    "sparse_matmul",
    _infer,
    _transpose_product,
    batch=_batch_product,
    decomposition=_multiply_entries,
    selects=True,
    max_plans=64,  # each keeps a pattern alive
)


def _is_singular_up_to_rounding(matrix: Any, factors: Any) -> bool:
    """Whether a few ulps of its entries would give it a null vector (Oettli and Prager, 1964).

    Unlike a condition number, this does not mistake a bad scaling for singularity.
    """
    eps, magnitudes = np.finfo(matrix.dtype).eps, abs(matrix)
    with np.errstate(all="ignore"):
        v = factors.solve((magnitudes @ irregular(matrix.shape[0])).astype(matrix.dtype))
        v[abs(v) < eps**0.5 * abs(v).max()] = 0  # what belongs to blocks that are regular
        return bool(
            np.isfinite(v).all() and (abs(matrix @ v) <= 8 * eps * (magnitudes @ abs(v))).all()
        )


def irregular(size: int) -> np.ndarray:
    """Numbers between 1 and 2, in which no structure of a matrix is likely to find its like."""
    return 1 + np.arange(1, size + 1) ** 2 * 0.6180339887498949 % 1


class _Factored(NamedTuple):
    pattern: Pattern
    values: np.ndarray
    factors: Any

    def is_of(self, values: np.ndarray, pattern: Pattern) -> bool:
        is_alike = self.values.dtype == values.dtype and self.pattern == pattern
        return is_alike and np.array_equal(self.values, values)


class _Factorizer:
    """SuperLU. It keeps the latest factors, as a solve's derivatives need the same ones.

    Radau alternates between two matrices, so one would not do. The tuple is replaced and never
    changed, so the worst that threads can do to each other is to factor a matrix again.
    """

    KEPT = 3

    def __init__(self) -> None:
        self._latest: tuple[_Factored, ...] = ()

    def solve(
        self, values: np.ndarray, b: np.ndarray, pattern: Pattern, transposed: bool
    ) -> np.ndarray:
        factors = self._factors(values, pattern) if b.size else None
        if factors is None:
            return np.full_like(b, np.nan)
        return np.asarray(factors.solve(b, "N" if transposed else "T"))

    def _factors(self, values: np.ndarray, pattern: Pattern) -> Any:
        """Of the transpose, whose columns are the pattern's rows. None if there are none."""
        from scipy.sparse.linalg import splu

        if found := next((it for it in self._latest if it.is_of(values, pattern)), None):
            self._latest = found, *(it for it in self._latest if it is not found)
            return found.factors
        self._latest, factors = self._latest[: self.KEPT - 1], None  # frees old factors first
        values = np.array(values, order="C")
        if np.isfinite(values).all():
            try:
                factors = splu(matrix := pattern.filled(values, transposed=True))
            except RuntimeError as error:
                if "singular" not in str(error):
                    raise
        if factors is not None and _is_singular_up_to_rounding(matrix, factors):
            factors = None
        self._latest = _Factored(pattern, values, factors), *self._latest[: self.KEPT - 1]
        return factors


def _solve_jvp(
    tangents: MaybeTensors, x: Tensor, values: Tensor, b: Tensor, **params: Any
) -> Tensor:
    of_values, of_b = tangents
    moved = None if of_values is None else -sparse_matmul(of_values, x, **params)
    return sparse_solve(values, total([of_b, moved]), **params)


def _solve_vjp(g: Tensor, x: Tensor, values: Tensor, b: Tensor, **params: Any) -> Sequence[Tensor]:
    of_b = _apply_adjoint(sparse_solve, values, g, **params)
    return -_sampled_product(of_b, x, **params), of_b


def _batch_solve(batched: Sequence[bool], values: Tensor, b: Tensor, **params: Any) -> Tensor:
    if not batched[0]:
        return _as_more_columns(sparse_solve, values, b, params)

    def solve(_: None, pair: Sequence[Tensor]) -> tuple[None, Tensor]:
        return None, sparse_solve(*pair, **params)

    solutions: Tensor = pg.scan(solve, None, broadcast_batch(batched, [values, b]))[1]
    return solutions


# A singular matrix gives NaN.
sparse_solve: Op = Op(
    "sparse_solve",
    _infer,
    promote=promote_all,
    jvp=_solve_jvp,
    vjp=_solve_vjp,
    batch=_batch_solve,
    host=_Factorizer().solve,
    max_plans=64,
)
