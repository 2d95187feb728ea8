"""What the adaptive driver needs of a Runge-Kutta method.

Time ascends, and may be wider than the state. The state is a matrix: its first row is the solution,
and any others are sensitivities, whose equations have the same Jacobian.
"""

from __future__ import annotations

import abc
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import plugrad as pg
from plugrad import Tensor
from plugrad.engine import dtypes

Field: TypeAlias = Callable[[Tensor, Tensor], Tensor]
"""`(t, y) -> dy/dt`."""
Slopes: TypeAlias = Sequence[Tensor]
"""dy/dt at each stage of a step."""

_SAFETY, _MOST_SHRINKING, _MOST_GROWTH = 0.9, 0.2, 10.0


class Step(NamedTuple):
    """A step that has been taken."""

    start: Tensor
    end: Tensor
    y: Tensor  # at the start
    slopes: Slopes


class Attempt(NamedTuple):
    """A step that may yet be rejected."""

    slopes: Slopes
    error: Tensor  # in units of the tolerance
    evaluations: Any
    points: Sequence[tuple[Tensor, Tensor]]  # t and y, for the method's `quadrature`


class Tolerance(NamedTuple):
    rtol: Tensor
    atol: Tensor

    def measure(self, change: Tensor, *states: Tensor) -> Tensor:
        """The root mean square of `change` in its worst row, in units of the tolerance."""
        size = functools.reduce(pg.maximum, map(abs, states))
        allowed = self.atol + self.rtol * size
        if size.shape[0] > 1:  # a sensitivity may be nothing but the solution's rounding errors
            allowed = allowed + rounding_of(size) * size[0]
        ratio = pg.where(change == 0, 0, abs(change) / allowed)
        return pg.sqrt(pg.max(pg.mean(ratio * ratio, axis=-1)))


def rounding_of(x: Tensor) -> float:
    """The smallest relative error that a step can be held to."""
    return 100 * float(pg.finfo(x.dtype).eps)


def as_factor(number: Tensor, state: Tensor) -> Tensor:
    """A time or another real number, in a dtype that does not widen `state`."""
    dtype = dtypes.real_of(state.dtype)
    return number if number.dtype == dtype else number.astype(dtype)


def combine(weights: Iterable[float], terms: Iterable[Tensor]) -> Tensor:
    """Σ wᵢ termᵢ. Written out, it fuses into one loop and skips the zeros."""
    products = [float(w) * term for w, term in zip(weights, terms, strict=False) if w]
    total: Tensor = functools.reduce(operator.add, products)
    return total


def advanced(y: Tensor, h: Tensor, weights: Iterable[float], slopes: Slopes) -> Tensor:
    return y + as_factor(h, y) * combine(weights, slopes)


class Method(abc.ABC):
    """A step of size h takes y to y + h Σ weightᵢ slopeᵢ."""

    weights: ClassVar[Sequence[float]]
    error_power: ClassVar[int]  # the error estimate shrinks as this power of h
    quadrature: ClassVar[tuple[Sequence[float], Sequence[float]]]
    """The weights of an attempt's points in an integral over the step, and in its error."""

    def at_rest(self, f: Field, t: Tensor, y: Tensor) -> Step:
        """A step of size 0, for the first real one to follow."""
        return Step(t, t, y, [f(t, y)] * len(self.weights))

    def outcome(self, step: Step) -> Tensor:
        """The state at the end of a step."""
        if step.end is step.start:
            return step.y
        return advanced(step.y, step.end - step.start, self.weights, step.slopes)

    def interpolate(self, step: Step, elapsed: Tensor) -> Tensor:
        """The state so long after the start of a step."""
        h = step.end - step.start
        fraction = as_factor(elapsed / pg.where(h > 0, h, 1), step.y)
        return step.y + as_factor(elapsed, step.y) * self.mean_slope(step.slopes, fraction)

    def next_size(self, h: Tensor, error: Tensor, retried: Tensor) -> Tensor:
        """The size to try after an attempt of size `h`. Just after a rejection it does not grow."""
        factor = _SAFETY * error ** (-1 / self.error_power)
        factor = pg.where(factor > _MOST_SHRINKING, factor, _MOST_SHRINKING)  # also for NaN
        return h * pg.minimum(factor, pg.where(retried, 1, _MOST_GROWTH).astype(factor.dtype))

    @abc.abstractmethod
    def mean_slope(self, slopes: Slopes, fraction: Tensor) -> Tensor:
        """The mean of dy/dt over this first fraction of a step."""

    @abc.abstractmethod
    def after(
        self, f: Field, last: Step, tolerance: Tolerance
    ) -> Callable[[Tensor, Tensor], Attempt]:
        """`(h, whether a longer step was rejected) -> attempt` at the step that follows `last`."""
