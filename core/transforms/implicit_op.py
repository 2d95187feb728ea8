"""The op whose result solves an equation, and whose derivatives solve linear ones.

If r(x, p) = 0 and J = ∂r/∂x, then dx = -J⁻¹ (∂r/∂p) dp. That is the root of J v - w, so the
derivative is this op again, and so on to any order. No solver is ever differentiated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import plugrad as pg
from plugrad.engine.autodiff.rules import fit_tangent
from plugrad.engine.catalog import LOOPS
from plugrad.engine.cell import wrap
from plugrad.engine.dispatch import bind
from plugrad.engine.errors import TraceError
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Graph, Var
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.kinds import OverGraphs
from plugrad.engine.op import MaybeTensors, Tensors
from plugrad.engine.plan import Plan
from plugrad.engine.spec import Spec
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.body import Body
from plugrad.transforms.control import derive
from plugrad.transforms.control.derive import Flags, chosen, specs_of, split, spread
from plugrad.transforms.differentiate import or_zeros

_REGIONS = (*LOOPS, "branch")  # a compiler takes these whole

LinearSolver = Callable[[Tensors, Tensors], Tensors]
"""`(right-hand side, x) -> solution`, for the Jacobian at x or its adjoint."""


class System(NamedTuple):
    """The op's parameters. Each graph takes the op's operands after the arguments named here."""

    solver: Graph  # () -> x, then other results, which have no derivative
    residual: Graph  # x -> r
    inverse: Graph  # w, x -> J⁻¹ w
    adjoint: Graph | None  # g, x -> J⁻ᴴ g. None: transpose `inverse`

    @property
    def unknowns(self) -> int:
        return len(self.residual.outputs)

    def linearized(self, w: Tensors, point: Tensors, adjoint: bool) -> list[Tensor]:
        """J⁻¹ w or J⁻ᴴ w. The `point` is x followed by the operands."""
        count = self.unknowns
        solver, reverse = self.inverse, self.adjoint
        if adjoint:
            solver, reverse = self.adjoint or _transposed(self.inverse, count), self.inverse
        by_x = [index < count for index in range(len(point))]

        def residual(*inputs: Tensor) -> Tensors:
            v, w, point = split(inputs, count, count)
            if adjoint:
                product = derive.pull_graph(self.residual, point, v, by_x)
            else:
                _, product = derive.push_graph(self.residual, point, spread(v, by_x), by_x[:count])
            return list(map(pg.subtract, product, w))

        def ignoring_v_and_w(graph: Graph) -> Graph:
            side, point = split(graph.inputs, count)
            return Graph([*side, *map(Var, v_and_w), *point], graph.equations, graph.outputs)

        v_and_w = [*solver.output_specs, *specs_of(w)]
        system = System(
            solver,
            trace_pure(residual, [*v_and_w, *(x._spec for x in point)]),
            ignoring_v_and_w(solver),
            reverse and ignoring_v_and_w(reverse),
        )
        return implicit.apply(*w, *point, **system._asdict())


def _transposed(inverse: Graph, count: int) -> Graph:
    """The adjoint of a graph that is linear in its first `count` inputs."""
    of_w, of_point = split([var.spec for var in inverse.inputs], count)
    by_w = [index < count for index in range(len(inverse.inputs))]

    def pull(*inputs: Tensor) -> Tensors:
        w, g, point = split(inputs, count, count)
        return derive.pull_graph(inverse, w + point, g, by_w)

    pulled = trace_pure(pull, [*of_w, *inverse.output_specs, *of_point])
    pulled = rewrite.prune(
        rewrite.inline(pulled, lambda plan: plan.op.name not in _REGIONS), keep_effects=False
    )
    if min(rewrite.used_inputs(pulled), default=count) < count:
        raise NotImplementedError(
            "reverse mode must transpose the linear solver, but this one is not a plain linear "
            "function of its right-hand side. Use pg.linalg.gmres, or call your iteration "
            "through pg.custom_linear_solve with a transpose_solve"
        )
    return Graph(pulled.inputs[count:], pulled.equations, pulled.outputs)


class _ImplicitOp(OverGraphs):
    def active_outputs(self, plan: Plan, active: Flags) -> Flags:
        it = System(**plan.params)
        moves = any(it.residual.active_outputs([*[False] * it.unknowns, *active]))
        return [moves and index < it.unknowns for index in range(len(plan.outputs))]

    def push(
        self, inputs: Tensors, tangents: MaybeTensors, params: dict[str, Any]
    ) -> tuple[Tensors, MaybeTensors]:
        it, outputs = System(**params), self.apply(*inputs, **params)
        count = it.unknowns
        point, moving = [*outputs[:count], *inputs], [*[None] * count, *tangents]
        if not any(it.residual.active_outputs(derive.present(moving))):
            return outputs, [None] * len(outputs)
        _, change = derive.push_graph(it.residual, point, moving, [True] * count)
        pushed = it.linearized([-dr for dr in change], point, adjoint=False)
        return outputs, [*pushed, *[None] * (len(outputs) - count)]

    def pull(
        self,
        cotangents: MaybeTensors,
        outputs: Tensors,
        inputs: Tensors,
        wanted: Flags,
        params: dict[str, Any],
    ) -> MaybeTensors:
        it = System(**params)
        x = outputs[: it.unknowns]
        multipliers = it.linearized(or_zeros(cotangents[: len(x)], x), [*x, *inputs], adjoint=True)
        gradients = derive.pull_graph(
            it.residual, [*x, *inputs], [-m for m in multipliers], [*[False] * len(x), *wanted]
        )
        return spread(gradients, wanted)

    def map(self, inputs: Tensors, batched: Flags, params: dict[str, Any]) -> tuple[Tensors, Flags]:
        size = chosen(inputs, batched)[0].shape[0]

        def over_batch(graph: Graph) -> Graph:
            own = graph.inputs[: len(graph.inputs) - len(inputs)]
            flags, everywhere = [*[True] * len(own), *batched], [True] * len(graph.outputs)
            return trace_pure(
                lambda *xs: derive.map_graph(graph, xs, flags, size, everywhere)[0],
                [*(v.spec.like((size, *v.spec.shape)) for v in own), *(x._spec for x in inputs)],
            )

        mapped = {name: graph and over_batch(graph) for name, graph in params.items()}
        outputs = self.apply(*inputs, **mapped)
        return outputs, [True] * len(outputs)


implicit = _ImplicitOp(
    "implicit",
    lambda *operands, solver, **rules: evaluate(solver, operands),
    infer=lambda *specs, solver, **rules: solver.output_specs,
)


def _pure_body(function: Callable[..., Tensors], specs: Sequence[Spec], caller: str) -> Body:
    body = Body(function, specs, caller)
    if body.writes:
        raise TraceError(
            f"{caller}: its functions cannot draw random numbers or write to tensors from "
            "outside, as the equation would change while it is solved. Do that before the call"
        )
    return body


def solve_implicitly(
    caller: str,
    solver: Callable[[], Tensors],
    unknowns: int,
    residual: Callable[..., Tensors],
    inverse: LinearSolver,
    adjoint: LinearSolver | None,
) -> list[Tensor]:
    """The results of `solver`, of which the first `unknowns` are a root of `residual`.

    All four functions are traced, and what they close over becomes the op's operands.
    """
    solving = _pure_body(solver, [], caller)
    of_x = [var.spec for var in solving.results[:unknowns]]
    equation = _pure_body(residual, of_x, caller)
    of_r = [var.spec for var in equation.results]

    def traced(linear: LinearSolver, takes: Sequence[Spec], gives: Sequence[Spec]) -> Body:
        def flat(*inputs: Tensor) -> Tensors:
            return list(map(fit_tangent, linear(*split(inputs, unknowns)), gives))

        return _pure_body(flat, [*takes, *of_x], caller)

    bodies = [solving, equation, traced(inverse, of_r, of_x)]
    bodies += [traced(adjoint, of_x, of_r)] if adjoint else []
    closure = {key: value for body in bodies for key, value in body.closure.items()}
    graphs = [body.graph(body.arguments + body.variables(closure), body.results) for body in bodies]
    if not closure:
        return evaluate(graphs[0], [])
    system = System(graphs[0], graphs[1], graphs[2], graphs[3] if adjoint else None)
    return list(map(wrap, bind(implicit, list(closure.values()), tuple(system._asdict().items()))))
