"""A compiled graph as one op, so that it composes with the tape and with every transform."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.kinds import OverGraphs
from plugrad.engine.op import Tensors
from plugrad.engine.plan import Plan
from plugrad.engine.spec import Spec
from plugrad.functions.tensor.tensor import Tensor


class Call(OverGraphs):
    """Its derivatives are compiled too. The reverse one recomputes what it needs."""

    def active_outputs(self, plan: Plan, active: Sequence[bool]) -> Sequence[bool]:
        graph: Graph = plan.params["graph"]
        return graph.active_outputs(active)

    def residuals(self, plan: Plan) -> Sequence[int]:
        return range(len(plan.inputs))

    def map(
        self, inputs: Tensors, batched: Sequence[bool], params: dict[str, Any]
    ) -> tuple[Tensors, Sequence[bool]]:
        graph, flags = self._batched(
            params["graph"], tuple(x._spec for x in inputs), tuple(batched)
        )
        return self.apply(*inputs, graph=graph), flags

    @functools.lru_cache(maxsize=64)  # noqa: B019 (ops live for ever anyway)
    def _batched(
        self, graph: Graph, specs: tuple[Spec, ...], batched: tuple[bool, ...]
    ) -> tuple[Graph, Sequence[bool]]:
        flags: list[bool] = []

        def mapped(*inputs: Tensor) -> Tensors:
            outputs, flags[:] = OverGraphs.map(self, inputs, batched, {"graph": graph})
            return outputs

        return trace_pure(mapped, specs), flags


call = Call(
    "call",
    lambda *inputs, graph: evaluate(graph, inputs),
    infer=lambda *specs, graph: graph.output_specs,
    kernel=lambda plan: plan.params["graph"].compiled,
    compiles_rules=True,
)
