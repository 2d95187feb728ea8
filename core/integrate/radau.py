"""Radau IIA of order 5, for stiff problems (Hairer and Wanner, Solving ODEs II, section IV.8).

The solution within a step is the cubic whose slope is f at three nodes. Those slopes solve
K = f(t + c h, y + h A K), by a Newton iteration that keeps the Jacobian J of the step's start.
"""

from __future__ import annotations

import dataclasses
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
    advanced,
    as_factor,
    combine,
    rounding_of,
)
from plugrad.integrate.newton import Jacobian
from plugrad.ops.arithmetic import make_complex
from plugrad.sparse.pattern import Pattern

_NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_SLOPE = np.linalg.inv(np.vander(_NODES, increasing=True))  # from K to a polynomial's coefficients
_MEAN_SLOPE = _SLOPE / [[1], [2], [3]]
_STAGES = np.vander(_NODES, 4, increasing=True)[:, 1:] @ _MEAN_SLOPE  # A


def _eigenbasis(matrix: np.ndarray) -> tuple[float, complex, np.ndarray]:
    """The real eigenvalue, one of the complex pair, and a real basis of their spaces."""
    values, vectors = np.linalg.eig(matrix)
    _, real, paired = np.argsort(values.imag)
    basis = [vectors[:, real].real, vectors[:, paired].real, -vectors[:, paired].imag]
    return float(values[real].real), complex(values[paired]), np.column_stack(basis)


# In this basis, Newton's system of 3n rows splits into a real and a complex one of n.
_REAL, _COMPLEX, _BASIS = _eigenbasis(_STAGES)
_TO_BASIS = np.linalg.inv(_BASIS)

_MAX_ITERATIONS = 7
_ERROR_IF_DIVERGED = 10.0  # for which the driver halves the step


def _polynomial(to_coefficients: np.ndarray, slopes: Slopes, x: Any) -> Tensor:
    constant, linear, quadratic = (combine(row, slopes) for row in to_coefficients)
    value: Tensor = constant + x * (linear + x * quadratic)
    return value


def _points(t: Tensor, y: Tensor, h: Tensor, slopes: Slopes) -> list[tuple[Tensor, Tensor]]:
    stages = zip(_NODES.tolist(), _STAGES, strict=True)
    return [(t + node * h, advanced(y, h, row, slopes)) for node, row in stages]


class _NewtonSystem:
    """I - h A ⊗ J."""

    def __init__(self, h: Tensor, jacobian: Jacobian) -> None:
        self.single, self._paired = jacobian.solver(_REAL * h), jacobian.solver(_COMPLEX * h)

    def solve(self, defects: Slopes) -> list[Tensor]:
        first, second, third = (combine(row, defects) for row in _TO_BASIS)
        pair = self._paired(make_complex(second, third))
        parts = self.single(first), pg.real(pair), pg.imag(pair)
        return [combine(row, parts) for row in _BASIS]


def _collocate(
    defects: Callable[[Slopes], Slopes],
    system: _NewtonSystem,
    guess: Slopes,
    measure: Callable[[Slopes], Tensor],
    rtol: Tensor,
) -> tuple[Slopes, Tensor, Tensor]:
    """The slopes without defects, whether they were found, and the number of iterations."""
    rounding = rounding_of(rtol) / 10 / rtol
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


@dataclasses.dataclass(frozen=True)
class Radau(Method):
    pattern: Pattern | None  # of the Jacobian, if it is sparse

    weights = tuple(_STAGES[-1])
    error_power = 4
    quadrature = (0, *weights), (_REAL, *(-_REAL * _SLOPE[0]))

    def mean_slope(self, slopes: Slopes, fraction: Tensor) -> Tensor:
        return _polynomial(_MEAN_SLOPE, slopes, fraction)

    def after(
        self, f: Field, last: Step, tolerance: Tolerance
    ) -> Callable[[Tensor, Tensor], Attempt]:
        t, y, last_h = last.end, self.outcome(last), last.end - last.start
        is_first = pg.arange(y.shape[0], device=y.device)[:, None] == 0
        jacobian = Jacobian(lambda first: f(t, pg.where(is_first, first, y))[0], y[0], self.pattern)

        def attempt(duration: Tensor, retried: Tensor) -> Attempt:
            def defects(slopes: Slopes) -> Slopes:
                pairs = zip(_points(t, y, duration, slopes), slopes, strict=True)
                return [f(*point) - slope for point, slope in pairs]

            def measure(changes: Slopes) -> Tensor:
                return tolerance.measure(h * pg.stack([combine(a, changes) for a in _STAGES]), y)

            h, growth = as_factor(duration, y), as_factor(duration / last_h, y)
            system = _NewtonSystem(h, jacobian)
            beyond = (_polynomial(_SLOPE, last.slopes, 1 + c * growth) for c in _NODES.tolist())
            guess = [pg.where(last_h > 0, slope, 0) for slope in beyond]
            slopes, converged, count = _collocate(
                defects, system, guess, measure, pg.min(tolerance.rtol)
            )

            def estimate(start: Tensor) -> Tensor:
                """From the defect at the start, damped so that stiff modes do not inflate it."""
                return system.single(_REAL * h * (f(t, start) - combine(_SLOPE[0], slopes)))

            points, rough = [(t, y), *_points(t, y, duration, slopes)], estimate(y)
            reached = points[-1][1]
            error = tolerance.measure(rough, y, reached)
            in_doubt = retried & converged & (error > 1)
            error = pg.cond(
                in_doubt, lambda: tolerance.measure(estimate(y + rough), y, reached), lambda: error
            )
            error = pg.where(converged, error, _ERROR_IF_DIVERGED)
            return Attempt(slopes, error, 3 * count + 1 + in_doubt, points)

        return attempt
