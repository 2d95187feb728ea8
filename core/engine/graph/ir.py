"""The graph that tracing produces: a straight line of equations over typed variables."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from plugrad.engine.forking import cached_property
from plugrad.engine.graph import render

if TYPE_CHECKING:
    import weakref

    from plugrad.engine.caller import Line
    from plugrad.engine.cell import Cell
    from plugrad.engine.op import Op
    from plugrad.engine.plan import Plan
    from plugrad.engine.sizes.symbols import Symbols
    from plugrad.engine.spec import Spec
    from plugrad.engine.value import Value


class Var:
    """A graph input, the result of an equation, or a constant.

    >>> graph = pg.jit(lambda x: pg.sin(x) * x).graph(pg.ones(2))
    >>> graph.inputs[0].spec, graph.inputs[0].constant
    (float64[2], None)
    """

    __slots__ = ("constant", "holder", "line", "spec", "trace_order")

    def __init__(self, spec: Spec, constant: Value | None = None, trace_order: int = -1) -> None:
        self.spec = spec
        self.constant = constant
        self.trace_order = trace_order
        self.line: Line | None = None  # of the user's code, where it was computed
        self.holder: weakref.ref[Cell] | None = None
        """For an input that is likely to be the same at the next call, the tensor that has it."""

    def to_numpy(self) -> np.ndarray:
        """The elements of a constant."""
        assert self.constant is not None
        return self.spec.device.backend.to_numpy(self.constant.data)

    def __repr__(self) -> str:
        return f"<{self.spec}>"


class Equation(NamedTuple):
    """`outputs = op(*inputs, **params)`. It is not `taped` if `no_grad` stops its derivative.

    >>> graph = pg.jit(lambda x: pg.sin(x) * x).graph(pg.ones(2))
    >>> first = graph.equations[0]
    >>> first.op.name, first.inputs == graph.inputs
    ('sin', True)
    """

    plan: Plan
    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]
    taped: bool = True

    @property
    def op(self) -> Op:
        """The op of the plan."""
        return self.plan.op

    @property
    def params(self) -> dict[str, Any]:
        """The parameters of the plan."""
        return self.plan.params

    @property
    def has_effect(self) -> bool:
        """Whether it must run even if its results are unused."""
        return self.op.effect or any(graph.has_effect for graph in self.plan.subgraphs)


class Graph:
    """A pure function of arrays. Graphs that compute the same way compare equal.

    Args:
        inputs: The variables that a call supplies.
        equations: In an order in which they can run.
        outputs: The variables that it returns.

    >>> graph = pg.jit(lambda x: pg.sin(x) * x).graph(pg.ones(2))
    >>> [equation.op.name for equation in graph.equations]
    ['sin', 'multiply']
    """

    def __init__(
        self, inputs: Sequence[Var], equations: Sequence[Equation], outputs: Sequence[Var]
    ) -> None:
        self.inputs = tuple(inputs)
        self.equations = tuple(equations)
        self.outputs = tuple(outputs)
        self.output_specs = tuple(var.spec for var in outputs)

    def walk(self) -> Iterator[Equation]:
        """Every equation, those of subgraphs included."""
        for equation in self.equations:
            yield equation
            for graph in equation.plan.subgraphs:
                yield from graph.walk()

    @cached_property
    def symbols(self) -> Symbols | None:
        """Those of its free sizes, if it has any. Only plugrad's own backends meet such graphs."""
        found = itertools.chain(
            (var.spec.symbols for var in self.inputs), (e.plan.symbols for e in self.equations)
        )
        return next(filter(None, found), None)

    @cached_property
    def has_effect(self) -> bool:
        return any(equation.has_effect for equation in self.equations)

    @cached_property
    def spent(self) -> list[list[Var]]:
        """For each equation, the variables that nothing needs after it."""
        needed, found = set(self.outputs), []
        for equation in reversed(self.equations):
            own = {var for var in (*equation.inputs, *equation.outputs) if var.constant is None}
            found.append(list(own - needed))
            needed |= own
        return found[::-1]

    @cached_property
    def interpreted(self) -> Callable[..., Sequence[Any]]:
        """A function of backend arrays that calls one kernel after another."""
        return self._build(native=False)

    @cached_property
    def compiled(self) -> Callable[..., Sequence[Any]]:
        """A function of backend arrays, made by the backend's compiler."""
        return self._build(native=True)

    def _build(self, native: bool) -> Callable[..., Sequence[Any]]:
        from plugrad.engine.graph.executable import build  # it makes graphs itself

        return build(self, native)

    def active_outputs(self, active: Sequence[bool]) -> list[bool]:
        """Which outputs carry a derivative when the flagged inputs do."""
        reached = {var for var, flag in zip(self.inputs, active, strict=True) if flag}
        for plan, inputs, outputs, taped in self.equations:
            flags = [var in reached for var in inputs]
            if taped and plan.differentiable and any(flags):
                results = plan.op.active_outputs(plan, flags)
                reached.update(var for var, flag in zip(outputs, results, strict=True) if flag)
        return [var in reached for var in self.outputs]

    @cached_property
    def _structure(self) -> Hashable:
        import hashlib  # slow to import, and seldom needed

        numbers = {var: number for number, var in enumerate(self.inputs)}

        def name(var: Var) -> Hashable:
            if var.constant is None:
                return numbers[var]
            return var.spec, hashlib.blake2b(var.to_numpy().tobytes()).digest()

        steps = []
        for plan, inputs, outputs, taped in self.equations:
            steps.append((plan.op, plan.frozen_params, tuple(map(name, inputs)), taped))
            for var in outputs:
                numbers[var] = len(numbers)
        specs = tuple(var.spec for var in self.inputs)
        return specs, tuple(steps), tuple(map(name, self.outputs))

    @cached_property
    def _hash(self) -> int:
        return hash(self._structure)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self._structure == other._structure)

    def __repr__(self) -> str:
        return f"<graph of {len(self.equations)} ops>"

    def __str__(self) -> str:
        return render.as_text(self)
