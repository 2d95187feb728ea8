"""The solution at given times as an op, each of whose derivatives is another solve.

A tangent solves the problem together with its linearization, and a gradient the adjoint equations.
Each chooses its own steps, so the tolerances hold for it as they do for y. A gradient's derivatives
are gradients of a tangent, and so it goes on to any order.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.engine.autodiff.reverse import linearize
from plugrad.engine.batching import map_flat
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.kinds import OverGraphs, total
from plugrad.engine.op import MaybeTensors, Tensors
from plugrad.engine.plan import Plan
from plugrad.engine.spec import Spec
from plugrad.integrate import stepping
from plugrad.integrate.adjoint import EXTRA_STEPS, Adjoint
from plugrad.integrate.jumps import refusing_jumps
from plugrad.integrate.method import as_factor
from plugrad.integrate.problem import Problem, Traced
from plugrad.ops.indexing import gather
from plugrad.transforms.control.derive import (
    Flags,
    chosen,
    present,
    push_graph,
    split,
    spread,
    with_batch,
)
from plugrad.transforms.differentiate import or_zeros

_CAUTIOUS_STEPS = 100


def sample(problem: Problem, times: Tensor) -> list[Tensor]:
    """`stepping.sample`, with derivatives by the times, y0, the start and the parameters."""
    operands, program = problem.as_operands()
    return solution.apply(times, *operands, **program, mapped=())


def sample_unsorted(problem: Problem, groups: Tensors) -> list[Tensor]:
    """The states at each of these vectors of times, from one solve."""
    times = pg.concat(groups)
    order = pg.argsort(times)
    y = gather(sample(problem, gather(times, order))[0], pg.argsort(order))
    ends = itertools.accumulate(group.shape[0] for group in groups)
    return [y[end - group.shape[0] : end] for group, end in zip(groups, ends, strict=True)]


def _unpacked(operands: Sequence[Any], program: dict[str, Any]) -> tuple[Problem, Any]:
    return Problem.from_operands(operands[1:], **program), operands[0]


def _slopes(problem: Problem, times: Tensor, y: Tensor) -> Tensor:
    """At each sample that was reached. `fun` need not put up with NaN."""
    slopes: Tensor = pg.vmap(problem.f)(times, pg.where(pg.isfinite(y), y, problem.y0))
    return slopes


def _longest_step(problem: Problem, y: Tensor, moving: Flags) -> Tensor:
    """For a derivative, whose steps would grow past a brief effect that y does not show.

    A parameter may have one if it acts at given times, or if it is 0. A solution at rest shows
    nothing at all: there it gets at least 100 steps at rtol=1e-3, and 1,000 at 1e-8.
    """
    span, tolerance = problem.end - problem.start, problem.tolerance
    rests = tolerance.measure(y[:, :1] - problem.y0[:1], problem.y0[:1]) < 1
    reads_time = any(moving) and 0 in rewrite.used_inputs(problem.field.graph)
    zeros = [(x == 0).any() for x in chosen(problem.field.parameters, moving)]
    may_hide = functools.reduce(operator.or_, zeros, rests | reads_time)
    share = pg.where(rests, pg.minimum(4 * pg.min(tolerance.rtol) ** 0.2, 1), 1) / _CAUTIOUS_STEPS
    return pg.minimum(pg.where(may_hide, span * share, span), problem.max_step).detach()


@functools.lru_cache(maxsize=32)
def _linearized(field: Graph, moving: tuple[bool, ...]) -> Graph:
    """The field of y's rows and then their tangents. It takes those of the parameters last."""
    t, y, *parameters = (var.spec for var in field.inputs)
    rows = y.shape[0]

    def both(t: Tensor, state: Tensor, *operands: Tensor) -> Tensors:
        values, directions = split(operands, len(parameters))
        tangents = [None, state[rows:], *spread(directions, moving)]
        slopes, changes = push_graph(field, [t, state[:rows], *values], tangents, [True])
        return [pg.concat(slopes + changes)]

    state = y.like((2 * rows, *y.shape[1:]))
    return trace_pure(both, [t, state, *parameters, *chosen(parameters, moving)])


def _tangent(inputs: Tensors, y: Tensor, tangents: MaybeTensors, program: dict[str, Any]) -> Tensor:
    (problem, times), (change, of_times) = (_unpacked(x, program) for x in (inputs, tangents))
    terms, moving = [], present(change.field.parameters)
    if of_times is not None:
        terms.append(_slopes(problem, times, y) * as_factor(of_times, y)[:, None, None])
    of_y0 = or_zeros([change.y0], [problem.y0])[0]
    if change.start is not None:
        of_y0 = of_y0 - problem.f(problem.start, problem.y0) * as_factor(change.start, y)
    if any(moving) or change.y0 is not None or change.start is not None:
        points = [problem.y0, *chosen(problem.field.parameters, moving)]
        directions = [of_y0, *chosen(change.field.parameters, moving)]
        unit = _length(directions, points)
        of_y0, *of_parameters = (x / as_factor(unit, x) for x in directions)
        field = _linearized(problem.field.graph, tuple(moving))
        both = problem._replace(
            field=Traced(field, [*problem.field.parameters, *of_parameters]),
            y0=pg.concat([problem.y0, of_y0]),
            max_step=_longest_step(problem, y, moving),
            max_steps=problem.max_steps + EXTRA_STEPS,
        )
        solved = sample(both, times)[0][:, y.shape[1] :] * as_factor(unit, y)
        terms += refusing_jumps([solved], problem, times, moving)
    return pg.where(pg.isnan(y), pg.nan, or_zeros([total(terms)], [y])[0])


def _length(directions: Tensors, points: Tensors) -> Tensor:
    """Of a direction that is so short that atol would swallow its effect, and otherwise 1."""
    pairs = zip(pg.stop_gradient(directions), pg.stop_gradient(points), strict=True)
    sizes = [pg.max(abs(d) / pg.maximum(abs(x), 1)) for d, x in pairs if x.size]
    largest = functools.reduce(pg.maximum, sizes)
    return pg.where((largest > 0) & (largest < 1), largest, 1)


def _gradients(
    g: Tensor, y: Tensor, steps: Tensor, *inputs: Tensor, wanted: Flags, **program: Any
) -> Tensors:
    (problem, times), (flags, _) = (_unpacked(x, program) for x in (inputs, wanted))
    moving: Any = flags.field.parameters
    of_times = pg.where(g == 0, 0, pg.real(pg.conj(g) * (_slopes(problem, times, y) + 0 * y)))
    found = [of_times.sum(axis=(1, 2))] * wanted[0]
    if any(wanted[1:]):
        adjoint = Adjoint(problem, times, y, g, moving, _longest_step(problem, y, moving))
        of_y0, of_parameters, has_failed = adjoint.gradients(steps)
        of_start = -pg.real(pg.conj(of_y0) * problem.f(problem.start, problem.y0)).sum()
        solved = [*chosen([of_y0, of_start], wanted[1:3]), *of_parameters]
        solved = [pg.where(has_failed, pg.nan, x) for x in solved]
        found += refusing_jumps(solved, problem, times, moving)
    return [x.astype(like.dtype) for x, like in zip(found, chosen(inputs, wanted), strict=True)]


def _each(function: Callable[..., Tensors], inputs: Tensors, mapped: Sequence[Flags]) -> Tensors:
    """`function` under one `vmap` for each set of flags, the outermost first."""
    if not mapped:
        return function(*inputs)
    size = chosen(inputs, mapped[0])[0].shape[0]
    results, flags = map_flat(lambda *xs: _each(function, xs, mapped[1:]), inputs, mapped[0], size)
    return with_batch(results, flags, size, [True] * len(results))


class _Solve(OverGraphs):
    """It stays whole under `vmap`, so that a transform outside still finds its rules.

    `mapped` says which operands each `vmap` runs over. Every result has all their axes.
    """

    def __init__(self, name: str, solve: Callable[..., Tensors]) -> None:
        def decomposition(*inputs: Tensor, mapped: Sequence[Flags], **params: Any) -> Tensors:
            return _each(functools.partial(solve, **params), inputs, mapped)

        def infer(*specs: Spec, mapped: Sequence[Flags], **params: Any) -> list[Spec]:
            sizes = []
            for flags in mapped:
                sizes.append(chosen(specs, flags)[0].shape[0])
                specs = tuple(s.like(s.shape[flag:]) for s, flag in zip(specs, flags, strict=True))
            return [spec.like((*sizes, *spec.shape)) for spec in self._infer(specs, params)]

        super().__init__(name, decomposition, infer=infer)

    def _infer(self, specs: Sequence[Spec], params: dict[str, Any]) -> Sequence[Spec]:
        raise NotImplementedError

    def _push(
        self, inputs: Tensors, outputs: Tensors, tangents: MaybeTensors, **params: Any
    ) -> Tensors:
        """For one example: the tangents of the inexact results."""
        raise NotImplementedError

    def _pull(
        self, cotangents: Tensors, outputs: Tensors, inputs: Tensors, flags: Flags, **params: Any
    ) -> Tensors:
        """For one example: the gradients of the flagged operands."""
        raise NotImplementedError

    def active_outputs(self, plan: Plan, active: Flags) -> Flags:
        return [spec.inexact for spec in plan.outputs]

    def map(self, inputs: Tensors, batched: Flags, params: dict[str, Any]) -> tuple[Tensors, Flags]:
        outputs = self.apply(*inputs, **params | {"mapped": (tuple(batched), *params["mapped"])})
        return outputs, [True] * len(outputs)

    def push(
        self, inputs: Tensors, tangents: MaybeTensors, params: dict[str, Any]
    ) -> tuple[Tensors, MaybeTensors]:
        own, outputs, moving = dict(params), self.apply(*inputs, **params), present(tangents)

        def rule(*operands: Tensor) -> Tensors:
            primals, results, given = split(operands, len(inputs), len(outputs))
            return self._push(primals, results, spread(given, moving), **own)

        mapped = [[*f, *[True] * len(outputs), *chosen(f, moving)] for f in own.pop("mapped")]
        pushed = _each(rule, [*inputs, *outputs, *chosen(tangents, moving)], mapped)
        return outputs, spread(pushed, [x._spec.inexact for x in outputs])

    def pull(
        self,
        cotangents: MaybeTensors,
        outputs: Tensors,
        inputs: Tensors,
        wanted: Flags,
        params: dict[str, Any],
    ) -> MaybeTensors:
        own, inexact = dict(params), [x._spec.inexact for x in outputs]
        seeds = or_zeros(chosen(cotangents, inexact), chosen(outputs, inexact))
        mapped = own.pop("mapped")

        def rule(*operands: Tensor) -> Tensors:
            gs, results, primals = split(operands, len(seeds), len(outputs))
            return self._pull(gs, results, primals, wanted, **own)

        ahead = [True] * (len(seeds) + len(outputs))
        gradients = _each(rule, [*seeds, *outputs, *inputs], [[*ahead, *f] for f in mapped])
        shared = [tuple(n for n, f in enumerate(mapped) if not f[i]) for i in range(len(inputs))]
        pairs = zip(gradients, chosen(shared, wanted), strict=True)
        return spread([g.sum(axis=axes) if axes else g for g, axes in pairs], wanted)


class _Solution(_Solve):
    """`(times, *the problem's operands) -> y, steps, evaluations`."""

    def _infer(self, specs: Sequence[Spec], params: dict[str, Any]) -> Sequence[Spec]:
        times, y0 = specs[:2]
        return [y0.like((*times.shape, *y0.shape)), *[y0.like((), pg.int64)] * 2]

    def _push(
        self, inputs: Tensors, outputs: Tensors, tangents: MaybeTensors, **params: Any
    ) -> Tensors:
        return [_tangent(inputs, outputs[0], tangents, params)]

    def _pull(
        self, cotangents: Tensors, outputs: Tensors, inputs: Tensors, flags: Flags, **params: Any
    ) -> Tensors:
        operands = cotangents[0], outputs[0].detach(), outputs[1], *inputs
        return gradient.apply(*operands, wanted=tuple(flags), **params, mapped=())


class _Gradient(_Solve):
    """`(cotangent, y, steps, *the solution's operands) -> the wanted gradients`."""

    def _infer(self, specs: Sequence[Spec], params: dict[str, Any]) -> Sequence[Spec]:
        return [spec.like() for spec in chosen(specs[3:], params["wanted"])]

    def _push(
        self, inputs: Tensors, outputs: Tensors, tangents: MaybeTensors, **params: Any
    ) -> Tensors:
        terms: list[Tensors] = []
        if tangents[0] is not None:
            terms.append(self.apply(tangents[0], *inputs[1:], **params, mapped=()))
        if any(present(tangents[3:])):
            wanted = params.pop("wanted")
            terms.append(_along(inputs[0], inputs[3:], tangents[3:], wanted, params)[1])
        return or_zeros([total(column) for column in zip(*terms, strict=True)], outputs)

    def _pull(
        self, cotangents: Tensors, outputs: Tensors, inputs: Tensors, flags: Flags, **params: Any
    ) -> Tensors:
        # Second derivatives are symmetric, so the cotangents serve as a direction.
        direction = spread(cotangents, params.pop("wanted"))
        tangent, gradients = _along(inputs[0], inputs[3:], direction, flags[3:], params)
        return [*[tangent] * flags[0], *gradients]


def _along(
    g: Tensor, inputs: Tensors, direction: MaybeTensors, wanted: Flags, program: dict[str, Any]
) -> tuple[Tensor, Tensors]:
    """The solution's tangent, and the gradients of its inner product with `g`."""

    def tangent(*operands: Tensor) -> Tensors:
        return [_tangent(operands, solution(*operands, **program, mapped=()), direction, program)]

    (pushed,), pull = linearize(tangent, inputs, wanted)
    return pushed, or_zeros(chosen(pull([g], masked=True), wanted), chosen(inputs, wanted))


solution = _Solution(
    "ode_solution", lambda *inputs, **program: stepping.sample(*_unpacked(inputs, program))
)
gradient = _Gradient("ode_gradient", _gradients)
