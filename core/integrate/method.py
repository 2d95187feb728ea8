"""What the adaptive driver needs of a Runge-Kutta method. The state is a vector; time ascends."""

from __future__ import annotations

import abc
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import plugrad as pg
from plugrad import Tensor

Field: TypeAlias = Callable[[Tensor, Tensor], Tensor]
"""`(t, y) -> dy/dt`."""
Slopes: TypeAlias = Sequence[Tensor]
"""dy/dt at each stage of a step."""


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


class Tolerance(NamedTuple):
    rtol: Tensor
    atol: Tensor

    def measure(self, change: Tensor, *states: Tensor) -> Tensor:
        """The root mean square of `change`, in units of the tolerance at these states."""
        size = functools.reduce(pg.maximum, map(abs, states))
        ratio = pg.where(change == 0, 0, abs(change) / (self.atol + self.rtol * size))
        return pg.sqrt(pg.mean(ratio * ratio))


def combine(weights: Iterable[float], terms: Iterable[Tensor]) -> Tensor:
    """Σ wᵢ termᵢ. Written out, it fuses into one loop and skips the zeros."""
    products = [float(w) * term for w, term in zip(weights, terms, strict=False) if w]
    total: Tensor = functools.reduce(operator.add, products)
    return total


def detached(f: Field) -> Field:
    """`f` with no derivative, by its arguments or by what it closes over."""
    return lambda t, y: f(t, y).detach()


class Method(abc.ABC):
    """A step of size h takes y to y + h Σ weightᵢ slopeᵢ."""

    weights: ClassVar[Sequence[float]]
    error_power: ClassVar[int]  # the error estimate shrinks as this power of h

    def outcome(self, step: Step) -> Tensor:
        """The state at the end of a step."""
        return step.y + (step.end - step.start) * combine(self.weights, step.slopes)

    def interpolate(self, step: Step, t: Tensor) -> Tensor:
        """The state at a time within a step."""
        elapsed, h = t - step.start, step.end - step.start
        return step.y + elapsed * self.mean_slope(step.slopes, elapsed / pg.where(h > 0, h, 1))

    @abc.abstractmethod
    def mean_slope(self, slopes: Slopes, fraction: Tensor) -> Tensor:
        """The mean of dy/dt over this first fraction of a step."""

    @abc.abstractmethod
    def after(
        self, f: Field, last: Step, tolerance: Tolerance
    ) -> Callable[[Tensor, Tensor], Attempt]:
        """`(h, whether a longer step was rejected) -> attempt` at the step that follows `last`.

        Attempts have no derivatives.
        """

    @abc.abstractmethod
    def with_derivatives(self, f: Field, last: Step, h: Tensor, slopes: Slopes) -> Slopes:
        """The `slopes` that an attempt found, as functions of `last` and of what `f` reads."""
