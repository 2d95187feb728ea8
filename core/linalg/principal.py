"""The principal square root and logarithm of a matrix, and its polar decomposition.

These are smooth where eigenvalues repeat, though the eigenvectors are not. So their derivatives
come from Sylvester's equation, and none from a factorization or from the steps of Newton's method.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

import plugrad as pg
from plugrad.engine.autocast import without_autocast
from plugrad.engine.autodiff import forward
from plugrad.engine.kinds import total
from plugrad.engine.op import MaybeTensors, Tensors
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.linalg.newton import middle_angle, square_roots, sylvester, unitary_factor
from plugrad.linalg.norms import vector_norm
from plugrad.linalg.operands import as_finite_matrices, as_matrices
from plugrad.ops.linalg.doubts import is_singular, rounding
from plugrad.ops.linalg.matrices import (
    MatrixOp,
    adjoint,
    as_column,
    as_row,
    hermitian_part,
    identity_like,
    largest,
)
from plugrad.ops.linalg.solvers import inv, solve
from plugrad.ops.linalg.spectra import svd

Method = Callable[[Tensor], Tensor]


class PolarResult(NamedTuple):
    u: Tensor
    p: Tensor


def _unless_singular(x: Tensor, a: Tensor) -> Tensor:
    return x + pg.where(is_singular(a, inv(a.detach())), math.nan, pg.zeros_like(x))


def _by_either(quick: Method, safe: Method, a: Tensor) -> Tensor:
    """`quick(a)`, or `safe(a)` for the matrices that are singular or on which it fails."""
    x = quick(_unless_singular(a, a))
    failed = pg.isnan(x)
    return pg.cond(pg.any(failed), lambda: pg.where(failed, safe(a), x), lambda: x)


def _unless_root(root: Tensor, a: Tensor) -> Tensor:
    """Next to the negative axis, rounding may steer the iteration to another matrix's root."""
    is_root = largest(root @ root - a) <= rounding(a) ** (1 / 3) * largest(a)
    return pg.where(is_root, root, math.nan)


_regular_root = MatrixOp(
    "regular_sqrtm",
    lambda a: a.like(),
    decomposition=lambda a: _unless_root(square_roots(a)[0], a),
    jvp=lambda tangents, root, a: sylvester(root, tangents[0]),
)


def _singular_root(a: Tensor) -> Tensor:
    """If A = B C with factors of full rank, then B (C B)^(-1/2) C is its root."""
    u, s, vh = svd.apply(a, full_matrices=False)
    kept = s > rounding(a) * vector_norm(s, axis=-1, keepdims=True)
    halves = pg.where(kept, pg.sqrt(s), 0)
    b, c = u * as_row(halves), vh * as_column(halves)
    padding = identity_like(a) * as_row(pg.where(s[..., :1] > 0, s[..., :1], 1))
    core = pg.where(as_row(kept), c @ b, padding)
    return _unless_root(b @ square_roots(core)[1] @ c, a)


def _root_off_axis(a: Tensor) -> Tensor:
    return _by_either(_regular_root, _singular_root, a)


def _root(a: Tensor) -> Tensor:
    if not a.size:
        return a
    if a._spec.kind != "c":
        return _root_off_axis(a)
    angle = middle_angle(a)
    return _root_off_axis(a * pg.exp(-1j * angle)) * pg.exp(0.5j * angle)


_sqrtm = MatrixOp(
    "sqrtm",
    lambda a: a.like(),
    decomposition=_root,
    jvp=lambda tangents, root, a: sylvester(_unless_singular(root, a), tangents[0]),
)


def _log_near_identity(offset: Tensor) -> Tensor:
    """log(I + X) = ∫₀¹ (I + tX)⁻¹ X dt by Gauss's rule, for a norm of X up to 1/2.

    The pole at t = -2 lets each node divide the error by (3 + √8)², which is 34.
    """
    nodes, weights = np.polynomial.legendre.leggauss(math.ceil(-math.log(rounding(offset), 34)) + 1)
    t, weight = (
        pg.asarray(x[:, None, None] / 2, offset.dtype, device=offset.device)
        for x in (nodes + 1, weights)
    )
    offset = offset[..., None, :, :]
    terms = solve.broadcasting(identity_like(offset) + t * offset, offset)
    return pg.sum(weight * terms, axis=-3)


def _log_off_axis(a: Tensor) -> Tensor:
    """log A = 2ᵏ log A^(1/2ᵏ), with as many roots as bring A near the identity."""
    identity = identity_like(a)

    def is_far(x: Tensor) -> Tensor:
        return largest(pg.sum(abs(x - identity), axis=-1, keepdims=True)) > 0.5

    def step(state: Any) -> Any:
        x, factor = state
        far = is_far(x)
        root = _regular_root(pg.where(far, x, identity))
        return pg.where(far, root, x), pg.where(far, 2 * factor, factor)

    start = _unless_singular(a, a), pg.ones_like(largest(a))
    x, factor = pg.while_loop(lambda state: pg.any(is_far(state[0])), step, start)
    return factor * _log_near_identity(x - identity)


def _log(a: Tensor, *directions: Tensor) -> Tensor:
    if not a.size:
        return a
    if directions:
        _, [slope] = forward.push(lambda a: [_log(a, *directions[1:])], [a], directions[:1])
        return cast(Tensor, slope)
    if a._spec.kind != "c":
        return _log_off_axis(a)
    angle = middle_angle(a.detach())
    return _log_off_axis(a * pg.exp(-1j * angle)) + 1j * angle * identity_like(a)


def _log_varied(place: int, change: Tensor, operands: Tensors) -> Tensor:
    """The derivative in the operand at `place`. Each direction enters linearly."""
    if place == 0:
        return _logm(*operands, change)
    return _logm(*operands[:place], change, *operands[place + 1 :])


def _log_jvp(tangents: MaybeTensors, out: Tensor, *operands: Tensor) -> Tensor | None:
    return total([_log_varied(i, t, operands) for i, t in enumerate(tangents) if t is not None])


def _log_vjp(g: Tensor, out: Tensor, *operands: Tensor) -> Tensors:
    """trace(Gᴴ Dᵏlog(A)[E₁, …, Eₖ]) is symmetric in Gᴴ and the directions."""
    return [adjoint(_log_varied(place, adjoint(g), operands)) for place in range(len(operands))]


# `(a, *directions) ->` the logarithm, differentiated along each direction.
_logm: MatrixOp = MatrixOp(
    "logm", lambda a, *directions: a.like(), decomposition=_log, jvp=_log_jvp, vjp=_log_vjp
)


def _unitary_from_svd(a: Tensor) -> Tensor:
    u, _, vh = svd.apply(a, full_matrices=False)
    return u @ vh


def _unitary(a: Tensor) -> Tensor:
    if a.shape[-2] != a.shape[-1] or not a.size:
        return _unitary_from_svd(a)
    return _by_either(unitary_factor, _unitary_from_svd, a)


def _unitary_slope(da: Tensor, u: Tensor, a: Tensor) -> Tensor:
    """With A = U P, the turn Ω = Uᴴ dU is skew-Hermitian, and P Ω + Ω P = Uᴴ dA - dAᴴ U."""
    m, n = a.shape[-2:]
    if m < n:
        return adjoint(_unitary_slope(adjoint(da), adjoint(u), adjoint(a)))
    p, rotated = hermitian_part(adjoint(u) @ a), adjoint(u) @ da
    p = _unless_singular(p, p)
    du = u @ sylvester(p, rotated - adjoint(rotated))
    return du + (da - u @ rotated) @ inv(p) if m > n else du


_polar = MatrixOp(
    "polar",
    lambda a: a.like(),
    decomposition=_unitary,
    jvp=lambda tangents, u, a: _unitary_slope(tangents[0], u, a),
)


def sqrtm(A: ArrayLike) -> Tensor:
    """The X with X @ X = A whose eigenvalues have no negative real part.

    The result has the dtype of `A`, so a real matrix with a negative eigenvalue gives NaN; pass
    it as a complex one. A singular matrix, such as a covariance of few samples, has a root but no
    derivative, which is NaN. Repeated eigenvalues do no harm.

    >>> pg.round(pg.linalg.sqrtm(pg.tensor([[4.0, 5.0], [0.0, 9.0]])), decimals=9).tolist()
    [[2.0, 1.0], [0.0, 3.0]]
    """
    return _sqrtm(as_matrices("sqrtm", A, square=True))


def logm(A: ArrayLike) -> Tensor:
    """The X with expm(X) = A whose eigenvalues have imaginary parts above -π and up to π.

    The result has the dtype of `A`, so a real matrix with a negative eigenvalue gives NaN; pass
    it as a complex one. A singular matrix gives NaN too. Repeated eigenvalues do no harm.

    >>> pg.round(pg.linalg.logm(pg.tensor([[1.0, 3.0], [0.0, 1.0]])), decimals=9).tolist()
    [[0.0, 3.0], [0.0, 0.0]]
    """
    return _logm(as_matrices("logm", A, square=True))


@without_autocast
def polar(a: ArrayLike, side: str = "right") -> PolarResult:
    """`u` with orthonormal columns or rows, and positive semidefinite `p`, with u @ p = a.

    With `side="left"`, p @ u = a. Derivatives need full rank, and are NaN below it. Repeated
    singular values do no harm.

    >>> u, p = pg.linalg.polar(pg.tensor([[0.0, -3.0], [2.0, 0.0]]))
    >>> pg.round(p, decimals=9).tolist()
    [[2.0, 0.0], [0.0, 3.0]]
    """
    if side not in ("right", "left"):
        raise ValueError(f"polar: side must be 'right' or 'left', got {side!r}")
    a = as_finite_matrices("polar", a)
    u = _polar(a)
    return PolarResult(u, hermitian_part(adjoint(u) @ a if side == "right" else a @ adjoint(u)))
