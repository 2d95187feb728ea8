"""Adaptive steps. No loop here is ever differentiated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import plugrad as pg
from plugrad import Tensor
from plugrad.integrate.method import Step, as_factor
from plugrad.integrate.problem import Problem

_MOST_HALVINGS = 64


class Progress(NamedTuple):
    last: Step
    h: Tensor  # the size to try next
    steps: Tensor
    evaluations: Tensor
    is_stuck: Tensor  # no step was short enough, and `last` has size 0


def begin(problem: Problem) -> Progress:
    last = problem.method.at_rest(problem.f, problem.start, problem.y0)
    is_given, zero = problem.first_step > 0, pg.zeros((), pg.int64, device=last.y.device)
    h = pg.where(is_given, problem.first_step, _first_size(problem, last.slopes[0]))
    return Progress(last, h, zero, 2 - is_given.astype(pg.int64), zero > 0)


def _first_size(problem: Problem, slope: Tensor) -> Tensor:
    """From the sizes of y, y' and y'' (Hairer, Nørsett and Wanner, Solving ODEs I, II.4)."""
    y, measure = problem.y0, problem.tolerance.measure
    size, speed = measure(y, y), measure(slope, y)
    probe = pg.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed)
    probe = pg.minimum(probe, problem.end - problem.start)
    change = problem.f(problem.start + probe, y + as_factor(probe, y) * slope) - slope
    bend = measure(change, y) / probe
    largest = pg.where(bend > speed, bend, speed)
    h = pg.where(largest > 1e-15, (0.01 / largest) ** (1 / problem.method.error_power), 1e-6)
    return pg.minimum(100 * probe, h)


def shortest_step(t: Tensor) -> Tensor:
    limits = pg.finfo(t.dtype)
    return pg.maximum(10 * float(limits.eps) * abs(t), float(limits.smallest_normal))


def falls_short(problem: Problem, now: Progress, t: Tensor) -> Tensor:
    """Whether another step is needed to reach `t`, and possible."""
    return (now.last.end < t) & ~now.is_stuck & (now.steps < problem.max_steps)


def take_step(problem: Problem, now: Progress) -> Progress:
    method, t, shortest = problem.method, now.last.end, shortest_step(now.last.end)
    attempt = method.after(problem.f, now.last, problem.tolerance)

    def try_once(search: Any) -> Any:
        _, _, _, h, spent = search
        end, retried = pg.minimum(t + h, problem.end), spent > 0
        slopes, error, evaluations, _ = attempt(end - t, retried)
        return (
            error < 1,
            end,
            slopes,
            method.next_size(end - t, error, retried),
            spent + evaluations,
        )

    h = pg.minimum(pg.maximum(now.h, shortest), problem.max_step)
    found, end, slopes, h, spent = pg.while_loop(
        lambda search: ~search[0] & (search[3] >= shortest),
        try_once,
        (now.is_stuck, t, now.last.slopes, h, pg.zeros_like(now.steps)),
    )
    slopes = [pg.where(found, slope, 0) for slope in slopes]
    step = Step(t, pg.where(found, end, t), method.outcome(now.last), slopes)
    return Progress(step, h, now.steps + found, now.evaluations + spent, ~found)


def advance(problem: Problem, start: Progress, wanted: Callable[[Progress], Tensor]) -> Progress:
    return pg.while_loop(wanted, lambda now: take_step(problem, now), start)


def sample(problem: Problem, times: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The state at ascending times, NaN where none was reached; the steps; the evaluations."""

    def at_time(progress: Progress, t: Tensor) -> tuple[Progress, Tensor]:
        progress = advance(problem, progress, lambda now: falls_short(problem, now, t))
        last = progress.last
        y = pg.where(t > last.start, problem.method.interpolate(last, t - last.start), last.y)
        return progress, pg.where(t <= last.end, y, pg.nan)

    progress, y = pg.scan(at_time, begin(problem), times)
    return y, progress.steps, progress.evaluations


def bisect(is_past: Callable[[Tensor], Tensor], low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Neighbouring times around the one at which `is_past` turns true."""

    def halve(state: Any) -> Any:
        low, high, count = state
        middle = (low + high) / 2
        past = is_past(middle)
        return pg.where(past, low, middle), pg.where(past, middle, high), count + 1

    def is_wide(state: Any) -> Any:
        low, high, count = state
        return (low < (low + high) / 2) & ((low + high) / 2 < high) & (count < _MOST_HALVINGS)

    low, high, _ = pg.while_loop(is_wide, halve, (low, high, 0))
    return low, high
