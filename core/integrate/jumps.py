"""Refusing a derivative across a jump that moves with what it is taken by.

The sensitivity equations see only the two sides of a jump, and miss that it comes sooner or later.
A comparison or a rounding of y or of a parameter may make one. Where such a switch flips within a
step, it is located, and the field compared on its two sides: at a mere kink they agree.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.engine.catalog import LOOPS
from plugrad.engine.cell import wrap
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.op import Tensors
from plugrad.integrate.method import Step, as_factor, rounding_of
from plugrad.integrate.problem import Problem
from plugrad.integrate.stepping import begin, bisect, falls_short, shortest_step, take_step
from plugrad.ops.checks import checked
from plugrad.transforms.control.derive import Flags, chosen
from plugrad.transforms.control.loop import Loop

_MESSAGE = (
    "solve_ivp: fun, or the derivative of it that is needed, jumps at a time that depends on what "
    "is differentiated. Stop there with terminal `events`, or put that time in t_span, and solve "
    "on with the other side's fun"
)
_SMOOTH = ("stop_gradient", "equal", "not_equal")  # an equality holds for an instant only
# Ops with derivatives that have branches all the same. Each function says which it is on.
_BRANCHES: dict[str, Callable[..., Tensor]] = {
    "remainder": pg.floor_divide,
    "atan2": lambda y, x: y < 0,
    "copysign": lambda x, y: y < 0,
    **dict.fromkeys(["abs", "plain_abs"], lambda x: pg.real(x) < 0),
    "divide": lambda x, y: pg.real(x) < 0,
}
# A quotient jumps only by one of these, as v / √v² does.
_LENGTHS = ("hypot", "norm", "pow", "sqrt")
_PRIME, _MULTIPLIER = 2**31 - 1, 1_327_217_885


def refusing_jumps(
    derivatives: Tensors, problem: Problem, times: Tensor, moving: Flags
) -> list[Tensor]:
    """`derivatives`, once it is checked that the field has no such jump up to the last time."""
    active = [False, True, *moving]
    if not _has_switches(problem.field.graph, active):
        return list(derivatives)
    problem, until = pg.stop_gradient((problem, pg.max(times)))

    def step(state: Any) -> Any:
        progress = take_step(problem, state[0])
        return progress, _jumps_within(progress.last, until, problem, active)

    _, jumps = pg.while_loop(
        lambda state: falls_short(problem, state[0], until) & ~state[1],
        step,
        (begin(problem), False),
    )
    return [checked(x, jumps, error=RuntimeError, message=_MESSAGE) for x in derivatives]


def _jumps_within(step: Step, until: Tensor, problem: Problem, active: Flags) -> Any:
    def state_at(t: Tensor) -> Tensor:
        """At the end, it is exactly the next step's first."""
        within = problem.method.interpolate(step, t - step.start)
        return pg.where(t < step.end, within, problem.method.outcome(step))

    def regime_at(t: Tensor, y: Tensor) -> Tensor:
        return _regime(problem.field.graph, problem.field.operands(problem.sign * t, y), active)[-1]

    def gap_at(low: Tensor, high: Tensor) -> Tensor:
        """By how much the field changes more across a switch than it does on both sides."""
        y, moved = state_at(low), state_at(high) - state_at(low)
        instant = pg.maximum(high - low, float(pg.finfo(y.dtype).eps) * abs(low))
        far_before, before, after, far_after = (
            problem.f(low + n * instant, y + n * moved) for n in (-12, -2, 2, 12)
        )
        beside = abs(far_before - before) + abs(far_after - after)
        return abs(after - before) - beside - rounding_of(y) * (abs(before) + abs(after))

    def past_next_switch(state: Any) -> Any:
        t, regime, _ = state
        low, high = bisect(lambda t: regime_at(t, state_at(t)) != regime, t, end)
        span = problem.end - problem.start
        floor = problem.tolerance.atol + rounding_of(step.y) * abs(step.y)
        matters = (gap_at(low, high) * as_factor(span, step.y) > floor).any()
        # What starts on a switch, as a body at rest does with friction, only leaves it.
        leaves = low - problem.start <= shortest_step(abs(low) + span)
        return high, regime_at(high, state_at(high)), matters & ~leaves

    end = pg.minimum(step.end, until)
    final = regime_at(end, state_at(end))
    return pg.while_loop(
        lambda state: (state[0] < end) & (state[1] != final) & ~state[2],
        past_next_switch,
        (step.start, regime_at(step.start, step.y), False),
    )[2]


def _moving_equations(graph: Graph, active: Flags) -> Iterator[tuple[Equation, Flags]]:
    """Those that a derivative reaches, and through which operands."""
    reached = set(chosen(graph.inputs, active))
    for equation in graph.equations:
        flags = [var in reached for var in equation.inputs]
        if equation.taped and any(flags):
            yield equation, flags
            if equation.plan.differentiable:
                results = equation.op.active_outputs(equation.plan, flags)
                reached.update(chosen(equation.outputs, results))


def _inner(equation: Equation, flags: Flags) -> list[tuple[Graph, Flags]]:
    """The graphs that an op's derivative goes through, and their moving inputs."""
    name, params = equation.op.name, equation.params
    if name == "branch":
        return [(arm, flags[1:]) for arm in params["branches"]]
    if name in LOOPS:
        it = Loop(**params)
        return [(it.body, it.settle(flags, it.body.active_outputs)[0])]
    return [(equation.plan.decomposition, flags)] if name in ("call", "checkpoint") else []


def _switches(moving: Sequence[tuple[Equation, Flags]]) -> set[Equation]:
    has_lengths = any(equation.op.name in _LENGTHS for equation, _ in moving)

    def is_switch(equation: Equation, flags: Flags) -> bool:
        name = equation.op.name
        if name == "divide":
            return has_lengths and all(flags)
        return name in _BRANCHES or not (equation.plan.differentiable or name in _SMOOTH)

    return {equation for equation, flags in moving if is_switch(equation, flags)}


def _has_switches(graph: Graph, active: Flags) -> bool:
    moving = list(_moving_equations(graph, active))
    inner = (pair for equation, flags in moving for pair in _inner(equation, flags))
    return bool(_switches(moving)) or any(itertools.starmap(_has_switches, inner))


def _regime(graph: Graph, inputs: Tensors, active: Flags) -> list[Tensor]:
    """The graph's results, and then an integer that changes when a switch flips."""
    moving = list(_moving_equations(graph, active))
    seen: list[Var] = [v for e, _ in moving for v in (*e.inputs, *e.outputs) if v.constant is None]
    watched = Graph(graph.inputs, graph.equations, [*graph.outputs, *seen])
    results = evaluate(watched, inputs)
    values = dict(zip(watched.outputs, results, strict=True))
    digest, switches = pg.zeros((), pg.int64, device=inputs[0].device), _switches(moving)
    for equation, flags in moving:
        operands = [wrap(v.constant) if v.constant else values[v] for v in equation.inputs]
        if equation not in switches:
            positions = _inner_regime(equation, operands, _inner(equation, flags))
        elif equation.op.name in _BRANCHES:
            positions = [_BRANCHES[equation.op.name](*operands)]
        else:
            positions = [values[var] for var in equation.outputs]
        for position in positions:
            digest = _mixed(digest, position)
    return [*results[: len(graph.outputs)], digest]


def _inner_regime(
    equation: Equation, operands: Tensors, graphs: list[tuple[Graph, Flags]]
) -> list[Tensor]:
    if not any(itertools.starmap(_has_switches, graphs)):
        return []
    if equation.op.name == "branch":
        no, yes = (lambda *xs, g=g, flags=flags: _regime(g, xs, flags)[-1] for g, flags in graphs)
        return [pg.cond(operands[0], yes, no, *operands[1:])]
    ((graph, flags),) = graphs
    if "body" not in equation.params:
        return _regime(graph, operands, flags)[-1:]
    it = Loop(**equation.params, is_bounded=equation.op.name == "bounded_loop")
    carry, xs, constants = it.split(operands)
    carry.append(pg.zeros((), pg.int64, device=operands[0].device))

    def step(state: list[Tensor], row: list[Tensor], constants: list[Tensor]) -> Tensors:
        *results, digest = _regime(graph, [*state[:-1], *row, *constants], flags)
        return [*results[: it.carries], _mixed(state[-1], digest)]

    return it.run(step, carry, xs, constants)[-1:]


def _mixed(digest: Tensor, position: Tensor) -> Tensor:
    """A hash, in which the flips of two elements do not cancel."""
    whole = pg.where(pg.isfinite(position), position, 0).astype(pg.int64).ravel()
    keys = pg.arange(1, whole.shape[0] + 1, device=whole.device) * _MULTIPLIER % _PRIME
    return (digest * _MULTIPLIER + (whole * (keys * keys % _PRIME)).sum()) % _PRIME
