"""Building a graph from another, as a pass does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from plugrad.engine.graph.ir import Equation, Graph, Var

if TYPE_CHECKING:
    from plugrad.engine.op import Op
    from plugrad.engine.plan import Plan


class GraphBuilder:
    """Builds a graph from an old one, equation by equation.

    Args:
        source: The old graph. The new one has the same inputs.

    This pass turns each sine into a cosine:

    >>> graph = pg.jit(lambda x: pg.sin(x) + x).graph(pg.ones(2))
    >>> builder = pg.extend.GraphBuilder(graph)
    >>> for equation in graph.equations:
    ...     if equation.op is pg.sin:
    ...         cosine = builder.apply(pg.cos, *builder.resolve(equation.inputs))
    ...         builder.rename(equation.outputs, [cosine])
    ...     else:
    ...         builder.keep(equation)
    >>> [equation.op.name for equation in builder.finish().equations]
    ['cos', 'add']
    """

    def __init__(self, source: Graph) -> None:
        self.source = source
        self.equations: list[Equation] = []
        self._renamed: dict[Var, Var] = {}

    def resolve(self, variables: Sequence[Var]) -> tuple[Var, ...]:
        """The new graph's variables for those of the old."""
        return tuple([self._renamed.get(var, var) for var in variables])

    def rename(self, old: Sequence[Var], new: Sequence[Var]) -> None:
        """Have `new` stand for `old` from here on."""
        self._renamed.update(zip(old, new, strict=True))

    def keep(self, equation: Equation) -> None:
        """Carry an equation of the old graph over."""
        plan, inputs, outputs, taped = equation
        self.equations.append(Equation(plan, self.resolve(inputs), outputs, taped))

    def emit(self, plan: Plan, inputs: Sequence[Var], taped: bool = True) -> tuple[Var, ...]:
        """Add an equation on variables of the new graph, and return its results."""
        outputs = tuple(map(Var, plan.outputs))
        self.equations.append(Equation(plan, tuple(inputs), outputs, taped))
        return outputs

    def apply(self, op: Op, *inputs: Var, taped: bool = True, **params: Any) -> Var:
        """`emit` an op with one result. Its operands must need no promotion."""
        plan = op.plan([var.spec for var in inputs], tuple(params.items()))
        if plan.targets is not None:
            if [spec.dtype for spec in plan.targets] != [var.spec.dtype for var in inputs]:
                raise TypeError(f"{op.name}: cast {list(inputs)} to {list(plan.targets)} first")
            plan = op.plan(plan.targets, plan.frozen_params)  # they differ only in being weak
        return self.emit(plan, inputs, taped)[0]

    def finish(self) -> Graph:
        """The new graph."""
        return Graph(self.source.inputs, self.equations, self.resolve(self.source.outputs))
