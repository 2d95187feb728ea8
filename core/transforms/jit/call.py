"""A compiled graph as one op, so that it composes with the tape and with every transform."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import plugrad as pg
from plugrad.engine.kinds import Fused
from plugrad.engine.op import Tensors
from plugrad.engine.plan import Plan
from plugrad.engine.tensor import Tensor
from plugrad.graph.evaluate import evaluate
from plugrad.graph.ir import Graph
from plugrad.graph.trace import trace_pure


class Call(Fused):
    """Its derivatives are compiled too. The reverse one recomputes what it needs."""

    max_plans = 64  # each keeps a graph and its machine code alive
    converts_operands = False
    compiles_rules = True

    def active_outputs(self, plan: Plan, active: Sequence[bool]) -> Sequence[bool]:
        graph: Graph = plan.params["graph"]
        return graph.active_outputs(active)

    def residuals(self, plan: Plan) -> Sequence[int]:
        return range(len(plan.inputs))

    def map(
        self, inputs: Tensors, batched: Sequence[bool], params: dict[str, Any]
    ) -> tuple[Tensors, Sequence[bool]]:
        specs = [x._spec for x in inputs]
        plan = pg.engine.plan.plan_for(
            self, [v.spec for v in params["graph"].inputs], tuple(params.items())
        )
        key = ("batch", *specs, *batched)
        if key not in plan.derivatives:
            flags: list[bool] = []

            def mapped(*arguments: Tensor) -> Tensors:
                outputs, flags[:] = Fused.map(self, arguments, batched, params)
                return outputs

            plan.derivatives[key] = trace_pure(mapped, specs), flags
        graph, flags = plan.derivatives[key]
        return self.apply(*inputs, graph=graph), flags


call = Call(
    "call",
    lambda *inputs, graph: evaluate(graph, inputs),
    infer=lambda *specs, graph: graph.output_specs,
    kernel=lambda plan: plan.params["graph"].compiled,
    multiple=True,
)
