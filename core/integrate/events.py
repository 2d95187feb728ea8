"""Events: finding the times at which a function of t and y changes sign, and their derivatives."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import plugrad as pg
from plugrad import Tensor
from plugrad.integrate.method import Step
from plugrad.integrate.problem import Problem, Traced
from plugrad.integrate.solution import sample_unsorted
from plugrad.integrate.stepping import Progress, begin, bisect, falls_short, take_step
from plugrad.ops.arithmetic import masked_multiply

_SMALL = 1e-3  # beside its change over the step, an event function is this small at a true root


class Event(NamedTuple):
    function: Traced
    direction: float  # of the crossings that count, or 0 for both
    terminal: int  # the occurrence that ends the solve, or 0 for none
    room: int  # for so many occurrences

    def at(self, problem: Problem, t: Tensor, y: Tensor) -> Tensor:
        return self.function(problem.sign * t, y)


class Log(NamedTuple):
    """What has been seen of one event."""

    value: Tensor  # of its function, at the end of the last step
    seen: Tensor  # how many times
    times: Tensor  # the start of the problem, where there is no occurrence
    is_jump: Tensor  # the function changed its sign without passing through 0


class Survey(NamedTuple):
    """What one pass over the steps finds. It has no derivatives."""

    progress: Progress
    ends: Tensor  # of the first steps, beginning with the start
    logs: Sequence[Log]
    stop: Tensor  # the time of a terminal event, or infinity


def survey(problem: Problem, events: Sequence[Event], rows: int) -> Survey:
    """Step to the end or to a terminal event, and keep the ends of so many `rows` of steps."""
    problem, events = pg.stop_gradient((problem, events))

    def step(now: Survey) -> Survey:
        progress = take_step(problem, now.progress)
        now.ends[pg.minimum(progress.steps, rows)] = progress.last.end
        pairs = list(zip(events, now.logs, strict=True))
        found = [_crossing(problem, event, log.value, progress) for event, log in pairs]
        stops = [
            pg.where(log.seen + 1 == event.terminal, t, pg.inf)
            for (event, log), (_, t, _) in zip(pairs, found, strict=True)
        ]
        stop, logs = functools.reduce(pg.minimum, stops, now.stop), []
        for (event, log), (value, t, is_jump) in zip(pairs, found, strict=True):
            occurs = (t <= stop) & (t < pg.inf)
            place = pg.where(occurs, pg.minimum(log.seen, event.room), event.room)
            log.times[place], log.is_jump[place] = t, is_jump
            logs.append(log._replace(value=value, seen=log.seen + occurs))
        return Survey(progress, now.ends, logs, stop)

    # Each table has a last place for what it is not to keep.
    def table(length: int, like: Tensor) -> Tensor:
        return pg.broadcast_to(like, (length + 1,)).clone()

    start, progress = problem.start, begin(problem)
    logs = [
        Log(
            event.at(problem, start, problem.y0),
            progress.steps,
            table(event.room, start),
            table(event.room, progress.is_stuck),
        )
        for event in events
    ]
    found: Survey = pg.while_loop(
        lambda now: falls_short(problem, now.progress, problem.end) & (now.stop == pg.inf),
        step,
        Survey(progress, table(rows, start), logs, pg.full_like(start, pg.inf)),
    )
    logs = [log._replace(times=log.times[:-1], is_jump=log.is_jump[:-1]) for log in found.logs]
    return found._replace(ends=found.ends[:-1], logs=logs)


def _crossing(problem: Problem, event: Event, before: Tensor, now: Progress) -> Sequence[Tensor]:
    """The function at the step's end, when in it the event occurs or infinity, and `is_jump`."""
    step: Step = now.last
    after = event.at(problem, step.end, problem.method.outcome(step))

    def value_at(t: Tensor) -> Tensor:
        return event.at(problem, t, problem.method.interpolate(step, t - step.start))

    def locate() -> Any:
        _, t = bisect(lambda t: value_at(t) * pg.sign(before) <= 0, step.start, step.end)
        t = pg.where(before == 0, step.start, t)
        return t, abs(value_at(t)) > _SMALL * abs(after - before)

    # A zero at the end of a step counts for that step, and one at the very start for the first.
    is_fresh = ((before != 0) | (now.steps == 1)) & ~now.is_stuck
    rises, falls = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
    crosses = (rises & (event.direction >= 0)) | (falls & (event.direction <= 0))
    never = pg.full_like(step.end, pg.inf), pg.zeros_like(is_fresh)
    return after, *pg.cond(crosses & is_fresh, locate, lambda: never)


def occurrences(problem: Problem, events: Sequence[Event], logs: Sequence[Log]) -> list[Tensor]:
    """The logs' times, as the roots of the event functions that they are."""

    def residual(times: list[Tensor]) -> list[Tensor]:
        residuals = []
        states = sample_unsorted(problem, times)
        for event, log, t, y in zip(events, logs, times, states, strict=True):
            values = pg.vmap(functools.partial(event.at, problem))(t, y)
            # A NaN or infinite derivative must reach the operands, even if the function is flat.
            doubt = pg.where(log.is_jump, pg.nan, 0) * (t + pg.real(y).sum(axis=(1, 2)))
            residuals.append((pg.where(has_occurred(log), values, t) + doubt).astype(t.dtype))
        return residuals

    def divide(linear: Any, sides: list[Tensor]) -> list[Tensor]:
        pairs = zip(sides, linear(list(map(pg.ones_like, sides))), strict=True)
        return [masked_multiply(side, 1 / slope, both=False) for side, slope in pairs]

    known = [log.times for log in logs]
    times: list[Tensor] = pg.custom_root(residual, known, lambda _, times: times, divide)
    return times


def has_occurred(log: Log) -> Tensor:
    return pg.arange(log.times.shape[0], device=log.seen.device) < log.seen
