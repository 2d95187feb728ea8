"""Newton's iteration for the sign of a matrix, S ← (μS + (μS)⁻¹) / 2, in the block forms that give
square roots, polar factors and their derivatives. See Higham's "Functions of Matrices", 5 to 8.

It needs only inverses and products, and repeated eigenvalues are nothing special to it. The factor
μ brings S and its inverse to one size, so that about six steps serve any condition number.
"""

from __future__ import annotations

import math
from typing import Any

import plugrad as pg
from plugrad.engine.kinds import total
from plugrad.engine.op import MaybeTensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.linalg.doubts import rounding
from plugrad.ops.linalg.matrices import MatrixOp, adjoint, identity_like, largest
from plugrad.ops.linalg.solvers import inv
from plugrad.ops.linalg.spectra import eig

_MAX_STEPS = 60  # at worst, a step doubles an eigenvalue's angle from the axis that it must leave


def _balance(x: Tensor, y: Tensor) -> Tensor:
    """The μ that gives μX and Y / μ one size."""
    return pg.sqrt(largest(y)) / pg.sqrt(largest(x))


def _last_error(x: Tensor) -> float:
    """An error that one more step, which squares it, takes below rounding."""
    return math.sqrt(rounding(x)) / 8


def middle_angle(a: Tensor) -> Tensor:
    """The angle halfway between those of the outermost eigenvalues of a complex matrix.

    Turning back by it takes them off the negative axis, whose angle is π and not -π.
    """
    values = eig(a)[..., None, :]
    angles = pg.atan2(pg.imag(values), pg.real(values))
    is_real = abs(pg.imag(values)) <= a.shape[-1] * rounding(a) * largest(values)
    angles = pg.where(is_real & (angles < rounding(a) ** 0.5 - math.pi), math.pi, angles)
    return (pg.max(angles, axis=-1, keepdims=True) + pg.min(angles, axis=-1, keepdims=True)) / 2


def square_roots(a: Tensor) -> tuple[Tensor, Tensor]:
    """The principal root of `a` and its inverse, which are the corners of the sign of
    [[0, A], [I, 0]] (Denman and Beavers). They are NaN for an eigenvalue on the axis up to 0.
    """
    identity = identity_like(a)

    def unfinished(state: Any) -> Tensor:
        *_, going, count = state
        return pg.any(going) & (count < _MAX_STEPS)

    def step(state: Any) -> Any:
        y, z, before, going, count = state
        y_inverse, z_inverse, error = inv(y), inv(z), largest(y @ z - identity)
        mu = pg.sqrt(_balance(z, y_inverse) * _balance(y, z_inverse))
        y = pg.where(going, (mu * y + z_inverse / mu) / 2, y)
        z = pg.where(going, (mu * z + y_inverse / mu) / 2, z)
        # This step has squared the error, unless rounding keeps it from falling.
        is_stalled = (error < 0.01) & (error > before / 2)
        going = going & (error > _last_error(a)) & ~is_stalled
        return y, z, error, going, count + 1

    unknown = pg.full_like(largest(a), math.inf)
    y, z, _, going, _ = pg.while_loop(unfinished, step, (a, identity, unknown, unknown > 0, 0))
    return pg.where(going, math.nan, y), pg.where(going, math.nan, z)


def unitary_factor(a: Tensor) -> Tensor:
    """The U of a regular A = U P, which is a corner of the sign of [[0, A], [Aᴴ, 0]]."""

    def unfinished(state: Any) -> Tensor:
        _, change, count = state
        return pg.any(change > _last_error(a)) & (count < _MAX_STEPS)

    def step(state: Any) -> Any:
        u, _, count = state
        inverse = adjoint(inv(u))
        mu = _balance(u, inverse)
        u, inverse = mu * u, inverse / mu
        change = pg.sqrt(pg.sum(abs(u - inverse) ** 2, axis=(-2, -1), keepdims=True))
        return (u + inverse) / 2, change, count + 1

    return pg.while_loop(unfinished, step, (a, pg.full_like(largest(a), math.inf), 0))[0]


def _sylvester_by_sign(a: Tensor, c: Tensor) -> Tensor:
    """The sign of [[A, C], [0, -A]] is [[I, 2X], [0, -I]] (Roberts)."""
    if not a.size:
        return c
    if a._spec.kind == "c":
        turn = pg.exp(-1j * middle_angle(a))
        a, c = a * turn, c * turn
    identity = identity_like(a)

    def unfinished(state: Any) -> Tensor:
        a, _, count = state
        return pg.any(abs(a - identity) > rounding(a)) & (count < _MAX_STEPS)

    def step(state: Any) -> Any:
        a, c, count = state
        inverse = inv(a)
        mu = _balance(a, inverse)
        a, c, inverse = mu * a, mu * c, inverse / mu
        return (a + inverse) / 2, (c + inverse @ c @ inverse) / 2, count + 1

    sign, c, _ = pg.while_loop(unfinished, step, (a, c, 0))
    is_done = pg.all(abs(sign - identity) <= rounding(a), axis=(-2, -1), keepdims=True)
    return pg.where(is_done, c / 2, math.nan)


def _sylvester_jvp(tangents: MaybeTensors, x: Tensor, a: Tensor, c: Tensor) -> Tensor:
    da, dc = tangents
    return sylvester(a, total([dc, None if da is None else -(da @ x + x @ da)]))


def _sylvester_vjp(g: Tensor, x: Tensor, a: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    gc = sylvester(adjoint(a), g)
    return -(gc @ adjoint(x) + adjoint(x) @ gc), gc


# `(a, c) ->` the X with A X + X A = C, for an A that is a principal square root.
sylvester: MatrixOp = MatrixOp(
    "sylvester",
    lambda a, c: c.like(),
    decomposition=_sylvester_by_sign,
    jvp=_sylvester_jvp,
    vjp=_sylvester_vjp,
)
