"""Which ops the compiler takes, and the graph that it lowers them from."""

from __future__ import annotations

import itertools

from plugrad.backends.fusion import can_lower
from plugrad.backends.fusion.block import SHORT_AXIS
from plugrad.backends.fusion.expressions import C_TYPES
from plugrad.backends.numpy.compiler.graph import (
    complex_pairs,
    components,
    halves,
    powers,
    regions,
    updates,
)
from plugrad.backends.numpy.compiler.graph.tails import Tails
from plugrad.backends.numpy.compiler.lowering import (
    attention,
    convolution,
    fourier,
    quantized,
    rounding,
    routines,
)
from plugrad.extend import Backend, Graph, Plan, simplify

_LOWERINGS = (
    can_lower,
    *(part.can_lower for part in (routines, convolution, attention, fourier, quantized)),
)


class Preparer:
    """Answers for one backend, whose plugins may claim ops or add passes."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._refusals: dict[Plan, str | None] = {}

    def takes(self, plan: Plan) -> bool:
        return self.refusal(plan) is None

    def refusal(self, plan: Plan) -> str | None:
        """Why an op cannot be part of a native call, or None if it can."""
        if plan not in self._refusals:
            self._refusals[plan] = self._refusal(plan)
        return self._refusals[plan]

    def _refusal(self, plan: Plan) -> str | None:
        name, specs = plan.op.name, (*plan.inputs, *plan.outputs)
        if any(map(self._backend.offered_kernel, {plan, rounding.exact_plan(plan)})):
            return "a plugin supplies its kernel"
        if name == "size":
            return None
        if plan.op.host is not None or name == "pure_callback":
            return "it calls Python"
        for spec in specs:
            if spec.device.backend is not self._backend:
                return "it involves another backend"
            if spec.size == 0:
                return "one of its arrays is empty"
            if spec.dtype not in C_TYPES and spec.kind != "c":
                return f"there is no generated code for {spec.dtype.name}"
        if name in regions.OPS:
            return self._refusal_of_region(plan)
        if name in ("check", "barrier"):
            return None
        if any(spec.kind == "c" for spec in specs):
            return (
                None
                if complex_pairs.can_split(plan)
                else "it has no generated code for complex numbers"
            )
        wide = halves.in_float32(plan) if halves.has_halves(plan) else plan
        if wide and any(lowers(rounding.exact_plan(wide)) for lowers in _LOWERINGS):
            return None
        return "it has no generated code"

    def _refusal_of_region(self, plan: Plan) -> str | None:
        if plan.params.get("length") == 0:
            return "it takes no step"
        for body in plan.subgraphs:
            for equation in self._simplified(body).equations:
                if (reason := self.refusal(equation.plan)) is not None:
                    return f"of {equation.op.name} inside it: {reason}"
        return None

    def _simplified(self, graph: Graph) -> Graph:
        return simplify(graph, self.takes)

    def prepared(self, graph: Graph) -> Graph:
        """`graph`, all of whose ops are taken, with real numbers only and lean regions."""
        computed = (var for e in graph.walk() for var in (*e.inputs, *e.outputs))
        if any(var.spec.kind == "c" for var in itertools.chain(graph.outputs, computed)):
            graph = self._simplified(complex_pairs.split(graph, self._simplified))
        expanded, degree = powers.expand(graph)
        if expanded is not graph:
            graph = self._simplified(expanded)
        if (split := components.split(graph, Tails(max(SHORT_AXIS, degree)))) is not graph:
            graph = self._simplified(split)
        if any(halves.has_halves(plan) for plan in {equation.plan for equation in graph.equations}):
            graph = halves.widen(graph)
        if not any(equation.plan.subgraphs for equation in graph.equations):
            return graph
        narrowed = regions.narrow(graph, self._simplified)
        return self._simplified(regions.hoist(narrowed, self._prepared_body))

    def _prepared_body(self, body: Graph) -> Graph:
        with_passes = self._simplified(self._backend.apply_passes(self._simplified(body)))
        return updates.delay_writes(self.prepared(with_passes))
