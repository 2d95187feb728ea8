"""Radau IIA of order 5, for stiff problems (Hairer and Wanner, Solving ODEs II, section IV.8).

The solution within a step is the cubic whose slope is f at three nodes. Those slopes solve
K = f(t + c h, y + h A K), by a Newton iteration that keeps the Jacobian J of the step's start.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad.integrate.method import (
    Attempt,
    Field,
    Method,
    Slopes,
    Step,
    Tolerance,
    combine,
    detached,
)
from plugrad.ops.linalg import solvers

_NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_SLOPE = np.linalg.inv(np.vander(_NODES, increasing=True))  # from K to a polynomial's coefficients
_MEAN_SLOPE = _SLOPE / [[1], [2], [3]]
_STAGES = np.vander(_NODES, 4, increasing=True)[:, 1:] @ _MEAN_SLOPE  # A


def _real_eigenbasis(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eig(matrix)
    _, real, paired = vectors.T[np.argsort(values.imag)]
    return np.column_stack([real.real, paired.real, paired.imag])


# In this basis A has blocks of one row and of two, so Newton's system splits into n and 2n rows.
_BASIS = _real_eigenbasis(_STAGES)
_TO_BASIS = np.linalg.inv(_BASIS)
_BLOCKS = (_TO_BASIS @ _STAGES @ _BASIS).tolist()

_MAX_ITERATIONS = 7
_ERROR_IF_DIVERGED = 10.0  # for which the driver halves the step


def _polynomial(to_coefficients: np.ndarray, slopes: Slopes, x: Any) -> Tensor:
    constant, linear, quadratic = (combine(row, slopes) for row in to_coefficients)
    value: Tensor = constant + x * (linear + x * quadratic)
    return value


def _defects(f: Field, t: Tensor, y: Tensor, h: Tensor, slopes: Slopes) -> list[Tensor]:
    stages = zip(_NODES.tolist(), _STAGES, slopes, strict=True)
    return [f(t + node * h, y + h * combine(row, slopes)) - slope for node, row, slope in stages]


def _solve(matrix: Tensor, b: Tensor) -> Tensor:
    """A singular matrix gives NaN, which rejects the step."""
    return solvers.solve(matrix, b[:, None])[:, 0]


class _NewtonSystem:
    """I - h A ⊗ J."""

    def __init__(self, h: Tensor, jacobian: Tensor) -> None:
        n, scaled = len(jacobian), h * jacobian
        rows = [pg.concat([entry * scaled for entry in row[1:]], axis=1) for row in _BLOCKS[1:]]
        self.single = pg.eye(n, dtype=h.dtype, device=h.device) - _BLOCKS[0][0] * scaled
        self.double = pg.eye(2 * n, dtype=h.dtype, device=h.device) - pg.concat(rows)

    def solve(self, defects: Slopes) -> list[Tensor]:
        first, *others = (combine(row, defects) for row in _TO_BASIS)
        pair = _solve(self.double, pg.concat(others)).reshape((2, first.size))
        parts = _solve(self.single, first), pair[0], pair[1]
        return [combine(row, parts) for row in _BASIS]


def _collocate(
    defects: Callable[[Slopes], Slopes],
    system: _NewtonSystem,
    guess: Slopes,
    measure: Callable[[Slopes], Tensor],
    rtol: Tensor,
) -> tuple[Slopes, Tensor, Tensor]:
    """The slopes without defects, whether they were found, and the number of iterations."""
    rounding = 10 * float(pg.finfo(rtol.dtype).eps) / rtol
    enough = pg.maximum(rounding, pg.minimum(0.03, pg.sqrt(rtol)))

    def iterate(state: Any) -> Any:
        _, _, slopes, previous, count = state
        changes = system.solve(defects(slopes))
        size = measure(changes)
        contracts = size < previous
        # At a steady rate, the changes still to come add up to size² / (previous - size).
        converged = (size <= rounding) | ((count > 0) & (size**2 < enough * (previous - size)))
        going = contracts & ~converged & (count + 1 < _MAX_ITERATIONS)
        return going, converged, list(map(pg.add, slopes, changes)), size, count + 1

    start = True, False, guess, pg.full_like(rtol, pg.inf), 0
    _, converged, slopes, _, count = pg.while_loop(lambda state: state[0], iterate, start)
    return slopes, converged, count


class Radau(Method):
    weights = tuple(_STAGES[-1])
    error_power = 4

    def mean_slope(self, slopes: Slopes, fraction: Tensor) -> Tensor:
        return _polynomial(_MEAN_SLOPE, slopes, fraction)

    def after(
        self, f: Field, last: Step, tolerance: Tolerance
    ) -> Callable[[Tensor, Tensor], Attempt]:
        t, y, last_h = last.end, self.outcome(last), last.end - last.start
        jacobian, f = pg.jacfwd(f, argnums=1)(t, y).detach(), detached(f)
        # An infinite entry, as of a square root at 0, would make every step size fail.
        jacobian = pg.where(pg.isfinite(jacobian), jacobian, 0)

        def attempt(h: Tensor, retried: Tensor) -> Attempt:
            def measure(changes: Slopes) -> Tensor:
                return tolerance.measure(h * pg.stack([combine(a, changes) for a in _STAGES]), y)

            system = _NewtonSystem(h, jacobian)
            beyond = (_polynomial(_SLOPE, last.slopes, 1 + c * h / last_h) for c in _NODES.tolist())
            slopes, converged, count = _collocate(
                lambda slopes: _defects(f, t, y, h, slopes),
                system,
                [pg.where(last_h > 0, slope, 0) for slope in beyond],
                measure,
                pg.min(tolerance.rtol),
            )

            def estimate(start: Tensor) -> Tensor:
                """From the defect at the start, damped so that stiff modes do not inflate it."""
                defect = f(t, start) - combine(_SLOPE[0], slopes)
                return _solve(system.single, _BLOCKS[0][0] * h * defect)

            reached, rough = y + h * combine(self.weights, slopes), estimate(y)
            error = tolerance.measure(rough, y, reached)
            in_doubt = retried & converged & (error > 1)
            error = pg.cond(
                in_doubt, lambda: tolerance.measure(estimate(y + rough), y, reached), lambda: error
            )
            evaluations = 3 * count + 1 + in_doubt
            return Attempt(slopes, pg.where(converged, error, _ERROR_IF_DIVERGED), evaluations)

        return attempt

    def with_derivatives(self, f: Field, last: Step, h: Tensor, slopes: Slopes) -> Slopes:
        y = self.outcome(last)
        known: Slopes = pg.custom_root(
            lambda slopes: _defects(f, last.end, y, h, slopes), slopes, lambda _, slopes: slopes
        )
        return known
