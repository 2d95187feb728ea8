"""Gradients, from solving the adjoint equations backward with error control of their own.

Between the sampled times, λ' = -(∂f/∂y)ᴴ λ, and at each of them λ gains that sample's cotangent.
At the start, λ is the gradient by y0, and the integral of (∂f/∂p)ᴴ λ is that by a parameter p.
The equations read y from the forward steps, which are taken again a segment at a time.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import plugrad as pg
from plugrad import Tensor
from plugrad.engine.autodiff.reverse import linearize
from plugrad.engine.op import Tensors
from plugrad.integrate.method import (
    Step,
    Tolerance,
    advanced,
    as_factor,
    combine,
    rounding_of,
)
from plugrad.integrate.problem import Problem
from plugrad.integrate.stepping import (
    Progress,
    advance,
    begin,
    falls_short,
    shortest_step,
    take_step,
)
from plugrad.ops.indexing import gather
from plugrad.transforms.control.derive import Flags, chosen
from plugrad.transforms.control.loop import recorded_while
from plugrad.transforms.differentiate import or_zeros

EXTRA_STEPS = 10_000  # that a derivative may take, beyond `max_steps`
_SPARE = 32  # steps in a segment. Other code takes them the second time, and may round to more
_STRETCH = 1.1  # a step that the controller deems safe may be this much longer, to save another


class _State(NamedTuple):
    """The time is `top - elapsed`. On that clock, a stiff transient is resolved however late."""

    adjoint: Tensor
    integrals: Tensors
    top: Tensor  # the last sample or start of a forward step that was passed
    elapsed: Tensor
    sample: Tensor  # the position of the latest that is still to come
    h: Tensor
    retried: Tensor
    free_steps: Tensor  # those whose size the error has decided
    has_failed: Tensor


class Adjoint(NamedTuple):
    """The problem of the gradients of `(cotangents * y).sum()`, where `y` is at `times`."""

    problem: Problem
    times: Tensor
    y: Tensor
    cotangents: Tensor
    wanted: Flags  # of the parameters
    longest: Tensor  # step

    def gradients(self, steps: Tensor) -> tuple[Tensor, Tensors, Tensor]:
        """By y0 and by the wanted parameters, and whether they could not be had."""
        problem, length = self.problem, math.isqrt(self.problem.max_steps) + 1
        reached = pg.isfinite(self.y).all(axis=(1, 2))
        last, no = reached.sum() - 1, pg.zeros((), pg.bool, device=steps.device)
        latest = pg.maximum(last, 0)
        state = _State(
            pg.where(last < 0, 0, gather(self.cotangents, latest)),
            list(map(pg.zeros_like, chosen(problem.field.parameters, self.wanted))),
            pg.where(last < 0, problem.start, gather(self.times, latest)),
            pg.zeros_like(problem.start),
            last - 1,
            self.longest,
            no,
            pg.zeros_like(steps),
            ~pg.isfinite(pg.where(self.cotangents == 0, 0, self.cotangents * self.y)).all(),
        )

        def to_checkpoint(state: Any) -> Any:
            progress, stop = state
            progress = advance(
                problem, progress, lambda now: falls_short(problem, now, top) & (now.steps < stop)
            )
            return (progress, stop + length), progress

        def through_segment(pair: Any) -> Any:
            state, index = pair
            checkpoint = _row(checkpoints, index)
            return self._through_segment(state, checkpoint, length), index - 1

        top, start = state.top, (begin(problem), pg.zeros_like(steps))
        _, count, checkpoints = recorded_while(lambda s: s[1] < steps, to_checkpoint, start, length)
        state, _ = pg.while_loop(lambda pair: pair[1] >= 0, through_segment, (state, count - 1))
        at_start = pg.arange(self.times.shape[0], device=steps.device) <= state.sample
        adjoint = state.adjoint + pg.where(at_start[:, None, None], self.cotangents, 0).sum(axis=0)
        return adjoint, state.integrals, state.has_failed

    def _through_segment(self, state: _State, checkpoint: Progress, length: int) -> _State:
        def step(now: Progress) -> tuple[Progress, Step]:
            now = take_step(self.problem, now)
            return now, now.last

        def is_needed(now: Progress) -> Tensor:
            return falls_short(self.problem, now, state.top)

        def attempt(pair: Any) -> Any:
            state, index = pair
            step, earlier = (_row(steps, n) for n in (index, pg.maximum(index - 1, 0)))
            state = self._attempt(state, step, earlier, checkpoint.last.end)
            passed = pg.stack([state.top <= step.start, state.top <= earlier.start]).sum()
            return state, index - passed

        end, count, steps = recorded_while(is_needed, step, checkpoint, length + _SPARE)
        start = state._replace(has_failed=state.has_failed | (end.last.end < state.top)), count - 1
        final: Any = pg.while_loop(
            lambda pair: (pair[1] >= 0) & ~pair[0].has_failed, attempt, start
        )
        return _State(*final[0])

    @property
    def _atol(self) -> Tensor:
        """What the gradient would be off by, if each sensitivity were off by atol."""
        size = pg.where(pg.isfinite(self.y), abs(self.y), 0)
        allowed = self.problem.tolerance.atol + rounding_of(size) * size
        return pg.linalg.vector_norm(abs(self.cotangents) * allowed)

    def _attempt(self, state: _State, step: Step, earlier: Step, bottom: Tensor) -> _State:
        """From within `step`. It goes no further than `earlier` does, so that it cannot leap over
        what the forward steps have found, nor past a sample or the `bottom` of the segment.
        """
        problem, method, atol = self.problem, self.problem.method, self._atol
        within, reach = state.top - step.start, state.top - earlier.start

        def pulled(elapsed: Tensor, adjoint: Tensor) -> list[Tensor]:
            """The slopes of λ and of the integrals."""
            y = method.interpolate(step, within - elapsed)
            y = pg.where(elapsed <= within, y, method.interpolate(earlier, reach - elapsed))
            inputs, wanted = [y, *problem.field.parameters], [True, *self.wanted]
            _, pull = linearize(
                lambda y, *p: [problem.with_parameters(p).f(state.top - elapsed, y)], inputs, wanted
            )
            return or_zeros(chosen(pull([adjoint], masked=True), wanted), chosen(inputs, wanted))

        def f(elapsed: Tensor, adjoint: Tensor) -> Tensor:
            return pulled(elapsed, adjoint)[0]

        position = pg.maximum(state.sample, 0)
        sampled = pg.where(state.sample < 0, -pg.inf, gather(self.times, position))
        stop = pg.maximum(bottom, sampled)
        left = pg.maximum(state.top - stop - state.elapsed, 0)
        count = pg.ceil(left / pg.minimum(_STRETCH * state.h, self.longest))
        is_capped = left / pg.maximum(count, 1) > reach - state.elapsed
        h = pg.where(is_capped, reach - state.elapsed, left / pg.maximum(count, 1))

        rtol = problem.tolerance.rtol
        slopes, error, _, points = method.after(
            f, method.at_rest(f, state.elapsed, state.adjoint), _per_unit(rtol, atol, step.y)
        )(h, state.retried)
        errors, integrals = [error], []
        integrands = zip(*(pulled(*point)[1:] for point in points), strict=True)
        parameters = chosen(problem.field.parameters, self.wanted)
        for before, terms, parameter in zip(state.integrals, integrands, parameters, strict=True):
            integrals.append(after := advanced(before, h, method.quadrature[0], terms))
            change = as_factor(h, before) * combine(method.quadrature[1], terms)
            if before.size:
                tolerance = _per_unit(pg.min(rtol), atol, parameter.reshape((1, -1)))
                errors.append(tolerance.measure(*(x.reshape((1, -1)) for x in (change, after))))
        error = functools.reduce(pg.maximum, errors)

        accepted = error < 1
        has_arrived, is_free = accepted & (count <= 1) & ~is_capped, (count > 1) & ~is_capped
        is_sampled = has_arrived & (sampled >= stop)
        adjoint = advanced(state.adjoint, h, method.weights, slopes)
        adjoint = adjoint + pg.where(is_sampled, gather(self.cotangents, position), 0)
        elapsed = state.elapsed + pg.where(accepted, h, 0)
        top = pg.where(elapsed < within, state.top, step.start)
        elapsed = pg.where(elapsed < within, elapsed, elapsed - within)
        is_cut = accepted & ~is_free
        # Such a step may be far shorter than it could have been.
        proposal = method.next_size(h, error, state.retried)
        proposal = pg.where(is_cut & (proposal >= h), pg.maximum(proposal, state.h), proposal)
        free_steps = state.free_steps + (accepted & is_free)
        is_stuck = ~accepted & (proposal < shortest_step(state.elapsed))
        return _State(
            pg.where(accepted, adjoint, state.adjoint),
            [pg.where(accepted, *pair) for pair in zip(integrals, state.integrals, strict=True)],
            pg.where(is_cut, pg.where(is_capped, earlier.start, stop), top),
            pg.where(is_cut, 0, elapsed),
            state.sample - is_sampled.astype(pg.int64),
            proposal,
            ~accepted,
            free_steps,
            is_stuck | (free_steps > problem.max_steps + EXTRA_STEPS),
        )


def _row(stacked: Any, index: Tensor) -> Any:
    return pg.tree_map(lambda rows: gather(rows, index), stacked)


def _per_unit(rtol: Tensor, atol: Tensor, x: Tensor) -> Tolerance:
    """For a gradient by `x`. Where that is large, what counts is its relative change."""
    return Tolerance(rtol, atol / pg.maximum(abs(x), 1))
