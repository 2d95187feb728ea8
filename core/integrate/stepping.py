"""Adaptive stepping, arranged so that only accepted steps are differentiated.

Each turn of the loop takes the step that the turn before it found, and then searches for the
next on detached values. So derivatives see no rejected step, and no change in a step's size.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import plugrad as pg
from plugrad import Tensor
from plugrad.integrate.method import Field, Method, Slopes, Step, Tolerance

_SAFETY, _MOST_SHRINKING, _MOST_GROWTH = 0.9, 0.2, 10.0


class Search(NamedTuple):
    """The search for one step."""

    found: Any
    end: Tensor
    slopes: Slopes
    h: Tensor  # the size to try next
    evaluations: Any  # since the start


class Progress(NamedTuple):
    last: Step
    ahead: Search
    count: Any  # of steps taken


class Stepper(NamedTuple):
    """An initial value problem from `start` up to `end`, neither of which has a derivative."""

    method: Method
    f: Field
    y0: Tensor
    start: Tensor
    end: Tensor
    tolerance: Tolerance
    max_step: Tensor
    max_steps: int

    def begin(self, first_step: Tensor | None) -> Progress:
        """Before a step of size 0, whose turn of the loop searches for the first real one."""
        y = self.y0
        slopes = [self.f(self.start, y)] * len(self.method.weights)
        h = self._first_size(y.detach(), slopes[0].detach()) if first_step is None else first_step
        ahead = Search(True, self.start, pg.stop_gradient(slopes), h, 1 + (first_step is None))
        return Progress(Step(self.start, self.start, y, slopes), ahead, -1)

    def advance(self, progress: Progress, wanted: Callable[[Progress], Tensor]) -> Progress:
        """Take steps while they are `wanted` and possible."""

        def going(now: Progress) -> Any:
            possible = now.ahead.found & (now.last.end < self.end) & (now.count < self.max_steps)
            return possible & (wanted(now) | (now.count < 1))

        def take(now: Progress) -> Progress:
            last, ahead, count = now
            slopes = self.method.with_derivatives(self.f, last, ahead.end - last.end, ahead.slopes)
            step = Step(last.end, ahead.end, self.method.outcome(last), slopes)
            return Progress(step, self._search(pg.stop_gradient(step), ahead), count + 1)

        # Reverse mode reserves room for every turn of a loop, so this is a loop of short loops.
        turns = math.isqrt(self.max_steps) + 1

        def take_several(now: Progress) -> Any:
            stop = now.count + turns
            return pg.while_loop(lambda p: going(p) & (p.count < stop), take, now, max_steps=turns)

        advanced: Progress = pg.while_loop(going, take_several, progress, max_steps=turns)
        return advanced

    def _first_size(self, y: Tensor, slope: Tensor) -> Tensor:
        """From the sizes of y, y' and y'' (Hairer, Nørsett and Wanner, Solving ODEs I, II.4)."""
        size, speed = self.tolerance.measure(y, y), self.tolerance.measure(slope, y)
        probe = pg.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed)
        probe = pg.minimum(probe, self.end - self.start)
        change = self.f(self.start + probe, y + probe * slope).detach() - slope
        bend = self.tolerance.measure(change, y) / probe
        largest = pg.where(bend > speed, bend, speed)
        h = pg.where(largest > 1e-15, (0.01 / largest) ** (1 / self.method.error_power), 1e-6)
        return pg.minimum(100 * probe, h)

    def _longest(self, last: Step) -> Tensor:
        """The longest step allowed after `last`.

        A solution that rests at its initial value shows no error for any step, but its
        derivatives do move. They get 80 steps at rtol=1e-3, and 800 at 1e-8.
        """
        span, y = self.end - self.start, self.method.outcome(last)
        drift = abs(y - self.y0.detach()) + span * abs(last.slopes[-1])
        cautious = pg.minimum(self.max_step, span * pg.min(self.tolerance.rtol) ** 0.2 / 20)
        return pg.where(self.tolerance.measure(drift, y) < 1, cautious, self.max_step)

    def _search(self, last: Step, before: Search) -> Search:
        t, limits = last.end, pg.finfo(last.end.dtype)
        shortest = pg.maximum(10 * float(limits.eps) * abs(t), float(limits.smallest_normal))
        attempt = self.method.after(self.f, last, self.tolerance)

        def going(search: Search) -> Any:
            return ~search.found & (search.h >= shortest) & (t < self.end)

        def try_once(search: Search) -> Search:
            end = pg.minimum(t + search.h, self.end)
            retried = search.evaluations > before.evaluations
            slopes, error, evaluations = attempt(end - t, retried)
            factor = _SAFETY * error ** (-1 / self.method.error_power)
            factor = pg.where(factor > _MOST_SHRINKING, factor, _MOST_SHRINKING)  # also for NaN
            factor = pg.minimum(factor, _MOST_GROWTH)
            h = (end - t) * pg.where(retried, pg.minimum(factor, 1), factor)
            return Search(error < 1, end, slopes, h, search.evaluations + evaluations)

        h = pg.minimum(pg.maximum(before.h, shortest), self._longest(last))
        start = before._replace(found=pg.zeros_like(before.found), h=h)
        search: Search = pg.while_loop(going, try_once, start)
        return search
