"""From the journal of a finished trace to a graph and its wiring."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from plugrad.engine import context
from plugrad.engine.aliasing.copies import Link, linked_copy, origin_of
from plugrad.engine.aliasing.cuts import MATERIALIZE, Cut, all_of
from plugrad.engine.aliasing.sharing import detach
from plugrad.engine.aliasing.views import View, attach, path_of, separate, view_of
from plugrad.engine.autodiff.node import history
from plugrad.engine.cell import Cell, read, wrap
from plugrad.engine.errors import CrossesTrace
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.ir import Graph, Var
from plugrad.engine.graph.trace import Access, Trace
from plugrad.engine.spec import Spec
from plugrad.engine.value import Value
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.jit.replay import History, Origin, Reference, Sink, Wiring

_MAX_COMPARED = 16  # views of one new tensor; more are taken to overlap


class Part(NamedTuple):
    """A result that shares the elements of another tensor. Its ints are places in `handed`.

    | `kind` | It is |
    |---|---|
    | view | made from the base alone |
    | own | the graph's result, which has its own history, attached to the base |
    | copy | the graph's result, which passes a write of PyTorch's kind on to the base |
    """

    kind: Literal["view", "own", "copy"]
    base: int
    cut: Cut
    operands: Sequence[int] = ()  # those of the cut's steps, in order
    is_detached: bool = False
    is_stopped: bool = False

    def make(self, own: Tensor, handed: Sequence[Tensor]) -> Tensor:
        base, cut = handed[self.base], self.cut
        if self.operands:
            found = (read(handed[place]) for place in self.operands)
            steps = [s._replace(operands=(next(found),)) if s.operands else s for s in cut.steps]
            cut = Cut(cut.whole, steps)
        if self.kind == "copy":
            return linked_copy(base, cut, self.is_detached, read(own))
        if self.kind == "own":
            attach(own, base, cut, is_detached=True)
            return own
        with context.changed(grad_enabled=not self.is_stopped):
            view = view_of(base, cut)
        return detach(view) if self.is_detached else view


def _history(value: Value, cell: Cell, before: Value | None = None) -> History:
    if value.level is not None:
        raise value.level.leak_error()
    if before is not None and value.node is before.node:
        return "same"
    kind = history(value, cell)
    return None if kind == "computed" and value.node.freed else kind


class Journal:
    """What a trace did to the cells outside it. Use it while the trace is still running.

    Attributes:
        cells: Those that the function reached by itself.
        grads_seen: The spec of each `.grad` that it read before writing it.
        rebound: The numbers of the cells that were given other data.
        parts: By their places among the tensors that are handed out.
    """

    def __init__(self, trace: Trace, arguments: Sequence[Cell]) -> None:
        self._trace, self._arity = trace, len(arguments)
        self._known: dict[int, Reference] = {id(x): Origin(n) for n, x in enumerate(arguments)}
        self.cells: list[Cell] = []
        self.grads_seen: list[tuple[int, Spec | None]] = []
        self.rebound: list[int] = []
        self.parts: dict[int, Part] = {}
        self._outputs: list[tuple[Sink, Var]] = []
        self._grads: list[tuple[Reference, Reference | None]] = []
        self._handed: list[Reference] = []
        self._kept: list[Cell] = []  # so that the ids in `_known` stay theirs
        for access in list(trace.accesses.values()):
            if access.grad_read:
                self._note_first_grad(access)

    def _origin(self, cell: Cell) -> Origin:
        if id(cell) not in self._known:
            self._known[id(cell)] = Origin(self._arity + len(self.cells))
            self.cells.append(cell)
        origin = self._known[id(cell)]
        assert isinstance(origin, Origin)
        return origin

    def _note_first_grad(self, access: Access) -> None:
        (number, is_a_grad), first = self._origin(access.cell), access.first_grad
        if is_a_grad:
            raise CrossesTrace("a traced function uses the .grad of a .grad")
        self.grads_seen.append((number, None if first is None else first._value.spec))
        if first is not None:
            self._known[id(first)] = Origin(number, of_grad=True)

    def _add(self, sink: Sink, value: Value) -> int:
        self._outputs.append((sink, self._trace.lift(value).data))
        return len(self._outputs) - 1

    def _is_new(self, cell: Cell) -> bool:
        return cell._scope.trace is self._trace

    def add_escapee(self, cell: Cell) -> None:
        """Give a real value, after the call, to a tensor that the trace made."""
        if type(cell._scope) is View and not path_of(cell)[1].is_fixed:
            separate(cell)
        if type(link := origin_of(cell)) is Link and not (link.beyond or link).cut.is_fixed:
            cell._place.origin = None  # type: ignore[union-attr]
        value, origin = cell._value, self._origin(cell)
        if value.data is not None and value.level is None:
            kind: Literal["value", "escapee"] = "value" if type(cell._scope) is View else "escapee"
            self._add(Sink(kind, origin, _history(value, cell)), value)

    def _by_value(self, cell: Cell) -> Reference:
        """The tensor itself if a call has it too, and else a new one."""
        if id(cell) not in self._known and self._is_new(cell):
            self._kept.append(cell)
            self._known[id(cell)] = reference = self._new(cell)
            if cell._grad is not None:
                self._grads.append((reference, self._by_value(cell._grad)))
        return self._known[id(cell)] if id(cell) in self._known else self._origin(cell)

    def _new(self, cell: Cell) -> int:
        value = read(cell)
        kind, is_view = _history(value, cell), type(cell._scope) is View
        if is_view and path_of(cell)[1].is_part:
            with context.changed(grad_enabled=True):
                value = MATERIALIZE(value)  # or it would keep the whole alive
        is_array = not value.spec.ndim and cell._place is not None and cell._place.is_array
        return self._add(Sink("array" if is_array else "new", None, kind), value)

    def hand_out_copies(self, tensors: Sequence[Cell]) -> None:
        """Have each call give the elements of these, in tensors of their own."""
        self._handed += map(self._new, tensors)

    def hand_out(self, tensors: Sequence[Cell]) -> None:
        """Have each call give these tensors, which share elements as they do now."""
        parts = {i: found for i, x in enumerate(tensors) if (found := self._source_of(x))}
        views = collections.defaultdict(list)
        for base, part in parts.values():
            views[id(base)].append(part.cut)
        reachable = {*map(id, tensors), *(id(x.grad) for x in self._trace.accesses.values())}
        reachable |= {key for key, cuts in views.items() if _may_overlap(cuts)}
        self._handed += [0] * len(tensors)
        for place, tensor in enumerate(tensors):
            found = parts.get(place)
            if found is None or (self._is_new(found[0]) and id(found[0]) not in reachable):
                self._handed[place] = self._by_value(tensor)
                continue
            base, part = found
            self._handed[place] = self._by_value(base if part.kind == "view" else tensor)
            operands = [wrap(value) for step in part.cut.steps for value in step.operands]
            first = len(self._handed)
            self._handed += map(self._by_value, [base, *operands])
            places = range(first + 1, len(self._handed))
            self.parts[place] = part._replace(base=first, operands=places)

    def _source_of(self, cell: Cell) -> tuple[Cell, Part] | None:
        """What a tensor that the trace made is a view of, or a linked copy of."""
        if not self._is_new(cell) or id(cell) in self._known:
            return None
        if type(link := origin_of(cell)) is Link:
            source, cut, is_detached, _ = link.beyond or link
            if (base := source()) is not None and not self._is_new(base) and cut.is_fixed:
                is_whole = read(base).spec is cut.whole
                return (base, Part("copy", 0, cut, (), is_detached)) if is_whole else None
        if type(cell._scope) is not View:
            return None
        base, part = cell, Part("view", 0, all_of(read(cell).spec))
        while self._is_new(base) and type(view := base._scope) is View:
            base = view.base
            part = part._replace(
                kind="own" if view.has_history else part.kind,
                cut=view.cut.then(part.cut) if part.cut.steps else view.cut,
                is_detached=part.is_detached or view.is_detached,
                is_stopped=part.is_stopped or view.stopped >= 0,
            )
        return base, part

    def _note_writes(self, access: Access) -> None:
        origin = self._origin(access.cell)
        self.rebound += [origin.cell] if access.rebound else []
        if (written := access.written) is not None:
            self._add(Sink("value", origin, _history(written, access.cell, access.read)), written)
        if access.grad_written:
            grad, source = (
                access.grad,
                None if access.grad is None else self._source_of(access.grad),
            )
            if source and source[1].kind != "copy" and not self._is_new(source[0]):
                raise CrossesTrace("a traced function makes a view from outside it a .grad")
            self._grads.append((origin, None if grad is None else self._by_value(grad)))

    def close(self) -> tuple[Graph, Wiring, list[Value]]:
        """The graph, its wiring, and the captured values that are its last inputs."""
        trace = self._trace
        for access in list(trace.accesses.values()):
            self._note_writes(access)
        read = [(self._origin(x.cell), x.read.data) for x in trace.accesses.values() if x.read]
        inputs = [var for _, var in (*read, *trace.captured)]
        whole = rewrite.prune(Graph(inputs, trace.equations, [var for _, var in self._outputs]))
        used = {inputs[index] for index in rewrite.used_inputs(whole)}
        graph = Graph([var for var in inputs if var in used], whole.equations, whole.outputs)
        origins = [origin for origin, var in read if var in used]
        sinks = [sink for sink, _ in self._outputs]
        wiring = Wiring(self._arity, origins, sinks, self._grads, self._handed)
        return graph, wiring, [value for value, var in trace.captured if var in used]


def _may_overlap(cuts: Sequence[Cut]) -> bool:
    pairs = itertools.combinations(cuts, 2)
    return len(cuts) > _MAX_COMPARED or any(first.overlaps(second) for first, second in pairs)
