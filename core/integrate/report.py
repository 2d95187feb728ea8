"""What a solve reports: the solution at the times that were asked for, and at its events."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import plugrad as pg
from plugrad import Tensor
from plugrad.integrate.events import Event, has_occurred, occurrences, survey
from plugrad.integrate.problem import Problem
from plugrad.integrate.solution import sample, sample_unsorted
from plugrad.special.edges import nan_unless


class Samples(NamedTuple):
    """Of the rows, the first `length` are meant. The states of the others are NaN."""

    t: Tensor
    y: Tensor
    length: Tensor  # it may exceed the rows that there is room for


class Report(NamedTuple):
    path: Samples
    events: Sequence[Samples]
    end: Tensor  # of the span, or the time of a terminal event
    status: Tensor
    evaluations: Tensor


def solve(problem: Problem, end: Tensor, events: Sequence[Event], times: Tensor | int) -> Report:
    """The solution at these times, or in this many rows: the start, the steps' ends, the end.

    `end` is that of the problem, with its derivative. Two rows are just the start and the end.
    """
    arguments = problem, end, events, times
    leaves, structure = pg.tree_flatten(arguments)
    key = structure, *(leaf._spec if isinstance(leaf, Tensor) else leaf for leaf in leaves)
    return _compiled(key)(*arguments)


@functools.lru_cache(maxsize=32)
def _compiled(key: tuple[Any, ...]) -> Callable[..., Report]:
    """A jitted function for each program, as one for all would warn of its many traces."""
    jitted: Callable[..., Report] = pg.jit(_solve)
    return jitted


def _status(problem: Problem, success: Tensor, steps: Tensor) -> Tensor:
    return pg.where(success, 0, pg.where(steps < problem.max_steps, -1, -2))


def _only(is_meant: Tensor, rows: Tensor) -> Tensor:
    return nan_unless(is_meant.reshape((-1, *[1] * (rows.ndim - 1))), rows)


def _solve(problem: Problem, end: Tensor, events: Sequence[Event], times: Tensor | int) -> Report:
    start, rows = problem.start, times if isinstance(times, int) else 0
    if not events and rows <= 2:
        t = pg.stack([start, end]) if isinstance(times, int) else times
        y, steps, evaluations = sample(problem, t)
        path = Samples(t, y, pg.full_like(steps, t.shape[0]))
        return Report(path, [], end, _status(problem, pg.isfinite(y).all(), steps), evaluations)

    progress, ends, logs, stop = survey(problem, events, rows)
    is_stopped, has_ended = stop < pg.inf, progress.last.end >= pg.minimum(stop, problem.end)
    moments = occurrences(problem, events, logs) if events else []
    for event, log, t in zip(events, logs, moments, strict=True):
        if event.terminal:
            end = pg.where(log.seen >= event.terminal, t[-1], end)

    if isinstance(times, Tensor):
        t, is_meant = times, times <= stop
        count = is_meant.sum()
    else:
        row = pg.arange(rows, device=stop.device)
        count = pg.maximum(progress.steps + 2 - has_ended.astype(pg.int64), 2)
        count = count if rows > 2 else pg.full_like(count, 2)
        t, is_meant = pg.where(row == 0, start, pg.where(row < count - 1, ends, end)), row < count
    y, *states = sample_unsorted(problem, [pg.where(is_meant, t, start), *moments])
    found = [
        Samples(_only(has_occurred(log), t), _only(has_occurred(log), state), log.seen)
        for log, t, state in zip(logs, moments, states, strict=True)
    ]
    status = _status(problem, has_ended & pg.isfinite(y).all(), progress.steps)
    status = pg.where(is_stopped & (status == 0), 1, status)
    return Report(Samples(t, _only(is_meant, y), count), found, end, status, progress.evaluations)
