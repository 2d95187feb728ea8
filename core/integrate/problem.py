"""An initial value problem as a graph and its operands, so that its solver compiles once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import plugrad as pg
from plugrad import Tensor
from plugrad.engine import context
from plugrad.engine.cell import wrap
from plugrad.engine.errors import TraceError
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Graph, Var
from plugrad.engine.op import Tensors
from plugrad.integrate.method import Field, Method, Tolerance
from plugrad.integrate.stepping import Progress, Stepper
from plugrad.transforms.body import repeated_body


class Samples(NamedTuple):
    """A solution at some times."""

    t: Tensor
    y: Tensor  # a row for each time; NaN where the solver did not get
    success: Tensor
    steps: Tensor
    evaluations: Tensor


def trace_field(f: Field, t: Tensor, y: Tensor) -> tuple[Graph, list[Tensor]]:
    """`f` as a graph of t, y and parameters, and the values of those."""
    body = repeated_body(lambda t, y: [f(t, y)], [t._spec, y._spec], "solve_ivp", f)
    if body.writes:
        raise TraceError(
            "solve_ivp: fun cannot draw random numbers or write to tensors from outside, as it "
            "must give the same slope each time. Do that before the call"
        )
    graph, parameters = body.closed(), list(map(wrap, body.closure.values()))
    if context.current().trace is not None:
        return graph, parameters
    # Numbers become parameters too, or each new value would be a new program to compile.
    read = dict.fromkeys(var for equation in graph.equations for var in equation.inputs)
    numbers = {var: var.constant for var in read if var.constant and var.spec.inexact}
    inputs = {var: Var(var.spec) for var in numbers}
    equations = [
        e._replace(inputs=tuple(inputs.get(v, v) for v in e.inputs)) for e in graph.equations
    ]
    graph = Graph([*graph.inputs, *inputs.values()], equations, graph.outputs)
    return graph, [*parameters, *map(wrap, numbers.values())]


class Problem(NamedTuple):
    """A pytree. Its first three fields are part of the program, and the others are operands."""

    method: Method
    field: Graph
    max_steps: int
    parameters: Tensors
    y0: Tensor
    t0: Tensor
    tf: Tensor
    tolerance: Tolerance
    first_step: Tensor | None
    max_step: Tensor

    def sample(self, times: Tensor | int) -> Samples:
        """The solution at these times, or this many rows: t0, the end of each step, then tf."""
        leaves = pg.tree_leaves((self, times))
        key = tuple(leaf._spec if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        return _compiled(key)(self, times)


@functools.lru_cache(maxsize=32)
def _compiled(key: tuple[Any, ...]) -> Callable[[Problem, Tensor | int], Samples]:
    """A jitted function for each program, as one for all would warn of its many traces."""
    jitted: Callable[..., Samples] = pg.jit(_sample)
    return jitted


def _sample(problem: Problem, times: Tensor | int) -> Samples:
    # The stepper's clock ascends, and has no derivative. The whole grid moves with t0 instead.
    t0, tf, method = problem.t0, problem.tf, problem.method
    sign, shift = pg.where(tf < t0, -1, 1).astype(t0.dtype), t0 - t0.detach()

    def clock(t: Tensor) -> Tensor:
        return sign * (t - shift)

    def f(s: Tensor, y: Tensor) -> Tensor:
        return sign * evaluate(problem.field, [sign * s + shift, y, *problem.parameters])[0]

    start, end = clock(t0).detach(), clock(tf).detach()
    stepper = Stepper(
        method, f, problem.y0, start, end, problem.tolerance, problem.max_step, problem.max_steps
    )

    def row(progress: Progress, s: Tensor) -> tuple[Progress, Any]:
        reached = s <= progress.last.end
        return progress, (s, method.interpolate(progress.last, s), reached)

    def at_time(progress: Progress, s: Tensor) -> tuple[Progress, Any]:
        return row(stepper.advance(progress, lambda now: now.last.end < s), s)

    def after_steps(progress: Progress, count: Tensor) -> tuple[Progress, Any]:
        progress = stepper.advance(progress, lambda now: now.count < count)
        is_within = (progress.count == count) & (progress.last.end < end)
        s = pg.where(is_within, progress.last.end, clock(tf))
        return row(progress, pg.where(count == 0, clock(t0), s))

    progress = stepper.begin(problem.first_step)
    if isinstance(times, int):
        progress, (s, y, reached) = pg.scan(
            after_steps, progress, pg.arange(times, device=t0.device)
        )
    else:
        progress, (s, y, reached) = pg.scan(at_time, progress, clock(times))
    # A product, since `where` would give the NaN a derivative of zero.
    y = y * pg.where(reached, 1, pg.nan).astype(t0.dtype)[:, None]
    steps, evaluations = pg.maximum(progress.count, 0), progress.ahead.evaluations
    return Samples(sign * s + shift, y, pg.isfinite(y).all(), steps, evaluations)
