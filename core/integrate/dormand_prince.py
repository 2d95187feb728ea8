"""The explicit 5(4) pair of Dormand and Prince (1980), with Shampine's interpolant (1986)."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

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
)

# The last stage is the end of the step, so its slope is the next step's first.
_NODES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1.0, 1.0)
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_QUARTIC = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)


@dataclasses.dataclass(frozen=True)
class DormandPrince(Method):
    weights = (*_STAGES[-1], 0)
    error_power = 5
    quadrature = weights, _ERROR

    def mean_slope(self, slopes: Slopes, fraction: Tensor) -> Tensor:
        """Hermite's cubic through both ends, and a quartic term that vanishes at both."""
        first, mean, rest = slopes[0], combine(self.weights, slopes), 1 - fraction
        bend = 2 * mean - first - slopes[-1] + rest * combine(_QUARTIC, slopes)
        return mean + rest * (first - mean + fraction * bend)

    def after(
        self, f: Field, last: Step, tolerance: Tolerance
    ) -> Callable[[Tensor, Tensor], Attempt]:
        def attempt(h: Tensor, _: Tensor) -> Attempt:
            y = self.outcome(last)
            points, slopes = [(last.end, y)], [last.slopes[-1]]
            for node, row in zip(_NODES, _STAGES, strict=True):
                points.append((last.end + node * h, advanced(y, h, row, slopes)))
                slopes.append(f(*points[-1]))
            error = as_factor(h, y) * combine(_ERROR, slopes)
            return Attempt(slopes, tolerance.measure(error, y, points[-1][1]), 6, points)

        return attempt
