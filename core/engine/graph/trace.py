"""The symbolic backend underneath the tape: ops become equations, and cells inputs and outputs."""

from __future__ import annotations

import bisect
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from plugrad.engine import cell as cells, context
from plugrad.engine.autodiff import node as nodes
from plugrad.engine.caller import Line, users_line
from plugrad.engine.errors import CrossesTrace, TraceError
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.evaluate import replay
from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.graph.substitution import Substitution
from plugrad.engine.spec import NOWHERE, Device, Spec
from plugrad.engine.value import Implicit, Value

if TYPE_CHECKING:
    import numpy as np

    from plugrad import Tensor
    from plugrad.engine.cell import Cell
    from plugrad.engine.plan import Plan


class Borrowed(Value):
    """An array of the user's that a traced function gave to an op. It becomes a graph input."""

    __slots__ = ("was_downloaded",)

    def __init__(self, data: Any, spec: Spec) -> None:
        super().__init__(data, spec)
        self.was_downloaded = False


class Observer(Protocol):
    """Gathers the guards of a `jit` trace."""

    def guard(self, obj: Any) -> None: ...

    def borrow(self, array: np.ndarray, device: Device, transposed: bool) -> Value | None: ...


class Access:
    """What one trace did with a cell that existed before it."""

    __slots__ = (
        "cell",
        "first_grad",
        "grad",
        "grad_read",
        "grad_written",
        "outer",
        "read",
        "rebound",
        "written",
    )

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.outer: Value | None = None  # what it held outside, if the trace looked
        self.read: Value | None = None  # the graph input that stands for that
        self.written: Value | None = None
        self.grad: Tensor | None = None  # `.grad` as the traced code sees it now
        self.rebound = False  # whether it was given other data, which its views do not follow
        self.grad_read = self.grad_written = False
        self.first_grad: Tensor | None = None  # `.grad` as it first saw it, if it looked


class Trace:
    """Records one run of a function without touching any existing cell.

    The first read of a cell makes it a graph input. Writes go to the journal, `accesses`.
    """

    def __init__(self, body_of: str | None = None, is_rule: bool = False) -> None:
        self.body_of = body_of  # the transform that will run the graph, unless that is jit
        self.parent, self._opened_in = context.current().trace, context.current().scope.order
        self.scope = context.Scope(self)
        self.equations: list[Equation] = []
        self.accesses: dict[int, Access] = {}
        self.captured: list[tuple[Value, Var]] = []  # boxes and the like, met outside any cell
        self.born: list[weakref.ref[Cell]] = []
        self.observer: Observer | None = self.parent.observer if self.parent else None
        self.probes: dict[Callable[[], Any], Any] = {}  # what these must still return on a replay
        self.places: dict[int, cells.Place] = {}  # of outside cells, for the views made in here
        self.kinds: dict[int, bool] = self.parent.kinds if self.parent else {}
        """For the outside cells that it asked about, by id: whether each is a scalar."""
        self.refusals: list[TraceError] = self.parent.refusals if self.parent else []
        """What was raised at each attempt to read a traced value."""
        self.counters: set[int] = self.parent.counters if self.parent else set()
        """The ids of the cells that say how far a random stream has got."""
        self.has_hooks = False
        self.line: Line | None = None
        """The line that new equations belong to, if it is not the one that is running."""
        self._is_rule = is_rule  # its graph is cached, and serves many lines
        self._lines: list[tuple[int, Line | None]] = []  # after the negated rank of the next node
        self._lifted: dict[int, tuple[Value, Value]] = {}

    def running(self, **fields: Any) -> context.changed:
        """A `with` block whose ops this trace records."""
        return context.changed(scope=self.scope, trace=self, **fields)

    def new_input(self, spec: Spec) -> Value:
        return Value(Var(spec, None, self.scope.order), spec)

    def emit(self, plan: Plan, inputs: Sequence[Var], stopped: int) -> list[Value]:
        taped = stopped < self._opened_in  # a transform that began under `no_grad` is not stopped
        outputs = tuple([Var(spec, None, self.scope.order) for spec in plan.outputs])
        self.equations.append(Equation(plan, tuple(inputs), outputs, taped))
        line = self.line or (None if self._is_rule else users_line())
        for var in outputs:
            var.line = line
        self._lines.append((-nodes.next_rank(), line))
        return list(map(Value, outputs, plan.outputs))

    def line_of(self, node: nodes.Node) -> Line | None:
        """The line of the op that `node` stands for, which is the last to come before it."""
        position = bisect.bisect(self._lines, -node.rank, key=operator.itemgetter(0))
        return self._lines[position - 1][1] if position else None

    def lift(self, value: Value) -> Value:
        """`value` as this trace sees it: one from outside becomes a constant or an input."""
        if isinstance(value, Implicit):
            value = value.explicit()
        data = value.data
        if value.level is not None:
            if value.level.trace is self:
                return value
        elif value.spec.device is NOWHERE or (
            type(data) is Var and data.trace_order == self.scope.order
        ):
            return value
        if id(value) not in self._lifted:
            is_fixed = type(value) is Value and type(data) is not Var
            if is_fixed and value.level is None and value.node is None:
                inner = Value(Var(value.spec, value, self.scope.order), value.spec)
            else:
                inner = self._import(value, None)
                self.captured.append((value, inner.data))
            self._lifted[id(value)] = value, inner  # holding `value` keeps its id unique
        return self._lifted[id(value)][1]

    def enroll(self, cell: Cell, value: Value) -> Value:
        """Note a cell made during the trace, and return the value that it starts with."""
        self.born.append(weakref.ref(cell))
        return self.lift(value)

    def known_value(self, var: Var) -> Value | None:
        """The value of `var`, if it is known already."""
        if var.constant is not None:
            return var.constant
        outer = next((value for value, own in self.captured if own is var), None)
        if isinstance(outer, Borrowed):
            outer.was_downloaded = True
            return outer
        if outer is not None and isinstance(outer.data, Var):
            var = outer.data
        elif var.trace_order == self.scope.order:
            return self._from_constants(var)
        return self.parent.known_value(var) if self.parent else None

    def _from_constants(self, var: Var) -> Value | None:
        """The value of `var`, if no input leads to it. The sizes that do are fixed."""
        needed = rewrite.prune(Graph([], self.equations, [var]), keep_effects=False).equations
        graph = rewrite.subgraph(needed, [var])
        if graph.inputs or graph.has_effect:
            return None
        if (symbols := graph.symbols) is not None:
            sizes = map(symbols.symbol, range(len(symbols.examples)))
            graph = Substitution(symbols, [size.fix() for size in sizes])(graph)
        with context.eagerly():
            return replay(graph, [])[0]

    def _import(self, outer: Value, cell: Cell | None) -> Value:
        inner = self.new_input(outer.spec)
        history = nodes.history(outer, cell)
        if history is not None:
            inner.node = outer.node if history == "leaf" else nodes.Boundary()
        return inner

    def access(self, cell: Cell) -> Access:
        access = self.accesses.get(id(cell))
        if access is None:
            access = self.accesses[id(cell)] = Access(cell)
        return access

    def read(self, cell: Cell) -> Value:
        access = self.access(cell)
        if access.written is not None:
            return access.written
        if access.read is None:
            journal = cells.owner(cell, self.parent)
            access.outer = cell._value if journal is None else journal.read(cell)
            access.read = self._import(access.outer, cell)
        return access.read

    def write(self, cell: Cell, value: Value) -> None:
        self.read(cell)  # whether it is a leaf decides how the write is committed
        self.access(cell).written = self.lift(value)

    def read_grad(self, cell: Cell) -> Tensor | None:
        access = self.access(cell)
        if not access.grad_read and not access.grad_written:
            self._require_outermost()
            access.grad_read, grad = True, cell._grad
            if grad is not None:
                if isinstance(grad._scope, cells.Detour):
                    raise CrossesTrace("a traced function reads a .grad that is a view")
                # Each call may find another tensor there, so the trace gets a twin.
                access.grad = access.first_grad = cells.twin(grad)
                self.read(access.grad)
        return access.grad

    def write_grad(self, cell: Cell, grad: Tensor | None) -> None:
        self._require_outermost()
        access = self.access(cell)
        access.grad, access.grad_written = grad, True

    def _require_outermost(self) -> None:
        if self.body_of is not None:
            raise TraceError(
                f"{self.body_of}: .grad cannot be used inside its function; use pg.grad there"
            )

    def graph(self, inputs: Sequence[Var], outputs: Sequence[Value]) -> Graph:
        """Close the trace, and return what leads to `outputs` or has an effect."""
        variables = []
        for value in map(self.lift, outputs):
            if value.level is not None:
                raise value.level.leak_error()
            variables.append(value.data)
        return rewrite.prune(Graph(inputs, self.equations, variables))

    def release(self) -> None:
        """Drop the recording, which a leaked tensor would otherwise keep alive."""
        self.__dict__.update(equations=[], accesses={}, captured=[], born=[], probes={}, places={})
        self.observer = None
        self._lifted, self._lines, self.refusals = {}, [], []
        self.scope = context.Scope(None)  # breaks the cycle between a trace and its scope


def trace_pure(function: Callable[..., Sequence[Tensor]], specs: Sequence[Spec]) -> Graph:
    """The graph of a function of tensors that uses no tensor but its arguments.

    Args:
        function: From one tensor for each spec to a sequence of tensors.
        specs: The shape, dtype and device of each argument.

    >>> spec = pg.extend.Spec((3,), pg.float32, pg.ones(1).device)
    >>> graph = pg.extend.trace_pure(lambda x: [pg.sin(x) * x], [spec])
    >>> [equation.op.name for equation in graph.equations]
    ['sin', 'multiply']
    """
    with context.eagerly():
        trace = Trace(is_rule=True)
    try:
        device = specs[0].device if specs else None
        with trace.running(grad_enabled=True, vmaps=(), device=device, autocast=None):
            inputs = [trace.new_input(spec) for spec in specs]
            results = function(*map(cells.wrap, inputs))
            graph = trace.graph([value.data for value in inputs], list(map(cells.read, results)))
        if trace.accesses or trace.captured:
            raise TraceError(
                "a rule or a decomposition used a tensor or "
                "random generator that is not among its operands; pass that tensor as an operand"
            )
        return graph
    finally:
        trace.release()
