"""Eigenvalue and singular value decompositions. `eigh` takes Hermitian matrices and tangents.

Values that rounding cannot tell apart are *tied*. They share their slopes equally, as ties in `max`
do, which is exact for any symmetric function of them. Their vectors have no derivative.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.autodiff import forward, reverse
from plugrad.engine.op import MaybeTensors, Rule, Tensors
from plugrad.engine.spec import Spec
from plugrad.ops.linalg.doubts import (
    anywhere,
    are_alike,
    nan_if_moved,
    rounding,
    unknown_slope,
    widened,
)
from plugrad.ops.linalg.factorizations import with_complement
from plugrad.ops.linalg.matrices import (
    MatrixOp,
    adjoint,
    as_column,
    as_row,
    hermitian_part,
    largest,
    on_diagonal,
    transposed,
)
from plugrad.ops.linalg.solvers import inv

if TYPE_CHECKING:
    from plugrad import Tensor


class _Ties(NamedTuple):
    """What is degenerate about a spectrum. The values are taken as a row."""

    pairs: Tensor  # whether values i and j are tied
    degenerate: Tensor  # the values whose vectors are lost
    alike: Tensor  # those of them at which a function may have slope 0 by coincidence
    lost: Sequence[Tensor | None]  # for each result, the elements that have no derivative
    zeros: Tensor | None = None  # the singular values that are 0 within rounding


def _paired(left: Tensor, right: Tensor) -> Tensor:
    """The diagonal of leftᴴ right, as a row."""
    return pg.sum(pg.conj(left) * right, axis=-2, keepdims=True)


def _errors(a: Tensor, left: Tensor, right: Tensor, residual: Tensor, scale: Tensor) -> Tensor:
    """How far each of the values, leftᴴ a right, may be off by rounding and by the algorithm.

    It goes by the elements of `a`, so that the small values of a graded matrix stay apart. Many
    roundings cancel, and so count for no more than one of `scale`.
    """
    sizes = pg.minimum(_paired(abs(left), abs(a) @ abs(right)), scale)
    return rounding(a) * sizes + abs(_paired(left, residual))


def _unitary_errors(a: Tensor, left: Tensor, values: Tensor, right: Tensor) -> Tensor:
    return _errors(a, left, right, a @ right - left * values, largest(values))


def _tied(values: Tensor, tolerance: Tensor) -> tuple[Tensor, Tensor]:
    """The tied pairs, and the values that are in one."""
    pairs = ~((abs(values - values.mT) > tolerance) | on_diagonal(values))
    return pairs, pg.any(pairs, axis=-2, keepdims=True)


def _shared(slopes: Tensor, ties: _Ties) -> Tensor:
    """The mean over each set of tied values. Where ties form a chain, it still keeps the sum."""
    counts = pg.sum(ties.pairs.astype(pg.real(slopes).dtype), axis=-2, keepdims=True) + 1
    moves = pg.where(ties.pairs, slopes.mT - slopes, 0) / pg.maximum(counts, counts.mT)
    return slopes + pg.sum(moves, axis=-2, keepdims=True)


def _over(x: Tensor, divisor: Tensor, left_out: Tensor) -> Tensor:
    return pg.where(left_out, 0, x / pg.where(left_out, 1, divisor))


def _over_gaps(x: Tensor, values: Tensor, ties: _Ties) -> Tensor:
    """x[i, j] / (values[j] - values[i]), and 0 on the diagonal and for ties."""
    return _over(x, values - values.mT, ties.pairs | on_diagonal(x))


class _Spectral(MatrixOp):
    """A decomposition into vectors, and the values that are result number `position`.

    Args:
        ties: `(a, *results) -> _Ties`.
        slopes: `(da, ties, *results) -> tangents`, which are finite also where they are lost.
        is_unitary: Whether the slope of a value reads no vectors but its own.
    """

    def __init__(
        self, name: str, infer: Rule, ties: Rule, slopes: Rule, position: int, is_unitary: bool
    ) -> None:
        super().__init__(name, infer, jvp=self._jvp, vjp=self._vjp, multiple=True)
        self._ties, self._slopes = ties, slopes
        self._position, self._is_unitary = position, is_unitary

    def _examine(self, a: Tensor, out: Tensors) -> tuple[list[Tensor], _Ties]:
        results = [as_row(x) if i == self._position else x for i, x in enumerate(out)]
        return results, self._ties(a.detach(), *(x.detach() for x in results))

    def _tangents(self, da: Tensor, ties: _Ties, results: Tensors) -> list[Tensor]:
        tangents = [
            tangent if lost is None else nan_if_moved(tangent, lost, da)
            for tangent, lost in zip(self._slopes(da, ties, *results), ties.lost, strict=True)
        ]
        tangents[self._position] = tangents[self._position][..., 0, :]
        return tangents

    def _jvp(self, tangents: Tensors, out: Tensors, a: Tensor, **params: Any) -> Tensors:
        results, ties = self._examine(a, out)
        return self._tangents(tangents[0], ties, _marked(results, ties))

    def _vjp(self, gs: MaybeTensors, out: Tensors, a: Tensor, **params: Any) -> Tensor:
        results, ties = self._examine(a, out)
        gs, g = list(gs), gs[self._position]
        if g is not None:  # at a tie, a function of the values has a curvature that g cannot show
            g = gs[self._position] = unknown_slope(g, ties.alike[..., 0, :])
        if g is None or sum(other is not None for other in gs) > 1:
            # In V f(w) Vᴴ, an f(w) of 0 hides from their cotangent that the vectors are used.
            results, doubtful = _marked(results, ties), ties.alike
        else:
            # A singular value of 0 is a kink, unless the function around it has slope 0.
            doubtful = (results[self._position] == 0) & (ties.zeros is not None)
            if self._is_unitary:
                results = _frozen(results, ties, ~anywhere(ties.degenerate & (as_row(g) != 0)))
        gradient = transposed(lambda da: self._tangents(da, ties, results), a, gs)
        if g is None:
            return gradient
        return nan_if_moved(gradient, anywhere(doubtful), pg.where(doubtful, as_row(g), 0))


def _marked(results: Tensors, ties: _Ties) -> list[Tensor]:
    """For a rule to read, so that its own derivative cannot take a chance 0 for no use of them."""
    return [
        x if lost is None else unknown_slope(x, lost & anywhere(ties.alike))
        for x, lost in zip(results, ties.lost, strict=True)
    ]


def _frozen(results: Tensors, ties: _Ties, is_unused: Tensor) -> list[Tensor]:
    """For a rule to read, so that the NaN in unused vectors stays out of its own derivative."""
    return [
        x if lost is None else pg.where(lost & is_unused, x.detach(), x)
        for x, lost in zip(results, ties.lost, strict=True)
    ]


def _eigh_ties(a: Tensor, values: Tensor, vectors: Tensor) -> _Ties:
    errors = _unitary_errors(a, vectors, values, vectors)
    pairs, tied = _tied(values, errors + errors.mT)
    return _Ties(pairs, tied, tied & are_alike(values), [None, tied])


def _eigh_slopes(da: Tensor, ties: _Ties, values: Tensor, vectors: Tensor) -> Tensors:
    moved = da @ vectors
    turn = vectors @ _over_gaps(adjoint(vectors) @ moved, values, ties)
    return _shared(pg.real(_paired(vectors, moved)), ties), turn


def _infer_eigh(a: Spec) -> tuple[Spec, Spec]:
    return a.like(a.shape[:-1], dtypes.real_of(a.dtype)), a.like()


eigh = _Spectral("eigh", _infer_eigh, _eigh_ties, _eigh_slopes, position=0, is_unitary=True)
eigvalsh = MatrixOp("eigvalsh", None, decomposition=eigh)


def _eig_ties(a: Tensor, values: Tensor, vectors: Tensor) -> _Ties:
    left = adjoint(inv(vectors))
    conditions = pg.sqrt(pg.real(_paired(left, left)))
    errors = _errors(a, left, vectors, a @ vectors - vectors * values, conditions * largest(a))
    # First order falls short near a defective value, and is boundless at one: go by the other.
    errors = 4 * errors / conditions * pg.minimum(conditions, conditions.mT)
    pairs, tied = _tied(values, errors + errors.mT)
    # Such a value's vectors are all but parallel, and no basis for the slopes of the others.
    defective = tied & ~(conditions < rounding(a) ** -0.25)
    return _Ties(pairs, tied, tied & are_alike(values), [defective, tied | anywhere(defective)])


def _eig_slopes(da: Tensor, ties: _Ties, values: Tensor, vectors: Tensor) -> Tensors:
    inverse, moved = inv(vectors), da @ vectors
    turn = vectors @ _over_gaps(inverse @ moved, values, ties)
    # As in LAPACK, each vector keeps unit length and its largest component stays real.
    stretch = pg.real(_paired(vectors, turn))
    if da.size:
        rows = as_column(pg.arange(da.shape[-1], device=da.device))
        is_largest = rows == pg.argmax(pg.abs(vectors), axis=-2, keepdims=True)
        relative = _over(turn, vectors, ~is_largest)
        stretch = stretch + 1j * pg.imag(pg.sum(relative, axis=-2, keepdims=True))
    return _shared(_paired(adjoint(inverse), moved), ties), turn - vectors * stretch


def _infer_eig(a: Spec) -> tuple[Spec, Spec]:
    dtype = dtypes.complex_of(a.dtype)
    return a.like(a.shape[:-1], dtype), a.like(dtype=dtype)


eig = _Spectral("eig", _infer_eig, _eig_ties, _eig_slopes, position=0, is_unitary=False)


def _svd_ties(a: Tensor, left: Tensor, s: Tensor, vh: Tensor) -> _Ties:
    (m, n), k = a.shape[-2:], s.shape[-1]
    errors = _unitary_errors(a, left[..., :k], s, adjoint(vh)[..., :k])
    (pairs, tied), zeros = _tied(s, errors + errors.mT), s <= errors
    # A value of 0 leaves its vector on the longer side free, and the phase of a complex one.
    free_u = zeros & (m > n or (m == n and a._spec.kind == "c"))
    free_v = zeros & (n > m)
    lost = [
        widened(tied | free_u, anywhere(zeros), left),
        None,
        widened(tied | free_v, anywhere(zeros), vh.mT).mT,
    ]
    free = free_u | free_v
    return _Ties(pairs, tied | free, (tied & are_alike(s)) | (free & (s == 0)), lost, zeros)


def _svd_slopes(da: Tensor, ties: _Ties, left: Tensor, s: Tensor, vh: Tensor) -> Tensors:
    (m, n), right, zeros = da.shape[-2:], adjoint(vh), ties.zeros
    assert zeros is not None
    u, v = left[..., : min(m, n)], right[..., : min(m, n)]
    moved = da @ v
    rotated = adjoint(u) @ moved
    # The Hermitian part turns U and V together, and the rest turns them against each other.
    hermitian = hermitian_part(rotated)
    together = _over_gaps(hermitian, s, ties)
    against = _over(rotated - hermitian, s + s.mT, zeros & zeros.mT)
    du, dv = u @ (together + against), v @ (together - against)
    if m > n:
        du = du + _over(moved - u @ rotated, s, zeros)
    if n > m:
        dv = dv + _over(adjoint(da) @ u - v @ adjoint(rotated), s, zeros)
    ds = _shared(pg.real(_paired(u, moved)), ties)
    return with_complement(left, du), ds, adjoint(with_complement(right, dv))


def _infer_svd(a: Spec, full_matrices: bool) -> Sequence[Spec]:
    *stack, m, n = a.shape
    k = min(m, n)
    return (
        a.like((*stack, m, m if full_matrices else k)),
        a.like((*stack, k), dtypes.real_of(a.dtype)),
        a.like((*stack, n if full_matrices else k, n)),
    )


svd = _Spectral("svd", _infer_svd, _svd_ties, _svd_slopes, position=1, is_unitary=True)
svdvals = MatrixOp("svdvals", None, decomposition=lambda a: svd.apply(a, full_matrices=False)[1])


def _without_zeros(a: Tensor) -> list[Tensor]:
    u, s, vh = svd.apply(a, full_matrices=False)
    errors = _unitary_errors(a, u, as_row(s), adjoint(vh))
    return [pg.where(s <= errors[..., 0, :], 0, s)]


# `svdvals` for a norm: a value that is 0 within rounding is at the kink, where the slope is 0.
kinked_svdvals = MatrixOp(
    "kinked_svdvals",
    None,
    decomposition=svdvals,
    jvp=lambda tangents, out, a: forward.push(_without_zeros, [a], tangents)[1][0],
    vjp=lambda g, out, a: reverse.linearize(_without_zeros, [a], [True])[1]([g]),
)
