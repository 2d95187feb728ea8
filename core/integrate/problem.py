"""An initial value problem as a graph and its operands, so that its solver compiles once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import plugrad as pg
from plugrad import Tensor
from plugrad.engine import context
from plugrad.engine.cell import read, wrap
from plugrad.engine.dispatch import convert
from plugrad.engine.errors import TraceError
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Graph
from plugrad.engine.op import Tensors
from plugrad.engine.spec import Spec
from plugrad.integrate.method import Method, Tolerance
from plugrad.transforms.body import repeated_body


class Traced(NamedTuple):
    """A function of t and y, whose graph also takes the `parameters`. It is a pytree."""

    graph: Graph
    parameters: Tensors

    @classmethod
    def of(
        cls, f: Callable[[Tensor, Tensor], Tensor], t: Tensor, y: Tensor, given: Any, name: str
    ) -> Traced:
        """`f` calls the user's function `given`."""
        # Like SciPy's Python float, t does not widen y.
        specs = [Spec((), t.dtype, t.device, weak=True), y._spec]
        try:
            body = repeated_body(lambda t, y: [f(t, y)], specs, "solve_ivp", f, given)
        except TraceError as error:
            error.add_note(
                f"solve_ivp traces {name}, as jit would. In place of np.array([...]), return a "
                "list or np.stack([...])"
            )
            raise
        if body.writes:
            raise TraceError(
                f"solve_ivp: {name} cannot draw random numbers or write to tensors from outside, "
                "as it must give the same result each time. Do that before the call"
            )
        graph, parameters = body.closed(), list(map(wrap, body.closure.values()))
        if context.current().trace is not None:
            return cls(graph, parameters)
        # Numbers become parameters too, or each new value would be a new program to compile.
        graph, numbers = rewrite.constants_as_inputs(graph, lambda var: var.spec.inexact)
        return cls(graph, [*parameters, *map(wrap, numbers)])

    def operands(self, t: Tensor, y: Tensor) -> list[Tensor]:
        """For the graph. An op that has stood between may have made weak numbers strong."""
        pairs = zip([t, y, *self.parameters], self.graph.inputs, strict=True)
        return [wrap(convert(read(x), var.spec)) for x, var in pairs]

    def __call__(self, t: Tensor, y: Tensor) -> Tensor:
        return evaluate(self.graph, self.operands(t, y))[0]


class Problem(NamedTuple):
    """A pytree. Its times are on a clock that ascends, and reads `sign` times the user's."""

    method: Method
    max_steps: int
    field: Traced
    y0: Tensor
    start: Tensor
    end: Tensor  # the fields from here on steer the steps, and have no derivative
    sign: Tensor
    tolerance: Tolerance
    first_step: Tensor  # 0 to have it chosen
    max_step: Tensor

    def f(self, t: Tensor, y: Tensor) -> Tensor:
        slope = self.field(self.sign * t, y)
        return pg.where(self.sign < 0, -slope, slope)

    def with_parameters(self, parameters: Tensors) -> Problem:
        return self._replace(field=self.field._replace(parameters=parameters))

    def as_operands(self) -> tuple[list[Tensor], dict[str, Any]]:
        """For an op: its tensors, with the parameters last, and the rest."""
        steering = [self.end, self.sign, *self.tolerance, self.first_step, self.max_step]
        program = {"method": self.method, "max_steps": self.max_steps, "field": self.field.graph}
        return [self.y0, self.start, *steering, *self.field.parameters], program

    @classmethod
    def from_operands(cls, operands: Any, method: Method, max_steps: int, field: Graph) -> Problem:
        """The inverse of `as_operands`. It also sorts what goes with operands, such as tangents."""
        y0, start, end, sign, rtol, atol, first_step, max_step, *parameters = operands
        steering = end, sign, Tolerance(rtol, atol), first_step, max_step
        return cls(method, max_steps, Traced(field, parameters), y0, start, *steering)
